"""The optimal defender strategy as a function of the attacked fraction ρ: an exact parametric LP.

For a fixed ρ the game between the models and the attacks is zero-sum, so its solutions maximise
``s·(base + ρ·slope) + ρ·k·t``, where -t is the attacker's best payoff per attacked sample. Neither
the polyhedron nor the objectives depend on r_max. docs/methods.md has the derivation.
"""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gambit_bridge.core.deadline import Deadline, report_stage
from gambit_bridge.core.errors import TimeLimitError
from gambit_bridge.core.game import Subgame
from gambit_bridge.core.rational import (
    ONE,
    ZERO,
    Indices,
    Number,
    Vector,
    divide_integers,
    mpq,
    to_floats,
)
from gambit_bridge.core.strategy import Mix
from gambit_bridge.games.aacg.game import AACGame
from gambit_bridge.games.aacg.screening import Basis, FloatScreen
from gambit_bridge.solvers.presolve import EquivalentActions
from gambit_bridge.solvers.simplex import (
    Objective,
    Polyhedron,
    Vertex,
    combine_objectives,
    to_integer_lists,
)

# On smaller tables, exact pivots from ρ = 0 are faster than one HiGHS solve, or than a bisection.
_MIN_PROBE_CELLS, _MIN_BISECTION_CELLS = 50, 250
_MAX_START_POSITION = 1 - 2**-30  # as a fraction of r_max, so that no interval is empty
_CELLS_PER_SOLVE = 100  # tracing the full path costs about one solve per this many cells
_MAX_SPECULATIVE_CELLS = 2500  # for a larger table, only a sweep justifies the full path
_SECONDS_PER_SOLVE = 0.05  # the timeout for the full path, per solve that it would replace
_DEFAULT_SOLVE_COUNT = 4  # the number of further solves that is assumed outside a sweep


@dataclass(frozen=True, eq=False)
class PathVertex:
    strategy: Mix  # the defender's
    attacker_payoff: Number  # of the best attack against it, per attacked sample


@dataclass(frozen=True)
class OptimalFace:
    """The optimal defender strategies at one ρ."""

    min_payoff_vertex: PathVertex  # by attacker payoff
    max_payoff_vertex: PathVertex
    models: list[int]  # a superset of the supports
    is_segment: bool  # the face has no other vertex
    is_nondegenerate: bool  # and in its interior the optimal attacker strategy is unique

    @property
    def vertices(self) -> tuple[PathVertex, PathVertex]:
        return self.min_payoff_vertex, self.max_payoff_vertex

    def contains_payoff(self, payoff: Number) -> bool:
        """Return whether the attacker's best payoff equals `payoff` somewhere on the face."""
        return (
            self.min_payoff_vertex.attacker_payoff
            <= payoff
            <= self.max_payoff_vertex.attacker_payoff
        )


@dataclass(frozen=True)
class PathSegment:
    """An interval of ρ with one optimal basis."""

    start: Number
    end: Number
    interior_face: OptimalFace
    end_face: OptimalFace | None  # None if the segment was truncated before its breakpoint
    attacks: Indices
    fraction_line: tuple[Vector, Vector, int]  # each attack hits (first + ρ·second) / third

    def compute_attacked_fractions(
        self, rho: Number, unit: Number = ONE, use_rationals: bool = True
    ) -> Vector:
        """Return the fraction of the samples that each attack hits at `rho`, divided by `unit`."""
        # The values may have thousands of digits, so they stay integers until the one division.
        intercepts, slopes, denominator = self.fraction_line
        numerators = intercepts * int(rho.denominator) + slopes * int(rho.numerator)
        scale = rho.denominator * unit
        return divide_integers(
            numerators * int(scale.denominator), denominator * int(scale.numerator), use_rationals
        )

    def build_attacker_strategy(
        self, rho: Number, r_max: Number, no_attack_index: int, use_rationals: bool = True
    ) -> Mix:
        """Return the attacker strategy that hits a fraction `rho` of at most `r_max`."""
        attack_probabilities = self.compute_attacked_fractions(rho, r_max, use_rationals)
        probabilities = np.append(attack_probabilities, 1 - rho / r_max)
        probabilities = probabilities if use_rationals else to_floats(probabilities)
        return Mix.from_dense(probabilities, np.append(self.attacks, no_attack_index))


