"""Tables in the formats and layouts that common tools write."""

import csv
import io
import json
from fractions import Fraction as F

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import draw_scores
from sklearn.metrics import roc_curve

import gambit_bridge as gb

MODELS = ["plain", "Müller's, wide", "robust é"]
ROBUSTNESS = [
    ["model", "clean", "pgd", "fgsm"],
    [MODELS[0], 0.95, 0.035, 0.3],
    [MODELS[1], 0.9, 0.25, 0.5],
    [MODELS[2], 0.875, 0.45, 0.55],
]
SCORES = [["label", "score"], [0, 0.1], [1, 0.35], [0, 0.4], [1, 0.8], [0, -0.25], [1, 0.4]]
CURVE = [["threshold", "fpr", "tpr"], [0.1, 1, 1], [0.5, 0.25, 0.9], [0.9, 0.02, 0.4]]
COUNTS = [
    ["cutoff", "tp", "fp", "tn", "fn"],
    [0.5, 45, 25, 75, 5],
    [0.1, 50, 100, 0, 0],
    [0.9, 20, 2, 98, 30],
]
INLINE_AACG = gb.AACGame(
    models=MODELS,
    accuracy=[r[1] for r in ROBUSTNESS[1:]],
    robustness=[r[2:] for r in ROBUSTNESS[1:]],
    r_max=0.2,
)
INLINE_CURVE = gb.ROCGame(thresholds=[0.1, 0.5, 0.9], fpr=[1, 0.25, 0.02], tpr=[1, 0.9, 0.4])
INLINE_SCORES = gb.ROCGame(
    thresholds=[-0.25, 0.1, 0.35, 0.4, 0.8, "inf"],
    fpr=[1, "2/3", "1/3", "1/3", 0, 0],
    tpr=[1, 1, 1, "2/3", "1/3", 0],
)


def are_games_equal(game, other):
    contents, other_contents = (
        [m.tolist() for m in g.matrices()] + g.labels(0, g.list_actions()[0]) for g in (game, other)
    )
    return contents == other_contents


@pytest.fixture
def load_table(tmp_path):
    """A function that loads text as a table; its keyword arguments are data settings."""

    def load_text(text, game="roc", settings=None, **data):
        (tmp_path / "table.csv").write_text(text.replace(" / ", "\n"), "utf-8")
        overrides = {f"data.{key}": value for key, value in data.items()} | (settings or {})
        return gb.load(
            tmp_path / "table.csv",
            game=game,
            settings=overrides | ({"r_max": 0.2} if game == "aacg" else {}),
        )

    return load_text


def save_table(rows, options, directory):
    """Return a path or DataFrame that holds `rows`, written with the file `options`."""
    header = [options["case"](name) for name in rows[0]]
    if options["kind"] in ("frame", "parquet"):
        frame = pd.DataFrame(rows[1:], columns=header)
        frame = frame.set_index(header[0]) if options["index"] else frame
        frame.to_parquet(directory / "table.parquet")
        return frame if options["kind"] == "frame" else directory / "table.parquet"
    rows = [header, *rows[1:]]
    if options["index"]:
        rows = [[k or "", *row] for k, row in enumerate(rows)]
    blank_rows = [[""] * len(rows[0])] if options["padded"] else [[]]
    if options["gaps"]:
        rows = [*blank_rows, rows[0], *blank_rows, *rows[1:2], *blank_rows, *rows[2:], *blank_rows]
    if options["title"]:
        rows = [[options["title"], *blank_rows[0][1:]], *rows]
    if options["kind"] == "xlsx":
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(directory / "table.xlsx")
        return directory / "table.xlsx"
    buffer = io.StringIO()
    for row in rows:
        cells = [
            str(c).replace(".", options["decimal"]) if isinstance(c, float) else str(c) for c in row
        ]
        cells = [f" {c} " if options["spaces"] and "," not in c else c for c in cells]
        csv.writer(
            buffer,
            delimiter=options["separator"],
            lineterminator=options["end"],
            quoting=options["quoting"],
        ).writerow(cells)
    (directory / "table.csv").write_bytes(buffer.getvalue().encode(options["encoding"]))
    return directory / "table.csv"


