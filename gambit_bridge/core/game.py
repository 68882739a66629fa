"""The base class of all games. The defender is the row player, the attacker the column player."""

import copy
import dataclasses
import hashlib
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np

from gambit_bridge.core.attacker_types import (
    TYPE_KEY_PREFIX,
    AttackerType,
    apply_type_overrides,
    build_attacker_types,
)
from gambit_bridge.core.documented import Documented
from gambit_bridge.core.errors import InputError, format_value
from gambit_bridge.core.policy_settings import PolicySettings
from gambit_bridge.core.rational import ONE, Indices, Matrix, Number, Vector, to_object_array
from gambit_bridge.core.strategy import Equilibrium, Mix
from gambit_bridge.core.validation import apply_overrides, validate_keys


@dataclass(frozen=True)
class Provenance:
    """How a game was derived from its data, for later steps that must repeat or report it."""

    # The settings that selected a table's columns and classes, to read other data the same way.
    settings: Mapping[str, object] = field(default_factory=dict)
    discretised_from: int | None = None  # the full game's action count, if some were dropped
    discretising_loss: str = ""  # a note, valid only under the parameters at discretisation

    def drop_settings(self, keys: Collection[str]) -> Provenance:
        """Return the provenance of a game in which the settings `keys` have been changed."""
        settings = {key: value for key, value in self.settings.items() if key not in keys}
        return Provenance(settings, self.discretised_from)


MAX_MATRIX_CELLS = 5_000_000
NO_ATTACK = "no attack"
PLAYER_ROLES = ("defender", "attacker")


