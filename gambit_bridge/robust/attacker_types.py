"""The uncertainty set of a game with attacker types: a box for each type, and ranges of priors.

The product of the boxes has exponentially many vertices. But a cost is an expectation over the
types, so the worst vertex is found one type at a time.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gambit_bridge.core.attacker_types import TYPE_KEY_PREFIX, AttackerType
from gambit_bridge.core.errors import InputError
from gambit_bridge.core.game import Game
from gambit_bridge.core.policy_settings import Ranges
from gambit_bridge.core.rational import ONE, Number, Vector, mpq
from gambit_bridge.core.strategy import Mix
from gambit_bridge.robust.cost_model import CostModel, Scenario, ScenarioCosts
from gambit_bridge.robust.uncertainty import UncertaintySet, drop_empty_ranges, scale_to_range

_RATIO_TOLERANCE = 1e-12

# The ranges that ``policy.doubt`` implies for a game, or a type's game, given the explicit ranges.
type DefaultRanges[G] = Callable[[G, Ranges], Ranges]


def qualify_type_key(attacker_type: AttackerType, key: str) -> str:
    """Return the full game's name for a `key` of one type's game."""
    return f"{TYPE_KEY_PREFIX}{attacker_type.name}.{key.partition('.')[2]}"


def get_prior_key(attacker_type: AttackerType) -> str:
    return f"{TYPE_KEY_PREFIX}{attacker_type.name}.share"


def _get_type_parameter_name(game: Game, key: str) -> str | None:
    """Return the parameter that `key` belongs to, if a type may override that parameter."""
    parts = key.split(".")
    return parts[1] if ".".join(parts[:2]) in game.type_keys else None


def reduce_to_single_attacker[G: Game](game: G) -> G:
    """Return the equivalent game without types if there is one, and otherwise `game`."""
    if len(game.attackers) != 1:
        return game
    if any(f"attacker.{name}" not in game.type_keys for name in game.attackers[0].own) or any(
        key.startswith(TYPE_KEY_PREFIX) for key in game.policy.ranges
    ):
        return game
    return game.type_games[0].with_provenance(game.provenance)


def add_type_parameters[G: Game](
    game: G, get_parameters: Callable[[G], Mapping[str, Number | None]]
) -> dict[str, Number | None]:
    """Return `get_parameters` of `game`, with those of each of its types by qualified key."""
    return dict(get_parameters(game)) | {
        qualify_type_key(attacker_type, key): value
        for attacker_type in game.attackers
        for key, value in get_parameters(attacker_type.game).items()
        if _get_type_parameter_name(game, key)
    }


@dataclass(frozen=True, eq=False, kw_only=True)
class TypeUncertaintySet(UncertaintySet):
    """`ranges` has every range by the full game's keys, and `type_ranges` by each type's own."""

    attacker_types: tuple[AttackerType, ...]
    shared_ranges: Ranges
    type_ranges: list[Ranges]
    prior_ranges: list[tuple[Number, Number]]

    @property
    def common_ranges(self) -> Ranges:
        return self.shared_ranges

    def _compute_costs(
        self, model: CostModel[Any], strategy: Mix, baseline: Mix, scenarios: list[Scenario]
    ) -> list[ScenarioCosts]:
        """Evaluate each shared scenario but the nominal one with the types at their worst."""
        results = []
        for scenario in scenarios:
            if scenario is self.nominal:
                results += model.compute_costs(strategy, baseline, [scenario])
                continue
            worst = self._find_worst_case(
                [
                    model.compute_type_costs(strategy, baseline, scenario, type_index, ranges)
                    for type_index, ranges in enumerate(self.type_ranges)
                ]
            )
            results.append(worst._replace(scenario=scenario | worst.scenario))
        return results

    def maximize_over_priors(self, values: Sequence[float] | Vector) -> list[Number]:
        """Return the priors within their ranges that maximise the expectation of `values`."""
        priors = [low for low, _ in self.prior_ranges]
        for index in np.argsort(np.negative(values), kind="stable"):
            priors[index] = min(self.prior_ranges[index][1], priors[index] + 1 - sum(priors))
        return priors

    def _find_worst_case(self, type_costs: Sequence[Sequence[ScenarioCosts]]) -> ScenarioCosts:
        """Return the choice per type, and the priors, with the highest cost ratio.

        This is Dinkelbach's method: the maximum of ``cost - ratio * baseline_cost`` separates by
        type, and has a higher ratio unless `ratio` is already the highest.
        """
        worst = self._solve_dinkelbach_step(type_costs, 0)
        while worst.baseline_cost > 0:
            ratio = worst.cost / worst.baseline_cost
            candidate = self._solve_dinkelbach_step(type_costs, ratio)
            if candidate.cost <= (ratio + _RATIO_TOLERANCE) * candidate.baseline_cost:
                break
            worst = candidate
        return worst

    def _solve_dinkelbach_step(
        self, type_costs: Sequence[Sequence[ScenarioCosts]], ratio: float
    ) -> ScenarioCosts:
        def compute_excess(costs: ScenarioCosts) -> float:
            return costs.cost - ratio * costs.baseline_cost

        choices = [max(candidates, key=compute_excess) for candidates in type_costs]
        priors, scenario = self.maximize_over_priors(list(map(compute_excess, choices))), {}
        for attacker_type, choice, prior in zip(self.attacker_types, choices, priors):
            scenario[get_prior_key(attacker_type)] = prior
            scenario |= {qualify_type_key(attacker_type, k): v for k, v in choice.scenario.items()}
        expected_costs = np.array(priors, dtype=float) @ [choice[1:] for choice in choices]
        return ScenarioCosts(scenario, *expected_costs.tolist())


def create_uncertainty_set[G: Game](
    game: G, build_default_ranges: DefaultRanges[G], nominal: Scenario | None = None
) -> UncertaintySet:
    """Return the set that the ``[policy]`` table of `game` describes, with or without types."""
    explicit_ranges = game.policy.ranges
    ranges = {**build_default_ranges(game, explicit_ranges), **explicit_ranges}
    if not game.attackers:
        return UncertaintySet(drop_empty_ranges(ranges), nominal or {})
    shared_ranges = drop_empty_ranges(
        {k: v for k, v in ranges.items() if not k.startswith("attacker")}
    )
    ranges, type_ranges, prior_ranges = dict(shared_ranges), [], []
    for attacker_type in game.attackers:
        type_ranges.append(_build_type_ranges(game, attacker_type, build_default_ranges))
        prior_key = get_prior_key(attacker_type)
        default_range = scale_to_range(attacker_type.share, mpq(game.policy.doubt))
        low, high = explicit_ranges.get(prior_key, default_range)
        prior_ranges.append((low, min(high, ONE)))
        ranges[prior_key] = prior_ranges[-1]
        ranges |= {qualify_type_key(attacker_type, k): v for k, v in type_ranges[-1].items()}
    min_total, max_total = map(sum, zip(*prior_ranges))
    if not min_total <= 1 <= max_total:
        raise InputError("no attacker shares within their policy.ranges sum to 1")
    return TypeUncertaintySet(
        drop_empty_ranges(ranges),
        attacker_types=game.attackers,
        shared_ranges=shared_ranges,
        type_ranges=type_ranges,
        prior_ranges=prior_ranges,
    )


def _build_type_ranges[G: Game](
    game: G, attacker_type: AttackerType, build_default_ranges: DefaultRanges[G]
) -> Ranges:
    """Return the ranges of one type, by the keys of its own game."""
    prefix = f"{TYPE_KEY_PREFIX}{attacker_type.name}."
    table_names = {key.rpartition(".")[2]: key.partition(".")[0] for key in game.type_keys}

    def is_overridden(key: str) -> bool:
        return _get_type_parameter_name(game, key) in attacker_type.own

    explicit_ranges = {
        key: ends
        for key, ends in game.policy.ranges.items()
        if key.startswith("attacker.") and not is_overridden(key)
    }
    for key, ends in game.policy.ranges.items():
        if key.startswith(prefix) and key != get_prior_key(attacker_type):
            name = key.removeprefix(prefix)
            explicit_ranges[f"{table_names[name.partition('.')[0]]}.{name}"] = ends
    # A defender parameter that the type does not override varies with the shared one.
    default_ranges = {
        key: ends
        for key, ends in build_default_ranges(attacker_type.game, explicit_ranges).items()
        if key.startswith("attacker.") or is_overridden(key)
    }
    return drop_empty_ranges(default_ranges | explicit_ranges)
