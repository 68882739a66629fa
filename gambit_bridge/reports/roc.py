"""Text, tables and plots for the ROC game, in terms of alerts, precision, catches and cost."""

from itertools import islice
from numbers import Real

import numpy as np
lazy from matplotlib.axes import Axes

from gambit_bridge.core.game import NO_ATTACK
from gambit_bridge.core.rational import Indices, Vector, format_exact, to_floats
from gambit_bridge.core.strategy import Equilibrium, Mix
from gambit_bridge.equilibrium.verification import compute_expected_pure_utilities
from gambit_bridge.games.roc.cost_model import MISS_COST_SLOPE_KEY
from gambit_bridge.games.roc.game import ROCGame
from gambit_bridge.games.roc.point_selection import subsample_evenly
from gambit_bridge.games.roc.solver import compute_precision, drop_no_attack
from gambit_bridge.io.number_format import (
    format_amount,
    format_count,
    format_number,
    format_percent,
    format_saving,
)
from gambit_bridge.io.serialization import Columns
from gambit_bridge.policy.schema import Action, StressRecord
from gambit_bridge.reports.blocks import Block, ReportTable
from gambit_bridge.reports.charts import (
    NEUTRAL_COLOR,
    add_panel_above,
    iterate_agent_colors,
    truncate_label,
)
from gambit_bridge.reports.game_text import GameFormatter, list_agent_names
from gambit_bridge.reports.policy_text import PerformanceSummary, PolicyFormatter
lazy from gambit_bridge.robust.policy_decoding import Promise

_MAX_EQUILIBRIUM_ROWS = 14  # more thresholds than this are grouped
_MAX_POLICY_ROWS = 8
_MAX_BARS = 30  # thresholds that are closer on the x-axis than this allows are binned
_MAX_CURVE_POINTS = 1500
_DEFAULT_VOLUME = 10_000  # events that alerts are counted in, if the daily volume is not given
_DAILY_METRICS = {
    "alerts_per_day": ("Alerts a day", format_amount),
    "precision": ("Precision", format_percent),
    "caught_per_day": ("Attacks caught a day", format_amount),
    "cost_per_day": ("Cost a day", format_amount),
}
# The label of each check, and the prefix of its expected value.
_CHECK_LABELS = {
    "false_positive_rate": ("False-positive rate", ""),
    "budget": ("Budget for false positives", "at most "),
    "max_fpr": ("Highest false-positive rate of any threshold", "at most "),
    "catch_rate": ("Share caught", ""),
    "alarm_rate": ("Alarm rate", ""),
    "score_spread": ("Shift in the scores' spread", "at most "),
}


