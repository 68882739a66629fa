"""Inference of column roles; verdict columns, label files and held-out tables."""

import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gambit_bridge as gb

LABELS = [0, 0, 1, 0, 0, 1, 1]
SCORES = [0.1, 0.2, 0.5, 0.4, 0.6, 0.7, 0.9]
LENGTHS = [12, 40, 95, 33, 71, 64, 120]
ALARMS = [0, 0, 0, 0, 1, 1, 1]
IDS = list("abcdefg")
# Counted by hand: benign events and attacks at or above each score.
SCORE_CURVE = [
    (Fraction(benign, 4), Fraction(attacks, 3))
    for benign, attacks in zip([4, 3, 2, 1, 1, 0, 0, 0], [3, 3, 3, 3, 2, 2, 1, 0])
]
VERDICT_CURVE = [(1, 1), (Fraction(1, 4), Fraction(2, 3)), (0, 0)]


def get_curve(game):
    return list(zip(game.fpr, game.tpr))


def encode_flags(flags, true_value, false_value):
    return [true_value if flag else false_value for flag in flags]


def load_game(source, **data):
    return gb.load(source, game="roc", settings={f"data.{k}": v for k, v in data.items()})


@pytest.fixture
def write_csv(tmp_path):
    def write_columns(columns, name="scores.csv", **options):
        pd.DataFrame(columns).to_csv(tmp_path / name, index=False, **options)
        return tmp_path / name

    return write_columns


@pytest.mark.parametrize(
    "name", ["token_count", "promptLength", "x", "prediction_time", "credit_score", "distance_km"]
)
def test_number_without_a_score_name_requires_data_score(write_csv, name):
    path = write_csv({"label": LABELS, name: SCORES})
    with pytest.raises(gb.InputError, match=r"data\.score"):
        load_game(path)
    assert get_curve(load_game(path, score=name)) == SCORE_CURVE


@pytest.mark.parametrize("label", ["label", "is_fraud", "isFraud", "true_label"])
@pytest.mark.parametrize(
    "name", ["fraud_probability", "SpamScore", "p_attack", "prob_1", "logit", "y_pred", "risk"]
)
def test_score_name_is_found_among_other_numbers(write_csv, label, name):
    columns = {label: LABELS, "amount": LENGTHS, "predicted_label": ALARMS, name: SCORES}
    assert get_curve(load_game(write_csv(columns))) == SCORE_CURVE


def test_two_score_names_are_ambiguous(write_csv):
    with pytest.raises(gb.InputError, match=r"several.*data\.score"):
        load_game(write_csv({"label": LABELS, "distance": LENGTHS, "fraud_probability": SCORES}))


def test_columns_without_names_are_read_by_content(write_csv):
    columns = {0: LABELS, 1: SCORES}
    assert get_curve(load_game(write_csv(columns, header=False))) == SCORE_CURVE
    assert get_curve(load_game(pd.DataFrame(columns))) == SCORE_CURVE


@pytest.mark.parametrize("values", [(True, False), (1, 0)])
def test_unrelated_flag_is_not_the_label(write_csv, values):
    with pytest.raises(gb.InputError, match=r"data\.label"):
        load_game(write_csv({"is_mobile": encode_flags(LABELS, *values), "score": SCORES}))
    with pytest.raises(gb.InputError, match=r"data\.label"):
        load_game(write_csv({"outcome": LABELS, "is_bot": LABELS[::-1], "score": SCORES}))


@pytest.mark.parametrize("values", [(False, True), (0, 1), (-1, 1)])
@pytest.mark.parametrize(
    "name", ["genuine", "isLegit", "ISREAL", "bona_fide", "same_person", "not_fraud", "nonspam"]
)
def test_benign_label_name_requires_data_positive(write_csv, name, values):
    columns = {name: encode_flags(LABELS, *values), "score": [-score for score in SCORES]}
    path = write_csv(columns)
    for data in ({}, {"label": name}, {"direction": "lower"}):
        with pytest.raises(gb.InputError, match=rf"set data\.positive to '{values[0]}'"):
            load_game(path, **data)
    with pytest.raises(gb.InputError, match=r"data\.direction to lower$"):
        load_game(path, positive=values[0])
    assert get_curve(load_game(path, positive=values[0], direction="lower")) == SCORE_CURVE
    with pytest.raises(gb.InputError, match="set positive"):
        gb.ROCGame.from_predictions(pd.DataFrame(columns)[name], columns["score"])


