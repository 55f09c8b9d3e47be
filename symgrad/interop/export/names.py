"""What the arguments, constants and results of an exported Function are called."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.backends.source.dialect import Dialect
from symgrad.backends.source.formulas import Expressions
from symgrad.base.errors import InputError
from symgrad.base.trees import Tree
from symgrad.compile import closed_program
from symgrad.graph import Op
from symgrad.interop.export.versions import Version, versions_of
from symgrad.interop.standalone import standalone
from symgrad.lower.schedule import without_tables
from symgrad.program.definition import Definition
from symgrad.program.inputs import leaf_names


class Exported:
    """A program without tables, and a safe identifier for each part of it."""

    def __init__(self, definition: Definition, stem: str, dialect: Dialect) -> None:
        self.definition, self.dialect = definition, dialect
        self.names = names = dialect.names()
        self.name = names.spelled(stem)
        if not names.is_free(self.name):
            raise taken_name(self.name, dialect)
        names.taken.add(self.name)

        program, bound = standalone(definition, fix_sizes=True)
        self.program, tables = without_tables(closed_program(program))
        nodes = self.program.inputs
        values = bound | {k: table.values for k, table in enumerate(tables, len(program.inputs))}
        #: By position, the inputs that are no arguments.
        self.constants: dict[int, Any] = {
            k: np.asarray(value, g.NUMPY_DTYPES[nodes[k].dtype]) for k, value in values.items()
        }
        self.passed = definition.arguments.passed

        self.inputs = [names.near(own.name) for own in definition.inputs]
        #: The sizes that are no inputs themselves.
        self.sizes = [size for size in g.sizes_in(nodes) if size not in nodes]
        self.size_names = {x: name for x, name in zip(nodes, self.inputs) if x.op is Op.SIZE}
        self.size_names |= {size: names.near(size.size_name) for size in self.sizes}
        self.inputs += [names.numbered("table") for _ in tables]
        self.outputs = [names.near(name) for name in _output_names(definition)]

    def functions(
        self, quick: str, arguments: Sequence[str]
    ) -> Iterator[tuple[str, Version, Expressions]]:
        """The name of each version, and a place to write it. Each hands on these arguments."""
        d = self.dialect
        names = [quick, f"{d.prefix}careful", f"{d.prefix}more_careful", ""]
        for name, following, version in zip(names, names[1:], versions_of(self.program)):
            d.careful = f"{following}({', '.join(arguments)})"
            f = Expressions(d, d.names())
            f.names.taken |= self.names.taken
            f.known |= self.size_names
            yield name, version, f


def taken_name(name: str, dialect: Dialect) -> InputError:
    return InputError(
        f"The function is named after its file, but {name} means something else in "
        f"{dialect.language}. Choose another name for the file."
    )


def _output_names(definition: Definition) -> list[str]:
    count, origin = len(definition.program.outputs), definition.origin
    if origin is None or not origin.wrt:
        return _output_names(origin.parent) if origin else _plain("value", definition.results.tree)
    values = _output_names(origin.parent) if origin.value else []
    if origin.method != "jvp" and len(values) + len(origin.wrt) == count > len(values) + 1:
        return values + [f"{origin.method}_{target.name}" for target in origin.wrt]
    tree = definition.results.tree
    tree = tree[2][1] if origin.value and tree else tree
    return values + leaf_names(origin.method, tree)


def _plain(name: str, tree: Tree) -> list[str]:
    """A dict's values are called by their keys alone."""
    if tree is None or tree[1] is None:
        return leaf_names(name, tree)
    return [leaf for key, child in zip(tree[1], tree[2]) for leaf in leaf_names(str(key), child)]