type Subgame = tuple[Indices, ...]  # ascending rows of the full game, then each type's columns


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Game(Documented):
    """The base of every two-player game: immutable, and validated on construction.

    The primitive is each player's payoff against a mixed strategy. The matrix is built on demand.

    Attributes
    ----------
    title : str
    shape : tuple of int
        How many actions the defender and the attacker have.
    exact : bool
        Whether payoffs are rationals, and not float64.
    attackers : tuple of AttackerType
        Empty in a game without types.
    notes : dict
        Human-readable notes on how the data were read.

    Notes
    -----
    A game may have attacker types. Each is a game of the same class with one attacker, and the
    defender's payoff is their mean, weighted by share. The methods here then describe only the
    ``[attacker]`` table, so generic code uses `type_games` and `average_over_types`. To support
    types, a class whose last column is "no attack" must:

    - name in `type_keys` the parameters that a type may override, and "attacks" if a type may be
      restricted to some;
    - declare the field `attackers` again, list it in `keys`, end `__init__` with
      ``self._set_attackers(attackers)``, and add `get_type_parameters` to its `parameters`;
    - override `create_type_game` if a type's parameters would otherwise change the background cost,
      and `restrict_attacks` if it names "attacks".

    `solve`, `compare`, `sweep`, `export` and `check` then work. A registered `Solver` may add a
    direct method, and a `PolicyBackend` a policy.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.ROCGame(fpr=[1, 0.2, 0.01], tpr=[1, 0.9, 0.4])
    >>> game.shape, int(game.replace({"attacker.penalty": 5}).parameters()["attacker.penalty"])
    ((3, 4), 5)
    """

    _public_methods: ClassVar[tuple[str, ...]] = ("parameters", "matrices", "replace", "labels")
    kind: ClassVar[str]
    keys: ClassVar[tuple[str, ...]]  # the top-level keys of a game file
    type_keys: ClassVar[tuple[str, ...]] = ()  # as in "attacker.penalty"; a type omits the table
    supports_discretization: ClassVar[bool] = False  # whether --points applies
    column_settings: ClassVar[tuple[str, ...]] = ()  # the defender's keys that may name a column
    has_no_attack: ClassVar[bool] = False  # whether the last column is "no attack"
    exact = True
    players = ("Defender", "Attacker")
    payoff_name = "utility"  # or "cost", where the defender can only lose

    title: str
    notes: Mapping[str, str]
    policy: PolicySettings
    provenance: Provenance = field(init=False, default=Provenance())
    attackers: tuple[AttackerType, ...] = field(init=False, default=())

    def __init__(self, title: str, notes: Mapping[str, str] | None, policy: object) -> None:
        self._set(title=str(title), notes=dict(notes or {}), policy=PolicySettings.parse(policy))

    def _set(self, **values: object) -> None:
        """Set attributes of this frozen instance during construction, making arrays read-only."""
        for value in values.values():
            for part in vars(value).values() if is_dataclass(value) else [value]:
                if isinstance(part, np.ndarray):
                    part.flags.writeable = False
        vars(self).update(values)

    def _set_attackers(self, attackers: object) -> None:
        """Build each type's game from this one, which must be fully initialised."""
        vars(self)["attackers"] = build_attacker_types(self, attackers)

    def create_type_game(self, parameters: Mapping[str, object]) -> Self:
        """Return the game against one attacker with `parameters`, by dotted key.

        The defender's payoff when there is no attack must not change.
        """
        return self.replace({**parameters, "attackers": ()})

    def restrict_attacks(self, attacks: Indices) -> Self:
        """Return the game with only the columns `attacks` and "no attack"."""
        raise NotImplementedError

    def get_type_parameter(self, key: str) -> Any:
        """Return the value of `key`, one of `type_keys`, in a form for averaging over types."""
        return self.parameters()[key]

    def get_type_parameters(self) -> dict[str, object]:
        """Return the share and own parameters of each attacker type, by dotted key."""
        return {
            f"{TYPE_KEY_PREFIX}{attacker.name}.{key}": value
            for attacker in self.attackers
            for key, value in {"share": attacker.share, **attacker.own}.items()
        }

    @property
    def type_games(self) -> list[Self]:
        """Each attacker type's game; without types, only this game."""
        return [attacker.game for attacker in self.attackers] or [self]

    @property
    def type_priors(self) -> list[Number]:
        """The prior probability of each of `type_games`, in this game's number type."""
        priors = [attacker.share for attacker in self.attackers] or [ONE]
        return priors if self.exact else list(map(float, priors))

    def average_over_types[T](self, values: Sequence[T]) -> T:
        """Return the prior-weighted mean of `values`, a number or array for each type."""
        if len(values) == 1:
            return values[0]
        return cast(T, sum(value * prior for value, prior in zip(values, self.type_priors)))

    def compute_utilities(self, equilibrium: Equilibrium) -> tuple[Number, Number]:
        """Return the defender's utility in `equilibrium`, and the attacker types' mean utility."""
        type_utilities = [play.utility for play in equilibrium.attackers]
        return equilibrium.defender.utility, self.average_over_types(type_utilities)

    def compute_expected_payoffs(self, type_strategies: Sequence[Mix]) -> Vector:
        """Return the payoff of each defender action against a strategy for each attacker type."""
        pairs = zip(self.type_games, type_strategies)
        return self.average_over_types([game.compute_defender_payoffs(y) for game, y in pairs])

    def resolve_agent(self, agent_index: int) -> tuple[Self, int]:
        """Return the game and player of `agent_index`: 0 for the defender, then types."""
        return (self.type_games[agent_index - 1], 1) if agent_index else (self, 0)

    def to_full_indices(self, agent_index: int, actions: Indices) -> Indices:
        """Return this game's indices for `actions`, which index the game of `agent_index`."""
        return (
            self.attackers[agent_index - 1].columns[actions]
            if agent_index and self.attackers
            else actions
        )

    def list_agent_actions(self) -> Subgame:
        """Return all action indices of the defender, and then of each attacker type."""
        return np.arange(self.shape[0]), *(np.arange(game.shape[1]) for game in self.type_games)

    @cached_property
    def cache(self) -> dict[str, Any]:
        """Intermediate solver results that depend only on this game."""
        return {}

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def labels(self, player: int, actions: Indices) -> list[str]:
        """Return the names of `actions` of `player`: the defender (0) or the attacker (1)."""

    def get_short_labels(self, player: int, actions: Indices) -> list[str]:
        """Return `labels`, abbreviated for a narrow column."""
        return self.labels(player, actions)

    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """Every parameter other than the data, defaults included, by dotted key."""

    def compute_defender_payoffs(self, attacker_strategy: Mix) -> Vector:
        """Return the payoff of each defender action against `attacker_strategy`."""
        payoffs, _ = self._compute_matrices(self.list_actions()[0], attacker_strategy.actions)
        return payoffs.dot(attacker_strategy.probabilities)

    def compute_attacker_payoffs(self, defender_strategy: Mix) -> Vector:
        """Return the payoff of each attacker action against `defender_strategy`."""
        _, payoffs = self._compute_matrices(defender_strategy.actions, self.list_actions()[1])
        return defender_strategy.probabilities.dot(payoffs)

    @abstractmethod
    def _compute_matrices(self, rows: Indices, columns: Indices) -> tuple[Matrix, Matrix]:
        """Return the defender's and the attacker's payoffs on `rows` and `columns`."""

    def compute_payoffs(self, player: int, opponent_strategy: Mix) -> Vector:
        """Return the payoff of each action of `player` against `opponent_strategy`."""
        return (self.compute_defender_payoffs, self.compute_attacker_payoffs)[player](
            opponent_strategy
        )

    def find_best_responses(self, player: int, opponent_strategy: Mix) -> tuple[list[int], Number]:
        """Return the exact best responses of `player` to `opponent_strategy`, and their payoff."""
        payoffs, offset = self.compute_payoffs(player, opponent_strategy), 0
        # Long rationals that tie subtract far faster than they compare.
        if len(opponent_strategy.actions) > 50:
            offset = max(payoffs, key=float)
            payoffs = payoffs - offset
        values = payoffs.tolist()
        maximum = max(values)
        return [action for action, value in enumerate(values) if value == maximum], offset + maximum

    def compute_defender_outcomes(self, defender_strategy: Mix) -> Vector:
        """Return the payoff of `defender_strategy` against each attacker action."""
        payoffs, _ = self._compute_matrices(defender_strategy.actions, self.list_actions()[1])
        return defender_strategy.probabilities.dot(payoffs)

    def compute_pure_utilities(self) -> Vector:
        """Return the utility of committing to each action, under pessimistic tie-breaking."""
        return to_object_array(
            defender_row[attacker_row == attacker_row.max()].min()
            for defender_row, attacker_row in zip(*self.matrices())
        )

    def compute_attacker_payoff_range(self) -> Number:
        """Return the range of the attacker's payoffs. A margin is a fraction of it."""
        return np.ptp(self.matrices()[1])

    def list_actions(self) -> Subgame:
        return np.arange(self.shape[0]), np.arange(self.shape[1])

    def matrices(self, subgame: Subgame | None = None) -> tuple[Matrix, Matrix]:
        """The defender's and the attacker's payoffs. With types, use each type's own game."""
        if self.attackers:
            raise InputError(
                "a game with [[attackers]] has payoff matrices for each type; call "
                "game.attackers[k].game.matrices()"
            )
        validate_matrix_size(*(self.shape if subgame is None else map(len, subgame)))
        return self._compute_matrices(*(subgame or self.list_actions()))

    def get_label(self, player: int, action: int) -> str:
        return self.labels(player, np.array([action]))[0]

    def replace(self, settings: Mapping[str, object]) -> Self:
        """The same game with other parameters, as in ``{"attacker.penalty": 5}``."""
        settings = apply_type_overrides(self.attackers, settings)
        validate_keys((key.partition(".")[0] for key in settings), self.keys)
        unchanged = {key: getattr(self, key) for key in self.keys if key not in settings}
        game = dataclasses.replace(self, **apply_overrides(unchanged, settings))
        vars(game)["provenance"] = self.provenance.drop_settings(settings)
        return game

    def with_provenance(self, provenance: Provenance) -> Self:
        game_copy = copy.copy(self)
        vars(game_copy)["provenance"] = provenance
        return game_copy

    def compute_fingerprint(self, keys: Iterable[str] = ()) -> str:
        """Return a digest of the attributes `keys` or, by default, all that determine payoffs."""
        digest = hashlib.sha256()
        for attacker in () if keys else self.attackers:
            digest.update(repr((attacker, attacker.game.compute_fingerprint())).encode())
        for key in keys or [key for key in self.keys if key not in ("policy", "attackers")]:
            value = getattr(self, key)
            for part in vars(value).values() if is_dataclass(value) else [value]:
                if isinstance(part, np.ndarray):
                    part = (
                        part.tolist()
                        if part.dtype == object
                        else hashlib.sha256(np.ascontiguousarray(part).data).digest()
                    )
                # Existing sweep checkpoints hold digests of a plain dict's text.
                digest.update(repr(dict(part) if isinstance(part, frozendict) else part).encode())
        return digest.hexdigest()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.title!r}, {self.shape[0]}×{self.shape[1]}>"


def validate_game(value: object) -> None:
    if not isinstance(value, Game):
        raise InputError(f"expected a game, such as load() returns, not {format_value(value)}")


def require_single_attacker[G: Game](game: G, operation: str, hint: str = "") -> G:
    """Return the game against the only attacker, from ``[attacker]`` or from a single type.

    With several types, raise an `InputError` that names `operation` and ends with `hint`.
    """
    if len(game.attackers) > 1:
        raise InputError(f"{operation} is for one attacker, but this game has [[attackers]]{hint}")
    return game.type_games[0].with_provenance(game.provenance) if game.attackers else game


def validate_matrix_size(row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_MATRIX_CELLS:
        raise InputError(
            f"a {row_count:,}×{column_count:,} payoff matrix exceeds the maximum of "
            f"{MAX_MATRIX_CELLS:,} cells. An ROC game needs none with --method direct. With one "
            "detector and no data.attack, it also shrinks with --points N"
        )
