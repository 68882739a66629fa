"""Commitments that are robust to ε-best responses, and so to the attacker's tie-breaking."""

import heapq
from dataclasses import dataclass

import numpy as np

from gambit_bridge.core.deadline import Deadline, report_stage
from gambit_bridge.core.game import Game
from gambit_bridge.core.rational import (
    Indices,
    Matrix,
    Number,
    Vector,
    compute_decrements,
    compute_suffix_sums,
    divide_integers,
    mpq,
    scale_to_unit_range,
    to_floats,
    to_object_array,
    to_rationals,
)
from gambit_bridge.core.strategy import Mix, Profile
from gambit_bridge.solvers.chunked_matrix import (
    compute_integer_matrices,
    compute_min_and_range,
    map_row_chunks,
    to_unit_floats,
)
from gambit_bridge.solvers.response_lp import solve_response_program
from gambit_bridge.solvers.stackelberg import StackelbergBounds

FLOAT_TIE_TOLERANCE = 1e-11  # a fraction of the payoff range, within which float payoffs tie
_DENOMINATOR = 10**12  # of rounded probabilities, so that a file stores them exactly
_RELATIVE_SLACK, _SLACK = 1e-6, 1e-8  # exceed the error of HiGHS and of rounding
_MAX_NODES = 64  # linear programs per target response
_TOLERANCE = 1e-9  # relative to the maximum gain against the target response
_MAX_SCALE_RATIO = 1000  # between payoffs; above it, the smaller is resolved inaccurately
_MAX_COEFFICIENT = 1e6  # an action that loses this multiple of the maximum gain is excluded


type _Incumbent = tuple[float, Vector | None]  # the best gain so far, and its probabilities


def compute_worst_case_utility(
    game: Game, defender_strategy: Mix, margin: Number = 0
) -> tuple[Number, int]:
    """Return the defender's minimum utility over the ε-best responses, and that response.

    `margin` is ε as a fraction of the attacker's payoff range; 0 gives pessimistic tie-breaking.
    With types, the utility is their mean, and the response is that of the most probable type.
    """
    if game.attackers:
        utilities, attacks = zip(
            *(
                compute_worst_case_utility(type_game, defender_strategy, margin)
                for type_game in game.type_games
            )
        )
        modal_type = int(np.argmax(game.type_priors))
        return game.average_over_types(utilities), int(
            game.attackers[modal_type].columns[attacks[modal_type]]
        )
    responses = find_epsilon_best_responses(game, defender_strategy, margin)
    outcomes = game.compute_defender_outcomes(defender_strategy)[responses]
    worst_index = outcomes.argmin()
    return outcomes[worst_index], int(responses[worst_index])


def find_epsilon_best_responses(game: Game, defender_strategy: Mix, margin: Number = 0) -> Indices:
    """Return the attacks that pay within `margin` of the best against `defender_strategy`."""
    payoffs = game.compute_attacker_payoffs(defender_strategy)
    fraction = _get_effective_margin(game, margin)
    return np.flatnonzero(
        payoffs >= payoffs.max() - (fraction and fraction * game.compute_attacker_payoff_range())
    )


def _get_effective_margin(game: Game, margin: Number) -> Number:
    return margin if game.exact else float(margin) + FLOAT_TIE_TOLERANCE


def pad_margin(margin: Number) -> float:
    """Return `margin` plus a tolerance, so that it still holds after solver and rounding error."""
    return float(margin) * (1 + _RELATIVE_SLACK) + _SLACK


def round_strategy(strategy: Mix, use_rationals: bool) -> Mix:
    """Return a float `strategy` rounded to 12 decimals that sum to exactly 1."""
    probabilities = np.clip(strategy.probabilities, 0, None)
    suffix_sums = np.round(
        compute_suffix_sums(probabilities / probabilities.sum()) * _DENOMINATOR
    ).astype(np.int64)
    suffix_sums[0] = _DENOMINATOR
    return Mix.from_dense(
        divide_integers(compute_decrements(suffix_sums), _DENOMINATOR, use_rationals),
        strategy.actions,
    )


