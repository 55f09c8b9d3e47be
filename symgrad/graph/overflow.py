"""Integers near the ends of int64.

Polynomials are simplified and bounded as if they never wrapped around, which holds for sizes and
positions. The user's own integers can be anything, so what is made of them is kept from the prover,
and they are compared without taking their difference.
"""

from __future__ import annotations

from symgrad.graph.integers import extent, fixed, from_terms, integer, offset, plus, pos, terms
from symgrad.graph.node import Node, intern
from symgrad.graph.ops import INT, Op
from symgrad.graph.scalar import select

#: The bits of a size or an index that is not fixed: hundreds of millions.
_USUAL_BITS = 28
#: Integers that serve as sizes, and may be negative, are refused beyond this.
FARTHEST_SIZE = 2**48


def may_overflow(a: Node) -> bool:
    """Whether a polynomial could leave int64 with variables of the usual magnitude."""

    def bits(atom: Node) -> int:
        length = fixed(extent(atom)) if atom.op is Op.INDEX else None
        return _USUAL_BITS if length is None else length.bit_length()

    return a.op is Op.POLY and any(
        abs(c) << sum(map(bits, m)) >= 2**62 for m, c in terms(a).items()
    )


def as_atom(a: Node) -> Node:
    """The same integer; as one atom, with the value that NumPy has, if it may have wrapped."""
    is_doubtful = a.op is Op.POLY and (not a.plain or (bool(a.free) and may_overflow(a)))
    return intern(Op.GROUP, (a,), None, INT) if is_doubtful else a


def _is_wide(atom: Node) -> bool:
    return not atom.plain or (atom.op is Op.GROUP and bool(atom.free))


def _is_huge(constant: int) -> bool:
    return abs(constant) >= 2**62


def _is_tame(a: Node) -> bool:
    return not _is_huge(offset(a)[1]) and not any(_is_wide(x) for m in terms(a) for x in m)


def _ordered(a: Node | int, b: Node | int) -> list[Node]:
    return sorted((integer(a), integer(b)), key=lambda n: (n.op is Op.CONST, n.key))


def imax(a: Node | int, b: Node | int) -> Node:
    a, b = _ordered(a, b)
    return plus(b, pos(plus(a, b, -1))) if _is_tame(a) and _is_tame(b) else select(a < b, b, a)


def imin(a: Node | int, b: Node | int) -> Node:
    a, b = _ordered(a, b)
    return plus(a, pos(plus(a, b, -1)), -1) if _is_tame(a) and _is_tame(b) else select(a < b, a, b)


def sides(gap: Node) -> tuple[Node, Node, bool] | None:
    """`(a, b, strict)` where `gap >= 0` is best tested as `a > b`, or if not strict as `a >= b`.

    None where the gap itself does as well. A side that is a constant may lie outside int64.
    """
    rest, constant = offset(gap)
    wide = {m: c for m, c in terms(rest).items() if any(map(_is_wide, m))}
    if not wide and _is_huge(constant):
        return rest, integer(-constant), False
    signs = sorted(c * (len(m) == 1) for m, c in wide.items())
    if signs not in ([1], [-1], [-1, 1]) or gap.op is not Op.POLY:
        return None
    if signs == [-1]:
        b = -from_terms(wide)
        return gap + b, b, False
    a = from_terms({m: c for m, c in wide.items() if c > 0})
    strict = constant == -1 and len(wide) == 2
    return a, a - gap - int(strict), strict
