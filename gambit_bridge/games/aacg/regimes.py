"""The solutions of a classification game for every r_max from 0 to 1.

The best responses to a commitment do not depend on r_max, and against each the defender's utility
is linear in r_max. So the Stackelberg utility is the upper envelope of finitely many lines. The
Nash breakpoints come from the parametric path.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

from gambit_bridge.core.answer import Answer
from gambit_bridge.core.deadline import Deadline, report_steps, use_deadline
from gambit_bridge.core.errors import InputError
from gambit_bridge.core.game import Game, require_single_attacker
from gambit_bridge.core.rational import (
    ONE,
    ZERO,
    Number,
    mpq,
    parse_number,
    to_rationals,
    wrap_fields,
)
from gambit_bridge.core.result import Result
from gambit_bridge.core.strategy import Mix, Profile
from gambit_bridge.core.validation import parse_choice
from gambit_bridge.equilibrium.dispatch import CONCEPTS, find_equilibria, solve, verify_commitment
from gambit_bridge.games.aacg.breakpoint_intervals import BreakpointErrorModel, ConfidenceInterval
from gambit_bridge.games.aacg.game import AACGame
from gambit_bridge.games.aacg.path_following import trace_full_path
from gambit_bridge.games.aacg.solver import (
    compute_aacg_metrics,
    find_nash_breakpoints,
    solve_aacg_nash,
)
from gambit_bridge.solvers.stackelberg import solve_multiple_lps

_SHRINK_FACTOR = 1000  # divides r_max at each step of the search for the first regime
_ENDPOINT_OFFSET = mpq(1, 10**12)  # a breakpoint is degenerate, so metrics are taken beside it
_METRIC_DIGITS = 9  # rounding to these removes the effect of that offset

# The support of each equilibrium, and its probabilities, or None if they vary with r_max.
type _Signature = set[tuple[tuple[int, ...], Hashable]]


@dataclass(frozen=True)
class Regime:
    """An interval of r_max in which the defender's equilibrium strategies stay the same.

    Attributes
    ----------
    start, end : fraction
        Its exact ends.
    result : Result
        The answer at one r_max inside.
    attacks : tuple of int
        The attacks that are used somewhere inside.
    varies : bool
        Whether a launch cost moves the probabilities, although the models stay the same.
    ccr : pair of float
        The correct classification rate at both ends, in the equilibrium where it is lowest.
    attack_probability : pair of float
        The chance of an attack at both ends, in that same equilibrium.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.AACGame(accuracy=[0.952, 0.873], robustness=[[0.035], [0.458]])
    >>> first = gb.regimes(game).regimes[0]
    >>> str(first.end), first.ccr[0]
    ('79/502', 0.952)
    """

    start: Number
    end: Number
    result: Result
    attacks: tuple[int, ...]
    varies: bool
    ccr: tuple[float, float]
    attack_probability: tuple[float, float]

    def __post_init__(self) -> None:
        wrap_fields(self, "start", "end")


@dataclass(frozen=True, eq=False, repr=False)
class Regimes(Answer):
    """The answer to a classification game for every r_max.

    Attributes
    ----------
    game : AACGame
        The game, without an r_max.
    regimes : tuple of Regime
        The intervals, from 0 to 1.
    complete : bool
        Whether every equilibrium in every interval is known, or else the best commitment.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.AACGame(accuracy=[0.952, 0.873], robustness=[[0.035], [0.458]])
    >>> answer = gb.regimes(game)
    >>> len(answer.regimes), answer.never_deployed
    (2, [])
    """

    game: AACGame
    regimes: tuple[Regime, ...]
    complete: bool

    @property
    def concept(self) -> str:
        return self.regimes[0].result.concept

    @property
    def breakpoints(self) -> list[Number]:
        """The exact values of r_max at which the defender's equilibrium strategies change."""
        return [regime.start for regime in self.regimes[1:]]

    @cached_property
    def breakpoint_intervals(self) -> list[ConfidenceInterval | None]:
        """Each breakpoint's 95% interval, from the sampling error of `game.test_size` samples."""
        error_model = BreakpointErrorModel(self.game)
        if self.concept == "nash":
            return list(map(error_model.compute_nash_interval, self.breakpoints))
        profiles = pairwise(regime.result.equilibria[0].profile for regime in self.regimes)
        return [
            error_model.compute_stackelberg_interval(r_max, *pair)
            for r_max, pair in zip(self.breakpoints, profiles)
        ]

    @property
    def never_deployed(self) -> list[str]:
        """The models that no regime uses, under this concept."""
        equilibria = (*regime.result.equilibria for regime in self.regimes)
        deployed = {*equilibrium.defender.actions for equilibrium in equilibria}
        return [name for model, name in enumerate(self.game.models) if model not in deployed]


