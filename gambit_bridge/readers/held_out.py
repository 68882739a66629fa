"""Read held-out data with the parameters and data settings of a stored policy."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gambit_bridge.core.attacker_types import TYPE_KEY_PREFIX, nest_type_parameters
from gambit_bridge.core.errors import InputError, MissingColumnError, UnlabelledError, format_value
from gambit_bridge.core.game import Game
from gambit_bridge.core.validation import apply_overrides, is_name
from gambit_bridge.policy.policy import Policy
from gambit_bridge.policy.schema import PER_POINT, Settings
from gambit_bridge.readers.game_file import read_game
from gambit_bridge.readers.score_headers import (
    STANDARD_SCORE_NAMES,
    is_benign_class,
    is_standard_label,
)
from gambit_bridge.robust.policy_decoding import Promise
from gambit_bridge.tables.row_filter import flatten_conditions
from gambit_bridge.tables.sources import open_table
from gambit_bridge.tables.table import normalize_name
lazy from gambit_bridge.games.measured.game import PER_KIND_KEYS
lazy from gambit_bridge.games.roc.base import ALARM_COST_KEYS
lazy from gambit_bridge.games.roc.drift_tests import run_unlabelled_tests
lazy from gambit_bridge.games.roc.events import Samples
lazy from gambit_bridge.readers.robustness_columns import is_numeric_accuracy
lazy from gambit_bridge.readers.roc import parse_data_settings
lazy from gambit_bridge.readers.scores import read_unlabelled_scores

type UnlabelledTests = tuple[list[Promise], dict[str, str]]  # and notes on how the scores were read


def read_held_out(policy: Policy, source: Any, overrides: Settings) -> Game | UnlabelledTests:
    """Return the game on `source` or, for scores without labels, the drift tests' results.

    `source` is a path, a DataFrame or an array. `overrides` take precedence over the settings
    stored in `policy`.
    """
    inherited = _inherit_settings(policy, overrides)
    if "data.label_file" not in overrides:
        inherited.pop("data.join", None)
    # Each entry applies only if the table has the column that the entry's key names.
    conditional = _get_inferred_settings(policy, overrides)
    for name, value in flatten_conditions(inherited.pop("data.where", None) or {}):
        conditional[f"data.where.{name}"] = {f"data.where.{name}": value}
    has_labels = isinstance(source, str | os.PathLike) or hasattr(source, "columns")
    requires_labels = "data.label" in overrides or "data.label_file" in overrides
    while True:
        settings = {key: value for entry in conditional.values() for key, value in entry.items()}
        settings = settings | inherited | overrides
        try:
            if has_labels:
                return read_game(source, policy.game, settings, refine_grid=False)
            return _run_unlabelled_tests(policy, source, settings)
        except (UnlabelledError, MissingColumnError) as error:
            setting = error.setting if isinstance(error, MissingColumnError) else ""
            if isinstance(error, MissingColumnError) and setting == "data.where":
                setting += f".{error.column_name}"
            if conditional.pop(setting, None) is not None:
                continue
            is_unlabelled = policy.rule is not None and setting in ("", "data.label")
            if requires_labels or not has_labels or not is_unlabelled:
                raise
            has_labels = False


def _inherit_settings(policy: Policy, overrides: Settings) -> Settings:
    """Return the parameters and data settings of `policy` that apply to another table."""
    fitted = policy.fitted
    for key, value in fitted["parameters"].items():
        if key.startswith(TYPE_KEY_PREFIX) and value == PER_POINT and key not in overrides:
            raise InputError(
                f"{key} was a list, which a policy does not store; use a game file, or set it"
            )
    parameters = {key: value for key, value in fitted["parameters"].items() if value != PER_POINT}
    settings = nest_type_parameters(parameters) | policy.migrated.reading["settings"]
    excluded_keys = []
    if policy.game == "aacg":
        excluded_keys = ["test_size"]  # it describes the old samples, as does inline accuracy
        if is_numeric_accuracy(settings.get("data.accuracy")):
            excluded_keys.append("data.accuracy")
        if settings.get("defender.adversarial_penalty") == settings.get("defender.penalty"):
            excluded_keys.append("defender.adversarial_penalty")  # so that it follows a new penalty
    if policy.game == "roc":
        excluded_keys = ["intensity", "max_fpr"]  # the policy itself determines these
        if any(key in overrides for key in ALARM_COST_KEYS):
            excluded_keys += ALARM_COST_KEYS
        elif "defender.alarm_cost" in settings:
            excluded_keys.append("defender.false_positive_cost")
    if "detectors" in fitted:
        settings.setdefault("data.direction", settings.pop("direction", None))
    if policy.detectors:
        settings.setdefault("data.score", list(policy.detectors))
    if "kinds" in fitted:  # other data may lack some kinds, so decoding applies these tables
        excluded_keys += [key for key in PER_KIND_KEYS if isinstance(settings.get(key), Mapping)]
    return {key: value for key, value in settings.items() if key not in excluded_keys}


def _get_inferred_settings(policy: Policy, overrides: Settings) -> dict[str, Settings]:
    """Return the settings that repeat each inferred column role, by the key that names its column.

    Standard names and the numbered columns of a file without a header are omitted, since the
    reader infers them again.
    """
    fit, inferred = policy.migrated, dict[str, Settings]()
    explicit_keys = {*fit.reading["settings"], *overrides}
    if not policy.rule:
        if "data.name" not in explicit_keys and fit.model_name_setting is not None:
            inferred["data.name"] = {"data.name": fit.model_name_setting}
        return inferred
    label, score = fit.label_and_score_names
    if "data.label" not in overrides and label and is_name(label) and not is_standard_label(label):
        inferred["data.label"] = {"data.label": label}
        class_keys = ("data.positive", "data.negative", "data.label_file")
        if is_benign_class(label) and explicit_keys.isdisjoint(class_keys):
            inferred["data.label"]["data.positive"] = fit.notes["positive class"]
    is_standard_score = normalize_name(score) in STANDARD_SCORE_NAMES
    if "data.score" not in explicit_keys and score and is_name(score) and not is_standard_score:
        inferred["data.score"] = {"data.score": score}
    return inferred


def _run_unlabelled_tests(policy: Policy, source: Any, settings: Settings) -> UnlabelledTests:
    """Test the scores in an array or a table against those that `policy` was fitted to."""
    if policy.game != "roc":
        raise InputError(f"expected a game, a path or a DataFrame, not {format_value(source)}")
    if not (isinstance(source, str | os.PathLike) or hasattr(source, "columns")):
        values = (np.atleast_2d if policy.detectors else np.atleast_1d)(policy.parse_scores(source))
        return run_unlabelled_tests(policy, Samples(values)), {}
    data = parse_data_settings(apply_overrides({}, settings).get("data"))
    table = open_table(Path(source) if isinstance(source, os.PathLike) else source, Path(), data)
    samples, notes = read_unlabelled_scores(table, data)
    samples = replace(samples, scores=policy.parse_scores(samples.scores))
    return run_unlabelled_tests(policy, samples), notes
