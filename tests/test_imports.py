"""Imports point one way, towards the graph, and the heavy libraries wait until they are needed."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "symgrad"
LAYERS = [
    "errors",
    "cgroups",
    "limits",
    "native",
    "graph",
    "mathlib",
    "frontend",
    "rewrite",
    "derive",
    "lower",
    "emit",
    "runtime",
    "symbolic",
    "api",
    "function",
    "interop",
    "__init__",
]


def imported_layers(source, package):
    """(line, layer, whether inside a function) for each import from symgrad that is executed."""
    found, stack = [], [(ast.parse(source), False)]
    while stack:
        node, deferred = stack.pop()
        modules = []
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            modules = [f"{base}.{alias.name}" for alias in node.names]
        for module in modules:
            top, layer, *_ = [*module.split("."), "__init__"]
            if top == "symgrad":
                found.append((node.lineno, layer if layer in LAYERS else "__init__", deferred))
        for_types_only = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)
        children = node.orelse if for_types_only else ast.iter_child_nodes(node)
        stack += [(child, deferred or isinstance(node, ast.FunctionDef)) for child in children]
    return sorted(found)


def test_every_spelling_of_an_import_is_seen():
    source = (
        "import numpy, symgrad.emit.c\nfrom symgrad import graph as g\nfrom ..api import calls\n"
        "def f():\n import symgrad\nif TYPE_CHECKING:\n import symgrad.interop"
    )
    assert imported_layers(source, "symgrad.derive") == [
        (1, "emit", False),
        (2, "graph", False),
        (3, "api", False),
        (5, "__init__", True),
    ]


def test_imports_point_towards_the_graph():
    backwards = []
    for path in sorted(PACKAGE.rglob("*.py")):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        assert parts[0] in LAYERS, f"{parts[0]} needs a place among the layers"
        package = ".".join(["symgrad", *parts[:-1]])
        for line, layer, deferred in imported_layers(path.read_text(encoding="utf-8"), package):
            bridge = (parts[0], layer, deferred) == ("function", "interop", True)
            if LAYERS.index(layer) > LAYERS.index(parts[0]) and not bridge:
                backwards.append(f"{'/'.join(parts)}.py:{line} imports {layer}")
    assert backwards == []


def test_importing_symgrad_leaves_the_heavy_libraries_alone():
    script = "import sys, symgrad; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "symgrad" in loaded
    assert not {"scipy", "numba", "graphviz", "torch", "jax", "matplotlib"}.intersection(loaded)