def select_mixed_or_pure(game: Game, strategy: Mix, margin: Number, pure_action: int) -> Mix:
    """Return `strategy`, rounded, unless `pure_action` has as high a worst-case utility."""
    candidates = Mix.pure(pure_action, game.exact), round_strategy(strategy, game.exact)
    return max(
        candidates, key=lambda candidate: compute_worst_case_utility(game, candidate, margin)[0]
    )


def solve_robust_stackelberg(game: Game, margin: Number, deadline: Deadline) -> Mix:
    """Return the strategy with the best worst-case utility at `margin`, by branch and bound.

    The search measures the defender's payoffs relative to the incumbent, in units of the remaining
    potential gain. Scaled by their full range, one large cost would make the rest
    indistinguishable.
    """
    defender_payoffs, attacker_payoffs = compute_integer_matrices(game, deadline)
    epsilon = int(
        mpq(_get_effective_margin(game, margin)) * compute_min_and_range(attacker_payoffs)[1]
    )

    def compute_pure_utilities(rows: Indices) -> Vector:
        return to_object_array(
            defender_payoffs[i, attacker_payoffs[i] >= attacker_payoffs[i].max() - epsilon].min()
            for i in rows
        )

    def compute_gains(rows: Indices) -> Matrix:
        return to_floats((defender_payoffs[rows] - lower_bound) / span)

    pure_utilities = map_row_chunks(compute_pure_utilities, game.shape, deadline)
    incumbent = Mix.pure(int(pure_utilities.argmax()), game.exact)
    lower_bound = pure_utilities.max()
    low, span = compute_min_and_range(defender_payoffs)
    unit_payoffs = to_unit_floats(attacker_payoffs, deadline)
    report_stage("Searching for the best guarantee")
    while True:
        gains = map_row_chunks(compute_gains, game.shape, deadline)
        if (probabilities := _BranchAndBound(gains, unit_payoffs, margin, deadline).run()) is None:
            return incumbent
        strategy = round_strategy(Mix.from_dense(probabilities), game.exact)
        attack = compute_worst_case_utility(game, strategy, margin)[1]
        gain = (
            to_rationals(strategy.probabilities).dot(defender_payoffs[strategy.actions, attack])
            - lower_bound
        )
        if gain > 0:
            incumbent, lower_bound = strategy, lower_bound + gain
        # A gain far above the remaining potential was found at too coarse a scale, so repeat.
        if gain <= _MAX_SCALE_RATIO * (low + span - lower_bound):
            return incumbent


def induce_responses(
    game: Game, profile: Profile, margin: Number, deadline: Deadline
) -> Mix | None:
    """Return the best strategy that keeps each type's response in `profile`, or None.

    Attacks that are worse for the defender than that response must pay `margin` less, if they can.
    """
    defender_strategy, *responses = profile
    payoff_gaps, min_gaps, gains = [], [], []
    for type_game, response in zip(game.type_games, responses):
        (target,) = response.actions
        outcomes = type_game.compute_defender_outcomes(defender_strategy)
        defender_payoffs, attacker_payoffs = map(to_floats, type_game.matrices())
        payoff_range = float(type_game.compute_attacker_payoff_range()) or 1
        payoff_gaps.append((attacker_payoffs[:, [target]] - attacker_payoffs).T / payoff_range)
        can_exclude = payoff_gaps[-1].max(axis=1) > pad_margin(margin)
        min_gaps.append(pad_margin(margin) * (can_exclude & (outcomes < outcomes[target])))
        gains.append(defender_payoffs[:, target])
    priors = np.array(game.type_priors, dtype=float)
    solution = solve_response_program(
        np.vstack(payoff_gaps),
        np.empty((0, game.shape[0])),
        deadline,
        lower_bounds=np.concatenate(min_gaps),
        tie_breaker=scale_to_unit_range(priors @ gains),
    )
    return round_strategy(Mix.from_dense(solution.probabilities), game.exact) if solution else None


