"""The advanced adversarial classification game (AACG) and its exact payoffs.

Equation numbers are those of Samsinger et al. (2021).
"""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from gambit_bridge.core.attacker_types import AttackerType
from gambit_bridge.core.errors import InputError
from gambit_bridge.core.game import NO_ATTACK, Game
from gambit_bridge.core.policy_settings import PolicySettings
from gambit_bridge.core.rational import (
    ZERO,
    Array,
    Indices,
    Matrix,
    Number,
    Vector,
    divide_integers,
    fill_like,
    mpq,
    scale_to_integers,
    to_floats,
    to_rationals,
    wrap_exact,
)
from gambit_bridge.core.strategy import Mix
from gambit_bridge.core.validation import (
    convert_arrow_table,
    parse_boolean,
    parse_integer,
    parse_names,
    parse_probability,
    parse_vector,
    validate_indexes,
    validate_sequence,
)
from gambit_bridge.games.aacg.parameters import (
    AttackerParameters,
    DefenderParameters,
    parse_attacker_parameters,
    parse_defender_parameters,
    parse_model_attack_table,
    resolve_action_names,
)
from gambit_bridge.games.aacg.screening import FloatScreen

# A model that is named only after its adversarial training method is not that attack's source.
_ATTACK_METHOD_PATTERN = re.compile(r"(pgd|apgd|fgsm|bim|cw|autoattack|aa|l|linf|eps|\d| )*")
_SOURCE_MARKERS = {"on", "from", "against", "vs", "source", "src", "transfer", "transferred"}
_ALL = slice(None)
_MIN_SCREENING_CELLS = 400  # converting a smaller table is faster than screening it
_R_MAX_INDEPENDENT_ATTRIBUTES = (
    *("cache", "payoff_spreads", "clean_payoffs", "model_costs", "attack_costs"),
    *("float_robustness", "float_screen"),
)

type Selector = Indices | slice