@pytest.mark.parametrize("name", ["label", "outcome", "y_valid", "not_genuine", "unsafe"])
def test_neutral_and_attack_label_names_need_no_setting(write_csv, name):
    assert get_curve(load_game(write_csv({name: LABELS, "score": SCORES}))) == SCORE_CURVE


@pytest.mark.parametrize(
    ("verdicts", "alarm"),
    [
        (encode_flags(ALARMS, "Deny", "pass"), "deny"),
        (encode_flags(ALARMS, False, True), False),
        (encode_flags(ALARMS, True, False), None),
        (encode_flags(ALARMS, -1, 1), -1),
        (["none"] * 4 + ["review", "block", "block"], ["block", "review"]),
        (["none"] * 4 + ["review", "block", "block"], "block,review"),
    ],
)
def test_verdicts_are_a_two_point_detector(write_csv, verdicts, alarm):
    columns = {"label": LABELS, "token_count": LENGTHS, "verdict": verdicts}
    for source in (write_csv(columns), pd.DataFrame(columns)):
        with pytest.raises(gb.InputError, match=r"set data\.score to 'verdict', with.*data\.alarm"):
            load_game(source)
        assert get_curve(load_game(source, score="verdict", alarm=alarm)) == VERDICT_CURVE


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"score": "verdict"}, r"set data\.alarm.*'deny'"),
        ({"alarm": "deny"}, r"requires data\.score"),
        ({"score": "verdict", "alarm": "denied"}, "'denied'.*has 'pass', 'deny'"),
        ({"score": "verdict", "alarm": "pass"}, r"worse than chance.*data\.alarm"),
        ({"score": "verdict", "alarm": "deny", "direction": "lower"}, r"data\.direction"),
        ({"score": "rule", "alarm": "hit", "missing": "drop"}, "verdict in every row"),
    ],
)
def test_invalid_verdict_settings_are_rejected(write_csv, data, message):
    verdicts, rules = encode_flags(ALARMS, "deny", "pass"), encode_flags(ALARMS, "hit", "")
    with pytest.raises(gb.InputError, match=message):
        load_game(write_csv({"label": LABELS, "verdict": verdicts, "rule": rules}), **data)


def test_alarm_is_not_a_threshold_on_numeric_scores():
    frame = pd.DataFrame({"label": [0, 1] * 10, "score": range(20)})
    with pytest.raises(gb.InputError, match=r"remove data\.alarm"):
        load_game(frame, score="score", alarm=5)


def test_verdict_policy_evaluates_with_and_without_labels(write_csv):
    frame = pd.DataFrame({"label": LABELS * 30, "verdict": encode_flags(ALARMS, "deny", "ok") * 30})
    policy = gb.fit_policy(load_game(write_csv(frame), score="verdict", alarm="deny"))
    assert get_curve(gb.evaluate(policy, frame, resamples=0).game) == VERDICT_CURVE
    assert gb.evaluate(policy, frame[["verdict"]]).holds
    assert "better_than_chance" in gb.evaluate(policy, frame.assign(verdict="ok")).broken


@given(st.permutations(range(7)), st.sampled_from([int, str]))
def test_label_file_is_joined_in_any_row_order(order, id_type):
    scores = pd.DataFrame({"item": range(7), "label": ALARMS, "score": SCORES})
    labels = pd.DataFrame({"item": map(id_type, range(7)), "label": LABELS}).iloc[order]
    assert get_curve(load_game(scores, label_file=labels, join="item")) == SCORE_CURVE


@pytest.mark.parametrize(
    ("score_ids", "label_ids", "message"),
    [
        ("abcdefg", "abcdefx", "no row for 1 of the ids in scores.csv, such as 'g'"),
        ("abcdef", "abcdefg", "no row for 1 of the ids in key.csv, such as 'g'"),
        ("abcdefa", "abcdef", "'a' is repeated in scores.csv, in rows 1 and 7"),
        ("abcdef", "abcdefb", "'b' is repeated in key.csv, in rows 2 and 7"),
        ("abcdef ", "abcdef ", "row 7 has no id"),
    ],
)
def test_unmatched_and_repeated_ids_are_rejected(write_csv, score_ids, label_ids, message):
    scores = write_csv({"id": list(score_ids), "score": SCORES[: len(score_ids)]})
    labels = write_csv({"id": list(label_ids), "label": LABELS[: len(label_ids)]}, "key.csv")
    with pytest.raises(gb.InputError, match=rf"data\.join.*{message}"):
        load_game(scores, label_file=labels, join="id")


