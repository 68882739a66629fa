"""Text, tables and plots for games with measured attack kinds or several detectors."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
lazy from matplotlib.axes import Axes

from gambit_bridge.core.deadline import ANALYSIS_SECONDS, NO_DEADLINE, compute_optional
from gambit_bridge.core.game import NO_ATTACK
from gambit_bridge.core.rational import Indices, Matrix, Vector, to_floats
from gambit_bridge.core.strategy import Equilibrium, Mix
from gambit_bridge.games.measured.contributions import (
    compute_detector_contributions,
    evaluate_non_strategic_choice,
)
from gambit_bridge.games.measured.cost_model import SAMPLING_ERROR_KEY
from gambit_bridge.games.measured.game import MeasuredGame
from gambit_bridge.games.roc.curve import format_joint_label
from gambit_bridge.games.roc.point_selection import subsample_evenly
from gambit_bridge.io.number_format import format_amount, format_number, format_percent, join_words
from gambit_bridge.io.serialization import Columns, Document, to_json_value
from gambit_bridge.policy.schema import Action, AttackKindRecord, StressRecord
from gambit_bridge.reports.blocks import Block, ReportTable
from gambit_bridge.reports.charts import (
    ATTACKER_COLOR,
    DEFENDER_COLOR,
    NEUTRAL_COLOR,
    add_side_legend,
    truncate_label,
)
from gambit_bridge.reports.game_text import GameFormatter, describe_strategy
from gambit_bridge.reports.policy_text import explain_measured_utility
from gambit_bridge.reports.roc import (
    ROCPolicyFormatter,
    build_outcome_table,
    summarize_threshold_equilibrium,
)
from gambit_bridge.robust.statistics import compute_wilson_upper_bound
lazy from gambit_bridge.robust.policy_decoding import Promise

_SMALL_SAMPLE_SIZE = 30  # an attack kind with fewer samples gets a caveat
_GROUP_COUNT = 12  # a longer list of thresholds is grouped
_KIND_CHECK_LABELS = {
    "weakest_kind": "Share caught of the weakest kind",
    "new_kind": "Share caught of a kind it never saw",
}
_MAX_LINE_POINTS = 1500
_MAX_SCATTER_POINTS = 1500  # of each class
_TICK_COUNT = 7
_KIND_COLORS = ATTACKER_COLOR, "#cc79a7", "#e69f00", "#009e73"  # for the kinds that evade most
_FULL_MARKER_AREA = 500  # for a probability of 1


class MeasuredFormatter(GameFormatter[MeasuredGame]):
    def build_action_columns(self, game: MeasuredGame, player: int, actions: Indices) -> Columns:
        indices = actions[actions < game.shape[1] - 1] if player else game.row_points[actions]
        padding = [None] * (len(actions) - len(indices))  # for "no attack"
        if player and game.kinds:
            return {"kind": [*game.labels(1, indices), *padding]}
        rates = (
            {"intensity": game.intensity}
            if player
            else {"fpr": game.lattice.fpr, "tpr": game.lattice.tpr}
        )
        thresholds = game.get_thresholds(indices)
        columns = {
            "threshold": to_json_value(thresholds if _is_joint(game) else thresholds[:, 0]),
            **{name: to_floats(values[indices]).tolist() for name, values in rates.items()},
        }
        return {name: values + padding for name, values in columns.items()}

    def summarize(self, game: MeasuredGame, equilibrium: Equilibrium) -> str:
        attacks = equilibrium.attacker.truncate_before(game.shape[1] - 1).normalize()
        attack_text = f"with {describe_strategy(game, 1, attacks)}" if game.kinds else None
        rule = _describe_measured_rule(game, equilibrium.defender)
        return summarize_threshold_equilibrium(rule, equilibrium, attack_text)

    def build_tables(self, game: MeasuredGame, equilibrium: Equilibrium) -> list[Block]:
        defender = game.to_point_strategy(equilibrium.defender.to_floats())
        attacker, attack_count = equilibrium.attacker.to_floats(), game.lattice.attack_count
        attack_indices = np.append(game.attack_columns, attack_count)[attacker.actions]
        attack_probabilities = np.bincount(attack_indices, attacker.probabilities, attack_count + 1)
        title = "How often the defender uses each threshold"
        if game.kinds:
            points, probabilities = defender.actions, {"Defender": defender.probabilities}
            kind_tables = [_build_kind_table(game, equilibrium.defender, attack_probabilities)]
        else:
            title += ", and the attacker just evades it"
            points = np.union1d(defender.actions, np.flatnonzero(attack_probabilities[:-1]))
            probabilities = {
                "Defender": defender.dense(attack_count)[points],
                "Attacker": attack_probabilities[points],
            }
            kind_tables = []
        thresholds = game.get_thresholds(points)
        table = _build_threshold_table(title, game.detectors.names, thresholds, probabilities)
        return [table, *kind_tables, build_outcome_table(equilibrium)]

    def build_analysis(self, game: MeasuredGame, concept: str) -> tuple[Document, list[Block]]:
        """Return the non-strategic choice, each detector's contribution, and the grid's size."""
        document: Document = {}
        blocks: list[Block] = []
        if game.kinds:
            outcome = evaluate_non_strategic_choice(game)
            document["ignoring_the_attacker"] = vars(outcome)
            if outcome.kinds:
                blocks.append(
                    f"Ignoring the attacker, the best choice is {outcome.choice}. That leaves "
                    f"{join_words(outcome.kinds)} open, and costs {format_number(outcome.cost)} "
                    f"against {format_number(outcome.best_fixed_cost)} for the best fixed one."
                )
        compute = partial(compute_detector_contributions, game)
        if _is_joint(game) and (
            contributions := compute_optional(compute, NO_DEADLINE, ANALYSIS_SECONDS)
        ):
            document["detectors"] = list(map(vars, contributions))
            rows = [
                (
                    detector.name,
                    *map(format_number, (detector.cost_alone, detector.cost_without)),
                    format_percent(detector.saving),
                )
                for detector in contributions
            ]
            header = "Detector", "Cost alone", "Cost without it", "Saving that it adds"
            blocks.append(ReportTable("What each detector adds to the commitment", header, rows))
        if game.is_grid:
            document["grid"] = list(game.lattice.shape)
            blocks.append(
                f"This game is a grid: {game.remarks()['grid']}. A commitment has the stated cost "
                "against any attack, but a finer grid may cost less; a Nash equilibrium is one of "
                "the grid only."
            )
        return document, blocks

    def draw(self, game: MeasuredGame, equilibrium: Equilibrium, ax: Axes) -> None:
        (_plot_threshold_plane if _is_joint(game) else _plot_catch_rates)(game, equilibrium, ax)
        ax.set_title(f"Expected cost {format_number(equilibrium.metrics['cost'])}")


class MeasuredPolicyFormatter(ROCPolicyFormatter):
    bound_labels = ROCPolicyFormatter.bound_labels | {
        SAMPLING_ERROR_KEY: ("evasion as measured", "evasion at its upper bound")
    }

    def format_action(self, action: Action) -> str:
        if not self.policy.detectors:
            return super().format_action(action)
        directions = [detector["direction"] for detector in self.fitted["detectors"]]
        thresholds = np.array(action["threshold"], dtype=float).tolist()
        return format_joint_label(thresholds, self.policy.detectors, directions, 0, short=False)

    def format_check(self, check: Promise) -> tuple[str, str, str]:
        name, _, subject = check.name.partition(": ")
        if label := _KIND_CHECK_LABELS.get(name):
            expected, observed = format_percent(check.promised), format_percent(check.observed)
        else:
            label, expected, observed = super().format_check(replace(check, name=name))
        return f"{label}: {subject}" if subject else label, expected, observed

    def describe_rule(self) -> str:
        actions = self.policy.actions
        if not self.policy.detectors:
            return super().describe_rule()
        if len(actions) > 1:
            return (
                f"For each event, draw one of {len(actions):,} sets of thresholds, and raise an "
                f"alarm when {join_words(self.policy.detectors, 9, 'or')} reaches its own."
            )
        rule = self.format_action(actions[0])
        return "Never raise an alarm." if rule == "never alarm" else f"Raise an alarm when {rule}."

    def describe_stress(self, stress: StressRecord) -> str:
        if stress["case"] == SAMPLING_ERROR_KEY:
            return "Each kind evades at its upper confidence bound"
        return super().describe_stress(stress)

    def build_action_table(self) -> ReportTable:
        policy = self.policy
        if not policy.detectors:
            return super().build_action_table()
        columns = {"Probability": policy.probabilities}
        return _build_threshold_table("What is drawn", policy.detectors, policy.choices, columns)

    def build_caveats(self) -> list[Block]:
        fitted, blocks = self.fitted, super().build_caveats()
        if grid := self.policy.migrated.notes.get("grid"):
            blocks.append(f"The thresholds are from a grid: {grid}.")
        is_deterred = fitted["metrics"].get("attack_probability") == 0
        if is_deterred and not explain_measured_utility(self):
            worst_cost = self.format_cost(max(scenario["cost"] for scenario in fitted["scenarios"]))
            if worst_cost != self.format_cost(-fitted["guaranteed_utility"]):
                blocks.append(
                    "The cost assumes that a rational attacker does not attack. In the worst "
                    f"scenario, it is {worst_cost}."
                )
        if not self.has_user_baseline and SAMPLING_ERROR_KEY in fitted["policy"]["ranges"]:
            blocks.append(
                "The best fixed threshold here is the best that holds despite the kinds' sampling "
                "error. At the measured rates, as in solve, another may cost less."
            )
        blocks += [
            self._describe_upper_bound_cost(stress)
            for stress in fitted["stresses"]
            if stress["case"] == SAMPLING_ERROR_KEY
        ]
        if small_samples := [
            _describe_small_sample(kind)
            for kind in fitted.get("kinds", [])
            if kind["samples"] < _SMALL_SAMPLE_SIZE
        ]:
            blocks.append(
                f"There are few samples of {join_words(small_samples)}. The policy has a lower "
                f"alarm rate than {self.baseline_name} only where that pays despite their sampling "
                "error."
            )
        return blocks

    def _describe_upper_bound_cost(self, stress: StressRecord) -> str:
        cost, baseline_cost = map(self.format_cost, (stress["cost"], stress["baseline_cost"]))
        suffix = "" if cost == baseline_cost else f", and {baseline_cost} with {self.baseline_name}"
        return (
            "If each kind evaded detection at its upper confidence bound (95%, one-sided), the "
            f"cost would be {cost}{suffix}."
        )

    def build_stress_blocks(self, title: str) -> list[Block]:
        stresses = self.fitted["stresses"]
        if "kinds" not in self.fitted or any(stress["saving_percent"] for stress in stresses):
            return [*super().build_stress_blocks(title), *self._build_unseen_kind_blocks()]
        # The policy is the baseline: its saving stays 0, but repeated attempts may raise its cost.
        rows = [
            (self.describe_stress(stress), self.format_cost(stress["cost"]))
            for stress in stresses
            if stress["settings"]
        ]
        table = ReportTable(title, ("Outside the scenarios", "Cost"), rows)
        return [table, *self._build_unseen_kind_blocks()]

    def _build_unseen_kind_blocks(self) -> list[Block]:
        """Return the leave-one-kind-out results, from the highest cost down."""
        kinds = [kind for kind in self.fitted.get("kinds", []) if "cost_if_unseen" in kind]
        if not kinds:
            return []
        nominal_cost = self.format_cost(-self.fitted["guaranteed_utility"])
        if all(self.format_cost(kind["cost_if_unseen"]) == nominal_cost for kind in kinds):
            return ["Fitted without any one kind, and then tested on it, it would cost the same."]
        kinds.sort(key=lambda kind: -kind["cost_if_unseen"])
        rows = [
            (
                kind["name"],
                format_amount(kind["samples"]),
                format_percent(kind["caught"]),
                format_percent(kind["caught_if_unseen"]),
                self.format_cost(kind["cost_if_unseen"]),
            )
            for kind in kinds
        ]
        title = "If a kind had been new: the policy fitted without it, and then tested on it"
        header = "Kind", "Samples", "Caught", "Caught if unseen", "Cost if unseen"
        return [
            ReportTable(title, header, rows),
            f"The next attack may be of a new kind. Without {kinds[0]['name']} in its data, the "
            f"policy would have cost {self.format_cost(kinds[0]['cost_if_unseen'])}, against "
            f"{nominal_cost} with it.",
        ]


# Text and tables


def _is_joint(game: MeasuredGame) -> bool:
    """Return whether `game` has named detectors, so that an action is a set of thresholds."""
    return bool(game.detectors.events.detectors)


def _describe_measured_rule(game: MeasuredGame, strategy: Mix) -> str:
    """Return the defender's `strategy` as an instruction, without a full stop."""
    if len(strategy.actions) == 1:
        label = game.get_label(0, strategy.actions[0])
        return label.capitalize() if label == "never alarm" else f"Raise an alarm when {label}"
    noun, condition = "sets of thresholds", "any detector reaches its own"
    if not _is_joint(game):
        noun, condition = "thresholds", f"score {game.detectors.curves[0].alarm_operator} threshold"
    count = len(strategy.actions)
    return f"Draw one of {count:,} {noun} at random, and raise an alarm when {condition}"