def regimes(game: Game, concept: str = "nash", *, timeout: float | None = None) -> Regimes:
    """Solve a classification game for every r_max at once, with exact breakpoints.

    Parameters
    ----------
    game : AACGame
        Its own `r_max` is ignored.
    concept : {"nash", "stackelberg"}
        The Nash equilibria, or the defender's best public commitment.
    timeout : float, optional
        In seconds.

    Returns
    -------
    Regimes
        The intervals of r_max with one answer each, and the breakpoints between them.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.AACGame(accuracy=[0.952, 0.873], robustness=[[0.035], [0.458]])
    >>> answer = gb.regimes(game, concept="stackelberg")
    >>> str(answer.breakpoints[0]), [round(end, 2) for end in answer.breakpoint_intervals[0]]
    ('79/502', [0.11, 0.2])
    """
    if not isinstance(game, AACGame):
        raise InputError("regimes follows r_max, which only the aacg game has; use sweep")
    game = require_single_attacker(game, "regimes", "; use sweep --vary r_max=0:1:101")
    concept = parse_choice(concept, "concept", CONCEPTS)
    with use_deadline(timeout) as deadline:
        find_regimes = _find_nash_regimes if concept == "nash" else _find_stackelberg_regimes
        return find_regimes(game.replace({"r_max": None}), deadline)


def _iterate_intervals(
    game: AACGame, breakpoints: Sequence[Number], deadline: Deadline
) -> Iterator[tuple[Number, Number, AACGame]]:
    """Yield the start and end of each interval between `breakpoints`, and its midpoint's game."""
    for step, (start, end) in enumerate(pairwise([ZERO, *breakpoints, ONE]), 1):
        deadline.check()
        report_steps("Checking each interval", step, len(breakpoints) + 1)
        midpoint = (start + end) / 2
        # A large denominator would slow every step of the verification.
        rounded = parse_number(float(midpoint), "r_max")
        if midpoint.denominator > rounded.denominator and start < rounded < end:
            midpoint = rounded
        yield start, end, game.replace({"r_max": midpoint})


def _compute_rates(game: AACGame, profile: Profile) -> tuple[float, ...]:
    """Return the CCR and the attack probability of `profile`."""
    metrics = compute_aacg_metrics(game, *(strategy.to_floats() for strategy in profile))
    return tuple(round(metrics[key] or 0, _METRIC_DIGITS) for key in ("ccr", "attack_probability"))


class _SolvedInterval(NamedTuple):
    start: Number
    end: Number
    result: Result  # at the midpoint


def _find_nash_regimes(game: AACGame, deadline: Deadline) -> Regimes:
    breakpoints, is_complete = find_nash_breakpoints(game, deadline)
    intervals = [
        _SolvedInterval(start, end, solve(midpoint_game, "nash", "direct", deadline.get_timeout()))
        for start, end, midpoint_game in _iterate_intervals(game, breakpoints, deadline)
    ]
    groups = groupby(intervals, key=lambda interval: _compute_signature(game, interval.result))
    merged = tuple(_merge_intervals(game, list(group), key, deadline) for key, group in groups)
    return Regimes(game, merged, is_complete and all(item.result.complete for item in intervals))


