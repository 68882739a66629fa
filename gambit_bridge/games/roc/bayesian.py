"""Several attacker types on one curve, in about linear time. docs/methods.md has the proofs.

The direct methods need rewards of one shape: each type's is an affine function of one sequence.
Types are then ordered by their spread ratio, the least payoff spread (reward plus penalty) over the
greatest. A type with a lower ratio never picks an attack of lower intensity.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gambit_bridge.core.deadline import NO_DEADLINE, Deadline
from gambit_bridge.core.rational import (
    Indices,
    Mask,
    Number,
    Vector,
    compute_decrements,
    compute_suffix_sums,
    find_running_minima,
    to_floats,
)
from gambit_bridge.core.result import Candidates, Commitment
from gambit_bridge.core.strategy import Mix, Profile
from gambit_bridge.games.roc.game import ROCGame
from gambit_bridge.games.roc.point_selection import (
    select_points_by_saving,
    select_support_points,
    subsample_evenly,
)
from gambit_bridge.solvers.bayesian_stackelberg import solve_bayesian_stackelberg
from gambit_bridge.solvers.robust_stackelberg import induce_responses, round_strategy

_COMPARISON_DIGITS = 12  # float ratios, or reward shapes, that agree this far are equal
_COST_TOLERANCE = 1e-11  # relative; far above the rounding error along a curve that is exact
_MAX_STATES = 256
_MAX_LP_POINTS = 300  # the linear program at a margin is quadratic in their number
_MAX_MILP_POINTS = 15  # on which the mixed-integer program takes about a second

type _State = tuple[int, ...]  # the types without a response yet, by descending spread ratio
type _Node = tuple[int, _State]  # a point of the curve, and the state there


@dataclass(frozen=True)
class _TypeGroup:
    """An attacker type, or several that are always best induced to the same attack."""

    type_indices: tuple[int, ...]  # into `game.attackers`
    spread_ratio: Number
    spreads: Vector
    weighted_damage: Vector  # the damage of each attack, times the prior
    is_attacking: Mask  # false where the attack is no better than "no attack", which is then chosen

    def compute_survival_ratio(self, low: int, high: int) -> Number:
        """Return S at the point `high` over S at `low`, if the type is indifferent between them."""
        return self.spreads[low] / self.spreads[high] if self.spreads[high] else 1

    @cached_property
    def response_costs(self) -> Vector:
        return self.weighted_damage * self.is_attacking


class _Edge(NamedTuple):
    """A transition that costs `cost`, and multiplies S by `ratio` on the way to `head`, if any."""

    cost: Number
    ratio: Number
    head: _Node | None


def _round_floats(values: Vector) -> Vector:
    return values if values.dtype == object else values.round(_COMPARISON_DIGITS)


class OrderedTypeSolver:
    """The direct methods for a game whose types are ordered by spread ratio."""

    def __init__(self, game: ROCGame, groups: list[_TypeGroup]) -> None:
        self.game, self.groups = game, sorted(groups, key=lambda group: -group.spread_ratio)

    @classmethod
    def from_game(cls, game: ROCGame, *, pessimistic: bool = False) -> OrderedTypeSolver | None:
        """Return the solver, or None if the types' rewards differ in shape.

        If `pessimistic`, a type also attacks where its reward is zero.
        """
        groups, shapes = [], []
        for index, (prior, type_game) in enumerate(zip(game.type_priors, game.type_games)):
            rewards = type_game.points.reward
            if rewards[-1] > rewards[0]:
                shapes.append((rewards - rewards[0]) / (rewards[-1] - rewards[0]))
            if rewards[-1] > 0:  # a type without any reward does not attack
                spreads = rewards + type_game.penalty
                spread_ratio = _round_floats(spreads[:1] / spreads[-1])[0]
                damage, is_attacking = prior * type_game.points.damage, (rewards > 0) | pessimistic
                groups.append(_TypeGroup((index,), spread_ratio, spreads, damage, is_attacking))
        if any(_round_floats(shape - shapes[0]).any() for shape in shapes[1:]):
            return None
        return cls(game, groups)

    def _build_profile(self, strategy: Mix, responses: dict[int, Mix]) -> Profile:
        """Return the profile in which types that are absent from `responses` do not attack."""
        no_attack = Mix.pure(self.game.shape[0], self.game.exact)
        return strategy, *(responses.get(k, no_attack) for k in range(len(self.game.attackers)))

    def solve_nash(self, deadline: Deadline) -> Candidates:
        """Return one equilibrium, marked as complete if it is provably unique.

        From the point with the fewest alarms, types in ascending spread ratio spend their
        probability to offset each point's saving in background cost over the previous one.
        """
        background, one = self.game.points.background, self.game.cast_scalar(1)
        minima = find_running_minima(background)
        is_strict_minimum = np.append(True, background[minima[1:]] < background[minima[:-1]])
        rows = minima[is_strict_minimum].tolist()
        point, ratios, responses = rows.pop(), [], {}
        saving = background[rows[-1]] - background[point] if rows else None
        is_nondegenerate = True  # no type's probability runs out exactly as a saving is offset
        for group in reversed(self.groups):
            remaining, probabilities, damage = one, {}, group.weighted_damage
            while saving is not None and saving <= remaining * damage[point] and remaining:
                probabilities[point] = saving / damage[point]
                remaining = max(remaining - probabilities[point], 0 * one)
                is_nondegenerate = is_nondegenerate and remaining > 0
                ratios.append((point, group.compute_survival_ratio(rows[-1], point)))
                point = rows.pop()
                saving = background[rows[-1]] - background[point] if rows else None
            probabilities[point] = remaining
            if saving is not None:
                saving -= remaining * damage[point]
            attacks, weights = zip(*reversed(probabilities.items()))
            response = Mix.from_dense(np.array(weights, background.dtype), np.array(attacks))
            responses[group.type_indices[0]] = response
        support, factors = zip((point, one), *reversed(ratios))
        survival = np.cumprod(np.array(factors, background.dtype))
        strategy = Mix.from_dense(compute_decrements(survival), np.array(support))
        has_no_ties = is_nondegenerate and len(support) == (minima >= point).sum()
        is_unique = bool(has_no_ties and self._is_regular(point))
        return Candidates([self._build_profile(strategy, responses)], complete=is_unique)

    def _is_regular(self, first_point: int) -> bool:
        """Return whether no two types are interchangeable, and none has a further best response."""
        return (
            self.game.exact
            and len({group.spread_ratio for group in self.groups}) == len(self.game.attackers)
            and all(
                group.spreads[0] > 0
                and group.is_attacking[first_point]
                and group.weighted_damage[1:].all()
                and (group.spreads[:-1] < group.spreads[1:]).all()
                for group in self.groups
            )
        )

    def solve_stackelberg(self, deadline: Deadline) -> Commitment | None:
        """Return the strong Stackelberg equilibrium, or None if too many spread ratios tie."""
        ties = [_merge_groups(tie) for _, tie in groupby(self.groups, lambda g: g.spread_ratio)]
        if sum(2 ** len(tie) - 1 for tie in ties) >= _MAX_STATES:
            return None
        groups = [group for tie in ties for group in tie]
        survival, probability = {}, self.game.cast_scalar(1)
        responses: dict[int, Mix] = {}
        search = _PathSearch(self.game.points.background, groups, deadline)
        for (point, state), edge in search.iterate_best_path():
            survival[point] = probability
            probability = probability * edge.ratio
            if edge.head and edge.head[0] == point:
                (group,) = (groups[index] for index in state if index not in edge.head[1])
                if survival[point] and group.is_attacking[point]:
                    responses |= dict.fromkeys(group.type_indices, Mix.pure(point, self.game.exact))
        probabilities = compute_decrements(np.array(list(survival.values()), self.game.fpr.dtype))
        strategy = Mix.from_dense(probabilities, np.array(list(survival)))
        return Commitment(self._build_profile(strategy, responses))


def _merge_groups(groups: Iterable[_TypeGroup]) -> list[_TypeGroup]:
    """Return `groups`, of equal spread ratio, with those that share their best targets merged."""
    merged: list[_TypeGroup] = []
    for group in groups:
        for index, other in enumerate(merged):
            if _have_same_targets(group, other):
                merged[index] = replace(
                    other,
                    type_indices=other.type_indices + group.type_indices,
                    weighted_damage=other.weighted_damage + group.weighted_damage,
                )
                break
        else:
            merged.append(group)
    return merged


def _have_same_targets(first: _TypeGroup, second: _TypeGroup) -> bool:
    """Return whether both groups order the attacks alike by cost per unit of spread."""
    if (first.is_attacking != second.is_attacking).any():
        return False
    x, y = (g.response_costs / np.where(g.spreads > 0, g.spreads, 1) for g in (first, second))
    return bool((np.diff(y[np.lexsort((y, x))]) >= 0).all())


class _PathSearch:
    """A dynamic program for the lowest-cost path of support points and type responses.

    A node's value is the cost from there on, per unit of its survival probability S. Values are
    computed in floats. In an exact game, every edge within a tolerance of the best is then
    evaluated exactly.
    """

    def __init__(self, background: Vector, groups: list[_TypeGroup], deadline: Deadline) -> None:
        self.groups, self.background, self.deadline = groups, background, deadline
        self.float_background = to_floats(background)
        self.spreads = [to_floats(group.spreads) for group in groups]
        self.response_costs = [to_floats(group.response_costs) for group in groups]
        # Both are memo tables. A link is a point's best (indifferent group, next point), or -1s.
        self.values: dict[_State, Vector] = {}
        self.links: dict[_State, Indices] = {}

    def _list_responders(self, state: _State) -> list[tuple[int, _State]]:
        """Return each group that may respond next in `state`, with the state that follows."""
        return [
            (index, tuple(other for other in state if other != index))
            for index in state
            if self.groups[index].spread_ratio == self.groups[state[0]].spread_ratio
        ]

    def _list_binding_groups(self, state: _State) -> list[int]:
        """Return the groups that a link may keep indifferent: the last assigned, and the next."""
        assigned = [index for index in range(len(self.groups)) if index not in state]
        return list({self.groups[k].spread_ratio: k for k in [*assigned[-1:], *state[:1]]}.values())

    def _get_values(self, state: _State) -> Vector:
        if state not in self.values:
            costs = [
                self.response_costs[index] + self._get_values(next_state)
                for index, next_state in self._list_responders(state)
            ]
            self.deadline.check()
            initial_values = np.min(costs, axis=0) if costs else self.float_background
            self.values[state], self.links[state] = self._relax_links(state, initial_values)
        return self.values[state]

    def _relax_links(self, state: _State, initial_values: Vector) -> tuple[Vector, Indices]:
        """Return the values and links of `state`, given each point's value without a link.

        For background costs b and spreads s, a link from i to j has the value
        b_i + s_i·(V_j - b_i)/s_j.
        """
        background, values = self.float_background.tolist(), initial_values.tolist()
        links = [(-1, -1)] * len(values)
        envelopes = [
            (index, self.spreads[index].tolist(), _LowerEnvelope())
            for index in self._list_binding_groups(state)
        ]
        for i in reversed(range(len(values))):
            cost, best = background[i], values[i]
            for index, spreads, envelope in envelopes:
                if envelope.lines:
                    j = envelope.find_lowest(cost)
                    value = cost + spreads[i] / spreads[j] * (values[j] - cost)
                    if value < best:
                        best, links[i] = value, (index, j)
            values[i] = best
            for _, spreads, envelope in envelopes:
                if spreads[i]:
                    envelope.add_line(best / spreads[i], 1 / spreads[i], i)
        return np.array(values), np.array(links, dtype=np.int32)

    def _list_edges(self, node: _Node) -> list[_Edge]:
        """Return the edges from `node` that may be optimal; in a float game, only the best."""
        point, state = node
        is_exact, cost = self.background.dtype == object, self.background[point]
        binding_group, next_point = self.links[state][point].tolist()
        max_value = self.values[state][point]
        edges, links = [], [] if binding_group < 0 else [(binding_group, next_point)]
        if is_exact:
            max_value += _COST_TOLERANCE * (max_value + self.float_background[point])
            links = [
                (index, next_point)
                for index in self._list_binding_groups(state)
                for next_point in self._list_next_points(node, index, max_value)
            ]
        if not state and self.float_background[point] <= max_value:
            edges.append(_Edge(cost, 0, None))
        for index, next_state in self._list_responders(state):
            if self.response_costs[index][point] + self.values[next_state][point] <= max_value:
                edges.append(
                    _Edge(self.groups[index].response_costs[point], 1, (point, next_state))
                )
        for index, next_point in links:
            ratio = self.groups[index].compute_survival_ratio(point, next_point)
            edges.append(_Edge((1 - ratio) * cost, ratio, (next_point, state) if ratio else None))
        return edges if is_exact else edges[:1]

    def _list_next_points(self, node: _Node, binding_group: int, max_value: float) -> list[int]:
        """Return the points to which a link from `node` has a value of at most `max_value`."""
        point, state = node
        spreads, cost = self.spreads[binding_group], self.float_background[point]
        if not spreads[point]:  # every link from here ends the path
            return [len(spreads) - 1] if cost <= max_value else []
        ratios = spreads[point] / spreads[point + 1 :]
        values = cost + ratios * (self.values[state][point + 1 :] - cost)
        return (point + 1 + np.flatnonzero(values <= max_value)).tolist()

    def iterate_best_path(self) -> Iterator[tuple[_Node, _Edge]]:
        """Yield each node of the lowest-cost path, with the edge that leaves it."""
        initial_state = tuple(range(len(self.groups)))
        values = self._get_values(initial_state)
        max_values = values.min() + _COST_TOLERANCE * (values.min() + self.float_background)
        starts = [(point, initial_state) for point in np.flatnonzero(values <= max_values).tolist()]
        edges: dict[_Node, list[_Edge]] = {}
        pending = list(starts)
        while pending:
            if (node := pending.pop()) not in edges:
                self.deadline.check()
                edges[node] = self._list_edges(node)
                pending += (edge.head for edge in edges[node] if edge.head)
        exact_values: dict[_Node | None, Number] = {None: 0}
        best_edges = {}
        for node in sorted(edges, key=lambda node: (-node[0], len(node[1]))):
            costs = [edge.cost + edge.ratio * exact_values[edge.head] for edge in edges[node]]
            exact_values[node] = min(costs)
            best_edges[node] = edges[node][costs.index(exact_values[node])]
        current: _Node | None = min(starts, key=exact_values.__getitem__)
        while current:
            yield current, best_edges[current]
            current = best_edges[current].head


class _LowerEnvelope:
    """The minimum of the lines ``intercept - slope·x``, added in order of ascending slope."""

    def __init__(self) -> None:
        self.lines: list[tuple[float, float, int]] = []
        self.breakpoints: list[float] = []  # where each line crosses the previous one

    def add_line(self, intercept: float, slope: float, line_id: int) -> None:
        lines, breakpoints = self.lines, self.breakpoints
        while lines:
            last_intercept, last_slope, _ = lines[-1]
            if slope > last_slope:
                crossing = (intercept - last_intercept) / (slope - last_slope)
                if not breakpoints or crossing > breakpoints[-1]:
                    breakpoints.append(crossing)
                    break
            elif intercept > last_intercept:
                return
            lines.pop()
            del breakpoints[-1:]
        lines.append((intercept, slope, line_id))

    def find_lowest(self, x: float) -> int:
        """Return the `line_id` of the lowest line at `x`."""
        return self.lines[bisect_left(self.breakpoints, x)][2]


def select_bayesian_points(
    game: ROCGame, max_count: int, commitment: Profile | None = None
) -> Indices:
    """Return at most `max_count` points that keep most of the saving of `commitment`.

    By default that is the Stackelberg equilibrium. Without a direct method for it, each type
    contributes the points that are best against it alone.
    """
    game = game.to_float_game()
    if commitment := commitment or _solve_ordered_types(game, NO_DEADLINE, pessimistic=False):
        return _subsample_commitment(game, commitment, max_count)
    count_per_type = max(max_count // len(game.attackers), 1)
    indices = [select_points_by_saving(type_game, count_per_type) for type_game in game.type_games]
    return subsample_evenly(np.unique(np.concatenate(indices)), max_count)


def _subsample_commitment(game: ROCGame, commitment: Profile, max_count: int) -> Indices:
    """Return at most `max_count` points: each type's response, and part of the support."""
    strategy, *responses = (mix.to_floats() for mix in commitment)
    targets = np.concatenate([mix.truncate_before(game.shape[0]).actions for mix in responses])
    indices = np.union1d(strategy.actions, targets)
    survival = compute_suffix_sums(strategy.probabilities)
    costs = to_floats(game.points.background[strategy.actions])
    for support_size in range(max_count, 0, -1):
        if len(indices) <= max_count:
            break
        support = strategy.actions[select_support_points(survival, costs, support_size)]
        indices = np.union1d(support, targets)
    return subsample_evenly(indices, max_count)


