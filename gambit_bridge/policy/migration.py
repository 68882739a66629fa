"""The current form of a stored fit record, whichever release wrote it.

Early policy files lack some keys of `FitRecord`. Every default and reconstruction of those is here.
`Policy.fitted` stays as it was stored, so that saving a loaded policy reproduces its file.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

import msgspec

from gambit_bridge.core.errors import InputError
from gambit_bridge.io.files import validate_json_depth
from gambit_bridge.policy.schema import Action, FitRecord, Metrics, ReaderRecord, UncertaintyRecord


@dataclass(frozen=True)
class MigratedFit:
    """A read-only view of `stored`, in which the keys that early files lack have a value.

    Each is computed on access, so a malformed note does not stop a policy from loading and drawing.
    """

    stored: FitRecord

    @property
    def notes(self) -> dict[str, str]:
        """The notes on how the fitting data were read: ``fitted["data"]``."""
        return self.stored.get("data", {})

    @property
    def baseline(self) -> Action:
        """The action that savings are measured against: in early files, the best pure strategy."""
        return self.stored.get("baseline", self.stored["best_fixed"])

    @property
    def uncertainty(self) -> UncertaintyRecord:
        """The ``[policy]`` settings. Early policies were fitted at the nominal values only."""
        return self.stored.get("policy") or UncertaintyRecord(
            baseline=None, doubt=1, ranges={}, given_ranges=[], budget=None, tries=1
        )

    @property
    def explicit_ranges(self) -> dict[str, tuple[float, float]]:
        """The ranges that the user set in ``policy.ranges``, by dotted key."""
        ranges, explicit_keys = self.uncertainty["ranges"], self.uncertainty["given_ranges"]
        return {key: bounds for key, bounds in ranges.items() if key in explicit_keys}

    @property
    def is_robustness_from_asr(self) -> bool:
        """Whether ``metrics["robustness"]`` is under the expected attack, not the strongest one."""
        metrics = self.stored.get("metrics", {})
        return "robustness" not in metrics and metrics.get("asr") is not None

    @property
    def metrics(self) -> Metrics:
        """The metrics at fitting. Early files have the attack success rate and no robustness."""
        metrics = self.stored.get("metrics", {})
        if self.is_robustness_from_asr:
            return metrics | {"robustness": 1 - (metrics["asr"] or 0)}
        return metrics

    @property
    def reading(self) -> ReaderRecord:
        """How the fitting data were read. Early files have this only in their notes."""
        if "reading" in self.stored:
            return self.stored["reading"]
        try:
            settings = msgspec.convert(json.loads(self.notes.get("settings", "{}")), dict[str, Any])
            validate_json_depth(settings, "fitted.data.settings")
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise InputError(f"the policy's data settings are malformed: {error}") from None
        return ReaderRecord(settings=settings, discretised="discretised" in self.notes)

    @property
    def sample_sizes(self) -> tuple[float, float] | None:
        """The numbers of benign events and attacks at fitting. Early files have them in a note."""
        if "sample" in self.stored:
            return self.stored["sample"]["benign"], self.stored["sample"]["attacks"]
        note = self.notes.get("samples", "").replace(",", "")
        counts = re.fullmatch(r"([1-9]\d{0,17}) attacks ([1-9]\d{0,17}) benign", note)
        return (int(counts[2]), int(counts[1])) if counts else None

    @property
    def label_and_score_names(self) -> tuple[str, str]:
        """The label and score columns at fitting, from the notes. Each is "" if there was none."""
        if "positive class" not in self.notes:
            return "", ""
        note = self.notes.get("columns", "")
        match = re.fullmatch("label (.*?), score (.*)", note)
        return (match[1], match[2]) if match else ("", note)

    @property
    def model_name_setting(self) -> str | None:
        """The ``data.name`` that reproduces the model names at fitting, if the notes give one."""
        if self.notes.get("layout", "").startswith("long, with rates in"):
            return "*"  # versions up to 0.3.0 joined all text columns in this layout
        match = re.match("name (.*?); accuracy ", self.notes.get("columns", ""))
        return match[1].replace(", ", ",") if match and "layout" not in self.notes else None
