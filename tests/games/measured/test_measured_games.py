"""Measured attacks and several detectors: payoffs and equilibria, against other solvers."""

import runpy
import shutil
from fractions import Fraction as F

import numpy as np
import pandas as pd
import pytest
from measured_oracles import ScoreData, create_cost_function
from oracles import (
    GAMES,
    compute_stackelberg_utility,
    enumerate_with_gambit,
    get_equilibria,
    is_equilibrium,
)

import gambit_bridge as gb
from gambit_bridge.cli.options import GameSource
from gambit_bridge.core.deadline import use_deadline
from gambit_bridge.games.measured import grid_refinement, parametric_lp


def draw_game(seed, detectors, kinds, **shape):
    """Return a game and its payoffs, which may have ties and zero costs, rewards or penalty."""
    rng, data = (
        np.random.default_rng(seed),
        ScoreData.draw(seed, detectors=detectors, kinds=kinds, **shape),
    )
    penalty, ratio = int(rng.choice([0, 1, 2, 9])), int(rng.choice([0, 1, 1, 1, 3]))
    max_fpr = [1, 1, F(1, 2)][seed % 3]
    rewards, costs = rng.choice([0, 4, 10, 10, 25], (2, kinds)).astype(object)
    attacker, defender = {"penalty": penalty}, {}
    if kinds:
        attacker["reward"], defender["miss_cost"] = (
            dict(zip(data.names, v)) for v in (rewards, costs)
        )
    game = data.create_game(
        attacker=attacker, defender=defender, rational_ratio=ratio, max_fpr=max_fpr
    )
    return game, data.compute_payoffs(rewards, costs, penalty, ratio, max_fpr)


def solve_cost(game, concept="stackelberg"):
    return -float(gb.solve(game, concept).equilibria[0].defender.utility)


SMALL_SHAPES = [(1, 3, 4), (2, 2, 2), (2, 0, 1)]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("detectors", "kinds", "levels"), SMALL_SHAPES)
def test_small_game_equilibria_match_gambit(seed, detectors, kinds, levels):
    game, payoffs = draw_game(3 * seed, detectors, kinds, levels=levels)
    assert all((actual == expected).all() for actual, expected in zip(game.matrices(), payoffs))
    result = gb.solve(game)
    assert (result.exact, result.complete) == (True, True)
    assert get_equilibria(result) == enumerate_with_gambit(payoffs)


@pytest.mark.skipif(not shutil.which("lrsnash"), reason="lrsnash is absent")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("detectors", "kinds", "levels"), [(1, 3, 5), (2, 2, 2), (2, 0, 2)])
def test_small_game_equilibria_match_lrsnash(seed, detectors, kinds, levels):
    data = ScoreData.draw(seed, 40, detectors, kinds, levels)
    payoffs = data.compute_payoffs([10] * kinds, [10] * kinds)
    expected = runpy.run_path(GAMES.parent / "scripts" / "peers.py")["prepare_lrsnash"](payoffs)()
    result = gb.solve(data.create_game(), method="enummixed")
    assert get_equilibria(result) == {(tuple(x), tuple(y)) for x, y in expected}


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize(
    ("detectors", "kinds", "levels"), [(1, 5, None), (2, 4, 4), (2, 0, 4), (3, 0, 2)]
)
def test_direct_methods_agree_with_the_matrix(seed, detectors, kinds, levels, monkeypatch):
    game, payoffs = draw_game(seed, detectors, kinds, size=60, levels=levels)
    optimum = compute_stackelberg_utility(payoffs)
    assert solve_cost(game) == pytest.approx(-optimum, abs=1e-7)
    with monkeypatch.context() as patch:
        patch.setattr("gambit_bridge.equilibrium.dispatch.enumerate_if_feasible", lambda *_: None)
        ((x, y),) = get_equilibria(gb.solve(game, method="direct"))
    if game.shape[1] == payoffs[0].shape[1]:  # max_fpr also drops redundant attacks
        assert is_equilibrium(payoffs, x, y)
    for max_cells in (
        parametric_lp._MAX_FULL_CELLS,
        0,
    ):  # 0 forces row generation, as on long curves
        monkeypatch.setattr(parametric_lp, "_MAX_FULL_CELLS", max_cells)
        monkeypatch.setattr(parametric_lp, "_BATCH_SIZE", 3)
        float_game = game.with_lattice(game.lattice)
        assert solve_cost(float_game) == pytest.approx(-optimum, abs=1e-7)
        result = gb.solve(float_game)
        assert (result.exact, result.complete) == (False, False)
        assert result.equilibria[0].max_regret < 1e-8


