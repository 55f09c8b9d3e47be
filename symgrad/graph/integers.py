"""Sizes and indices: integer polynomials in normal form, and what can be proved about them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from symgrad.graph.node import Node, by_key, intern
from symgrad.graph.ops import BOOL, INT, Op

Monomial: TypeAlias = tuple[Node, ...]
Terms: TypeAlias = dict[Monomial, int]

TRUE = intern(Op.CONST, (), True, BOOL)
FALSE = intern(Op.CONST, (), False, BOOL)


_SMALL = [intern(Op.CONST, (), k, INT) for k in (*range(64), *range(-8, 0))]


def integer(value: Node | int) -> Node:
    if isinstance(value, Node):
        return value
    return _SMALL[int(value)] if -8 <= value < 64 else intern(Op.CONST, (), int(value), INT)


def fixed(node: Node) -> int | None:
    """The value of an integer that is known now."""
    return node.literal if node.op is Op.CONST else None


def size(name: str, signed: bool = False) -> Node:
    """An integer that is bound by name at each call. Only a signed one can be negative."""
    return intern(Op.SIZE, (), (name, signed), INT)


def index(number: int, extent: Node | int) -> Node:
    """A variable over `range(extent)`. The extent is a formula in sizes, and never negative."""
    extent = integer(extent)
    return integer(0) if fixed(extent) == 1 else intern(Op.INDEX, (extent,), number, INT)


def extent(variable: Node) -> Node:
    """The extent of what `index` returned."""
    return variable.args[0] if variable.op is Op.INDEX else integer(1)


def terms(node: Node) -> Terms:
    """The coefficient of each product of atoms. Do not change the result."""
    if node.op is Op.CONST:
        return {(): node.literal} if node.literal else {}
    if node.op is not Op.POLY:
        return {(node,): 1}
    if node.memo is None:
        node.memo = {tuple([node.args[k] for k in factors]): c for c, factors in node.monomials}
    return node.memo


def from_terms(given: Terms) -> Node:
    items = [item for item in given.items() if item[1]]
    if not items:
        return integer(0)
    if len(items) == 1:
        monomial, coefficient = items[0]
        if not monomial:
            return integer(coefficient)
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    atoms = sorted({atom: None for monomial, _ in items for atom in monomial}, key=by_key)
    place = {atom: k for k, atom in enumerate(atoms)}
    rows = sorted(((tuple([place[a] for a in m]), c) for m, c in items), reverse=True)
    return intern(Op.POLY, tuple(atoms), tuple([(c, factors) for factors, c in rows]), INT)


def _plus(a: Terms, b: Terms, scale: int = 1) -> Terms:
    total = dict(a)
    for monomial, coefficient in b.items():
        total[monomial] = total.get(monomial, 0) + scale * coefficient
    return {monomial: c for monomial, c in total.items() if c}


def _times(a: Terms, b: Terms) -> Terms:
    total: Terms = {}
    for left, c in a.items():
        for right, d in b.items():
            monomial = tuple(sorted(left + right, key=by_key)) if left and right else left + right
            total[monomial] = total.get(monomial, 0) + c * d
    return total


def plus(a: Node, b: Node, scale: int = 1) -> Node:
    """`a + scale*b`."""
    return from_terms(_plus(terms(a), terms(b), scale))


#: A product with more terms than this stays a product, or repeated squaring would explode.
_MOST_TERMS = 256


def times(a: Node, b: Node) -> Node:
    # Nothing is proved about a product of data, so little is gained by expanding one.
    if len(terms(a)) * len(terms(b)) > (_MOST_TERMS if a.plain or b.plain else 3):
        a, b = (intern(Op.GROUP, (x,), None, INT) if x.op is Op.POLY else x for x in (a, b))
    return from_terms(_times(terms(a), terms(b)))


def volume(shape: Iterable[Node]) -> Node:
    """The number of elements of a shape."""
    total = integer(1)
    for length in shape:
        total = times(total, length)
    return total


def _split(p: Terms, atom: Node) -> tuple[Terms, Terms]:
    slope: Terms = {}
    rest: Terms = {}
    for monomial, coefficient in p.items():
        if atom in monomial:
            k = monomial.index(atom)
            slope[monomial[:k] + monomial[k + 1 :]] = coefficient
        else:
            rest[monomial] = coefficient
    return slope, rest


def affine(node: Node, variable: Node) -> tuple[Node, Node] | None:
    """`(a, b)` such that `node` is `a*variable + b` and neither depends on the variable."""
    slope, rest = map(from_terms, _split(terms(node), variable))
    return None if variable in slope.free or variable in rest.free else (slope, rest)


def offset(node: Node) -> tuple[Node, int]:
    """`(rest, c)` such that `node` is `rest + c` and the rest has no constant term."""
    constant = terms(node).get((), 0)
    return (plus(node, integer(-constant)) if constant else node), constant


def divide(a: Node, b: Node) -> tuple[Node, Node]:
    """`(q, r)` with `a = q*b + r`, where q takes the terms that b visibly divides."""
    if not terms(b):
        return integer(0), a
    lead, scale = max(terms(b).items(), key=lambda item: len(item[0]))
    quotient: Terms = {}
    for monomial, coefficient in terms(a).items():
        left = list(monomial)
        for atom in lead:
            if atom not in left:
                break
            left.remove(atom)
        else:
            if coefficient % scale == 0:
                quotient[tuple(left)] = coefficient // scale
    return from_terms(quotient), from_terms(_plus(terms(a), _times(quotient, terms(b)), -1))


def floordiv(a: Node | int, b: Node | int) -> Node:
    """`a // b` as in NumPy: it rounds down, and is 0 where b is 0."""
    a, b = integer(a), integer(b)
    top, bottom = fixed(a), fixed(b)
    if bottom == 0 or top == 0:
        return integer(0)
    if top is not None and bottom is not None:
        return integer(top // bottom)
    if bottom is not None and bottom < 0:
        return floordiv(times(a, integer(-1)), -bottom)
    if not _positive(b, _extents(terms(a))):
        return intern(Op.FLOORDIV, (a, b), None, INT)
    quotient, rest = divide(a, b)
    if nonnegative(rest) and nonnegative(plus(plus(b, rest, -1), integer(-1))):
        return quotient
    if bottom is None and not _positive(b, _extents(terms(rest))):
        return intern(Op.FLOORDIV, (a, b), None, INT)
    if rest.op is Op.CONST and bottom is not None:
        return plus(quotient, integer(rest.literal // bottom))
    return plus(quotient, intern(Op.FLOORDIV, (rest, b), None, INT))


def mod(a: Node | int, b: Node | int) -> Node:
    """`a - b*(a // b)`. With no atom of its own, a reshape cancels out of a flat address."""
    return plus(integer(a), times(integer(b), floordiv(a, b)), -1)


def pos(a: Node) -> Node:
    """`max(a, 0)`."""
    if nonnegative(a):
        return a
    if nonnegative(times(a, integer(-1))):
        return integer(0)
    rest, constant = offset(a)
    if rest.op is Op.POS and constant < 0:
        return pos(plus(rest.args[0], integer(constant)))
    return intern(Op.POS, (a,), None, INT)


def _content(p: Terms) -> int:
    return math.gcd(*[c for monomial, c in p.items() if monomial]) or 1


def ge0(a: Node) -> Node:
    """The condition `a >= 0`."""
    if nonnegative(a):
        return TRUE
    if nonnegative(plus(integer(-1), a, -1)):
        return FALSE
    common = _content(terms(a))
    return intern(Op.GE0, (from_terms({m: c // common for m, c in terms(a).items()}),), None, BOOL)


def eq0(a: Node) -> Node:
    """The condition `a == 0`."""
    if a.op is Op.CONST:
        return TRUE if a.literal == 0 else FALSE
    return _remembered_eq0(a) if a.plain else _eq0(a)


def _eq0(a: Node) -> Node:
    p = terms(a)
    common = _content(p)
    minus_one = integer(-1)
    if p.get((), 0) % common or any(nonnegative(plus(minus_one, a, s)) for s in (1, -1)):
        return FALSE
    if nonnegative(a) and nonnegative(times(a, minus_one)):
        return TRUE
    common *= 1 if next(iter(p.values())) > 0 else -1
    return intern(Op.EQ0, (from_terms({m: c // common for m, c in p.items()}),), None, BOOL)


def nonnegative(a: Node) -> bool:
    """Whether `a >= 0` can be proved for all sizes, with every index in its range."""
    if a.op is Op.CONST:
        return bool(a.literal >= 0)
    # Only plain formulas are remembered, since the others may hold large tables.
    return _remembered(a) if a.plain else _is_provable(a)


def _is_provable(a: Node) -> bool:
    return _prove(terms(a), _extents(terms(a)), [_PROOF_STEPS])


_remembered = functools.lru_cache(4096)(_is_provable)
_remembered_eq0 = functools.lru_cache(4096)(_eq0)


_PROOF_STEPS = 96


def _extents(p: Terms) -> list[Node]:
    """Extents that are at least 1, since an index over them has a value."""
    return [i.args[0] for monomial in p for atom in monomial for i in atom.free]


def _positive(b: Node, nonempty: Sequence[Node]) -> bool:
    if b.op is Op.CONST:
        return bool(b.literal > 0)
    if not b.free and any(fixed(divide(e, b)[1]) == 0 for e in nonempty) and nonnegative(b):
        return True
    return nonnegative(plus(b, integer(-1)))


def _depth(atom: Node) -> tuple[int, int]:
    """Atoms are bounded from the outside in: formulas of indices, indices, formulas of sizes."""
    if atom.op is Op.SIZE:
        return 0, atom.key
    if atom.op is Op.INDEX:
        return 3, atom.key
    nested = any(a.op not in (Op.SIZE, Op.INDEX) for x in atom.args for m in terms(x) for a in m)
    return (4 if atom.free else 1) + nested, atom.key


def _prove(p: Terms, nonempty: Sequence[Node], steps: list[int]) -> bool:
    atoms = {atom for monomial in p for atom in monomial}
    if all(atom.op is Op.SIZE and not atom.signed for atom in atoms):
        return all(coefficient >= 0 for coefficient in p.values())
    steps[0] -= 1
    atom = max(atoms, key=_depth)
    if steps[0] < 0 or atom.op not in (Op.INDEX, Op.POS, Op.FLOORDIV, Op.SELECT):
        return False
    slope, rest = _split(p, atom)

    def holds(q: Terms) -> bool:
        return _prove(q, nonempty, steps)

    def at(value: Node) -> bool:
        return holds(_plus(rest, _times(slope, terms(value))))

    if atom.op is Op.SELECT:
        return at(atom.args[1]) and at(atom.args[2])
    if any(atom in monomial for monomial in slope):
        return atom.op is not Op.FLOORDIV and holds(slope) and holds(rest)
    if atom.op is Op.INDEX:
        last = plus(atom.args[0], integer(-1))
        return at(integer(0)) if holds(slope) else holds(_plus({}, slope, -1)) and at(last)
    if atom.op is Op.POS:
        if atom in nonempty:
            return at(atom.args[0])
        if holds(slope):
            return at(integer(0)) or at(atom.args[0])
        return at(integer(0)) and at(atom.args[0])

    top, bottom = atom.args
    rising = holds(slope)
    if rising and holds(terms(top)) and holds(terms(bottom)) and at(integer(0)):
        return True
    if not _positive(bottom, nonempty) or not (rising or holds(_plus({}, slope, -1))):
        return False
    # top - bottom < bottom*atom <= top, and an integer p is at least 0 if bottom*p > -bottom.
    slack = _plus(terms(bottom), {(): -1})
    bound = _plus(terms(top), slack, -1) if rising else terms(top)
    factor, remainder = divide(from_terms(slope), bottom)
    if fixed(remainder) == 0:
        return holds(_plus(rest, _times(terms(factor), bound)))
    return holds(_plus(_plus(_times(rest, terms(bottom)), _times(slope, bound)), slack))


def _rebuild_poly(node: Node, args: Sequence[Node]) -> Node:
    total: Terms = {}
    for coefficient, factors in node.monomials:
        term = terms(volume([args[k] for k in factors]) if len(factors) != 1 else args[factors[0]])
        total = _plus(total, term, coefficient)
    return from_terms(total)


Op.POLY.rebuild = _rebuild_poly
Op.GROUP.rebuild = lambda _, args: (
    args[0] if args[0].op is not Op.POLY else intern(Op.GROUP, (*args,), None, INT)
)
Op.INDEX.rebuild = lambda node, args: index(node.number, args[0])
Op.FLOORDIV.rebuild = lambda _, args: floordiv(*args)
Op.POS.rebuild = lambda _, args: pos(*args)
Op.GE0.rebuild = lambda _, args: ge0(*args)
Op.EQ0.rebuild = lambda _, args: eq0(*args)
