"""Real data and Gambit's own files, with independently computed results."""

import json
from fractions import Fraction as F
from xml.etree import ElementTree

import pytest
from oracles import get_equilibria, is_equilibrium, to_fractions

import gambit_bridge as gb

FACES = (277, 5.7398, 5.5038, 4.6624, 42, 4.3382)
SPAM, VOICE = (
    "detectors/spamassassin_set3_counts.csv",
    "detectors/asvspoof2019la_ocsoftmax_every4th.txt",
)
WRITERS = (
    "proc_coords proc_coords_csv2 proc_coords_percent rocr_performance sklearn_all_points "
    "weka_thresholdcurve yardstick_roc_curve"
)


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        (SPAM, {}, (22, 5.1366, 5.1128, 4.5048, 7, 4.3529)),
        (SPAM, {"intensity": "rank"}, (22, 4.1563, 2.8985, 2.2489, 6, 1.9907)),
        (
            "detectors/deepface_face_distances.csv",
            {"data.positive": "No", "data.score": "VGG-Face_cosine"},
            FACES,
        ),
        (
            "detectors/aitext_xsum_gpt4_fastdetectgpt.csv",
            {"data.positive": "samples"},
            (301, 8.4138, 8.3451, 6.6958, 54, 6.2854),
        ),
        (VOICE, {"data.positive": "spoof"}, (17019, 5.3979, 5.3882, 4.4813, 468, 4.1765)),
        ("roc_tables/sklearn_default.csv", {}, (26, 5.7398, 5.5038, 4.7965, 7, 4.4563)),
        (
            "roc_tables/proc_coords_auto_direction.csv",
            {},
            (277, 5.4985, 5.4985, 4.7078, 38, 4.4066),
        ),
        *((f"roc_tables/{name}.csv", {}, FACES) for name in WRITERS.split()),
    ],
)
def test_strategy_costs_match_reference_values(reference_directory, name, settings, expected):
    game = gb.load(reference_directory / "data" / name, game="roc", settings=settings)
    policies = gb.compare(game).policies
    non_strategic, fixed, nash, stackelberg = (
        round(-float(policies[p].defender.utility), 4)
        for p in ("non_strategic", "best_fixed", "nash", "stackelberg")
    )
    assert (
        game.shape[0],
        non_strategic,
        fixed,
        nash,
        len(policies["nash"].defender.actions),
        stackelberg,
    ) == expected


@pytest.mark.parametrize(
    ("name", "settings", "limit"),
    [(SPAM, {}, 1.02 * 4.3529), (VOICE, {"data.positive": "spoof"}, 1.03 * 4.1765)],
)
def test_policies_without_doubt_are_close_to_the_optimum(
    reference_directory, name, settings, limit
):
    settings = settings | {"policy.doubt": 1}
    policy = gb.fit_policy(
        gb.load(reference_directory / "data" / name, game="roc", settings=settings)
    )
    assert policy.fitted["guaranteed_cost"] < limit
    assert len(policy.actions) <= 100


@pytest.mark.parametrize(
    ("name", "settings", "worst_saving", "nominal_saving", "stress_savings"),
    [
        (
            "deepface_face_distances.csv",
            {"data.positive": "No", "data.score": "VGG-Face_cosine"},
            *(1.1, 7.6, [-0.3, -0.9, -0.8, -1.7]),
        ),
        (
            "aitext_xsum_gpt4_fastdetectgpt.csv",
            {"data.positive": "samples"},
            *(3.5, 21.1, [-0.5, -10.9, 1.2, -2.9]),
        ),
    ],
)
def test_robust_policy_savings_match_reference_values(
    reference_directory, name, settings, worst_saving, nominal_saving, stress_savings
):
    game = gb.load(reference_directory / "data" / "detectors" / name, game="roc", settings=settings)
    fitted = gb.fit_policy(game).fitted
    actual = [fitted["worst_saving_percent"], fitted["saving_percent"]]
    actual += [row["saving_percent"] for row in fitted["stresses"]]
    assert actual == pytest.approx([worst_saving, nominal_saving, *stress_savings], abs=0.11)