@dataclass(frozen=True, init=False, eq=False, repr=False)
class AACGame(Game):
    """Should I defend my classifier, and with which model? (Samsinger et al. 2021, Eqs. 4 to 7.)

    The defender picks a model. The attacker, who controls a share `r_max` of the `samples`, picks
    an attack or none. Arguments have the names of a game file's keys.

    Parameters
    ----------
    accuracy : array_like of shape (models,)
        Each model's accuracy on clean samples, from 0 to 1.
    robustness : array_like of shape (models, attacks)
        Its accuracy under each attack. A DataFrame's labels name the models and the attacks.
    r_max : float, optional
        The share of the samples that the attacker controls. `regimes` and `fit_policy` need none.
    samples : int
        How many samples are classified. Initial costs are spread over them.
    models, attacks : list of str, optional
        Their names.
    defender : dict, optional
        Any of `reward` (1), `penalty`, `adversarial_penalty`, `initial_cost` and `ongoing_cost`
        (all 0). The costs may be lists, by model.
    attacker : dict, optional
        Any of `reward` (1), `penalty`, `initial_cost`, `launch_cost` and `ongoing_cost` (all 0).
        The reward and the ongoing cost may be lists by attack, and that cost a table like
        `robustness`.
    attackers : list of dict, optional
        Types of attacker, each with a `name`, a `share` and the keys in which it differs.
    test_size : int
        The number of test samples behind each rate.
    transfer : bool, optional
        Whether each attack was made on one model and carried over. By default their names decide.
    policy : dict, optional
        The `baseline`, `doubt` and `ranges` for `fit_policy`.
    title : str
        A heading for the answers.
    notes : dict, optional
        Lines to list among an answer's assumptions.

    Examples
    --------
    >>> game = AACGame(accuracy=[0.952, 0.873], robustness=[[0.035], [0.458]], r_max=0.2)
    >>> game.shape
    (2, 2)
    """

    kind = "aacg"
    column_settings = ("initial_cost", "ongoing_cost")
    has_no_attack = True
    keys = (
        *("title", "policy", "r_max", "samples", "models", "attacks", "accuracy", "robustness"),
        *("defender", "attacker", "attackers", "test_size", "transfer"),
    )
    type_keys = (*(f"attacker.{key}" for key in vars(AttackerParameters())), "attacks")

    r_max: Number | None
    samples: int
    models: tuple[str, ...]
    attacks: tuple[str, ...]
    accuracy: Vector
    rates: Matrix = field(init=False)  # robustness as given; a float denotes its shortest decimal
    defender: DefenderParameters
    attacker: AttackerParameters
    attackers: tuple[AttackerType, ...]
    test_size: int  # the number of test samples per rate
    transfer: bool  # each attack was computed on one model and transferred to the others

    def __init__(
        self,
        *,
        accuracy: Any = None,
        robustness: Any = None,
        r_max: Any = None,
        samples: Any = 1,
        models: Any = None,
        attacks: Any = None,
        defender: Mapping[str, Any] | DefenderParameters | None = None,
        attacker: Mapping[str, Any] | AttackerParameters | None = None,
        attackers: Any = None,
        test_size: Any = 1000,
        transfer: Any = None,
        policy: Mapping[str, Any] | PolicySettings | None = None,
        title: str = "",
        notes: Mapping[str, str] | None = None,
    ) -> None:
        robustness = convert_arrow_table(robustness)
        indexes = (getattr(values, "index", None) for values in (accuracy, robustness))
        models = resolve_action_names(models, "models", *indexes)
        attacks = resolve_action_names(attacks, "attacks", getattr(robustness, "columns", None))
        validate_indexes(accuracy=accuracy, robustness=robustness, defender=defender)
        accuracy = parse_vector(
            validate_sequence(accuracy, "accuracy"), "accuracy", is_probability=True
        )
        rates = parse_model_attack_table(
            robustness, "robustness", len(accuracy), is_probability=True
        )
        model_count, attack_count = rates.shape
        has_named_attacks = attacks is not None
        models = parse_names(models, "model", model_count)
        attacks = parse_names(attacks, "attack", attack_count)
        if transfer is None:
            transfer = has_named_attacks and is_transfer_table(models, attacks)
        super().__init__(title, notes, policy)
        self._set(
            r_max=None if r_max is None else parse_probability(r_max, "r_max"),
            samples=parse_integer(samples, "samples"),
            models=models,
            attacks=attacks,
            accuracy=accuracy,
            rates=rates,
            defender=parse_defender_parameters(defender, model_count),
            attacker=parse_attacker_parameters(attacker, models, attacks),
            test_size=parse_integer(test_size, "test_size"),
            transfer=parse_boolean(transfer, "transfer"),
        )
        self._set_attackers(attackers)

    def restrict_attacks(self, attacks: Indices) -> Self:
        per_attack_settings = {
            f"attacker.{key}": value[..., attacks]
            for key, value in vars(self.attacker).items()
            if isinstance(value, np.ndarray)
        }
        table_settings = {"attacks": self.labels(1, attacks), "robustness": self.rates[:, attacks]}
        return self.replace(table_settings | per_attack_settings)

    def replace(self, settings: Mapping[str, Any]) -> Self:
        if list(settings) != ["r_max"] or settings["r_max"] is None:
            return super().replace({"robustness": self.rates, **settings})
        # No cached value depends on r_max, so the copy shares all of them.
        game_copy = copy.copy(self)
        game_copy._set(
            r_max=parse_probability(settings["r_max"], "r_max"),
            **{name: getattr(self, name) for name in _R_MAX_INDEPENDENT_ATTRIBUTES},
        )
        if self.attackers:
            game_copy._set_attackers(self.attackers)
        return game_copy

    @property
    def required_r_max(self) -> Number:
        """`r_max`; raises `InputError` if the game has none."""
        if self.r_max is None:
            raise InputError(
                "r_max is missing: give the share of samples that the attacker controls "
                "(--set r_max=0.1), or run regimes to see every value at once"
            )
        return self.r_max

    @property
    def adversarial_penalty(self) -> Number:
        """`defender.adversarial_penalty`, which defaults to `defender.penalty`."""
        penalty = self.defender.adversarial_penalty
        return self.defender.penalty if penalty is None else penalty

    @cached_property
    def payoff_spreads(self) -> tuple[Number, Number]:
        """Reward plus penalty on one attacked sample, for the defender and for the attacker.

        If rewards differ by attack, the attacker's spread is the largest.
        """
        return (
            self.defender.reward + self.adversarial_penalty,
            np.max(self.attacker.reward) + self.attacker.penalty,
        )

    @property
    def non_zero_sum_key(self) -> str | None:
        """The setting, if any, that makes the choice of model and attack a general-sum game."""
        if isinstance(self.attacker.reward, np.ndarray):
            return "attacker.reward"
        return "attacker.ongoing_cost" if self.attack_costs.ndim == 2 else None

    @cached_property
    def clean_payoffs(self) -> Vector:
        """Each model's expected payoff on a clean sample, before its costs."""
        reward, penalty = self.defender.reward, self.defender.penalty
        return (reward + penalty) * self.accuracy - penalty

    @cached_property
    def model_costs(self) -> Vector:
        """Each model's cost per sample, with the initial cost amortised over all samples."""
        costs = self.defender.ongoing_cost + self.defender.initial_cost / self.samples
        return fill_like(len(self.models), 0, self.accuracy) + costs

    @cached_property
    def attack_costs(self) -> Array:
        """Each attack's cost per sample, with a row per model if it depends on the model."""
        return fill_like(len(self.attacks), 0, self.accuracy) + self.attacker.ongoing_cost

    @cached_property
    def robustness(self) -> Matrix:
        """Each model's accuracy under each attack. Solving a large game reads only part of it."""
        table = to_rationals(self.rates)
        table.flags.writeable = False
        return table

    @cached_property
    def float_robustness(self) -> Matrix:
        return to_floats(self.rates)

    @cached_property
    def float_screen(self) -> FloatScreen | None:
        """The float approximation of the zero-sum subgame, or None if there is no such subgame."""
        if 0 in self.payoff_spreads or self.non_zero_sum_key:
            return None
        net_rewards = self.attacker.reward - self.attack_costs
        return FloatScreen(
            self.clean_payoffs,
            self.model_costs,
            self.float_robustness,
            net_rewards,
            self.payoff_spreads,
        )

    def get_integer_robustness(self, models: Selector, attacks: Selector) -> tuple[Matrix, int]:
        """Return the robustness of `models` under `attacks` as numerators and one denominator.

        A common denominator avoids a gcd per cell. Only the requested block is converted, until
        the requests sum to half of the table.
        """
        cache = self.cache
        if "integer_table" not in cache:
            rows, columns = (np.arange(n)[k] for n, k in zip(self.rates.shape, (models, attacks)))
            # Verification usually requests cells that the solver has just requested.
            row_map, column_map, block, denominator = cache.get("last_block", ({}, {}, None, None))
            if row_map and row_map.keys() >= set(rows) and column_map.keys() >= set(columns):
                block = block[[row_map[row] for row in rows]]
                return block[:, [column_map[column] for column in columns]], denominator
            cache["converted_cells"] = cache.get("converted_cells", 0) + len(rows) * len(columns)
            if _MIN_SCREENING_CELLS + 2 * cache["converted_cells"] < self.rates.size:
                block, denominator = scale_to_integers(self.rates[rows][:, columns])
                maps = ({action: k for k, action in enumerate(axis)} for axis in (rows, columns))
                cache["last_block"] = *maps, block, denominator
                return block, denominator
            cache["integer_table"] = scale_to_integers(self.rates)
        numerators, denominator = cache["integer_table"]
        return numerators[models][:, attacks], denominator

    def compute_robustness(self, defender_strategy: Mix) -> Vector:
        """Return 1 - ASR of each attack against `defender_strategy` (Definition 6)."""
        return _average_rows(
            defender_strategy, *self.get_integer_robustness(defender_strategy.actions, _ALL)
        )

    def compute_attack_payoffs(
        self, robustness: Array, attacks: Selector = _ALL, models: Mix | Selector = _ALL
    ) -> Array:
        """Return the attacker's expected payoff per attacked sample, EPPS (Eq. 4).

        `robustness` has a column for each of `attacks`. It is a vector if `models` is a mixed
        strategy, and otherwise has a row for each of `models`.
        """
        reward, costs = (
            value[..., attacks] if isinstance(value, np.ndarray) else value
            for value in (self.attacker.reward, self.attacker.ongoing_cost)
        )
        if self.attack_costs.ndim == 2:
            costs = models.compute_expectation(costs) if isinstance(models, Mix) else costs[models]
        return (reward - costs) - (reward + self.attacker.penalty) * robustness

    def _compute_defender_utility(
        self, attack_probability: Number, robustness: Array, models: Selector = _ALL
    ) -> Array:
        """Return Eq. 7 for `models`. `robustness` is already weighted by `attack_probability`."""
        clean_payoffs, r_max = self.clean_payoffs[models], self.required_r_max
        attack_loss = (clean_payoffs + self.adversarial_penalty) * (attack_probability * r_max)
        constant_term = clean_payoffs - self.model_costs[models] - attack_loss
        return self.samples * (constant_term + (self.payoff_spreads[0] * r_max) * robustness)

    def _compute_attacker_utility(
        self, robustness: Array, attacks: Selector = _ALL, models: Mix | Selector = _ALL
    ) -> Array:
        """Return Eq. 5 along the last axis of `robustness`, with "no attack" appended."""
        payoffs = self.compute_attack_payoffs(robustness, attacks, models)
        utilities = (self.samples * self.required_r_max) * payoffs - self.attacker.launch_cost
        no_attack = np.full((*utilities.shape[:-1], 1), ZERO, dtype=object)
        return np.concatenate([utilities, no_attack], axis=-1) - self.attacker.initial_cost

    def drop_no_attack(self, attacker_strategy: Mix) -> Mix:
        """Return `attacker_strategy` without "no attack"; the rest is not renormalised."""
        return attacker_strategy.truncate_before(len(self.attacks))

    def compute_defender_payoffs(self, attacker_strategy: Mix, models: Selector = _ALL) -> Vector:
        attacks = self.drop_no_attack(attacker_strategy)
        numerators, denominator = self.get_integer_robustness(models, attacks.actions)
        robustness = _average_rows(attacks, numerators.T, denominator)
        return self._compute_defender_utility(attacks.probabilities.sum(), robustness, models)

    def compute_attacker_payoffs(self, defender_strategy: Mix) -> Vector:
        return self._compute_attacker_utility(
            self.compute_robustness(defender_strategy), models=defender_strategy
        )

    def compute_defender_outcomes(self, defender_strategy: Mix) -> Vector:
        models, probabilities = defender_strategy.actions, defender_strategy.probabilities
        under_attack, without_attack = (
            probabilities.dot(self._compute_defender_utility(attack_probability, ZERO, models))
            for attack_probability in (1, 0)
        )
        slope = self.samples * self.required_r_max * self.payoff_spreads[0]
        robustness = self.compute_robustness(defender_strategy)
        return np.append(under_attack + slope * robustness, without_attack)

    def find_best_responses(self, player: int, opponent_strategy: Mix) -> tuple[list[int], Number]:
        is_small = self.rates.size <= _MIN_SCREENING_CELLS
        if is_small or not (r_max := self.required_r_max) or not (screen := self.float_screen):
            return super().find_best_responses(player, opponent_strategy)
        # Screening excludes most actions. The utility of each candidate is linear in robustness.
        if player:
            strategy = opponent_strategy
            candidates = screen.screen_attacks(strategy.actions, strategy.probabilities)
            table, table_denominator = self.get_integer_robustness(strategy.actions, candidates)
            intercepts = self._compute_attacker_utility(
                fill_like(len(candidates), 0, table), candidates
            )
            table = np.insert(table, len(candidates), 0, axis=1)
            candidates, spread = np.append(candidates, len(self.attacks)), -self.payoff_spreads[1]
        else:
            strategy = self.drop_no_attack(opponent_strategy)
            candidates = screen.screen_models(strategy.actions, strategy.probabilities * r_max)
            table, table_denominator = self.get_integer_robustness(candidates, strategy.actions)
            no_attack = opponent_strategy.probabilities[len(strategy.actions) :].sum()
            zeros = fill_like(len(candidates), 0, table)
            intercepts = self._compute_defender_utility(1 - no_attack, zeros, candidates)
            table, spread = table.T, self.payoff_spreads[0]
        # Integers avoid the gcds of fractions that may have thousands of digits.
        slope = self.samples * r_max * spread / table_denominator
        coefficients, scale = scale_to_integers(np.append(intercepts, slope))
        weights, denominator = scale_to_integers(strategy.probabilities)
        payoffs = coefficients[:-1] * int(denominator) + coefficients[-1] * weights.dot(table)
        max_payoff = payoffs.max()
        return candidates[payoffs == max_payoff].tolist(), mpq(max_payoff, scale * denominator)

    def compute_attacker_payoff_range(self) -> Number:
        if self.attack_costs.ndim == 2:
            return super().compute_attacker_payoff_range()
        extremes = np.array([self.rates.min(axis=0), self.rates.max(axis=0)])
        return np.ptp(self._compute_attacker_utility(to_rationals(extremes)))

    def _compute_matrices(self, rows: Indices, columns: Indices) -> tuple[Matrix, Matrix]:
        attacks = np.sort(columns[columns < len(self.attacks)])
        numerators, denominator = self.get_integer_robustness(rows, attacks)
        robustness = divide_integers(numerators.ravel(), denominator).reshape(numerators.shape)
        zeros = fill_like((len(rows), 1), 0, robustness)
        under_attack = self._compute_defender_utility(1, robustness, rows[:, None])
        without_attack = self._compute_defender_utility(0, zeros, rows[:, None])
        defender_payoffs = np.hstack([under_attack, without_attack])
        attacker_payoffs = self._compute_attacker_utility(robustness, attacks, rows)
        indices = np.searchsorted(attacks, columns)
        return defender_payoffs[:, indices], attacker_payoffs[:, indices]

    def ccr(self, share: Any, attack: int = 0) -> Vector:
        """Each model's correct classification rate when this share is attacked (Eq. 3)."""
        share = parse_probability(share, "share")
        return wrap_exact((1 - share) * self.accuracy + share * self.robustness[:, attack])

    @property
    def defender_mu(self) -> Vector:
        """μ^def of each model: the CCR at which it breaks even (Eq. 15), initial costs included."""
        return _compute_mu(self.model_costs, self.defender)

    @property
    def attacker_mu(self) -> Array:
        """μ^adv of each attack: the ASR at which it breaks even (Eq. 14)."""
        return _compute_mu(self.attack_costs, self.attacker)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.models), len(self.attacks) + 1

    def labels(self, player: int, actions: Indices) -> list[str]:
        names = (*self.attacks, NO_ATTACK) if player else self.models
        return [names[action] for action in actions.tolist()]

    def parameters(self) -> dict[str, Any]:
        defender = vars(self.defender) | {"adversarial_penalty": self.adversarial_penalty}
        return {
            **({} if self.r_max is None else {"r_max": self.r_max}),
            "samples": self.samples,
            "test_size": self.test_size,
            **{f"defender.{key}": value for key, value in defender.items()},
            **{f"attacker.{key}": value for key, value in vars(self.attacker).items()},
            **self.get_type_parameters(),
        }