class ROCFormatter(GameFormatter[ROCGame]):
    def build_action_columns(self, game: ROCGame, player: int, actions: Indices) -> Columns:
        points, indices = game.points, actions[actions < game.shape[0]]
        columns = (
            {"intensity": points.intensity} if player else {"fpr": points.fpr, "tpr": points.tpr}
        )
        if points.thresholds is not None:
            columns = {"threshold": points.thresholds, **columns}
        padding = [None] * (len(actions) - len(indices))  # for "no attack"
        return {
            name: to_floats(values[indices]).tolist() + padding for name, values in columns.items()
        }

    def summarize(self, game: ROCGame, equilibrium: Equilibrium) -> str:
        rule = _describe_roc_rule(game, equilibrium.defender)
        return summarize_threshold_equilibrium(rule, equilibrium)

    def build_tables(self, game: ROCGame, equilibrium: Equilibrium) -> list[Block]:
        defender, attacker = equilibrium.defender.to_floats(), equilibrium.attacker
        attacks = drop_no_attack(game, attacker)
        support = defender.merge_supports(attacks)
        defender_probabilities, attacker_probabilities = (
            strategy.dense(game.shape[0])[support] for strategy in (defender, attacks)
        )
        rows = []
        for group in _group_support(defender_probabilities, attacker_probabilities):
            endpoints = support[group[[0, -1]]]
            rows.append(
                (
                    _format_point_range(game, endpoints),
                    f"{len(group):,}",
                    format_percent(defender_probabilities[group].sum()),
                    format_percent(attacker_probabilities[group].sum()),
                    _format_rate_range(game.points.fpr[endpoints]),
                    _format_rate_range(game.points.tpr[endpoints]),
                )
            )
        if attacker.actions[-1] == game.shape[0]:
            rows.append((NO_ATTACK, "", "", format_percent(attacker.probabilities[-1]), "", ""))
        title = "How often the defender uses each threshold, and the attacker just evades it"
        header = "Threshold", "Points", "Defender", "Attacker", "False positives", "True positives"
        return [ReportTable(title, header, rows), build_outcome_table(equilibrium)]

    def draw(self, game: ROCGame, equilibrium: Equilibrium, ax: Axes) -> None:
        """Plot every strategy over the false-positive rate, below the ROC curve."""
        fpr, tpr = to_floats(game.points.fpr), to_floats(game.points.tpr)
        defender = equilibrium.defender.to_floats()
        attacks = [drop_no_attack(game, play) for play in equilibrium.attackers]
        best_fixed = int(compute_expected_pure_utilities(game).argmax())
        support = np.concatenate(
            [defender.actions, *(mix.actions for mix in attacks), [best_fixed]]
        )
        agent_names = list(map(truncate_label, list_agent_names(game)))
        format_fpr_axis(ax, fpr, fpr[support])
        _plot_probability_bars(ax, fpr, support, [defender, *attacks], agent_names)
        ax.axvline(
            fpr[best_fixed], color=NEUTRAL_COLOR, linestyle=":", label="Best fixed threshold"
        )
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=4, frameon=False)

        curve_ax = _plot_curve_above(ax, fpr, tpr)
        curve_ax.set_ylim(0, 1.06 if game.attackers else 1.02)
        curve_ax.axvline(fpr[best_fixed], color=NEUTRAL_COLOR, linestyle=":")
        if game.attackers:
            _mark_type_attacks(curve_ax, fpr, tpr, attacks, agent_names[1:])
        title = (
            f"{format_count(len(defender.actions), 'threshold')} in play; expected cost "
            f"{format_number(equilibrium.metrics['cost'])}"
        )
        if no_attack_probability := 1 - (equilibrium.metrics["attack_probability"] or 0):
            title += f"; no attack {format_percent(no_attack_probability)} of the time"
        curve_ax.set_title(title)


