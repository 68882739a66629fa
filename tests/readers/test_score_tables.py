"""Ambiguous tables of scores or rates, and the curves that their error hints give."""

import re
from fractions import Fraction as F
from itertools import product

import pandas as pd
import pytest

import gambit_bridge as gb

LABELS, SCORES = [0, 0, 1, 0, 0, 1, 1], [0.1, 0.2, 0.5, 0.4, 0.6, 0.7, 0.9]
ALARMS = [0, 0, 0, 0, 1, 1, 1]  # score >= 0.6
SCORES_CURVE = [
    (F(x, 4), F(y, 3)) for x, y in zip([4, 3, 2, 1, 1, 0, 0, 0], [3, 3, 3, 3, 2, 2, 1, 0])
]
FPR, TPR = [1, 0.2, 0], [1, 0.8, 0]
RATES_CURVE = [(1, 1), (F(1, 5), F(4, 5)), (0, 0)]
HINT = re.compile(
    r"(?:set|and) (data\.[\w.]+) to (?:(lower|drop)\b|[^';.]*((?:'[^']*'(?:, (?='))?)+))"
)


@pytest.fixture(params=[(",", str), (";", str.upper)], ids=["plain", "other"])
def read_curve(request, tmp_path):
    separator, convert_case = request.param

    def load_columns(columns, settings=None):
        rows = [map(convert_case, columns), *(map(str, row) for row in zip(*columns.values()))]
        (tmp_path / "t.csv").write_text("\n".join(map(separator.join, rows)))
        game = gb.load(tmp_path / "t.csv", game="roc", settings=settings)
        return list(zip(game.fpr, game.tpr))

    return load_columns


def follow_curve_hints(read_curve, columns, settings):
    """Return the curves that result from trying every value that the error hints suggest."""
    try:
        return [read_curve(columns, settings)]
    except gb.InputError as error:
        message = str(error)
    hints = {
        setting: [word] if word else re.findall("'([^']*)'", quoted)
        for setting, word, quoted in HINT.findall(message)
    }
    candidates = [settings | dict(zip(hints, values)) for values in product(*hints.values())]
    assert not hints or settings not in candidates, f"the hint repeats what was refused: {message}"
    return [
        curve
        for candidate in candidates
        if hints
        for curve in follow_curve_hints(read_curve, columns, candidate)
    ]


def encode_flags(flags, attack="spam", benign="ham"):
    return [attack if flag else benign for flag in flags]


@pytest.mark.parametrize(
    "columns",
    [
        {"betrug": LABELS, "predicted": ALARMS, "score": SCORES},
        {"betrug": LABELS, "is_anomaly": ALARMS, "fold": [1, 2, 1, 2, 1, 2, 1], "score": SCORES},
        {"betrug": LABELS, "yPred": [1, 0, 1, 0, 0, 1, 0], "user_id": range(7), "risk": SCORES},
        {"label": LABELS, "y_pred": ALARMS, "lof": SCORES},
        {"label": LABELS, "score": [-s for s in SCORES]},
        {"label": [*LABELS, 1], "score": [*SCORES, "NA"]},
        {"label": [*LABELS, 1], "score": [*SCORES, 0], "n": [1] * 7 + [0]},
        {"label": [*LABELS, 1], "score": [*SCORES, 0], "sample_weight": [2] * 7 + [0]},
    ],
)
def test_every_hint_for_scores_gives_the_expected_curve(read_curve, columns):
    with pytest.raises(gb.InputError):
        read_curve(columns)
    assert set(map(tuple, follow_curve_hints(read_curve, columns, {}))) == {tuple(SCORES_CURVE)}


