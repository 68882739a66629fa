"""The parametric LP in floats, which excludes actions and intervals before any exact pivot.

All coefficients are at most 3 in magnitude and no sum has over five million terms, so rounding
error stays far below `_TOLERANCE`. An action that is worse by more than that is also worse in exact
arithmetic. docs/methods.md has the proof.
"""

from dataclasses import dataclass

import numpy as np

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.rational import Indices, Matrix, Number, Vector, to_floats, to_object_array
from gambit_bridge.solvers.highs import SimplexProgram

_TOLERANCE = 1e-8
_MIN_INTERVAL_WIDTH = 2**-20  # as a fraction of r_max; a narrower interval is not bisected
_MAX_BASIS_DISTANCE = 4  # nor is one whose end bases differ in at most this many variables
_PENALTY_WEIGHT = 1000  # an objective weight that drives t to its cap, if that is feasible

type Basis = tuple[list[int], list[int]]  # model indices and attack indices


@dataclass(frozen=True, eq=False)
class Probe:
    """The bounds that HiGHS's solution at one ρ proves, however inaccurate it is."""

    position: float  # ρ / r_max
    basis: Basis
    objective_line: Vector  # a feasible strategy has the objective objective_line @ (1, position)
    t: float  # of that strategy
    upper_bound: float  # on the objective of any strategy at which the attacker breaks even


class FloatScreen:
    """Maximises ``s·(base + ρ·slope) + ρ·weight·t``, where t is the minimum of ``s·table``."""

    def __init__(
        self,
        clean_payoffs: Vector,
        model_costs: Vector,
        robustness: Matrix,
        net_rewards: Vector,
        payoff_spreads: tuple[Number, Number],
    ) -> None:
        """`net_rewards` are the payoffs of successful attacks. `payoff_spreads` are positive."""
        base = clean_payoffs - model_costs
        scale = max(abs(base).max(), abs(clean_payoffs).max(), payoff_spreads[0])
        self.base, self.slope = to_floats(base / scale), -to_floats(clean_payoffs / scale)
        self.weight = float(payoff_spreads[0] / scale)
        self._max_net_reward, self._attacker_spread = net_rewards.max(), payoff_spreads[1]
        self.table = robustness + self._convert_to_t(net_rewards)

    def _convert_to_t(self, attacker_payoffs: Vector) -> Vector:
        """Return the t of each of `attacker_payoffs`. t lies in [0, 1], so clipping is safe."""
        values = (self._max_net_reward - attacker_payoffs) / self._attacker_spread
        return to_floats(np.clip(values, -1, 2))

    def screen_models(self, attacks: Indices, attacked_fractions: Vector) -> Indices:
        """Return the models that may be optimal if `attacks` hit these fractions of the samples."""
        fractions = to_floats(attacked_fractions)
        objectives = self.base + fractions.sum() * self.slope
        objectives += self.weight * (self.table[:, attacks] @ fractions)
        return np.flatnonzero(objectives >= objectives.max() - _TOLERANCE)

    def screen_attacks(self, models: Indices, probabilities: Vector) -> Indices:
        """Return the attacks that may be best responses to `models` with these `probabilities`."""
        values = to_floats(probabilities) @ self.table[models]
        return np.flatnonzero(values <= values.min() + _TOLERANCE)

    def has_profitable_attack(self, break_even_payoff: Number) -> bool:
        """Return whether one attack provably exceeds `break_even_payoff` against every model."""
        (break_even_t,) = self._convert_to_t(to_object_array([break_even_payoff]))
        return self.table.max(axis=0).min() < break_even_t - _TOLERANCE

    def bracket_equilibria(
        self, r_max: Number, break_even_payoff: Number, deadline: Deadline
    ) -> list[tuple[Probe, Probe]]:
        """Return the end probes of ascending intervals of ρ that contain every equilibrium.

        Attacking is profitable if its payoff per sample exceeds `break_even_payoff`.
        """
        (break_even_t,) = self._convert_to_t(to_object_array([break_even_payoff]))
        slope, weight = float(r_max) * self.slope, float(r_max) * self.weight
        program, capped_program = SimplexProgram.maximin(self.table, deadline), None
        if not self.has_profitable_attack(break_even_payoff):
            capped_program = SimplexProgram.maximin(self.table, deadline, cap=break_even_t)

        def solve_probe(position: float) -> Probe:
            objectives = self.base + position * slope
            point = program.maximize(np.append(objectives, position * weight))
            strategy = np.ones(len(objectives)) if point is None else point[:-1].clip(min=0)
            strategy /= strategy.sum()
            t, upper_bound = (strategy @ self.table).min(), -np.inf
            if capped_program:
                capped_program.maximize(np.append(objectives, _PENALTY_WEIGHT))
                duals = capped_program.get_duals()  # weak duality holds for inaccurate ones too
                t_term = (position * weight - duals.sum()) * break_even_t
                upper_bound = (objectives + self.table @ duals).max() + t_term
                upper_bound += _TOLERANCE * (1 + duals.sum())
            line = np.array([strategy @ self.base, strategy @ slope + weight * t])
            return Probe(position, program.get_basis(), line, t, upper_bound)

        last = solve_probe(1)
        intervals: list[tuple[Probe, Probe]] = []
        stack = [(solve_probe(0), last)] if capped_program else []
        while stack:
            left, right = stack.pop()
            if _excludes_equilibria(left, right):
                continue
            basis_distance = sum(len(set(a) ^ set(b)) for a, b in zip(left.basis, right.basis))
            if (
                basis_distance <= _MAX_BASIS_DISTANCE
                or right.position - left.position <= _MIN_INTERVAL_WIDTH
            ):
                is_adjacent = intervals and intervals[-1][1] is left
                intervals.append((intervals.pop()[0] if is_adjacent else left, right))
            else:
                middle = solve_probe((left.position + right.position) / 2)
                stack += [(middle, right), (left, middle)]
        includes_last = bool(intervals) and intervals[-1][1] is last
        return intervals if includes_last or last.t > break_even_t else [*intervals, (last, last)]


def _excludes_equilibria(left: Probe, right: Probe) -> bool:
    """Return whether no break-even strategy is optimal anywhere between `left` and `right`.

    The best objective of such strategies is convex in ρ, so it is below the chord of the two upper
    bounds. It suffices that at each ρ the strategy of one of the probes is above that chord.
    """
    a, b = (
        [probe.objective_line @ (1, end.position) - end.upper_bound for end in (left, right)]
        for probe in (left, right)
    )
    return a[0] > 0 and b[1] > 0 and (a[1] > 0 or b[0] > 0 or a[0] * b[1] > a[1] * b[0])
