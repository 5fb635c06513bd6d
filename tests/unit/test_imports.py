"""The import rules that depend on names. import-linter checks the layers; see pyproject.toml."""

import ast
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

import dsh_trio

SOURCE = Path(dsh_trio.__file__).parent
FILES = {
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}
PUBLIC = {"dsh_trio", *(f"dsh_trio.{name}" for name in ("launch", "sansio", "sync", "testing"))}


def is_within(module, package):
    return f"{module}.".startswith(f"{package}.")


def imports_of(importer):
    """(module, name) for each import of our own code, also in functions and for type checkers."""
    path = FILES[importer]
    package = importer if path.name == "__init__.py" else importer.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names if alias.name in FILES)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            for name in (alias.name for alias in node.names if module in FILES):
                yield (f"{module}.{name}", None) if f"{module}.{name}" in FILES else (module, name)


@pytest.fixture(scope="module")
def imports():
    return {module: list(imports_of(module)) for module in FILES}


def test_there_is_no_cycle_even_through_a_packages_init(imports):
    graph = {importer: {module for module, _ in found} for importer, found in imports.items()}
    assert set(TopologicalSorter(graph).static_order()) == set(FILES)


def test_a_private_module_is_imported_only_within_its_package(imports):
    def may_import(importer, module):
        owner, _, _ = module.rpartition("._")
        # The core's __init__ is the one face of `_agent`, and loads each part when it is used.
        is_face = importer == "dsh_trio.sansio" and owner == "dsh_trio.sansio._agent"
        return not owner or is_within(importer, owner) or is_face

    pairs = [(importer, module) for importer, found in imports.items() for module, _ in found]
    assert [pair for pair in pairs if not may_import(*pair)] == []


def test_the_cli_uses_only_public_names(imports):
    def is_allowed(importer, module, name):
        if is_within(module, "dsh_trio._cli") or (module, name) == ("dsh_trio", "__version__"):
            return True
        # The plugin is a program of its own, and these two commands are its only interface.
        is_plugins = importer in ("dsh_trio._cli.plugin", "dsh_trio._cli.web")
        is_open = module in PUBLIC or (is_plugins and module == "dsh_trio._plugin")
        return is_open and name in import_module(module).__all__

    cli = [importer for importer in imports if is_within(importer, "dsh_trio._cli")]
    used = [(importer, *each) for importer in cli for each in imports[importer]]
    assert ("dsh_trio._cli", "dsh_trio", "HarnessError") in used
    assert [each for each in used if not is_allowed(*each)] == []
