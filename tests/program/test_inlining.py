import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg

x, y, a, b = sp.symbols("x y a b")
i, n = sp.symbols("i n", integer=True)
product = sg.function([x, y], x**2 * y)
dot = sg.trace(lambda u, v: u @ v, u="d", v="d")


def test_sympy_arguments_give_sympy():
    assert product(a + 1, 3) == 3 * (a + 1) ** 2
    assert product(a, sp.pi) == sp.pi * a**2
    assert product(a > 0, 1).subs(a, 5) == 1
    assert product.grad([x, y])(a, b) == sp.Matrix([2 * a * b, a**2])
    assert product([a, b], 2) == sp.Matrix([2 * a**2, 2 * b**2])
    assert dot([a, b], sp.Matrix([1, x])) == a + b * x
    assert dot.bind(v=[0.5, 2])([a, b]) == 0.5 * a + 2.0 * b


def test_sympy_result_may_stand_inside_a_sum():
    u = sp.IndexedBase("u", shape=(n,))
    f = sg.function([u], sp.Sum(product(u[i], 2), (i, 0, n - 1)) + dot(u, u))
    assert_array_equal(f.grad()([1, 2, 3]), [6, 12, 18])


def test_names_and_stops_survive_in_sympy():
    inner = sg.function([x], sg.name(x**2, "square") * sg.stop_gradient(x))
    assert inner(a).subs(a, 2).evalf() == 8.0
    assert sg.function([a], inner(a + 1)).grad((a, "square"))(2) == (18, 3)


def test_stops_inside_arrays_survive_in_sympy():
    formula = sg.trace(lambda u: u @ sg.stop_gradient(u**2), u="n")([a, b])
    assert formula.subs({a: 1, b: 2}).evalf() == 9.0
    assert sg.function([a, b], formula).grad()(1, 2) == (1, 4)


def test_what_has_no_sympy_form_is_embedded():
    power = sg.trace(
        lambda s, k: sg.scan(lambda p, _: (p * s, None), 1.0, length=k)[0],
        k=sg.array("k", dtype=int),
    )
    formula = 2 * power(a + 1, n)
    assert isinstance(formula, sp.Expr)
    assert sg.function([a, n], formula).value_and_grad(a)(1, 3) == (16, 24)


def test_formula_broadcasts_inside_array_code():
    f = sg.trace(lambda u, v: product(u[:, None], v) + product(u[0], 1), u="m", v="n")
    u, v = np.array([1.0, 2.0]), np.array([1.0, 10.0, 100.0])
    assert_array_equal(f(u, v), u[:, None] ** 2 * v + 1)
    assert isinstance(product(sg.array("s"), a), sg.Array)
    assert product(sg.array("s"), np.ones((2, 3))).shape == (2, 3)


def test_derivative_inside_a_loss():
    slope = product.grad(x)
    loss = sg.trace(lambda w, t: np.sum((slope(t, w) - 1) ** 2), t="n")
    t = np.array([1.0, 2.0])
    assert_allclose(loss.grad("w")(3, t), np.sum(4 * t * (6 * t - 1)))


def test_inlined_vjp_sums_like_a_call():
    u, v, ct = np.array([[1.0], [2.0]]), np.array([1.0, 10.0, 100.0]), np.arange(6.0).reshape(2, 3)
    for wrt in [(x, y), [x, y]]:
        vjp = product.vjp(wrt)
        f = sg.trace(vjp, x=("m", 1), y="n", cotangent=("m", "n"))
        for found, expected in zip(f(u, v, ct), vjp(u, v, ct), strict=True):
            assert_array_equal(found, expected, strict=True)


def test_sizes_of_the_inlined_function_are_its_own():
    inner = sg.trace(lambda M: np.sum(M, axis=0) / M.shape[0], M=("m", "n"))
    f = sg.trace(lambda M: inner(M.T[1:]), M=("m", "n"))
    M = np.arange(6.0).reshape(2, 3)
    assert_array_equal(f(M), M[:, 1:].mean(axis=1))


def test_shapes_are_checked_when_inlining_or_else_at_the_call():
    with pytest.raises(sg.ShapeError, match=r"v must have shape \(d,\)"):
        dot(sg.array("p", 2), sg.array("q", 3))
    with pytest.raises(sg.ShapeError, match="argument v"):
        dot(sg.array("p", "m"), sg.array("q", "n"))
    with pytest.raises(sg.ShapeError, match="u must have shape"):
        dot(sg.array("p"), [1, 2])
    f = sg.trace(lambda p: dot(p, [1, 10]), p="m")
    assert f([1, 2]) == 21
    with pytest.raises(sg.ShapeError, match="argument v"):
        f([1, 2, 3])


def test_index_checks_survive_where_the_result_is_selected():
    index = sg.array("k", dtype=int)
    pick = sg.trace(lambda u, k: u[k], u="n", k=index)
    f = sg.trace(lambda u, k: np.where(k < 5, pick(u, k), -1), u="n", k=sg.array("k", "m", int))
    assert_array_equal(f([1, 2], [1, 9]), [2, -1])
    with pytest.raises(IndexError):
        f([1, 2], [1, 3])
    with pytest.raises(sg.InputError, match="k must hold integers"):
        pick([1, 2], sg.array("s"))


def test_names_survive_inlining():
    block = sg.trace(lambda s: sg.name(2 * s, "double") ** 2)
    f = sg.trace(lambda u: np.sum(block(u)), u="n")
    assert_array_equal(f.grad("double")([1, 2]), [4, 8])
    with pytest.raises(sg.InputError, match="'double'"):
        sg.trace(lambda s: block(block(s)))


@pytest.mark.parametrize("base", [sp.IndexedBase("u"), sp.IndexedBase("u", shape=(n,))])
def test_an_entry_is_a_scalar_argument_whether_or_not_its_base_has_a_shape(base):
    assert product(base[i], base[0]) == base[i] ** 2 * base[0]
