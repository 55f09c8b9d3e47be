"""Ratios of gamma functions, which overflow long before the ratio does."""

from __future__ import annotations

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.functions import make
from symgrad.graph.functions.table import by_precision
from symgrad.rewrite.stable.patterns import Patterns


def gamma_ratio(patterns: Patterns, node: Node) -> Node | None:
    """The product with its large gamma functions as one exponential of their logarithms.

    Small ones stay as they are: that is more accurate, and keeps their signs and poles.
    """
    above, below, _ = patterns.kinds(node)
    if "gamma" not in above or "gamma" not in below:
        return None
    product = patterns.product(node)
    gammas = [(f, e) for f, e in product.factors if patterns.kind(f) == "gamma"]
    # The logarithm of gamma is convex, so the sum of the arguments bounds a product of them.
    totals = [
        g.add_all(
            [abs(e) * make("abs", patterns.argument(f)) for f, e in gammas if (e > 0) == is_above]
        )
        for is_above in (True, False)
    ]
    large = make("shift", make("maximum", *totals)) > by_precision(150.0, 30.0)
    factors = [pair for pair in product.factors if pair not in gammas]
    logs = []
    for factor, exponent in gammas:
        x = patterns.argument(factor)
        moved = large & (x > 0)
        factors.append((g.select(moved, g.ONE, factor), exponent))
        logs.append(exponent * g.select(moved, make("loggamma", x), g.ZERO))
    return product.node([*factors, (make("rounded", make("exp", g.add_all(logs))), 1)])
