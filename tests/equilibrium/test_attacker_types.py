"""Games with several types of attacker, against brute force and Gambit."""

import io
import random
import re
import subprocess
from fractions import Fraction as F
from itertools import product
from pathlib import Path
from sys import executable

import numpy as np
import pygambit
import pytest
from oracles import GAMES, draw_aacg_parameters, load_example, to_fractions
from scipy.optimize import linprog

import gambit_bridge as gb

CONCEPTS = ("nash", "stackelberg")
CURVE = {"fpr": [1, 0.4, 0.1, 0.01], "tpr": [1, 0.9, 0.7, 0.3]}


def assign_random_shares(rng, attacker_types):
    weights = [rng.choice([0, 1, 1, 2, 3, 5, 8]) for _ in attacker_types]
    weights[0] += 1
    return [
        {"name": f"t{k}", "share": F(w, sum(weights)), **attacker_type}
        for k, (w, attacker_type) in enumerate(zip(weights, attacker_types))
    ]


def draw_roc_case(seed, curved=False):
    """Return a game, and each type's share and payoffs from the paper. Even seeds have ties."""
    rng = random.Random(seed)
    denominator, max_amount = (8, 3) if seed % 2 == 0 else (1009, 40)
    n = rng.randint(1, 5)
    fpr, tpr = (
        [F(v, denominator) for v in sorted(rng.sample(range(denominator + 1), n))[::-1]]
        for _ in "ft"
    )
    intensity = sorted(F(rng.randint(0, denominator // 2), denominator // 2) for _ in range(n))

    def draw_linear_schedule():
        low = rng.choice([0, 0, rng.randint(0, max_amount)])
        return {"low": low, "high": low + rng.randint(0, max_amount) * rng.choice([1, 2])}

    def draw_sorted_amounts():
        return sorted(rng.randint(0, 2 * max_amount) for _ in range(n))

    def evaluate_schedule(value):
        if isinstance(value, list):
            return value
        return [value["low"] + (value["high"] - value["low"]) * v for v in intensity]

    attacker_types = [
        {
            "reward": draw_sorted_amounts() if curved else draw_linear_schedule(),
            "penalty": rng.randint(0, max_amount),
            "miss_cost": rng.choice([draw_linear_schedule, draw_sorted_amounts])(),
        }
        for _ in range(rng.randint(2, 3))
    ]
    if seed % 3 == 0:  # two types with equal incentives and different miss costs
        attacker_types[1] |= {key: attacker_types[0][key] for key in ("reward", "penalty")}
    attacker_types, miss_cost, false_positive_cost = (
        assign_random_shares(rng, attacker_types),
        draw_linear_schedule(),
        rng.randint(1, 4 * max_amount),
    )
    b = [
        false_positive_cost * f + (1 - t) * m
        for f, t, m in zip(fpr, tpr, evaluate_schedule(miss_cost))
    ]
    type_payoffs = []
    for attacker_type in attacker_types:
        c, r, p = (
            evaluate_schedule(attacker_type["miss_cost"]),
            evaluate_schedule(attacker_type["reward"]),
            attacker_type["penalty"],
        )
        defender_payoffs = [[-b[i] - c[j] * (i >= j) for j in range(n)] + [-b[i]] for i in range(n)]
        attacker_payoffs = [[r[j] if i >= j else -p for j in range(n)] + [0] for i in range(n)]
        type_payoffs.append(
            (
                attacker_type["share"],
                np.array(defender_payoffs, object),
                np.array(attacker_payoffs, object),
            )
        )
    costs = {"false_positive_cost": false_positive_cost, "miss_cost": miss_cost}
    return gb.ROCGame(
        fpr=fpr, tpr=tpr, intensity=intensity, defender=costs, attackers=attacker_types
    ), type_payoffs


def draw_curved_case(seed):
    return draw_roc_case(seed, curved=True)


def draw_aacg_case(seed):
    """Return a game, and each type's share and payoffs: columns of a single-attacker game."""
    rng, parameters = random.Random(seed), draw_aacg_parameters(seed, ties=seed % 2 == 0)
    attack_count, attacker_types, type_payoffs = len(parameters["robustness"][0]), [], []
    for _ in range(rng.randint(2, 3)):
        overrides = {"reward": F(rng.randint(1, 8), 4), "penalty": F(rng.randint(0, 3), 4)}
        columns = sorted(rng.sample(range(attack_count), rng.randint(1, attack_count)))
        attacker_types.append(overrides | {"attacks": [f"attack {j + 1}" for j in columns]})
        type_game = gb.AACGame(**parameters | {"attacker": parameters["attacker"] | overrides})
        type_payoffs.append([to_fractions(m)[:, [*columns, -1]] for m in type_game.matrices()])
    attacker_types = assign_random_shares(rng, attacker_types)
    return gb.AACGame(**parameters, attackers=attacker_types), [
        (k["share"], *t) for k, t in zip(attacker_types, type_payoffs)
    ]


CASES = [
    *((draw_roc_case, seed) for seed in range(60)),
    *((draw_case, seed) for draw_case in (draw_curved_case, draw_aacg_case) for seed in range(15)),
]


def solve_by_brute_force(type_payoffs):
    """Return the Stackelberg utility, from one LP per combination of responses."""
    best_utility, row_count = -np.inf, len(type_payoffs[0][1])
    for responses in product(*(range(a.shape[1]) for _, a, _ in type_payoffs)):
        gains = sum(w * a[:, j] for (w, a, _), j in zip(type_payoffs, responses)).astype(float)
        rows = np.vstack([b.T - b[:, j] for (_, _, b), j in zip(type_payoffs, responses)]).astype(
            float
        )
        if (rows.min(axis=1) <= 0).all():
            solution = linprog(-gains, rows, np.zeros(len(rows)), np.ones((1, row_count)), [1])
            best_utility = max(best_utility, -solution.fun) if solution.success else best_utility
    return best_utility


def to_dense_profile(equilibrium, type_payoffs):
    sizes = len(type_payoffs[0][1]), *(a.shape[1] for _, a, _ in type_payoffs)
    return [to_fractions(play.dense(n)) for play, n in zip(equilibrium.profile, sizes)]


def are_best_responses(type_payoffs, x, ys):
    return all(x @ b @ y == max(x @ b) for (_, _, b), y in zip(type_payoffs, ys))


def is_nash(type_payoffs, x, *ys):
    payoffs = sum(w * a @ y for (w, a, _), y in zip(type_payoffs, ys))
    return are_best_responses(type_payoffs, x, ys) and x @ payoffs == max(payoffs)


@pytest.mark.parametrize(("draw_case", "seed"), CASES)
def test_stackelberg_utility_equals_brute_force(draw_case, seed):
    game, type_payoffs = draw_case(seed)
    result = gb.solve(game, "stackelberg")
    (equilibrium,) = result.equilibria
    x, *ys = to_dense_profile(equilibrium, type_payoffs)
    assert draw_case is not draw_roc_case or result.method == "direct"
    assert are_best_responses(type_payoffs, x, ys)
    assert (
        sum(w * x @ a @ y for (w, a, _), y in zip(type_payoffs, ys)) == equilibrium.defender.utility
    )
    assert float(equilibrium.defender.utility) == pytest.approx(
        solve_by_brute_force(type_payoffs), abs=1e-7
    )
    pessimistic_utility = sum(w * min((x @ a)[x @ b == max(x @ b)]) for w, a, b in type_payoffs)
    assert equilibrium.metrics["worst_tie_break_utility"] == pytest.approx(
        float(pessimistic_utility)
    )
    milp_equilibrium = gb.solve(game, "stackelberg", "milp").equilibria[0]
    assert milp_equilibrium.defender.utility == equilibrium.defender.utility


@pytest.mark.parametrize(("draw_case", "seed"), CASES)
def test_every_method_finds_nash_and_unique_equilibria_match_gambit(draw_case, seed):
    game, type_payoffs = draw_case(seed)
    results = [
        gb.solve(game, method=m)
        for m in ("auto", "lcp", "direct")[: 2 + (draw_case is draw_roc_case)]
    ]
    for result in results:
        assert all(
            is_nash(type_payoffs, *to_dense_profile(e, type_payoffs)) for e in result.equilibria
        )
    tree_profile = [mix.to_key() for mix in results[1].equilibria[0].profile]
    for result in results:
        if result.complete and len(result.equilibria) == 1:
            assert [mix.to_key() for mix in result.equilibria[0].profile] == tree_profile


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("concept", CONCEPTS)
def test_float_game_matches_exact_utility(seed, concept):
    game = draw_roc_case(seed)[0]
    exact, approximate = (
        gb.solve(g, concept, "direct").equilibria[0] for g in (game, game.to_float_game())
    )
    assert approximate.defender.utility == pytest.approx(float(exact.defender.utility))


def create_smooth_game(points, attacker_types):
    t = np.linspace(0, 1, points)
    fpr, tpr = ((1 - t) ** 4).round(12), (1 - t**2).round(12)
    return gb.ROCGame(fpr=fpr, tpr=tpr, attackers=attacker_types)


def create_attacker_types(count):
    return [
        {"share": F(1, count), "penalty": 1 + 3 * k, "miss_cost": {"high": 20 - k}}
        for k in range(count)
    ]


def test_direct_equilibrium_is_unique_and_matches_sequence_form():
    game = create_smooth_game(10, create_attacker_types(3))
    result = gb.solve(game)
    gambit_result = pygambit.nash.lcp_solve(gb.to_gambit(game), rational=True)
    assert (result.method, result.complete) == ("direct", True)
    assert gb.check(game, gambit_result).verdicts[0].matches == (0,)


def test_large_table_is_solved_on_a_subgame():
    rng = np.random.default_rng(0)
    effort = rng.random(60)
    rates = 0.1 + 0.45 * effort[:, None] ** 0.7 + rng.normal(0, 0.02, (60, 20))
    attacker_types = [{"share": 0.7, "ongoing_cost": 0.55}, {"share": 0.3}]
    table = {"accuracy": (0.96 - 0.2 * effort**2).round(3), "robustness": rates.round(3)}
    game = gb.AACGame(**table, r_max=0.4, attackers=attacker_types)
    type_payoffs = [
        (attacker_type.share, *map(to_fractions, attacker_type.game.matrices()))
        for attacker_type in game.attackers
    ]
    result = gb.solve(game, timeout=60)
    assert (result.method, result.complete) == ("lcp", False)
    assert is_nash(type_payoffs, *to_dense_profile(result.equilibria[0], type_payoffs))


def test_tree_timeout_suggests_points(monkeypatch):
    monkeypatch.setattr("gambit_bridge.equilibrium.dispatch._TREE_SECONDS", 0.2)
    attacker_types = [{"share": 0.5, "reward": np.linspace(0, 3, 200) ** 2}, {"share": 0.5}]
    with pytest.raises(gb.TimeLimitError, match="--points"):
        gb.solve(create_smooth_game(200, attacker_types))


def test_commitment_resolves_gains_below_float_precision():
    for sign in (1, -1):
        fpr = [F(3, 4), F(1, 2) + sign * F(1, 10**30)]
        costs = {"false_positive_cost": 4, "miss_cost": [1, 2]}
        attacker_types = [{"share": F(1, 2), "reward": [1, 2], "penalty": p} for p in (0, 1)]
        game = gb.ROCGame(fpr=fpr, tpr=[1, 1], defender=costs, attackers=attacker_types)
        utility = gb.solve(game, "stackelberg").equilibria[0].defender.utility
        # Probability 1/2 on the second point induces the low-intensity attack from both types. At
        # 2/3, the type without a penalty switches to the high-intensity attack.
        both_weak_cost, one_strong_cost = (
            (3 + 4 * fpr[1]) / 2 + 1,
            (3 + 8 * fpr[1]) / 3 + F(1, 2) + F(2, 3),
        )
        assert (
            -utility
            == (both_weak_cost if sign > 0 else one_strong_cost)
            == min(both_weak_cost, one_strong_cost)
        )


def test_enumeration_lists_each_extreme_equilibrium_once():
    # Each of two equal types may attack or not at the deterring mix, but together half must.
    rates = {"accuracy": [0.9, 0.8], "robustness": [[0.1], [0.4]], "r_max": 0.5}
    attacker_types = [{"share": 0.5}, {"share": 0.5}]
    result = gb.solve(
        gb.AACGame(**rates, attacker={"ongoing_cost": 0.75}, attackers=attacker_types)
    )
    attack_probabilities = {tuple(y.dense(2)[0] for y in e.attackers) for e in result.equilibria}
    assert (result.complete, len(result.equilibria), attack_probabilities) == (
        True,
        2,
        {(0, 1), (1, 0)},
    )
    assert result.convex_sets() == [[0, 1]]


@pytest.mark.parametrize("name", ["phishing", "three_equilibria", "theorem1"])
@pytest.mark.parametrize("concept", CONCEPTS)
def test_single_type_matches_game_without_types(name, concept):
    untyped = gb.solve(load_example(name, **{"attacker.penalty": 0.01}), concept).to_dict()
    typed = gb.solve(
        load_example(name, attackers=[{"name": "x", "penalty": 0.01}]), concept
    ).to_dict()
    for equilibrium in typed["equilibria"]:
        (attacker_type,) = equilibrium.pop("attackers")
        equilibrium["attacker"] = {key: attacker_type[key] for key in ("utility", "strategy")}
    assert typed | {"parameters": None} == untyped | {"parameters": None}


def test_result_reports_strategy_and_cost_of_each_type(cli):
    # With probability 1/3 on "standard", fgsm succeeds half of the time, and the hobbyist earns 0.
    path = GAMES / "two_attackers.toml"
    document = cli.json("solve", path, "--concept", "stackelberg")
    (equilibrium,) = document["equilibria"]
    hobbyist, lab = equilibrium["attackers"]
    assert "attacker" not in equilibrium
    assert [entry["exact"] for entry in equilibrium["defender"]["strategy"]] == ["1/3", "2/3"]
    assert (hobbyist["name"], hobbyist["share"], hobbyist["deterred"]) == ("hobbyist", 0.7, True)
    assert [(e["index"], e["label"]) for e in hobbyist["strategy"]] == [(2, "no attack")]
    clean, attacked = (0.95 + 2 * 0.87) / 3, (0.03 + 2 * 0.46) / 3
    assert lab["cost_to_defender"] == pytest.approx(0.3 * 0.3 * (clean - attacked))
    assert equilibrium["defender"]["utility"] == pytest.approx(clean - lab["cost_to_defender"])
    assert equilibrium["metrics"]["ccr"] == pytest.approx(equilibrium["defender"]["utility"])
    assert equilibrium["metrics"]["asr"] == pytest.approx(1 - attacked)
    # The average attacker's reward of 1.6 cannot be deterred, so "hardened" is chosen, and only the
    # lab attacks it.
    averaged = 0.87 - 0.3 * 0.3 * (0.87 - 0.46)
    assert document["average_attacker"]["defender_utility"] == pytest.approx(averaged)
    assert "hobbyist is deterred" in " ".join(
        cli("solve", path, "--concept", "stackelberg").stdout.split()
    )
    compared = cli.json("compare", path)["policies"]
    assert compared["average_attacker"]["defender_utility"] == pytest.approx(averaged)
    assert compared["best_fixed"]["defender_utility"] == pytest.approx(averaged)


@pytest.mark.parametrize("name", ["phishing_types", "two_attackers"])
def test_small_margin_guarantees_nearly_the_optimum(name):
    optimum = float(gb.solve(load_example(name), "stackelberg").equilibria[0].defender.utility)
    margin_metrics = gb.solve(load_example(name), "stackelberg", margin=1e-5).equilibria[0].metrics
    assert margin_metrics["guaranteed_utility"] == pytest.approx(optimum, rel=1e-3)


def test_setting_one_share_rescales_the_others(cli):
    attacker_types = [{"name": n, "share": s} for n, s in zip("abc", (0.5, 0.3, 0.2))]
    game = gb.ROCGame(**CURVE, attackers=attacker_types).replace({"attackers.a.share": 0.75})
    assert [attacker_type.share for attacker_type in game.attackers] == [
        F(3, 4),
        F(3, 20),
        F(1, 10),
    ]
    path, key = GAMES / "two_attackers.toml", "attackers.lab.share"
    grid = "--vary", f"{key}=0:1:3", "--vary", "attackers.hobbyist.penalty=0,1"
    rows = cli.json("sweep", path, *grid, "--concept", "stackelberg")["rows"]
    lab_game = load_example("two_attackers", attackers=[], **{"attacker.reward": 3})
    lab_utility = float(gb.solve(lab_game, "stackelberg").equilibria[0].defender.utility)
    assert [row["defender_utility"] for row in rows[-2:]] == [lab_utility] * 2
    assert rows[0]["attackers.lab.cost_to_defender"] == 0
    assert cli.json("solve", path, "--set", f"{key}=0.5")["parameters"] == {
        **cli.json("solve", path)["parameters"],
        **{key: 0.5, "attackers.hobbyist.share": 0.5},
    }


def test_type_lists_follow_curve_order_and_schedules_inherit_defaults():
    reversed_curve = {key: values[::-1] for key, values in CURVE.items()}
    attacker_types = [
        {"share": 0.5, "miss_cost": [9, 7, 5, 3]},
        {"share": 0.5, "reward": {"high": 20}},
    ]
    game = gb.ROCGame(**reversed_curve, attackers=attacker_types).replace(
        {"attacker.reward.low": 4}
    )
    first, second = game.replace({"max_fpr": 0.5}).create_subgame(np.array([0, 2])).type_games
    assert first.points.damage.tolist() == [5, 9]
    assert first.points.background.tolist() == game.points.background[[1, 3]].tolist()
    assert dict(second.attacker.reward) == {"low": 4, "high": 20}


@pytest.mark.parametrize(
    ("attacker_types", "message"),
    [
        ([{"share": 0.5}, {"share": 0.6}], "sum to 1.1, not 1"),
        ([{"share": 80}, {"share": 20}], "between 0 and 1"),
        ([{"share": 1}, {"name": "b"}], "attackers.b.share is missing"),
        ([{"name": "a", "share": 0.5}] * 2, "two attacker types are named 'a'"),
        ([{"name": "a", "attacks": ["pdg"]}], "no attack 'pdg'; did you mean"),
        ([{"name": "a", "attacks": []}], "attackers.a.attacks is empty"),
        ([{"name": "a", "miss_cost": 1}], "unknown key 'attackers.a.miss_cost'"),
        ([{"name": "a", "penalty": -1}], "attacker type 'a': attacker.penalty must not"),
        ([{"share": F(1, 21)}] * 21, "exceed the maximum of 20"),
        ({"name": "a"}, "an [[attackers]] table for each"),
    ],
)
def test_invalid_types_are_rejected_by_name(attacker_types, message):
    with pytest.raises(gb.InputError, match=re.escape(message)):
        load_example("two_attackers", attackers=attacker_types)


def test_commands_without_type_support_report_it(cli, tmp_path):
    roc, aacg = GAMES / "phishing_types.toml", GAMES / "two_attackers.toml"
    for message, *arguments in [
        ("regimes is for one attacker", "regimes", aacg),
        ("delta is for one attacker", "solve", roc, "--delta", "0.5"),
        ("pairs is for one attacker", "pairs", roc),
        ("no attacker type is named 'labs'", "solve", aacg, "--set", "attackers.labs.share=1"),
        ("lp is for one attacker", "solve", aacg, "--concept", "stackelberg", "--method", "lp"),
        ("Export an .efg", "export", roc, "--points", "120", "-o", tmp_path / "large.nfg"),
        ("--points 8", "export", roc, "-o", tmp_path / "large.nfg"),  # too large a tree as well
        ("--points 8", "export", roc, "-o", tmp_path / "large.efg"),
        ("--points N", "solve", roc, "--concept", "stackelberg", "--method", "milp"),
    ]:
        assert message in cli(*arguments, status=2).stderr


@pytest.mark.parametrize("reduce", [False, True])
@pytest.mark.parametrize(
    ("suffix", "tool"),
    [
        *(("efg", tool) for tool in ("lcp", "lcp -d 6", "lcp -S", "enummixed", "logit -e")),
        *(("nfg", tool) for tool in ("enummixed", "lcp -d 6")),
    ],
)
def test_check_reads_gambit_tool_output_for_efg_and_nfg(suffix, tool, reduce, tmp_path):
    name, *options = tool.split()
    program, path = Path(executable).with_name(f"gambit-{name}"), tmp_path / f"game.{suffix}"
    if not program.exists():
        pytest.skip("Gambit's tools come with Gambit 17")
    game = create_smooth_game(4, create_attacker_types(2))
    gb.export(game, path, reduce=reduce)
    process = subprocess.run([program, "-q", *options, path], capture_output=True, check=True)
    check = gb.check(game, io.BytesIO(process.stdout))
    assert (check.ok, check.missing) == (True, [])
    other_game = game.replace({"attackers.type 1.penalty": 2})
    assert not gb.check(other_game, io.BytesIO(process.stdout)).ok


def test_check_reads_json_gbt_and_pygambit_and_names_deviating_types(tmp_path):
    game, path = load_example("two_attackers"), tmp_path / "game.gbt"
    gb.export(game, path)
    tree = gb.to_gambit(game)
    for source in (path, gb.solve(game), pygambit.nash.enummixed_solve(tree)):
        assert (gb.check(game, source).ok, gb.check(game, source).missing) == (True, [])
    with pytest.raises(gb.InputError, match="another game"):
        gb.check(game.replace({"attackers.lab.share": 0.4}), pygambit.nash.lcp_solve(tree))
    no_attack_check = gb.check(game, io.StringIO("NE,1,0,0,1,0,0,1")).to_dict()
    deviations = no_attack_check["profiles"][0]["deviations"]
    assert [(d["type"], d["label"]) for d in deviations] == [("hobbyist", "fgsm"), ("lab", "pgd")]


@pytest.mark.parametrize("concept", CONCEPTS)
def test_utility_converges_with_the_number_of_points(concept):
    short, long = (
        gb.solve(create_smooth_game(n, create_attacker_types(5)), concept) for n in (500, 10_000)
    )
    assert (short.exact, long.exact, long.method) == (True, False, "direct")
    costs = [float(result.equilibria[0].defender.utility) for result in (short, long)]
    assert costs[1] == pytest.approx(costs[0], rel=0.005)
    averaged = [
        result.to_dict()["average_attacker"]["defender_utility"] for result in (short, long)
    ]
    assert averaged[1] == pytest.approx(averaged[0], rel=0.02)


@pytest.mark.parametrize(("points", "reason"), [(200, "exceeds the max"), (60, "did not finish")])
def test_report_omits_equilibria_that_exceed_a_limit(monkeypatch, points, reason):
    monkeypatch.setattr("gambit_bridge.reports.html_report._GENERAL_SECONDS", 0.2)
    fpr = np.linspace(0.9, 0.001, points)
    attacker_types = [{"share": 0.5, "reward": np.linspace(0, 3, points) ** 2}, {"share": 0.5}]
    game = gb.ROCGame(thresholds=range(points), fpr=fpr, tpr=fpr**0.2, attackers=attacker_types)
    verdict, equilibria = gb.report(game, resamples=0).split("<h2>Equilibria</h2>")
    assert "<h2>Parameter uncertainty</h2>" in verdict
    assert reason in equilibria


@pytest.mark.parametrize(
    ("name", "compute"),
    [
        ("theorem1", lambda game: gb.regimes(game).to_dict()),
        ("theorem1", lambda game: gb.best_responses(game, defender=[0, 1])),
        ("phishing", lambda game: gb.pairs(game).to_dict()),
        ("phishing", lambda game: gb.discretize(game, delta=1).game.fpr.tolist()),
        ("theorem1", lambda game: gb.evaluate(gb.fit_policy(game), game, resamples=0).policy),
    ],
)
def test_single_attacker_functions_accept_one_type(name, compute):
    untyped = load_example(name, **{"attacker.reward": 7})
    assert compute(load_example(name, attackers=[{"name": "x", "reward": 7}])) == compute(untyped)
