"""Text and tables for a stored policy. Each game may override them in its users' terms."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from gambit_bridge.core.attacker_types import TYPE_KEY_PREFIX
from gambit_bridge.io.number_format import format_number, format_percent, format_saving, join_words
from gambit_bridge.io.serialization import format_setting
from gambit_bridge.policy.policy import Policy
from gambit_bridge.policy.schema import Action, RegretRecord, ScenarioRecord, StressRecord
from gambit_bridge.reports.blocks import Block, ReportTable
lazy from gambit_bridge.robust.policy_decoding import Promise

_SAVING_DECIMALS = 6  # scenarios whose saving_percent agrees to this many decimals share a row


class PerformanceSummary(NamedTuple):
    """The defender's utility and the metrics of one strategy on one data set."""

    utility: float
    metrics: Mapping[str, float | None]


class PolicyFormatter:
    """What differs between games in the presentation of a policy.

    Parameters
    ----------
    policy : Policy
    parameters : dict, optional
        The game parameters that scale the reported costs. By default, those used for fitting.
    """

    action_noun = "model"
    system_noun = "detector"  # what to inspect when a check fails
    retry_hint = ""  # how to protect a mixed policy from repeated attempts
    # Labels for a parameter's lower and upper bound, where "low KEY" and "high KEY" are unclear.
    bound_labels: ClassVar[Mapping[str, tuple[str, str]]] = frozendict()

    def __init__(self, policy: Policy, parameters: Mapping[str, object] | None = None) -> None:
        self.policy, self.fitted = policy, policy.fitted
        self.parameters = policy.fitted["parameters"] if parameters is None else parameters
        self.has_user_baseline = policy.migrated.uncertainty["baseline"] is not None
        self.baseline_name = (
            f"the {'baseline' if self.has_user_baseline else 'best fixed'} {self.action_noun}"
        )

    @property
    def nominal_label(self) -> str:
        """The name of the first scenario."""
        return "Nominal values"

    def format_action(self, action: Action) -> str:
        return action["model"]

    def format_cost(self, cost: float) -> str:
        return format_number(cost)

    def format_check(self, check: Promise) -> tuple[str, str, str]:
        """Return the label, expected value and observed value of `check`."""
        label = check.name.replace("_", " ").capitalize()
        return label, format_percent(check.promised), format_percent(check.observed)

    def describe_rule(self) -> str:
        """Return the sentence that says what to deploy."""
        actions = self.policy.actions
        if len(actions) == 1:
            return f"Deploy {self.format_action(actions[0])}."
        return f"Draw one of {len(actions):,} {self.action_noun}s at random for each sample."

    def describe_stress(self, stress: StressRecord) -> str:
        """Return the case of a stress test as a capitalised clause."""
        if stress["case"] == "sees_draw":
            return "The attacker sees each draw"
        return stress["case"].replace("_", " ").capitalize()

    def build_headline(self) -> str:
        """Return the recommendation: the decision, what to deploy, and what it saves."""
        fitted, noun, rule = self.fitted, self.action_noun, self.describe_rule()
        if "verdict" not in fitted:
            return (
                f"{rule} It was fitted at nominal parameter values only; fit it again for a policy "
                "that allows for uncertainty."
            )
        if is_baseline_kept(self):
            decision = f"Keep your {noun}." if self.has_user_baseline else "Do not randomise."
            if "unsure_saving_percent" in fitted:
                return (
                    f"{decision} {rule} A change would save "
                    f"{format_saving(fitted['unsure_saving_percent'])} on these data, but sampling "
                    "error could explain that. More labelled data may settle it."
                )
            return (
                f"{decision} {rule} No other {noun} is safely better, and no mix safely gains a "
                f"percentage point{_describe_uncertainty(self.policy)}."
            )
        is_mixed = len(self.policy.actions) > 1
        decision = "Randomise." if is_mixed else f"Change the {noun}; do not randomise."
        text = (
            f"{decision} {rule} Against {self.baseline_name}, "
            f"{self.format_action(self.policy.baseline)}, it "
            f"{_describe_saving(fitted['saving_percent'])} of the cost at nominal values"
        )
        if len(fitted["scenarios"]) == 1:
            return f"{text}. No parameter was treated as uncertain."
        worst_saving = _describe_saving(fitted["worst_saving_percent"])
        return f"{text}, and {worst_saving} in the worst case{_describe_uncertainty(self.policy)}."

    def build_metric_rows(self, summaries: list[PerformanceSummary]) -> list[tuple[str, ...]]:
        """Return one row per metric: its label, then a cell for each of `summaries`."""
        return [("Utility", *(format_number(summary.utility) for summary in summaries))]

    def build_action_table(self) -> ReportTable:
        """Return the table of a mixed policy's actions and their probabilities."""
        rows = [
            (self.format_action(action), format_percent(action["probability"]))
            for action in self.policy.actions
        ]
        return ReportTable("", (self.action_noun.title(), "Probability"), rows)

    def build_caveats(self) -> list[Block]:
        """Return what to know before deploying the policy."""
        return []

    def build_stress_blocks(self, title: str) -> list[Block]:
        """Return the stress tests: a table with `title`, its conclusion, and the retry hint."""
        savings = [
            (self.describe_stress(stress), stress["saving_percent"])
            for stress in self.fitted["stresses"]
        ]
        if not savings:
            return []
        clauses = {lowercase_first(label): round(saving, 1) for label, saving in savings}
        if losses := [clause for clause, saving in clauses.items() if saving < 0]:
            text = f"It would cost more than {self.baseline_name} if {join_words(losses, 9, 'or')}."
        elif any(clauses.values()):
            text = "None of these cases outside the scenarios would turn the saving into a loss."
        else:
            cases = join_words(list(clauses), 9, "or")
            return [f"Its saving is still {format_saving(0)} if {cases}."]
        hints = [self.retry_hint] if self.retry_hint and len(self.policy.actions) > 1 else []
        return [_build_savings_table(title, "Outside the scenarios", savings), text, *hints]


