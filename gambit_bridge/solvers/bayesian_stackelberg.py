"""Strong Stackelberg equilibria against attacker types.

The exact search is a branch and bound in which a node fixes the responses of the first types. HiGHS
only supplies multipliers for its upper bound, which holds by weak duality whatever their error, and
every leaf is solved in exact arithmetic. If the search reaches its work limit, a mixed-integer
program improves on its incumbent.
"""

import heapq
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gambit_bridge.core.deadline import NO_DEADLINE, Deadline, report_stage
from gambit_bridge.core.errors import InputError
from gambit_bridge.core.game import Game
from gambit_bridge.core.rational import (
    ONE,
    Array,
    Indices,
    Matrix,
    Number,
    Vector,
    mpq,
    scale_to_integers,
    to_floats,
    to_object_array,
    to_rationals,
)
from gambit_bridge.core.result import Commitment
from gambit_bridge.core.strategy import Mix, Profile
from gambit_bridge.solvers.chunked_matrix import convert_matrices, to_unit_floats
from gambit_bridge.solvers.highs import SimplexProgram, solve_sparse_program
from gambit_bridge.solvers.presolve import find_undominated_rows
from gambit_bridge.solvers.simplex import Polyhedron
from gambit_bridge.solvers.worker import call_in_worker

MAX_WORK = 20_000_000  # matrix cells over all linear programs; several seconds
MAX_COEFFICIENT = 1e6  # of the objective that HiGHS is given
_PROGRAM_OVERHEAD = 4_000  # cells that take as long as setting up one program
_EXACT_SLOWDOWN = 10  # of an exact program, relative to one in float64
_PENALTY_WEIGHT = 1e4  # of a violated incentive constraint, in median utilities
_RELATIVE_ROUNDING = 1e-11  # exceeds the float64 error of a dot product of MAX_WORK**0.5 terms
_MAX_MAGNITUDE = 10**100  # of a scaled utility, so that sums stay finite in float64
MAX_MILP_ENTRIES = 5_000_000
_GAP = 1e-8  # on the scale of `TypePayoffs.utilities`
_MAX_PROPOSALS = 20
_MIN_COEFFICIENT = 1e-7  # HiGHS drops smaller entries of the matrix


class Incumbent(NamedTuple):
    """A feasible commitment, and its utility on the scale of `TypePayoffs.utilities`."""

    utility: Number
    profile: Profile


