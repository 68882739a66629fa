"""Extreme equilibria of degenerate games, by vertex enumeration.

The strategies that form an equilibrium with a given opponent strategy are a polytope, and every
extreme equilibrium is a pair of vertices of such polytopes. A game's direct solver knows the few
strategies whose polytopes contain all those vertices, so nothing else is searched.

Vertices come from the double description method (Fukuda and Prodon, 1996), in integers. A ray's
support is a bit mask, so most of the work is bitwise.
"""

from collections.abc import Iterator
from functools import cache, reduce
from itertools import compress
from math import gcd
from operator import or_

import numpy as np

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.errors import TimeLimitError
from gambit_bridge.core.game import Game, Subgame
from gambit_bridge.core.rational import mpq, scale_to_integers, to_object_array
from gambit_bridge.core.strategy import Mix, Profile
from gambit_bridge.solvers.presolve import MAX_EQUILIBRIA
from gambit_bridge.solvers.simplex import compute_null_space

type Ray = list[int]

_MAX_STEPS = 20_000_000  # about a second; a count rather than a clock, so that results repeat
_BINARY_DIGITS = bytes.maketrans(b"\0\1", b"01")
# The exact linear algebra cannot be interrupted, so its size is limited.
_MAX_EQUATIONS = 150
_MAX_PRODUCTS = 20_000_000


class EnumerationLimitError(Exception):
    """The enumeration exceeds a limit on its work or its output."""


ENUMERATION_ERRORS = EnumerationLimitError, TimeLimitError  # raised by `VertexEnumerator`


def enumerate_extreme_rays(basis: list[Ray], deadline: Deadline) -> list[tuple[Ray, int]]:
    """Return the extreme rays of the non-negative cone in the span of `basis`, with support masks.

    Each vector of `basis` must have a positive entry where all the others have zero.
    """
    rays, steps = list(map(_normalize_ray, basis)), 0
    coordinates = list(enumerate(zip(*basis)))
    pending = [k for k, coordinate in coordinates if min(coordinate) < 0]
    # Redundant constraints are never marked as enforced: every ray would appear degenerate.
    unit_coordinates = (
        (k, coordinate)
        for k, coordinate in coordinates
        if coordinate.count(0) == len(coordinate) - 1 and sum(coordinate) > 0
    )
    enforced = sum(
        {coordinate.index(sum(coordinate)): 1 << k for k, coordinate in unit_coordinates}.values()
    )
    while pending:
        # Adding the most violated constraint first keeps the intermediate cones small.
        violation_counts = {k: len([None for ray, _ in rays if ray[k] < 0]) for k in pending}
        k = max(pending, key=violation_counts.__getitem__)
        pending = [index for index in pending if violation_counts[index] and index != k]
        feasible = [pair for pair in rays if pair[0][k] >= 0]
        for positive_ray, adjacent, step_count in _iterate_adjacent_rays(
            rays, k, enforced, len(basis)
        ):
            deadline.check()
            steps += step_count + 3 * len(adjacent) * len(positive_ray)
            if steps > _MAX_STEPS or len(feasible) + len(adjacent) > MAX_EQUILIBRIA:
                raise EnumerationLimitError
            for negative_ray in adjacent:
                positive_entry, negative_entry = positive_ray[k], negative_ray[k]
                feasible.append(
                    _normalize_ray(
                        [
                            b * positive_entry - a * negative_entry
                            for a, b in zip(positive_ray, negative_ray)
                        ]
                    )
                )
        rays, enforced = feasible, enforced | 1 << k
    return rays