def _compute_signature(game: AACGame, result: Result) -> _Signature:
    """Return the properties of the equilibria in `result` that are constant within a regime."""
    signature: _Signature = set()
    for equilibrium in result.equilibria:
        strategy, varies = equilibrium.defender, False
        if game.attacker.launch_cost and len(strategy.actions) > 1:
            *attack_payoffs, no_attack_payoff = result.game.compute_attacker_payoffs(strategy)
            varies = max(attack_payoffs) == no_attack_payoff  # break-even depends on r_max
        signature.add((tuple(strategy.actions.tolist()), None if varies else strategy.to_key()))
    return signature


def _merge_intervals(
    game: AACGame, intervals: list[_SolvedInterval], signature: _Signature, deadline: Deadline
) -> Regime:
    """Return the regime of the adjacent `intervals`, all of which have `signature`."""

    def compute_endpoint_rates(endpoint: Number, other_end: Number) -> tuple[float, ...]:
        end_game = game.replace({"r_max": endpoint + (other_end - endpoint) * _ENDPOINT_OFFSET})
        profiles = (
            solve_aacg_nash(end_game, deadline, use_rationals=False).profiles
            or find_equilibria(end_game, "direct", deadline)[1].profiles
        )
        return min(_compute_rates(end_game, profile) for profile in profiles)

    first, last = intervals[0], intervals[-1]
    ccr, attack_probability = zip(
        compute_endpoint_rates(first.start, first.end), compute_endpoint_rates(last.end, last.start)
    )
    attacks = {
        *game.drop_no_attack(equilibrium.attacker).actions.tolist()
        for interval in intervals
        for equilibrium in interval.result.equilibria
    }
    result = replace(last.result, complete=all(item.result.complete for item in intervals))
    varies = any(probabilities is None for _, probabilities in signature)
    return Regime(
        first.start, last.end, result, tuple(sorted(attacks)), varies, ccr, attack_probability
    )


class _UtilityLine[T](NamedTuple):
    """A profile or model whose defender utility is ``intercept + r_max·slope``."""

    slope: Number
    intercept: Number
    choice: T

    def compute_utility(self, r_max: Number) -> Number:
        return self.intercept + r_max * self.slope

    def find_intersection(self, steeper: _UtilityLine[T]) -> Number:
        return (self.intercept - steeper.intercept) / (steeper.slope - self.slope)


def _find_stackelberg_regimes(game: AACGame, deadline: Deadline) -> Regimes:
    if game.attacker.launch_cost:
        raise InputError(
            "regimes cannot follow a commitment with an attacker.launch_cost, under which a "
            "breakpoint may be irrational. Use sweep --concept stackelberg --vary r_max=0:1:101"
        )
    find_lines = _trace_commitments if _has_commitments_on_path(game) else _search_commitments
    starts, lines = zip(*_compute_upper_envelope(find_lines(game, deadline)))
    intervals = zip(_iterate_intervals(game, starts[1:], deadline), lines)
    regime_list = [_build_regime(*interval, line.choice) for interval, line in intervals]
    return Regimes(game, tuple(regime_list), complete=True)


def _build_regime(start: Number, end: Number, game: AACGame, profile: Profile) -> Regime:
    """Return the regime of the commitment `profile`, verified on the midpoint's `game`."""
    result = Result(game, "stackelberg", "lp", False, (verify_commitment(game, *profile),))
    rates = (_compute_rates(game.replace({"r_max": r_max}), profile) for r_max in (start, end))
    ccr, attack_probability = zip(*rates)
    attacks = tuple(game.drop_no_attack(profile[1]).actions.tolist())
    return Regime(start, end, result, attacks, False, ccr, attack_probability)


