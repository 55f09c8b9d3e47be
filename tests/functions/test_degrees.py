"""Degrees and orders that are inputs: negative, fractional, and at the ends of the range."""

import itertools

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sc
import sympy as sp
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad.functions import FUNCTIONS
from symgrad.functions.table import ALIASES, for_ufunc, load
from tests.functions.kernels import X, Y, Z, computed

n, a, b, x = sp.symbols("n a b x")
HALF = sp.S.Half


def three_orders(formula, symbols, points):
    f = sg.function([*symbols, x], formula)
    return np.array([h(*np.array(points, float).T) for h in (f, f.grad(x), f.grad(x).grad(x))]).T


def by_sympy(form, at):
    return [float(form.diff(x, k).subs(x, at)) for k in range(3)]


@pytest.mark.parametrize(
    ("kind", "grid"),
    [
        (sp.legendre, [range(-4, 4)]),
        (sp.chebyshevt, [range(-4, 4)]),
        (sp.chebyshevu, [range(-4, 4)]),
        (sp.laguerre, [range(-4, 4)]),
        (sp.bernoulli, [range(5)]),
        (sp.assoc_laguerre, [range(4), [-3, -1, -HALF, 0]]),
        (sp.gegenbauer, [range(-2, 5), [-3, -2, -HALF, 0, HALF]]),
        (sp.jacobi, [range(4), [-3, -1, 0], [-2, -1, HALF]]),
        (lambda n, a, x: sp.hyper([-n], [a], x), [range(3), [-3, -2, 2]]),
        (lambda n, a, x: sp.hyper([-n, a], [3], x), [range(1, 3), [HALF, 4]]),
        (lambda n, x: sp.zeta(-n, x), [range(3)]),
    ],
)
def test_a_whole_degree_gives_what_sympy_writes_out(kind, grid):
    symbols, places = (n, a, b)[: len(grid)], [-1, sp.Rational(1, 4), 1, 2]
    expected = []
    for degree, *rest in itertools.product(*grid):
        # With the parameters left open, SymPy takes none of its short cuts.
        form = sp.hyperexpand(sp.expand_func(kind(degree, *symbols[1:], x)))
        form = sp.expand(form).subs(dict(zip(symbols[1:], rest)))
        expected += [by_sympy(form, at) for at in places]
    got = three_orders(kind(*symbols, x), symbols, list(itertools.product(*grid, places)))
    assert_allclose(got, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "reference"),
    [
        (sp.legendre, mp.legendre),
        (sp.chebyshevt, mp.chebyt),
        (sp.chebyshevu, mp.chebyu),
        (sp.hermite, mp.hermite),
        (sp.laguerre, lambda n, x: mp.laguerre(n, 0, x)),
        (lambda n, x: sp.assoc_legendre(n, 2, x), lambda n, x: mp.legenp(n, 2, x)),
        (lambda n, x: sp.jacobi(n, 0, HALF, x), lambda n, x: mp.jacobi(n, 1e-30, 0.5, x)),
        (sp.jn, lambda n, x: mp.sqrt(mp.pi / 2 / x) * mp.besselj(n + 0.5, x)),
        (sp.expint, mp.expint),
    ],
)
def test_a_fractional_degree_is_the_function_that_mpmath_has(kind, reference):
    points = [(degree, 0.3) for degree in (-2.25, -0.5, 0.5, 2.75)]
    with mp.workdps(40):
        expected = [
            [float(mp.diff(lambda x, n=n: reference(n, x), at, k)) for k in range(3)]
            for n, at in points
        ]
    assert_allclose(three_orders(kind(n, x), [n], points), expected, rtol=1e-12)


def test_polygamma_has_every_order_that_sympy_has():
    orders = [-2, -1, -HALF, 5 * HALF]
    expected = [[float(sp.polygamma(n + k, 0.75)) for k in range(3)] for n in orders]
    got = three_orders(sp.polygamma(n, x), [n], [(order, 0.75) for order in orders])
    assert_allclose(got, expected, rtol=1e-13)
    assert_allclose(three_orders(sp.polygamma(-2, x), [], [[0.75]]), expected[:1], rtol=1e-13)


