import math
from fractions import Fraction as F
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import (
    compute_guaranteed_utility,
    compute_stackelberg_utility,
    draw_game,
    draw_scores,
    enumerate_with_gambit,
    load_example,
    to_fractions,
)

import gambit_bridge as gb
from gambit_bridge.reports.output import create_formatter

SEEDS = st.integers(0, 2**32)


def solve_commitment(game, **options):
    return gb.solve(game, "stackelberg", **options).equilibria[0]


def create_proposition3_game(points):
    return gb.ROCGame.from_functions(
        fpr=lambda t: 1 - t,
        tpr=lambda t: min(2 * (1 - t), 1),
        points=points,
        rational_ratio=2,
        defender={"false_positive_cost": 1, "miss_cost": lambda t: t > 0},
        attacker={"reward": lambda t: t and 1 + t, "penalty": 1},
    )


@pytest.mark.parametrize("kind", ["aacg", "roc"])
@settings(max_examples=200)
@given(seed=SEEDS, ties=st.booleans())
def test_utility_equals_scipy_multiple_lps(kind, seed, ties):
    game, payoffs = draw_game(kind, seed, ties=ties, max_actions=8)
    equilibrium = solve_commitment(game)
    assert equilibrium.defender.utility == solve_commitment(game, method="lp").defender.utility
    assert float(equilibrium.defender.utility) == pytest.approx(
        compute_stackelberg_utility(payoffs), abs=1e-7
    )
    x = to_fractions(equilibrium.defender.dense(game.shape[0]))
    assert equilibrium.metrics["worst_tie_break_utility"] == float(
        compute_guaranteed_utility(payoffs, x, 0)
    )


def test_differences_below_float_tolerance_decide_the_result():
    epsilon = F(1, 10**30)
    game = gb.BimatrixGame(
        defender=[[100, 1], [100, 0]], attacker=[[1 - epsilon, 1], [-epsilon, 0 - 2 * epsilon]]
    )
    assert solve_commitment(game).defender.utility == 100
    game = gb.BimatrixGame(
        defender=[[100, 1], [100, 0], [0, 0]],
        attacker=[[1 - epsilon, 1], [-epsilon, 0], [-epsilon, 0]],
    )
    assert solve_commitment(game).defender.utility == 1


@pytest.mark.parametrize("method", ["direct", "lp"])
def test_threshold_pruned_by_proposition_4_is_used_to_deter(method):
    game = gb.ROCGame(
        fpr=[1, 0.1],
        tpr=[1, 1],
        defender={"false_positive_cost": 10, "miss_cost": [0, 2]},
        attacker={"reward": [0, 1], "penalty": 100},
    )
    assert solve_commitment(game, method=method).defender.utility == F(-110, 101)
    assert gb.solve(game).equilibria[0].defender.utility == -3


def test_proposition_3_approaches_its_limit():
    costs = [
        -float(solve_commitment(create_proposition3_game(n)).defender.utility)
        for n in (11, 101, 100_001)
    ]
    assert costs == pytest.approx([0.781781, 0.777356, 1 - math.log(5 / 4)], abs=1e-6)
    assert (
        solve_commitment(load_example("proposition3")).defender.utility
        == solve_commitment(create_proposition3_game(11)).defender.utility
    )


@pytest.mark.parametrize("kind", ["aacg", "roc"])
@settings(max_examples=150)
@given(
    seed=SEEDS, ties=st.booleans(), margin=st.sampled_from([F(1, 10**6), F(1, 1000), F(1, 10), 1])
)
def test_guarantee_is_exact_and_at_least_that_of_any_pure_strategy(kind, seed, ties, margin):
    game, payoffs = draw_game(kind, seed, ties=ties, max_actions=7)
    equilibrium = solve_commitment(game, margin=margin)
    guaranteed = compute_guaranteed_utility(
        payoffs, to_fractions(equilibrium.defender.dense(game.shape[0])), margin
    )
    assert equilibrium.metrics["guaranteed_utility"] == float(guaranteed)
    assert guaranteed >= max(
        compute_guaranteed_utility(payoffs, x, margin) for x in np.eye(game.shape[0], dtype=int)
    )
    assert guaranteed <= solve_commitment(game).defender.utility


