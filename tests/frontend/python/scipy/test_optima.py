"""Systems and minima that SciPy solves, and `sg.root`."""

import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import optimize

import symgrad as sg

a, b, x, y = sp.symbols("a b x y", real=True)
VALUE, SLOPES = 3.240498988009148, [-0.15449944702800952, 1.0441887315479244]


def test_a_system_whose_guess_varies():
    def f(p):
        equations = lambda u: [u[0] ** 2 + u[1] ** 2 - p[0], u[0] * np.exp(u[1]) - p[1]]
        return optimize.fsolve(equations, [p[0] / 2, p[1] / 10]) @ [1, 3]

    value, slopes = pickle.loads(pickle.dumps(sg.trace(f, p=2).value_and_grad()))([4.0, 3.0])
    assert_allclose([value, *slopes], [VALUE, *SLOPES], rtol=1e-12)


def test_a_system_of_sympy_equations():
    u = sg.root([x**2 + y**2 - a, sp.Eq(x * sp.exp(y), b)], [x, y], [a / 2, b / 10])
    total = u[0] + 3 * u[1]
    f = sg.function([a, b], total).value_and_grad()
    value, slopes = f(4.0, 3.0)
    assert_allclose([value, *slopes], [VALUE, *SLOPES], rtol=1e-12)
    assert_allclose(float(total.diff(b).subs({a: 4, b: 3})), SLOPES[1])
    assert np.isnan(f(-1.0, 3.0)[0])


def test_a_root_is_shown_and_checked():
    f = sg.function([a], sg.root(x**3 + x - a, x, bracket=(-9, 9))).grad()
    assert "1/(3*root(" in str(f.formula())
    assert f.check(at=2.0)


@pytest.mark.parametrize(
    "args", [(x - a, x), ([x - a], [x, y], [1, 1]), (x - a, y, 1), (x - a, 2 * x, 1), ("x", x, 1)]
)
def test_a_root_that_is_asked_for_wrongly(args):
    with pytest.raises(sg.Error, match=r"sg\.root"):
        sg.root(*args)


def test_a_bound_is_followed_where_it_is_active():
    def f(p):
        valley = lambda u: (p[0] - u[0]) ** 2 + 3 * (u[1] - u[0] ** 2) ** 2
        return optimize.minimize(valley, [0, 0], bounds=[(None, p[1]), (-1, None)]).x[1]

    slopes = sg.grad(f)
    assert_allclose(slopes(np.array([1.2, 0.7])), [0, 1.4], atol=1e-12)
    assert_allclose(slopes(np.array([1.2, 1.7])), [2.4, 0], atol=1e-12)


def test_constraints_are_followed():
    def f(r):
        inside = {"type": "ineq", "fun": lambda u: r - u @ u}
        line = optimize.LinearConstraint([[2, -1, 0], [0, 0, 1]], [0, -9], [0, np.inf])
        return optimize.minimize(lambda u: -np.sum(u), np.zeros(3), constraints=[inside, line]).fun

    assert_allclose(sg.hessian(f)(2.0), np.sqrt(2.8) / 4 * 2**-1.5, rtol=1e-10)


def test_what_is_no_minimum_has_no_derivative():
    def f(p, start, steps):
        result = optimize.minimize(lambda u: np.cos(p * u[0]), [start], options={"maxiter": steps})
        return result.x[0], result.success

    slope = sg.grad(f, has_aux=True)
    assert_allclose(slope(2.0, 1.0, 50), (-np.pi / 4, True))
    assert_allclose(slope(2.0, np.pi, 50), (np.nan, True))
    assert_allclose(slope(2.0, 1.0, 1), (np.nan, False))


def test_fits_inside_an_objective():
    t, data = np.linspace(0, 1, 7), np.sin(np.arange(7.0))

    def f(ridge):
        fit = optimize.least_squares(lambda c: np.append(c * t - data, ridge * c), [1.0])
        return fit.x[0] + optimize.minimize_scalar(lambda c: np.exp(c) - ridge * c).x

    expected = -2 * 0.5 * (t @ data) / (t @ t + 0.25) ** 2 + 2
    assert_allclose(sg.grad(f)(0.5), expected, rtol=1e-11)


def test_a_minimum_between_bounds():
    least = lambda p: optimize.fminbound(lambda u, p: np.exp(u) - p * u, -1, 3, args=(p,))
    assert_allclose(sg.value_and_grad(least)(2.0), [np.log(2), 0.5])