FILE_OPTIONS = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(["text"] * 5 + ["xlsx", "parquet", "frame"]),
        "separator": st.sampled_from(",;\t|"),
        "decimal": st.sampled_from(".,"),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "end": st.sampled_from(["\n", "\r\n", "\r"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "case": st.sampled_from([str, str.upper, str.title]),
        "title": st.sampled_from(["", "Results", "Run 3 of 2024, final; checked"]),
        **dict.fromkeys(["index", "gaps", "padded", "spaces"], st.booleans()),
    }
)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (ROBUSTNESS, INLINE_AACG),
        (SCORES, INLINE_SCORES),
        (CURVE, INLINE_CURVE),
        (COUNTS, INLINE_CURVE),
    ],
)
@settings(max_examples=200)
@given(options=FILE_OPTIONS)
def test_every_file_format_gives_the_same_game(tmp_path, rows, expected, options):
    overrides = {"r_max": 0.2} if expected.kind == "aacg" else {}
    assert are_games_equal(
        gb.load(save_table(rows, options, tmp_path), game=expected.kind, settings=overrides),
        expected,
    )


@given(seed=st.integers(0, 999), sign=st.sampled_from([1, -1]))
def test_curve_matches_scikit_learn(seed, sign):
    labels, values = draw_scores(60, seed)
    values = values.round(seed % 3)
    game = gb.ROCGame.from_predictions(
        pd.Series(labels == 1), list(sign * values), direction="higher" if sign > 0 else "lower"
    )
    fpr, tpr, thresholds = roc_curve(labels, values, drop_intermediate=False)
    assert np.array([game.fpr, game.tpr, sign * game.thresholds], float)[:, ::-1] == pytest.approx(
        np.array([fpr, tpr, thresholds])
    )


def test_thresholds_equal_the_scores_bit_for_bit(load_table):
    labels, values = draw_scores(5000)
    game = load_table(
        "label,score\n" + "".join(f"{k},{v!r}\n" for k, v in zip(labels, values.tolist()))
    )
    assert (game.thresholds[:-1] == np.sort(values)).all()


@pytest.mark.parametrize(
    "text",
    [
        '"","threshold","specificity","sensitivity" / "1",.9,98,40 / "2",.5,75,90 / "3",.1,0,100',
        ".threshold,specificity,sensitivity / -Inf,0,1 / 0.1,0,1 / 0.5,0.75,0.9 / 0.9,0.98,0.4",
        "cutoff fpr tpr / 1 0.1 1 1 / 2   0.5 0.25 0.9 / 3 0.9 0.02 0.4",
        "'False Positive Rate','True Positive Rate',Fallout,Threshold / "
        "1,1,0.5,0.1 / "
        "0.25,0.9,?,0.5 / 0.02,0.4,0,0.9",
        "thr,FPR,FNR / 0.1,100%,0% / 0.5,25%,10% / 0.9,2%,60% / 0.9,2%,60%",
    ],
)
def test_roc_tables_of_other_tools_load(load_table, text):
    assert are_games_equal(load_table(text), INLINE_CURVE)


def test_descending_or_absent_thresholds_get_labels(load_table):
    game = load_table("threshold,fpr,tpr / Inf,1,1 / 3,0.2,0.9 / -Inf,0,0")
    assert game.labels(0, np.arange(3)) == ["always alarm", "score <= 3", "never alarm"]
    assert load_table("fpr,tpr / 0,0 / 0,0 / 1,1").labels(0, np.arange(2)) == ["point 0", "point 1"]