def test_where_applies_to_either_joined_table(write_csv):
    ids, models = [*IDS, "h"], ["new"] * 8 + ["old"] * 8
    scores = write_csv({"id": ids * 2, "model": models, "score": [*SCORES, 0] + [0] * 8})
    splits = ["test"] * 7 + ["train"]
    labels = write_csv({"id": ids, "split": splits, "label": [*LABELS, 1]}, "key.csv")
    data = {"label_file": labels, "join": "id"}
    with pytest.raises(gb.InputError, match=r"data\.where\.split"):
        load_game(scores, **data, where={"model": "new"})
    game = load_game(scores, **data, where={"model": "new", "split": "test"})
    assert get_curve(game) == SCORE_CURVE


def test_label_file_is_a_protected_per_file_input(write_csv, tmp_path, cli):
    scores = write_csv({"id": IDS, "score": SCORES})
    labels = write_csv({"id": IDS[::-1], "answer": LABELS[::-1]}, "key.csv")
    for data in ({"label_file": labels}, {"join": "id"}):
        with pytest.raises(gb.InputError, match=r"requires data\.(join|label_file)"):
            load_game(scores, **data)
    game_file = tmp_path / "game.toml"
    game_file.write_text(
        'game = "roc"\n[data]\nfile = "scores.csv"\nlabel_file = "key.csv"\njoin = "id"'
    )
    assert "is an input" in cli("solve", game_file, "-o", labels, status=2).output
    policy = gb.fit_policy(gb.load(game_file))
    assert policy.fitted["reading"]["settings"] == {"data.join": "id"}
    labelled = pd.DataFrame({"label": LABELS, "score": SCORES})
    for source, settings in ((scores, {"data.label_file": labels}), (labelled, {})):
        evaluation = gb.evaluate(policy, source, settings=settings, resamples=0)
        assert get_curve(evaluation.game) == SCORE_CURVE


def test_policys_where_applies_only_if_the_table_has_the_column():
    held_out = pd.DataFrame({"label": LABELS, "score": SCORES, "site": "eu"})
    mixed = pd.concat([held_out, held_out.assign(site="us", score=0)], ignore_index=True)
    policy = gb.fit_policy(load_game(mixed.assign(split="a"), where={"split": "a", "site": "eu"}))
    for source in (mixed, held_out, held_out.drop(columns="site")):
        assert get_curve(gb.evaluate(policy, source, resamples=0).game) == SCORE_CURVE
    assert gb.evaluate(policy, held_out[["score"]]).holds
    with pytest.raises(gb.InputError, match="no column 'split'"):
        gb.evaluate(policy, held_out, settings={"data.where.split": "a"})
    with pytest.raises(gb.InputError, match="no row with 'eu'"):
        gb.evaluate(policy, held_out.assign(site="us"))


def test_model_policys_where_does_not_require_the_column():
    table = pd.DataFrame({"model": ["a", "b"], "clean": [0.9, 0.8], "pgd": [0.0, 0.5]})
    settings = {"data.where.dataset": "cifar", "r_max": 0.5}
    game = gb.load(table.assign(dataset="cifar"), game="aacg", settings=settings)
    policy = gb.fit_policy(game)
    evaluation = gb.evaluate(policy, table, resamples=0)
    assert evaluation.policy.defender_utility == pytest.approx((0.8 + 0.5) / 2)
    assert "On held-out data" in gb.report(game, held_out=table.assign(pgd=[0, 0.51]), resamples=0)


def test_stored_policy_keeps_the_columns_that_its_notes_record(tmp_path):
    frame = pd.DataFrame({"genuine": map(bool, LABELS), "x": SCORES})
    document = gb.fit_policy(load_game(frame, score="x", positive=True)).to_dict()
    document["fitted"]["reading"]["settings"] = {}  # version 0.3.0 inferred both settings
    (path := tmp_path / "policy.json").write_text(json.dumps(document))
    renamed = pd.DataFrame({"label": LABELS, "score": SCORES})
    for source in (frame, frame.astype({"genuine": int}), renamed):
        assert get_curve(gb.evaluate(path, source, resamples=0).game) == SCORE_CURVE
    assert gb.evaluate(path, frame[["x"]].assign(site="eu")).holds


@pytest.mark.parametrize("argument", ["y_score", "sample_weight", "amount", "attack"])
def test_from_predictions_rejects_different_indexes(argument):
    arguments = {"y_true": pd.Series(LABELS), "y_score": SCORES, argument: pd.Series(SCORES)[::-1]}
    with pytest.raises(gb.InputError, match=f"y_true and {argument} have different pandas indexes"):
        gb.ROCGame.from_predictions(**arguments)


