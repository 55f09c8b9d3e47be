"""Functions as products and exponentials, where they or their arguments are out of range."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from symgrad import graph as g
from symgrad.functions import FUNCTIONS, make
from symgrad.functions.reals import by_precision
from symgrad.functions.table import apply
from symgrad.functions.tangents import tangent
from symgrad.graph import Node
from symgrad.rewrite.stable.magnitudes import where_extreme
from symgrad.rewrite.stable.patterns import Patterns

#: From a function and its arguments to where another formula is wanted, and that formula.
Form = Callable[..., tuple[Node, Node]]

_FAR = by_precision(200.0, 25.0)
_TINY, _HUGE = by_precision(1e-250, 1e-30), by_precision(1e250, 1e30)
#: A tail this small is over 11 deviations out, where its continued fraction needs few terms.
_TERMS = 16


def _exp(x: Node) -> Node:
    return make("exp", x)


def _log(x: Node) -> Node:
    return make("log", x)


def _known(node: Node, *_: Node) -> tuple[Node, Node]:
    where, (log, rest) = where_extreme(Patterns(0), node.op, node)
    return where, _exp(log) * rest


def _power(node: Node, base: Node, p: Node) -> tuple[Node, Node]:
    log = p * _log(make("abs", base))
    is_far = (make("abs", log) > _FAR) | ~is_within(base)
    return is_far & (make("abs", log) < math.inf), _exp(log) * make("pow", make("sign", base), p)


def is_within(x: Node) -> Node:
    return (make("abs", x) > _TINY) & (make("abs", x) < _HUGE)


def _fraction(first: Node, parts: Sequence[tuple[Node, Node]]) -> Node:
    """`first + a1/(b1 + a2/(b2 + ...))`."""
    rest = g.ZERO
    for top, bottom in reversed(parts):
        rest = top / (bottom + rest)
    return first + rest


def _lower_gamma(a: Node, x: Node) -> Node:
    """The logarithm of `gammainc`, by DLMF 8.9.1."""
    tops = [k // 2 * x if k % 2 == 0 else -(a + k // 2) * x for k in range(1, 2 * _TERMS)]
    fraction = _fraction(a, [(top, a + k) for k, top in enumerate(tops, 1)])
    return a * _log(x) - x - make("lgamma", a) - _log(fraction)


def _upper_gamma(a: Node, x: Node) -> Node:
    """The logarithm of `gammaincc`, by the even part of DLMF 8.9.2."""
    parts = [(k * (a - k), x + (2 * k + 1) - a) for k in range(1, _TERMS)]
    return a * _log(x) - x - make("lgamma", a) - _log(_fraction(x + 1 - a, parts))


def _lower_beta(a: Node, b: Node, x: Node, log_x: Node, log_rest: Node) -> Node:
    """The logarithm of `betainc`, by DLMF 8.17.22."""
    tops = []
    for k in range(1, 2 * _TERMS):
        m = k // 2
        top = -(a + m) * (a + b + m) if k % 2 else m * (b - m)
        tops.append(top * x / ((a + (k - 1)) * (a + k)))
    fraction = _fraction(g.ONE, [(top, g.ONE) for top in tops])
    return a * log_x + b * log_rest - make("betaln", a, b) - _log(a * fraction)


def _student(df: Node, t: Node) -> Node:
    """The logarithm of `stdtr` on the left."""
    log_x, log_rest = (-make("log1p", odds) for odds in (t * t / df, df / (t * t)))
    return _lower_beta(df / 2, g.real(0.5), _exp(log_x), log_x, log_rest) - math.log(2)


_LOG_TAILS: dict[str, Callable[..., Node]] = {
    "stdtr": _student,
    "gammainc": _lower_gamma,
    "gammaincc": _upper_gamma,
    "betainc": lambda a, b, x: _lower_beta(a, b, x, _log(x), make("log1p", -x)),
    "betaincc": lambda a, b, x: _lower_beta(b, a, 1 - x, make("log1p", -x), _log(x)),
}


def _distribution(node: Node, *args: Node) -> tuple[Node, Node]:
    log = _LOG_TAILS[node.op](*args)
    return (node < _TINY) & (make("abs", log) < math.inf), _exp(log)


def _partial(node: Node, *args: Node) -> tuple[Node, Node]:
    """The derivative of its function's form."""
    name, own = node.function.function, [g.placeholder(g.REAL, ()) for _ in args]
    if name not in SOURCES:
        return g.FALSE, node
    where, value = SOURCES[name](apply(name, *own), *own)
    for variable, order in zip(own, node.function.orders):
        for _ in range(order):
            value = tangent(value, variable)
    where, value = g.replace([where, value], dict(zip(own, args)))
    return where, value