def _describe_small_sample(kind: AttackKindRecord) -> str:
    bound = compute_wilson_upper_bound(np.array(1 - kind["caught"]), np.array(kind["samples"]))
    return f"{kind['name']} ({kind['samples']:.0f}; up to {format_percent(bound)} may evade)"


def _build_kind_table(game: MeasuredGame, defender: Mix, attacker: Vector) -> ReportTable:
    """Return each kind's catch rate under `defender`, lowest first.

    `attacker` holds the probability of each kind, and then that of no attack.
    """
    evasion = to_floats(game.compute_evasion(defender))
    rows = [
        (
            game.kinds[kind],
            format_amount(game.kind_sizes[kind]),
            format_percent(max(1 - evasion[kind], 0)),
            format_percent(attacker[kind]),
        )
        for kind in np.argsort(-evasion, kind="stable")
    ]
    if attacker[-1]:
        rows.append((NO_ATTACK, "", "", format_percent(attacker[-1])))
    return ReportTable("Each kind of attack", ("Kind", "Samples", "Caught", "Attacker"), rows)


def _build_threshold_table(
    title: str, detectors: tuple[str, ...], thresholds: Matrix, probabilities: Mapping[str, Vector]
) -> ReportTable:
    """Return a table of `thresholds` (points by `detectors`) and the named `probabilities`.

    In a long list, consecutive points share a row, unless one has a large probability.
    """
    point_count, totals = len(thresholds), np.sum(list(probabilities.values()), axis=0)
    alone = np.flatnonzero(totals >= totals.sum() / _GROUP_COUNT)
    cuts = np.linspace(0, point_count, min(point_count, _GROUP_COUNT), endpoint=False).astype(int)
    boundaries = np.setdiff1d([*cuts, *alone, *(alone + 1)], [0, point_count])
    rows = [
        (
            *map(_format_threshold_range, thresholds[group].T),
            f"{len(group):,}",
            *(format_percent(column[group].sum()) for column in probabilities.values()),
        )
        for group in np.split(np.arange(point_count), boundaries)
    ]
    return ReportTable(title, (*detectors, "Points", *probabilities), rows)


