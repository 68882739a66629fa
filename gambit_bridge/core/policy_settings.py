"""A game file's ``[policy]`` table: the baseline, the parameter uncertainty and the constraints."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from gambit_bridge.core.errors import InputError
from gambit_bridge.core.rational import Number, format_exact, parse_number
from gambit_bridge.core.validation import (
    is_sequence,
    parse_integer,
    parse_nonnegative,
    parse_probability,
    parse_section,
    validate_sequence,
)

MAX_DOUBT = 1000
MAX_TRIES = 10**6

type Ranges = Mapping[str, tuple[Number, Number]]  # low and high, by dotted key


@dataclass(frozen=True)
class PolicySettings:
    baseline: object = None  # a threshold or a name, depending on the game class
    doubt: Number = 2
    ranges: Ranges = field(default_factory=dict)
    budget: Number | None = None
    tries: int = 1

    @classmethod
    def parse(cls, table: object) -> PolicySettings:
        """Return the validated settings from `table`, which may be None or already parsed."""
        if isinstance(table, cls):
            return table
        values = parse_section(table, "policy", vars(cls()))
        doubt = parse_number(values["doubt"], "policy.doubt")
        if not 1 <= doubt <= MAX_DOUBT:
            raise InputError(
                "policy.doubt is the factor of uncertainty in each parameter, "
                f"from 1 to {MAX_DOUBT:,}, not {format_exact(doubt)}"
            )
        tries = parse_integer(values["tries"], "policy.tries")
        if tries > MAX_TRIES:
            raise InputError(
                f"policy.tries is {tries:,}, which exceeds the maximum of {MAX_TRIES:,}"
            )
        if not isinstance(values["ranges"], Mapping):
            raise InputError('policy.ranges must be a table: { "attacker.penalty" = [0, 10] }')
        budget = values["budget"]
        budget = None if budget is None else parse_probability(budget, "policy.budget")
        ranges = frozendict(_parse_ranges(values["ranges"]))
        return cls(values["baseline"], doubt, ranges, budget, tries)


def _parse_ranges(
    table: Mapping[str, object], prefix: str = ""
) -> Iterator[tuple[str, tuple[Number, ...]]]:
    """Yield each dotted key of `table` with its (low, high).

    TOML gives a quoted dotted key as one string, and an unquoted one as nested tables.
    """
    for name, value in table.items():
        key = prefix + str(name).strip("\"'")
        if isinstance(value, Mapping):
            # If "low" is itself a list, the table has a range for each end of a schedule.
            if set(value) != {"low", "high"} or is_sequence(value["low"]):
                yield from _parse_ranges(value, f"{key}.")
                continue
            value = [value["low"], value["high"]]
        setting = f"the range of {key}"
        low, high = (
            parse_nonnegative(bound, setting)
            for bound in validate_sequence(value, setting, 2, "end")
        )
        if low > high:
            raise InputError(f"{setting} must go from low to high")
        yield key, (low, high)
