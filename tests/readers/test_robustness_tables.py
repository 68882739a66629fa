"""Robustness tables in published layouts. Unless a test says otherwise, all hold one game."""

from fractions import Fraction as F

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_hints import follow_hints, parse_hints

import gambit_bridge as gb

EXPECTED = (
    [F("0.94"), F("0.86")],
    [0, F("0.5")],
)  # each model's accuracy, and its worst robustness


def get_rates(game):
    return list(game.accuracy), list(game.robustness.min(axis=1))


@pytest.fixture(params=["as typed", "semicolons in capitals"])
def load_table(request, tmp_path):
    def load_text(text, **settings):
        text = text.replace(" / ", "\n")
        if request.param == "as typed" or text.startswith("{"):
            (tmp_path / "t.csv").write_text(text, "utf-8")
        else:
            (tmp_path / "t.csv").write_text(text.replace(",", ";").upper(), "utf-16")
        data_settings = {f"data.{name}": value for name, value in settings.items()}
        return gb.load(tmp_path / "t.csv", game="aacg", settings=data_settings)

    return load_text


@pytest.mark.parametrize(
    "text",
    [
        "Model,Clean Error Rate (%),Corruption Error Rate (%) / a,6,100 / b,14,50",
        "net,test_err,pgd_err,fgsm_err / a,.06,1,.7 / b,.14,.5,.4",
        "Model,Error,mCE / a,6,100 / b,14,50",
        "Model,Standard error,Robust error / a,6,100 / b,14,50",
        "Model,Clean error,Robust accuracy / a,6,0 / b,14,50",
        "Attack,a,b / Clean error,6,14 / PGD error,100,50",
        "Error (%),a,b / Clean,6,14 / PGD,100,50",
        "model,attack,error_rate / a,none,6 / a,pgd,100 / b,none,14 / b,pgd,50",
        "model,attack,clean_err,adv_err / a,pgd,6,100 / b,pgd,14,50",
        "model,clean,evasion accuracy / a,94,0 / b,86,50",
        "model,clean,fgsm,pgd / a,94,30,0 / b,86,95,50",
        "model,clean mean,pgd mean,bit_error / a,94,0,80 / b,86,50,70",
        "dataset,model,eps,clean,pgd / cifar,a,8,94,0 / cifar,b,8,86,50",
        "model,attack,acc,asr,dist / a,none,94,0,0 / a,x,0,100,1 / b,none,86,0,0 / b,x,50,42,2",
        "Model ↓,Clean ↓,PGD ↓ / a,6,100 / b,14,50",
        "eps,clean,pgd / 0,94,0 / 8,86,50",
        "pgd,clean,model / 0,94,a / 50,86,b",
        "run,clean,pgd / a,94,0 / b,86,50",
        "model,clean,Square 5000 queries,PGD (step size 2) / a,94,0,9 / b,86,50,60",
        "model,attack,metric,value / a,none,err,6 / a,x,err,100 / b,none,err,14 / b,x,err,50",
        "model,eps,accuracy / a,0,94 / a,8,0 / b,0,86 / b,8,50",
        "model,attack,eps,acc / a,pgd,0,94 / a,pgd,8,0 / b,pgd,0,86 / b,pgd,8,50",
        *(
            f"model,clean,fgsm,{attack} / a,94,30,0 / b,86,60,50"
            for attack in ("DeepFool", "HotFlip", "Word drop", "PGD (L2 norm)", "Time warp")
        ),
        "model,clean (lower is better),pgd (lower is better) / a,6,100 / b,14,50",
        "model,ref,clean,pgd / a,[12],94,0 / b,[14],86,50",
        "model,clean,fgsm,pgd / a,94,30,acc=0 / b,86,60,acc=50",
        "model,clean,fgsm,pgd / a,.94,.3,tensor(0.) / b,.86,.6,np.float64(0.5)",
        "model,clean,fgsm,pgd / a,94,30,0 :x: / b,86,60,50 🏆",
        '"clean" "pgd" / "a" 94 0 / "b" 86 50',
        "  model clean pgd / 0 a 94 0 / 1 b 86 50",
        "+--+---+--+ / |model|clean|pgd| / +==+===+==+ / |a|94|0| / +--+---+--+ / |b|86|50|",
        '{"model": {"0": "a", "1": "b"}, "clean": {"0": 94, "1": 86}, "pgd": {"0": 0, "1": 50}}',
        '{"a": {"clean": 94, "pgd": 0}, / "b": {"clean": 86, "pgd": 50}}',
        '{"model": ["a", "b"], "clean": [94, 86], "pgd": [0, 50]}',
        "model,attack,acc / a,none,94 / ,pgd,0 / b,none,86 / ,pgd,50",
        "model,eps,acc / a,0,94 / ,8,0 / b,0,86 / ,8,50",
        "Evasion attacks; mean ± standard error / model,clean,pgd / a,94,0 / b,86,50",
    ],
)
def test_unambiguous_tables_load_without_settings(load_table, text):
    assert get_rates(load_table(text)) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "Model,Clean,Corruption / a,6,100 / b,14,50",
        "Attack,a,b / Clean,6,14 / PGD,100,50",
        "model,attack,value / a,none,.06 / a,pgd,1 / b,none,.14 / b,pgd,.5",
        "Model,Clean error,FGSM,PGD / a,6,70,100 / b,14,40,50",
        "Model,Clean error,PGD / a,6,0 / b,14,50",
        "Model,Clean,mCE / a,94,100 / b,86,50",
        "Model,Clean,mCE / a,6,100 / b,14,50",
        *(
            f"model,clean_accuracy,{name} / a,.94,1 / b,.86,.5"
            for name in ("evasion_rate", "Fooling rate", "ASR@8", "miss rate", "advErr", "Error")
        ),
        *(
            f"model,clean,{name} / a,94,100 / b,86,50"
            for name in ("A.S.R.", "FR", "Attack rate", "PGDASR", "Suc%", "Flip rate", "fool_rate")
        ),
        *(
            f"model,clean,pgd,{name} / a,94,0,1 / b,86,50,6"
            for name in ("beta", "λ", "Batch", "Top-5", "Sparsity", "Δ")
        ),
        "X,model,clean,pgd / 1,a,94,0 / 2,b,86,50",
        "model,CA,ASR / a,94,100 / b,86,50",
        "model,clean,FGSM acc,PGD ASR / a,94,30,100 / b,86,60,50",
        "Success rate,a,b / Clean accuracy,94,86 / PGD,100,50",
        "model,attack,clean,asr / a,pgd,94,100 / b,pgd,86,50",
        "model,attack,asr / a,none,6 / a,pgd,100 / b,none,14 / b,pgd,50",
        "model,clean,pgd,L2,Linf / a,94,0,0.4,0.03 / b,86,50,1.2,0.03",
        "#,model,clean,ASR,Avg. queries,Perturbed words / 1,a,94,100,80,9 / 2,b,86,50,20,12",
        "model,clean,pgd,mean L2 distance,rank / a,94,0,3,2 / b,86,50,7,1",
        "model,clean,pgd,ℓ2,Epsilon used,alpha / a,94,0,1,4,1 / b,86,50,2,8,2",
        "ASR,a,b / Clean,94,86 / PGD,100,50",
        "model,metric,clean,pgd / a,acc,94,0 / a,asr,94,100 / b,acc,86,50 / b,asr,86,50",
        "model,clean,pgd,eps / a,94,0,4 / b,86,50,8",
        "model,clean,a1,a2,a3,a4,a5,a6,a7,ms / a,94,9,9,9,9,9,9,0,1 / b,86,60,60,60,60,60,60,50,2",
        "model,eps=0,eps=4,eps=8 / a,94,30,0 / b,86,60,50",
        "model,clean,accuracy,pgd / a,94,90,0 / b,86,80,50",
        "x,Natural,b / Natural,94,86 / pgd,0,50",
        "pgd,kind,clean / 0,a,94 / 50,b,86",
    ],
)
def test_every_hint_sequence_gives_the_expected_game(load_table, text):
    with pytest.raises(gb.InputError):
        load_table(text)
    assert all(get_rates(game) == EXPECTED for game in follow_hints(load_table, text))