@pytest.mark.parametrize(
    "columns",
    [
        {"fpr": TPR, "tpr": FPR},
        {"cut": [0, 0.5, 1], "fpr": FPR, "precision": [1, 0.9, 0.5], "caught": TPR},
    ],
)
def test_every_hint_for_rates_gives_the_expected_curve(read_curve, columns):
    with pytest.raises(gb.InputError, match=r"^(?!.*data\.direction)"):
        read_curve(columns)
    assert set(map(tuple, follow_curve_hints(read_curve, columns, {}))) == {tuple(RATES_CURVE)}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        *(
            ({"anomaly_score": SCORES, name: [1, 0, 0, 0, 1, 1, 1]}, "no label.*prediction")
            for name in ("predicted_anomaly", "y_pred", "yhat", "PredLabel", "is_flagged", "alert")
        ),
        ({"score": SCORES, "prediction": encode_flags(ALARMS)}, "no label.*prediction"),
        ({"score": SCORES, "is_anomaly": ALARMS}, "thresholded score.*data.label"),
        ({"lof": SCORES, "outlier": encode_flags(ALARMS, -1, 1)}, "thresholded score"),
        ({"id": range(7), "score": SCORES, "verdict": encode_flags(ALARMS)}, "thresholded score"),
        (
            {"threshold": [1, 2, 3], "precision": [0.5, 0.8, 1], "recall": [1, 0.7, 0.2]},
            "precision and",
        ),
        ({"cutoff": [0, 0.5, 1], "fpr": FPR, "f1": [1, 0.7, 0]}, "save it with both rates"),
        ({"fpr": [*FPR, 1, 0.1, 0], "tpr": [*TPR, 1, 0.6, 0]}, "more than once"),
    ],
)
def test_table_without_labels_or_rates_is_rejected_under_every_hint(read_curve, columns, message):
    with pytest.raises(gb.InputError, match=message):
        read_curve(columns)
    assert not follow_curve_hints(read_curve, columns, {})


def test_data_positive_does_not_make_a_prediction_the_label(read_curve):
    columns = {"score": SCORES, "predicted": encode_flags(ALARMS)}
    with pytest.raises(gb.InputError, match="no label"):
        read_curve(columns, {"data.positive": "spam"})
    assert (
        read_curve(columns | {"kind": encode_flags(LABELS)}, {"data.positive": "spam"})
        == SCORES_CURVE
    )


def test_perfect_detectors_and_label_flags_load(read_curve):
    assert read_curve({"score": SCORES, "is_anomaly": LABELS}) == SCORES_CURVE
    assert (0, 1) in read_curve({"score": SCORES, "label": ALARMS})
    assert (0, 1) in read_curve(
        {"score": SCORES, "is_anomaly": ALARMS}, {"data.label": "is_anomaly"}
    )


@pytest.mark.parametrize("other", [([1, 0.4, 0], [1, 0.9, 0]), ([1, 0.4, 0], [1, 0.5, 0])])
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(
    ("name", "values"), [("method", "ab"), ("fold", "12"), ("Verfahren", "ab")]
)
def test_stacked_curves_error_names_the_grouping_column(read_curve, name, values, is_sorted, other):
    rows = list(zip(FPR + other[0], TPR + other[1], [0.8] * 3 + [0.7] * 3, sorted(values * 3)))
    columns = dict(zip(["fpr", "tpr", "auc", name], zip(*(sorted(rows) if is_sorted else rows))))
    if values.isdigit():
        del columns["auc"]
    with pytest.raises(gb.InputError, match=f"(?i)several curves.*data.where.{name} "):
        read_curve(columns)
    assert RATES_CURVE in follow_curve_hints(read_curve, columns, {})


def test_stacked_counts_error_names_every_grouping_column(read_curve):
    runs = [("a", 1, 8, 10), ("a", 2, 7, 10), ("b", 1, 5, 20), ("b", 2, 9, 10)]
    rows = [
        (model, seed, tp, size - tp, fp, 10 - fp)
        for model, seed, detected, size in runs
        for tp, fp in [(size, 10), (detected, 1 + seed), (0, 0)]
    ]
    columns = dict(zip(["model", "seed", "tp", "fn", "fp", "tn"], zip(*rows)))
    with pytest.raises(gb.InputError, match=r"(?i)where\.model .*where\.seed "):
        read_curve(columns)
    assert read_curve(columns, {"data.where": {"model": "a", "seed": 1}}) == RATES_CURVE