def test_costs_from_columns_follow_their_rows(load_table):
    game = load_table(
        "fpr,tpr,gain,level / 0,0.5,7,0.9 / 1,1,3,0.1",
        settings={"attacker.reward": "gain", "intensity": "level"},
    )
    assert (list(game.points.reward), list(game.points.miss_cost)) == ([3, 7], [1, 9])
    game = load_table(
        "model,clean,pgd,passes / a,0.9,0.1,1 / b,0.8,0.5,3",
        "aacg",
        {"defender.ongoing_cost": {"column": "passes", "scale": 0.01}},
    )
    assert (list(game.model_costs), game.attacks) == ([F(1, 100), F(3, 100)], ("pgd",))


def test_max_fpr_preserves_each_intensity_scale():
    for intensity, expected in [
        ("curve", ["0.425", "0.79"]),
        ("rank", ["1/3", "2/3"]),
        ("threshold", ["1/2", 1]),
    ]:
        game = INLINE_CURVE.replace({"max_fpr": 0.25, "intensity": intensity})
        assert list(game.points.intensity) == list(map(F, expected))


def test_score_table_layouts_give_the_same_game(load_table, tmp_path):
    named_rows = [(["ham", "Spam"][k], v) for k, v in SCORES[1:]]
    assert are_games_equal(
        load_table(
            "".join(f"id{n} {k}  {v}\n" for n, (k, v) in enumerate(named_rows)), positive="spam"
        ),
        INLINE_SCORES,
    )
    table = "kind,a,b\n" + "".join(
        f"{k},1,{v}\n" for k, v in [*named_rows, ("unsure", 9), ("ham", "")]
    )
    game = load_table(table, positive="spam", negative="ham", score="b", missing="drop")
    assert are_games_equal(game, INLINE_SCORES)
    assert game.notes["left out"].startswith("2 samples")
    (tmp_path / "ham.txt").write_text("0,1\n0,4\n-0,25\n")
    assert are_games_equal(
        load_table("0,35 / 0,8 / 0,4", negative_file=tmp_path / "ham.txt", decimal=","),
        INLINE_SCORES,
    )
    assert are_games_equal(
        load_table("0.1 / 0.4 / -0.25", positive_file=pd.DataFrame({"s": [0.35, 0.8, 0.4]})),
        INLINE_SCORES,
    )


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("model;clean;pgd / a;95 %;3,5 % / b;87,5%;45%", {}),
        ("attack,a,b / Clean,95,87.5 / pgd,3.5,45", {}),
        ("model,attack,accuracy / a,none,0.95 / a,pgd,0.035 / b,pgd,0.45 / b,none,0.875", {}),
        ("attack,model,clean_acc,robust_acc / pgd,a,0.95,0.035 / pgd,b,0.875,0.45", {}),
        ("model,clean,pgd_asr / a,95,96.5 / b,87.5,55", {"values": "success_rate"}),
        ("rank,model,acc,pgd,time / 1,a,95,3.5,7 / 2,b,87.5,45,9", {"attacks": "pgd"}),
        (
            "model,attack,clean,robust_acc,asr / a,pgd,95,1,96.5 / b,pgd,87.5,1,55",
            {"values": "success_rate"},
        ),
        ("model,0,8 / a,95,3.5 / b,87.5,45", {"accuracy": 0}),
        ("model,clean,pgd,cw / a,95,3.5,- / b,87.5,45,50", {"missing": "drop_attacks"}),
        ("model,clean,pgd / a,95,3.5 / c,90, / b,87.5,45", {"missing": "drop_models"}),
        ("model,clean,pgd / a,95,3.5 / b,87.5,45 / Mean,91,24", {"models": ["a", "b"]}),
    ],
)
def test_robustness_table_layouts_give_the_same_game(load_table, text, data):
    expected = gb.AACGame(
        models=["a", "b"], accuracy=[0.95, 0.875], robustness=[[0.035], [0.45]], r_max=0.2
    )
    assert are_games_equal(load_table(text, "aacg", **data), expected)


