import random

import pytest
import sympy as sp
from sympy import Abs, Max, Piecewise, cos, exp, gamma, log, sin, sqrt

from symgrad.proof.prover import Prover

x, y = sp.symbols("x y", real=True)
p, k = sp.Symbol("p", positive=True), sp.Symbol("k", integer=True)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((x**2 - y**2) / (x - y), x + y),
        (1 / (1 + exp(-x)), exp(x) / (1 + exp(x))),
        (y * x ** (y - 1), y * x**y / x),
        (x / sqrt(1 + x**2), x * sqrt(1 + x**2) / (1 + x**2)),
        (sqrt(2 * p) * sqrt(2), 2 * sqrt(p)),
        (log(exp(x - y) + exp(-y)) + y, log(1 + exp(x))),
        (sin(2 * x), 2 * sin(x) * cos(x)),
        (1 - sp.tanh(x) ** 2, 1 / sp.cosh(x) ** 2),
        (gamma(x + 2), x * (x + 1) * gamma(x)),
        (Max(x, y), (x + y + Abs(x - y)) / 2),
        (Piecewise((x, x > 0), (-x, True)), Abs(x)),
        (Piecewise((7, sp.Eq(x, y)), (x, True)), x),
    ],
)
def test_an_identity_is_proved(a, b):
    assert Prover().proves(a, b) and Prover().proves(b, a)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (x + sp.Rational(1, 10**40), x),
        (sp.Pow(x**2, sp.S.Half, evaluate=False), x),
        (sqrt(x * y) ** 3, x * y * sqrt(Abs(x)) * sqrt(Abs(y)) * sp.sign(x)),
        (log(x**2) / 2, log(Abs(x)) + Piecewise((1, x < -1000), (0, True))),
        (sqrt(x ** (2 * k)), x**k),
        (sqrt(cos(x) ** 2), cos(x)),
        (sp.asin(sin(x)), x),
        (Piecewise((1, sp.Eq(k, 3)), (0, True)), sp.S.Zero),
        (Piecewise((1, sp.Eq(sp.floor(x), 3)), (0, True)), sp.S.Zero),
        (Piecewise((1, sp.Eq(Max(x, 0), 0)), (0, True)), sp.S.Zero),
        (Piecewise((1, sp.Eq(sp.atan(p) + sp.atan(1 / p), sp.pi / 2)), (0, True)), sp.S.Zero),
        (Piecewise((sp.nan, x > 5), (x, True)), x),
    ],
)
def test_what_is_false_somewhere_is_not_proved(a, b):
    assert not Prover().proves(a, b)


def test_of_random_pairs_only_equal_ones_are_proved():
    generator = random.Random(0)
    steps = [
        lambda a, b: a + b,
        lambda a, b: a * b,
        lambda a, b: -a,
        lambda a, b: a / b,
        lambda a, b: a**2,
        lambda a, b: sqrt(a),
        lambda a, b: exp(a),
        lambda a, b: log(a),
        lambda a, b: Abs(a),
    ]
    u, v = sp.symbols("u v")  # with no assumptions, SymPy leaves the traps in place
    proved = 0
    for _ in range(150):
        values = [u, v]
        for _ in range(4):
            values.append(generator.choice(steps)(values[-1], generator.choice(values)))
        a = values[-1]
        # Forced rewrites hold for positive symbols, and often for no others.
        b = sp.powdenest(sp.expand(a, force=True), force=True)
        if a == b or a.has(sp.re, sp.zoo, sp.nan) or not Prover().proves(a, b):
            continue
        proved += 1
        for point in ({u: 0.7, v: 1.3}, {u: -0.7, v: 1.3}, {u: 0.7, v: -1.3}, {u: -0.7, v: -1.3}):
            parts = [e for side in (a, b) for e in sp.preorder_traversal(side)]
            if all(part.subs(point).is_real for part in parts):
                assert float(a.subs(point)) == pytest.approx(float(b.subs(point))), (a, b)
    assert proved > 10