def find_optimal_pure_models(game: AACGame) -> list[int]:
    """Return the models that are the optimal pure commitment for some r_max, by ascending r_max."""
    intercepts = game.samples * (game.clean_payoffs - game.model_costs)
    slopes = game.replace({"r_max": 1}).compute_pure_utilities() - intercepts
    lines = map(_UtilityLine[int], slopes, intercepts, range(len(intercepts)))
    return [line.choice for _, line in _compute_upper_envelope(lines)]


def _compute_upper_envelope[T](
    lines: Iterable[_UtilityLine[T]],
) -> list[tuple[Number, _UtilityLine[T]]]:
    """Return those of `lines` that are highest on part of [0, 1], each after that part's start."""
    envelope: list[tuple[Number, _UtilityLine[T]]] = []
    for line in sorted(lines, key=lambda line: (line.slope, -line.intercept)):
        if envelope and line.slope == envelope[-1][1].slope:
            continue
        while envelope and envelope[-1][1].find_intersection(line) <= envelope[-1][0]:
            envelope.pop()
        envelope.append((envelope[-1][1].find_intersection(line) if envelope else ZERO, line))
    return [(start, line) for start, line in envelope if start < 1]


def _build_line(game: AACGame, profile: Profile) -> _UtilityLine[Profile]:
    strategy, response = profile
    at_zero, at_one = (
        strategy.probabilities.dot(end_game.compute_defender_payoffs(response, strategy.actions))
        for end_game in (game.replace({"r_max": r_max}) for r_max in (0, 1))
    )
    return _UtilityLine(at_one - at_zero, at_zero, profile)


def _solve_line(game: AACGame, r_max: Number, deadline: Deadline) -> _UtilityLine[Profile]:
    """Return the line of the optimal commitment at `r_max`."""
    return _build_line(game, solve_multiple_lps(game.replace({"r_max": r_max}), deadline))


def _search_commitments(game: AACGame, deadline: Deadline) -> Iterable[_UtilityLine[Profile]]:
    """Return the envelope's lines, solving at intersections until none has a line above it."""
    # At r_max = 0 the attacker is indifferent, so the first line is found at a small r_max.
    max_intercept, r_max = game.samples * (game.clean_payoffs - game.model_costs).max(), ONE
    lines = [_solve_line(game, r_max, deadline)]
    while lines[0].intercept < max_intercept:
        r_max /= _SHRINK_FACTOR
        lines.insert(0, _solve_line(game, r_max, deadline))
    stack = [(lines[0], lines[-1])]
    while stack:
        left, right = stack.pop()
        if left.slope < right.slope:
            r_max = left.find_intersection(right)
            report_steps("Percent of r_max searched", int(100 * r_max), 100)
            middle = _solve_line(game, r_max, deadline)
            if middle.compute_utility(r_max) > left.compute_utility(r_max):
                lines.append(middle)
                stack += [(middle, right), (left, middle)]
    return lines


def _has_commitments_on_path(game: AACGame) -> bool:
    """Return whether each best response is the defender's worst case, as the path assumes."""
    if not (screen := game.float_screen) or len(set(game.attack_costs)) > 1:
        return False
    max_robustness = to_rationals(game.rates.max(axis=1))
    attacked_payoffs = game.payoff_spreads[0] * max_robustness - game.adversarial_penalty
    return screen.has_profitable_attack(ZERO) or all(attacked_payoffs <= game.clean_payoffs)


def _trace_commitments(game: AACGame, deadline: Deadline) -> Iterable[_UtilityLine[Profile]]:
    """Yield the lines of the path's strategies, then that of the commitment at r_max = 1.

    Once a deterring commitment is optimal, it stays optimal for every larger r_max.
    """
    for segment in trace_full_path(game, deadline).segments:
        deadline.check()
        vertex = segment.interior_face.max_payoff_vertex
        if vertex.attacker_payoff >= 0:
            midpoint = (segment.start + segment.end) / 2
            fractions = segment.compute_attacked_fractions(midpoint, use_rationals=False)
            response = Mix.pure(segment.attacks[fractions.argmax()])
            yield _build_line(game, (vertex.strategy, response))
    yield _solve_line(game, ONE, deadline)
