from fractions import Fraction as F

import numpy as np
import oracles
import pytest
from oracles import load_example

import gambit_bridge as gb
from gambit_bridge.reports.output import create_formatter

COSTLY = {"attacker.ongoing_cost": 0.6}


def draw_equal_cost_parameters(seed, **options):
    """Return parameters in which attacks have equal costs and never raise the accuracy."""
    parameters = oracles.draw_aacg_parameters(seed, **options)
    parameters["attacker"]["ongoing_cost"] = F(seed % 7, 10)
    parameters["robustness"] = [
        [a * r for r in row] for a, row in zip(parameters["accuracy"], parameters["robustness"])
    ]
    return parameters


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize(
    "draw_parameters",
    [
        oracles.draw_aacg_parameters,
        oracles.draw_non_zero_sum_parameters,
        draw_equal_cost_parameters,
    ],
)
def test_each_commitment_is_optimal_throughout_its_interval(draw_parameters, ties):
    breakpoint_count = 0
    for seed in range(30):
        parameters = draw_parameters(seed, ties=ties, max_actions=5)
        parameters["attacker"]["launch_cost"] = 0
        game = gb.AACGame(**parameters)
        regimes = gb.regimes(game, concept="stackelberg")
        assert (regimes.regimes[0].start, regimes.regimes[-1].end) == (0, 1)
        breakpoint_count += len(regimes.breakpoints)
        for point, (low, high) in zip(regimes.breakpoints, regimes.breakpoint_intervals):
            assert low <= float(point) <= high
        for regime in regimes.regimes:
            start, end = oracles.to_fractions(np.array([regime.start, regime.end]))
            ((x, y),) = oracles.get_equilibria(regime.result)
            assert start < end
            # Exact optimality at both endpoints proves that the breakpoints are exact.
            for r_max in (start or end / 10**6, (2 * start + end) / 3, end):
                payoffs = oracles.compute_aacg_payoffs(parameters | {"r_max": r_max})
                utility = np.dot(x, payoffs[0]).dot(y)
                optimum = gb.solve(game.replace({"r_max": r_max}), "stackelberg").equilibria[0]
                assert utility == optimum.defender.utility, seed
                if start < r_max < end and r_max > 0.001:
                    assert float(utility) == pytest.approx(
                        oracles.compute_stackelberg_utility(payoffs)
                    )
    assert breakpoint_count


def test_never_deployed_depends_on_the_concept():
    # Model 2 deters from r_max = 1/6. Model 3 only overtakes model 1 at 1/4.
    table = {"accuracy": [0.9, 0.8, 0.85], "robustness": [[0.3], [0.5], [0.45]]}
    game = gb.AACGame(**table, attacker={"ongoing_cost": 0.5})
    nash, stackelberg = gb.regimes(game), gb.regimes(game, "stackelberg")
    assert stackelberg.regimes[-1].result.equilibria[0].defender.to_key() == ((1, 1),)
    assert stackelberg.never_deployed == ["model 3"]
    assert "model 3" not in nash.never_deployed
    assert "Never worth deploying in a Stackelberg commitment" in str(stackelberg)


@pytest.mark.parametrize("concept", ["nash", "stackelberg"])
def test_summary_names_the_best_single_model(concept):
    # Of the models that deter alone, with a robustness over 0.4, m=4 is the most accurate.
    text = " ".join(str(gb.regimes(load_example("shafahi", **COSTLY), concept)).split())
    assert f"Never worth deploying in a {concept.title()}" in text
    assert "if only one model can be deployed, free m=4 is the best" in text


def test_stackelberg_breakpoint_of_theorem_1_matches_closed_form():
    # The deterrent has s1 = 58/423, and gives up 0.079·365/423; the standard model loses 0.917·r.
    regimes = gb.regimes(load_example("theorem1"), "stackelberg")
    assert regimes.breakpoints == [F(79, 917) * F(365, 423)]
    assert regimes.to_dict()["concept"] == "stackelberg"
    assert regimes.to_frame()["start_low"][1] < regimes.breakpoints[0]


def test_stackelberg_regimes_reject_a_launch_cost():
    with pytest.raises(gb.InputError, match="launch_cost"):
        gb.regimes(load_example("madry", **{"attacker.launch_cost": 0.01}), "stackelberg")


def test_headline_lists_every_regime():
    headline = create_formatter(gb.regimes(load_example("shafahi"))).build_blocks()[0]
    assert "then free m=2 up to 25.74%; then 7-PGD up to 61.72%; and free m=8" in headline


TWO_ATTACKS = {
    "accuracy": [0.95, 0.88, 0.85],
    "robustness": [[0.05, 0.1], [0.65, 0.25], [0.3, 0.7]],
    "attacker": {"ongoing_cost": [0, 0.02]},
}
MADRY = {"accuracy": [0.952, 0.873], "robustness": [[0.035], [0.458]]}


@pytest.mark.parametrize(
    ("table", "concept"),
    [
        (MADRY, "nash"),
        (MADRY | {"attacker": {"ongoing_cost": 0.6}}, "stackelberg"),
        (MADRY | {"attacker": {"launch_cost": 0.3}}, "nash"),
        (TWO_ATTACKS, "nash"),
        (TWO_ATTACKS | {"attacker": {"reward": [1, 1.2], "ongoing_cost": 0.7}}, "stackelberg"),
    ],
)
def test_intervals_match_the_spread_of_resampled_test_sets(table, concept):
    size, rng = 20_000, np.random.default_rng(0)
    population = gb.regimes(gb.AACGame(**table, test_size=size), concept)
    points, covered = [], []
    for _ in range(100):
        rates = {key: rng.binomial(size, table[key]) / size for key in ("accuracy", "robustness")}
        regimes = gb.regimes(gb.AACGame(**table | rates, test_size=size), concept)
        if len(regimes.breakpoints) == len(population.breakpoints):
            points.append(list(map(float, regimes.breakpoints)))
            pairs = zip(population.breakpoints, regimes.breakpoint_intervals)
            covered.append([low <= point <= high for point, (low, high) in pairs])
    assert len(points) > 90
    assert min(np.mean(covered, axis=0)) > 0.88
    widths = np.ptp(population.breakpoint_intervals, axis=1)
    assert widths == pytest.approx(2 * 1.96 * np.std(points, axis=0), rel=0.2)