class ROCPolicyFormatter(PolicyFormatter):
    action_noun = "threshold"
    retry_hint = (
        "If one source can retry at no cost, use keyed draws (keys and secret in decide): however "
        "many attempts it makes under one key, it gains no more than by seeing the draw. If it can "
        "also change its key at no cost, set policy.tries."
    )
    bound_labels = frozendict(
        {
            "defender.false_positive_cost": ("low false-alarm cost", "high false-alarm cost"),
            "defender.alarm_cost": ("low false-alarm cost", "high false-alarm cost"),
            "rational_ratio": ("few adaptive attackers", "many adaptive attackers"),
            "defender.miss_cost.low": ("steep miss cost", "shallow miss cost"),
            MISS_COST_SLOPE_KEY: ("shallow miss cost", "steep miss cost"),
        }
    )

    def _get_scalar(self, key: str) -> float | None:
        value = self.parameters.get(key)
        return float(value) if isinstance(value, Real) else None

    def _never_alarms(self, infinite_threshold: float) -> bool:
        return (infinite_threshold > 0) == (self.policy.rule == "score >= threshold")

    def _format_threshold_range(self, thresholds: Vector) -> str:
        labels = (
            f"{threshold:.4g}"
            if np.isfinite(threshold)
            else ("never" if self._never_alarms(threshold) else "always")
            for threshold in thresholds[[0, -1]]
        )
        return " to ".join(dict.fromkeys(labels))

    def format_action(self, action: Action) -> str:
        return repr(float(str(action["threshold"]))).removesuffix(".0")

    def format_cost(self, cost: float) -> str:
        """Return `cost` per day if the volume and prevalence are given, and else per attack."""
        volume, prevalence = self._get_scalar("volume"), self._get_scalar("prevalence")
        if volume and prevalence:
            return format_amount(cost * volume * prevalence)
        return format_number(cost)

    def format_check(self, check: Promise) -> tuple[str, str, str]:
        if check.name == "better_than_chance":
            return "Better than chance", "AUC above 0.5", f"{check.observed:.3f}"
        label, prefix = _CHECK_LABELS[check.name]
        return label, prefix + format_percent(check.promised), format_percent(check.observed)

    def describe_rule(self) -> str:
        thresholds, rule = self.policy.choices, str(self.policy.rule)
        if len(thresholds) > 1:
            return (
                f"For each event, draw one of {len(thresholds):,} thresholds "
                f"({self._format_threshold_range(thresholds)}), and raise an alarm when {rule}."
            )
        if np.isinf(thresholds[0]):
            return f"{'Never' if self._never_alarms(thresholds[0]) else 'Always'} raise an alarm."
        threshold = self.format_action(self.policy.actions[0])
        return f"Raise an alarm when {rule.replace('threshold', threshold)}."

    def describe_stress(self, stress: StressRecord) -> str:
        if stress["case"] == "tries":
            return f"The attacker gets {stress['settings'].get('policy.tries')} attempts"
        if stress["case"] == "flat_miss_cost":
            return "A low-intensity attack does as much harm as any"
        return super().describe_stress(stress)

    def build_metric_rows(self, summaries: list[PerformanceSummary]) -> list[tuple[str, ...]]:
        volume, prevalence = self._get_scalar("volume"), self._get_scalar("prevalence")
        fprs = [summary.metrics.get("false_positive_rate") or 0 for summary in summaries]
        tprs = [summary.metrics.get("true_positive_rate") or 0 for summary in summaries]
        rows: list[tuple[str, ...]] = []
        if prevalence:
            alert_counts = (
                (volume or _DEFAULT_VOLUME) * (prevalence * tpr + (1 - prevalence) * fpr)
                for fpr, tpr in zip(fprs, tprs)
            )
            precisions = (compute_precision(prevalence, *rates) for rates in zip(fprs, tprs))
            alert_label = "Alerts a day" if volume else f"Alerts in {_DEFAULT_VOLUME:,} events"
            rows += [
                (alert_label, *map(format_amount, alert_counts)),
                ("Precision", *map(format_percent, precisions)),
            ]
        cost_label = "Cost a day" if volume and prevalence else "Cost per attack"
        return [
            *rows,
            ("Share of attacks caught", *map(format_percent, tprs)),
            ("False-positive rate", *map(format_percent, fprs)),
            (cost_label, *(self.format_cost(-summary.utility) for summary in summaries)),
        ]

    def build_action_table(self) -> ReportTable:
        thresholds, probabilities = self.policy.choices, self.policy.probabilities
        indices = np.arange(len(thresholds))
        # The last threshold usually has most of the probability, so it gets its own row.
        groups = np.array_split(indices[:-1], min(_MAX_POLICY_ROWS, len(thresholds)) - 1)
        rows = [
            (
                self._format_threshold_range(thresholds[group]),
                f"{len(group):,}",
                format_percent(probabilities[group].sum()),
            )
            for group in [*groups, indices[-1:]]
        ]
        header = "Thresholds", "Count", "Probability"
        return ReportTable("From the highest alarm rate to the lowest", header, rows)

    def build_caveats(self) -> list[Block]:
        fitted, blocks = self.fitted, self._describe_best_pure_strategy()
        baseline_fpr = fitted["baseline_metrics"].get("false_positive_rate") or 0
        baseline_tpr = fitted["baseline_metrics"].get("true_positive_rate")
        baseline_thresholds = np.array(self.policy.baseline["threshold"], dtype=float)
        is_constant = baseline_fpr == baseline_tpr and baseline_tpr in (0, 1)
        if self.has_user_baseline and is_constant and np.isfinite(baseline_thresholds).any():
            blocks.append(
                f"The baseline threshold raises an alarm on {'every' if baseline_tpr else 'no'} "
                "event in these data. Check that policy.baseline is on the scores' scale."
            )
        if self.policy.migrated.reading["settings"].get("data.prediction"):
            blocks.append(
                "A score here is the probability of an attack. Where the detector predicts benign, "
                "give decide one minus its confidence."
            )
        limits = {"budget": fitted["policy"]["budget"], "max_fpr": self._get_scalar("max_fpr")}
        blocks += [
            f"The baseline threshold exceeds the {name}: its false-positive rate is "
            f"{format_percent(baseline_fpr)}, against {format_percent(limit)}. Keeping to that may "
            "cost more."
            for name, limit in limits.items()
            if limit is not None and baseline_fpr > limit
        ]
        if len(self.policy.actions) > 1:
            worst_fpr = format_percent(fitted["metrics"].get("worst_false_positive_rate"))
            blocks.append(
                f"The highest false-positive rate of any of its thresholds is {worst_fpr}; max_fpr "
                "can limit that."
            )
        return blocks

    def _describe_best_pure_strategy(self) -> list[Block]:
        if not (best := self.fitted.get("best_single")):
            return []
        threshold = self.format_action(best["action"])
        if threshold == self.format_action(self.policy.baseline):
            return [f"Without randomising, nothing is safely better than {self.baseline_name}."]
        return [
            f"Without randomising, the best single threshold is {threshold}. Its saving is "
            f"{format_saving(best['saving_percent'])} at nominal values, and "
            f"{format_saving(best['worst_saving_percent'])} in the worst case."
        ]


