"""The players' parameters in the classification game, and their parsers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gambit_bridge.core.errors import InputError, format_values
from gambit_bridge.core.game import validate_matrix_size
from gambit_bridge.core.rational import Matrix, Number, to_rationals
from gambit_bridge.core.validation import (
    convert_arrow_table,
    is_sequence,
    parse_array,
    parse_nonnegative,
    parse_section,
    parse_vector,
    validate_sequence,
)

type Cost = Any  # a number, or an array with a value per action


@dataclass(frozen=True)
class DefenderParameters:
    reward: Number = 1  # R+, for a correct classification
    penalty: Number = 0  # R-, for a wrong one
    adversarial_penalty: Number | None = None  # R- on attacked samples, if it differs
    initial_cost: Cost = 0  # I
    ongoing_cost: Cost = 0  # O, per sample


@dataclass(frozen=True)
class AttackerParameters:
    reward: Cost = 1  # R+, for a successful attack
    penalty: Number = 0  # R-, for a failed one
    initial_cost: Number = 0  # I, paid even without an attack
    launch_cost: Number = 0  # an initial cost paid only when attacking
    ongoing_cost: Cost = 0  # O, per attacked sample; it may have a row per model


def parse_defender_parameters(section: Any, model_count: int) -> DefenderParameters:
    """Return the validated `[defender]` `section`. A list of costs has `model_count` values."""
    list_axes = dict.fromkeys(("initial_cost", "ongoing_cost"), (model_count, "model"))
    return DefenderParameters(
        **_parse_values(section, "defender", vars(DefenderParameters()), list_axes)
    )


def parse_attacker_parameters(
    section: Any, models: tuple[str, ...], attacks: tuple[str, ...]
) -> AttackerParameters:
    """Return the validated `[attacker]` `section` for the named `models` and `attacks`.

    Equal rewards collapse to one number, and equal rows of costs to one row, so that the
    zero-sum methods apply whenever they can.
    """
    defaults = vars(AttackerParameters())
    values = parse_section(section, "attacker", defaults)
    cost_table, cost_key = None, "attacker.ongoing_cost"
    resolve_action_names(attacks, "attacks", getattr(values["reward"], "index", None))
    costs = convert_arrow_table(values["ongoing_cost"])
    if is_sequence(costs) and is_sequence(validate_sequence(costs, cost_key)[0]):
        resolve_action_names(models, "models", getattr(costs, "index", None))
        resolve_action_names(attacks, "attacks", getattr(costs, "columns", None))
        costs = parse_model_attack_table(costs, cost_key, len(models), len(attacks))
        cost_table = to_rationals(costs)
        values["ongoing_cost"] = cost_table[0]
    list_axes = dict.fromkeys(("reward", "ongoing_cost"), (len(attacks), "attack"))
    values = _parse_values(values, "attacker", defaults, list_axes)
    if len(rewards := set(np.ravel(values["reward"]))) == 1:
        values["reward"] = rewards.pop()
    if cost_table is not None and (cost_table != cost_table[0]).any():
        values["ongoing_cost"] = cost_table
    return AttackerParameters(**values)


def _parse_values(
    section: Any, player: str, defaults: dict[str, Any], list_axes: dict[str, tuple[int, str]]
) -> dict[str, Any]:
    """Return the non-negative values of `section`, completed from `defaults`.

    `list_axes` has the required length and the axis name of each key that may be a list.
    """
    values = parse_section(section, player, defaults)
    for key, value in values.items():
        name = f"{player}.{key}"
        if key in list_axes and is_sequence(value):
            values[key] = parse_vector(validate_sequence(value, name, *list_axes[key]), name)
        elif value is not None or defaults[key] is not None:
            values[key] = parse_nonnegative(value, name)
    return values


def parse_model_attack_table(
    raw_table: Any,
    name: str,
    model_count: int,
    attack_count: int | None = None,
    *,
    is_probability: bool = False,
) -> Matrix:
    """Return `raw_table`, the setting `name`, with a row per model and a column per attack.

    `attack_count` defaults to the length of the first row.
    """
    rows = validate_sequence(raw_table, name, model_count, "model")
    attack_count = len(validate_sequence(rows[0], f"{name}[0]", attack_count, "attack"))
    validate_matrix_size(model_count, attack_count + 1)
    if getattr(rows, "ndim", 0) == 2:
        cells = rows.ravel()
    else:
        cells = [
            *validate_sequence(row, f"{name}[{index}]", attack_count, "attack")
            for index, row in enumerate(rows)
        ]
    try:
        return parse_array(cells, name, is_probability=is_probability).reshape(-1, attack_count)
    except InputError:
        # Parsing all cells at once is much faster, but its error cannot name the row.
        for index, row in enumerate(rows):
            parse_array(
                validate_sequence(row, name), f"{name}[{index}]", is_probability=is_probability
            )
        raise


def resolve_action_names(names: Any, key: str, *indexes: Any) -> Any:
    """Return `names`, the setting `key`, or by default the string labels of the pandas `indexes`.

    Values are matched by position, so `names` and all labels must agree.
    """
    for index in indexes:
        if getattr(index, "inferred_type", None) == "string":
            if is_sequence(names) and list(names) != list(index):
                raise InputError(
                    f"{key} are {format_values(names)}, "
                    f"but the data is labelled {format_values(index)}"
                )
            names = list(index) if names is None else names
    return names
