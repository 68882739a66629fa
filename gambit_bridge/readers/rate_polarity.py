"""Decide whether a table's rates are accuracies or error rates, from its headers and values."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from gambit_bridge.core.errors import InputError, format_value, format_values
from gambit_bridge.core.rational import Matrix, Vector, to_floats
from gambit_bridge.core.validation import parse_choice
from gambit_bridge.readers.robustness_headers import (
    Polarity,
    infer_polarity,
    infer_title_polarities,
)

_VALUES_HINTS = {  # by value of data.values
    "accuracy": "accuracy if the attacked rates are the fraction classified correctly",
    "success_rate": "success_rate if only the attacked rates are the fraction misclassified",
    "error": "error if the clean and the attacked rates are all error rates",
}
_EXCESS_TOLERANCE = 0.05  # a single rate under attack may exceed the clean rate by this much
# A median clean rate between these bounds could be an accuracy or an error rate.
_MIN_ACCURACY, _MAX_ERROR_RATE = 0.35, 0.6


@dataclass(frozen=True)
class RawRates:
    """A table's rates as fractions, with the headers that determine their polarity."""

    source: str
    clean: Vector
    attacked: Matrix  # a row per model
    clean_name: str | None  # None if data.accuracy holds the clean accuracy
    attack_names: list[str]
    title: str

    @property
    def clean_polarity(self) -> Polarity | None:
        return "accuracy" if self.clean_name is None else infer_polarity(self.clean_name)

    @property
    def attack_polarities(self) -> list[Polarity | None]:
        return list(map(infer_polarity, self.attack_names))

    def format_attack_names(self, polarity: Polarity | None) -> str:
        names = (name for name in self.attack_names if infer_polarity(name) == polarity)
        return format_values(dict.fromkeys(names))


def convert_to_accuracies(rates: RawRates, setting: object) -> tuple[Vector, Matrix, str]:
    """Return the clean and robust accuracies, and a note on which `rates` were inverted.

    `setting` is the value of ``data.values``. If it is None, the headers must be unambiguous.
    """
    if setting is None:
        values = _infer_values_setting(rates)
    else:
        values = parse_choice(setting, "data.values", _VALUES_HINTS)
    clean, polarities = rates.clean_polarity, rates.attack_polarities
    if values == "error" and clean == "accuracy" and rates.clean_name is not None:
        cause = f"{rates.clean_name!r} is not named like an error rate"
        _raise_polarity_error(rates, cause, "success_rate")
    if values == "accuracy":
        invert_clean = clean == "error" and "error" not in polarities
        invert_attacks = [False] * len(polarities)
    else:
        invert_clean = clean == "error" or (values == "error" and clean is None)
        has_error_header = "error" in (clean, *polarities)
        invert_attacks = [not (has_error_header and p == "accuracy") for p in polarities]
    accuracy = 1 - rates.clean if invert_clean else rates.clean
    robustness = rates.attacked.copy()
    robustness[:, invert_attacks] = 1 - robustness[:, invert_attacks]

    if setting is None and _improves_under_attack(accuracy, robustness):
        if invert_clean:
            cause = "read as error rates, most models would gain by an attack"
            _raise_polarity_error(rates, cause, "accuracy")
        cause = "for most models the clean rate lies below the attacked ones"
        _raise_polarity_error(rates, cause, *_list_error_settings(rates))
    title_polarities = infer_title_polarities(rates.title)
    if setting is None and None in polarities and "error" in title_polarities:
        names = rates.format_attack_names(None)
        cause = f"by the title {format_value(rates.title)}, {names} may be error rates"
        _raise_polarity_error(
            rates, cause, *_list_error_settings(rates), *title_polarities - {"error"}
        )
    is_suspect = (
        values == "success_rate" and clean is None and _list_error_settings(rates) == ["error"]
    )
    if is_suspect and _improves_under_attack(accuracy, robustness):
        cause = f"{rates.clean_name!r} is too low for an accuracy, and is not named as one"
        _raise_polarity_error(rates, cause, "error")
    if invert_clean:
        return accuracy, robustness, "error rates"
    return accuracy, robustness, "attack columns are success rates" if any(invert_attacks) else ""


def _infer_values_setting(rates: RawRates) -> str:
    """Return the value of ``data.values`` that the headers imply, or raise InputError."""
    polarities, unknown_names = rates.attack_polarities, rates.format_attack_names(None)
    if rates.clean_polarity == "error":
        if None not in polarities:
            return "error"
        cause = f"{rates.clean_name!r} is an error rate, but {unknown_names} may not be"
        are_errors = "error" in polarities or (rates.attacked >= rates.clean[:, None]).all()
        _raise_polarity_error(rates, cause, "error" if are_errors else "accuracy")
    if "error" in polarities:
        cause = f"{rates.format_attack_names('error')} seems not to be robust accuracy"
        if None in polarities:
            raise InputError(
                f"{rates.source}: {cause}, and {unknown_names} may or may not be. Add "
                "'accuracy' or 'ASR' to those names; data.values then applies to the right columns"
            )
        _raise_polarity_error(rates, cause, *_list_error_settings(rates))
    if rates.clean_name is None and None in polarities:
        cause = f"nothing says what {unknown_names} measures"
        _raise_polarity_error(rates, cause, "success_rate", "accuracy")
    return "accuracy"


def _improves_under_attack(accuracy: Vector, robustness: Matrix) -> bool:
    """Return whether most models are more accurate under attack, ignoring one small excess."""
    excess = to_floats(robustness) - to_floats(accuracy)[:, None]
    if np.count_nonzero(excess > 0) < 2 and excess.mean() <= _EXCESS_TOLERANCE:
        return False
    net_count = np.sign(excess.mean(axis=1)).sum()  # models that improve minus those that degrade
    return bool(net_count > 0 or (net_count == 0 and excess.mean() > 0))


def _list_error_settings(rates: RawRates) -> list[str]:
    """Return the plausible values of ``data.values``, given that the attacked rates are errors."""
    median = np.median(to_floats(rates.clean))
    if rates.clean_polarity == "accuracy" or median > _MAX_ERROR_RATE:
        return ["success_rate"]
    return ["error"] if median < _MIN_ACCURACY else ["error", "success_rate"]


def _raise_polarity_error(rates: RawRates, cause: str, *values: str) -> NoReturn:
    choices = ", or to ".join(_VALUES_HINTS[value] for value in values)
    raise InputError(f"{rates.source}: {cause}; set data.values to {choices}")
