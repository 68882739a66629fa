"""Early policy files get values for their missing keys, and are saved unchanged."""

import json
from pathlib import Path

import pytest

import gambit_bridge as gb

STORED = Path(__file__).parents[1] / "stored"


def load_modified(directory, **fitted):
    document = json.loads((STORED / "theorem1_policy.json").read_text("utf-8"))
    document["fitted"] |= fitted
    (directory / "policy.json").write_text(json.dumps(document), "utf-8")
    return gb.Policy.load(directory / "policy.json")


def test_missing_keys_come_from_the_notes_and_are_not_saved():
    path = STORED / "thinned_policy.json"
    policy = gb.Policy.load(path)
    assert policy.migrated.reading == {"settings": {"data.label": "label"}, "discretised": True}
    assert policy.migrated.sample_sizes == (421, 329)
    assert policy.migrated.baseline == policy.fitted["best_fixed"]
    assert (policy.migrated.uncertainty["tries"], policy.migrated.explicit_ranges) == (1, {})
    assert json.loads(policy.to_json()) == json.loads(path.read_text("utf-8"))


def test_robustness_comes_from_the_attack_success_rate(tmp_path):
    policy = load_modified(tmp_path, metrics={"asr": 0.25})
    assert policy.migrated.metrics["robustness"] == 0.75
    assert policy.fitted["metrics"] == {"asr": 0.25}


def test_a_malformed_note_fails_only_when_it_is_read(tmp_path):
    policy = load_modified(tmp_path, data={"settings": "["})
    assert policy.draw() in ("standard", "pgd-trained")
    with pytest.raises(gb.InputError, match="data settings are malformed"):
        _ = policy.migrated.reading