def stack_rates(game: AACGame) -> Matrix:
    """Return each model's accuracy under each attack and, in a last column, on clean samples."""
    return np.column_stack([game.float_robustness, to_floats(game.accuracy)])


def _compute_mu(costs: Array, player: DefenderParameters | AttackerParameters) -> Array:
    """Return the success rate at which `player` breaks even on each of `costs`."""
    spread = player.reward + player.penalty
    if np.any(spread == 0):
        raise InputError("μ is undefined when reward and penalty are both zero")
    return wrap_exact((costs + player.penalty) / spread)


def _average_rows(strategy: Mix, numerators: Matrix, denominator: int) -> Vector:
    """Return the expectation under `strategy` of the rows of ``numerators / denominator``."""
    weights, weight_denominator = scale_to_integers(strategy.probabilities)
    return divide_integers(weights.dot(numerators), weight_denominator * denominator)


def _split_tokens(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W\d_]+|\d+", name.casefold()))


def _is_attack_method(tokens: tuple[str, ...]) -> bool:
    return bool(_ATTACK_METHOD_PATTERN.fullmatch(" ".join(tokens)))


def is_transfer_table(models: Sequence[str], attacks: Sequence[str]) -> bool:
    """Return whether the names in `attacks` identify source models among `models`.

    They do if one has a model's name and a marker such as "from", or if two models are named.
    """
    model_tokens = set(map(_split_tokens, models)) - {()}
    lengths = sorted(set(map(len, model_tokens)), reverse=True)
    sources = set()
    for tokens in map(_split_tokens, attacks):
        ngrams = (tokens[k : k + n] for n in lengths for k in range(len(tokens) - n + 1))
        matches = [ngram for ngram in ngrams if ngram in model_tokens]
        if matches and _SOURCE_MARKERS & set(tokens):
            return True
        sources.update(sorted(matches, key=_is_attack_method)[:1])
    return len(sources) > 1 and not all(map(_is_attack_method, sources))
