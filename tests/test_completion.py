"""Tab completion on a game or a result offers its documented names only."""

import copy
import pickle
import re
import rlcompleter
from pathlib import Path

import pytest

import gambit_bridge as gb

REFERENCE = (Path(__file__).parents[1] / "docs" / "reference.md").read_text("utf-8")
GAME = gb.ROCGame(fpr=[1, 0.2, 0.01], tpr=[1, 0.9, 0.4], thresholds=[0, 1, 2])


def list_completions(value):
    matches = rlcompleter.Completer({"value": value}).attr_matches("value.")
    return {match.removeprefix("value.").partition("(")[0] for match in matches}


def list_documented_names(cls):
    """Return the names that head a bullet in the reference entries of `cls` and its bases."""
    entries = dict(re.findall(r"^### (\w+)\n(.*?)(?=^#|\Z)", REFERENCE, re.MULTILINE | re.DOTALL))
    text = "".join(entries.get(base.__name__, "") for base in cls.__mro__)
    return set(re.findall(r"\w+", " ".join(re.findall(r"^- `\.?([\w, ]+)", text, re.MULTILINE))))


@pytest.mark.parametrize("create_value", [copy.copy, gb.solve, gb.compare, gb.fit_policy])
def test_completion_offers_exactly_the_documented_names(create_value):
    value = create_value(GAME)
    expected = {name for name in list_documented_names(type(value)) if hasattr(value, name)}
    assert list_completions(value) - {"labels"} == expected  # docs/attackers.md has `labels`


def test_undocumented_names_remain_accessible():
    assert "resolve_agent" not in dir(GAME)
    assert GAME.resolve_agent(0) == (GAME, 0)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda game: pickle.loads(pickle.dumps(game))])
def test_a_cloned_game_keeps_its_immutable_settings(clone):
    types = [{"share": 0.5, "penalty": 6}, {"share": 0.5}]
    game = clone(GAME.replace({"attackers": types, "policy.ranges": {"attacker.penalty": [0, 9]}}))
    assert game.policy.ranges == {"attacker.penalty": (0, 9)}
    assert game.attackers[0].own == {"penalty": 6}
    with pytest.raises(TypeError):
        game.attackers[0].own["penalty"] = 0