def _format_threshold_range(thresholds: Vector) -> str:
    finite = thresholds[np.isfinite(thresholds)]
    if not len(finite):
        return "never"
    text = " to ".join(dict.fromkeys(f"{value:.6g}" for value in (finite.min(), finite.max())))
    return text if len(finite) == len(thresholds) else f"{text}, never"


# Plots


def _plot_catch_rates(game: MeasuredGame, equilibrium: Equilibrium, ax: Axes) -> None:
    """Plot each attack kind's catch rate against the threshold, with the defender's strategy."""
    lattice, defender = game.lattice, game.to_point_strategy(equilibrium.defender)
    # Scores may be clustered, so the x-axis is the intensity and only its labels are thresholds.
    positions = to_floats(game.intensity)

    def select_points(count: int) -> Indices:
        indices = positions.searchsorted(np.linspace(0, 1, count))
        return np.unique(indices.clip(max=lattice.size - 1))

    points = select_points(_MAX_LINE_POINTS)
    catch_rates = 1 - to_floats(lattice.compute_evasion_matrix(points))
    evasion = to_floats(game.compute_evasion(equilibrium.defender))
    for rank, kind in enumerate(np.argsort(-evasion, kind="stable")):
        if rank < len(_KIND_COLORS):
            label = truncate_label(game.kinds[kind], 20)
            style: Document = {"color": _KIND_COLORS[rank], "label": label, "zorder": 3}
        else:
            group_label = f"{len(evasion) - rank} more" if rank == len(_KIND_COLORS) else None
            style = {"color": "#bbbbbb", "label": group_label, "linewidth": 0.8}
        ax.step(positions[points], catch_rates[:, kind], **style)
    fpr = to_floats(lattice.fpr[points])
    ax.step(positions[points], fpr, color="black", linestyle=":", label="Benign events")
    ax.vlines(
        positions[defender.actions],
        0,
        to_floats(defender.probabilities),
        DEFENDER_COLOR,
        linewidth=3,
        label="Probability of the threshold",
        zorder=4,
    )
    ticks = select_points(_TICK_COUNT)
    thresholds = game.get_thresholds(ticks)[:, 0]
    labels = [f"{threshold:.4g}" if np.isfinite(threshold) else "never" for threshold in thresholds]
    ax.set_xticks(positions[ticks], labels)
    ax.set(
        xlabel="Threshold, spaced by the alarms that it raises",
        ylabel="Share that raises an alarm",
        ylim=(0, 1.02),
    )
    ax.yaxis.set_major_formatter(lambda rate, _: format_percent(rate))
    add_side_legend(ax)