# Text and tables


def summarize_threshold_equilibrium(
    rule: str, equilibrium: Equilibrium, attack_text: str | None = None
) -> str:
    """Return the defender's `rule` with its cost, and a sentence on the attacker.

    `attack_text` says how the attacker attacks. By default it gives the mean intensity.
    """
    metrics, attacker_text = equilibrium.metrics, "A rational attacker does not attack."
    if probability := metrics["attack_probability"]:
        frequency = "" if probability == 1 else f" {format_percent(probability)} of the time"
        attack_text = attack_text or (
            f"at a mean intensity of {metrics['attack_intensity']:.2f} on a scale from 0 to 1"
        )
        attacker_text = (
            f"A rational attacker attacks{frequency} {attack_text}, and "
            f"{format_percent(metrics['catch_probability'])} of those attacks are caught."
        )
    return (
        f"{rule}: the expected cost is {format_number(metrics['cost'])}, at a false-positive rate "
        f"of {format_percent(metrics['false_positive_rate'])}. {attacker_text}"
    )


def build_outcome_table(equilibrium: Equilibrium) -> ReportTable:
    """Return the table of the cost's components and the rates in `equilibrium`."""
    metrics = equilibrium.metrics
    rows = [
        ("Expected cost", format_number(metrics["cost"])),
        ("- from false alarms", format_number(metrics["false_alarm_cost"])),
        ("- from background misses", format_number(metrics["background_miss_cost"])),
        ("- from rational attacks", format_number(metrics["rational_attack_cost"])),
        ("False-positive rate", format_percent(metrics["false_positive_rate"])),
        ("- at the worst threshold", format_percent(metrics["worst_false_positive_rate"])),
        ("True-positive rate", format_percent(metrics["true_positive_rate"])),
        ("Attacker's utility", format_number(equilibrium.attacker.utility)),
        *(
            (label, format_metric(metrics[key]))
            for key, (label, format_metric) in _DAILY_METRICS.items()
            if key in metrics
        ),
    ]
    return ReportTable("Outcome", (), rows)


