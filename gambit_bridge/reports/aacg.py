"""Text, tables and plots for the classification game, in terms of clean and robust accuracy."""

import numpy as np
lazy from matplotlib.axes import Axes

from gambit_bridge.core.rational import to_floats
from gambit_bridge.core.strategy import Equilibrium, Mix
from gambit_bridge.games.aacg.game import AACGame
from gambit_bridge.io.number_format import (
    format_count,
    format_number,
    format_percent,
    format_saving,
)
from gambit_bridge.io.serialization import Document
from gambit_bridge.policy.schema import StressRecord
from gambit_bridge.reports.blocks import Block, ReportTable
from gambit_bridge.reports.charts import NEUTRAL_COLOR, add_side_legend, truncate_label
from gambit_bridge.reports.game_text import GameFormatter, describe_strategy, unwrap_single_type
from gambit_bridge.reports.policy_text import (
    PerformanceSummary,
    PolicyFormatter,
    describe_regret,
    is_baseline_kept,
)
lazy from gambit_bridge.games.aacg.theory import analyze_two_by_two
lazy from gambit_bridge.robust.policy_decoding import Promise

_MAX_LEGEND_MODELS = 9
_METRIC_LABELS = {
    "accuracy": "Clean accuracy",
    "robustness": "Accuracy under the strongest attack",
    "attacked_share": "Share of samples attacked",
    "ccr": "Share classified correctly",
}
_STRESS_LABELS = {
    "no_attack": "Nobody attacks",
    "all_attacked": "The attacker controls every sample",
    "free_attacks": "Attacking costs nothing",
}
# The best response and the precondition of each case in the paper's analysis of the 2×2 game.
_PAPER_CASES = {
    "1": ("never attack", "1 - mu_adv < rob_2"),
    "2": ("always attack", "rob_1 < 1 - mu_adv"),
    "3": ("attacker indifferent", "rob_1 <= 1 - mu_adv <= rob_2"),
    "A": ("always defend", "break-even < r_max"),
    "B": ("never defend", "delta mu < delta acc"),
    "C": ("defender indifferent", "0 <= break-even <= r_max"),
}


class AACGFormatter(GameFormatter[AACGame]):
    shrink_hint = "fewer data.models and data.attacks"

    def summarize(self, game: AACGame, equilibrium: Equilibrium) -> str:
        metrics, attacks = equilibrium.metrics, game.drop_no_attack(equilibrium.attacker)
        attacker_text = "The attacker does not attack"
        if len(attacks.actions):
            probability = metrics["attack_probability"]
            frequency = (
                "always attacks"
                if probability == 1
                else f"attacks {format_percent(probability)} of the time"
            )
            attacker_text = (
                f"The attacker {frequency} with {describe_strategy(game, 1, attacks.normalize())}, "
                f"reaching {format_percent(metrics['attacked_share'])} of the traffic"
            )
        prefix = "a random mix of " if len(equilibrium.defender.actions) > 1 else ""
        return (
            f"Deploy {prefix}{describe_strategy(game, 0, equilibrium.defender)}. {attacker_text}, "
            f"and {format_percent(metrics['ccr'])} of all samples are classified correctly."
        )

    def build_tables(self, game: AACGame, equilibrium: Equilibrium) -> list[Block]:
        (defender, attacker), metrics = equilibrium.profile, equilibrium.metrics
        robustness = game.compute_robustness(defender)
        success_rates = [*(format_percent(1 - value) for value in robustness), "-"]
        model_rows = [
            (game.models[model], format_percent(probability), format_percent(game.accuracy[model]))
            for model, probability in defender.to_key()
        ]
        attack_rows = [
            (game.get_label(1, attack), format_percent(probability), success_rates[attack])
            for attack, probability in attacker.to_key()
        ]
        rates = {
            "Share of traffic attacked": metrics["attacked_share"],
            "Correct classification rate (CCR)": metrics["ccr"],
            "Attack success rate (ASR)": metrics["asr"],
        }
        payoffs = {
            "Defender's payoff per sample": metrics["defender_payoff_per_sample"],
            "Attacker's payoff per attacked sample": metrics["attacker_payoff_per_sample"],
            "Defender's utility": defender.utility,
            "Attacker's utility": attacker.utility,
        }
        outcome_rows = [
            *((label, format_percent(rate)) for label, rate in rates.items()),
            *((label, format_number(payoff)) for label, payoff in payoffs.items()),
        ]
        return [
            ReportTable("", ("Model", "Probability", "Clean accuracy"), model_rows),
            ReportTable("", ("Attack", "Probability", "Success rate"), attack_rows),
            ReportTable("Outcome", (), outcome_rows),
        ]

    def build_analysis(self, game: AACGame, concept: str) -> tuple[Document, list[Block]]:
        """Return what the paper proves about the Nash equilibria of a 2×2 `game`."""
        if concept != "nash" or len(game.attackers) > 1:
            return {}, []
        game = unwrap_single_type(game)
        if not (analysis := analyze_two_by_two(game)):
            return {}, []
        delta_acc, delta_rob, delta_mu = map(
            format_number, (analysis.delta_accuracy, analysis.delta_robustness, analysis.delta_mu)
        )
        conclusion = (
            "do not defend" if analysis.do_not_defend else "defending pays if the attacker attacks"
        )
        text = (
            "The paper's rule is not to defend when r_max <= (delta acc - delta mu) / (delta acc + "
            f"delta rob) = ({delta_acc} - {delta_mu}) / ({delta_acc} + {delta_rob}) = "
            f"{format_percent(analysis.break_even)}. Here r_max is "
            f"{format_percent(game.required_r_max)}, so {conclusion}."
        )
        if theorem := analysis.theorem_1:
            text += (
                f" Theorem 1 applies: the only equilibrium has s1 = {theorem['s1']} on "
                f"{analysis.standard_model}, and r1 = {theorem['r1']} on attacking."
            )
        else:
            text += " Theorem 1's conditions for a fully mixed equilibrium are not met."
        rows = [
            (f"Case {case}", *_PAPER_CASES[case], "yes" if holds else "no")
            for case, holds in analysis.cases.items()
        ]
        title = (
            f"The paper's cases (model 1 is {analysis.standard_model}; "
            f"mu_adv = {format_number(analysis.attacker_mu)})"
        )
        table = ReportTable(title, ("", "Best response", "Precondition", "Holds"), rows)
        return vars(analysis), [text, table]

    def draw(self, game: AACGame, equilibrium: Equilibrium, ax: Axes) -> None:
        (super().draw if game.attackers else _plot_ccr_curves)(game, equilibrium, ax)


