import random
from fractions import Fraction as F

import numpy as np
import pytest
from oracles import (
    compute_aacg_payoffs,
    draw_aacg_parameters,
    enumerate_with_gambit,
    get_equilibria,
    load_example,
    to_fractions,
)

import gambit_bridge as gb


def to_percentages(values):
    return [round(100 * float(value), 2) for value in values]


def test_break_evens_match_the_paper():
    assert gb.regimes(load_example("madry")).breakpoints == [F(79, 502)]
    assert to_percentages(c.share for c in gb.crossings(load_example("madry"))) == [15.74]
    six_models = load_example("shafahi")
    assert gb.regimes(six_models).breakpoints == [F(356, 3697), F(420, 1632), F(129, 209)]
    assert to_percentages(gb.regimes(six_models).breakpoints) == [9.63, 25.74, 61.72]
    assert gb.regimes(six_models).never_deployed == ["free m=4", "free m=10"]
    five_models = gb.AACGame(accuracy=six_models.accuracy[:5], robustness=six_models.robustness[:5])
    assert to_percentages(gb.regimes(five_models).breakpoints) == [9.63, 29.82]


def test_mu_and_ccr_match_their_definitions():
    game = load_example(
        "madry",
        defender={"reward": 3, "penalty": 1, "ongoing_cost": [0, 1]},
        attacker={"penalty": 1, "ongoing_cost": 0.5},
    )
    assert (list(game.defender_mu), list(game.attacker_mu)) == ([F(1, 4), F(1, 2)], [F(3, 4)])
    assert list(game.ccr(0.5)) == [F("0.4935"), F("0.6655")]


def test_theorem_1_and_the_decision_rule_agree_with_gambit():
    rng, seen = random.Random(1), set()
    for seed in range(400):
        parameters = draw_aacg_parameters(seed, ties=False)
        acc1, acc2, rob2, rob1 = (
            F(v, 1009) for v in sorted(rng.sample(range(1009), 4), reverse=True)
        )
        order = rng.choice([[0, 1], [1, 0]])
        parameters |= {
            "accuracy": [[acc1, acc2][k] for k in order],
            "robustness": [[[rob1, rob2][k]] for k in order],
        }
        parameters["defender"] |= {
            "adversarial_penalty": None,
            "initial_cost": 0,
            "ongoing_cost": [F(rng.randint(0, 99), 997), 0],
        }
        parameters["attacker"] |= {"launch_cost": 0, "ongoing_cost": F(rng.randint(0, 990), 991)}
        analysis = gb.solve(gb.AACGame(**parameters)).to_dict()["analysis"]
        ((x, y),) = enumerate_with_gambit(compute_aacg_payoffs(parameters))
        s1, r1 = x[order.index(0)], y[0]
        is_mixed = 0 < s1 < 1 and 0 < r1 < 1
        assert analysis["theorem_1"] == ({"s1": float(s1), "r1": float(r1)} if is_mixed else None)
        assert s1 == 1 or not analysis["do_not_defend"]
        assert analysis["cases"]["3" if is_mixed else "2" if r1 else "1"]
        assert analysis["cases"]["C" if is_mixed else "B" if s1 else "A"]
        seen.add((is_mixed, analysis["do_not_defend"]))
    assert len(seen) == 3


def test_analysis_is_omitted_when_equation_12_fails():
    assert "analysis" not in gb.solve(load_example("three_equilibria")).to_dict()


@pytest.mark.parametrize("ties", [False, True])
def test_regimes_hold_throughout_their_intervals(ties):
    rng = random.Random(2)
    for seed in range(120):
        parameters = draw_aacg_parameters(seed, ties=ties)
        game = gb.AACGame(**parameters)
        if 0 in game.payoff_spreads:
            continue
        regimes, previous = gb.regimes(game), None
        assert (regimes.regimes[0].start, regimes.regimes[-1].end) == (0, 1)
        assert regimes.complete or (ties and game.attacker.launch_cost)
        for regime in regimes.regimes:
            start, end = to_fractions(np.array([regime.start, regime.end]))
            strategies = {x for x, _ in get_equilibria(regime.result)}
            assert strategies != previous
            previous = strategies
            for fraction in (F(1, 10007), F(rng.randint(1, 10006), 10007), F(10006, 10007)):
                expected = enumerate_with_gambit(
                    compute_aacg_payoffs(parameters | {"r_max": start + fraction * (end - start)})
                )
                to_key = (lambda x: tuple(map(bool, x))) if regime.varies else tuple
                assert {to_key(x) for x, _ in expected} == set(map(to_key, strategies)), seed


def test_regime_rates_at_interval_endpoints():
    first, second = gb.regimes(load_example("theorem1")).regimes
    at_break_even = 0.952 - 79 / 502 * 0.917
    assert first.ccr == pytest.approx((0.952, at_break_even))
    assert second.ccr == pytest.approx((at_break_even, at_break_even))
    assert second.attack_probability == pytest.approx((1, 79 / 502))


def test_regimes_with_zero_attacker_reward():
    assert gb.regimes(load_example("theorem1", **{"attacker.reward": 0})).breakpoints == []
    with pytest.raises(gb.InputError, match="indifferent"):
        gb.regimes(load_example("madry", **{"attacker.reward": 0}))
