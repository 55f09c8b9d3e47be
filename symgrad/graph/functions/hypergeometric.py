"""The hypergeometric functions that SciPy has."""

from __future__ import annotations

import sympy as sp

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.functions.external import SciPy
from symgrad.graph.functions.precise import partial_in
from symgrad.graph.functions.table import declare, make


def _hypergeometric(above: int, below: int) -> None:
    name = f"hyp{above}f{below}"

    def in_z(f: Node, *args: Node) -> Node:
        scale = g.ONE
        for k, parameter in enumerate(args[:-1]):
            scale = scale * parameter if k < above else scale / parameter
        return scale * make(name, *[parameter + 1 for parameter in args[:-1]], args[-1])

    declare(
        name,
        lambda *args: sp.hyper(args[:above], args[above:-1], args[-1]),
        f"sc.{name}",
        compute=SciPy(name, "d" * (above + below + 1)),
        slopes=[*map(partial_in, range(above + below)), in_z],
        precise=lambda mp, *args: getattr(mp, name)(*args),
    )


for _above in range(3):
    _hypergeometric(_above, 1)