@dataclass(frozen=True)
class ParametricPath:
    initial_face: OptimalFace | None  # at ρ = 0, if the path starts there
    segments: list[PathSegment]
    models: EquivalentActions
    attacks: EquivalentActions
    _break_even_cache: dict[Number, list[PathSegment]] = field(default_factory=dict)

    @property
    def faces(self) -> list[OptimalFace]:
        """All faces, by ascending ρ."""
        faces = (*(part.interior_face, part.end_face) for part in self.segments)
        return [face for face in (self.initial_face, *faces) if face]

    def find_break_even_segments(self, payoff: Number) -> list[PathSegment]:
        """Return the segments whose end face contains the attacker payoff `payoff`."""
        cache = self._break_even_cache
        if payoff not in cache:  # without a launch cost, `payoff` is 0 for every r_max
            cache.clear()
            cache[payoff] = [
                segment
                for segment in self.segments
                if segment.end_face and segment.end_face.contains_payoff(payoff)
            ]
        return cache[payoff]

    def find_segment(self, rho: Number) -> PathSegment | None:
        """Return the first segment that ends at or after `rho`, if any."""
        index = bisect_left(self.segments, rho, key=lambda segment: segment.end)
        return self.segments[index] if index < len(self.segments) else None


class ParameterInterval(NamedTuple):
    start: Number
    end: Number
    basis: Basis | None = None  # a warm start, likely to be optimal at `start`


def trace_full_path(game: AACGame, deadline: Deadline) -> ParametricPath:
    """Return the path of `game` from ρ = 0 to 1. The result is cached."""
    if "path" not in game.cache:
        game.cache["path"] = _PathTracer(game, deadline).trace([ParameterInterval(ZERO, ONE)])
    return game.cache["path"]


def trace_equilibrium_path(
    game: AACGame, break_even_payoff: Number, deadline: Deadline
) -> ParametricPath:
    """Return parts of the path that contain every equilibrium of `game`.

    Attacking is profitable if its payoff per sample exceeds `break_even_payoff`.
    """
    cell_count, r_max = game.rates.size, game.required_r_max
    if "path" not in game.cache and (solve_count := _record_cache_miss(game)):
        with suppress(TimeLimitError):
            trace_full_path(game, deadline.halve(solve_count * _SECONDS_PER_SOLVE))
    if "path" in game.cache:
        return game.cache["path"]
    screen = game.float_screen if cell_count > _MIN_PROBE_CELLS else None
    if not screen or not (
        cell_count > _MIN_BISECTION_CELLS or screen.has_profitable_attack(break_even_payoff)
    ):
        return _PathTracer(game, deadline).trace([ParameterInterval(ZERO, r_max)])

    brackets = screen.bracket_equilibria(r_max, break_even_payoff, deadline)
    intervals = [
        ParameterInterval(
            r_max * mpq(min(left.position, _MAX_START_POSITION)),
            r_max * mpq(right.position),
            left.basis,
        )
        for left, right in brackets
    ]
    probes = [*bracket for bracket in brackets]
    rows, columns = ({*probe.basis[player] for probe in probes} for player in (0, 1))
    while True:
        # The subgame's path is the full game's if screening excludes every other action.
        subgame = np.array(sorted(rows or {0})), np.array(sorted(columns or {0}))
        path = _PathTracer(game, deadline, subgame).trace(intervals)
        models, attacks = _screen_actions(screen, path)
        if models <= rows and attacks <= columns:
            return path
        rows, columns = rows | models, columns | attacks


