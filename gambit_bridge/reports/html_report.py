"""A self-contained HTML report, for the person who must approve a change."""

from dataclasses import replace

from gambit_bridge.core.deadline import Deadline, use_deadline
from gambit_bridge.core.errors import InputError, TimeLimitError, import_optional
from gambit_bridge.core.game import Game
from gambit_bridge.equilibrium.comparison import compare
from gambit_bridge.equilibrium.dispatch import needs_general_methods
from gambit_bridge.games.aacg.game import AACGame
from gambit_bridge.io.files import PathLike, write_text
from gambit_bridge.policy.policy import Policy
from gambit_bridge.reports.blocks import Block, PngImage, Section
from gambit_bridge.reports.comparison import build_comparison_blocks
from gambit_bridge.reports.dispatch import create_policy_formatter
from gambit_bridge.reports.formatter import summarize_game_input
from gambit_bridge.reports.game_text import build_assumptions_table, unwrap_single_type
from gambit_bridge.reports.output import render_image
from gambit_bridge.reports.policy import EvaluationFormatter
from gambit_bridge.reports.policy_text import (
    build_performance_table,
    build_range_blocks,
    build_scenario_table,
    explain_measured_utility,
)
from gambit_bridge.reports.renderers import render_template
from gambit_bridge.reports.result import build_equilibrium_blocks, describe_method
from gambit_bridge.robust.evaluation import DEFAULT_RESAMPLES, Evaluation, evaluate
from gambit_bridge.robust.problem import NotDeployableError
from gambit_bridge.robust.selection import (
    DEFAULT_MARGIN,
    MAX_THRESHOLDS,
    parse_fit_options,
    solve_policy_problem,
)
lazy from gambit_bridge.games.aacg.regimes import regimes
lazy from gambit_bridge.reports.regimes import build_regime_blocks

_GENERAL_SECONDS = 5  # the time limit of the general methods for several attacker types
_OMITTED = "They are left out, and nothing above depends on them."


def report(
    game: Game,
    path: PathLike | None = None,
    *,
    held_out: object = None,
    margin: object = DEFAULT_MARGIN,
    max_thresholds: int = MAX_THRESHOLDS,
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = 0,
    timeout: float | None = None,
) -> str:
    """Build a page with the verdict, the baseline against the policy, and its stress tests.

    Parameters
    ----------
    game : Game
    path : path, optional
        Where to write the page.
    held_out : Game, path or DataFrame, optional
        Labelled data that the policy is not fitted to, as `evaluate` takes them.
    margin, max_thresholds
        As for `fit_policy`.
    resamples, seed : int
        As for `evaluate`.
    timeout : float, optional
        In seconds, for all of the work.

    Returns
    -------
    str
        The page, in HTML. It has no scripts or links.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.ROCGame(thresholds=[0.2, 0.5], fpr=[0.5, 0.01], tpr=[0.95, 0.9])
    >>> "Do not randomise." in gb.report(game)
    True
    """
    import_optional("matplotlib", "plot")
    with use_deadline(timeout) as deadline:
        options = parse_fit_options(margin, max_thresholds, deadline)
        try:
            policy, problem = solve_policy_problem(game, options)
        except NotDeployableError as error:
            sections = [Section("Verdict", [f"There is no policy to deploy: {error}."])]
            range_blocks: list[Block] = []
            nominal_game, has_nominal_values = game, True
        else:
            # The nominal scenario is empty unless it fills in a parameter that has only a range.
            nominal_game, has_nominal_values = problem.nominal_game, not problem.uncertainty.nominal
            data = nominal_game if held_out is None else held_out
            evaluation = evaluate(
                policy, data, resamples=resamples, seed=seed, timeout=deadline.get_timeout()
            )
            if not isinstance(evaluation, Evaluation):
                raise InputError("the held-out data have no labels that are known; see data.label")
            is_held_out = held_out is not None and not evaluation.in_sample
            sections = _build_policy_sections(policy, evaluation, is_held_out)
            range_blocks = build_range_blocks(policy)
    assumptions = replace(build_assumptions_table(nominal_game), title="")
    sections.append(Section("Assumptions", [*range_blocks, assumptions]))
    # The verdict does not depend on the equilibria, so their failure does not fail the report.
    try:
        sections += _build_regime_sections(unwrap_single_type(game), deadline)
        if has_nominal_values:
            sections += _build_equilibrium_sections(nominal_game, deadline)
    except TimeLimitError:
        text = (
            f"{_OMITTED} They did not finish in the time that a report gives them. The compare "
            "command waits longer."
        )
        sections.append(Section("Equilibria", [text]))
    except InputError as error:
        sections.append(Section("Equilibria", [f"{_OMITTED} The reason: {error}."]))
    title = game.title or game.notes.get("data", "gambit-bridge report")
    page = render_template(
        "report.html", title=title, input_lines=summarize_game_input(game), sections=sections
    )
    if path is not None:
        write_text(path, page)
    return page


