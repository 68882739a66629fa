"""Evaluating a stored policy on other data or parameters: its drift tests, and its saving."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gambit_bridge.core.answer import Answer
from gambit_bridge.core.deadline import Deadline, use_deadline
from gambit_bridge.core.errors import InputError, format_value
from gambit_bridge.core.game import Game
from gambit_bridge.core.rational import wrap_fields
from gambit_bridge.core.strategy import Mix
from gambit_bridge.core.validation import convert_arrow_table, parse_integer
from gambit_bridge.io.files import PathLike
from gambit_bridge.policy.policy import Policy
from gambit_bridge.policy.schema import RegretRecord, Settings
from gambit_bridge.robust.cost_model import CostModel
from gambit_bridge.robust.policy_decoding import DecodedPolicy, Promise, decode_policy
from gambit_bridge.robust.statistics import Intervals, compute_savings, run_bootstrap
lazy from gambit_bridge.readers.game_file import GAME_SUFFIXES, read_game
lazy from gambit_bridge.readers.held_out import read_held_out

DEFAULT_RESAMPLES = 200
MAX_RESAMPLES = 100_000
_RELATIVE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Outcome:
    """A strategy's utility against a best response, with pessimistic tie-breaking."""

    defender_utility: float
    guaranteed_utility: float  # against any attack within the policy's margin
    attacker_utility: float
    attack: str
    metrics: Mapping[str, float | None]


@dataclass(frozen=True)
class Sensitivity:
    """The policy and the baseline, if one parameter is multiplied by a factor."""

    parameter: str
    factor: float
    defender_utility: float
    lost: float
    fixed_utility: float  # the baseline's
    saving: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Watch(Answer):
    """Drift tests of scores without labels, against those that a policy was fitted to.

    Attributes
    ----------
    stored : Policy
    promises : list of Promise
    notes : dict
        How scores without labels were read.
    holds : bool
        Whether every drift test passes.
    broken : list of str
        The names of the tests that fail.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> import numpy as np
    >>> labels = np.arange(1000) % 2
    >>> scores = np.random.default_rng(0).normal(2 * labels)
    >>> policy = gb.fit_policy(gb.ROCGame.from_predictions(labels, scores))
    >>> gb.evaluate(policy, scores).holds, gb.evaluate(policy, scores + 3).holds
    (True, False)
    """

    stored: Policy
    promises: list[Promise]
    notes: Mapping[str, str] = field(default_factory=dict, kw_only=True)

    @property
    def broken(self) -> list[str]:
        """The names of the drift tests that fail."""
        return [promise.name for promise in self.promises if not promise.holds]

    @property
    def holds(self) -> bool:
        """Whether every drift test passes."""
        return not self.broken


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Watch):
    """Drift tests on labelled data, as in a `Watch`, and the policy's cost beside the baseline's.

    Attributes
    ----------
    game : Game
    parameters : dict
        The game's, but for those that the policy determines.
    policy, baseline, best_fixed : Outcome
        For each: ``defender_utility``, ``guaranteed_utility``, ``attacker_utility``, the
        ``attack`` that responds to it, and its ``metrics``.
    saving : float or None
        A fraction of the baseline's cost. None if a drift test fails.
    in_sample : bool
        Whether these are the data that the policy was fitted to.
    intervals : Intervals or None
        The 2.5th, 50th and 97.5th percentiles of the ``cost`` and the ``saving``.
    sensitivity : list of Sensitivity
        The ``defender_utility`` and the ``saving`` if one ``parameter`` is scaled by ``factor``.
    regret : dict or None
        If a parameter has only a range: the worst-case regret of ``policy`` and ``best_fixed``.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.AACGame(accuracy=[0.9, 0.8], robustness=[[0], [0.5]], r_max=0.5)
    >>> evaluation = gb.evaluate(gb.fit_policy(game), game, resamples=0)
    >>> evaluation.holds, round(evaluation.policy.defender_utility, 2)
    (True, 0.65)
    """

    game: Game
    parameters: Settings
    policy: Outcome
    baseline: Outcome
    best_fixed: Outcome
    saving: float | None
    in_sample: bool
    intervals: Intervals | None
    sensitivity: list[Sensitivity]
    regret: RegretRecord | None

    def __post_init__(self) -> None:
        wrap_fields(self, "parameters")


