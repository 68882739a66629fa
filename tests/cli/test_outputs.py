"""Unwritable outputs, and outputs that would overwrite an input."""

import json
import os
import signal
import subprocess
import sys

import pytest
from oracles import GAMES, load_example

import gambit_bridge as gb

requires_dev_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
MADRY = str(GAMES / "madry.toml")


def run_cli(arguments, redirection="", **options):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-m", "gambit_bridge"]
    return subprocess.run([*command, *arguments], stderr=subprocess.PIPE, text=True, **options)


@requires_dev_full
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
@pytest.mark.parametrize(
    "arguments", [["--help"], ["--version"], ["solve", "-h"], ["solve", MADRY]], ids=" ".join
)
def test_full_or_closed_standard_output_is_an_error(arguments, redirection):
    process = run_cli(arguments, redirection)
    assert process.returncode == 2
    (line,) = process.stderr.splitlines()
    assert line.startswith("Error: cannot write to standard output: ")


@requires_dev_full
def test_exit_status_is_2_when_stderr_is_also_unwritable():
    assert run_cli(["--help"], ">/dev/full 2>&1").returncode == 2


@requires_dev_full
def test_file_output_needs_no_stdout(tmp_path):
    assert run_cli(["init", "roc", "-o", tmp_path / "game.toml"], ">&-").returncode == 0


@requires_dev_full
def test_broken_pipe_exits_141():
    reader, writer = os.pipe()
    os.close(reader)
    process = run_cli(["init", "roc"], stdout=writer)
    os.close(writer)
    assert (process.returncode, process.stderr) == (141, "")


def test_output_never_overwrites_a_robustbench_file(cli, tmp_path):
    directory, game = tmp_path / "Linf", tmp_path / "game.toml"
    directory.mkdir()
    model, text = directory / "A.json", json.dumps({"clean_acc": "90", "autoattack_acc": "50"})
    model.write_text(text)
    game.write_text('game = "aacg"\nr_max = 0.1\n[data]\nfile = "Linf"\n')
    for arguments in (
        ["solve", directory, "--game", "aacg", "--set", "r_max=0.1"],
        ["policy", game],
        ["sweep", MADRY, "--vary", f"data.file={directory}"],
    ):
        assert "is an input" in cli(*arguments, "-o", model, status=2).stderr
        assert model.read_text() == text


SWEEP = ["sweep", MADRY, "--vary", "r_max=0.1,0.2"]


@pytest.mark.parametrize("suffix", [".gz", ".BZ2", ".xz", ".zst", ".zip", ".lz4", ".parquet"])
@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (SWEEP, "x.csv"),
        ([*SWEEP, "--format", "csv"], "x.csv"),
        (["solve", MADRY], "x.json"),
        (["policy", MADRY], "x.json"),
        (["report", MADRY], "x.html"),
        (["init", "roc"], "x.toml"),
    ],
)
def test_unsupported_suffix_error_names_the_supported_suffix(
    cli, tmp_path, arguments, name, suffix
):
    message = cli(*arguments, "-o", tmp_path / f"{name}{suffix}", status=2).stderr
    assert message.rstrip().endswith(f"ends in {name[1:]}")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("name", ["x.md", "x.tex", "x.CSV", "x.html", "x.yaml"])
def test_policy_rejects_the_suffix_of_another_format(cli, tmp_path, name):
    assert "format is json" in cli("policy", MADRY, "-o", tmp_path / name, status=2).stderr
    assert not os.listdir(tmp_path)


def test_python_functions_reject_a_compressed_suffix(tmp_path):
    with pytest.raises(gb.InputError, match="not compressed"):
        gb.sweep(load_example("madry"), {"r_max": [0.1]}, output=tmp_path / "x.csv.gz")
    with pytest.raises(gb.InputError, match="not compressed"):
        gb.fit_policy(load_example("madry")).save(tmp_path / "x.json.gz")


@pytest.mark.parametrize("options", [[], ["--format", "csv"]])
def test_unknown_suffix_gets_the_printed_output(cli, tmp_path, options):
    cli(*SWEEP, *options, "-o", tmp_path / "x.out")
    assert (tmp_path / "x.out").read_text() == cli(*SWEEP, *options).stdout
    assert os.listdir(tmp_path) == ["x.out"]


SIGNAL_BEFORE_RENAME = """
import pathlib, signal, sys
from gambit_bridge.__main__ import run

signal_number = int(sys.argv.pop(1))
signal.signal(signal_number, signal.SIG_DFL)
pathlib.Path.replace = lambda *_: signal.raise_signal(signal_number)
run()
"""


@requires_dev_full
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("arguments", [["solve", MADRY], SWEEP], ids=["solve", "sweep"])
def test_termination_signal_leaves_no_temporary_file(tmp_path, arguments, signal_name):
    signal_number, path = int(signal.Signals[signal_name]), tmp_path / "x.csv"
    path.write_text("old")
    command = [sys.executable, "-c", SIGNAL_BEFORE_RENAME, str(signal_number), *arguments]
    process = subprocess.run([*command, "-o", path], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (128 + signal_number, "Terminated.\n")
    assert (os.listdir(tmp_path), path.read_text()) == (["x.csv"], "old")