def _build_policy_sections(
    policy: Policy, evaluation: Evaluation, is_held_out: bool
) -> list[Section]:
    """Return the verdict on `policy` and its evidence, or only a warning if a check fails."""
    formatter, evidence = create_policy_formatter(policy), EvaluationFormatter(evaluation)
    checks = evidence.build_check_blocks()
    if not evaluation.holds:
        warning = f"Do not deploy this yet. {evidence.build_headline()}"
        return [Section("Verdict", [warning, evidence.build_outcome_table(), *checks])]
    if is_held_out:
        title = "On held-out data; the worst case is from the fitting data"
        table = evidence.build_outcome_table(title, include_worst_case=True)
        source = " ".join([*map(str, evidence.summarize_input()), evidence.build_headline()])
    else:
        table = build_performance_table(formatter, "On the data it was fitted to")
        source = "There are no held-out data (--held-out), and in-sample estimates are optimistic."
    caveats = [*explain_measured_utility(formatter), *formatter.build_caveats()]
    action_tables = [formatter.build_action_table()] if len(policy.actions) > 1 else []
    return [
        Section("Verdict", [formatter.build_headline(), table, source, *caveats]),
        Section("Parameter uncertainty", [build_scenario_table(formatter)]),
        Section("Stress tests", formatter.build_stress_blocks(title="")),
        Section("Evidence", [*(checks if is_held_out else []), *evidence.build_interval_blocks()]),
        Section("What to draw from", action_tables),
    ]


def _build_regime_sections(game: Game, deadline: Deadline) -> list[Section]:
    """Return the section on the equilibrium for each r_max, if `regimes` applies to `game`."""
    if not isinstance(game, AACGame) or game.attackers:
        return []
    if 0 in game.payoff_spreads or game.non_zero_sum_key:
        return []
    result = regimes(game, timeout=deadline.get_timeout())
    image = PngImage("The best defence for each r_max", render_image(result))
    return [Section("The equilibrium for each r_max", [*build_regime_blocks(result), image])]


def _build_equilibrium_sections(game: Game, deadline: Deadline) -> list[Section]:
    """Return the sections on the comparison, on each solution concept, and on the methods."""
    # The general methods have no bound on their run time, and the verdict does not need them.
    solve_deadline = deadline.halve(_GENERAL_SECONDS) if needs_general_methods(game) else deadline
    comparison = compare(game, timeout=solve_deadline.get_timeout())
    blocks: list[Block | PngImage] = [
        "The rest takes the nominal values as exact, as the papers do. It is not the advice.",
        *build_comparison_blocks(comparison),
        PngImage("The defender's payoff under each policy", render_image(comparison)),
    ]
    sections = [Section("Equilibria", blocks)]
    results = {
        "If you commit in public (Stackelberg)": comparison.stackelberg,
        "If both sides choose at once (Nash)": comparison.nash,
    }
    for title, result in results.items():
        deadline.check()
        image = PngImage(title, render_image(result))
        sections.append(Section(title, [*build_equilibrium_blocks(result), image]))
    deadline.check()
    return [*sections, Section("How it was solved", list(map(describe_method, results.values())))]