class AACGPolicyFormatter(PolicyFormatter):
    system_noun = "models"
    retry_hint = (
        "If one source can retry at no cost, use keyed draws (keys and secret in draw): however "
        "many attempts it makes under one key, it gains no more than by seeing the draw."
    )
    bound_labels = frozendict(
        {
            "attacker.ongoing_cost": ("low attack cost", "high attack cost"),
            "attacker.ongoing_cost.factor": ("low attack cost", "high attack cost"),
            "attacker.launch_cost": ("low launch cost", "high launch cost"),
        }
    )

    @property
    def nominal_label(self) -> str:
        return super().nominal_label if "r_max" in self.fitted["parameters"] else "Highest r_max"

    def format_check(self, check: Promise) -> tuple[str, str, str]:
        if check.name == "deterrence":
            return "Attacker's payoff", "at most 0", format_number(check.observed)
        return _METRIC_LABELS[check.name], *super().format_check(check)[1:]

    def describe_stress(self, stress: StressRecord) -> str:
        if stress["case"] == "stronger_attack":
            loss = format_percent(stress["settings"].get("robustness_lost"))
            return f"A stronger attack takes {loss} off every robust accuracy"
        return _STRESS_LABELS.get(stress["case"]) or super().describe_stress(stress)

    def build_headline(self) -> str:
        fitted = self.fitted
        if "regret" not in fitted:
            return super().build_headline()
        low, high = fitted["policy"]["ranges"]["r_max"]
        decision = "Randomise." if len(self.policy.actions) > 1 else "Do not randomise."
        text = f"{decision} {self.describe_rule()} With r_max anywhere from {low:g} to {high:g},"
        if not self.has_user_baseline:
            text = f"{text} it was chosen to minimise the worst regret."
        elif is_baseline_kept(self):
            text = f"Keep your model. {text} nothing else is safely better."
            if not low:
                text += " That includes no attack at all; policy.ranges.r_max can rule that out."
        else:
            text = (
                f"{text} it saves at least {format_saving(fitted['worst_saving_percent'])} of the "
                f"cost of {self.baseline_name}, {self.format_action(self.policy.baseline)}."
            )
        return f"{text} {describe_regret(fitted['regret'])}"

    def build_metric_rows(self, summaries: list[PerformanceSummary]) -> list[tuple[str, ...]]:
        rows = [
            (label, *(format_percent(summary.metrics.get(key)) for summary in summaries))
            for key, label in _METRIC_LABELS.items()
        ]
        return [*rows, *super().build_metric_rows(summaries)]

    def build_caveats(self) -> list[Block]:
        fitted, blocks = self.fitted, list[Block]()
        if test_size := fitted["parameters"].get("test_size"):
            blocks.append(
                "The cost is what is lost against a free classifier that is always right. The "
                f"policy allows for the sampling error of {format_count(test_size, 'test sample')} "
                "(test_size), and counts on no deterrent that this could explain."
            )
        if "measured" in fitted:
            attack_count = len(fitted["measured"])
            blocks.append(f"The fitting measured {format_count(attack_count, 'attack')}.")
        if "table" in fitted and fitted["table"]["capped"]:
            blocks.append(
                "Each model counts for no more than under its own worst attack, since "
                + (
                    "the attacks on the mix were still gaining."
                    if "measured" in fitted
                    else "these attacks were made on single models and transferred. In Python, "
                    "fit_policy(game, attack=f) measures the robustness of the mix itself."
                )
            )
        elif len(self.policy.actions) > 1 and "measured" not in fitted:
            blocks.append(
                "The values hold for the attacks in the table, made anew on each model. If they "
                "were made on one model and transferred to the others, set transfer = true."
            )
        return blocks

    def build_stress_blocks(self, title: str) -> list[Block]:
        fitted = self.fitted
        if is_baseline_kept(self):  # its saving over itself is always 0, so its cost is shown
            rows = [(self.nominal_label, self.format_cost(fitted["scenarios"][0]["cost"]))]
            rows += [
                (self.describe_stress(stress), self.format_cost(stress["cost"]))
                for stress in fitted["stresses"]
            ]
            return [ReportTable(title, ("Case", "Cost"), rows)]
        blocks, saving = super().build_stress_blocks(title), fitted["saving_percent"]
        if "regret" in fitted and saving < 0 and len(blocks) > 1:
            blocks[1] = (
                "These are at the top of r_max's range. There it already costs "
                f"{format_saving(-saving)} more than {self.baseline_name}, in exchange for doing "
                "better at lower r_max."
            )
        return blocks