def test_margin_removes_dependence_on_tie_breaking(reference_directory):
    game = gb.load(reference_directory / "data" / SPAM, game="roc", settings={"intensity": "rank"})
    optimistic, with_margin = (
        gb.solve(game, "stackelberg", margin=m).equilibria[0].metrics for m in (None, 1e-5)
    )
    assert round(optimistic["worst_tie_break_utility"], 2) == -2.89
    assert round(with_margin["guaranteed_utility"], 4) >= -1.9915


def test_inverted_scores_require_a_direction(reference_directory):
    directory = reference_directory / "data" / "detectors"
    for name, settings in [
        ("aitext_xsum_gpt4_entropy.csv", {"data.positive": "samples"}),
        ("pyeer_exp1_false.txt", {"data.negative_file": directory / "pyeer_exp1_true.txt"}),
    ]:
        with pytest.raises(gb.InputError, match=r"data\.direction"):
            gb.load(directory / name, game="roc", settings=settings)
        assert gb.solve(
            gb.load(directory / name, game="roc", settings=settings | {"data.direction": "lower"})
        ).equilibria


@pytest.mark.parametrize("cost", [0, 0.05, 0.13, 0.2, 0.35, 0.9])
@pytest.mark.parametrize(
    ("name", "settings", "shape"),
    [
        ("robustbench/cifar10/Linf", {}, (97, 2)),
        ("robustbench/cifar10/corruptions", {}, (23, 76)),
        ("madry2017_cifar10.csv", {}, (6, 3)),
        ("madrylab_cifar10_l2.csv", {}, (4, 5)),
        ("madrylab_imagenet_linf.csv", {}, (3, 4)),
        ("shafahi2019_cifar10.csv", {"data.attacks": "10 restart PGD-20"}, (6, 2)),
        ("tabularbench_url.csv", {"data.accuracy": "ID", "data.attacks": "ADV+CTR,ADV"}, (70, 3)),
        (
            "tabularbench_malware.csv",
            {"data.accuracy": "ID", "data.attacks": "ADV+CTR,ADV"},
            (10, 3),
        ),
    ],
)
def test_robustness_tables_solve_completely(reference_directory, name, settings, shape, cost):
    settings = settings | {"attacker.ongoing_cost": cost}
    game = gb.load(
        reference_directory / "data" / "robustness" / name, game="aacg", settings=settings
    )
    assert game.shape == shape
    assert gb.regimes(game).complete
    assert all(gb.solve(game.replace({"r_max": r})).complete for r in (0, 0.2, 1))


def test_degenerate_games_match_reference_equilibria(reference_directory):
    for case in json.loads((reference_directory / "gambit_files" / "hard_games.json").read_text()):
        game = gb.BimatrixGame(defender=case["A"], attacker=case["B"])
        expected = {
            tuple(tuple(map(F, side)) for side in profile) for profile in case["equilibria"]
        }
        assert get_equilibria(gb.solve(game)) == expected, case["hard_because"]
        assert is_equilibrium(
            list(map(to_fractions, game.matrices())),
            *get_equilibria(gb.solve(game, method="lcp")).pop(),
        )


def test_gambit_files_load_and_check(reference_directory, tmp_path):
    directory = reference_directory / "gambit_files"
    for stem, set_sizes in (("labelled_3x2", [1, 1, 1]), ("degenerate_3x2", [2, 1])):
        files = [
            *directory.glob(f"{stem}.*"),
            *([directory / "minimal.gbt"] if "labelled" in stem else []),
        ]
        for game in (gb.load(path) for path in files if path.suffix != ".txt"):
            for profiles in (path for path in files if path.suffix != ".nfg"):
                check = gb.check(game, profiles)
                assert (check.ok, len(check.verdicts), check.missing) == (True, 3, [])
                assert list(map(len, check.ours.convex_sets())) == set_sizes
    gb.export(gb.load(directory / "minimal.gbt"), tmp_path / "ours.gbt")
    actual, expected = (
        [(e.tag, e.attrib) for e in ElementTree.parse(p).iter()]
        for p in (tmp_path / "ours.gbt", directory / "minimal.gbt")
    )
    assert actual == expected