def lowercase_first(text: str) -> str:
    return text[0].lower() + text[1:]


def is_baseline_kept(formatter: PolicyFormatter) -> bool:
    """Return whether the only action of the formatter's policy is its baseline."""
    policy = formatter.policy
    labels = [formatter.format_action(action) for action in policy.actions[:2]]
    return labels == [formatter.format_action(policy.baseline)]


def format_utility(formatter: PolicyFormatter, payoff_name: str, utility: float) -> str:
    """Return `utility`, as a cost in the formatter's unit if `payoff_name` is "cost"."""
    return formatter.format_cost(-utility) if payoff_name == "cost" else format_number(utility)


def describe_regret(regret: RegretRecord) -> str:
    """Return the sentences on the worst regret of a policy that has only a range for r_max."""
    return (
        "Its worst regret, against the best policy for the true parameters, is "
        f"{format_number(regret['policy'])}; that of the best single model, {regret['model']}, is "
        f"{format_number(regret['best_fixed'])}. The other values are for the top of r_max's range."
    )


def explain_measured_utility(formatter: PolicyFormatter) -> list[str]:
    """Return a paragraph on the guaranteed and the measured payoff at fitting, if they differ."""
    fitted = formatter.fitted
    payoff_name = "cost" if "guaranteed_cost" in fitted else "utility"
    utility = fitted["guaranteed_utility"]
    guaranteed = format_utility(formatter, payoff_name, utility)
    measured = format_utility(formatter, payoff_name, fitted.get("measured_utility", utility))
    if guaranteed == measured:
        return []
    return [
        f"The policy's guaranteed {payoff_name}, {guaranteed}, counts every attack that may be a "
        f"best response within sampling error and the margin. Its {payoff_name} at the measured "
        f"rates, which evaluate reports, is {measured}."
    ]


