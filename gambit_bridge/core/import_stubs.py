"""Temporary ``sys.modules`` proxies, to import a library without its heavy, unused dependencies.

`importlib.util.LazyLoader` cannot do this, since the library's own import statement triggers it.
"""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


class _ModuleStub(ModuleType):
    """A proxy that imports the real module on the first attribute access."""

    def __getattr__(self, name: str) -> object:
        _remove_stub(self)
        return getattr(importlib.import_module(self.__name__), name)

    def __dir__(self) -> list[str]:
        _remove_stub(self)
        return dir(importlib.import_module(self.__name__))


def _remove_stub(stub: _ModuleStub) -> None:
    if sys.modules.get(stub.__name__) is stub:
        sys.modules.pop(stub.__name__, None)


@contextmanager
def stub_imports(*names: str) -> Iterator[None]:
    """Replace the modules `names` by stubs inside the block, unless they are already imported.

    ``import a.b`` binds only ``a``, which must then load ``b`` on demand, as SciPy does.
    """
    stubs = [_ModuleStub(name) for name in names]
    for stub in stubs:
        sys.modules.setdefault(stub.__name__, stub)
    try:
        yield
    finally:
        for stub in stubs:
            _remove_stub(stub)