def test_legendre_functions_have_their_derivatives_up_to_the_ends():
    pairs = [(degree, order) for degree in (0, 1, 4) for order in range(-degree, degree + 1)]
    inside = 1 - sp.Rational(1, 2**40)
    places, expected = [-1, -inside, 0, inside, 1], []
    for pair in pairs:
        forms = [sp.assoc_legendre(*pair, x).diff(x, k) for k in range(3)]
        for at in places:
            near = at * (1 - sp.Rational(1, 10**60))
            expected.append([float(form.subs(x, near).evalf(30)) for form in forms])
    expected = np.where(np.abs(expected) > 1e25, np.copysign(np.inf, expected), expected)
    points = [(*pair, at) for pair in pairs for at in places]
    got = three_orders(sp.assoc_legendre(n, a, x), [n, a], points)
    assert_allclose(got[:, 1:], expected[:, 1:], rtol=1e-12, atol=1e-13)
    assert_allclose(got[:, 0], expected[:, 0], rtol=1e-12, atol=1e-13)


def test_legendre_functions_of_fixed_degrees_have_slopes_at_the_ends():
    f = sg.trace(lambda v: sc.lpmv(0, 3, v[0]) + sc.lpmv(2, 3, v[1]) + sc.lpmv(2, 2.5, v[2]), v=3)
    # P(n, 2) is (1 - x**2) times the second derivative of P(n).
    last = -2 * float(mp.diff(lambda x: mp.legendre(2.5, x), 1, 2))
    assert_allclose(f.grad()([1.0, -1.0, 1.0]), [6, -30, last], rtol=1e-13)


def test_an_infinite_limit_at_zero_has_its_sign():
    assert three_orders(sp.besseli(n, x), [n], [(0.5, 0)]).tolist() == [[0, np.inf, -np.inf]]
    got = sg.function([n, x], [sp.uppergamma(n, x), sp.expint(n, x)])([-2.5, -1, 0], 0)
    assert np.all(got == np.inf)


_OF_AN_ORDER = [
    path
    for spelling in [*FUNCTIONS.values(), *ALIASES.values()]
    for path in spelling.ufuncs
    if path.startswith("scipy") and "._" not in path and load(path).nin in (2, 3)
]


@pytest.mark.filterwarnings("ignore:floating point number truncated")
@pytest.mark.parametrize("count", [2, 3])
def test_each_function_of_scipy_treats_an_order_as_scipy_does(count):
    ufuncs = [load(path) for path in _OF_AN_ORDER if "hermite" not in path]
    ufuncs = [ufunc for ufunc in ufuncs if ufunc.nin == count]
    grid = [[-2.5, -2, -0.5, 0, 0.5, 2.7], [2], [0.3]] if count == 3 else [np.r_[-3:3:0.75], [0.3]]
    arguments = np.array(list(itertools.product(*grid))).T
    nodes = [for_ufunc(ufunc)(*(X, Y, Z)[:count]) for ufunc in ufuncs]
    for ufunc, got in zip(ufuncs, computed(nodes, *arguments)):
        expected = ufunc(*arguments)
        # Where SciPy gives up, these have a value that SymPy or SciPy's own integer form has.
        is_wider = ufunc.__name__.startswith(("eval_", "lpmv", "binom"))
        keep = ~np.isnan(expected) if is_wider else slice(None)
        assert_allclose(got[keep], expected[keep], rtol=1e-12, err_msg=ufunc.__name__)


def test_scipys_polynomials_of_a_negative_integer_degree_are_scipys():
    def all_of(n, x):
        plain = [f(n, x) for f in (sc.eval_legendre, sc.eval_chebyu, sc.eval_laguerre)]
        return (*plain, sc.eval_genlaguerre(n, 1.0, x), sc.eval_gegenbauer(n, 0.5, x))

    degrees = np.arange(-4, 2)
    assert_allclose(sg.trace(all_of)(degrees, 0.3), all_of(degrees, 0.3), rtol=1e-13)


@pytest.mark.parametrize("ufunc", [sc.expn, sc.yn, sc.kn])
def test_a_truncated_order_has_the_slopes_of_its_whole_part(ufunc):
    slope = (ufunc(2, 1.5 + 1e-6) - ufunc(2, 1.5 - 1e-6)) / 2e-6
    assert_allclose(sg.trace(lambda x: ufunc(2.7, x)).grad()(1.5), slope, rtol=1e-8)
    assert_allclose(sg.trace(lambda n, x: ufunc(n, x)).grad("x")(2.7, 1.5), slope, rtol=1e-8)
