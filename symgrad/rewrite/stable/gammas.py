"""Ratios of gamma functions, which overflow long before the ratio does."""

from __future__ import annotations

import itertools

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.marks import detour
from symgrad.functions.reals import by_precision, horner
from symgrad.graph import Node
from symgrad.rewrite.stable.patterns import Patterns, step_between

#: From here on, three terms of Stirling's series are enough, at half the argument too.
ASYMPTOTIC = by_precision(200.0, 15.0)
_MOST_PAIRED = 6


def stirling_tail(n: Node) -> Node:
    return horner(g.powi(n, -2), [1 / 12, -1 / 360, 1 / 1260]) / n


def _log_ratio(a: Node, b: Node, step: Node) -> Node:
    """`loggamma(a) - loggamma(b)` for large `a = b + step`, without the terms that cancel."""
    near = (b - 0.5) * make("rounded", make("log1p", step / b)) - step
    return step * make("log", make("rounded", a)) + near + (stirling_tail(a) - stirling_tail(b))


def gamma_ratio(patterns: Patterns, node: Node) -> Node | None:
    """The product with its large gamma functions as one exponential of their logarithms.

    Small ones stay as they are: that is more accurate, and keeps their signs and poles.
    """
    above, below, _ = patterns.kinds(node)
    if "gamma" not in above or "gamma" not in below:
        return None
    product = patterns.product(node)
    gammas, factors = patterns.pick("gamma", product.factors)
    # The logarithm of gamma is convex, so the sum of the arguments bounds a product of them.
    totals = [
        g.add_all(
            [abs(e) * make("abs", patterns.argument(f)) for f, e in gammas if (e > 0) == is_above]
        )
        for is_above in (True, False)
    ]
    large = make("shift", make("maximum", *totals)) > by_precision(150.0, 30.0)
    logs: list[Node] = []
    # Where each has been taken care of, as one of two with large arguments that are close.
    paired = dict.fromkeys(gammas, g.FALSE)
    is_few = len(paired) == len(gammas) <= _MOST_PAIRED
    for top, bottom in itertools.permutations(gammas, 2) if is_few else ():
        a, b = patterns.argument(top[0]), patterns.argument(bottom[0])
        if top[1] == -bottom[1] > 0 and (step := step_between(patterns, a, b)):
            close = detour(make("minimum", b - ASYMPTOTIC, b / 2 - make("abs", step)))
            close &= ~paired[top] & ~paired[bottom]
            paired[top] |= close
            paired[bottom] |= close
            logs.append(top[1] * g.select(close, _log_ratio(a, b, step), g.ZERO))
    for factor, exponent in gammas:
        x, close = patterns.argument(factor), paired[factor, exponent]
        moved = large & (x > 0)
        factors.append((g.select(moved | close, g.ONE, factor), exponent))
        logs.append(exponent * g.select(moved & ~close, make("loggamma", x), g.ZERO))
    return product.node([*factors, (make("rounded", make("exp", g.add_all(logs))), 1)])
