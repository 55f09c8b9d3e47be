"""SymPy formulas with I, and complex symbols and arguments, against SymPy's own evaluation."""

import pickle

import numpy as np
import pytest
import sympy as sp
from sympy import I

import symgrad as sg
from tests.complex_values import interpreted, normal

x, y, t = sp.symbols("x y t", real=True)
z, w = sp.symbols("z w", complex=True)
k = sp.Symbol("k", integer=True)
M = sp.ImmutableMatrix([[x, I * y], [2, x + I]])

FORMULAS = [
    sp.exp(I * x) / (y + I) ** 2 - I * sp.pi + (x + I) ** y + 2 ** (I * x),
    sp.im(sp.exp(I * y) * sp.sqrt(-x), evaluate=False) + sp.arg(x + I * y, evaluate=False),
    I * sp.log(-x)
    + sp.asin(x)
    + sp.acoth(y)
    + sp.asech(-x)
    + sp.acos(-x)
    + (-x) ** sp.Rational(1, 3)
    + (-x) ** sp.Rational(-3, 2),
    sp.Abs(sp.tanh(x + I * y), evaluate=False) * sp.conjugate(sp.cot(x * I + y), evaluate=False),
    sp.Sum(sp.exp(I * k * x) / (k + y), (k, 1, 4)) + sp.Product(x + I * k * y, (k, 1, 3)),
    sp.Piecewise((I * x, x < y), (y, sp.Eq(x + I * y, 2 + I)), (sp.sqrt(I * y), True)),
    sp.erf(x + I * y)
    + sp.besselj(2, I * x + y)
    + sp.hankel1(0, x)
    + sp.gamma(I * y)
    + sp.Max(x, y),
    sp.Derivative(sp.exp(I * x * y), x) + sp.zeta(2 + I),
    sp.Matrix([[I * x, 1], [y, sp.sqrt(-x)]]),
    sp.MatMul(I, sp.Inverse(M), sp.Adjoint(M), evaluate=False) + sp.MatPow(M, 2),
    sp.Integral(sp.exp(I * t * y), (t, 0, x)),
    sp.Determinant(M) + sp.Trace(sp.HadamardProduct(M, M)),
]


@pytest.mark.parametrize("formula", FORMULAS, ids=range(len(FORMULAS)))
def test_a_formula_and_its_slope_are_sympys(formula):
    plain, step = formula.doit(), sp.Rational(1, 10**15)
    at = lambda h: plain.subs({x: sp.Rational(9, 4) + h, y: sp.Rational(1, 2) + 2 * h}).doit()
    number = lambda expr: np.array(expr.evalf(40), complex)
    value, slope = interpreted(sg.function([x, y], formula).jvp(value=True), 2.25, 0.5, 1.0, 2.0)
    np.testing.assert_allclose(value, number(at(0)), rtol=1e-13)
    wanted = number((at(step).evalf(40) - at(-step).evalf(40)) / (2 * step))
    np.testing.assert_allclose(slope, wanted, rtol=1e-12, atol=1e-20)


def test_real_formulas_keep_their_real_meaning():
    f = sg.function(
        [x], (sp.sqrt(x), sp.log(x) * sp.Abs(I * x + 1, evaluate=False), I * sp.sqrt(x))
    )
    root, scaled, turned = interpreted(f, -4.0)
    assert np.isnan([root, scaled]).all() and root.dtype == float and turned == -2
    with pytest.raises(sg.InputError, match="complex=True"):
        f(1j)


def test_a_modulus_that_sympy_has_multiplied_out_is_real():
    response = 1 / (x + I * y) + sp.exp(I * x)
    gain = sp.log(sp.Abs(response)) + y * sp.Abs(response) ** 2 + sp.atan(x)
    assert gain.has(I) and not gain.has(sp.Abs)
    wanted = (gain.subs({x: 2 + sp.S(10) ** -20, y: 1}) - gain.subs({x: 2, y: 1})) * 10**20
    assert interpreted(sg.function([x, y], gain).grad(x), 2.0, 1.0) == pytest.approx(
        complex(wanted.evalf(20)).real
    )
    assert interpreted(sg.function([z], z * sp.conjugate(z)).grad(), 1 + 2j) == 2 + 4j


def test_what_only_seems_to_be_its_own_conjugate_is_complex():
    turn = sp.exp(I * x)
    others = [
        I * sp.exp(-(10**4) * x),
        I * sp.Abs(x) - I * x,
        sp.sqrt(x) * turn + sp.sqrt(x) / turn,
    ]
    for other in [*others, sp.log(x + I * y) + sp.log(x - I * y)]:
        assert "complex" in repr(sg.function([x, y], turn + 1 / turn + other))


def test_complex_symbols_are_arguments():
    f = sg.function([z, x], sp.Abs(z - x) ** 2 + sp.re(z**2))
    slope = pickle.loads(pickle.dumps(f.grad(z)))
    assert slope(1 + 2j, 3) == 2 * (1 + 2j - 3) + 2 * (1 - 2j)
    assert slope(np.array([1j, 2]), 0).tolist() == [0, 8]
    assert sp.expand(slope.to_sympy()) == 4 * sp.re(z) - 2 * x
    assert interpreted(f.bind({z: 1j}), 1.0) == 1


def test_vectors_of_complex_symbols():
    a, n = sp.IndexedBase("a", complex=True), sp.Symbol("n", integer=True)
    f = sg.function([[z, w], a, n], z * sp.conjugate(w) * sp.Sum(a[k] ** 2, (k, 0, n - 1)))
    v, values = normal(2), normal(3)
    assert f(v, values, 3) == pytest.approx(v[0] * v[1].conjugate() * np.sum(values**2))


def test_lambdify_follows_its_arguments():
    u, A = sp.Symbol("u"), sp.MatrixSymbol("A", 2, 2)
    formulas = [sp.sqrt(-u) * y, sp.Matrix([u, I * y]), sp.Abs(u), (A * A.T)[0, 1], y]
    ours, theirs = (make([u, y, A], formulas) for make in (sg.lambdify, sp.lambdify))
    for args in (-4.0, 2.0, np.eye(2)), (4 + 0j, 2.0, normal(2, 2)):
        for found, wanted in zip(ours(*args), theirs(*args), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-14)
            assert np.shape(found) == np.shape(wanted) and np.iscomplexobj(
                found
            ) == np.iscomplexobj(wanted)