def _describe_roc_rule(game: ROCGame, strategy: Mix) -> str:
    """Return the defender's `strategy` as an instruction, without a full stop."""
    support_size, has_thresholds = len(strategy.actions), game.points.thresholds is not None
    if support_size == 1:
        label = game.get_label(0, strategy.actions[0])
        if not has_thresholds:
            return f"Always operate at {label}"
        return f"Raise an alarm when {label}" if label.startswith("score") else label.capitalize()
    point_range = _format_point_range(game, strategy.actions)
    if not has_thresholds:
        return f"Draw one of {support_size:,} operating points ({point_range}) at random"
    return (
        f"Draw one of {support_size:,} thresholds ({point_range}) at random, and raise an alarm "
        f"when score {game.alarm_operator} threshold"
    )


def _format_point_range(game: ROCGame, indices: Indices) -> str:
    """Return the thresholds, or else the labels, of the first and last points in `indices`."""
    thresholds, endpoints = game.points.thresholds, np.unique(indices[[0, -1]])
    if thresholds is None:
        return " to ".join(game.labels(0, endpoints))
    # A threshold shown alone may be copied into a detector, so it keeps every digit.
    format_threshold = format_exact if len(endpoints) == 1 else "{:.6g}".format
    return " to ".join(
        format_threshold(threshold) if np.isfinite(threshold) else game.get_label(0, index)
        for index, threshold in zip(endpoints.tolist(), thresholds[endpoints])
    )


def _format_rate_range(rates: Vector) -> str:
    return " to ".join(dict.fromkeys(map(format_percent, rates)))


def _group_support(defender: Vector, attacker: Vector) -> list[Indices]:
    """Return groups of consecutive indices into the probabilities `defender` and `attacker`.

    Groups have similar total probability. An index with a probability of 0.2 or more is alone.
    """
    indices = np.arange(len(defender))
    if len(indices) <= _MAX_EQUILIBRIUM_ROWS:
        return np.split(indices, indices[1:])
    is_alone = np.maximum(defender, attacker) >= 0.2
    alone = indices[is_alone]
    cumulative = np.where(is_alone, 0, defender + attacker).cumsum()
    quantiles = np.linspace(0, cumulative[-1], 10)[1:-1]
    cuts = np.searchsorted(cumulative, quantiles, side="right")
    boundaries = np.union1d(cuts, [*alone, *(alone + 1)]).astype(int)
    return [group for group in np.split(indices, boundaries) if len(group)]


# Plots


def format_fpr_axis(ax: Axes, curve_fpr: Vector, visible_fpr: Vector) -> None:
    """Fit the x-axis to `visible_fpr`, on a symmetric log scale if it spans decades.

    The least positive rate in `curve_fpr` sets the resolution near zero.
    """
    resolution = curve_fpr[curve_fpr > 0].min(initial=1)
    low, high = visible_fpr.min(), max(visible_fpr.max(), resolution)
    if high > 30 * max(low, resolution):
        linear_limit = 10 ** np.floor(np.log10(max(low, resolution)))
        ax.set_xscale("symlog", linthresh=linear_limit, linscale=0.4)
        if high < 3000 * linear_limit:
            ax.xaxis.get_major_locator().set_params(subs=(1, 3))  # type: ignore[call-arg]
        ax.set_xlim(low / 2 if low else -linear_limit / 3, min(2 * high, 1.3))
    else:
        padding = max(0.15 * (high - low), resolution / 2 if high in (low, resolution) else 0)
        ax.set_xlim(max(low - 2 * padding, -padding / 2), min(high + 2 * padding, 1.05))
    ax.xaxis.set_major_formatter(lambda rate, _: format_percent(rate) if 0 <= rate <= 1 else "")
    ax.set_xlabel("False-positive rate of the threshold")


