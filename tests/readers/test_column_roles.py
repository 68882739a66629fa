"""Tables for one model, TextAttack logs, and columns whose role is ambiguous."""

import csv
from fractions import Fraction as F

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_hints import follow_hints, parse_hints

import gambit_bridge as gb

ONE_MODEL = (("the model",), [93], [[81, 66]])
TWO_MODELS = (("a", "b"), [94, 86], [[0], [50]])
BY_STRENGTH = (
    "{},{},accuracy,macro_f1 / blur,0,93,92 / blur,30,81,80 / mask,0,93,92 / mask,30,66,65"
)


def get_percentages(game):
    return game.models, list(100 * game.accuracy), (100 * game.robustness).tolist()


@pytest.fixture
def load_table(tmp_path):
    def load(text, **settings):
        (tmp_path / "t.csv").write_text(text.replace(" / ", "\n"))
        data_settings = {f"data.{name}": value for name, value in settings.items()}
        return gb.load(tmp_path / "t.csv", game="aacg", settings=data_settings)

    return load


@pytest.mark.parametrize(
    "text",
    [
        "clean,blur,mask / 93,81,66",
        "blur,mask,clean / 81,66,93",
        "status,clean,blur,mask / ok,93,81,66",
        "attack,accuracy / clean,93 / blur,81 / mask,66",
        "attack,accuracy,macro_f1 / clean,93,92 / blur,81,80 / mask,66,65",
        "condition,accuracy,loss / clean,93,.1 / blur,81,2 / mask,66,3",
        "attack,clean_acc,adv_acc / blur,93,81 / mask,93,66",
        "attack,accuracy,status / none,93,ok / blur,81,fail / mask,66,fail",
        "attack,accuracy,grade / none,93,good / blur,81,poor / mask,66,poor",
        "attack,severity,acc / blur,0,93 / blur,3,81 / mask,0,93 / mask,3,66",
    ],
)
def test_single_model_needs_no_model_column(load_table, text):
    game = load_table(text)
    assert (get_percentages(game), game.attacks) == (ONE_MODEL, ("blur", "mask"))
    assert game.notes["columns"].startswith("one model;")


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        *(
            (BY_STRENGTH.format(attack, strength), {}, ONE_MODEL)
            for attack in ("strategy", "Method", "type")
            for strength in ("level_pct", "Noise level (%)", "eps")
        ),
        ("strategy,clean_acc,adv_acc / blur,93,81 / mask,93,66", {}, ONE_MODEL),
        ("strategy,accuracy / blur,81 / mask,66", {"accuracy": 93}, ONE_MODEL),
        ("method,clean_acc,adv_acc / FGSM,93,81 / PGD,92,66", {"accuracy": 93}, ONE_MODEL),
        ("eps,blur,mask / 0,93,93 / 8,81,66", {}, ONE_MODEL),
        ("attack,clean,robust / blur,93,81 / mask,93,66", {}, ONE_MODEL),
        ("attack,before,after / blur,93,81 / mask,93,66", {"accuracy": "before"}, ONE_MODEL),
        (
            "Attack,Library,a,b / clean,x,94% (3ms),86% (3ms) / pgd,x,0% (9ms),50% (9ms)",
            {},
            TWO_MODELS,
        ),
        ("Library,Attack,a,b / x,clean,94,86 / y,pgd,0,50", {}, TWO_MODELS),
        ("eps,a,b / 0,94,86 / 8,0,50", {}, TWO_MODELS),
        (
            "model,kind,eps,acc / a,x,0,94 / a,x,8,0 / a,y,0,94 / a,y,8,9",
            {},
            (("a",), [94], [[0, 9]]),
        ),
        ("model,kind,clean,adv_acc / a,x,94,0 / a,y,94,9", {}, (("a",), [94], [[0, 9]])),
    ],
)
def test_first_hint_names_layout_and_all_hints_give_the_same_game(
    load_table, text, settings, expected
):
    with pytest.raises(gb.InputError, match=r"^[^;]*; set data\.layout to"):
        load_table(text, **settings)
    for game in follow_hints(load_table, text, **settings):
        assert get_percentages(game) == expected