class TypePayoffs:
    """Each type's payoff matrices, without its strictly dominated attacks.

    Attributes
    ----------
    attacks : list of arrays
        The column indices that remain.
    attacker_payoffs : list of arrays
        Scaled to integers.
    utilities : list of arrays
        The defender's exact payoffs times the type's prior. They are centred on the median and
        scaled by the median magnitude, since one outlier would set a scale based on the range.
    """

    def __init__(self, game: Game, deadline: Deadline) -> None:
        self.deadline, self.row_count = deadline, game.shape[0]
        self.attacks, self.attacker_payoffs, utilities = [], [], []
        for prior, type_game in zip(game.type_priors, game.type_games):
            defender, attacker = convert_matrices(type_game, to_rationals, deadline)
            attacker = scale_to_integers(attacker)[0]
            attacks = find_undominated_rows(to_unit_floats(attacker, deadline).T, deadline)
            self.attacks.append(attacks)
            self.attacker_payoffs.append(attacker[:, attacks])
            defender = defender[:, attacks]
            utilities.append(mpq(prior) * (defender - _select_median(defender.ravel())))
        magnitudes = abs(np.hstack(utilities)).ravel()
        magnitudes = magnitudes[magnitudes > 0] if magnitudes.any() else to_object_array([ONE])
        scale = max(_select_median(magnitudes), magnitudes.max() / _MAX_MAGNITUDE)
        self.utilities = [matrix / scale for matrix in utilities]

    def compute_incentives(self, type_index: int, response: int) -> Matrix:
        """Return the integer payoff of `response` minus each attack's, with a column per attack."""
        payoffs = self.attacker_payoffs[type_index]
        return payoffs[:, [response]] - payoffs

    def solve_responses(self, responses: Sequence[int]) -> Incumbent | None:
        """Return the exact best commitment that induces `responses`, or None if there is none."""
        incentives = np.hstack([self.compute_incentives(*pair) for pair in enumerate(responses)])
        utilities = np.sum([matrix[:, j] for matrix, j in zip(self.utilities, responses)], axis=0)
        # The least incentive is at most 0, that of a response over itself. It is maximised first,
        # and the responses are feasible if it reaches 0.
        feasibility = [0] * self.row_count, 1
        objective = scale_to_integers(utilities)[0].tolist(), 0
        start = Polyhedron(incentives.tolist()).create_pure_vertex(int(utilities.argmax()))
        vertex = start.optimize(feasibility, objective, self.deadline)
        if vertex.t < 0:
            return None
        attacks = (Mix.pure(columns[j]) for columns, j in zip(self.attacks, responses))
        return Incumbent(vertex.mix.compute_expectation(utilities), (vertex.mix, *attacks))

    def improve_best_row(self) -> Incumbent:
        """Return the best commitment that keeps the responses to the best pure strategy."""
        rows, responses = np.arange(self.row_count), []
        for utilities, payoffs in zip(self.utilities, self.attacker_payoffs):
            is_best = payoffs == payoffs.max(axis=1, keepdims=True)
            responses.append(np.where(is_best, utilities, utilities.min() - 1).argmax(axis=1))
        row = np.sum(
            [matrix[rows, j] for matrix, j in zip(self.utilities, responses)], axis=0
        ).argmax()
        incumbent = self.solve_responses([int(columns[row]) for columns in responses])
        assert incumbent  # the pure strategy is feasible
        return incumbent