def _plot_probability_bars(
    ax: Axes, fpr: Vector, support: Indices, strategies: list[Mix], names: list[str]
) -> None:
    """Plot `strategies` as grouped bars at `fpr`, binned if the points of `support` are close."""
    # Bars are laid out in axis coordinates, so that their widths are equal on either scale.
    transform = ax.xaxis.get_transform()
    left, right = transform.transform(ax.get_xlim())
    half_width = (right - left) / _MAX_BARS / 2.2
    bin_width = 2.2 * half_width
    occupied = np.unique(transform.transform(fpr[support]))
    is_binned = len(occupied) > 1 and np.diff(occupied).min() < 2 * half_width
    for agent, (strategy, color, name) in enumerate(zip(strategies, iterate_agent_colors(), names)):
        positions = transform.transform(fpr[strategy.actions])
        if is_binned:
            bin_indices = np.round((positions - occupied[0]) / bin_width)
            positions = occupied[0] + bin_indices * bin_width
        centers, inverse = np.unique(positions, return_inverse=True)
        offsets = ((2 * edge / len(strategies) - 1) * half_width for edge in (agent, agent + 1))
        starts, ends = (transform.inverted().transform(centers + offset) for offset in offsets)
        heights = np.bincount(inverse, strategy.probabilities, len(centers))
        if len(centers):
            ax.bar(starts, heights, ends - starts, align="edge", color=color, label=name)
    ax.set_ylabel("Probability" + (" (pooled)" if is_binned else ""))
    heights = np.array([bar.get_height() for bars in ax.containers for bar in bars])
    if heights.min() < heights.max() / 50:  # rarely drawn thresholds deter, so they must be visible
        ax.set(yscale="log", ylim=(max(heights.min() / 3, 1e-5), 3))
    else:
        ax.set_ylim(0, heights.max() * 1.25)
    ax.yaxis.set_major_formatter(lambda value, _: format_percent(value) if value <= 1 else "")


def _plot_curve_above(ax: Axes, fpr: Vector, tpr: Vector) -> Axes:
    """Return new axes above `ax`, with the part of the ROC curve that is in its x-range."""
    low, high = ax.get_xlim()
    visible = np.flatnonzero((fpr >= low) & (fpr <= high)).tolist()
    with_neighbors = np.arange(max(visible[0] - 1, 0), min(visible[-1] + 2, len(fpr)))
    near_zero = np.flatnonzero(fpr <= high / 30)  # a log scale magnifies these
    indices = np.union1d(
        subsample_evenly(with_neighbors, _MAX_CURVE_POINTS),
        subsample_evenly(near_zero, _MAX_CURVE_POINTS),
    )
    curve_ax = add_panel_above(ax)
    curve_ax.tick_params(labelbottom=False)
    curve_ax.spines[["top", "right"]].set_visible(False)
    curve_ax.plot(fpr[indices], tpr[indices], color="black", linewidth=1.2)
    curve_ax.set(ylabel="True-positive rate", xlim=(low, high))
    curve_ax.yaxis.set_major_formatter(lambda rate, _: format_percent(rate))
    return curve_ax


def _mark_type_attacks(
    ax: Axes, fpr: Vector, tpr: Vector, attacks: list[Mix], type_names: list[str]
) -> None:
    """Mark each type's `attacks` on the curve, in decreasing sizes so that none hides another."""
    sizes, colors = np.linspace(9, 5, len(attacks)), islice(iterate_agent_colors(), 1, None)
    for attack, name, color, size in zip(attacks, type_names, colors, sizes):
        indices = subsample_evenly(attack.actions, _MAX_BARS)
        label = name if len(indices) else f"{name} (deterred)"
        ax.plot(fpr[indices], tpr[indices], "o", color=color, markersize=size, label=label)
    ax.legend(loc="lower right", ncols=1 + len(attacks) // 5, frameon=False, fontsize="small")
