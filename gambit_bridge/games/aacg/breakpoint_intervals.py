"""Confidence intervals for the breakpoints of r_max, from the sampling error of the rates.

At a breakpoint, a gap that is linear in r_max is zero: usually the difference of two strategies'
utilities. The interval contains each r_max at which the gap does not differ significantly from zero
(Fieller, 1954). The rates are treated as independent, and errors are propagated to first order.
"""

import numpy as np

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.rational import Array, Indices, Matrix, Number, Vector, to_floats
from gambit_bridge.core.strategy import Mix, Profile
from gambit_bridge.games.aacg.game import AACGame, stack_rates
from gambit_bridge.games.aacg.path_following import PathVertex, trace_full_path
from gambit_bridge.robust.statistics import compute_standard_error, compute_z_score

BREAKPOINT_CONFIDENCE = 0.95
_Z_SCORE = compute_z_score((1 - BREAKPOINT_CONFIDENCE) / 2)
_TIE_TOLERANCE = 1e-12  # relative to the largest attacker payoff

type ConfidenceInterval = tuple[float, float]


class BreakpointErrorModel:
    """Propagates the sampling error of the rates of `game` to its breakpoints.

    Matrices have a row per model and a column per attacker action. In the "no attack" column the
    rate is the clean accuracy and the attacker's payoff is zero. A gradient array stacks the
    derivatives of a line's intercept and of its slope with respect to the rates of some models.
    """

    def __init__(self, game: AACGame) -> None:
        self.game, self.no_attack_index = game, len(game.attacks)
        self.rates = stack_rates(game)
        self.variances = compute_standard_error(self.rates, game.test_size) ** 2
        attack_payoffs = to_floats(game.compute_attack_payoffs(game.robustness))
        self.attacker_payoffs = np.pad(attack_payoffs, ((0, 0), (0, 1)))
        spreads = np.broadcast_to(game.attacker.reward + game.attacker.penalty, len(game.attacks))
        self.attacker_spreads = np.append(to_floats(spreads), 0)
        self.clean_payoffs = to_floats(game.clean_payoffs)
        self.intercepts = to_floats(game.clean_payoffs - game.model_costs)

    def compute_nash_interval(self, r_max: Number) -> ConfidenceInterval | None:
        """Return the interval of the Nash breakpoint `r_max`, or None if it is degenerate."""
        path = trace_full_path(self.game, Deadline())
        segment = path.find_segment(r_max)
        if segment and segment.end == r_max and segment.end_face:
            low, high = segment.end_face.vertices
            models = low.strategy.merge_supports(high.strategy)
            return self._compare_lines(
                r_max, [self._linearize_objective(vertex, models) for vertex in (low, high)], models
            )
        break_even_payoff = self.game.attacker.launch_cost / self.game.samples / r_max
        for vertex in (*face.vertices for face in path.faces):
            if vertex.attacker_payoff == break_even_payoff:
                return self._compute_launch_interval(r_max, vertex)
        return None

    def compute_stackelberg_interval(
        self, r_max: Number, before: Profile, after: Profile
    ) -> ConfidenceInterval:
        """Return the interval of the breakpoint `r_max` between two optimal commitments."""
        models = before[0].merge_supports(after[0])
        lines = [
            self._linearize_utility(strategy, response.actions[0], models, self.attacker_payoffs)
            for strategy, response in (before, after)
        ]
        return self._compare_lines(r_max, lines, models)

    def _compute_launch_interval(self, r_max: Number, vertex: PathVertex) -> ConfidenceInterval:
        """Return the interval of the `r_max` at which attacking `vertex` covers the launch cost."""
        strategy, payoffs = vertex.strategy.to_floats(), self.attacker_payoffs[:, :-1]
        attack = strategy.compute_expectation(payoffs).argmax()
        derivatives = self._differentiate_expectation(strategy, payoffs, attack, payoffs[:, attack])
        derivatives[attack] -= self.attacker_spreads[attack]
        slope_gradient = np.outer(strategy.probabilities, derivatives)
        gradients = np.array([0 * slope_gradient, slope_gradient])
        return self._solve_fieller(
            r_max, float(vertex.attacker_payoff), gradients, strategy.actions
        )

    def _linearize_objective(self, vertex: PathVertex, models: Indices) -> tuple[float, Array]:
        """Return the slope in ρ of the path's objective at `vertex`, and its gradient array."""
        strategy, payoffs = vertex.strategy.to_floats(), self.attacker_payoffs[:, :-1]
        attack = strategy.compute_expectation(payoffs).argmax()
        _, gradients = self._linearize_utility(strategy, attack, models, payoffs)
        defender_spread, attacker_spread = self.game.payoff_spreads
        attack_loss = float(defender_spread / attacker_spread * vertex.attacker_payoff)
        return -strategy.compute_expectation(self.clean_payoffs) - attack_loss, gradients

    def _linearize_utility(
        self, strategy: Mix, attack: int, models: Indices, attacker_payoffs: Matrix
    ) -> tuple[float, Array]:
        """Return the slope in r_max of the utility under `attack`, and its gradient array."""
        game, strategy, no_attack_index = self.game, strategy.to_floats(), self.no_attack_index
        clean_spread = float(game.defender.reward + game.defender.penalty)
        derivatives, slopes = np.zeros((2, no_attack_index + 1)), np.zeros(len(game.models))
        derivatives[0, no_attack_index] = clean_spread
        if attack != no_attack_index:
            spread, penalty = float(game.payoff_spreads[0]), float(game.adversarial_penalty)
            slopes = spread * self.rates[:, attack] - penalty - self.clean_payoffs
            derivatives[1, [attack, no_attack_index]] = spread, -clean_spread
        derivatives += [
            self._differentiate_expectation(strategy, attacker_payoffs, attack, values)
            for values in (self.intercepts, slopes)
        ]
        probabilities = strategy.dense(len(slopes))[models]
        gradients = probabilities[:, None] * derivatives[:, None, :]
        return strategy.compute_expectation(slopes), gradients

    def _differentiate_expectation(
        self, strategy: Mix, attacker_payoffs: Matrix, attack: int, values: Vector
    ) -> Vector:
        """Return the derivative of the mean of `values` by the strategy's rate under each attack.

        The attacks that tie with `attack` determine `strategy`, so it changes with their rates.
        """
        payoffs, values = attacker_payoffs[strategy.actions], values[strategy.actions]
        gaps = payoffs - payoffs[:, [attack]]
        tolerance = _TIE_TOLERANCE * abs(payoffs).max()
        tied = np.flatnonzero(abs(strategy.probabilities @ gaps) <= tolerance)
        constraints = gaps[:, tied] - gaps[0, tied]
        multipliers = np.zeros(self.no_attack_index + 1)
        multipliers[tied] = np.linalg.lstsq(constraints, values - values[0])[0]
        multipliers[attack] -= multipliers.sum()
        return multipliers * self.attacker_spreads

    def _compare_lines(
        self, r_max: Number, lines: list[tuple[float, Array]], models: Indices
    ) -> ConfidenceInterval:
        """Return the interval of the intersection `r_max` of two (slope, gradient array) pairs."""
        slope, gradients = (first - second for first, second in zip(*lines))
        return self._solve_fieller(r_max, slope, gradients, models)

    def _solve_fieller(
        self, r_max: Number, slope: float, gradients: Array, models: Indices
    ) -> ConfidenceInterval:
        """Return the interval of x in which the gap ``slope·(x - r_max)`` is not significant."""
        intercept_gradient, slope_gradient = gradients
        gap_gradient = intercept_gradient + float(r_max) * slope_gradient
        a, b, c = (
            _Z_SCORE**2 * (self.variances[models] * product).sum()
            for product in (slope_gradient**2, 2 * slope_gradient * gap_gradient, gap_gradient**2)
        )
        roots = np.roots([a - slope**2, b, c])
        offsets = roots[np.isreal(roots)].real
        low, high = offsets[offsets <= 0].max(initial=-1), offsets[offsets >= 0].min(initial=1)
        return max(float(r_max + low), 0.0), min(float(r_max + high), 1.0)
