"""What `gambit_bridge` exports, and what its docstrings say."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys

import pytest

import gambit_bridge as gb

NOT_CONSTRUCTED = ("Game", "MeasuredGame")  # a base class, and a game that only readers create


def get_documented_names(text, title):
    """Return the names that the section `title` of the docstring `text` documents."""
    _, *sections = re.split(r"\n\n(\w+)\n-+\n", text)
    section = dict(zip(sections[::2], sections[1::2])).get(title, "")
    headings = (line.partition(" : ")[0] for line in section.splitlines() if line[:1] != " ")
    return set(re.findall(r"\w+", " ".join(headings)))


@pytest.mark.parametrize("name", gb.__all__)
def test_public_name_has_a_docstring_with_its_parameters_and_an_example(name):
    member = getattr(gb, name)
    text = inspect.cleandoc(member.__doc__ or "")
    assert re.search(r"\nExamples\n-+\n>>> ", text)
    if inspect.isfunction(member):
        assert get_documented_names(text, "Parameters") == set(inspect.signature(member).parameters)
    elif not (issubclass(member, Exception) or name in NOT_CONSTRUCTED):
        expected = {key for key in inspect.signature(member).parameters if not key.startswith("_")}
        for base in filter(dataclasses.is_dataclass, member.__bases__):
            expected -= get_documented_names(inspect.cleandoc(base.__doc__ or ""), "Attributes")
        assert expected <= get_documented_names(text, "Parameters") | get_documented_names(
            text, "Attributes"
        )


def test_every_answer_subclass_is_exported():
    for module in pkgutil.walk_packages(gb.__path__, "gambit_bridge."):
        for name, member in vars(importlib.import_module(module.name)).items():
            if inspect.isclass(member) and issubclass(member, gb.Answer):
                assert getattr(gb, name) is member


def test_star_import_needs_no_extra():
    code = """
import sys
sys.modules.update(dict.fromkeys(["sklearn", "matplotlib", "distributed"]))
from gambit_bridge import *
print(solve(BimatrixGame(defender=[[1]], attacker=[[1]])).complete)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True\n"