def _select_median(values: Vector) -> Number:
    """Return an element near the median. Sorting floats is far faster than sorting rationals."""
    return values[to_floats(values).argsort()[len(values) // 2]]


def search_responses(payoffs: TypePayoffs) -> tuple[Incumbent, bool]:
    """Return the best commitment found within `MAX_WORK`, and whether it is proved optimal."""
    incumbent = payoffs.improve_best_row()
    widths = list(map(len, payoffs.attacks))

    def estimate_work(column_count: int) -> int:
        return _PROGRAM_OVERHEAD + payoffs.row_count * column_count

    work = sum(width * estimate_work(width) for width in widths)
    if work > MAX_WORK:
        return incumbent, False
    bounds = _UpperBounds(payoffs)
    # Best first. A node enters with its parent's multipliers, and is refined before it branches.
    queue: list[tuple[float, tuple[int, ...], Vector | None]] = [(-np.inf, (), bounds.root)]
    while queue and -queue[0][0] > incumbent.utility:
        if work > MAX_WORK:
            return incumbent, False
        priority, responses, row_bounds = heapq.heappop(queue)
        depth = len(responses)
        if row_bounds is None:
            work += estimate_work(sum(widths[:depth]))
            row_bounds = bounds.compute_node_bound(responses)
            bound = min(-priority, float((row_bounds + bounds.remaining[depth]).max()))
            heapq.heappush(queue, (-bound, responses, row_bounds))
        elif depth < len(widths):
            later = bounds.by_response[depth] + bounds.remaining[depth + 1]
            child_bounds = (row_bounds + later).max(axis=1)
            for response, bound in enumerate(np.minimum(child_bounds, -priority).tolist()):
                heapq.heappush(queue, (-bound, (*responses, response), None))
        else:
            work += _EXACT_SLOWDOWN * estimate_work(sum(widths))
            candidate = payoffs.solve_responses(responses)
            if candidate and candidate.utility > incumbent.utility:
                incumbent = candidate
    return incumbent, True


class _UpperBounds:
    """Vectors u, with one entry per row, such that a feasible mix x earns at most x·u."""

    def __init__(self, payoffs: TypePayoffs) -> None:
        self.deadline, self.root = payoffs.deadline, np.zeros(payoffs.row_count)
        self.utilities = list(map(to_floats, payoffs.utilities))
        self.incentives = [
            [normalize_columns(payoffs.compute_incentives(k, j)) for j in range(len(attacks))]
            for k, attacks in enumerate(payoffs.attacks)
        ]
        # For each type: a bound per response, on that type's utility alone.
        self.by_response = [
            np.array(
                [
                    self._compute_bound([u], matrix, self.root)
                    for u, matrix in zip(table.T, matrices)
                ]
            )
            for table, matrices in zip(self.utilities, self.incentives)
        ]
        # For each depth: a bound on the types from there on, whatever their responses.
        envelopes = [bounds.max(axis=0) for bounds in self.by_response]
        self.remaining = np.cumsum([self.root, *envelopes[::-1]], axis=0)[::-1]

    def compute_node_bound(self, responses: Sequence[int]) -> Vector:
        """Return a bound on the utility against the first types, if they play `responses`."""
        utilities = [table[:, j] for table, j in zip(self.utilities, responses)]
        incentives = np.hstack([matrices[j] for matrices, j in zip(self.incentives, responses)])
        return self._compute_bound(utilities, incentives, self.remaining[len(responses)])

    def _compute_bound(self, utilities: list[Vector], incentives: Matrix, offset: Vector) -> Vector:
        """Bound the sum of `utilities`, with the multipliers that suit that sum plus `offset`."""
        objective = (np.sum(utilities, axis=0) + offset).clip(-MAX_COEFFICIENT, MAX_COEFFICIENT)
        program = SimplexProgram.maximin(incentives, self.deadline, cap=0)
        is_solved = program.maximize(np.append(objective, _PENALTY_WEIGHT)) is not None
        multipliers = program.get_duals() if is_solved else np.zeros(incentives.shape[1])
        magnitude = 1 + np.abs(utilities).sum(axis=0) + abs(incentives) @ multipliers
        return np.sum(utilities, axis=0) + incentives @ multipliers + _RELATIVE_ROUNDING * magnitude


def normalize_columns(matrix: Matrix) -> Matrix:
    """Return integer columns in float64, each divided by its median nonzero magnitude.

    The divisor is raised where needed to keep every entry within `MAX_COEFFICIENT`.
    """
    relative = to_floats(matrix / np.maximum(abs(matrix).max(axis=0), 1))
    ordered = np.sort(abs(relative), axis=0)
    middle = len(ordered) - 1 - np.count_nonzero(ordered, axis=0) // 2
    medians = ordered[middle, np.arange(ordered.shape[1])]
    return relative / medians.clip(min=1 / MAX_COEFFICIENT)


def validate_milp_size(game: Game) -> None:
    entries = sum(type_game.shape[0] * type_game.shape[1] ** 2 for type_game in game.type_games)
    if entries > MAX_MILP_ENTRIES:
        raise InputError(
            f"the mixed-integer program for these attacker types has {entries:,} entries, which "
            f"exceeds the maximum of {MAX_MILP_ENTRIES:,}. Give the game fewer actions; one "
            "detector without data.attack shrinks with --points N, and needs no such program if "
            "every reward is linear"
        )


def solve_bayesian_stackelberg(
    game: Game, deadline: Deadline, *, use_highs: bool = True
) -> Commitment:
    """Return the best commitment found, and whether it is proved to be the optimal one.

    The exact search proves small games. Where it stops at its work limit, HiGHS improves on its
    incumbent, and nothing is proved: HiGHS's own bounds depend on its tolerances. Without
    `use_highs` that step, which can take minutes, is skipped.
    """
    validate_milp_size(game)
    report_stage("Searching the attackers' responses")
    payoffs = TypePayoffs(game, deadline)
    incumbent, is_optimal = search_responses(payoffs)
    if use_highs and not is_optimal:
        incumbent = _improve_with_highs(payoffs, incumbent)
    profile = tuple(
        strategy if game.exact else strategy.to_floats() for strategy in incumbent.profile
    )
    return Commitment(profile, is_optimal)


def _improve_with_highs(payoffs: TypePayoffs, incumbent: Incumbent) -> Incumbent:
    """Solve HiGHS's proposals exactly, and exclude each that falls short of HiGHS's objective."""
    excluded: list[list[int]] = []
    while len(excluded) < _MAX_PROPOSALS and (proposal := _propose_responses(payoffs, excluded)):
        estimate, responses = proposal
        candidate = payoffs.solve_responses(responses)
        if candidate and candidate.utility > incumbent.utility:
            incumbent = candidate
        if incumbent.utility >= estimate - _GAP * max(abs(estimate), 1):
            break
        excluded.append(responses)
    return incumbent


def _propose_responses(
    payoffs: TypePayoffs, excluded: Sequence[Sequence[int]]
) -> tuple[float, list[int]] | None:
    """Return HiGHS's best utility and its responses, or None if HiGHS finds none or fails.

    This is the tight program of Casorrán, Fortz, Labbé and Ordóñez (2019). Its variables are the
    mix x; for each type a binary q, with a 1 at its response; and for each type z = x ⊗ q, in which
    the incentive constraints and the defender's utility are linear.
    """
    x, size = np.arange(payoffs.row_count), payoffs.row_count
    costs, choices = [np.zeros(size)], []
    blocks: list[tuple[Indices, Array, float, float]] = []  # columns, values and bounds of rows
    for type_index, utilities in enumerate(payoffs.utilities):
        width = utilities.shape[1]
        q = size + np.arange(width)
        z = size + width + np.arange(utilities.size).reshape(utilities.shape)
        size += width + utilities.size
        costs += [np.zeros(width), -to_floats(utilities).ravel()]
        choices.append(q)
        blocks.append((q[None], np.ones(width), 1, 1))
        for parts, totals in ((z, x), (z.T, q)):
            signs = np.append(np.ones(parts.shape[1]), -1)
            blocks.append((np.column_stack([parts, totals]), signs, 0, 0))
        for response in range(width):
            payoffs.deadline.check()
            incentives = normalize_columns(payoffs.compute_incentives(type_index, response)).T
            # Rounding up only relaxes a constraint, and the exact solution then decides.
            is_small = abs(incentives) < _MIN_COEFFICIENT
            incentives = np.where(is_small, _MIN_COEFFICIENT * (incentives > 0), incentives)
            blocks.append((np.tile(z[:, response], (width, 1)), incentives, 0, np.inf))
    for responses in excluded:
        selected = np.array([[q[j] for q, j in zip(choices, responses)]])
        blocks.append((selected, np.ones(len(choices)), 0, len(choices) - 1))
    objective = np.concatenate(costs).clip(-MAX_COEFFICIENT, MAX_COEFFICIENT)
    bounds, integers = (np.zeros(size), np.ones(size)), np.concatenate(choices)
    # HiGHS can ignore both Ctrl-C and its time limit for minutes in a mixed-integer program.
    arguments = objective, bounds, *_to_sparse_constraints(blocks), NO_DEADLINE, integers
    solution = call_in_worker("HiGHS", partial(solve_sparse_program, *arguments), payoffs.deadline)
    if solution is None:
        return None
    return -float(objective @ solution.point), [int(solution.point[q].argmax()) for q in choices]


def _to_sparse_constraints(
    blocks: Sequence[tuple[Indices, Array, float, float]],
) -> tuple[tuple[Indices, Indices, Vector], tuple[Vector, Vector]]:
    """Return the entries and row bounds for `solve_sparse_program`, from `blocks` of rows."""
    counts = [len(columns) for columns, *_ in blocks]
    lengths = np.repeat([columns.shape[1] for columns, *_ in blocks], counts)
    rows = np.arange(len(lengths)).repeat(lengths)
    columns = np.concatenate([columns.ravel() for columns, *_ in blocks])
    values = np.concatenate([np.broadcast_to(v, c.shape).ravel() for c, v, *_ in blocks])
    low, high = (np.repeat([float(block[end]) for block in blocks], counts) for end in (2, 3))
    is_nonzero = values != 0
    return (rows[is_nonzero], columns[is_nonzero], values[is_nonzero]), (low, high)
