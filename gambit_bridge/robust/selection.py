"""Selecting a strategy among a backend's candidates, and building its stored policy."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any, cast

from gambit_bridge.core.deadline import Deadline, compute_optional, report_stage, use_deadline
from gambit_bridge.core.errors import InputError
from gambit_bridge.core.game import Game, validate_game
from gambit_bridge.core.strategy import Mix
from gambit_bridge.core.validation import parse_choice, parse_integer, parse_probability
from gambit_bridge.equilibrium.dispatch import CONCEPTS
from gambit_bridge.io.serialization import build_game_context, to_json_value
from gambit_bridge.policy.policy import Policy
from gambit_bridge.policy.schema import (
    FitRecord,
    PureStrategyRecord,
    ReaderRecord,
    StressRecord,
    UncertaintyRecord,
)
from gambit_bridge.robust.attacker_types import reduce_to_single_attacker
from gambit_bridge.robust.cost_model import ScenarioCosts, get_worst_saving
from gambit_bridge.robust.problem import (
    Candidate,
    FitOptions,
    PolicyBackend,
    PolicyProblem,
    SignificanceTest,
    create_policy_backend,
)

DEFAULT_MARGIN = 0.001
MAX_THRESHOLDS = 100
MIN_RANDOMIZATION_GAIN = 1  # percentage points of the objective, over the best pure strategy
_MIN_MARGIN = 1e-9
_OPTIMUM_SECONDS = 3

# From each model's probability to each model's accuracy under an attack on that mix.
type AttackFunction = Callable[[dict[str, float]], Mapping[str, object]]


@dataclass(frozen=True)
class Selection:
    """An evaluated candidate.

    Attributes
    ----------
    results
        Its costs by scenario, with the nominal one first.
    objective
        In percentage points.
    insignificant_saving
        The highest nominal saving among the candidates that failed the significance test.
    best_pure
        The selection among the pure strategies, if this one was compared with it.
    """

    candidate: Candidate
    results: list[ScenarioCosts]
    objective: float
    insignificant_saving: float = 0
    best_pure: Selection | None = None

    @property
    def strategy(self) -> Mix:
        return self.candidate.strategy


def fit_policy(
    game: Game,
    *,
    concept: str = "stackelberg",
    margin: object = DEFAULT_MARGIN,
    max_thresholds: int = MAX_THRESHOLDS,
    attack: AttackFunction | None = None,
    timeout: float | None = None,
) -> Policy:
    """Return the policy with the best worst-case saving over the baseline.

    The game's ``policy`` settings give the baseline and the range of each uncertain parameter.
    Every reported value is computed from the probabilities as they are stored.

    Parameters
    ----------
    game : Game
    concept : {"stackelberg", "nash"}
        ``"nash"`` stores the defender's worst Nash equilibrium, even if it loses to the baseline.
    margin : number
        An attack counts as a best response if it is within this fraction of the attacker's payoff
        range of the best one.
    max_thresholds : int
        The maximum number of thresholds to draw from.
    attack : callable, optional
        For a mix of models. It takes ``{model: probability}``, and returns ``{model: accuracy}``
        for every model under an attack made for that mix. Fitting and attacking then alternate
        until no attack gains.
    timeout : float, optional
        In seconds.

    Returns
    -------
    Policy

    Raises
    ------
    AttackError
        If `attack` fails or returns anything else. It holds the measurements made so far.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> rates = {"thresholds": [0.2, 0.5], "fpr": [0.5, 0.01], "tpr": [0.95, 0.9]}
    >>> policy = gb.fit_policy(gb.ROCGame(**rates, policy={"baseline": 0.5}))
    >>> policy.fitted["verdict"], policy.draw()
    ('fixed', 0.5)
    """
    concept = parse_choice(concept, "concept", CONCEPTS)
    with use_deadline(timeout) as deadline:
        options = parse_fit_options(margin, max_thresholds, deadline)
        return solve_policy_problem(game, options, concept, attack)[0]


def parse_fit_options(margin: object, max_thresholds: object, deadline: Deadline) -> FitOptions:
    margin = parse_probability(margin, "margin")
    if float(margin) < _MIN_MARGIN:
        raise InputError(
            "a policy's margin must be at least 1e-9, or rounding decides the attacker's response"
        )
    return FitOptions(margin, parse_integer(max_thresholds, "max_thresholds"), deadline)


def solve_policy_problem(
    game: Game,
    options: FitOptions,
    concept: str = "stackelberg",
    attack: AttackFunction | None = None,
) -> tuple[Policy, PolicyProblem[Any]]:
    """Return the policy that `fit_policy` describes, and the problem that it solves."""
    validate_game(game)
    game = reduce_to_single_attacker(game)
    report_stage("Fitting the policy")
    if attack is not None:
        if concept == "nash" or not callable(attack):
            raise InputError("attack must be a function, and cannot be used with concept='nash'")
        backend, selection = select_with_attack(game, options, attack)
    elif concept == "nash":
        backend, strategy = create_policy_backend(game, options).solve_nash()
        results = backend.problem.evaluate_scenarios(strategy)
        selection = Selection(Candidate(strategy), results, get_worst_saving(results))
    else:
        backend = create_policy_backend(game, options)
        selection = select_strategy(backend)
    return _build_policy(backend, selection, concept), backend.problem


@singledispatch
def select_with_attack(
    game: Game, options: FitOptions, attack: AttackFunction
) -> tuple[PolicyBackend[Any], Selection]:
    """Alternate fitting with `attack`. Return the last backend, and the selection made in it."""
    raise InputError(f"fit_policy(attack=...) requires an AACGame; got {type(game).__name__}")


def select_strategy(backend: PolicyBackend[Any]) -> Selection:
    """Return the best pure strategy, unless a mixed one gains `MIN_RANDOMIZATION_GAIN` over it."""
    pure = select_candidate(backend.problem, backend.list_pure_candidates())
    mixed = select_candidate(backend.problem, backend.search_mixed_candidates())
    is_mixed = len(mixed.strategy.actions) > 1
    return replace(
        mixed if is_mixed and mixed.objective - pure.objective >= MIN_RANDOMIZATION_GAIN else pure,
        insignificant_saving=max(pure.insignificant_saving, mixed.insignificant_saving),
        best_pure=pure,
    )


def select_candidate(problem: PolicyProblem[Any], candidates: Iterable[Candidate]) -> Selection:
    """Return the first of the candidates with the highest objective, or else the baseline.

    Candidates are evaluated in descending order of their upper bounds, until none can be better.
    The baseline is returned if no candidate passes the problem's significance test.
    """
    best, best_objective, insignificant_saving = None, -math.inf, 0.0

    def evaluate_candidate(
        candidate: Candidate, results: list[ScenarioCosts], cutoff: float
    ) -> Selection:
        if problem.objective:
            return Selection(candidate, results, problem.objective(candidate.strategy, cutoff))
        return Selection(candidate, results, get_worst_saving(results))

    def fails_test(test: SignificanceTest, strategy: Mix, results: list[ScenarioCosts]) -> bool:
        if problem.significance_test is not test or problem.is_baseline(strategy):
            return False
        if test is SignificanceTest.EACH and get_worst_saving(results) < 0:
            return True
        return not problem.model.is_significant(strategy, problem.baseline, results)

    for candidate in sorted(candidates, key=lambda candidate: -candidate.upper_bound):
        if candidate.upper_bound <= best_objective:
            break
        results = problem.evaluate_scenarios(candidate.strategy)
        if fails_test(SignificanceTest.EACH, candidate.strategy, results):
            if get_worst_saving(results) >= 0:
                insignificant_saving = max(insignificant_saving, results[0].saving_percent)
            continue
        selection = evaluate_candidate(candidate, results, best_objective)
        if selection.objective > best_objective:
            best, best_objective = selection, selection.objective
    if best and fails_test(SignificanceTest.BEST, best.strategy, best.results):
        if get_worst_saving(best.results) > 0:
            insignificant_saving = best.results[0].saving_percent
        best = None
    if best is None:
        results = problem.evaluate_scenarios(problem.baseline)
        best = evaluate_candidate(Candidate(problem.baseline), results, -math.inf)
    return replace(best, insignificant_saving=insignificant_saving)


def _build_policy(backend: PolicyBackend[Any], selection: Selection, concept: str) -> Policy:
    """Return the stored form of `selection`, with every value that its report needs."""
    problem, strategy = backend.problem, selection.strategy
    game, settings = backend.game, backend.nominal_game.policy
    (baseline,) = backend.encode_actions(problem.baseline.actions)
    (best_fixed,) = backend.encode_actions(problem.best_fixed.actions)
    baseline_choice = baseline["threshold"] if problem.rule else baseline["model"]
    fitted = FitRecord(
        concept=concept,
        verdict="randomize" if len(strategy.actions) > 1 else "fixed",
        saving_percent=selection.results[0].saving_percent,
        worst_saving_percent=get_worst_saving(selection.results),
        margin=problem.options.margin,
        guaranteed_utility=backend.compute_utility(strategy),
        stackelberg_utility=None,
        best_fixed_utility=backend.compute_utility(problem.best_fixed),
        best_fixed=best_fixed,
        metrics=backend.compute_metrics(strategy),
        baseline=baseline,
        baseline_utility=backend.compute_utility(problem.baseline),
        baseline_metrics=backend.compute_metrics(problem.baseline),
        scenarios=[result.to_record() for result in selection.results],
        stresses=[
            StressRecord(case=case, **costs.to_record())
            for case, costs in backend.compute_stress_cases(strategy)
        ],
        policy=UncertaintyRecord(
            baseline=None if settings.baseline is None else baseline_choice,
            doubt=settings.doubt,
            ranges={**problem.uncertainty.ranges, **settings.ranges},
            given_ranges=list(settings.ranges),
            budget=settings.budget,
            tries=settings.tries,
        ),
        reading=ReaderRecord(
            settings=dict(game.provenance.settings),
            discretised=game.provenance.discretised_from is not None,
        ),
        parameters={},
    )
    fitted |= cast(FitRecord, build_game_context(game))
    if game.payoff_name == "cost":
        fitted["guaranteed_cost"] = -fitted["guaranteed_utility"]
    if problem.rule:
        _add_threshold_entries(fitted, backend, selection)
    # A model policy omits a saving that would print as 0.0%.
    saving = selection.insignificant_saving
    if problem.is_baseline(strategy) and (saving if problem.rule else round(saving, 1)):
        fitted["unsure_saving_percent"] = saving
    fitted |= cast(FitRecord, backend.build_metadata(strategy))
    # Last, so that it takes no time from the values that the policy needs.
    fitted["stackelberg_utility"] = compute_optional(
        backend.compute_stackelberg_utility, problem.options.deadline, _OPTIMUM_SECONDS
    )
    actions = [
        action | {"probability": probability}
        for action, probability in zip(
            backend.encode_actions(strategy.actions), strategy.probabilities
        )
    ]
    return Policy(game.kind, problem.rule, to_json_value(actions), to_json_value(fitted))


def _add_threshold_entries(
    fitted: FitRecord, backend: PolicyBackend[Any], selection: Selection
) -> None:
    """Record the limit on the support, what it costs, and the best single threshold."""
    fitted["max_thresholds"] = backend.problem.options.max_support
    if len(selection.strategy.actions) == 1:
        return
    pure = selection.best_pure or select_candidate(backend.problem, backend.list_pure_candidates())
    fitted["best_single"] = PureStrategyRecord(
        action=backend.encode_actions(pure.strategy.actions)[0],
        saving_percent=pure.results[0].saving_percent,
        worst_saving_percent=get_worst_saving(pure.results),
    )
    if (uncapped_utility := selection.candidate.uncapped_utility) is not None:
        fitted["cap_cost"] = max(uncapped_utility - fitted["guaranteed_utility"], 0)
