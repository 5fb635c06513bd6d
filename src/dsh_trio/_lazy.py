"""Exports that load on first use, so that nobody pays for a layer they do not touch."""

import sys
from collections.abc import Callable
from importlib import import_module


def lazy_exports(
    package: str, names_by_module: dict[str, str], submodules: str = ""
) -> tuple[list[str], Callable[[str], object], Callable[[], list[str]]]:
    """A package's `__all__`, `__getattr__` and `__dir__`."""
    homes = {name: module for module, names in names_by_module.items() for name in names.split()}

    def getattr_(name: str) -> object:
        if name in submodules.split():
            return import_module(f"{package}.{name}")
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(homes[name], package), name)
        setattr(sys.modules[package], name, value)
        return value

    return list(homes), getattr_, lambda: sorted(homes)