@given(seed=SEEDS, ties=st.booleans())
def test_direct_margin_search_matches_branch_and_bound(seed, ties):
    game, _ = draw_game("roc", seed, ties=ties, max_actions=7)
    direct_utility, lp_utility = (
        solve_commitment(game, margin=1e-4, method=m).metrics["guaranteed_utility"]
        for m in ("direct", "lp")
    )
    assert direct_utility == pytest.approx(lp_utility, rel=2e-3, abs=1e-6)


def test_small_margin_guarantees_nearly_the_optimum():
    game = load_example("phishing")
    optimum, with_margin = solve_commitment(game), solve_commitment(game, margin=1e-5)
    assert optimum.metrics["worst_tie_break_utility"] < 1.05 * optimum.defender.utility
    assert with_margin.metrics["guaranteed_utility"] == pytest.approx(
        float(optimum.defender.utility), rel=1e-4
    )


@pytest.mark.parametrize("kind", ["aacg", "roc"])
@given(seed=SEEDS)
def test_comparison_follows_from_the_matrix(kind, seed):
    game, payoffs = draw_game(kind, seed)
    policies = gb.compare(game).to_dict()["policies"]
    pure_utilities = np.array(
        [compute_guaranteed_utility(payoffs, x, 0) for x in np.eye(game.shape[0], dtype=int)]
    )
    nash_utilities = [np.dot(x, payoffs[0]).dot(y) for x, y in enumerate_with_gambit(payoffs)]
    no_attack_utilities = payoffs[0][:, -1]
    assert policies["best_fixed"]["defender_utility"] == float(pure_utilities.max())
    assert policies["non_strategic"]["defender_utility"] == float(
        pure_utilities[no_attack_utilities == no_attack_utilities.max()].max()
    )
    assert policies["nash"]["defender_utility"] == float(min(nash_utilities))
    assert policies["nash"]["defender_utility_range"] == [
        float(min(nash_utilities)),
        float(max(nash_utilities)),
    ]
    if pure_utilities.max():
        assert policies["nash"]["saving_percent"] == pytest.approx(
            float(100 * (min(nash_utilities) - pure_utilities.max()) / abs(pure_utilities.max()))
        )


@given(seed=SEEDS, ties=st.booleans(), count=st.integers(1, 4))
def test_selected_points_are_the_optimal_subset(seed, ties, count):
    game, _ = draw_game("roc", seed, ties=ties, max_actions=8)
    count = min(count, game.shape[0])
    subsets = combinations(range(game.shape[0]), count)
    min_cost = min(
        -solve_commitment(game.create_subgame(np.array(indices))).defender.utility
        for indices in subsets
    )
    discretization = gb.discretize(game, points=count)
    assert discretization.game.shape[0] == count
    assert discretization.cost == pytest.approx(float(min_cost))


@pytest.mark.parametrize("intensity", ["curve", "rank", "threshold"])
@pytest.mark.parametrize("size", [300, 5000])
def test_selected_points_keep_their_costs(intensity, size):
    game = gb.ROCGame.from_predictions(*draw_scores(size), intensity=intensity)
    discretization = gb.discretize(game, points=8)
    assert discretization.game.exact
    for name in ("background", "damage", "reward", "thresholds"):
        selected, full = (
            getattr(g.points, name).astype(float) for g in (discretization.game, game)
        )
        assert selected == pytest.approx(full[discretization.kept])


