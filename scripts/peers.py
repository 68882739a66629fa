"""The other tools that the benchmark runs, each called as its documentation recommends."""

import subprocess
import tempfile
from fractions import Fraction
from itertools import product

import numpy as np
lazy import highspy
lazy import nashpy
lazy import pygambit
lazy from quantecon import game_theory
lazy from scipy import sparse
lazy from scipy.optimize import Bounds, LinearConstraint, linprog, milp

from gambit_bridge.solvers.gambit import get_players

TOLERANCE = 1e-7


def to_floats(payoffs):
    return [matrix.astype(float) for matrix in payoffs]


def to_fractions(payoffs):
    convert = np.vectorize(lambda v: Fraction(int(v.numerator), int(v.denominator)), [object])
    return [convert(matrix) for matrix in payoffs]


def are_equilibria(payoffs, profiles):
    defender_payoffs, attacker_payoffs = to_floats(payoffs)
    mixes = [[np.array(mix, dtype=float) for mix in profile] for profile in profiles]
    return bool(mixes) and all(
        (len(x), len(y)) == defender_payoffs.shape
        and min(*x, *y) > -TOLERANCE
        and abs(x.sum() - 1) + abs(y.sum() - 1) < TOLERANCE
        and (defender_payoffs @ y).max() - x @ defender_payoffs @ y < TOLERANCE
        and (x @ attacker_payoffs).max() - x @ attacker_payoffs @ y < TOLERANCE
        for x, y in mixes
    )


def count_distinct(profiles):
    return len({tuple(np.array([*x, *y], dtype=float).round(9) + 0) for x, y in profiles})


# Each prepare_* function converts its input, and returns the call that is timed.


def prepare_lrsnash(payoffs):
    row_count, column_count = payoffs[0].shape
    tables = ("\n".join(" ".join(map(str, row)) for row in matrix) for matrix in payoffs)
    text = f"{row_count} {column_count}\n\n" + "\n\n".join(tables) + "\n"

    def run_solver():
        with tempfile.NamedTemporaryFile("w") as file:
            print(text, file=file, flush=True)
            output = subprocess.check_output(
                ["lrsnash", file.name], stderr=subprocess.DEVNULL, text=True, timeout=30
            )
        profiles, column_strategies = [], []
        for player, *numbers in (
            line.split() for line in output.splitlines() if line[:2] in ("1 ", "2 ")
        ):
            mix = [Fraction(number) for number in numbers[:-1]]
            if player == "2":
                column_strategies.append(mix)
            else:
                profiles += [(mix, y) for y in column_strategies]
                column_strategies = []
        return profiles

    return run_solver


def create_pygambit_game(*arrays):
    """Return the pygambit game of the payoff `arrays`, and its players."""
    game = pygambit.StrategicGame.from_arrays(*arrays)
    return game, get_players(game)


def prepare_pygambit(payoffs, method="enummixed", **options):
    arrays = to_fractions(payoffs)

    def run_solver():
        game, players = create_pygambit_game(*arrays)
        result = getattr(pygambit.nash, f"{method}_solve")(game, rational=True, **options)
        return [[[p for _, p in e[player]] for player in players] for e in result.equilibria]

    return run_solver


def prepare_quantecon(payoffs, method="vertex_enumeration"):
    solver = getattr(game_theory, method)
    solver(game_theory.NormalFormGame(np.random.default_rng(0).random((3, 3, 2))))  # compiles it
    game = game_theory.NormalFormGame(np.stack(to_floats(payoffs), axis=-1))
    return lambda: [solver(game)] if method == "lemke_howson" else solver(game)


def prepare_nashpy(payoffs):
    game = nashpy.Game(*to_floats(payoffs))
    return lambda: list(game.vertex_enumeration())


def prepare_multiple_lps(payoffs):
    """The leader's utility, from one LP on HiGHS for each of the follower's actions."""
    defender_payoffs, attacker_payoffs = to_floats(payoffs)
    total, zeros = [np.ones(len(defender_payoffs))], np.zeros(defender_payoffs.shape[1])

    def run_solver():
        solutions = (
            linprog(
                -defender_payoffs[:, j],
                (attacker_payoffs - attacker_payoffs[:, [j]]).T,
                zeros,
                total,
                [1],
            )
            for j in range(len(zeros))
        )
        return max(-solution.fun for solution in solutions if solution.success)

    return run_solver


