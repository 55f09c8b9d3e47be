"""Random formulas have one value and one gradient: in the kernel, the interpreter and SymPy."""

import random

import mpmath
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad.backends.interpreter import run

x, y, z = symbols = sp.symbols("x y z", real=True)

# Each is smooth for all real arguments, and many are near a stable form without being one.
RECIPES = [
    lambda a, b: a + b,
    lambda a, b: a - 2 * b,
    lambda a, b: a * b,
    lambda a, b: a / (2 + sp.cos(b)),
    lambda a, b: sp.sin(a) * b,
    lambda a, b: sp.tanh(a) ** 3,
    lambda a, b: sp.atan2(a, 1 + b**2),
    lambda a, b: (1 + a**2) ** sp.cos(b),
    lambda a, b: sp.sqrt(a**2 + (b - 7) ** 2) ** 3 / 300,
    lambda a, b: sp.Piecewise((sp.log(x) * a, x > 0), (b, True)),
    lambda a, b: sp.Max(a, b + sp.Rational(1, 7), evaluate=False),
    lambda a, b: b * sp.exp(sp.sin(a)) - b + a,
    lambda a, b: 1 - sp.erf(a) + b,
    lambda a, b: sp.log(1 + a**2 + sp.sin(b) / 2),
    lambda a, b: sp.log(sp.exp(a) + 2 * sp.exp(-b) + y**2 * sp.exp(x)),
    lambda a, b: sp.log(3 * sp.erfc(a) * sp.exp(b) / (1 + sp.exp(a))),
    lambda a, b: sp.exp(a) * b / (2 + 3 * sp.exp(a)) ** 2,
    lambda a, b: (sp.exp(a) - 1) / (sp.exp(b) + sp.exp(a) + z**2),
    lambda a, b: sp.exp(-a) / (sp.exp(-a) + sp.exp(b)) / (1 + sp.exp(x)),
    lambda a, b: b / (sp.exp(2 + sp.sin(a)) - 1),
    lambda a, b: sp.gamma(2 + sp.sin(a)) / sp.gamma(3 + sp.cos(b)),
]


def formula(rng, depth):
    if depth == 0:
        return rng.choice(symbols) * sp.Rational(rng.choice([-3, -2, 2, 3, 4]), 4)
    return rng.choice(RECIPES)(formula(rng, depth - 1), formula(rng, rng.randrange(depth)))


@pytest.mark.parametrize("seed", range(8))
def test_the_kernel_the_interpreter_and_sympy_agree(seed):
    rng = random.Random(seed)
    forms = sp.Matrix([formula(rng, 3 if k == 0 else 2) for k in range(4)])
    f = sg.function([list(symbols)], forms).jacobian(value=True)
    exact = sp.lambdify(symbols, [forms, forms.jacobian(symbols)], "mpmath", cse=False)
    for _ in range(3):
        point = np.array([rng.uniform(-1.5, 1.5) for _ in symbols])
        with mpmath.workdps(40):
            expected = [
                np.array(m.tolist(), float).squeeze() for m in exact(*map(mpmath.mpf, point))
            ]
        for found in (f(point), run(f._definition.program, [point])):
            for part, right in zip(found, expected, strict=True):
                assert_allclose(part, right, rtol=1e-11, atol=1e-13)


def test_a_formula_that_doubles_at_each_of_200_steps_has_a_gradient():
    t = sp.Symbol("t")
    e, value, slope = t, 0.2, 1.0
    for _ in range(200):
        e = sp.Add(sp.Mul(sp.sin(e, evaluate=False), e, evaluate=False), t, evaluate=False)
        slope = (np.cos(value) * value + np.sin(value)) * slope + 1
        value = np.sin(value) * value + 0.2
    assert sg.function([t], e).value_and_grad(t)(0.2) == pytest.approx((value, slope), rel=1e-13)