def test_annotation_columns_do_not_split_a_curve(read_curve):
    fpr, tpr = zip(*((float(x), float(y)) for x, y in SCORES_CURVE))
    annotations = {"zone": "llllhhhh", "on_hull": "ynnynyny", "model": "m" * 8}
    assert len(read_curve({"fpr": fpr, "tpr": tpr, **annotations})) == 8


def test_several_runs_are_rejected_but_folds_are_pooled(read_curve):
    columns = {"label": LABELS * 2, "score": SCORES + [s + 1 for s in SCORES]}
    runs = [1] * 7 + [2] * 7
    with pytest.raises(gb.InputError, match=r"(?i)data\.where\.run_id "):
        read_curve(columns | {"run_id": runs})
    assert follow_curve_hints(read_curve, columns | {"run_id": runs}, {}) == [SCORES_CURVE] * 2
    pooled = read_curve(columns)
    assert read_curve(columns | {"fold": runs}) == pooled
    assert read_curve(columns | {"run": runs}, {"data.where.run": [1, 2]}) == pooled
    assert read_curve(columns | {"model": encode_flags(LABELS * 2, "gpt", "human")}) == pooled


def test_rocr_cut_column_is_read_as_thresholds(tmp_path):
    (tmp_path / "t.csv").write_text('"","cut","fpr","tpr"\n"1",Inf,0,0\n"2",0.5,0.2,0.8\n')
    assert gb.load(tmp_path / "t.csv", game="roc").thresholds.tolist() == [0.5, float("inf")]


PREDICTED, CONFIDENCE = [0, 0, 1, 0, 1, 1, 1], [0.9, 0.8, 0.5, 0.6, 0.6, 0.7, 0.9]  # of SCORES


@pytest.mark.parametrize(
    "columns",
    [
        {"y_true": LABELS, "y_pred": PREDICTED, "score": CONFIDENCE},
        {"label": LABELS, "prediction_label": PREDICTED, "prediction_score": CONFIDENCE},
        {"label": LABELS, "prediction": PREDICTED, "confidence": [100 * c for c in CONFIDENCE]},
        {
            "label": LABELS,
            "pred": encode_flags(PREDICTED, "LABEL_1", "LABEL_0"),
            "score": CONFIDENCE,
        },
        {"label": LABELS, "pred": encode_flags(PREDICTED, True, False), "score": CONFIDENCE},
        {"nr": range(1, 8), "label": LABELS, "pred": PREDICTED, "p": CONFIDENCE},
    ],
)
def test_predicted_class_confidence_is_always_converted(read_curve, columns):
    for settings in ({}, {"data.direction": "lower"}):
        with pytest.raises(gb.InputError, match=r"^(?!.*(direction|several))"):
            read_curve(columns, settings)
    assert follow_curve_hints(read_curve, columns, {}) == [SCORES_CURVE]


def test_weka_predictions_give_the_expected_curve(read_curve):
    labels, predicted = (encode_flags(flags, "2:spam", "1:ham") for flags in (LABELS, PREDICTED))
    columns = {"inst#": range(1, 8), "actual": labels, "predicted": predicted}
    curves = follow_curve_hints(
        read_curve, columns | {"prediction": CONFIDENCE}, {"data.positive": "2:spam"}
    )
    assert curves == [SCORES_CURVE]


def test_prediction_named_label_requires_a_setting(read_curve):
    columns = {"is_spam": LABELS, "label": PREDICTED, "score": CONFIDENCE}
    with pytest.raises(gb.InputError, match=r"data\.prediction and the true ones in data\.label"):
        read_curve(columns)
    assert follow_curve_hints(read_curve, columns, {"data.label": "is_spam"}) == [SCORES_CURVE]


def test_confidence_is_converted_when_no_attack_is_predicted(read_curve):
    columns = {"label": LABELS, "pred": [0] * 7, "score": [1 - s / 2 for s in SCORES]}
    assert follow_curve_hints(read_curve, columns, {}) == [SCORES_CURVE]


