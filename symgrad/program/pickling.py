"""A Function as plain data: format 1.

The pickle is one call, `symgrad.function._restore(1, state)`, and names nothing else in symgrad.
Apart from the user's objects (SymPy symbols and constants, NumPy arrays, callables, named tuple
classes), `state` is plain Python data:

    nodes        the graph: a list of rows, each of which refers only to earlier rows
    definitions  a `definition` record for each step of the history, such as `f`, `f.grad()` and
                 `f.grad().batch("x")`; the last is the Function
    layout       None, or a `layout` record if the Function returns sparse matrices

A row is `(op, dtype, arguments, attribute)`. `graph/ops.py` lists the ops. `arguments` is a tuple
of row numbers, and `dtype` is "real", "int", "bool", or "tuple" for a node with several results.
The attribute is None or a value, except for these:

    const  if real, `(float.hex(), exact)`, where `exact` is None, `(numerator, denominator)` or a
           SymPy constant
    data   a NumPy array
    build  True for a partial result of a contraction whose order may be chosen again
    size   `(name, whether it may be negative)`
    poly   `((coefficient, positions of its factors among the arguments), ...)`
    scan   `(rows of the step's inputs, rows of its outputs, carries, xs, reverse)`; then, if data
           decides its steps, whether it is a `while`, and the size that it binds or None
    call   `(routine record, rank of the batch, the batch axes of each operand)`

Among values, a tuple holds values, a list is a tag and its contents, and the rest is itself:

    ["node", row]                     that node
    ["dict", pairs], ["list", items]  a dict, a list
    ["dtype", name]                   a NumPy dtype
    ["symbols", entries, shape]       a SymPy array of symbols
    ["empty"]                         the default of an argument that has none
    ["parent"]                        the previous entry of `definitions`
    [tag, {field: value}]             a record of the class `RECORDS[tag]`; a routine has `tags`
    ["definition", {field: value}]    a `Definition`, with the fields of its `arguments`, `results`
                                      and `symbols` among its own, and without `written`

The tags and the field names are stored data, and `tests/api/fixtures/format1.pickle` must not
change. A new tag, or a new field with a default, needs no new format. To rename a field, add it to
`_STORED_AS`. For any other change, raise `FORMAT`, convert the older form in `_Reader`, and add a
fixture with `python -m tools.make_pickle_fixture`.
"""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad import routines
from symgrad.base.assumptions import Assumption
from symgrad.base.errors import UnsupportedError
from symgrad.frontend.solvers.odes.system import System
from symgrad.frontend.sympy import user_functions
from symgrad.functions import precise
from symgrad.functions.table import OPERATIONS
from symgrad.graph import Node
from symgrad.graph.rows import RowWriter, read_rows
from symgrad.program import definition as records
from symgrad.program.arguments import Numbers
from symgrad.program.binding import frozen
from symgrad.program.definition import Definition
from symgrad.program.sparse.carriers import Layout
from symgrad.routines.blackbox import callback, signature

FORMAT = 1


def _routines() -> dict[str, type]:
    """The library's routines by their tags. The tag to write comes last."""
    for module in pkgutil.iter_modules(routines.__path__, f"{routines.__name__}."):
        importlib.import_module(module.name)
    kinds: list[type] = [g.Routine]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return {tag: kind for kind in kinds for tag in reversed(vars(kind).get("tags", ()))}


RECORDS: dict[str, Any] = {
    **_routines(),
    "program": g.Program,
    "check": g.Check,
    "complaint": g.Diagnostic,
    "input": records.Input,
    "assumption": Assumption,
    "parameter": records.Parameter,
    "piece": records.Piece,
    "target": records.Target,
    "share": records.Segment,
    "origin": records.Origin,
    "packing": records.Packing,
    "numbers": Numbers,
    "layout": Layout,
    "odeint.system": System,
    "user": user_functions.UserFunction,
    "partial": precise.Partial,
    "box": callback.Box,
    "box.signature": signature.Signature,
}
#: Fields that are stored under another name.
_STORED_AS = {"diagnostic": "complaint", "inherits_axes": "follows"}
_STORED_AS |= {"scalar_use": "use", "unbatched_outputs": "misses"}
#: The fields of these parts are stored among those of the definition itself.
_PARTS: dict[str, Any] = {
    "arguments": records.Arguments,
    "results": records.Results,
    "symbols": records.Symbols,
}
_FIELDS = {stored: field for field, stored in _STORED_AS.items()}
_TAGS = {kind: tag for tag, kind in RECORDS.items()}


