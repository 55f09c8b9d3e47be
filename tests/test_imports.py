"""Imports point one way, and the heavy libraries wait until they are needed."""

import ast
import collections
import functools
import graphlib
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
#: Each imports only from those before it.
LAYERS = [
    *("base", "native", "graph", "functions", "routines", "rewrite", "derive", "lower", "backends"),
    *(
        "compile",
        "algebra",
        "show",
        "proof",
        "frontend",
        "program",
        "interop",
        "function",
        "transforms",
    ),
    "__init__",
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((ROOT / "symgrad").rglob("*.py"))
}


def imports(tree, package):
    """(line, module, whether only a type checker follows it) for each import from symgrad."""
    found, stack = [], [(tree, False)]
    while stack:
        node, for_types = stack.pop()
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{alias.name}" for alias in node.names]
        for name in names:
            if name.split(".")[0] == "symgrad":
                module = name if name in MODULES else name.rpartition(".")[0]
                found.append((node.lineno, module, for_types))
        for_types |= isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)
        stack += [(x, for_types) for x in ast.iter_child_nodes(node) if not isinstance(x, ast.expr)]
    return sorted(found)


@functools.cache
def outline(module):
    """Its imports, and the names of its classes."""
    path = MODULES[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    tree = ast.parse(path.read_text(encoding="utf-8"))
    return imports(tree, package), [x.name for x in tree.body if isinstance(x, ast.ClassDef)]


def height(module):
    return LAYERS.index([*module.split("."), "__init__"][1])


def test_every_spelling_of_an_import_is_seen():
    source = (
        "import numpy, symgrad.lower.loops\nfrom symgrad import graph as g\n"
        "from ..compile import Pass\ndef f():\n import symgrad\n"
        "if TYPE_CHECKING:\n import symgrad.interop"
    )
    assert imports(ast.parse(source), "symgrad.derive") == [
        (1, "symgrad.lower.loops", False),
        (2, "symgrad.graph", False),
        (3, "symgrad.compile", False),
        (5, "symgrad", False),
        (7, "symgrad.interop", True),
    ]


def test_no_folder_imports_from_a_later_one_in_any_way():
    backwards = [
        f"{module}:{line} imports {imported}"
        for module in MODULES
        for line, imported, _ in outline(module)[0]
        if height(imported) > height(module)
    ]
    assert backwards == []


def test_no_modules_import_each_other_in_a_circle():
    needs = {m: {n for _, n, for_types in outline(m)[0] if not for_types} for m in MODULES}
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) == len(MODULES)


def test_no_two_classes_share_a_name():
    homes = collections.defaultdict(list)
    for module in MODULES:
        for name in outline(module)[1]:
            if not name.startswith("_"):
                homes[name].append(module)
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_importing_symgrad_leaves_the_heavy_libraries_alone():
    script = "import sys, symgrad; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "symgrad" in loaded
    assert not {"scipy", "numba", "graphviz", "torch", "jax", "matplotlib"}.intersection(loaded)
