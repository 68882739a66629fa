"""Every example in the manual, the help and the docstrings.

A `sh` or `python` block is run, and a `toml` block is solved. A `text` block must appear in the
output of the block before it. A `bash` block installs packages, so it is not run here; CI runs
the one that ends in these tests.
"""

import doctest
import importlib
import os
import pkgutil
import re
import runpy
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import gambit_bridge as gb
from gambit_bridge.cli.commands import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def extract_code_blocks(page):
    matches = re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    return [(language, textwrap.dedent(code)) for language, code in matches if language != "bash"]


@pytest.fixture
def shell(tmp_path, monkeypatch):
    for directory in ("games", "scripts"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("MPLBACKEND", "agg")
    return lambda code: subprocess.check_output(["bash", "-eo", "pipefail", "-c", code], text=True)


@pytest.mark.parametrize(
    "page", list(filter(extract_code_blocks, PAGES)), ids=lambda page: page.name
)
def test_manual_examples_run_and_print_the_documented_output(page, shell):
    namespace, output = {}, ""
    for language, code in extract_code_blocks(page):
        if language == "sh":
            output = shell(code)
        elif language == "python":
            exec(code, namespace)
        elif language == "toml":
            Path("example.toml").write_text(code)
            assert gb.solve(gb.load("example.toml")).equilibria
        else:
            assert language == "text"
            for paragraph in code.strip().split("\n\n"):
                assert " ".join(paragraph.split()) in " ".join(output.split())


@pytest.mark.parametrize("command", [[], *([name] for name in main.commands)], ids=str)
def test_command_help_has_an_example_that_runs(cli, shell, command):
    examples = re.findall(r"^ +gambit-bridge (.*)", cli(*command, "--help").stdout, re.MULTILINE)
    assert examples
    for example in examples:
        cli(*example.split())


def test_api_reference_matches_the_docstrings():
    expected = runpy.run_path(str(ROOT / "scripts" / "write_reference.py"))["format_page"]()
    assert (ROOT / "docs" / "reference.md").read_text("utf-8") == expected


def test_enumeration_script_agrees_with_gambit(shell):
    assert "the list lacks none" in shell("python scripts/enumerate_equilibria.py")


def test_default_policy_saves_against_learning_attackers(shell):
    nominal_row = shell("python scripts/simulate_attackers.py --attacks 3000").splitlines()[2]
    assert float(nominal_row.split("|")[-2].strip(" %")) > 10


def test_benchmark_checks_its_peer(shell):
    assert re.search(r"pygambit [\d.]+ m?s \|", shell("python scripts/benchmark.py 'lcp: plain'"))


def test_docstring_examples_pass():
    modules = pkgutil.walk_packages(gb.__path__, "gambit_bridge.")
    results = [doctest.testmod(importlib.import_module(module.name)) for module in modules]
    assert sum(result.failed for result in results) == 0 < sum(r.attempted for r in results)


def test_links_and_anchors_exist():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\(([\w./-]+)(?:#([\w-]+))?\)(?!`)", page.read_text("utf-8")
        ):
            assert (page.parent / target).exists(), (page.name, target)
            if anchor:
                headings = re.findall(
                    r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.MULTILINE
                )
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_public_name_imports():
    assert {"solve", "AACGame", "Policy"} <= set(dir(gb))
    assert [getattr(gb, name).__name__ for name in dir(gb)] == dir(gb)
