"""Restriction of ``dir()``, and so of tab completion, to a class's documented names."""

import re
from abc import ABCMeta
from collections.abc import Iterable
from inspect import cleandoc


def _filter_documented(cls: type, names: Iterable[str]) -> list[str]:
    """Return the `names` that `cls` or a base documents, and those that start with ``_``."""
    documented = set(getattr(cls, "_public_methods", ()))
    for base in cls.__mro__:
        _, *sections = re.split(r"\n\n(\w+)\n-+\n", cleandoc(base.__doc__ or ""))
        for title, text in zip(sections[::2], sections[1::2]):
            if title in ("Parameters", "Attributes"):
                for entry in re.findall(r"^\w[\w, ]*", text, re.MULTILINE):
                    documented.update(re.findall(r"\w+", entry))
    return [name for name in names if name in documented or name.startswith("_")]


class _DocumentedMeta(ABCMeta):
    # The completers of Python and IPython add dir() of the class to that of the instance.
    def __dir__(cls) -> list[str]:
        return _filter_documented(cls, super().__dir__())


class Documented(metaclass=_DocumentedMeta):
    """A base class whose ``dir()`` omits undocumented names, which remain accessible.

    A name is documented if the class variable ``_public_methods`` lists it, or if it is in the
    Parameters or Attributes section of the docstring of the class or a base.
    """

    def __dir__(self) -> list[str]:
        return _filter_documented(type(self), super().__dir__())