def test_confidence_is_converted_in_a_file_per_class(tmp_path):
    (tmp_path / "bad.csv").write_text("pred,score\n1,.5\n1,.7\n1,.9\n")
    (tmp_path / "good.csv").write_text("pred,score\n0,.9\n0,.8\n0,.6\n1,.61\n0,.6\n")
    settings = {"data.negative_file": str(tmp_path / "good.csv")}
    with pytest.raises(gb.InputError, match=r"data\.prediction"):
        gb.load(tmp_path / "bad.csv", game="roc", settings=settings)
    game = gb.load(
        tmp_path / "bad.csv", game="roc", settings=settings | {"data.prediction": "pred"}
    )
    assert game.thresholds[:-1].tolist() == [0.1, 0.2, 0.4, 0.5, 0.61, 0.7, 0.9]


@pytest.mark.parametrize(
    "columns",
    [
        {"label": LABELS, "pred": PREDICTED, "confidence": [0.8, 0.6, 0, 0.2, 0.2, 0.4, 0.8]},
        {"label": LABELS, "pred": encode_flags(PREDICTED), "score": CONFIDENCE},
    ],
)
def test_confidence_that_cannot_be_converted_gives_no_curve(read_curve, columns):
    assert not follow_curve_hints(read_curve, columns, {})


def test_scores_with_a_prediction_column_are_not_converted(read_curve):
    high = [0.5 + s / 2 for s in SCORES]
    assert read_curve({"label": LABELS, "pred": ALARMS, "score": high}) == SCORES_CURVE
    other = {"label": LABELS, "pred": [1, 0, 1, 0, 0, 1, 0], "score": high}
    assert read_curve(other, {"data.prediction": False}) == SCORES_CURVE
    with pytest.raises(gb.InputError, match=r"no column 'pred'.*data\.prediction = false"):
        read_curve({"label": LABELS, "score": SCORES}, {"data.prediction": "pred"})


@pytest.mark.parametrize(
    ("name", "train", "test"),
    [
        ("split", "train", "test"),
        ("fold", "Training", "Validation"),
        ("subset", "train", "2024"),
        ("is_train", True, False),
        ("is_test", 0, 1),
    ],
)
def test_training_rows_are_not_pooled_with_held_out_ones(read_curve, name, train, test):
    columns = {
        "label": [0, 0, *LABELS],
        "score": [0, 0.05, *SCORES],
        name: [train] * 2 + [test] * 7,
    }
    assert follow_curve_hints(read_curve, columns, {}) == [SCORES_CURVE]
    pooled = read_curve(columns, {f"data.where.{name}": [train, test]})
    assert len(pooled) == 10
    assert (
        read_curve({"label": columns["label"], "score": columns["score"], "split": [0, 1, 2] * 3})
        == pooled
    )


@pytest.mark.parametrize("names", [("FAR", "FRR"), ("bpcer", "apcer"), ("FNMR (%)", "FMR (%)")])
def test_ambiguous_error_rate_names_require_data_fpr(read_curve, names):
    scale = 100 if "%" in names[0] else 1
    rates = [scale, scale / 5, 0], [0, scale / 5, scale]
    columns = {"Threshold": [0, 0.5, 1], **dict(zip(names, rates))}
    with pytest.raises(gb.InputError, match=r"^t\.csv: which of .* is the false-positive rate"):
        read_curve(columns)
    assert read_curve(columns, {"data.fpr": names[0], "data.fnr": names[1]}) == RATES_CURVE


@pytest.mark.parametrize("index", [None, "label"])
@pytest.mark.parametrize("label_type", [int, bool, float])
def test_parquet_file_of_numbers_gives_its_curve(tmp_path, label_type, index):
    frame = pd.DataFrame({"label": map(label_type, LABELS), "score": SCORES})
    (frame.set_index(index) if index else frame).to_parquet(tmp_path / "t.pq", row_group_size=3)
    game = gb.load(tmp_path / "t.pq", game="roc")
    assert list(zip(game.fpr, game.tpr)) == SCORES_CURVE