def test_attacker_may_choose_strength_of_single_model(load_table):
    game = load_table(BY_STRENGTH.format("strategy", "level"), attack="strategy,level")
    assert (get_percentages(game), game.attacks) == (ONE_MODEL, ("blur 30", "mask 30"))


@pytest.mark.parametrize(
    "text",
    [
        "kind,attack,acc / a,none,94 / a,pgd,0 / b,none,86 / b,pgd,50",
        "method,eps,acc / a,0,94 / a,8,0 / b,0,86 / b,8,50",
        "model,attack,acc,grade / a,none,94,good / a,pgd,0,poor / b,none,86,good / b,pgd,50,good",
        "grade,model,clean,pgd / poor,a,94,0 / good,b,86,50",
        "attack,kind,acc / none,a,94 / pgd,a,0 / none,b,86 / pgd,b,50",
        "attack,a,b,time (s) / clean,94,86,1 / pgd,0,50,20",
    ],
)
def test_other_columns_do_not_name_models(load_table, text):
    assert get_percentages(follow_hints(load_table, text)[0]) == TWO_MODELS


@pytest.mark.parametrize(
    "text", ["fgsm,pgd,clean / 40,0,94 / 60,50,86", "clean,pgd,status / 94,0,fail / 86,50,ok"]
)
def test_several_models_without_names_are_rejected(load_table, text):
    with pytest.raises(gb.InputError, match=r"data\.name") as error:
        load_table(text)
    assert not parse_hints(str(error.value))


@pytest.mark.parametrize(
    ("header", "success", "failure"), [("status", "success", "fail"), ("x", "flipped", "held")]
)
def test_per_sample_table_of_a_single_model_loads(load_table, header, success, failure):
    rows = [f"0,0,1,{success}"] * 11 + [f"1,1,1,{failure}"] * 6 + [f"1,0,0,{success}"] * 3
    game = load_table(" / ".join([f"label,clean_pred,adv_pred,{header}", *rows]))
    assert (get_percentages(game), game.test_size) == ((("the model",), [85], [[30]]), 20)


def test_outcome_column_is_rejected_as_model_name(load_table):
    with pytest.raises(gb.InputError, match="outcome or class, not a model"):
        load_table("label,clean_pred,adv_pred,status / 0,0,1,success / 1,1,1,fail", name="status")


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("a,pgd,1,0 / a,pgd,1,1 / b,pgd,0,0 / b,pgd,1,1", (("a", "b"), [100, 50], [[50], [50]])),
        ("a,pgd,1,0 / a,pgd,1,1 / a,pgd,0,0 / b,pgd,1,1", (("the model",), [75], [[50]])),
    ],
)
def test_samples_are_not_pooled_over_an_unknown_column(load_table, rows, expected):
    text = f"group,attack,clean_correct,correct / {rows}"
    with pytest.raises(gb.InputError, match="'group' is ambiguous"):
        load_table(text)
    assert [get_percentages(game) for game in follow_hints(load_table, text)] == [expected]


@given(
    result_types=st.lists(st.sampled_from(["Successful", "Failed", "Skipped"]), min_size=1),
    text=st.sampled_from(["none", "3", 'a "[[fine]]" film, I think', "a; b | c", "one\ntwo"]),
    sort_columns=st.booleans(),
)
def test_textattack_log_gives_textattack_accuracies(
    tmp_path_factory, result_types, text, sort_columns
):
    frame = pd.DataFrame(
        {
            "original_text": text,
            "perturbed_text": text,
            "original_score": 0.25,
            "perturbed_score": 0.75,
            "original_output": [float(result != "Skipped") for result in result_types],
            "perturbed_output": [float(result == "Failed") for result in result_types],
            "ground_truth_output": 1.0,
            "num_queries": 12,
            "result_type": result_types,
        }
    )
    path = tmp_path_factory.mktemp("textattack") / "log.csv"
    frame = frame.sort_index(axis=1) if sort_columns else frame
    frame.to_csv(path, quoting=csv.QUOTE_NONNUMERIC, index=False)
    game, sample_count = gb.load(path, game="aacg"), len(result_types)
    assert list(game.accuracy) == [1 - F(result_types.count("Skipped"), sample_count)]
    assert game.robustness.tolist() == [[F(result_types.count("Failed"), sample_count)]]