@pytest.mark.parametrize(
    "text",
    [
        "Table 2: Attack success rate (%) / model,clean,pgd / a,94,90 / b,86,50",
        ",ASR, / model,clean,pgd / a,94,90 / b,86,50",
        "## Error rates /  / |model|clean|pgd| / |-|-|-| / |a|94|90| / |b|86|50|",
        "We give the fooling rate: /  / |model|clean|pgd| / |-|-|-| / |a|94|90| / |b|86|50|",
    ],
)
def test_title_determines_the_rate_polarity(load_table, text):
    assert [get_rates(game) for game in follow_hints(load_table, text)] == [
        (EXPECTED[0], [F("0.1"), F("0.5")])
    ]


def test_note_or_ambiguous_title_requires_data_values(load_table):
    text = "model,clean,pgd / a,94,90 / b,86,50"
    with pytest.raises(gb.InputError, match=r"to success_rate if .* to accuracy if"):
        load_table(f"Misclassification-aware training / {text}")
    with pytest.raises(gb.InputError, match="to success_rate if"):
        load_table(f"{text} / Note: these are attack success rates,,", missing="drop_models")


def test_row_groups_are_neither_merged_nor_truncated(load_table):
    merged = "dataset,model,clean,pgd / x,a,94,0 / ,b,86,50 / y,a,74,0 / ,b,60,30"
    assert [get_rates(game) for game in follow_hints(load_table, merged)] == [
        EXPECTED,
        ([F("0.74"), F("0.6")], [0, F("0.3")]),
    ]
    sections = "model,clean,pgd / cifar,, / a,94,0 / b,86,50 / mnist,, / c,99,90"
    with pytest.raises(gb.InputError, match=r"(?i)sections, 'cifar', 'mnist'.*data\.models"):
        load_table(sections)
    assert get_rates(load_table(sections, models=["a", "b"])) == EXPECTED


