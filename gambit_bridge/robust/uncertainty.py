"""The uncertainty set: a box of parameter ranges, and a strategy's worst case in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from numbers import Real
from typing import Any

from gambit_bridge.core.errors import InputError
from gambit_bridge.core.game import Game
from gambit_bridge.core.policy_settings import Ranges
from gambit_bridge.core.rational import Number
from gambit_bridge.core.strategy import Mix
from gambit_bridge.core.validation import validate_keys
from gambit_bridge.robust.cost_model import CostModel, Scenario, ScenarioCosts, get_worst_saving

MAX_RANGES = 8  # each one doubles the number of vertices
_SAVING_TOLERANCE = 1e-9  # percentage points


def get_scalar_parameters(game: Game) -> dict[str, Number]:
    """Return the parameters that are single numbers, with a key for each end of a schedule."""
    flat: dict[str, object] = {}
    for key, value in game.parameters().items():
        parts = value if isinstance(value, Mapping) else {"": value}
        flat |= {f"{key}.{part}".rstrip("."): item for part, item in parts.items()}
    return {key: v for key, v in flat.items() if isinstance(v, Real) and not isinstance(v, bool)}


def scale_to_range(value: Number, factor: Number) -> tuple[Number, Number]:
    return value / factor, value * factor


def drop_empty_ranges(ranges: Ranges) -> Ranges:
    return {key: (low, high) for key, (low, high) in ranges.items() if low < high}


def clip_to_ranges[G: Game](game: G, parameters: Mapping[str, Number | None]) -> G:
    """Return `game` with each nominal value moved into its ``policy.ranges`` entry.

    `parameters` has every key that may have a range, with None where there is no nominal value.
    """
    validate_keys(game.policy.ranges, parameters, "policy.ranges.")
    overrides = {
        key: min(max(value, low), high)
        for key, (low, high) in game.policy.ranges.items()
        if (value := parameters[key]) is not None and not low <= value <= high
    }
    return game.replace(overrides) if overrides else game


def enumerate_box_vertices(ranges: Ranges) -> list[Scenario]:
    """Return every scenario that has each parameter at one end of its range."""
    if len(ranges) > MAX_RANGES:
        raise InputError(
            f"{len(ranges)} parameters are uncertain, which exceeds the maximum of {MAX_RANGES}; "
            "give fewer policy.ranges, or fix a parameter with a range whose ends are equal"
        )
    return [dict(zip(ranges, ends)) for ends in product(*ranges.values())]


@dataclass(frozen=True, eq=False)
class UncertaintySet:
    """A box of `ranges`, none of them empty. `nominal` sets the parameters that the game lacks."""

    ranges: Ranges
    nominal: Scenario = field(default_factory=dict)

    @property
    def common_ranges(self) -> Ranges:
        """The ranges that do not belong to one attacker type."""
        return self.ranges

    @cached_property
    def scenarios(self) -> list[Scenario]:
        """The nominal scenario, and then the vertices of `common_ranges`."""
        vertices = enumerate_box_vertices(self.common_ranges) if self.ranges else []
        if self.nominal and self.nominal in vertices:
            vertices.remove(self.nominal)
        return [self.nominal, *(self.nominal | vertex for vertex in vertices)]

    def evaluate_scenarios(
        self, model: CostModel[Any], strategy: Mix, baseline: Mix
    ) -> list[ScenarioCosts]:
        """Return the costs in `scenarios`, and last at the worst interior point, if it is worse."""
        results = self._compute_costs(model, strategy, baseline, self.scenarios)
        critical = model.find_critical_scenarios(strategy, baseline, self.common_ranges)
        interior = self._compute_costs(model, strategy, baseline, critical) if critical else []
        worst = min(interior, key=lambda result: result.saving_percent, default=None)
        if worst and worst.saving_percent < get_worst_saving(results) - _SAVING_TOLERANCE:
            results.append(worst)
        return results

    def _compute_costs(
        self, model: CostModel[Any], strategy: Mix, baseline: Mix, scenarios: list[Scenario]
    ) -> list[ScenarioCosts]:
        return model.compute_costs(strategy, baseline, scenarios)