def test_model_names_join_columns_and_units_apply_to_the_whole_table(load_table):
    game = load_table("arch,training,clean,pgd / rn,std,95,0.5 / rn,adv,87,45", "aacg")
    assert (game.models, game.robustness[0, 0], game.notes["units"]) == (
        ("rn std", "rn adv"),
        F(1, 200),
        "percent",
    )


@pytest.mark.parametrize(
    ("game", "text", "message"),
    [
        ("roc", "", "is empty"),
        ("roc", "label,score", "no rows"),
        ("roc", "label,score / 1,0.5 / 1,0.7", "only one class"),
        ("roc", "label,score / yes,0.9 / no,0.1", "data.positive"),
        ("roc", "label,score / 1,0.9 / 2,0.1", "data.positive"),
        ("roc", "label,score / 0,0.9 / 1,0.1", "worse than chance.*data.direction"),
        ("roc", "label,score / 0,0.1 / 1,nan / 1,0.5", "row 2.*NaN.*data.missing"),
        ("roc", "label,score / 0,0.1 / ,0.3 / 1,0.5", "row 2.*label is missing"),
        ("roc", "label,score / 0,oops / 1,0.3 / 0,0.1 / 1,0.5", "row 1.*oops"),
        ("roc", "label,a,b / 0,0.1,0.2 / 1,0.5,0.7", "data.score"),
        ("roc", "pred,kind,score / 0,1,0.1 / 1,0,0.5 / 1,2,0.7", "data.label"),
        ("roc", "id,label,score / 1,0,0.1 / 2,1,0.9 / 3,1", "truncated"),
        ("roc", "0.1 / 0.2", "data.negative_file"),
        ("roc", 'label,score / 0,"1,234" / 1,987', "data.decimal"),
        ("roc", "fpr,tpr / 0,0.5 / 0.5,0.4 / 1,1", "curve falls"),
        ("roc", "threshold,fpr,tpr / 1,1,1 / 3,0.5,0.9 / 2,0,0", "monotonic"),
        ("roc", "tp,fp,tn,fn / 9,1,9,1 / 5,0,11,5", "same positive sum"),
        (
            "aacg",
            "model,clean,pgd,train time / a,95,3,60 / b,87,45,90",
            "'train time'.*data.attacks",
        ),
        ("aacg", "model,clean,cw,pgd / a,95,60,<3 / b,87,66,~45", "'pgd'.*<3"),
        ("aacg", "model,clean,pgd / a,TBD,TBD / b,87,45", "row 1.*TBD"),
        ("aacg", "model,clean,pgd,TrainTime / a,95,3,6 / b,87,45,9", "'TrainTime'"),
        ("aacg", "model,clean,pgd,defended / a,95,3,0 / b,87,45,1", "'defended'"),
        ("aacg", "model,clean,pgd / a,95,0.035 / b,87,0.45", "'pgd'.*data.units"),
        ("aacg", "model,clean,pgd / a,95,3 / b,87,45 / Mean ± std,91,24", "Mean"),
        ("aacg", "model,attack,loss / a,none,0.2 / a,pgd,0.9", "data.value"),
        ("roc", "FPR (%),TPR / 100,1 / 20,.9 / 2,.4", "'TPR'.*data.units"),
        ("roc", "tpr,fpr / 1,1 / .2,.9 / .01,.4", "worse than chance"),
        ("roc", "score,label,count / 0.9,1,500 / 0.1,0,9", "data.count"),
        ("roc", "is_fraud,decision,score / 1,1,0.9 / 0,0,0.1 / 1,0,0.4", "data.label"),
        ("roc", "1, / 0,0.1 / 1,0.8 / 0,0.3", "row 1.*missing"),
        ("aacg", "model,clean,accuracy,pgd / a,95,94,3", "data.accuracy"),
        ("aacg", "model,clean,pgd / a,95, / b,87,45", "'a'.*'pgd'.*data.missing"),
        ("aacg", "model,clean,ASR / a,95,97 / b,87,55", "data.values"),
        ("aacg", "model,clean,pgd / a,95.2,0.03 / b,0.87,0.45", "data.units"),
        ("aacg", "model,clean,pgd / a,95,3 / b,870,45", "870 is not a rate"),
        ("aacg", "model,Natural,free / Natural,95,91 / pgd,0,33", "data.layout"),
        ("aacg", "pgd,kind,clean / 3,a,95 / 45,b,87", "data.name"),
        ("aacg", "model,attack,acc / a,none,0.9 / a,pgd,0.1 / a,pgd,0.2", "two values"),
    ],
)
def test_ambiguous_or_malformed_table_error_names_the_cause(load_table, game, text, message):
    with pytest.raises(gb.InputError, match=message):
        load_table(text, game)


