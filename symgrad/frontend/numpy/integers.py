"""Powers and products of integers: exact, and an error where NumPy's would wrap around."""

from __future__ import annotations

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node, Op
from symgrad.graph.shapes import as_size
from symgrad.rewrite import exact

_ADVICE = "Convert the integers first, with .astype(float)."
_OVERFLOW = g.Diagnostic("shape", f"A power or product of integers needs over 64 bits. {_ADVICE}")
_NEGATIVE = g.Diagnostic("shape", f"A power of integers has a negative exponent. {_ADVICE}")


def checked(integer: Node, rough: Node) -> Node:
    """An integer that may have wrapped around, given the same number as a real."""
    return g.require(make("abs", make("shift", rough)) < exact.LARGEST, integer, _OVERFLOW)


def as_real(a: Node) -> Node:
    """The operand of a real operation, in which what `checked` made may be of any size."""
    formula = g.peek(a) if a.dtype == g.INT else a
    if formula.op is not Op.REQUIRE or formula.diagnostic is not _OVERFLOW:
        return a
    condition, integer = formula.args
    rough = condition.args[0].args[0].args[0]
    is_accurate = rough.op in ("pow", Op.POWI)
    return rough if is_accurate else g.select(exact.fits(rough), g.to_real(integer), rough)


def power(base: Node, exponent: Node) -> Node:
    rough = make("pow", base, exponent)
    # Sizes and scalar inputs are Python's ints, whose powers neither overflow nor stay whole.
    is_python = all(not a.free and as_size(a) is not None for a in (base, exponent))
    if g.REAL in (base.dtype, exponent.dtype) or is_python or (exponent < 0) is g.TRUE:
        return rough
    base, exponent = g.to_int(base), g.to_int(exponent)
    if exponent.op is Op.CONST and exponent.literal < 2:
        return base if exponent.literal else g.integer(1)
    integer = exact.power(base, exponent)
    is_small = base.plain and g.is_value(exponent, 2) and not g.may_overflow(integer)
    return integer if is_small else checked(g.require(exponent >= 0, integer, _NEGATIVE), rough)