def dump(definition: Definition, layout: Layout | None = None) -> tuple[int, dict[str, Any]]:
    """The arguments of `load`. With a layout, the definition is a sparse Function's carrier."""
    history = [definition, *(origin.parent for origin in definition.origins())]
    writer = _Writer()
    return FORMAT, {
        "definitions": [writer.definition(one) for one in reversed(history)],
        "layout": writer.value(layout),
        "nodes": writer.table.rows,
    }


def load(version: int, state: Mapping[str, Any]) -> tuple[Definition, Layout | None]:
    if version > FORMAT:
        raise UnsupportedError(
            f"This Function was pickled in format {version}, and this symgrad reads formats up to "
            f"{FORMAT}. Upgrade symgrad, or make the Function again from its formula."
        )
    reader = _Reader()
    read_rows(state["nodes"], OPERATIONS, reader.value, reader.nodes)
    for stored in state["definitions"]:
        reader.parent = reader.value(stored)
    definition = reader.parent
    nodes = definition.program.inputs
    bound = {k: frozen(numbers, nodes[k]) for k, numbers in definition.arguments.bound.items()}
    return definition.with_arguments(bound=bound), reader.value(state["layout"])


class _Writer:
    """Tuples stay tuples, and a list is a tag and its contents. The user's objects stay as well."""

    def __init__(self) -> None:
        self.table = RowWriter(self.value)

    def value(self, value: Any) -> Any:
        kind = type(value)
        if kind is tuple:
            return tuple(map(self.value, value))
        if kind is Node:
            return ["node", *self.table.add([value])]
        if kind is Definition:
            return ["parent"]
        if kind in _TAGS:
            return self.record(value)
        if kind is dict:
            return ["dict", self.value(tuple(value.items()))]
        if kind is list:
            return ["list", self.value(tuple(value))]
        if isinstance(value, np.dtype):
            return ["dtype", value.name]
        if isinstance(value, sp.NDimArray):
            shape = tuple(map(int, value.shape))
            return ["symbols", tuple([value[at] for at in np.ndindex(shape)]), shape]
        return ["empty"] if value is inspect.Parameter.empty else value

    def definition(self, definition: Definition) -> list[Any]:
        fields = {k: getattr(definition, k) for k in ("program", "original", "inputs", "origin")}
        for part in _PARTS:
            fields |= getattr(definition, part)._asdict()
        return ["definition", {name: self.value(value) for name, value in fields.items()}]

    def record(self, record: Any) -> list[Any]:
        names = getattr(record, "_fields", None) or [f.name for f in dataclasses.fields(record)]
        fields = {_STORED_AS.get(name, name): self.value(getattr(record, name)) for name in names}
        return [_TAGS[type(record)], fields]


class _Reader:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.parent: Any = None

    def value(self, stored: Any) -> Any:
        if type(stored) is tuple:
            return tuple(map(self.value, stored))
        if type(stored) is not list:
            return stored
        match stored:
            case ["node", row]:
                return self.nodes[row]
            case ["parent"]:
                return self.parent
            case ["dict", pairs]:
                return dict(self.value(pairs))
            case ["list", items]:
                return list(self.value(items))
            case ["dtype", name]:
                return np.dtype(name)
            case ["symbols", entries, shape]:
                return sp.ImmutableDenseNDimArray(list(entries), shape)
            case ["empty"]:
                return inspect.Parameter.empty
            case ["definition", fields]:
                own = {name: self.value(value) for name, value in fields.items()}
                for part, kind in _PARTS.items():
                    own[part] = kind(**{k: own.pop(k) for k in kind._fields if k in own})
                return Definition(**own)
            case [tag, fields] if tag in RECORDS:
                return RECORDS[tag](**{_FIELDS.get(k, k): self.value(v) for k, v in fields.items()})
        raise UnsupportedError(
            f"This pickled Function uses {stored[0]!r}, which this symgrad does not know. "
            "Upgrade symgrad."
        )
