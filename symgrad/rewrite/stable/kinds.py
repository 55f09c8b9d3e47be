"""What kind of thing a formula is, at a glance: enough for most rules to pass it by."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from symgrad import graph as g
from symgrad.graph import PRODUCT_OPS, Node, Op
from symgrad.routines.determinant import Determinant

T = TypeVar("T")

#: Among the kinds of a factor, beside ops: a sum with an exponential in it, an exponential whose
#: exponent has been shifted, and the exponential of a shift alone.
EXP_SUM, SHIFTED, UNSHIFT = "sum of exponentials", "shifted", "unshift"
SUMS = frozenset([EXP_SUM, "expm1"])
#: Roots of squares, and the kind of a product that may hold one of them twice.
LENGTHS, PAIRED = frozenset(["norm_root", "hypot", "abs"]), "paired"
#: These are 0 at an end of their domain, or at a kink in several values.
ROOTS = frozenset(["norm_root", "hypot", "sqrt", "acos", "acosh"])
_NOTABLE = LENGTHS.union(
    ["exp", "expm1", "sigmoid", "erf", "erfc", "ndtr", "gamma", "beta", "binom", "cosh"],
    ["sinh", "tanh", "tanh_slope", "iv", "kv", "pow", "heaviside"],
    ["gammainc", "gammaincc", "betainc", "betaincc", "stdtr"],
)
#: The kinds of a `Product`, of a determinant that LAPACK computes, and of the root of either.
PRODUCT, DETERMINANT, ROOT = "product", "determinant", "root"
_NONE: frozenset[str] = frozenset()
_GATHERS = (Op.ADD, Op.REDUCE, Op.SELECT, Op.CHOOSE)


class Kinds(NamedTuple):
    """The notable factors of a product, by side, and those of the terms of a sum."""

    above: frozenset[str] = _NONE
    below: frozenset[str] = _NONE
    terms: frozenset[str] = _NONE

    @property
    def factors(self) -> frozenset[str]:
        return self.above | self.below


_PLAIN = Kinds()


def head(node: Node) -> Node:
    """The formula behind a read, in its own indices: enough to tell what kind it is."""
    while node.op is Op.READ and node.args[0].op is Op.BUILD:
        node = node.args[0].args[0]
    return node


def fold(
    root: Node,
    parts: Callable[[Node], Sequence[Node]],
    combine: Callable[[Node, list[T]], T],
    memo: dict[Node, T],
) -> T:
    """A property of a formula that follows from those of some of its parts."""
    root = head(root)
    stack = [root]
    while root not in memo:
        node = stack[-1]
        own = [head(part) for part in parts(node)]
        if waiting := [part for part in own if part not in memo]:
            stack += waiting
        else:
            memo[stack.pop()] = combine(node, [memo[part] for part in own])
    return memo[root]


def alternatives(node: Node) -> Sequence[Node]:
    """The terms of a sum or a reduction, or the branches of a choice."""
    if node.op is Op.REDUCE:
        return node.args[:1] if node.kind == "sum" else ()
    return node.args[node.op is not Op.ADD :] if node.op in _GATHERS else ()


def _subtracts_its_maximum(value: Node, subtracted: Node) -> bool:
    top = head(subtracted)
    if top.op in ("shift", Op.STOP):
        return True

    def source(node: Node) -> Node:
        node = head(node)
        return node.args[0] if node.op is Op.READ else node

    if top.op is Op.REDUCE:
        return bool(top.kind == "max") and source(top.args[0]) is source(value)
    return top.op == "maximum" and source(value) in map(source, top.args)


def kind_of_exp(node: Node) -> str:
    exponent = head(node.args[0])
    if exponent.op is Op.SELECT and exponent.args[1].op is Op.CONST:
        exponent = head(exponent.args[2])
    if exponent.op is Op.NEG and head(exponent.args[0]).op == "shift":
        return UNSHIFT
    for value, other in (exponent.args, exponent.args[::-1]) if exponent.op is Op.ADD else ():
        if head(other).op is Op.NEG and _subtracts_its_maximum(value, head(other).args[0]):
            return SHIFTED
    return "exp"


def is_extreme(node: Node) -> bool:
    """Whether it is an exact constant beyond the range of floats, as `factorial(200)` is."""
    if node.op is not Op.CONST or node.dtype != g.REAL or 1e-300 < abs(node.value) < 1e300:
        return False
    exact = node.exact
    return bool(exact is not None and exact.is_finite and exact.is_nonzero)


def fixed_base(node: Node) -> Node | None:
    """The base of an exponential that is written as a power, such as `10**x`."""
    if node.op in ("exp2", "exp10"):
        return g.real(int(node.op[3:]))
    base = node.args[0] if node.op == "pow" else node
    is_fixed = base is not node and base.op is Op.CONST and base.value != 1
    return base if is_fixed and 0 < base.value < math.inf else None


def matrices_of(node: Node) -> Node | None:
    """Those of a determinant, or of a read from an array of determinants."""
    result = node.args[0] if node.op is Op.READ else node
    call = result.args[0] if result.op is Op.RESULT else result
    if call.op is not Op.CALL or not isinstance(call.site.routine, Determinant):
        return None
    matrices: Node = call.args[call.site.rank]
    return matrices if matrices.shape[:-2] == result.shape else None


def _is_root(node: Node) -> bool:
    is_fixed = node.op == "pow" and node.args[1].op is Op.CONST
    return node.op == "sqrt" or (is_fixed and node.args[1].value % 1 > 0)


def _parts(node: Node) -> Sequence[Node]:
    is_open = node.op in PRODUCT_OPS or node.op is Op.POWI or _is_root(node)
    return node.args if is_open else alternatives(node)


def _kinds(node: Node, parts: list[Kinds]) -> Kinds:
    op = node.op
    if is_extreme(node):
        return Kinds(frozenset(["const"]))
    if fixed_base(node):
        return Kinds(frozenset(["exp"]))
    if op is Op.REDUCE and node.kind == "prod":
        return Kinds(frozenset([PRODUCT]))
    if matrices_of(node):
        return Kinds(frozenset([DETERMINANT]))
    if _is_root(node) and parts[0].factors & {PRODUCT, DETERMINANT}:
        return Kinds(frozenset([ROOT]))
    if op == "sqrt":
        return _PLAIN
    if op in _NOTABLE:
        kind = kind_of_exp(node) if op in ("exp", "expm1") else op
        if op == "expm1":
            return Kinds(frozenset([op])) if kind == "exp" else _PLAIN
        return Kinds(frozenset([kind]))
    if all(part is _PLAIN for part in parts):
        return _PLAIN
    if op is Op.NEG:
        return parts[0]
    if op is Op.POWI:
        above, below, _ = parts[0]
        return Kinds(above, below) if node.exponent > 0 else Kinds(below, above)
    if op in (Op.MUL, Op.DIV):
        a, b = parts
        above, below = (b.above, b.below) if op is Op.MUL else (b.below, b.above)
        if LENGTHS & a.above & above:
            above |= {PAIRED}
        return Kinds(a.above | above, a.below | below)
    grows = any("exp" in part.factors or SUMS & part.above for part in parts)
    terms = _NONE.union(*[part.factors | part.terms for part in parts]) if op is Op.ADD else _NONE
    return Kinds(frozenset([EXP_SUM]) if grows else _NONE, _NONE, terms)


def kinds_of(node: Node, memo: dict[Node, Kinds]) -> Kinds:
    return memo.get(node) or fold(node, _parts, _kinds, memo)
