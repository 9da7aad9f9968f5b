"""Imports run one way, as the architecture page says."""

import ast
import functools
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "gateway"
ROWS = [
    {"__main__"},
    {"cli"},
    {"demo"},
    {"runtime"},
    {"web"},
    {"services"},
    {"admin"},
    {"analysis"},
    {"mcp_server"},
    {"code_mode"},
    {"calls"},
    {"accounts"},
    {"search"},
    {"fleet"},
    {"reload"},
    {"sign_in"},
    {"cluster"},
    {"observability"},
    {"auth"},
    {"upstream", "store"},
    {"net"},
    {"rest"},
    {"catalog"},
    {"config"},
    {"results", "redaction"},
    {"offload"},
    {"policy"},
    {"protocol"},
    {"concurrency", "pacing", "shortage"},
    {"logs"},
    {"errors", "resources", "timestamps"},
    {"__init__", "__version__"},
]
ROW_OF = {part: number for number, row in enumerate(ROWS) for part in row}


@functools.cache
def module_imports():
    """Each module of the package, with each dotted name that it imports anywhere."""
    return list(_find_imports())


def _find_imports():
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((module, f"{node.module}.{alias.name}") for alias in node.names)


def imports():
    return [(module.split(".")[1], name) for module, name in module_imports()]


def test_a_part_imports_only_from_rows_below_it():
    pairs = {(part, name.split(".")[1]) for part, name in imports() if name.startswith("gateway.")}
    assert ("calls", "store") in pairs
    assert [(a, b) for a, b in pairs if a != b and ROW_OF[a] >= ROW_OF[b]] == []


def test_no_modules_import_each_other_in_a_circle():
    pairs = module_imports()
    modules, graph = {module for module, _ in pairs}, {}
    for module, name in pairs:
        graph.setdefault(module, set()).update({name, name.rpartition(".")[0]} & modules)
    assert "gateway.calls.outcome" in graph["gateway.calls.pipeline"]
    graphlib.TopologicalSorter(graph).prepare()  # raises CycleError, which names the circle


def test_only_the_wiring_sees_all_services():
    importers = {module for module, name in module_imports() if name.startswith("gateway.services")}
    assert importers == {"gateway.runtime", "gateway.web.app"}


def test_each_public_class_says_what_it_is():
    classes = [
        (path.relative_to(PACKAGE).as_posix(), node)
        for path in PACKAGE.rglob("*.py")
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    ]
    assert classes
    assert [(path, node.name) for path, node in classes if not ast.get_docstring(node)] == []


@pytest.mark.parametrize(
    ("library", "home"), [("quart", "web"), ("hypercorn", "web"), ("httpx", "net"), ("sqlite3", "store")]
)
def test_a_library_with_side_effects_has_one_home(library, home):
    assert {part for part, name in imports() if name.split(".")[0] == library} == {home}


def test_rules_and_wire_formats_do_no_io():
    used = {name.split(".")[0] for part, name in imports() if part in ("policy", "protocol")}
    assert not used & {"trio", "time", "socket", "os"}


def test_the_heaviest_libraries_are_not_loaded_at_start():
    code = "import sys, gateway.cli.foreground, gateway.runtime; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGE.parent, text=True).split()
    assert "hypercorn" in loaded
    heavy = {"quart", "numpy", "psycopg", "jsonschema_rs", "prometheus_client", "jwt"}
    assert not (heavy | {"jmespath", "re2", "opentelemetry", "google", "pydantic_monty"}) & set(loaded)
    assert not {"gateway.admin.api", "gateway.sign_in.server", "gateway.code_mode.service"} & set(loaded)