def test_voice_spoofing_costs_match_reference_values(reference_directory, cli):
    path = reference_directory / "data" / "detectors" / "asvspoof2019la_ocsoftmax_every4th.txt"
    options = path, "--game", "roc", "--set", "data.positive=spoof"
    assert "column '2'" in cli.json("solve", *options)["data"]["kinds of attack"]
    policies = cli.json("compare", *options, "--set", "data.attack=2")["policies"]
    costs = {name: round(-entry["defender_utility"], 4) for name, entry in policies.items()}
    assert costs == {
        "non_strategic": 4.0141,
        "nash": 1.5784,
        "best_fixed": 0.78,
        "stackelberg": 0.7165,
    }
    assert policies["non_strategic"]["attacker"][0]["label"] == "A17"
    assert "leaves A17 open" in " ".join(
        cli("solve", *options, "--set", "data.attack=2").stdout.split()
    )


def test_two_face_model_costs_match_reference_values(reference_directory):
    table = pd.read_csv(reference_directory / "data" / "detectors" / "deepface_face_distances.csv")
    scores = table[["VGG-Face_cosine", "OpenFace_cosine"]]
    rounded = gb.ROCGame.from_predictions(table.decision, scores.round(1), positive="No")
    result = gb.solve(rounded, "stackelberg")
    assert (rounded.shape[0], result.exact, round(solve_cost(rounded), 4)) == (110, True, 4.2745)
    analysis = result.to_dict()["analysis"]
    assert [round(detector["cost_alone"], 4) for detector in analysis["detectors"]] == [
        4.9291,
        9.1266,
    ]
    assert "grid" not in analysis
    assert solve_cost(gb.ROCGame.from_predictions(table.decision, scores, positive="No")) <= 3.83


@pytest.mark.parametrize("kinds", [0, 3])
def test_grid_commitment_cost_holds_against_the_full_attack_set(kinds):
    data = ScoreData.draw(1, 90, 2, kinds)
    result = gb.solve(data.create_game(), "stackelberg", margin=0.001)
    document = result.to_dict()
    assert "This game is a grid" in str(result)
    assert not result.exact
    assert np.prod(document["analysis"]["grid"]) < len(data.list_points())
    (equilibrium,) = document["equilibria"]
    true_cost = create_cost_function(data, equilibrium["defender"]["strategy"])()
    assert true_cost == pytest.approx(-equilibrium["defender"]["utility"])


@pytest.mark.parametrize(("kinds", "detectors"), [(0, 2), (0, 4), (3, 2), (3, 5)])
def test_uninformative_detectors_never_raise_the_commitment_cost(kinds, detectors):
    data = ScoreData.draw(2, 6000, detectors, kinds)
    data.scores[:, 1:] = 0
    data.scores[:, 0] += np.random.default_rng(0).normal(0, 0.01, 6000)
    first = ScoreData(data.labels, data.scores[:, :1], data.kinds)
    assert solve_cost(data.create_game()) <= solve_cost(first.create_game()) + 1e-9
    assert gb.solve(data.create_game()).equilibria[0].max_regret < 1e-8


def test_each_detector_has_its_own_direction():
    data = ScoreData.draw(3, 60, 2, levels=4)
    flipped = ScoreData(data.labels, data.scores * [1, -1], None)
    assert solve_cost(flipped.create_game(direction=["higher", "lower"])) == solve_cost(
        data.create_game()
    )
    assert solve_cost(flipped.create_game(direction={"1": "lower"})) == solve_cost(
        data.create_game()
    )
    with pytest.raises(gb.InputError, match=r"worse than chance.*'1'"):
        flipped.create_game(direction=None)