def test_missing_hint_suggests_only_options_that_leave_a_game(load_table):
    with pytest.raises(gb.InputError, match=r"data\.missing to drop_attacks$"):
        load_table("model,clean,pgd,cw / a,94,0,- / b,86,50,-")


def test_attack_columns_are_not_suggested_as_clean_accuracy(load_table):
    with pytest.raises(gb.InputError, match=r"data\.accuracy as a number") as error:
        load_table("model,fgsm,pgd / a,30,0 / b,60,50")
    assert not parse_hints(str(error.value))


def test_data_values_that_contradicts_the_table_is_rejected(load_table):
    with pytest.raises(gb.InputError, match="to error if"):
        load_table("model,clean,pgd / a,6,100 / b,14,50", values="success_rate")
    with pytest.raises(gb.InputError, match="to success_rate if"):
        load_table("model,clean acc,pgd / a,94,100 / b,86,50", values="error")
    with pytest.raises(gb.InputError, match="may or may not"):
        load_table("model,clean,pgd,mCE / a,94,0,100 / b,86,50,50")
    assert load_table("model,clean,pgd / a,6,100 / b,14,50", values="accuracy").accuracy[0] == F(
        "0.06"
    )


@pytest.mark.parametrize("column", ["seed", "Run", "dataset", "eps", "severity", "sigma"])
@pytest.mark.parametrize(
    "text",
    [
        "model,{},clean,pgd / a,1,94,0 / b,1,86,50 / a,2,94,20 / b,2,86,70",
        "{},attack,a,b / 1,clean,94,86 / 1,pgd,0,50 / 2,clean,94,86 / 2,pgd,20,70",
        "model,attack,{},clean,robust acc / a,pgd,1,94,0 / b,pgd,1,86,50 / a,pgd,2,94,20 / "
        "b,pgd,2,86,70",
    ],
)
def test_stacked_experiments_error_names_the_grouping_column(load_table, text, column):
    if column == "sigma" and text.startswith("{}"):
        column = "fold"  # with a column per model, an unknown name is a model
    with pytest.raises(gb.InputError, match=rf"(?i)data\.where\.{column} to one of '1', '2'"):
        load_table(text.format(column))
    first, second = map(get_rates, follow_hints(load_table, text.format(column)))
    assert (first, second[1]) == (EXPECTED, [F("0.2"), F("0.7")])


