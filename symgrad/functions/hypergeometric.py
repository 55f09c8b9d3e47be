"""The hypergeometric functions that SciPy has."""

from __future__ import annotations

import sympy as sp

from symgrad import graph as g
from symgrad.functions.external import SciPy
from symgrad.functions.precise import partial_in
from symgrad.functions.table import Slope, declare, make, no_formula, unsafe
from symgrad.graph import Node


def _hypergeometric(above: int, below: int) -> None:
    name = f"hyp{above}f{below}"

    def has_ended(args: tuple[Node, ...]) -> Node:
        return g.any_of([g.equal(parameter, 0) for parameter in args[:above]])

    def compute(*args: Node) -> Node:
        # SciPy has a pole at hyp1f1(0, -1, z), where the slopes of polynomials end.
        is_one = g.all_of([has_ended(args), *[~g.isnan(arg) for arg in args]])
        return g.select(is_one, 1, SciPy(name, "d" * len(args))(*args))

    def in_z(f: Node, *args: Node) -> Slope:
        scale = g.ONE
        for k, parameter in enumerate(args[:-1]):
            scale = scale * parameter if k < above else scale / parameter
        value = scale * make(name, *[parameter + 1 for parameter in args[:-1]], args[-1])
        # A series that has ended is constant, though the next one may have a pole or a cut.
        return ~(has_ended(args) & g.isnan(value) & ~g.isnan(f)), value

    form = lambda *args: sp.hyper(args[:above], args[above:-1], args[-1])
    precise = lambda mp, *args: getattr(mp, name)(*args)
    row = declare(name, form, f"sc.{name}", compute=compute, precise=precise)
    for k in range(above + below):
        row.slopes[k] = no_formula(partial_in(k))
    if above:
        row.slopes[above + below] = unsafe("0*inf where the series has ended", in_z)


for _above in range(3):
    _hypergeometric(_above, 1)
