"""The `CostModel` of measured games, with sampling error in each attack kind's evasion rate.

See docs/methods.md.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gambit_bridge.core.policy_settings import Ranges
from gambit_bridge.core.rational import Array, Matrix, Number, Vector
from gambit_bridge.core.strategy import Mix
from gambit_bridge.games.measured.game import MeasuredGame
from gambit_bridge.games.roc.cost_model import compute_multi_attempt_evasion
from gambit_bridge.robust.attacker_types import qualify_type_key
from gambit_bridge.robust.cost_model import CostModel, Scenario, ScenarioCosts
from gambit_bridge.robust.statistics import (
    NOMINAL_Z_SCORE,
    VERTEX_Z_SCORE,
    compute_error_bound,
    compute_wilson_upper_bound,
)
from gambit_bridge.robust.uncertainty import enumerate_box_vertices

# A scenario key: 0 takes the evasion rates as measured, and 1 at their confidence bounds.
SAMPLING_ERROR_KEY = "sampling_error"


class EvasionBounds(NamedTuple):
    """Evasion probabilities, with a column per attack and optionally a row per point."""

    measured: Array
    for_payoff: Array  # an attack may be a best response if it would be one at this probability
    for_damage: Array  # its damage is then computed at this one

    @classmethod
    def from_measured(cls, measured: Array) -> EvasionBounds:
        return cls(measured, measured, measured)

    def average_rows(self, strategy: Mix) -> EvasionBounds:
        return EvasionBounds(*map(strategy.compute_expectation, self))

    def repeat_attempts(self, attempt_count: int) -> EvasionBounds:
        return EvasionBounds(*(compute_multi_attempt_evasion(part, attempt_count) for part in self))


def compute_response_damages(
    game: MeasuredGame, evasion: EvasionBounds, margin: Number = 0
) -> Array:
    """Return the damage of each attack that may be within `margin` of the best; -1 for the rest."""
    best_payoff = game.compute_attack_payoffs(evasion.measured).max(axis=-1, keepdims=True)
    payoff_margin = float(margin) * game.compute_attacker_payoff_range()
    payoffs = game.compute_attack_payoffs(evasion.for_payoff)
    is_response = payoffs >= best_payoff - payoff_margin - game.tie_tolerance
    return np.where(is_response, game.compute_attack_damages(evasion.for_damage), -1)


def compute_worst_damage(game: MeasuredGame, evasion: EvasionBounds, margin: Number = 0) -> Array:
    """Return the highest of `compute_response_damages`, averaged over the types of `game`."""
    damages = (
        compute_response_damages(type_game, evasion, margin) for type_game in game.type_games
    )
    return game.average_over_types([values.max(axis=-1) for values in damages])


def compute_worst_cost(
    game: MeasuredGame, strategy: Mix, evasion: EvasionBounds, margin: Number = 0
) -> float:
    """Return the background cost of `strategy`, plus `compute_worst_damage` at its `evasion`."""
    damage = compute_worst_damage(game, evasion, margin)
    return float(strategy.compute_expectation(game.background) + damage)


def compute_confident_pure_costs(game: MeasuredGame, margin: Number, attempt_count: int) -> Vector:
    """Return each row's cost, or infinity if sampling error could hide a worse response to it."""
    measured = game.lattice.compute_evasion_matrix(game.row_points)
    upper_bounds = compute_wilson_upper_bound(measured, game.kind_sizes)
    nominal = EvasionBounds.from_measured(measured).repeat_attempts(attempt_count)
    uncertain = EvasionBounds(measured, upper_bounds, measured).repeat_attempts(attempt_count)
    damages = compute_worst_damage(game, nominal)
    is_unstable = compute_worst_damage(game, uncertain, margin) > damages
    return np.where(is_unstable, np.inf, game.background + damages)


@dataclass(frozen=True, eq=False)
class EvasionMatrices:
    """The full evasion matrix of a game whose rows are all lattice points, and bounds on it."""

    game: MeasuredGame
    baseline_row: int

    @cached_property
    def measured(self) -> Matrix:
        return self.game.lattice.compute_evasion_matrix(self.game.row_points)

    @cached_property
    def upper_bounds(self) -> Matrix:
        return compute_wilson_upper_bound(self.measured, self.game.kind_sizes)

    @cached_property
    def paired_upper_bounds(self) -> Matrix:
        """Upper bounds that count only the samples on which a row and the baseline disagree.

        The error that both share is no reason to prefer either. So the samples that evade only
        the row are at their upper bound, and those that evade only the baseline at their lower.
        """
        lattice, points, sizes = self.game.lattice, self.game.row_points, self.game.kind_sizes
        baseline_coordinates = lattice.unravel_points(points[[self.baseline_row]])
        lower = tuple(map(np.minimum, lattice.unravel_points(points), baseline_coordinates))
        common_points = np.ravel_multi_index(lower, lattice.shape)
        evades_both = self.measured[common_points]
        evades_baseline = self.measured[self.baseline_row]
        evades_only_row = compute_wilson_upper_bound(self.measured - evades_both, sizes)
        evades_only_row[common_points == points] = 0
        evades_only_baseline = 1 - compute_wilson_upper_bound(
            1 - (evades_baseline - evades_both), sizes
        )
        return (evades_baseline - evades_only_baseline + evades_only_row).clip(self.measured, 1)