def _normalize_ray(ray: Ray) -> tuple[Ray, int]:
    """Return `ray` divided by its greatest common divisor, and the bit mask of its support."""
    factor = gcd(*ray)
    ray = ray if factor == 1 else [entry // factor for entry in ray]
    return ray, sum(compress(_list_bit_masks(len(ray)), ray))


@cache
def _list_bit_masks(size: int) -> list[int]:
    return [1 << k for k in range(size)]


def _iterate_adjacent_rays(
    rays: list[tuple[Ray, int]], k: int, enforced: int, dimension: int
) -> Iterator[tuple[Ray, list[Ray], int]]:
    """Yield each ray with a positive entry `k`, its adjacent negative rays, and a step count.

    Two rays are adjacent if no third is zero at all the `enforced` coordinates where both are.
    """
    negative_rays = [(ray, enforced & ~support) for ray, support in rays if ray[k] < 0]
    ray_masks: dict[int, int] = {}  # by coordinate bit: a mask of the rays that are nonzero there
    for positive_ray, support in rays if negative_rays else []:
        if positive_ray[k] <= 0:
            continue
        zeros, min_shared_zeros = enforced & ~support, dimension - 2
        candidates = [
            pair for pair in negative_rays if (zeros & pair[1]).bit_count() >= min_shared_zeros
        ]
        if zeros.bit_count() == dimension - 1:  # non-degenerate, so the count proves adjacency
            yield positive_ray, [negative_ray for negative_ray, _ in candidates], len(negative_rays)
            continue
        if not ray_masks:
            coordinates = (
                bytes(map(bool, coordinate)) for coordinate in zip(*(ray for ray, _ in rays))
            )
            ray_masks = {
                1 << index: int(coordinate.translate(_BINARY_DIGITS), 2)
                for index, coordinate in enumerate(coordinates)
            }
        zero_masks = [(bit, ray_masks[bit]) for bit in ray_masks if bit & zeros]
        adjacent = []
        for negative_ray, candidate_zeros in candidates:
            excluded_rays = reduce(
                or_, [members for bit, members in zero_masks if bit & candidate_zeros], 0
            )
            if excluded_rays.bit_count() == len(rays) - 2:
                adjacent.append(negative_ray)
        yield positive_ray, adjacent, len(negative_rays) + 3 * len(candidates) * len(zero_masks)


class VertexEnumerator:
    """Collects both players' vertices, then pairs them. `subgame` must keep every equilibrium."""

    def __init__(self, game: Game, subgame: Subgame, deadline: Deadline) -> None:
        self.game, self.subgame, self.deadline = game, subgame, deadline.halve()
        self._action_indices = [
            {action: index for index, action in enumerate(actions.tolist())} for actions in subgame
        ]
        # For each player, keyed by bit masks of the support and the opponent's suboptimal actions.
        self._vertices: list[dict[tuple[int, int], Mix]] = [{}, {}]
        self._vertices_by_query: dict[tuple[object, ...], list[Mix]] = {}

    def enumerate_vertices(self, player: int, opponent_strategy: Mix) -> list[Mix]:
        """Record and return the extreme strategies of `player` that form an equilibrium.

        The other half of each equilibrium is `opponent_strategy`.
        """
        best_responses = [
            action
            for action in self.game.find_best_responses(player, opponent_strategy)[0]
            if action in self._action_indices[player]
        ]
        opponent_support = [
            self._action_indices[1 - player][action]
            for action in opponent_strategy.actions.tolist()
        ]
        query = player, tuple(best_responses), tuple(opponent_support)
        if query not in self._vertices_by_query:
            self._vertices_by_query[query] = list(
                self._iterate_vertices(player, best_responses, opponent_support)
            )
        return self._vertices_by_query[query]

    def _iterate_vertices(
        self, player: int, best_responses: list[int], opponent_support: list[int]
    ) -> Iterator[Mix]:
        product_count = len(best_responses) ** 2 * len(self.subgame[1 - player])
        if len(opponent_support) > _MAX_EQUATIONS or product_count > _MAX_PRODUCTS:
            raise EnumerationLimitError
        if not best_responses:
            return
        block = np.array(best_responses), self.subgame[1 - player]
        payoffs = self.game.matrices(block[::-1])[0].T if player else self.game.matrices(block)[1]
        payoffs = scale_to_integers(payoffs)[0]
        payoff_gaps = payoffs[:, opponent_support[:1]] - payoffs
        basis = compute_null_space(payoff_gaps[:, opponent_support].T)
        # A ray has a weight for each best response, then each opponent action's payoff gap.
        own_indices, vertices = self._action_indices[player], self._vertices[player]
        for ray, support in enumerate_extreme_rays(
            np.hstack([basis, basis.dot(payoff_gaps)]).tolist(), self.deadline
        ):
            weights = {action: weight for action, weight in zip(best_responses, ray) if weight}
            labels = (
                sum([1 << own_indices[action] for action in weights]),
                support >> len(best_responses),
            )
            if labels not in vertices:  # its labels determine a vertex
                total = sum(weights.values())
                probabilities = to_object_array([mpq(weight, total) for weight in weights.values()])
                vertices[labels] = Mix(np.array(list(weights)), probabilities)
            yield vertices[labels]

    def list_equilibria(self) -> list[Profile]:
        """Return the pairs of recorded vertices in which both players use only best responses."""
        profiles: list[Profile] = []
        for (rows, suboptimal_columns), x in self._vertices[0].items():
            self.deadline.check()
            profiles += [
                (x, y)
                for (columns, suboptimal_rows), y in self._vertices[1].items()
                if not (rows & suboptimal_rows or columns & suboptimal_columns)
            ]
            if len(profiles) > MAX_EQUILIBRIA:
                raise EnumerationLimitError
        return profiles
