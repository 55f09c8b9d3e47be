"""The operations that only routines use. Their integers are 64 bits wide, and wrap.

| op | args | attr |
| --- | --- | --- |
| bits | a real, seen as an integer | |
| from_bits | an integer, seen as a real | |
| bit_and, bit_or, bit_xor | two integers | |
| shift_left, shift_right | an integer; zeros come in from either side | the count |
| cold | condition, fast value, *arguments | the name of a function of the C library |
"""

from __future__ import annotations

import struct

from symgrad import graph as g
from symgrad.graph import Node, Op

FRACTION_BITS = 52
BIAS = 1023
FRACTION = (1 << FRACTION_BITS) - 1
EXPONENT = 0x7FF << FRACTION_BITS
SIGN = -(1 << 63)


def pattern(value: float) -> int:
    """The bits of a number that is known now."""
    return int(struct.unpack("q", struct.pack("d", value))[0])


def bits(a: Node) -> Node:
    return a.args[0] if a.op is Op.FROM_BITS else g.intern(Op.BITS, (a,), None, g.INT)


def from_bits(a: Node) -> Node:
    return g.intern(Op.FROM_BITS, (a,), None, g.REAL)


def bit_and(a: Node, b: Node | int) -> Node:
    return g.intern(Op.BIT_AND, (a, g.integer(b)), None, g.INT)


def bit_or(a: Node, b: Node | int) -> Node:
    return g.intern(Op.BIT_OR, (a, g.integer(b)), None, g.INT)


def bit_xor(a: Node, b: Node | int) -> Node:
    return g.intern(Op.BIT_XOR, (a, g.integer(b)), None, g.INT)


def shift_left(a: Node, count: int) -> Node:
    return g.intern(Op.SHIFT_LEFT, (a,), count, g.INT)


def shift_right(a: Node, count: int) -> Node:
    return g.intern(Op.SHIFT_RIGHT, (a,), count, g.INT)


def flip_sign(a: Node, flag: Node) -> Node:
    """`-a` where the top bit of the integer `flag` is set, else `a`."""
    return from_bits(bit_xor(bits(a), bit_and(flag, SIGN)))


def cold(condition: Node, fast: Node, function: str, *arguments: Node) -> Node:
    """`fast`, but the C library's result where the condition holds, which must be rare."""
    return g.intern(Op.COLD, (condition, fast, *arguments), function, g.REAL)