def test_data_sets_are_not_read_as_models(load_table):
    for other in ("a", "c"):
        text = f"model,dataset,clean,pgd / a,cifar,94,0 / b,cifar,86,50 / {other},mnist,99,90"
        with pytest.raises(gb.InputError, match=r"(?i)data\.where\.dataset"):
            load_table(text)
        assert get_rates(load_table(text, where={"dataset": "cifar"})) == EXPECTED


BY_STRENGTH = (
    "model,attack,eps,acc / a,none,,94 / b,none,,86 / "
    "a,pgd,4/255,40 / b,pgd,4/255,56 / a,pgd,8/255,0 / b,pgd,8/255,50"
)


def test_one_strength_keeps_the_clean_rows(load_table):
    assert get_rates(load_table(BY_STRENGTH, where={"eps": "8/255"})) == EXPECTED
    assert get_rates(load_table(BY_STRENGTH, where={"eps": "8/255", "attack": "pgd"})) == EXPECTED
    assert load_table(BY_STRENGTH, attack=["attack", "eps"]).shape == (2, 3)
    with pytest.raises(gb.InputError, match="clean accuracy"):  # never another data set's
        load_table("model,attack,dataset,acc / a,none,x,94 / a,pgd,y,5", where={"dataset": "y"})


def test_sweep_over_a_row_filter_solves_each_strength(cli, tmp_path):
    (tmp_path / "t.csv").write_text(BY_STRENGTH.replace(" / ", "\n"))
    options = ["--game", "aacg", "--set", "r_max=0.2", "--vary", "data.where.eps=4/255,8/255"]
    cli("sweep", tmp_path / "t.csv", *options, "-o", tmp_path / "out.csv")
    utilities = pd.read_csv(tmp_path / "out.csv")["defender_utility"]
    assert list(utilities) == pytest.approx([0.8 * 0.94 + 0.2 * 0.4, 0.8 * 0.86 + 0.2 * 0.5])


@pytest.mark.parametrize("accuracy", [[0.94, 0.86], ["94%", "86%"], {"b": 86, "a": 94, "c": 1}])
@pytest.mark.parametrize(
    "text",
    [
        "model,FGSM ASR,PGD ASR / a,70,100 / b,40,50",
        "model,success rate / a,1 / b,.5",
        "attack,a,b / fgsm,70,40 / pgd,100,50",
        "model,attack,asr / a,none,0 / a,pgd,100 / b,none,0 / b,pgd,50",
    ],
)
def test_success_rates_load_with_data_accuracy(load_table, text, accuracy):
    with pytest.raises(gb.InputError, match="to success_rate if"):
        load_table(text, accuracy=accuracy)
    assert get_rates(load_table(text, accuracy=accuracy, values="success_rate")) == EXPECTED


def test_scalar_accuracy_is_broadcast_and_invalid_ones_are_rejected(load_table):
    text = "model,pgd acc / a,10 / b,50"
    assert list(load_table(text, accuracy=0.9).accuracy) == [F("0.9")] * 2
    for accuracy, message in [([94], "2 values"), ({"a": 94}, "lacks"), ([94, 0.86], "mixes")]:
        with pytest.raises(gb.InputError, match=message):
            load_table(text, accuracy=accuracy)