def test_concatenated_textattack_logs_load_as_one_game(load_table):
    game = load_table(
        "original_text,result_type,model,recipe / s,Failed,a,bae / t,Skipped,a,bae / "
        "s,Successful,a,pwws / t,Skipped,a,pwws / s,Failed,b,bae / t,Failed,b,bae / "
        "s,Successful,b,pwws / t,Failed,b,pwws"
    )
    assert get_percentages(game) == (("a", "b"), [50, 100], [[50, 0], [100, 50]])


def test_textattack_maximized_result_is_rejected(load_table):
    with pytest.raises(gb.InputError, match=r"row 2.*Maximized"):
        load_table("original_text,result_type / s,Failed / t,Maximized / u,Failed")


@pytest.mark.parametrize(
    ("header", "fooled", "robust", "misclassified"),
    [
        ("label,clean_pred,perturbed_pred,status", "1,1,0,success", "0,0,0,fail", "1,0,0,fail"),
        ("label,pred_before,pred_after", "1,1,0", "0,0,0", "1,0,0"),
        ("label,clean_pred,success", "1,1,1", "0,0,0", "1,0,0"),
        ("clean_correct,adv_correct", "True,False", "True,True", "False,False"),
        ("result,queries", "Succeeded,5", "Failed,9", "skip,1"),
        ("result_type,n", "SuccessfulAttackResult,5", "FailedAttackResult,9", "Skipped,1"),
    ],
)
def test_misclassified_sample_is_not_robust(load_table, header, fooled, robust, misclassified):
    game = load_table(" / ".join([header, *[fooled] * 5, *[robust] * 3, *[misclassified] * 2]))
    assert get_percentages(game) == (("the model",), [80], [[30]])


@pytest.mark.parametrize("strength", ["sigma", "Noise", "perturbation_rate"])
def test_unknown_strength_column_gives_clean_accuracy(load_table, strength):
    text = f"attack,{strength},accuracy / blur,0,93 / blur,30,81 / mask,0,93 / mask,30,66"
    games = follow_hints(load_table, text, **{f"where.{strength}": 30})
    assert [get_percentages(game) for game in games] == [ONE_MODEL]


def test_metric_column_is_not_a_model(load_table):
    text = "condition,accuracy,kappa / clean,93,90 / blur,81,80 / mask,66,60"
    assert get_percentages(load_table(text)) == ONE_MODEL


@pytest.mark.parametrize("strengths", ["15,30", "low,high", "eps=2,eps=4"])
def test_attack_rows_with_strength_columns_are_not_models(load_table, strengths):
    text = f"strategy,clean,{strengths} / blur,93,87,81 / mask,93,80,66"
    with pytest.raises(gb.InputError, match=r"set data\.layout to long"):
        load_table(text)
    games = follow_hints(load_table, text, layout="long", value=strengths.split(",")[1])
    assert [get_percentages(game) for game in games] == [ONE_MODEL] * len(games)


@pytest.mark.parametrize(
    ("text", "name", "notes"),
    [
        ("paper,model,clean,pgd / x,a,94,0 / y,b,86,50", "paper", {}),
        ("status,model,clean,pgd / ok,a,94,0 / ok,b,86,50", "status,model", {}),
        ("variant,clean_acc,adv_acc / a,90,10 / b,90,50", "variant", {}),
        (
            "family,model,attack,accuracy / x,a,clean,94 / x,a,pgd,0 / y,b,clean,86 / y,b,pgd,50",
            "family,model",
            {"columns": "name model; accuracy clean", "layout": "long, with rates in accuracy"},
        ),
    ],
)
def test_policy_of_0_3_0_evaluates_on_its_table(load_table, tmp_path, text, name, notes):
    """Version 0.3.0 inferred the columns in `name`, and stored only `notes` about them."""
    policy = gb.fit_policy(load_table(text, name=name).replace({"r_max": 0.5}))
    policy.fitted["reading"]["settings"].pop("data.name")
    policy.fitted["data"].update(notes)
    assert gb.evaluate(policy, tmp_path / "t.csv", resamples=0).holds