def _plot_threshold_plane(game: MeasuredGame, equilibrium: Equilibrium, ax: Axes) -> None:
    """Plot the events and the strategies in the score plane of the two most used detectors."""
    events = game.detectors.events
    defender = game.to_point_strategy(equilibrium.defender.to_floats())
    usage = defender.probabilities @ np.isfinite(game.get_thresholds(defender.actions))
    most_used = np.argsort(-usage, kind="stable")[:2]
    pair = np.sort(most_used)
    class_scores = [
        subsample_evenly(samples.scores, _MAX_SCATTER_POINTS)[:, pair]
        for samples in (events.benign, events.attacks)
    ]
    series = [("Thresholds drawn", defender, DEFENDER_COLOR, "o")]
    if not game.kinds:
        attacks = game.average_over_types(
            [play.to_floats().dense(game.shape[1]) for play in equilibrium.attackers]
        )
        series.append(("Attacks just under", Mix.from_dense(attacks[:-1]), ATTACKER_COLOR, "x"))
    coordinates = [game.get_thresholds(strategy.actions)[:, pair] for _, strategy, _, _ in series]
    finite = np.ma.masked_invalid(np.vstack([*class_scores, *coordinates]))
    low, high = finite.min(axis=0).data, finite.max(axis=0).data
    padding = np.where(high > low, high - low, 1) / 12
    low, high = low - padding, high + padding  # infinite thresholds are drawn at these edges
    class_styles = ("Benign events", NEUTRAL_COLOR), ("Known attacks", "#f0b27a")
    for scores, (label, color) in zip(class_scores, class_styles):
        ax.scatter(
            scores[:, 0], scores[:, 1], s=6, color=color, alpha=0.5, linewidths=0, label=label
        )
    for (label, strategy, color, marker), thresholds in zip(series, coordinates):
        if len(thresholds):
            x, y = thresholds.clip(low, high).T
            areas = 8 + _FULL_MARKER_AREA * strategy.probabilities
            ax.scatter(x, y, s=areas, color=color, marker=marker, alpha=0.7, label=label)
    for index, (axis, draw_line) in enumerate([(ax.xaxis, ax.axvline), (ax.yaxis, ax.axhline)]):
        edge = high[index] if game.detectors.signs[pair[index]] > 0 else low[index]
        edge_label = None if index else "Never alarms"
        draw_line(edge, color=NEUTRAL_COLOR, linestyle=":", linewidth=0.8, label=edge_label)
        axis.set_label_text(truncate_label(game.detectors.names[pair[index]], 50))
    add_side_legend(ax)
    legend = ax.get_legend()
    for handle in legend.legend_handles[:-1] if legend else ():
        handle.set_sizes([30])  # type: ignore[union-attr]