def test_other_functions_reject_different_indexes():
    labels, scores = pd.Series(LABELS)[::-1], pd.Series(SCORES)[::-1]
    game = gb.ROCGame.from_predictions(labels, scores)
    assert get_curve(game) == SCORE_CURVE
    policy, rates, matrix = gb.fit_policy(game), pd.Series([1, 0.5]), pd.DataFrame(np.eye(2))
    for call in (
        lambda: policy.decide(scores, keys=pd.Series(IDS), secret="s"),
        lambda: policy.audit(scores, keys=pd.Series(IDS), secret="s"),
        lambda: gb.ROCGame(fpr=rates, tpr=rates[::-1]),
        lambda: gb.ROCGame(fpr=rates, tpr=rates, attacker={"reward": rates[::-1]}),
        lambda: gb.AACGame(accuracy=rates, robustness=matrix[::-1]),
        lambda: gb.BimatrixGame(defender=matrix, attacker=matrix[::-1]),
    ):
        with pytest.raises(gb.InputError, match="different pandas indexes"):
            call()


@pytest.mark.parametrize(
    "name", ["mse", "recon_error", "perplexity", "cos_sim", "anomaly", "credit_risk_score"]
)
def test_detection_metric_is_the_score_unless_verdicts_compete(write_csv, name):
    columns = {"label": LABELS, name: SCORES}
    assert get_curve(load_game(write_csv(columns))) == SCORE_CURVE
    columns["guard"] = encode_flags(ALARMS, "deny", "allow")  # a threshold on SCORES
    assert get_curve(load_game(write_csv(columns))) == SCORE_CURVE
    with pytest.raises(gb.InputError, match=r"data\.score to 'guard'"):
        load_game(write_csv(columns | {name: LENGTHS}))


@pytest.mark.parametrize("name", ["top_p", "max_output", "profit_margin", "distance", "year"])
def test_ambiguous_number_does_not_override_verdicts(write_csv, name):
    verdicts = encode_flags(ALARMS, "deny", "allow")
    path = write_csv({"label": LABELS, name: LENGTHS, "verdict": verdicts})
    with pytest.raises(gb.InputError, match=rf"data\.score to '{name}'.*data\.score to 'verdict'"):
        load_game(path)
    assert get_curve(load_game(path, score="verdict", alarm="deny")) == VERDICT_CURVE


@pytest.mark.parametrize("name", ["target_speaker", "isTargetTrial"])
def test_target_speaker_flag_requires_data_positive(write_csv, name):
    with pytest.raises(gb.InputError, match=r"data\.positive to '0'"):
        load_game(write_csv({name: LABELS, "score": SCORES}))


@pytest.mark.parametrize("name", ["ytest", "is_member", "ai_generated", "infected"])
def test_class_name_is_the_label_of_a_two_column_table(write_csv, name):
    assert get_curve(load_game(write_csv({name: LABELS, "score": SCORES}))) == SCORE_CURVE


@pytest.mark.parametrize(
    "document",
    [
        {"model": "demo", "config": {"seed": 1}, "y_true": LABELS, "y_score": SCORES},
        pd.DataFrame({"label": LABELS, "score": SCORES}).to_dict(orient="split"),
        pd.DataFrame({"label": LABELS, "score": SCORES}).to_dict(orient="split", index=False),
    ],
)
def test_json_columns_with_metadata_and_split_orientation(tmp_path, document):
    path = tmp_path / "scores.json"
    path.write_text(json.dumps(document))
    assert get_curve(load_game(path)) == SCORE_CURVE


def test_space_before_the_comma_is_not_the_delimiter(write_csv):
    path = write_csv({"id": IDS, "score": SCORES})
    label_path = write_csv({"id": [f"{name} " for name in IDS], "label": LABELS}, "key.csv")
    assert get_curve(load_game(path, label_file=str(label_path), join="id")) == SCORE_CURVE


@pytest.mark.parametrize("cell", ["#DIV/0!", "about 0.1"])
def test_malformed_first_score_does_not_make_its_row_the_header(write_csv, cell):
    labels = list(map(bool, LABELS))
    path = write_csv({"id": IDS, "label": labels, "score": [cell, *SCORES[1:]]})
    with pytest.raises(gb.InputError, match=r"row 1.*column 'score'"):
        load_game(path)
