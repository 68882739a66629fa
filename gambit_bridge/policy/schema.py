"""The schema of a policy file, and its validation. docs/deploying.md describes each key."""

from typing import Annotated, Any, Literal, NotRequired, Required, TypedDict

import msgspec

from gambit_bridge.core.errors import InputError

PER_POINT = "per point"  # a placeholder for a list of costs, which a policy does not store

type Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]
type Finite = Annotated[float, msgspec.Meta(ge=-1e308, le=1e308)]
type SampleSize = Annotated[float, msgspec.Meta(gt=0, le=1e308)]  # an effective number of samples
type PositiveInt = Annotated[int, msgspec.Meta(ge=1)]
type Threshold = Finite | Literal["Infinity", "-Infinity"]
type Rule = Literal["score >= threshold", "score <= threshold", "any detector alarms"]
RULE_OF_DIRECTION: dict[str, Rule] = {"higher": "score >= threshold", "lower": "score <= threshold"}
ANY_DETECTOR: Rule = "any detector alarms"  # each by its own direction
type Metrics = dict[str, Finite | None]
type Settings = dict[str, Any]  # a game file's values, by dotted key


class Action(TypedDict, total=False):
    """A threshold, with the parameters of the strongest attack that evades it; or a model."""

    probability: Probability
    threshold: Threshold | list[Threshold]  # with several detectors, one for each
    intensity: Probability
    miss_cost: Finite
    reward: Finite
    model: str
    index: Annotated[int, msgspec.Meta(ge=0)]


class ScenarioRecord(TypedDict):
    """The costs of the policy and the baseline under the parameter overrides `settings`."""

    settings: Settings
    cost: Finite
    baseline_cost: Finite
    saving_percent: Finite


class StressRecord(ScenarioRecord):
    """A scenario outside the uncertainty set, which the policy was not optimised for."""

    case: str


class UncertaintyRecord(TypedDict):
    """The ``[policy]`` settings, with the resolved range of each uncertain parameter."""

    baseline: Threshold | list[Threshold] | str | None  # None: the best pure strategy
    doubt: Finite
    ranges: dict[str, tuple[Finite, Finite]]
    given_ranges: list[str]  # the keys whose range the user set
    budget: Probability | None
    tries: PositiveInt


class ReaderRecord(TypedDict):
    """How the fitting data were read, so that other data can be read the same way."""

    settings: Settings
    discretised: bool


class SampleRecord(TypedDict):
    """A summary of the fitting scores, for drift tests."""

    benign: SampleSize
    attacks: SampleSize
    alarm_rate: Probability
    quantiles: list[tuple[Finite, Probability]]  # a threshold, and its alarm rate on all events


class DetectorRecord(TypedDict):
    name: str
    direction: Literal["higher", "lower"]
    sample: SampleRecord


class AttackKindRecord(TypedDict):
    """A measured kind of attack at fitting."""

    name: str
    samples: SampleSize
    caught: Probability
    cost_if_unseen: NotRequired[Finite]  # of the policy that is fitted without it
    caught_if_unseen: NotRequired[Probability]


class PureStrategyRecord(TypedDict):
    """The best pure strategy, and its savings over the baseline."""

    action: Action
    saving_percent: Finite
    worst_saving_percent: Finite


class RegretRecord(TypedDict):
    """The maximum regret, relative to the optimal policy for known parameters."""

    policy: Finite
    best_fixed: Finite
    model: str  # the single model with the least regret


class TableRecord(TypedDict):
    """The robustness table at fitting."""

    fingerprint: str
    attacks: list[str]
    capped: bool  # each model's robustness was capped at that under its own worst attack


class MeasurementRecord(TypedDict):
    """Each model's accuracy under an adaptive attack on `mix`."""

    mix: dict[str, Probability]
    accuracy: dict[str, Probability]


class FitRecord(TypedDict, total=False):
    """The inputs and results of fitting. `MigratedFit` supplies the keys that early files lack."""

    concept: str
    verdict: Literal["randomize", "fixed"]
    saving_percent: Finite
    worst_saving_percent: Finite
    unsure_saving_percent: Finite  # of a candidate that was rejected as not significant
    margin: Required[Probability]
    guaranteed_utility: Required[Finite]
    guaranteed_cost: Finite
    measured_utility: Finite  # without the margin and sampling error, as `evaluate` computes it
    stackelberg_utility: Required[Finite | None]  # None if it was too slow to compute
    best_fixed_utility: Required[Finite]
    best_fixed: Required[Action]
    best_single: PureStrategyRecord
    metrics: Metrics
    baseline: Action
    baseline_utility: Finite
    baseline_metrics: Metrics
    scenarios: list[ScenarioRecord]
    stresses: list[StressRecord]
    policy: UncertaintyRecord
    max_thresholds: PositiveInt
    cap_cost: Finite
    ends: tuple[Action, Action]
    curve: str
    sample: SampleRecord
    detectors: Annotated[list[DetectorRecord], msgspec.Meta(min_length=1)]  # of a measured game
    kinds: Annotated[list[AttackKindRecord], msgspec.Meta(min_length=1)]
    intensities: list[Probability]  # on the lattice that the thresholds span
    regret: RegretRecord
    table: TableRecord
    measured: list[MeasurementRecord]
    reading: ReaderRecord
    title: str
    parameters: Required[Settings]
    data: dict[str, str]


class PolicyFile(TypedDict):
    game: str
    rule: NotRequired[Rule | None]
    actions: Annotated[list[Action], msgspec.Meta(min_length=1)]
    fitted: FitRecord


def validate_policy_document(document: object) -> None:
    """Raise an `InputError` unless `document` is a valid policy. Unknown keys are ignored."""
    try:
        stored = msgspec.convert(document, PolicyFile)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from None
    fitted, has_thresholds = stored["fitted"], stored.get("rule") is not None
    required = {"threshold", "intensity", "miss_cost", "reward"} if has_thresholds else {"model"}
    if has_thresholds and "detectors" in fitted:
        required = {"threshold"}
    actions = [*stored["actions"], fitted["best_fixed"]]
    actions += [fitted["baseline"]] if "baseline" in fitted else []
    actions += [fitted["best_single"]["action"]] if "best_single" in fitted else []
    for action in [*actions, *fitted.get("ends", [])]:
        _require_keys(action, required, "an action")
        _validate_threshold_count(stored, action)
    for action in stored["actions"]:
        _require_keys(action, {"probability"}, "an action")
    _require_keys(fitted, {"ends"} if "intensity" in required else set(), "fitted")
    if "verdict" in fitted:
        selection = {"saving_percent", "worst_saving_percent", "scenarios", "stresses", "policy"}
        performance = {"metrics", "baseline", "baseline_utility", "baseline_metrics"}
        _require_keys(fitted, selection | performance, "fitted")


def _validate_threshold_count(stored: PolicyFile, action: Action) -> None:
    detector_count, threshold = len(stored["fitted"].get("detectors", [])), action.get("threshold")
    if stored.get("rule") != ANY_DETECTOR:
        if isinstance(threshold, list) or detector_count > 1:
            raise InputError(f"several detectors need the rule {ANY_DETECTOR!r}")
    elif not (isinstance(threshold, list) and len(threshold) == detector_count > 1):
        raise InputError("each action needs a list with a threshold for every detector")


def _require_keys(table: Action | FitRecord, keys: set[str], name: str) -> None:
    if missing := keys - set(table):
        raise InputError(f"{name} has no {min(missing)!r}")
