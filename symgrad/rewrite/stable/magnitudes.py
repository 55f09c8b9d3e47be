"""Factors that overflow or underflow, as an exponential times something that stays in range."""

from __future__ import annotations

import math
from typing import NamedTuple

import sympy as sp

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.marks import detour
from symgrad.functions.reals import by_precision
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.kinds import head
from symgrad.rewrite.stable.patterns import Patterns

#: Factors whose logarithms are below this can be multiplied, three at a time.
_LARGE = by_precision(200.0, 25.0)
_LOG_TWO = g.real(sp.log(2))
#: What can leave the range of floats, beside exponentials, powers and the normal tail.
GROWING = frozenset(["cosh", "sinh", "iv", "kv", "gamma", "beta", "binom"])
_UNBOUNDED = GROWING | {"const"}
_TAILS = frozenset(["erfc", "ndtr"])


class Parts(NamedTuple):
    """A factor as `exp(log)*rest`. The rest holds its sign."""

    log: Node
    rest: Node = g.ONE


def normal_argument(patterns: Patterns, x: Node) -> Node:
    """The z for which `erfc(x)` is `2*ndtr(z)`. The root of 2 cancels the user's own."""
    product = patterns.product(x)
    scale = product.node([]) * g.real(-sp.sqrt(2))
    return product._replace(sign=1, constants=[(scale, 1)]).node()


def where_extreme(patterns: Patterns, kind: str, node: Node) -> tuple[Node, Parts]:
    if kind == "const":
        exact = node.exact
        return g.TRUE, Parts(g.real(sp.log(abs(exact))), g.real(sp.sign(exact)))
    x, y = node.args[0], node.args[-1]
    size = make("abs", y)
    if kind in ("cosh", "tanh_slope"):
        log = size - _LOG_TWO + make("softplus", -2 * size)
        return size > 20, Parts(log if kind == "cosh" else -2 * log)
    if kind == "sinh":
        rest = make("rounded", -make("sign", x) * make("expm1", -2 * size))
        return size > 20, Parts(size - _LOG_TWO, rest)
    if kind == "iv":
        return size > _LARGE, Parts(size, make("ive", x, y))
    if kind == "kv":
        return y > _LARGE, Parts(-y, make("kve", x, y))
    if kind == "pow":
        log = y * make("log", make("rounded", x))
        return (x > 0) & (x < math.inf) & (make("abs", log) > _LARGE), Parts(log)
    if kind == "gamma":
        return x > by_precision(65.0, 14.0), Parts(make("loggamma", x))
    if kind == "beta":
        return (x + y > by_precision(100.0, 20.0)) & (x > 0) & (y > 0), Parts(make("betaln", x, y))
    if kind == "binom":
        log = -make("log1p", x) - make("betaln", x - y + 1, y + 1)
        return (x > by_precision(900.0, 100.0)) & (y > 0) & (y < x), Parts(log)
    z, rest = (normal_argument(patterns, x), g.real(2)) if kind == "erfc" else (x, g.ONE)
    return z < -by_precision(20.0, 7.0), Parts(make("log_ndtr", z), rest)


def beyond_range(patterns: Patterns, factor: Node) -> Parts | None:
    """The parts of a function where it is extreme. Elsewhere, and on paper, it is all the rest."""
    kind = patterns.kind(factor)
    if kind is None or kind not in {*_UNBOUNDED, *_TAILS, "pow", "tanh_slope"}:
        return None
    condition, parts = where_extreme(patterns, kind, patterns.peek(factor))
    large = detour(g.to_real(condition))
    return Parts(g.select(large, parts.log, g.ZERO), g.select(large, parts.rest, factor))


def _can_be_quadratic(patterns: Patterns, exponent: Node) -> bool:
    factors = patterns.product(exponent).factors
    return any(e > 1 or head(factor).op is Op.ADD for factor, e in factors)


def balanced(patterns: Patterns, node: Node) -> Node | None:
    """A product with its extreme factors as one exponential, if one may undo another.

    A divisor needs that even alone: its slope is infinite where the quotient is 0.
    """
    above, below, _ = patterns.kinds(node)
    if (above | below).isdisjoint(_UNBOUNDED | _TAILS):
        return None
    product = patterns.product(node)
    kinds = [(patterns.kind(f), f, e) for f, e in product.factors]
    exps = [(f, e) for kind, f, e in kinds if kind == "exp"]
    extreme = [(kind, e) for kind, _, e in kinds if kind in _UNBOUNDED]
    # Only the exponential of a square keeps up with the normal tail.
    if any(_can_be_quadratic(patterns, patterns.argument(f)) for f, _ in exps):
        extreme += [(kind, e) for kind, _, e in kinds if kind in _TAILS]
    meets = exps or "pow" in above | below or {"iv", "kv"} <= above
    if not (extreme and (meets or any(e < 0 for _, e in extreme))):
        return None
    logs, factors = [e * patterns.argument(f) for f, e in exps], []
    for kind, factor, exponent in kinds:
        if parts := beyond_range(patterns, factor):
            logs.append(exponent * parts.log)
            factors.append((parts.rest, exponent))
        elif kind != "exp":
            factors.append((factor, exponent))
    return product.node([*factors, (make("exp", g.add_all(logs)), 1)])