@dataclass(frozen=True)
class _BranchAndBound:
    """One pass of branch and bound, in float64.

    Given the target best response, each other attack is either excluded, by paying at least the
    margin less, or included in the defender's worst case. The result is optimal unless `_MAX_NODES`
    is reached, which takes many near-ties.
    """

    gains: Matrix  # the defender's payoffs, minus the incumbent's worst-case utility
    attacker_payoffs: Matrix  # scaled to [0, 1]
    margin: Number
    deadline: Deadline

    def run(self) -> Vector | None:
        """Return the probabilities of the best strategy, or None if none has a positive gain."""
        max_gains = self.gains.max(axis=0)
        if max_gains.max() <= 0:
            return None
        # Clipping the largest losses keeps the upper bound valid.
        clipped = self.gains.clip(min=-_MAX_SCALE_RATIO * max_gains.max())
        bounds = StackelbergBounds(
            scale_to_unit_range(clipped), 1 - self.attacker_payoffs, self.deadline
        )
        low, span = clipped.min(), np.ptp(clipped)
        shared_bounds = (
            low + span * bounds.compute_shared_bounds() if len(max_gains) > 1 else max_gains
        )
        # Highest bound first. A shared bound is refined before its attack is searched.
        queue = sorted((-shared_bounds[j], j, True) for j in np.flatnonzero(max_gains > 0).tolist())
        incumbent: _Incumbent = 0, None
        while queue:
            priority, target, is_shared = heapq.heappop(queue)
            if not is_shared:
                incumbent = self._search_target(target, -priority, max_gains[target], incumbent)
            elif -priority > incumbent[0] + _TOLERANCE * max_gains[target]:
                upper_bound = min(-priority, low + span * bounds.compute_upper_bound(target))
                heapq.heappush(queue, (-upper_bound, target, False))
        return incumbent[1]

    def _search_target(
        self, target: int, upper_bound: float, unit: float, incumbent: _Incumbent
    ) -> _Incumbent:
        """Return `incumbent`, or a better strategy to which `target` is the best response."""
        best_gain, best_strategy = incumbent
        epsilon, tolerance = (float(self.margin) + pad_margin(self.margin)) / 2, _TOLERANCE * unit
        nodes: list[tuple[list[int], list[int]]] = [([], [target])]
        for _ in range(_MAX_NODES):
            if not nodes or upper_bound <= best_gain + tolerance:
                break
            excluded, included = nodes.pop()
            strategy, bound = self._solve_relaxation(target, excluded, included, unit)
            if bound <= best_gain + tolerance:
                continue
            payoffs = strategy @ self.attacker_payoffs
            outcomes = np.where(payoffs >= payoffs.max() - epsilon, strategy @ self.gains, np.inf)
            if outcomes.min() > best_gain:
                best_gain, best_strategy = outcomes.min(), strategy
            if violating := np.flatnonzero(outcomes < bound - tolerance).tolist():
                worst = int(outcomes.argmin())
                nodes += [(excluded, [*included, worst]), ([*excluded, worst], included)]
                if len(violating) > 2:  # with many ties, try excluding all of them first
                    nodes.append((excluded + violating, included))
        return best_gain, best_strategy

    def _solve_relaxation(
        self, target: int, excluded: list[int], included: list[int], unit: float
    ) -> tuple[Vector, float]:
        """Return the optimal strategy and gain under only these attacks' constraints.

        The gain is -inf if the node is infeasible. `unit` is the scale of the gains in the program.
        """
        gains, strategy = self.gains[:, included] / unit, np.zeros(len(self.gains))
        is_bounded = gains >= -_MAX_COEFFICIENT * gains.max(axis=0)
        rows = np.flatnonzero(is_bounded.all(axis=1))
        if not len(rows):
            return strategy, -np.inf
        payoff_gaps = (self.attacker_payoffs[rows, target, None] - self.attacker_payoffs[rows]).T
        min_gaps = np.zeros(len(payoff_gaps))
        min_gaps[excluded] = pad_margin(self.margin)
        gains = gains[rows].clip(-_MAX_COEFFICIENT, _MAX_COEFFICIENT)
        solution = solve_response_program(
            payoff_gaps, gains.T, self.deadline, lower_bounds=min_gaps
        )
        if solution is None:
            return strategy, -np.inf
        strategy[rows] = solution.probabilities
        return strategy, solution.value * unit