def build_performance_table(
    formatter: PolicyFormatter,
    title: str,
    summaries: list[PerformanceSummary] | None = None,
    *,
    include_worst_case: bool = True,
) -> ReportTable:
    """Return the table of the baseline's metrics beside the policy's.

    `summaries` holds those two, by default on the fitting data. `include_worst_case` adds a row
    for the worst saving or regret at fitting, if there was more than one scenario.
    """
    fitted = formatter.fitted
    summaries = summaries or [
        PerformanceSummary(fitted["baseline_utility"], fitted["baseline_metrics"]),
        PerformanceSummary(fitted["guaranteed_utility"], fitted["metrics"]),
    ]
    rows = formatter.build_metric_rows(summaries)
    if include_worst_case and "regret" in fitted and not formatter.has_user_baseline:
        regrets = fitted["regret"]["best_fixed"], fitted["regret"]["policy"]
        rows.append(("Worst regret", *map(format_number, regrets)))
    elif include_worst_case and len(fitted["scenarios"]) > 1:
        worst_saving = format_saving(fitted["worst_saving_percent"])
        rows.append(("Saving in the worst case", "-", worst_saving))
    header = "", "Baseline" if formatter.has_user_baseline else "Best fixed", "Policy"
    return ReportTable(title, header, rows)


def build_scenario_table(formatter: PolicyFormatter) -> ReportTable:
    """Return the nominal saving, then the others from the worst up. Equal savings share a row."""
    nominal, *others = formatter.fitted["scenarios"]
    groups: dict[float, list[ScenarioRecord]] = {}
    for scenario in others:
        groups.setdefault(round(scenario["saving_percent"], _SAVING_DECIMALS), []).append(scenario)
    savings = [(formatter.nominal_label, nominal["saving_percent"])]
    savings += [(_label_scenarios(formatter, groups[saving]), saving) for saving in sorted(groups)]
    title = f"Saving over {formatter.baseline_name}"
    if any(key.startswith(TYPE_KEY_PREFIX) for key in formatter.fitted["policy"]["ranges"]):
        title += ", with the types' parameters and shares at their worst in each scenario"
    return _build_savings_table(title, "Scenario", savings)


def build_range_blocks(policy: Policy) -> list[Block]:
    """Return the table of the uncertain parameters' ranges, if `policy` has any."""
    ranges = policy.fitted["policy"]["ranges"]
    rows = [(key, *map(format_setting, bounds)) for key, bounds in ranges.items()]
    return [ReportTable("Uncertain parameters", ("", "From", "To"), rows)] if rows else []


def _label_scenarios(formatter: PolicyFormatter, scenarios: list[ScenarioRecord]) -> str:
    """Return a label that lists the parameter values that all of `scenarios` have in common."""
    parts = []
    for key, value in scenarios[0]["settings"].items():
        is_common = all(scenario["settings"].get(key) == value for scenario in scenarios)
        if is_common and not key.startswith(TYPE_KEY_PREFIX):
            bounds = formatter.fitted["policy"]["ranges"].get(key, ())
            labels = formatter.bound_labels.get(key, (f"low {key}", f"high {key}"))
            parts.append(
                labels[bounds.index(value)] if value in bounds else f"{key} {format_setting(value)}"
            )
    text = ", ".join(parts) or ("any other values" if len(scenarios) > 1 else "nominal values")
    return text[0].upper() + text[1:]


def _describe_uncertainty(policy: Policy) -> str:
    """Return the clause on the uncertainty set, or "" if `policy` has only the nominal scenario."""
    uncertainty = policy.fitted["policy"]
    if len(policy.fitted["scenarios"]) == 1:
        return ""
    if uncertainty["given_ranges"]:
        return ", with each uncertain parameter anywhere in its range"
    return f", with each uncertain parameter off by up to a factor of {uncertainty['doubt']:g}"


def _describe_saving(saving_percent: float) -> str:
    verb = "adds" if round(saving_percent, 1) < 0 else "saves"
    return f"{verb} {format_saving(abs(saving_percent))}"


def _build_savings_table(title: str, heading: str, savings: list[tuple[str, float]]) -> ReportTable:
    rows = [(label, format_saving(saving)) for label, saving in savings]
    return ReportTable(title, (heading, "Saving"), rows, [saving for _, saving in savings])