def evaluate(
    policy: Policy | PathLike,
    game: Any,
    *,
    settings: Mapping[str, object] | None = None,
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = 0,
    timeout: float | None = None,
) -> Evaluation | Watch:
    """Run a policy's drift tests on other data, and compute what it saves there.

    Parameters
    ----------
    policy : Policy or path
    game : Game, path, DataFrame or array
        A game or a game file brings its own costs. A bare table takes the policy's costs and data
        settings. Scores without labels are compared with those that the policy was fitted to.
    settings : dict, optional
        Override a file's or the policy's values, as ``--set`` does.
    resamples, seed : int
        Of the bootstrap. On the fitting data, each resample is refitted and evaluated on the
        samples that it left out.
    timeout : float, optional
        In seconds.

    Returns
    -------
    Evaluation, or Watch for scores without labels
        Both have ``holds`` and ``broken``.

    Examples
    --------
    >>> import numpy as np
    >>> import gambit_bridge as gb
    >>> labels, noise = np.arange(1000) % 2, np.random.default_rng(0).normal(size=(2, 1000))
    >>> policy = gb.fit_policy(gb.ROCGame.from_predictions(labels, noise[0] + 2 * labels))
    >>> gb.evaluate(policy, gb.ROCGame.from_predictions(labels, noise[1] + 2 * labels)).holds
    True
    >>> gb.evaluate(policy, noise[1]).broken  # no attack stands out any more
    ['alarm_rate', 'score_spread']
    """
    policy = policy if isinstance(policy, Policy) else Policy.load(policy)
    resamples, seed = parse_integer(resamples, "resamples", 0), parse_integer(seed, "seed", 0)
    if resamples > MAX_RESAMPLES:
        raise InputError(f"resamples is {resamples:,}, past the limit of {MAX_RESAMPLES:,}")
    game, overrides = convert_arrow_table(game), dict(settings or {})
    with use_deadline(timeout) as deadline:
        if isinstance(game, Game):
            game = game.replace(overrides) if overrides else game
        elif isinstance(game, str | os.PathLike) and Path(game).suffix.lower() in GAME_SUFFIXES:
            game = read_game(game, None, overrides, refine_grid=False)
        elif not isinstance(game := read_held_out(policy, game, overrides), Game):
            drift_tests, notes = game
            return Watch(policy, drift_tests, notes=notes)
        return _evaluate_on_game(policy, game, resamples, seed, deadline)


def _evaluate_on_game(
    policy: Policy, game: Game, resample_count: int, seed: int, deadline: Deadline
) -> Evaluation:
    if policy.game != game.kind:
        raise InputError(
            f"the policy is for a game of kind {format_value(policy.game)}, not {game.kind!r}"
        )
    decoded = decode_policy(game, policy, deadline)
    passes_checks = all(test.holds for test in decoded.drift_tests)

    def compare_with_baseline(model: CostModel[Any]) -> tuple[float, float, float | None]:
        """Return the policy's utility, the baseline's, and the saving if the checks pass."""
        utility, baseline_utility = (
            float(model.compute_response(strategy, is_robust=False)[0])
            for strategy in (decoded.strategy, decoded.baseline)
        )
        costs = float(model.get_reference_utility()) - np.array([utility, baseline_utility])
        return utility, baseline_utility, float(compute_savings(*costs)) if passes_checks else None

    nominal_utility, _, nominal_saving = compare_with_baseline(decoded.model)
    sensitivity = []
    for case in decoded.perturbations:
        model = replace(decoded.model, game=decoded.model.game.replace(case.scenario))
        utility, baseline_utility, saving = compare_with_baseline(model)
        loss = nominal_utility - utility
        loss = loss if abs(loss) > _RELATIVE_TOLERANCE * abs(nominal_utility) else 0.0
        sensitivity.append(
            Sensitivity(case.parameter, case.factor, utility, loss, baseline_utility, saving)
        )
    resampler = decoded.create_resampler() if resample_count else None
    intervals = run_bootstrap(resampler, resample_count, seed, deadline) if resampler else None
    return Evaluation(
        stored=policy,
        promises=list(decoded.drift_tests),
        game=game,
        parameters=decoded.parameters,
        policy=_compute_outcome(decoded, decoded.strategy),
        baseline=_compute_outcome(decoded, decoded.baseline),
        best_fixed=_compute_outcome(decoded, decoded.best_fixed),
        saving=nominal_saving,
        in_sample=decoded.is_in_sample,
        intervals=intervals if passes_checks or not intervals else replace(intervals, saving=None),
        sensitivity=sensitivity,
        regret=decoded.regret,
    )


def _compute_outcome(decoded: DecodedPolicy[Any], strategy: Mix) -> Outcome:
    model = decoded.model
    attacker_utility, metrics = model.compute_outcome(strategy)
    return Outcome(
        defender_utility=float(model.compute_response(strategy, is_robust=False)[0]),
        guaranteed_utility=float(model.compute_response(strategy, is_robust=True)[0]),
        attacker_utility=float(attacker_utility),
        attack=_describe_responses(decoded, strategy),
        metrics=metrics,
    )


def _describe_responses(decoded: DecodedPolicy[Any], strategy: Mix) -> str:
    """Return the name of the best response to `strategy`; with types, which types play each."""
    game, attack_names = decoded.model.game, []
    for type_game in game.type_games:
        model = decoded.model if type_game is game else replace(decoded.model, game=type_game)
        _, attack = model.compute_response(strategy, is_robust=False)
        attack_names.append(decoded.name_attack(type_game, attack))
    if len(attack_names) == 1:
        return attack_names[0]
    type_names: dict[str, list[str]] = {}
    for attacker_type, attack_name in zip(game.attackers, attack_names):
        type_names.setdefault(attack_name, []).append(attacker_type.name)
    return " or ".join(f"{attack} ({', '.join(names)})" for attack, names in type_names.items())