def _record_cache_miss(game: AACGame) -> int:
    """Count a solve without the full path, and return how many solves that path would replace.

    The result is 0 unless tracing the full path now is expected to save time. A sweep
    stores its number of remaining solves in ``game.cache["pending_solve_count"]``.
    """
    break_even_count = 2 + game.rates.size // _CELLS_PER_SOLVE
    miss_count = game.cache["path_misses"] = game.cache.get("path_misses", 0) + 1
    if (pending_count := game.cache.pop("pending_solve_count", 0)) > break_even_count:
        return pending_count
    is_due = miss_count == break_even_count + 1 and game.rates.size <= _MAX_SPECULATIVE_CELLS
    return _DEFAULT_SOLVE_COUNT if is_due else 0


def _screen_actions(screen: FloatScreen, path: ParametricPath) -> tuple[set[int], set[int]]:
    """Return the models and the attacks that may be best responses somewhere on `path`."""
    models, attacks = set[int](), set[int]()
    for segment in path.segments:
        for rho in (segment.start, segment.end):  # payoffs are linear in between
            fractions = segment.compute_attacked_fractions(rho, use_rationals=False)
            models.update(screen.screen_models(segment.attacks, fractions).tolist())
    for vertex in {*face.vertices for face in path.faces}:
        strategy = vertex.strategy
        attacks.update(screen.screen_attacks(strategy.actions, strategy.probabilities).tolist())
    return models, attacks