@dataclass(frozen=True, eq=False)
class MeasuredCostModel(CostModel[MeasuredGame]):
    """The costs of a float64 game in which every lattice point is a row.

    Attributes
    ----------
    attempt_count
        How often the attacker may try for free.
    matrices
        Set for fitting. The margin and the sampling error then count against a change from the
        baseline, and never against the baseline itself.
    use_confidence_bounds
        Whether the nominal cost allows for any response that is a best one at 95% confidence.
    vertices
        The nominal scenario, and then the vertices at which a saving must be significant.
    """

    attempt_count: int
    matrices: EvasionMatrices | None = None
    use_confidence_bounds: bool = False
    vertices: Sequence[Scenario] = ()

    def apply_scenario(self, scenario: Scenario) -> Self:
        """Sampling error is not a parameter of the game; `get_evasion_matrices` applies it."""
        overrides = {key: value for key, value in scenario.items() if key != SAMPLING_ERROR_KEY}
        return super().apply_scenario(overrides)

    def get_evasion_matrices(self, scenario: Scenario) -> EvasionBounds:
        """Return the evasion matrices for one attempt in `scenario`."""
        assert self.matrices
        measured = self.matrices.measured
        if scenario.get(SAMPLING_ERROR_KEY):
            bounds = self.matrices.paired_upper_bounds
            return EvasionBounds(measured, bounds, bounds)
        if not scenario and self.use_confidence_bounds:
            return EvasionBounds(measured, self.matrices.upper_bounds, measured)
        return EvasionBounds.from_measured(measured)

    def compute_evasion(
        self, strategy: Mix, scenario: Scenario, *, is_robust: bool = True
    ) -> tuple[EvasionBounds, Number]:
        """Return the evasion of `strategy` over all attempts, and the margin that applies to it."""
        matrices = self.matrices
        if matrices is None:
            evasion = EvasionBounds.from_measured(self.game.compute_evasion(strategy))
        elif is_robust := is_robust and strategy.actions.tolist() != [matrices.baseline_row]:
            evasion = self.get_evasion_matrices(scenario).average_rows(strategy)
        else:
            evasion = EvasionBounds.from_measured(strategy.compute_expectation(matrices.measured))
        return evasion.repeat_attempts(self.attempt_count), self.margin if is_robust else 0

    def compute_response(self, strategy: Mix, *, is_robust: bool) -> tuple[Number, int]:
        evasion, margin = self.compute_evasion(strategy, {}, is_robust=is_robust)
        attack = int(compute_response_damages(self.game, evasion, margin).argmax())
        return -compute_worst_cost(self.game, strategy, evasion, margin), attack

    def compute_scenario_cost(
        self, strategy: Mix, scenario: Scenario, type_index: int | None = None
    ) -> float:
        """Return the cost of `strategy` in `scenario`, against all types or only `type_index`."""
        game = self.apply_scenario(scenario).game
        game = game if type_index is None else game.type_games[type_index]
        return compute_worst_cost(game, strategy, *self.compute_evasion(strategy, scenario))

    def compute_costs(
        self,
        strategy: Mix,
        baseline: Mix,
        scenarios: Sequence[Scenario],
        type_index: int | None = None,
    ) -> list[ScenarioCosts]:
        return [
            ScenarioCosts(
                scenario,
                self.compute_scenario_cost(strategy, scenario, type_index),
                self.compute_scenario_cost(baseline, scenario, type_index),
            )
            for scenario in scenarios
        ]

    def compute_type_costs(
        self, strategy: Mix, baseline: Mix, scenario: Scenario, type_index: int, ranges: Ranges
    ) -> list[ScenarioCosts]:
        full_keys = {key: qualify_type_key(self.game.attackers[type_index], key) for key in ranges}
        full_ranges = {full_keys[key]: bounds for key, bounds in ranges.items()}
        vertices = [scenario | vertex for vertex in enumerate_box_vertices(full_ranges)]
        scenarios = [*vertices, *self._sample_edges(strategy, baseline, vertices, full_ranges)]
        return [
            costs._replace(scenario={key: costs.scenario[name] for key, name in full_keys.items()})
            for costs in self.compute_costs(strategy, baseline, scenarios, type_index)
        ]

    def find_critical_scenarios(
        self, strategy: Mix, baseline: Mix, ranges: Ranges
    ) -> list[Scenario]:
        return list(self._sample_edges(strategy, baseline, enumerate_box_vertices(ranges), ranges))

    def _sample_edges(
        self, strategy: Mix, baseline: Mix, vertices: list[Scenario], ranges: Ranges
    ) -> Iterator[Scenario]:
        """Yield a scenario between each two breakpoints on the edges that join `vertices`.

        Along an attacker parameter, costs change only where the response to either side changes.
        """
        for vertex in vertices:
            matrices = self.get_evasion_matrices(vertex)
            evasion = matrices.average_rows(strategy)
            baseline_evasion = baseline.compute_expectation(matrices.measured)
            evasions = baseline_evasion, evasion.measured, evasion.for_payoff
            for key in filter_attacker_keys(ranges):
                if vertex[key] != ranges[key][0]:  # each edge is visited from its lower end
                    continue
                breakpoints = [*self.find_breakpoints(vertex, key, ranges, e) for e in evasions]
                if len(fractions := np.unique([0.0, 1.0, *breakpoints])) > 2:
                    for fraction in (fractions[:-1] + fractions[1:]) / 2:
                        yield interpolate_scenario(vertex, key, ranges, fraction)

    def find_breakpoints(
        self, scenario: Scenario, key: str, ranges: Ranges, evasion: Vector
    ) -> Iterator[float]:
        """Yield the fractions of ``ranges[key]`` at which a type's response to `evasion` changes.

        Payoffs are linear in the parameter, so this follows their upper envelope.
        """
        low_games, high_games = (
            self.apply_scenario(scenario | {key: bound}).game.type_games for bound in ranges[key]
        )
        evasion = compute_multi_attempt_evasion(evasion, self.attempt_count)
        for low_game, high_game in zip(low_games, high_games):
            payoffs = low_game.compute_attack_payoffs(evasion)
            slopes, best = high_game.compute_attack_payoffs(evasion) - payoffs, payoffs.argmax()
            while len(steeper := np.flatnonzero(slopes > slopes[best] + low_game.tie_tolerance)):
                crossings = (payoffs[best] - payoffs[steeper]) / (slopes[steeper] - slopes[best])
                if crossings.min() > 1:
                    break
                yield max(float(crossings.min()), 0)
                best = steeper[crossings.argmin()]

    def is_significant(
        self, strategy: Mix, baseline: Mix, results: Sequence[ScenarioCosts]
    ) -> bool:
        """Return whether the saving at each of `vertices` exceeds the background sampling error."""
        lattice, sizes = self.game.lattice, [size.effective for size in self.game.sizes]
        difference = strategy.dense(lattice.size) - baseline.dense(lattice.size)
        evasion_difference = lattice.compute_suffix_sums(difference)
        benign_cells, attack_cells = map(lattice.ravel_cells, (lattice.benign, lattice.attacks))
        benign_weights = np.bincount(benign_cells, lattice.benign.weights, lattice.size)
        fractions = [
            weights / weights.sum() for weights in (benign_weights, lattice.attacks.weights)
        ]
        for scenario in self.vertices:
            if scenario.get(SAMPLING_ERROR_KEY):
                continue
            game = self.apply_scenario(scenario).game
            if game.kinds:
                miss_costs = (
                    evasion_difference[attack_cells] * game.miss_cost[lattice.attacks.kinds]
                )
            else:
                miss_costs = lattice.compute_suffix_sums(difference * game.miss_cost)[attack_cells]
            differences = [-float(game.false_positive_cost) * evasion_difference, miss_costs]
            z_score = VERTEX_Z_SCORE if scenario else NOMINAL_Z_SCORE
            ((_, cost, baseline_cost),) = self.compute_costs(strategy, baseline, [scenario])
            if baseline_cost - cost < compute_error_bound(differences, fractions, sizes, z_score):
                return False
        return True


def filter_attacker_keys(keys: Iterable[str]) -> list[str]:
    """Return those of `keys` that change an attacker's payoffs."""
    return [key for key in keys if {"penalty", "reward"} & set(key.split("."))]


def interpolate_scenario(scenario: Scenario, key: str, ranges: Ranges, fraction: float) -> Scenario:
    """Return `scenario` with `key` at `fraction` of the way through ``ranges[key]``."""
    low, high = map(float, ranges[key])
    return scenario | {key: low + float(fraction) * (high - low)}