def format_ccr_axes(ax: Axes, x_label: str) -> None:
    """Label `ax` as the correct classification rate against `x_label`, both in percent."""
    ax.set(xlabel=x_label, ylabel="Correct classification rate (CCR)")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(lambda rate, _: format_percent(rate))


def _plot_ccr_curves(game: AACGame, equilibrium: Equilibrium, ax: Axes) -> None:
    """Plot each model's CCR against the attacked fraction, as in the paper's figures 1 and 4.

    The attack is the one in `equilibrium`, or the best-paying one if the attacker does not attack.
    """
    defender, attack = equilibrium.defender, game.drop_no_attack(equilibrium.attacker)
    if not len(attack.actions):
        attack = Mix.pure(int(game.compute_attacker_payoffs(defender)[:-1].argmax()))
    attack = attack.normalize()
    accuracy = to_floats(game.accuracy)
    robustness = to_floats(attack.compute_expectation(game.robustness.T))
    # The best model has the highest payoff, which with costs need not mean the highest CCR.
    clean_payoffs, attacked_payoffs = (
        to_floats(game.replace({"r_max": r_max}).compute_defender_payoffs(attack))
        for r_max in (0, 1)
    )
    fractions = np.linspace(0, 1, 1001)
    payoffs = np.outer(clean_payoffs, 1 - fractions) + np.outer(attacked_payoffs, fractions)
    best_models = payoffs.argmax(axis=0)
    all_models = range(len(accuracy))
    deployed = defender.actions[np.argsort(-defender.probabilities)]
    others = all_models if len(accuracy) <= _MAX_LEGEND_MODELS else []
    labelled = list(dict.fromkeys([*best_models, *deployed, *others]))[:_MAX_LEGEND_MODELS]

    unlabelled = np.setdiff1d(all_models, labelled)
    ax.plot([0, 1], [accuracy[unlabelled], robustness[unlabelled]], color="0.85", linewidth=0.6)
    handles = []
    for rank, model in enumerate(labelled):
        ccr = accuracy[model] + fractions * (robustness[model] - accuracy[model])
        color = f"C{rank + (rank > 6)}"  # C7 is grey, like the unlabelled models
        handles += ax.plot(fractions, ccr, color=color, linewidth=1)
        ax.plot(fractions, np.where(best_models == model, ccr, np.nan), color=color, linewidth=4)
    metrics, r_max = equilibrium.metrics, game.required_r_max
    handles += [
        *ax.plot([], [], color=NEUTRAL_COLOR, linewidth=4),
        ax.axvline(float(r_max), color=NEUTRAL_COLOR, linestyle=":"),
        *ax.plot(metrics["attacked_share"] or 0, metrics["ccr"] or 0, "ko", clip_on=False),
    ]
    labels = [truncate_label(game.models[model]) for model in labelled]
    labels += ["Best model at this share", f"r_max = {format_percent(r_max)}", "Equilibrium"]
    add_side_legend(ax, handles, labels)
    attack_label = (
        truncate_label(game.get_label(1, attack.actions[0]))
        if len(attack.actions) == 1
        else f"a mix of {len(attack.actions)} attacks"
    )
    ax.set(xlim=(0, 1), title=f"Models against {attack_label}")
    format_ccr_axes(ax, "Share of traffic attacked")