def _unregularised(share: str) -> Form:
    return lambda f, a, x: ((a > 0) & ~is_within(f), make("gamma", a) * make(share, a, x))


def _computed(node: Node, *args: Node) -> tuple[Node, Node]:
    compute = FUNCTIONS[node.op].compute
    assert compute
    return g.TRUE, compute(*args)


#: Of functions that leave the range by themselves.
SOURCES: dict[str, Form] = {
    **dict.fromkeys(["ndtr", "erfc", "iv", "kv", "gamma", "beta", "binom"], _known),
    **dict.fromkeys(["erf2", "erf_difference", "gamma_density", "sech", "csch"], _computed),
    **dict.fromkeys(_LOG_TAILS, _distribution),
    "partial": _partial,
    "pow": _power,
    "exp": lambda f, x: (g.FALSE, f),
    "exp2": lambda f, x: (make("abs", x) > _FAR, _exp(x * math.log(2))),
    "exp10": lambda f, x: (make("abs", x) > _FAR / 3, _exp(x * math.log(10))),
    "expm1": lambda f, x: (
        ~is_within(x) | (x > _FAR),
        g.select(make("abs", x) < 1, x, _exp(x) - 1),
    ),
    # A factor stays outside the exponential, which would magnify the rounding of its logarithm.
    "cosh": lambda f, x: (make("abs", x) > _FAR, _exp(make("abs", x)) / 2),
    "sinh": lambda f, x: (make("abs", x) > _FAR, make("sign", x) * _exp(make("abs", x)) / 2),
    "tanh_slope": lambda f, x: (make("abs", x) > _FAR / 2, 4 * _exp(-2 * make("abs", x))),
    "sigmoid": lambda f, x: (x < -_FAR, _exp(x)),
    "softplus": lambda f, x: (x < -_FAR, _exp(x)),
    "sigmoid_slope": lambda f, x: (make("abs", x) > _FAR, _exp(-make("abs", x))),
    "one_plus_tanh": lambda f, x: (x < -_FAR, 2 * _exp(2 * x)),
    "rgamma": lambda f, x: (x > _FAR, _exp(-make("lgamma", x))),
    "lowergamma": _unregularised("gammainc"),
    "uppergamma": _unregularised("gammaincc"),
}


def _log1p(f: Node, x: Node) -> tuple[Node, Node]:
    return ~is_within(x), g.select(make("abs", x) < 1, x, _log(x))


def _lambertw(f: Node, x: Node) -> tuple[Node, Node]:
    return ~is_within(x), g.select(make("abs", x) < 1, x, make("wrightomega", _log(x)))


#: Of functions whose argument may be out of range.
CONSUMERS: dict[str, Form] = {
    **dict.fromkeys(["xlogy", "xlog1py", "xlogx", "log_abs"], _computed),
    **dict.fromkeys(["saturation", "root_saturation"], _computed),
    **dict.fromkeys(
        ["sin", "tan", "tanh", "asin", "atan", "asinh", "atanh"],
        lambda f, x: (make("abs", x) < _TINY, x),
    ),
    "log1p": _log1p,
    "log2": lambda f, x: (~is_within(x), _log(x) / math.log(2)),
    "log10": lambda f, x: (~is_within(x), _log(x) / math.log(10)),
    "lambertw": _lambertw,
    "hypot": lambda f, x, y: (~is_within(f), make("sqrt", x * x + y * y)),
    "fma": lambda f, a, b, c: (g.TRUE, a * b + c),
}
#: The slopes of powers, which are sources as the powers are.
SOURCES |= dict.fromkeys(["monomial", "log_power"], _computed)
