"""Rows of the table of functions, in terms of the few operations that emitters know."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.functions import FUNCTIONS, mathlib, row_of
from symgrad.functions.table import apply
from symgrad.functions.template import Template
from symgrad.functions.values import row_values
from symgrad.graph import Node, Op

PRIMITIVES = {"sqrt", "abs", "floor", "ceil", "trunc", "rint", "copysign", "fma", "fmod"}
PRIMITIVES |= {"rounded", "to_float32", "extern"}


def expand(node: Node, single: bool = False) -> Node:
    """The node by arithmetic, selects, `PRIMITIVES` and `mathlib.ROUTINES`, on the same arguments.

    `single` says that the work is in float32. A node that is no row comes back as it is.
    """
    if node.op in PRIMITIVES or node.op not in FUNCTIONS:
        return node
    if node.op == "by_precision":
        return node.args[single]
    constants = tuple([arg if arg.op is Op.CONST else None for arg in node.args])
    return _template(node.op, node.attr, constants, single)(node.args)


@functools.lru_cache(4096)
def _template(op: str, attr: Any, constants: tuple[Node | None, ...], single: bool) -> Template:
    args = [constant or g.variable(k) for k, constant in enumerate(constants)]
    node = apply(op, *args, attr=attr)
    row = row_of(node)
    if all(constants) and row.ufuncs and row.ufuncs[0].startswith("numpy."):
        with np.errstate(all="ignore"):
            return Template(g.real(float(row_values(row, *[arg.value for arg in args]))))
    # Some powers are roots. For the others, `compute` returns the node and so leaves it to `pow`.
    if row.compute is None or (op in mathlib.ROUTINES and op != "pow"):
        return Template(node)
    result = row.compute(*args)
    if result is not node:
        [result] = g.transform([result], lambda part: expand(part, single))
    return Template(result)