def reduce_bayesian_game(game: ROCGame) -> ROCGame:
    """Return `game` in floats; on a few points, if it needs the mixed-integer program."""
    if game.shape[0] <= _MAX_MILP_POINTS or OrderedTypeSolver.from_game(game):
        return game.to_float_game()
    return game.create_subgame(select_bayesian_points(game, _MAX_MILP_POINTS), use_rationals=False)


def _solve_ordered_types(game: ROCGame, deadline: Deadline, *, pessimistic: bool) -> Profile | None:
    """Return the Stackelberg profile, or None if `OrderedTypeSolver` does not apply."""
    solver = OrderedTypeSolver.from_game(game, pessimistic=pessimistic)
    commitment = solver.solve_stackelberg(deadline) if solver else None
    return commitment.profile if commitment else None


def solve_bayesian_roc_with_margin(
    game: ROCGame, margin: Number, deadline: Deadline, max_support: int = _MAX_LP_POINTS
) -> Mix | None:
    """Return a strategy on at most `max_support` points whose responses hold at `margin`, or None.

    No margin separates an attack without reward from "no attack", so its damage is counted.
    """
    profile = _solve_ordered_types(game.to_float_game(), deadline, pessimistic=True)
    max_count = min(max_support - 1, _MAX_LP_POINTS if profile else _MAX_MILP_POINTS)
    if not max_count:
        return None
    # The last point determines each type's payoff range, to which `margin` is relative.
    indices = np.union1d(select_bayesian_points(game, max_count, profile), [game.shape[0] - 1])
    subgame = game.create_subgame(indices, use_rationals=False)
    profile = _solve_ordered_types(subgame, deadline, pessimistic=True)
    profile = profile or solve_bayesian_stackelberg(subgame, deadline).profile
    mix = induce_responses(subgame, profile, margin, deadline)
    return mix and round_strategy(Mix(indices[mix.actions], mix.probabilities), game.exact)