@pytest.mark.parametrize(
    ("game", "text", "utility"),
    [
        ("roc", "label,score / 0,0.5 / 1,0.5", -15),  # always alarming is optimal
        ("roc", "fpr,tpr / 0,1", -5),  # the only attack has intensity 1/2, and evades
        ("aacg", "model,clean,pgd / only,0.9,0.4", F(4, 5)),
    ],
)
def test_smallest_games_are_solved(load_table, game, text, utility):
    assert gb.solve(load_table(text, game)).equilibria[0].defender.utility == utility


def test_count_and_miss_rate_columns_are_read(load_table):
    game = load_table("score,label,count / 0.9,1,3 / 0.9,0,1 / 0.1,0,9 / 0.1,1,2", count="count")
    assert (game.fpr[1], game.tpr[1], game.sizes.benign.total) == (F(1, 10), F(3, 5), 10)
    assert are_games_equal(
        load_table(
            "threshold,frr,far / 0.1,1,0 / 0.5,0.25,0.1 / 0.9,0.02,0.6", fpr="frr", fnr="far"
        ),
        INLINE_CURVE,
    )


def test_pandas_labels_are_used_and_must_agree():
    frame = pd.DataFrame(ROBUSTNESS[1:], columns=ROBUSTNESS[0]).set_index("model")
    rates = {"accuracy": frame["clean"], "robustness": frame[["pgd", "fgsm"]], "r_max": 0.2}
    assert are_games_equal(gb.AACGame(**rates), INLINE_AACG)
    with pytest.raises(gb.InputError, match="labelled"):
        gb.AACGame(**rates, models=MODELS[::-1])
    with pytest.raises(gb.InputError, match="missing labels"):
        gb.ROCGame.from_predictions(["spam", None], [1, 0], positive="spam")


def test_robustbench_directory_loads(tmp_path):
    entries = {
        "A": {
            "clean_acc": "90.00",
            "autoattack_acc": "60.00",
            "external": "55.50",
            "reported": "99",
        },
        "B": {"clean_acc": "95.00", "autoattack_acc": "0.00", "unreliable": False},
        "C": {"clean_acc": "99.00", "autoattack_acc": "90.00", "unreliable": True},
        "D": {"clean_acc": "99.00", "reported": "90.00"},
    }
    for name, entry in entries.items():
        (tmp_path / f"{name}.json").write_text(json.dumps({"name": "A paper", **entry}))
    game = gb.load(tmp_path, game="aacg")
    assert (game.models, game.robustness.tolist()) == (("A", "B"), [[F("0.555")], [0]])
    assert [note[:20] for key, note in game.notes.items() if "left out" in key] == [
        "C: marked unreliable",
        "D: no measured robus",
    ]
    assert len(gb.load(tmp_path, game="aacg", settings={"data.unreliable": True}).models) == 3
    (tmp_path / "unaggregated_results.csv").write_text(",fog,fog\n,1,2\nB,0.9,0.75\nZ,1,1\n")
    game = gb.load(tmp_path, game="aacg")
    assert (game.attacks, game.robustness.tolist()) == (("fog 1", "fog 2"), [[F("0.9"), F("0.75")]])
    assert game.notes["left out (1)"].startswith("Z: no JSON file")
