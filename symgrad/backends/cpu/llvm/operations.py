"""The operations of the loop language as instructions, on scalars or vectors."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.backends.cpu.llvm import lanes as by_lane
from symgrad.graph import Node, Op
from symgrad.native.writer import F32, I1, I32, I64, Value, Writer, literal

_BINARY = {Op.ADD: "fadd", Op.MUL: "fmul", Op.DIV: "fdiv", "fmod": "frem"}
_BINARY |= {Op.LT: "fcmp olt", Op.LE: "fcmp ole", Op.EQ: "fcmp oeq"}
_BINARY |= {Op.ABOVE: "icmp sgt", Op.NOT_BELOW: "icmp sge"}
_BINARY |= {Op.BIT_AND: "and", Op.BIT_OR: "or", Op.BIT_XOR: "xor"}
_INTRINSICS = {name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")}
_INTRINSICS |= {"abs": "fabs", "fma": "fmuladd", Op.LEAST: "smin", Op.MOST: "smax"}


def operation(w: Writer, node: Node, args: Sequence[Value], real: str) -> Value:
    op = node.op
    if op in _BINARY:
        return w.binary(_BINARY[op], *args)
    if op in _INTRINSICS:
        return w.intrinsic(_INTRINSICS[op], *args)
    if op is Op.CONST:
        return literal(
            node.value, real if node.dtype == g.REAL else I64 if node.dtype == g.INT else I1
        )
    a = args[0]
    if op is Op.NEG:
        return w.pure(f"fneg {a}", a.element, a.lanes, a)
    if op is Op.SELECT:
        return w.select(*args)
    if op is Op.POLY:
        return _polynomial(w, node, args)
    if op in (Op.AND, Op.OR):
        return w.fold(op, sorted(args, key=_outer_first))
    if op in (Op.GE0, Op.EQ0, Op.NOT):
        return w.binary({Op.GE0: "icmp sge", Op.EQ0: "icmp eq", Op.NOT: "xor"}[op], a, op is Op.NOT)
    if op in ("rounded", Op.GROUP, Op.RARE):
        return a
    if op == "to_float32":
        return w.cast("fpext", w.cast("fptrunc", a, F32), real)
    if op is Op.POS:
        return w.intrinsic("smax", a, literal(0))
    if op in (Op.SHIFT_LEFT, Op.SHIFT_RIGHT):
        return w.binary("shl" if op is Op.SHIFT_LEFT else "lshr", a, node.number)
    if op in (Op.BITS, Op.FROM_BITS, Op.TO_REAL):
        return w.cast(
            "sitofp" if op is Op.TO_REAL else "bitcast", a, I64 if op is Op.BITS else real
        )
    if op is Op.TO_INT:
        fits = w.binary("fcmp olt", w.intrinsic("fabs", a), literal(2.0**63, real))
        return w.select(fits, w.cast("fptosi", a, I64), literal(-(2**63)))
    if op is Op.QUOTIENT:
        return w.binary("sdiv", a, w.intrinsic("smax", args[1], literal(1)))
    if op is Op.FLOORDIV:
        return _floordiv(w, node, *args)
    if op is Op.CHOOSE:
        result = args[-1]
        for k in range(len(args) - 3, -1, -1):
            result = w.select(w.binary("icmp sle", a, k), args[k + 1], result)
        return result
    if op is Op.COLD:
        return by_lane.rarely(w, node.libm, a, args[1], args[2:])
    raise AssertionError(f"no instruction for {op}")


def blend(w: Writer, choice: Node, real: str) -> Value | None:
    """A `select` of scalars by comparisons, as one of short vectors. None if a branch will do.

    x86 has no conditional move for reals, and a branch on data is often mispredicted.
    """
    condition, *sides = choice.args
    parts = g.walk([condition], lambda node: node.op in (Op.AND, Op.OR, Op.NOT))
    tests = [part for part in parts if part.op in (Op.LT, Op.LE, Op.EQ)]
    operands = [*parts, *(arg for test in tests for arg in test.args)]
    if (
        len(parts) < 2
        or all(x.op is Op.EQ for x in tests)
        or not all(x in w.known for x in operands)
    ):
        return None

    def widened(a: Value) -> Value:
        return w.pure(f"insertelement <2 x {a.element}> poison, {a}, i64 0", a.element, 2, a)

    masks: dict[Node, Value] = {}
    for part in parts:
        if part in tests:
            masks[part] = operation(w, part, [w.splat(w.known[x], 2) for x in part.args], real)
        elif part.op in (Op.AND, Op.OR, Op.NOT):
            masks[part] = operation(w, part, [masks[x] for x in part.args], real)
        else:
            whole = w.cast("sext", w.known[part], I32 if real == F32 else I64)
            masks[part] = w.binary("icmp slt", widened(whole), 0)
    chosen = w.select(masks[condition], *[w.splat(w.known[side], 2) for side in sides])
    return w.shuffle(chosen, chosen, [0])


def _outer_first(value: Value) -> tuple[int, int]:
    return value.lanes, value.level


def _polynomial(w: Writer, node: Node, atoms: Sequence[Value]) -> Value:
    terms = []
    for coefficient, factors in node.monomials:
        parts = [literal(coefficient)] * (coefficient != 1 or not factors)
        parts += sorted((atoms[k] for k in factors), key=_outer_first)
        terms.append(w.fold("mul", parts))
    return w.fold("add", sorted(terms, key=_outer_first))


def _floordiv(w: Writer, node: Node, a: Value, b: Value) -> Value:
    if b.is_constant and int(b.text).bit_count() == 1:
        return w.binary("ashr", a, int(b.text).bit_length() - 1)
    # The machine traps on a divisor of 0, and on the most negative integer over -1.
    odd = w.binary("icmp ule", w.binary("add", b, 1), 1)
    divisor = b if b.is_constant else w.select(odd, literal(1), b)
    result = w.binary("sdiv", a, divisor)
    if not all(map(g.nonnegative, node.args)):
        rest = w.binary("sub", a, w.binary("mul", result, divisor))
        opposite = w.binary("icmp slt", w.binary("xor", rest, divisor), 0)
        result = w.binary(
            "add", result, w.cast("sext", w.both(w.binary("icmp ne", rest, 0), opposite), I64)
        )
    return result if b.is_constant else w.select(odd, w.binary("mul", a, b), result)