def test_paper_spacing_loses_the_saving_of_an_accurate_detector():
    game = gb.ROCGame.from_predictions(
        *draw_scores(2000, gap=5), defender={"false_positive_cost": 200}
    )
    paper_spacing, saving_spacing = (
        gb.discretize(game, points=11, spacing=s) for s in ("paper", "saving")
    )
    assert paper_spacing.saving_lost > 0.9
    assert saving_spacing.saving_lost < 0.1
    fpr, tpr = game.points.fpr, game.points.tpr
    assert tpr[fpr == 0].max() in tpr[paper_spacing.kept]
    assert game.compute_pure_utilities().argmax() in paper_spacing.kept


@pytest.mark.parametrize("delta", [0.05, 0.2, 1])
def test_discretization_meets_the_bounds_of_propositions_1_and_2(delta):
    game = gb.ROCGame.from_predictions(*draw_scores(400, seed=1))
    discretization = gb.discretize(game, delta=delta)
    assert len(discretization.kept) < game.shape[0]
    assert (
        discretization.full_cost
        <= discretization.cost
        <= discretization.full_cost + discretization.bound
    )
    defender_payoffs, attacker_payoffs = (m.astype(float) for m in game.matrices())
    for e in gb.solve(discretization.game).equilibria:
        x, y = np.zeros(len(defender_payoffs)), np.zeros(len(defender_payoffs) + 1)
        x[discretization.kept[e.defender.actions]] = e.defender.probabilities
        y[np.append(discretization.kept, -1)[e.attacker.actions]] = e.attacker.probabilities
        assert (
            max(
                (defender_payoffs @ y).max() - x @ defender_payoffs @ y,
                (x @ attacker_payoffs).max() - x @ attacker_payoffs @ y,
            )
            <= 2 * delta
        )


@pytest.mark.parametrize("delta", [F(1, 20), F(1, 5), F(1)])
def test_selected_points_are_maximally_spaced_for_delta(delta):
    game = gb.ROCGame.from_predictions(*draw_scores(400, seed=1), rational_ratio=F(1, 2))
    discretization = gb.discretize(game, delta=delta)
    indices, points = discretization.kept.tolist(), game.points

    def compute_variation(start, end):
        return max(np.ptp(cost[start : end + 1]) for cost in (points.background, points.damage))

    assert (discretization.bound, indices[0], indices[-1]) == (2 * delta, 0, game.shape[0] - 1)
    assert all(b == a + 1 or compute_variation(a, b) <= delta for a, b in pairwise(indices))
    assert all(compute_variation(a, b + 1) > delta for a, b in pairwise(indices[:-1]))


def test_pairs_match_closed_form_and_cost_falls_with_penalty():
    game = load_example("phishing")
    frame = gb.pairs(game, penalties=[0.5, 2, 10]).to_frame()
    best = frame.loc[frame.groupby("penalty")["stackelberg_cost"].idxmin()]
    assert best["stackelberg_cost"].is_monotonic_decreasing
    row, fixed_index = best.iloc[1], game.compute_pure_utilities().argmax()
    background, damage, reward = (
        v.astype(float)[[row["index"], fixed_index]]
        for v in (game.points.background, game.points.damage, game.points.reward)
    )
    fixed_probability = (reward[0] + 2) / (reward[1] + 2)
    assert row["stackelberg_probability"] == pytest.approx(1 - fixed_probability)
    assert row["stackelberg_cost"] == pytest.approx(
        (1 - fixed_probability) * background[0] + fixed_probability * background[1] + damage[0]
    )


def test_comparison_headline_reports_dependence_on_tie_breaking():
    # Both attacks evade the second point and earn 5, but cost the defender 0 and 10.
    game = gb.ROCGame(
        fpr=[1, 0], tpr=[1, 1], defender={"miss_cost": [0, 10]}, attacker={"reward": 5}
    )
    headline = create_formatter(gb.compare(game)).build_blocks()[0]
    assert "Committing to one action" in headline
    assert "under pessimistic tie-breaking it is 10.0000" in headline