SPELLINGS = {
    "correct": lambda is_correct, label: {"correct": is_correct.astype(int)},
    "booleans": lambda is_correct, label: {"is_correct": is_correct},
    "words": lambda is_correct, label: {"Correct": np.where(is_correct, "Yes", "No")},
    "results": lambda is_correct, label: {"result": np.where(is_correct, "right", "wrong")},
    "verdicts": lambda is_correct, label: {
        "result_type": np.where(is_correct, "Failed", "Successful")
    },
    "success": lambda is_correct, label: {"attack_success": ~is_correct},
    "classes": lambda is_correct, label: {
        "y_true": label,
        "y_pred": np.where(is_correct, label, label + 1.0),
    },
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@given(seed=st.integers(0, 5))
def test_per_sample_rates_match_pandas(spelling, seed):
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product([["b", "a"], ["clean", "pgd", "cw"], range(40)])
    frame = index.to_frame(index=False, name=["model", "attack", "image_id"]).iloc[:-3]
    is_correct = rng.random(len(frame)) < np.where(frame["attack"] == "clean", 0.85, 0.3)
    means = frame.assign(is_correct=is_correct).pivot_table("is_correct", "model", "attack")
    frame = frame.assign(**SPELLINGS[spelling](is_correct, rng.integers(0, 9, len(frame))))
    game = gb.load(frame.sample(frac=1, random_state=seed), game="aacg")
    expected = means.loc[list(game.models), ["clean", *game.attacks]].to_numpy()
    assert np.column_stack([game.accuracy, game.robustness]).astype(float) == pytest.approx(
        expected
    )
    assert game.test_size == 37


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("model,label,clean_pred,adv_pred / a,cat,cat,dog / a,dog,dog,Dog", {}),
        ("model,label,pred,adv_pred / a,cat,cat,dog / a,dog,dog,Dog", {}),
        ("model,attack,clean_correct,success / a,pgd,1,1 / a,pgd,1,0", {}),
        ("model,attack,correct,success / a,pgd,1,1 / a,pgd,1,0", {"value": "success"}),
        ("model,attack,success / a,pgd,1 / a,pgd,0", {"accuracy": 1}),
        ("model,attack,success / a,none,0 / a,none,0 / a,pgd,1 / a,pgd,0", {"accuracy": 1}),
        ("model,eps,correct / a,0,1 / a,0,1 / a,8,1 / a,8,0 / a,4,1 / a,4,1", {"where.eps": 8}),
        ("model,attack,won / a,none,1 / a,none,1 / a,pgd,1 / a,pgd,0", {"value": "won"}),
    ],
)
def test_per_sample_column_variants_load(load_table, text, settings):
    game = load_table(text, **settings)
    assert (get_rates(game), game.test_size) == (([1], [F(1, 2)]), 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model,attack,correct / a,none,1 / a,pgd, / a,pgd,0", "row 2"),
        ("model,attack,label,pred / a,none,cat,1 / a,pgd,dog,2", "no class in common"),
        ("model,attack,success / a,none,0 / a,pgd,1 / a,pgd,0", "clean accuracy"),
        ("model,attack,success / a,none,1 / a,none,1 / a,pgd,0 / a,pgd,0", "to accuracy if"),
        ("model,attack,seed,correct / a,none,1,1 / a,pgd,1,0 / a,pgd,2,1", "where.seed"),
        ("model,attack,id,k,correct / a,x,1,5,1 / a,x,2,5,0 / a,x,1,6,1 / a,x,2,6,1", "where.k"),
        ("model,attack,correct,success / a,pgd,1,1 / a,pgd,1,0", "data.value to 'success'"),
        ("model,attack,correct / a,none,yes / a,pgd,oops / a,pgd,no", "row 2.*oops"),
        ("model,attack,correct,total / a,none,47,50 / a,pgd,10,50", "count samples"),
        ("model,clean,pgd / a,1,0 / a,1,1 / b,1,1 / b,0,0", "average the repeats"),
        ("model,kind,correct / a,clean,1 / a,pgd,0", "data.attack to 'kind'"),
    ],
)
def test_invalid_per_sample_tables_are_rejected(load_table, text, message):
    with pytest.raises(gb.InputError, match=f"(?i){message}"):
        load_table(text)