def test_weights_act_as_repeated_rows_and_amounts_as_kind_rewards():
    data, counts = ScoreData.draw(4, 30, 2, 3, levels=3), np.arange(30) % 4 + 1
    repeated = ScoreData(*(np.repeat(values, counts, axis=0) for values in vars(data).values()))
    amounts = {"k0": 3, "k1": 30, "k2": 8}
    game = data.create_game(
        sample_weight=counts, amount=[amounts[k] for k in data.kinds], prevalence=0.5
    )
    expected = repeated.compute_payoffs(*[np.array(list(amounts.values()), object)] * 2)
    assert all((actual == matrix).all() for actual, matrix in zip(game.matrices(), expected))


TYPES = [
    {"name": "high_penalty", "share": 0.75, "penalty": 9},
    {
        "name": "skilled",
        "share": 0.25,
        "reward": {"k1": 30},
        "miss_cost": 20,
        "attacks": ["k1", "k2"],
    },
]


def test_type_overrides_kinds_and_parameters_but_not_the_background_cost():
    data = ScoreData.draw(5, 60, 1, 3, levels=5)
    game, default_payoffs = (
        data.create_game(attackers=TYPES),
        data.compute_payoffs([10] * 3, [10] * 3)[0],
    )
    defender_payoffs, attacker_payoffs = game.attackers[1].game.matrices()
    assert (attacker_payoffs == data.compute_payoffs([10, 30, 10], [10] * 3)[1][:, 1:]).all()
    assert (
        defender_payoffs
        == (default_payoffs[:, -1:] + 2 * (default_payoffs - default_payoffs[:, -1:]))[:, 1:]
    ).all()
    # The strategic form has a column for each pair of the types' actions.
    first_type_payoffs = data.compute_payoffs([10] * 3, [10] * 3, penalty=9)
    table = [
        (a[:, :, None] * F(3, 4) + b[:, None, :] * F(1, 4)).reshape(len(a), -1)
        for a, b in zip(first_type_payoffs, (defender_payoffs, attacker_payoffs))
    ]
    assert solve_cost(game) == pytest.approx(-compute_stackelberg_utility(table))
    assert gb.solve(game, method="direct").equilibria[0].max_regret == 0


@pytest.mark.parametrize(("detectors", "kinds"), [(1, 3), (2, 3), (2, 0)])
def test_types_with_many_thresholds_are_solved_on_a_grid(detectors, kinds, monkeypatch):
    monkeypatch.setattr(grid_refinement, "_STAGE_SIZES_WITH_TYPES", (9, 16))
    monkeypatch.setattr(grid_refinement, "_MAX_MILP_COEFFICIENTS", 2000)
    types = TYPES if kinds else [TYPES[0], {"name": "low_penalty", "share": 0.25}]
    data = ScoreData.draw(6, 600, detectors, kinds)
    comparison = gb.compare(data.create_game(attackers=types))
    assert "This game is a grid" in str(comparison.stackelberg)
    first = ScoreData(data.labels, data.scores[:, :1], data.kinds).create_game(attackers=types)
    assert -comparison.utility("stackelberg") <= solve_cost(first) + 1e-9
    assert comparison.utility("stackelberg") >= comparison.utility("nash") - 1e-9


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y_score": np.arange(24).reshape(4, 6)}, "6 detectors, which exceeds the maximum of 5"),
        ({"y_score": [[0.9, 0.1], [0.8, 0.2], [0.3, 0.7], [0.1, 0.9]]}, "pick one column"),
        ({"y_score": [[1, 2], [3], [4, 5], [6, 7]]}, "a score from each detector"),
        (
            {"y_score": [[1, 2], [3, np.nan], [4, 5], [6, 7]]},
            r"y_score\['1'\]\[1\] must be a finite",
        ),
        ({"attack": ["", "", None, "a"]}, r"attack\[2\] is missing"),
        ({"attack": ["a"]}, "attack needs 4 values"),
        ({"attacker": {"reward": {"c": 1}}}, "no attack is of kind 'c'"),
        ({"attacker": {"reward": [1, 2]}}, "cannot be a list"),
        ({"intensity": "rank"}, "intensity applies to one detector"),
        ({"direction": ["higher", "lower"]}, "direction needs 1 values"),
    ],
)
def test_invalid_arrays_and_settings_are_rejected(overrides, message):
    arguments = {"y_true": [0, 0, 1, 1], "y_score": [1, 2, 3, 4], "attack": [None, None, "a", "b"]}
    with pytest.raises(gb.InputError, match=message):
        gb.ROCGame.from_predictions(**arguments | overrides)


