"""Resolve a role, such as the label or the clean accuracy, to the columns of a table.

An explicit setting takes precedence. Otherwise exactly one column must have evidence for the role;
if none or several have, the error names the setting that resolves it.
"""

from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass
from typing import Any

from gambit_bridge.core.errors import InputError
from gambit_bridge.tables.table import Table

type DataSettings = dict[str, Any]  # the keys under [data]; None where a key is unset
# The third argument holds the indices of the columns that have other roles.
type RoleFunction[T] = Callable[[Table, DataSettings, Collection[int]], T]


@dataclass(frozen=True)
class ColumnRole:
    """A purpose that a column can serve, and how to recognise such a column.

    Attributes
    ----------
    key : str
        The key under ``[data]`` that names the column explicitly.
    description : str
        The role as a noun phrase, for error messages.
    names : tuple of collections of str
        Normalised headers that are evidence for the role, strongest evidence first.
    infer : callable, optional
        Returns the columns whose headers and values are evidence, if `names` matches none.
    format_error : callable, optional
        Returns the error message if no single column has evidence, or None for the default
        message. Without this function the role is optional: a table may have no such column.
    accepts_list : bool
        Whether the setting may name several columns.
    is_composite : bool
        Whether several columns with evidence serve the role together, instead of being ambiguous.
    can_disable : bool
        Whether the value ``false`` declares that the table has no such column.
    """

    key: str
    description: str
    _: KW_ONLY
    names: tuple[Collection[str], ...] = ()
    infer: RoleFunction[list[int]] | None = None
    format_error: RoleFunction[str | None] | None = None
    accepts_list: bool = False
    is_composite: bool = False
    can_disable: bool = False

    @property
    def setting(self) -> str:
        return f"data.{self.key}"

    def get_explicit_columns(self, table: Table, data: DataSettings) -> list[int]:
        """Return the indices of the columns that the setting names; none if it is unset."""
        value = data[self.key]
        if value is None or (self.can_disable and value is False):
            return []
        if self.accepts_list:
            return table.get_column_indices(value, self.setting)
        return [table.get_column_index(value, self.setting)]

    def find_candidates(
        self, table: Table, data: DataSettings, excluded: Collection[int] = ()
    ) -> list[int]:
        """Return the columns with the strongest evidence for the role, ignoring the setting."""
        for names in self.names:
            if columns := [k for k in table.find_columns(names) if k not in excluded]:
                return columns
        return self.infer(table, data, excluded) if self.infer else []

    def resolve_columns(
        self, table: Table, data: DataSettings, excluded: Collection[int] = ()
    ) -> list[int]:
        """Return the columns that the setting names, or else the only column with evidence.

        `excluded` holds the columns that have other roles. Raises InputError if the evidence is
        ambiguous, or if there is none for a required role.
        """
        if data[self.key] is not None:
            return self.get_explicit_columns(table, data)
        candidates = self.find_candidates(table, data, excluded)
        if len(candidates) == 1 or (candidates and self.is_composite):
            return candidates
        if self.format_error and (message := self.format_error(table, data, excluded)):
            raise InputError(message)
        if candidates:
            raise InputError(
                f"{table.source} has several columns that could be {self.description}; "
                f"set {self.setting} to one of {table.format_column_names(candidates)}"
            )
        return []