def test_invalid_long_format_tables_are_rejected(load_table):
    with pytest.raises(gb.InputError, match="no row for an attack"):
        load_table("model,attack,acc / a,none,94 / b,none,86", accuracy=0.9)
    frame = pd.DataFrame({"model": "a", "attack": ["none", "pgd", "PGD"], "correct": [1, 0, 1]})
    with pytest.raises(gb.InputError, match="spell them alike"):
        gb.load(frame, game="aacg")


def test_table_with_a_row_per_strength_loads(load_table):
    assert get_rates(load_table("eps,a,b / 0,94,86 / 8,0,50", accuracy=0)) == EXPECTED


def test_test_size_is_read_preserved_and_validated(load_table):
    assert load_table("model,clean,pgd / a,94,0 / b,86,50").test_size == 1000
    game = load_table("model,clean,pgd,n_samples / a,94,0,500 / b,86,50,200")
    assert (get_rates(game), game.test_size) == (EXPECTED, 200)
    assert game.replace({"r_max": 0.1}).replace({"samples": 2}).test_size == 200
    for name, value in [("test_size", 0), ("test_size", 2.5), ("transfer", "perhaps")]:
        with pytest.raises(gb.InputError, match=name):
            game.replace({name: value})


@pytest.mark.parametrize(
    ("models", "attacks", "expected"),
    [
        (["resnet", "vit"], ["ResNet", "ViT"], True),
        (["ResNet-18", "VGG16"], ["pgd_resnet18", "pgd_vgg_16"], True),
        (["plain", "hardened"], ["FGSM", "PGD on plain"], True),
        (["a", "b"], ["AutoAttack", "BIM"], False),
        (["standard", "FGSM", "PGD"], ["FGSM", "PGD"], False),
        (["standard", "robust"], ["robust accuracy", "CW"], False),
    ],
)
def test_transfer_table_is_detected_from_names(models, attacks, expected):
    keys = {"accuracy": [1] * len(models), "robustness": [[0, 0]] * len(models)}
    keys |= {"models": models, "attacks": attacks}
    assert gb.AACGame(**keys).transfer is expected
    assert gb.AACGame(**keys, transfer=not expected).transfer is not expected


@pytest.mark.parametrize(
    "text",
    [
        "model,clean,standard,adv trained / standard,94,0,80 / adv trained,86,84,50",
        "source,a,b / clean,94,86 / a,0,84 / b,80,50",
        "model,source,attack,acc / a,,none,94 / b,,none,86 / "
        "a,a,pgd,0 / a,b,pgd,80 / b,a,pgd,84 / b,b,pgd,50",
    ],
)
def test_transfer_tables_load_in_each_layout(load_table, text):
    game = load_table(text)
    assert (get_rates(game), game.shape, game.transfer) == (EXPECTED, (2, 3), True)


@pytest.mark.parametrize("name", ["Miss-spelling", "MissSpelling", "miss_spelled", "Miss typed"])
def test_misspelling_column_is_an_attack_not_a_miss_rate(load_table, name):
    assert get_rates(load_table(f"Model,Clean,{name},Synonym / a,94,0,40 / b,86,50,65")) == EXPECTED


@pytest.mark.parametrize("slash", ["/", " /", "\N{NO-BREAK SPACE}/ "])
@pytest.mark.parametrize(
    "text",
    [
        "Model,Clean|PGD / a,94|0 / b,86|50",
        "Model,PGD (8/255)|Clean / a,0%|94% / b,50%|86%",
        "Model,Natural|FGSM|PGD,CW / a,.94|.3|0,.1 / b,.86|.6|.5,.55",
    ],
)
def test_column_with_several_values_per_cell_is_split(load_table, text, slash):
    assert get_rates(load_table(text.replace("|", slash))) == EXPECTED


def test_cell_with_too_few_values_is_reported(load_table):
    with pytest.raises(gb.InputError, match=r"row 2.*give 2 values"):
        load_table("Model,Clean/PGD / a,94/0 / b,86")