def prepare_float_path(accuracy, robustness):
    """The CCR lines of the parametric LP for free attacks, by warm-started HiGHS in floats."""
    row_count, column_count = robustness.shape
    columns = np.arange(row_count + 1)

    def run_solver():
        lp = highspy.Highs()
        lp.setOptionValue("output_flag", False)
        lp.addVars(row_count + 1, np.zeros(row_count + 1), np.ones(row_count + 1))
        lp.addRow(1, 1, row_count, columns[:-1], np.ones(row_count))
        for j in range(column_count):
            lp.addRow(0, np.inf, row_count + 1, columns, np.append(robustness[:, j], -1))

        def solve_line(share):
            """Return the intercept and slope of the CCR line that is optimal at `share`."""
            lp.changeColsCost(row_count + 1, columns, -np.append((1 - share) * accuracy, share))
            lp.run()
            mix = np.array(lp.getSolution().col_value[:-1])
            return mix @ accuracy, (mix @ robustness).min() - mix @ accuracy

        lines, intervals = [], [(0, solve_line(0), 1, solve_line(1))]
        while intervals:
            start, left, end, right = intervals.pop()
            if right[1] - left[1] > 1e-10:
                share = np.clip((left[0] - right[0]) / (right[1] - left[1]), start, end)
                middle = solve_line(share)
                if (
                    start < share < end
                    and middle[0] - left[0] + share * (middle[1] - left[1]) > 1e-11
                ):
                    intervals += [(start, left, share, middle), (share, middle, end, right)]
                else:
                    lines += [left, right]
        return lines

    return run_solver


def prepare_pygambit_loop(accuracy, robustness, r_max_values):
    """The defender's utility at each r_max, from a game that is built and enumerated each time."""

    def run_solver():
        utilities = []
        for r_max in r_max_values:
            defender_payoffs = [
                [(1 - r_max) * a + r_max * r, a] for a, r in zip(accuracy, robustness)
            ]
            attacker_payoffs = [[r_max * (1 - r), Fraction(0)] for r in robustness]
            game, (defender, _) = create_pygambit_game(
                np.array(defender_payoffs, object), np.array(attacker_payoffs, object)
            )
            equilibria = pygambit.nash.enummixed_solve(game, rational=True).equilibria
            defender_utilities = (e.payoffs[defender] for e in equilibria)
            utilities.append(float(min(defender_utilities)))
        return utilities

    return run_solver


def prepare_dense_policy_lps(game):
    """The maximin saving at the default `policy.doubt`, by one dense SciPy LP per target attack."""
    fpr, tpr, intensity = to_floats([game.fpr, game.tpr, game.points.intensity])
    vertices = np.array(list(product((7.5, 30), (0.5, 2), (0, 5)))).T[:, :, None]
    miss_costs = vertices[2] + (10 - vertices[2]) * intensity
    background, damage = vertices[0] * fpr + (1 - tpr) * miss_costs, vertices[1] * miss_costs
    baseline_costs, size = (
        (background + damage)[:, [game.compute_pure_utilities().argmax()]],
        len(intensity),
    )

    def solve_target(k):
        caps = np.min(
            [(10 * intensity[k] + p - (10 + p) / 1000) / (10 * intensity + p) for p in (1, 4)],
            axis=0,
        )
        rows = np.vstack([background / baseline_costs, np.triu(np.ones((size, size)))[k + 1 :]])[
            :, k:
        ]
        return linprog(
            np.append(np.zeros(size - k), 1),
            np.column_stack([rows, -1.0 * (np.arange(len(rows)) < len(background))]),
            np.append(-damage[:, k] / baseline_costs[:, 0], caps[k + 1 :]),
            [np.append(np.ones(size - k), 0)],
            [1],
        ).fun

    return lambda: 100 * (1 - min(map(solve_target, range(size))))


def prepare_tree_lcp(tree):
    return lambda: pygambit.nash.lcp_solve(tree, rational=True)


def prepare_tight_milp(type_payoffs):
    """Casorrán et al.'s program, over the mix and, for each type, z (row by row) and a binary q."""
    row_count, column_count = type_payoffs[0][1].shape
    blocks, lower_bounds, upper_bounds = [], [], []
    costs, binary = [np.zeros(row_count)], [np.zeros(row_count)]
    by_row = sparse.kron(sparse.eye(row_count), np.ones((1, column_count)))
    by_column = sparse.kron(np.ones((1, row_count)), sparse.eye(column_count))
    for k, (share, *payoffs) in enumerate(type_payoffs):
        defender_payoffs, attacker_payoffs = to_floats(payoffs)
        payoff_gaps = sparse.vstack(
            [
                by_column.multiply((attacker_payoffs - attacker_payoffs[:, [other]]).ravel())
                for other in range(column_count)
            ]
        )
        for on_mix, on_z, on_q, upper_bound in (
            (-sparse.eye(row_count), by_row, None, 0),
            (None, by_column, -sparse.eye(column_count), 0),
            (None, payoff_gaps, None, np.inf),
        ):
            blocks.append([on_mix, *[None] * 2 * len(type_payoffs)])
            blocks[-1][1 + 2 * k : 3 + 2 * k] = on_z, on_q
            lower_bounds += [0] * on_z.shape[0]
            upper_bounds += [upper_bound] * on_z.shape[0]
        costs += [-float(share) * defender_payoffs.ravel(), np.zeros(column_count)]
        binary += [np.zeros(defender_payoffs.size), np.ones(column_count)]
    blocks.append([sparse.coo_array(np.ones((1, row_count))), *[None] * 2 * len(type_payoffs)])
    rows = LinearConstraint(sparse.bmat(blocks), [*lower_bounds, 1], [*upper_bounds, 1])
    program = {"integrality": np.concatenate(binary), "bounds": Bounds(0, 1), "constraints": rows}
    return lambda: -milp(np.concatenate(costs), **program).fun
