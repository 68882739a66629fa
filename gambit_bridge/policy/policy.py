"""A stored policy: loading, saving, random draws and alarm decisions."""

import json
import math
import secrets
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from gambit_bridge.core.answer import Answer
from gambit_bridge.core.errors import InputError, format_value, format_values
from gambit_bridge.core.rational import Array, Indices, Vector, to_floats
from gambit_bridge.core.validation import convert_arrow_table, parse_integer, validate_indexes
from gambit_bridge.io.files import (
    PathLike,
    validate_json_depth,
    validate_suffix,
    wrap_os_errors,
    write_text,
)
from gambit_bridge.io.serialization import FORMAT_VERSION
from gambit_bridge.policy.keyed_draws import compute_keyed_uniforms
from gambit_bridge.policy.migration import MigratedFit
from gambit_bridge.policy.schema import (
    ANY_DETECTOR,
    Action,
    FitRecord,
    Rule,
    validate_policy_document,
)

_SUM_TOLERANCE = 1e-9
_LOOKUP_SIZE = 2**14  # cells of the table that maps a uniform variate to an action index


@dataclass(frozen=True, eq=False, repr=False)
class Policy(Answer):
    """Thresholds or models to draw from, the rule to apply, and what they were fitted for.

    Draws come from the system's secure random source unless a `seed` is given. With `keys` and a
    `secret`, each key always gets the same draw, so that retrying gains an attacker nothing.

    Attributes
    ----------
    game : str
        The kind of game that it was fitted to.
    rule : str or None
        When a score raises an alarm. None if the actions are models.
    actions : list of dict
        Each has a ``probability``, and a ``threshold`` or a ``model``. With several detectors
        the threshold is a list.
    fitted : dict
        The ``verdict``, the savings, the ``scenarios`` and the rest of the policy file.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.ROCGame.from_predictions([0, 0, 1, 0, 1, 1], [0.1, 0.2, 0.4, 0.5, 0.7, 0.9])
    >>> gb.fit_policy(game).decide([0.05, 0.95]).tolist()
    [False, True]
    """

    _public_methods = (*Answer._public_methods, "load", "save", "draw", "decide", "audit")

    game: str
    rule: Rule | None
    actions: list[Action]
    fitted: FitRecord

    def __post_init__(self) -> None:
        validate_policy_document(vars(self))
        total = math.fsum(self.probabilities)
        if abs(total - 1) > _SUM_TOLERANCE:
            raise InputError(f"the probabilities sum to {total:g}, not 1")

    @classmethod
    def load(cls, path: PathLike) -> Policy:
        """Read a policy file. This imports neither Gambit nor any solver.

        Parameters
        ----------
        path : str or Path

        Returns
        -------
        Policy
        """
        with wrap_os_errors("read", path):
            data = Path(path).read_bytes()
        try:
            document = json.loads(data)
            validate_json_depth(document, "it")
            if not isinstance(document, dict):
                raise InputError("it should hold one JSON object")
            if (version := document.get("format_version")) != FORMAT_VERSION:
                raise InputError(
                    f"its format_version is {format_value(version)}; "
                    f"this release reads {FORMAT_VERSION}"
                )
            validate_policy_document(document)
            return cls(
                document["game"], document.get("rule"), document["actions"], document["fitted"]
            )
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not a usable policy: {error}") from None

    def save(self, path: PathLike) -> None:
        """Write the policy file, as JSON."""
        validate_suffix(path, "json")
        write_text(path, self.to_json())

    @property
    def migrated(self) -> MigratedFit:
        """`fitted`, with a value for each key that early policy files lack."""
        return MigratedFit(self.fitted)

    @property
    def baseline(self) -> Action:
        """The action that savings are measured against."""
        return self.migrated.baseline

    @cached_property
    def probabilities(self) -> Vector:
        return np.array([action["probability"] for action in self.actions], dtype=float)

    @cached_property
    def choices(self) -> Array:
        """The thresholds, with a column for each of several detectors; or the models' names."""
        if not self.rule:
            return np.array([action["model"] for action in self.actions])
        thresholds = np.array([action["threshold"] for action in self.actions], dtype=object)
        return thresholds.astype(float)

    @property
    def detectors(self) -> tuple[str, ...]:
        """The detectors' names, in the order of each action's thresholds. Empty if there is one."""
        records = self.fitted["detectors"] if self.rule == ANY_DETECTOR else []
        return tuple(detector["name"] for detector in records)

    @property
    def signs(self) -> tuple[int, ...]:
        """For each detector, 1 if high scores are suspicious and -1 if low ones are."""
        if self.rule != ANY_DETECTOR:
            return (1 if self.rule == "score >= threshold" else -1,)
        return tuple(
            1 if detector["direction"] == "higher" else -1 for detector in self.fitted["detectors"]
        )

    def draw(
        self,
        size: int | None = None,
        *,
        seed: Any = None,
        keys: Any = None,
        secret: str | bytes | None = None,
    ) -> Any:
        """One threshold or model's name; or an array of `size` of them, or of one for each key.

        Parameters
        ----------
        size : int, optional
        seed : int or numpy.random.Generator, optional
            Makes the draws repeatable, and so predictable: for tests, not for production.
        keys : list, array or DataFrame, optional
            What each draw is for, such as an account. Equal keys get the same draw.
        secret : str or bytes, optional
            Needed with `keys`. Anyone who has it can compute each key's draw.

        Returns
        -------
        float, str or list without `size` and `keys`, and otherwise an array
        """
        if keys is not None or secret is not None:
            uniforms = compute_keyed_uniforms(convert_arrow_table(keys), secret)
            if size not in (None, len(uniforms)):
                raise InputError(f"keys has {len(uniforms)} values, but {size} are needed")
        elif size is None:
            return self.draw(1, seed=seed)[0].tolist()
        elif seed is None:
            entropy = secrets.token_bytes(4 * parse_integer(size, "size", 0))
            uniforms = np.frombuffer(entropy, np.uint32) / 2**32
        else:
            uniforms = np.random.default_rng(seed).random(parse_integer(size, "size", 0))
        return self.choices[self._select_actions(uniforms)]

    def _select_actions(self, uniforms: Vector) -> Indices:
        """Return the action index for each of `uniforms`, by inverse transform sampling."""
        bounds = np.cumsum(self.probabilities)[:-1]
        if len(uniforms) < _LOOKUP_SIZE:
            return bounds.searchsorted(uniforms, side="right")
        edges = bounds.searchsorted(np.arange(_LOOKUP_SIZE + 1) / _LOOKUP_SIZE, side="right")
        table = np.where(edges[:-1] == edges[1:], edges[:-1], -1)
        indices = table[(uniforms * _LOOKUP_SIZE).astype(np.intp)]
        ambiguous = np.flatnonzero(indices < 0)  # these cells contain a boundary between actions
        indices[ambiguous] = bounds.searchsorted(uniforms[ambiguous], side="right")
        return indices

    def decide(
        self,
        scores: Any,
        *,
        seed: Any = None,
        keys: Any = None,
        secret: str | bytes | None = None,
    ) -> Any:
        """Whether each score raises an alarm, under a threshold drawn for it.

        Parameters
        ----------
        scores : number, array or DataFrame
            With several detectors, a column for each: by name from a DataFrame or a dict, and in
            the order of `detectors` from an array.
        seed, keys, secret : optional
            As in `draw`, with a key for each score.

        Returns
        -------
        bool, or array of bool
        """
        validate_indexes(scores=scores, keys=keys)
        values = self._parse_threshold_scores(scores)
        is_batch = values.ndim > bool(self.detectors)
        if not is_batch or seed is not None or keys is not None or secret is not None:
            return self._compute_alarms(values, self._draw_thresholds(values, seed, keys, secret))
        # Secure draws are slow, and only a score between two thresholds needs one.
        fewest_alarms, most_alarms = self._threshold_bounds
        alarms = self._compute_alarms(values, fewest_alarms)
        undecided = np.flatnonzero(self._compute_alarms(values, most_alarms) & ~alarms)
        alarms[undecided] = self._compute_alarms(values[undecided], self.draw(len(undecided)))
        return alarms

    def audit(
        self,
        scores: Any,
        *,
        seed: Any = None,
        keys: Any = None,
        secret: str | bytes | None = None,
    ) -> pd.DataFrame:
        """Decide, and return each ``score``, ``threshold`` and ``alarm`` as a DataFrame to log.

        With several detectors the columns are ``score_NAME`` and ``threshold_NAME``.

        Parameters
        ----------
        scores, seed, keys, secret
            As in `decide`.

        Returns
        -------
        DataFrame
        """
        validate_indexes(scores=scores, keys=keys)
        values = self._parse_threshold_scores(scores)
        thresholds = self._draw_thresholds(values, seed, keys, secret)
        suffixes = [f"_{name}" for name in self.detectors] or [""]
        columns = {
            title + suffix: column
            for title, table in (("score", values), ("threshold", thresholds))
            for suffix, column in zip(suffixes, table.reshape(-1, len(suffixes)).T)
        }
        has_index = isinstance(scores, pd.DataFrame if self.detectors else pd.Series)
        index = scores.index if has_index else None
        return pd.DataFrame(
            columns | {"alarm": np.atleast_1d(self._compute_alarms(values, thresholds))}, index
        )

    @cached_property
    def _threshold_bounds(self) -> Array:
        """Each detector's threshold with the fewest alarms, and that with the most."""
        bounds = np.sort(self.choices, axis=0)[[0, -1]]
        return np.where(np.array(self.signs) > 0, bounds[::-1], bounds)

    def _parse_threshold_scores(self, scores: Any) -> Array:
        if self.rule is None:
            raise InputError("this policy picks models, not thresholds; use draw")
        return self.parse_scores(scores)

    def _draw_thresholds(
        self, values: Array, seed: Any, keys: Any, secret: str | bytes | None
    ) -> Array:
        """Return a drawn threshold for each score in `values`, in the same shape."""
        events = values[..., 0] if self.detectors else values
        if not events.ndim and isinstance(keys, tuple) and len(keys) > 1:
            keys = [keys]  # one event, and one key of several parts
        return self.draw(events.size, seed=seed, keys=keys, secret=secret).reshape(values.shape)

    def _compute_alarms(self, values: Array, thresholds: Array) -> Any:
        if self.detectors:
            return (values * self.signs >= thresholds * self.signs).any(axis=-1)
        return values >= thresholds if self.signs[0] > 0 else values <= thresholds

    def parse_scores(self, scores: Any) -> Array:
        """Return `scores` as floats, with a last axis in the order of `detectors` if it has any."""
        scores, names = convert_arrow_table(scores), self.detectors
        if not names:
            return parse_score_array(scores)
        requirement = f"scores needs a column for each of {format_values(names)}"
        column_names = getattr(scores, "columns", scores.keys() if hasattr(scores, "keys") else ())
        by_name = {str(name): name for name in column_names}
        if set(names) <= set(by_name):
            columns = [parse_score_array(scores[by_name[name]]) for name in names]
            if len({column.shape for column in columns}) > 1:
                raise InputError(f"{requirement}, all of one length")
            return np.stack(columns, axis=-1)
        # Only a policy that was fitted to an array takes named columns by their order.
        if by_name and names != tuple(map(str, range(len(names)))):
            raise InputError(f"{requirement}, but has {format_values(by_name)}")
        values = parse_score_array(scores, dimensions=2)
        if values.shape[-1:] != (len(names),):
            raise InputError(f"{requirement}, but has the shape {values.shape}")
        return values


def parse_score_array(scores: Any, dimensions: int = 1) -> Array:
    """Return `scores` as floats of at most `dimensions` axes, with no NaN or masked element."""
    if isinstance(scores, np.ndarray) and np.any(getattr(scores, "mask", False)):
        raise InputError("a score is masked; fill it in or leave it out")
    try:
        values = to_floats(scores)
    except (TypeError, ValueError) as error:
        raise InputError(f"scores must be numbers: {error}") from None
    if values.ndim > dimensions:
        raise InputError("each detector's scores must have one dimension; pick the attacks' column")
    if np.isnan(values).any():  # NaN fails every comparison, so it would never raise an alarm
        raise InputError("a score is NaN")
    return values
