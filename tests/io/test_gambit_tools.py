"""Export a game, solve it with each of Gambit's command-line tools, and `check` the output."""

import io
import shutil
import subprocess
import sysconfig

import pytest
from oracles import load_example

import gambit_bridge as gb


@pytest.fixture(scope="module")
def game():
    return gb.discretize(load_example("phishing"), points=8).game


@pytest.fixture
def check_tool_output(tmp_path):
    def run_tool(game, command, **options):
        tool, *arguments = command.split()
        program = shutil.which(tool, path=sysconfig.get_path("scripts")) or shutil.which(tool)
        if not program:
            pytest.skip(f"{tool} comes with Gambit 17's wheel")
        gb.export(game, tmp_path / "game.nfg", **options)
        output = subprocess.check_output(
            [program, *arguments, tmp_path / "game.nfg"], stderr=subprocess.STDOUT, text=True
        )
        return gb.check(game, io.StringIO(output))

    return run_tool


@pytest.mark.parametrize(
    ("command", "is_rounded"),
    [
        ("gambit-enummixed -c", False),
        ("gambit-lcp", False),
        ("gambit-lcp -d 4", True),
        ("gambit-logit", True),
        ("gambit-logit -e", True),
        ("gambit-logit -e -d 2", True),
    ],
)
def test_tool_finds_the_unique_equilibrium(check_tool_output, game, command, is_rounded):
    check = check_tool_output(game, command, reduce=True)
    assert check.missing == []
    assert [(v.is_equilibrium, v.is_rounded) for v in check.verdicts] == [(True, is_rounded)]


@pytest.mark.parametrize("command", ["gambit-simpdiv", "gambit-simpdiv -V -d 12"])
def test_simpdiv_output_is_a_near_equilibrium(check_tool_output, command):
    check = check_tool_output(load_example("theorem1"), command)
    assert (check.ok, check.missing) == (True, [])
    assert [(v.is_equilibrium, v.is_near) for v in check.verdicts] == [(False, True)]
    assert str(check).startswith("The profile is only near a Nash equilibrium.")


@pytest.mark.parametrize("tool", ["hp", "ipa", "gnm", "enumpoly"])
def test_verbose_steps_are_not_read_as_profiles(check_tool_output, tool):
    options = "" if tool == "enumpoly" else "-n 1 -R 1"
    check = check_tool_output(load_example("theorem1"), f"gambit-{tool} -V {options}")
    assert (check.ok, len(check.verdicts), check.missing) == (True, 1, [])


def test_enummixed_finds_all_three_equilibria(check_tool_output):
    check = check_tool_output(load_example("three_equilibria"), "gambit-enummixed -d 6")
    assert (check.ok, len(check.verdicts), check.missing) == (True, 3, [])


def test_logit_approaches_a_pure_equilibrium(check_tool_output):
    check = check_tool_output(load_example("madry"), "gambit-logit")
    assert (check.ok, len(check.verdicts), check.missing) == (True, 1, [])