class _PathTracer:
    """The parametric simplex method on `subgame`, or on all of `game`, in integer arithmetic."""

    def __init__(self, game: AACGame, deadline: Deadline, subgame: Subgame | None = None) -> None:
        self.deadline = deadline
        models, attacks = subgame or map(np.arange, game.rates.shape)
        defender_spread, attacker_spread = game.payoff_spreads
        # The attacker's losses are affine in robustness, which is already scaled to integers.
        numerators, denominator = game.get_integer_robustness(models, attacks)
        net_rewards = game.attacker.reward - game.attack_costs[attacks]
        loss_coefficients = np.append(-net_rewards, attacker_spread / denominator)
        (*offsets, factor), self.scale = to_integer_lists(loss_coefficients)
        losses = (numerators * factor + np.array(offsets, dtype=object)).tolist()
        t_weight = defender_spread / attacker_spread / self.scale
        payoffs, costs = game.clean_payoffs[models], game.model_costs[models]
        weights = to_integer_lists(np.concatenate([payoffs - costs, -payoffs, [t_weight]]))[0]
        base, slope = weights[: len(models)], weights[len(models) : -1]
        keys = zip(base, slope, map(tuple, losses)), zip(*losses)
        # Actions that are equivalent in a subgame may differ outside it, so none are merged there.
        self.models, self.attacks = map(EquivalentActions, subgame or keys, (models, attacks))
        rows = np.searchsorted(models, self.models.representatives).tolist()
        columns = np.searchsorted(attacks, self.attacks.representatives).tolist()
        self.polyhedron = Polyhedron([[losses[i][j] for j in columns] for i in rows])
        self.base: Objective = [base[i] for i in rows], 0
        self.slope: Objective = [slope[i] for i in rows], weights[-1]

    def trace(self, intervals: list[ParameterInterval]) -> ParametricPath:
        """Return the path over `intervals`, which are ascending and disjoint."""
        initial_face, segments = None, list[PathSegment]()
        max_base = max(self.base[0])
        best_rows = [row for row, value in enumerate(self.base[0]) if value == max_base]
        vertex = self.polyhedron.create_pure_vertex(best_rows[0])
        representatives = self.models.representatives, self.attacks.representatives
        for start, end, basis in intervals:
            if not start and len(best_rows) == 1:
                initial_face = self._build_face([vertex], best_rows, True, True)
            elif not start:
                # At ρ = 0 only the minimum attacker payoff matters: it decides deterrence.
                vertex = vertex.optimize(self.base, self.slope, self.deadline)
                initial_face = self._build_face([self._optimize_t(vertex, ZERO, 1)], best_rows)
            elif basis:
                indices = (part.tolist() for part in map(np.searchsorted, representatives, basis))
                vertex = self.polyhedron.create_vertex(*indices) or vertex
            segments += self._trace_interval(vertex, start, end)
        return ParametricPath(initial_face, segments, self.models, self.attacks)

    def _trace_interval(self, vertex: Vertex, rho: Number, limit: Number) -> Iterator[PathSegment]:
        """Yield the segments from `rho` to `limit`, pivoting from the warm start `vertex`."""
        reduced_costs = vertex.compute_reduced_costs(self.base, self.slope)
        if not reduced_costs.is_optimal_at(rho):
            vertex = vertex.optimize(self._build_objective(rho), self.slope, self.deadline)
            reduced_costs = vertex.compute_reduced_costs(self.base, self.slope)
        while True:
            self.deadline.check()
            report_stage(f"Tracing the optimal strategy at an attacked share of {float(rho):.0%}")
            end, entering = reduced_costs.find_breakpoint() or (2 * limit, [])
            has_breakpoint, neutral = end <= limit, reduced_costs.find_neutral_variables()
            next_vertex = vertex.pivot(entering[0]) if has_breakpoint else vertex
            if end > rho:
                slacks = [self.polyhedron.height + column for column in vertex.columns]
                yield PathSegment(
                    rho,
                    min(end, limit),
                    self._find_optimal_face((rho + end) / 2, vertex, vertex, neutral),
                    self._find_optimal_face(end, vertex, next_vertex, neutral + entering)
                    if has_breakpoint
                    else None,
                    self.attacks.representatives[vertex.columns],
                    reduced_costs.compute_losses(slacks, self.slope[1]),
                )
            if end >= limit:
                return
            vertex, rho = next_vertex, end
            reduced_costs = vertex.compute_reduced_costs(self.base, self.slope)

    def _find_optimal_face(
        self, rho: Number, vertex: Vertex, next_vertex: Vertex, neutral: list[int]
    ) -> OptimalFace:
        """Return the optimal face at `rho`, which contains `vertex` and `next_vertex`.

        `neutral` lists the nonbasic variables whose reduced cost is zero.
        """
        rows = vertex.rows + [variable for variable in neutral if variable < self.polyhedron.height]
        if len(neutral) > (next_vertex is not vertex):
            low, high = sorted((vertex, next_vertex), key=lambda end: end.t)
            extremes = [self._optimize_t(high, rho, 1), self._optimize_t(low, rho, -1)]
            return self._build_face(extremes, rows)
        # The attacker strategy is unique if every basic variable is positive somewhere on the face.
        positive_count = sum(bool(a or b) for a, b in zip(vertex.point[0], next_vertex.point[0]))
        return self._build_face(
            [vertex, next_vertex],
            rows,
            is_segment=True,
            is_nondegenerate=positive_count == self.polyhedron.width + len(neutral),
        )

    def _build_objective(self, rho: Number) -> Objective:
        row_weights = combine_objectives(self.base[0], self.slope[0], rho)
        return row_weights, int(rho.numerator) * self.slope[1]

    def _optimize_t(self, vertex: Vertex, rho: Number, sign: int) -> Vertex:
        """Return the optimal vertex at `rho` that maximises ``sign * t``, from `vertex`."""
        tie_breaker = [0] * self.polyhedron.height, sign
        return vertex.optimize(self._build_objective(rho), tie_breaker, self.deadline)

    def _build_face(
        self,
        extremes: list[Vertex],
        rows: list[int],
        is_segment: bool = False,
        is_nondegenerate: bool = False,
    ) -> OptimalFace:
        """Return the face with the vertices `extremes` over `rows`, in the full game's indices."""
        models = self.models.representatives
        vertices = [
            PathVertex(Mix(models[end.mix.actions], end.mix.probabilities), -end.t / self.scale)
            for end in sorted(dict.fromkeys(extremes), key=lambda end: -end.t)
        ]
        return OptimalFace(
            vertices[0], vertices[-1], models[rows].tolist(), is_segment, is_nondegenerate
        )
