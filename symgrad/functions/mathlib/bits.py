"""The operations that only routines use. Their integers are 64 bits wide, and wrap."""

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
    """Zeros come in from the left, whatever the sign."""
    return g.intern(Op.SHIFT_RIGHT, (a,), count, g.INT)


def exponent_field(a: Node) -> Node:
    """2**52 plus the exponent field of an integer: as its last bits, that needs no conversion."""
    return from_bits(bit_or(shift_right(a, FRACTION_BITS), pattern(2.0**52)))


def power_of_two(biased: Node) -> Node:
    """2**k, from a real whose last bits are `k + BIAS`."""
    return from_bits(shift_left(bits(biased), FRACTION_BITS))


def flip_sign(a: Node, flag: Node) -> Node:
    """`-a` where the top bit of the integer `flag` is set, else `a`."""
    return from_bits(bit_xor(bits(a), bit_and(flag, SIGN)))


def cold(condition: Node, fast: Node, function: str, *arguments: Node) -> Node:
    """`fast`, but the C library's result where the condition holds, which must be rare."""
    return g.intern(Op.COLD, (condition, fast, *arguments), function, g.REAL)
