"""Directories in the format of RobustBench's model_info."""

import json
from fractions import Fraction as F

import pytest

import gambit_bridge as gb


@pytest.fixture
def write_records(tmp_path):
    """Write a record per keyword, and return a function that loads them under some settings."""

    def write_files(**records):
        for name, record in records.items():
            defaults = {
                "dataset": "cifar10",
                "eps": "8/255",
                "clean_acc": "90",
                "autoattack_acc": "50",
            }
            (tmp_path / f"{name}.json").write_text(json.dumps(defaults | record))
        return lambda settings=None: gb.load(tmp_path, game="aacg", settings=settings)

    return write_files


def test_null_accuracy_is_treated_as_missing(write_records):
    assert write_records(A={"corruptions_acc": None})().robustness.tolist() == [[F(1, 2)]]
    unattacked = {"autoattack_acc": None, "corruptions_acc": "70"}
    game = write_records(A=unattacked, B=unattacked | {"corruptions_acc": None})()
    assert (game.models, game.robustness.tolist()) == (("A",), [[F(7, 10)]])


def test_different_epsilons_are_noted_or_rejected(write_records):
    load = write_records(A={}, B={}, C={"eps": "0.031"})
    assert load().models == ("A", "B", "C")
    assert "0.031 for C" in load().notes["eps"]
    load = write_records(D={"eps": 4 / 255})
    with pytest.raises(gb.InputError, match=r"data\.where\.eps to one of '8/255'"):
        load()
    assert load({"data.where.eps": "8/255"}).models == ("A", "B")


def test_data_set_determines_the_test_size(write_records):
    assert write_records(A={})().test_size == 10_000
    load = write_records(B={"dataset": "imagenet"})
    with pytest.raises(gb.InputError, match=r"data\.where\.dataset"):
        load()
    assert load({"data.where.dataset": "imagenet"}).test_size == 5_000
    assert load({"data.where.dataset": "imagenet", "test_size": 7}).test_size == 7


def test_sheet_selects_2d_or_3d_corruptions(write_records, tmp_path):
    load = write_records(A={}, B={"eps": "0.5"})
    (tmp_path / "unaggregated_results_2d.csv").write_text(",fog\n,1\nA,0.8\nB,0.7\n")
    (tmp_path / "unaggregated_results_3d.csv").write_text(",bit_error,average\n,1,\nA,0.6,0.6\n")
    assert load().attacks == ("fog 1",)
    assert any("unaggregated_results_3d.csv" in note for note in load().notes.values())
    game = load({"data.sheet": "3d"})
    assert (game.attacks, game.robustness.tolist()) == (("bit_error 1",), [[F(3, 5)]])
    (tmp_path / "unaggregated_results.csv").write_text(",fog\n,1\nA,0.8\nA,0.7\n")
    with pytest.raises(gb.InputError, match="two different rows for 'A'"):
        load()


@pytest.mark.parametrize(
    ("directory_name", "test_size"),
    [("cifar100/Linf", 10_000), ("CIFAR-100_Linf", 10_000), ("imagenet/Linf", 5_000)],
)
def test_directory_overrides_mislabelled_data_set(tmp_path, monkeypatch, directory_name, test_size):
    directory = tmp_path / directory_name
    directory.mkdir(parents=True)
    for model, data_set in {"A": "cifar10", "B": "cifar100"}.items():
        record = {"dataset": data_set, "eps": "8/255", "clean_acc": "60", "autoattack_acc": "30"}
        (directory / f"{model}.json").write_text(json.dumps(record))
    monkeypatch.chdir(directory)
    game = gb.load(".", game="aacg")
    assert (game.models, game.test_size) == (("A", "B"), test_size)
    assert "files of A" in game.notes["data set"]


def test_corruption_ids_match_stems_despite_punctuation(write_records, tmp_path):
    load = write_records(Mix_WRN={}, Net_1_0={}, Net_10={}, Wide_2={}, Wide2={})
    (tmp_path / "unaggregated_results.csv").write_text(
        ",fog\n,1\nMixWRN,0.8\nNet10,0.7\nWide2,0.6\n"
    )
    game = load()  # Net10 matches two stems, and the row Wide2 belongs to its exact match only
    assert game.models == ("Mix_WRN", "Wide2")
    assert game.robustness.tolist() == [[F(4, 5)], [F(3, 5)]]