def test_kinds_are_read_and_normalized_from_a_file(tmp_path):
    path = tmp_path / "scores.csv"
    path.write_text(
        "label,score,attack_type\n0,1,\n0,3,x\n1,2,A10\n1,4,a10 \n1,5,A2\n1,6,a2.\n1,7,\n"
    )
    settings = {"data.attack": "attack_type", "data.missing": "drop", "attacker.reward.a2": 4}
    game = gb.load(path, game="roc", settings=settings)
    assert (game.kinds, game.reward.tolist()) == (("A2", "A10"), [4, 10])
    assert game.replace({"attacker.reward.A10": 1}).reward.tolist() == [4, 1]
    with pytest.raises(gb.InputError, match=r"row 7.*has no kind"):
        gb.load(path, game="roc", settings={"data.attack": "attack_type"})


def test_unused_kind_column_adds_a_note_and_leaves_the_game_unchanged():
    table = pd.read_csv(GAMES / "impostors_scores.csv")
    game, game_without_kinds = (gb.load(t, game="roc") for t in (table, table.drop(columns="kind")))
    assert "'kind'" in game.notes["kinds of attack"]
    assert "kinds of attack" not in game_without_kinds.notes
    assert game.compute_fingerprint() == game_without_kinds.compute_fingerprint()


@pytest.mark.parametrize("name", ["impostors", "two_detectors"])
def test_every_command_works_or_names_its_restriction(name, cli, tmp_path):
    table = pd.read_csv(GAMES / f"{name}_scores.csv").round(
        {"distance": -1, "address": 0, "page": 0}
    )
    table.to_csv(tmp_path / "few.csv", index=False)
    game = GAMES / f"{name}.toml", "--set", f"data.file={tmp_path / 'few.csv'}"
    cli("solve", *game, "-o", tmp_path / "answer.json", "--plot", tmp_path / "answer.png")
    assert "threshold" in cli("solve", *game, "--format", "csv").stdout
    cli("check", *game, tmp_path / "answer.json")
    cli("export", *game, "-o", tmp_path / "game.gbt")
    cli("check", *game, tmp_path / "game.gbt")
    assert solve_cost(gb.load(tmp_path / "game.gbt")) == pytest.approx(
        cli.json("compare", *game)["policies"]["stackelberg"]["metrics"]["cost"]
    )
    assert (
        len(
            cli(
                "sweep", *game, "--vary", "attacker.penalty=1,2", "--format", "csv"
            ).stdout.splitlines()
        )
        > 2
    )
    cli("policy", *game, "-o", tmp_path / "policy.json")
    assert cli.json("evaluate", tmp_path / "policy.json", tmp_path / "few.csv")["in_sample"]
    cli("report", *game, "-o", tmp_path / "page.html")
    assert "one detector" in cli("pairs", *game, status=2).output
    assert "one detector" in cli("solve", *game, "--points", 3, status=2).output


def test_evaluating_on_a_table_does_not_refine_a_grid(monkeypatch):
    data = ScoreData.draw(0, 80, 2)
    table = pd.DataFrame(data.scores, columns=["a", "b"]).assign(label=data.labels)
    game = gb.load(table, game="roc", settings={"data.score": ["a", "b"]})
    policy = gb.fit_policy(game)
    expected = gb.evaluate(policy, game).policy
    monkeypatch.delattr(grid_refinement, "_solve_on_grid")
    assert game.is_grid
    assert gb.evaluate(policy, table).policy.defender_utility == expected.defender_utility


def test_timeout_interrupts_grid_selection(tmp_path):
    data = ScoreData.draw(0, 2000, 3)
    with pytest.raises(gb.TimeLimitError), use_deadline(1e-6):
        data.create_game()
    pd.DataFrame(data.scores, columns=list("abc")).assign(label=data.labels).to_csv(
        tmp_path / "s.csv"
    )
    (tmp_path / "game.toml").write_text(
        'game = "roc"\ndata = { file = "s.csv", score = ["a", "b", "c"] }\n'
        'attackers = [{ name = "x", share = 0.5, penalty = 8 }, { name = "y", share = 0.5 }]'
    )
    source = GameSource(None, (), None, None, "saving", seconds=1e-6)
    with pytest.raises(gb.TimeLimitError):
        source.load_game(str(tmp_path / "game.toml"))
