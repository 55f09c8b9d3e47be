"""Each stable form is the same function on paper, and keeps its digits in floating point."""

import mpmath
import numpy as np
import pytest
import scipy.special as sc
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from sympy import erf, erfc, exp, gamma, log, sqrt

import symgrad as sg
from symgrad import graph as g
from symgrad.backends.interpreter import evaluate
from symgrad.frontend.sympy import from_sympy, leaf
from symgrad.functions.table import apply
from symgrad.rewrite.stable import stabilise
from symgrad.show.expression import to_sympy

x, y, z = symbols = sp.symbols("x y z", real=True)
INF = np.inf

#: A formula, the op that its stable form has, and points (x, y, z) where the plain one is poor.
FORMS = [
    (log(1 + x), "log1p", [(1e-20,), (-3e-17,)]),
    (z * log(1 + x**2 + y**2), "log1p", [(1e-10, 2e-10, 3)]),
    (log(1 + x - y), "shift", [(3e-20, 1e-20), (-1, -1e-30), (0.3, 0.1)]),
    (exp(x) - 1, "expm1", [(1e-20,), (-50,)]),
    (y - y * exp(-x * z), "expm1", [(1e-20, 3, 2)]),
    (exp(x) + y - 1, "expm1", [(1e-20, 2e-20), (-50, 1)]),
    (1 - erf(x), "erfc", [(9,), (-9,)]),
    ((1 + erf(x)) / 2, "erfc", [(-9,)]),
    (y - erf(x) + 1, "erfc", [(9, 1e-40), (1e-20, -1)]),
    (1 - erfc(x), "erf", [(1e-20,)]),
    (2 - erfc(x), "erfc", [(-9,)]),
    (log(1 + exp(x)), "softplus", [(800,), (-50,), (50,)]),
    (log(2 + 3 * exp(x * y)), "logaddexp", [(400, 2), (-20, 2)]),
    (1 / (1 + exp(-x)), "sigmoid", [(-800,), (50,), (-50,)]),
    (y * exp(x) / (1 + exp(x)), "sigmoid", [(800, 2), (50, 2), (-50, 2)]),
    (exp(2 * x) / (3 + exp(x)) ** 2, "sigmoid", [(800,), (50,)]),
    (exp(-x) / (1 + exp(-x)) ** 2, "sigmoid_slope", [(-400,), (50,)]),
    (exp(x) / (exp(x) + exp(y)), "sigmoid", [(1000, 1002), (-1000, -1050)]),
    (1 - 1 / (1 + exp(-x)), "sigmoid", [(50,)]),
    (log(1 / (1 + exp(-x))), "softplus", [(-800,), (50,)]),
    (log(1 - 1 / (1 + exp(-x))), "softplus", [(800,), (-50,)]),
    (log(y * exp(x) / (1 + exp(x))), "softplus", [(-800, 2), (800, 2)]),
    (y / (1 + z * exp(x)), "shift", [(712, 1e20, 1e-10), (1, 2, 3), (100, 2, 0)]),
    (y * exp(x) / (z + y * (exp(x) - 1)), "shift", [(0.5, 2, 3), (1e-20, 2, 1e-21)]),
    (x / (z + y * (exp(x) - 1)), "shift", [(712, 1e-10, 3)]),
    (exp(x + 1) / (1 + exp(y)), "shift", [(800, 801)]),
    (y / (exp(x) - 1), "shift", [(720, 1e30), (1e-20, 2), (100, 2)]),
    (x**2 * exp(x) / (exp(x) - 1) ** 2, "shift", [(500,), (0.5,)]),
    ((exp(x) - exp(y)) / (exp(x) + exp(y)), "shift", [(800, 801), (-800, -801)]),
    ((exp(x) - 1) / (exp(y) + 1), "shift", [(800, 801), (1e-20, 3)]),
    (log(exp(x) + exp(y)), "logaddexp", [(1000, 1002), (-1000, -1002), (0, -50)]),
    (log(exp(x) + exp(y) + exp(z)), "shift", [(-1000, -1002, -999)]),
    (log(1 + exp(x) + exp(y)), "shift", [(800, 801), (-50, -51)]),
    (log(z * exp(x) + (1 - z) * exp(y)), "shift", [(-900, -901, 0.25), (600, -50, 0)]),
    (log(1 + y * exp(x)), "shift", [(800, 2), (1, 1e-20), (-50, 2)]),
    (exp(x) / (exp(x) + exp(y) + exp(z)), "shift", [(1000, 1002, 997)]),
    (log(exp(x) / (exp(x) + exp(y) + exp(z))), "shift", [(1e6, 1e6 + 900, 1e6 + 901)]),
    (log(exp(x) - 1), "expm1", [(800,), (1e-20,)]),
    (log(1 - exp(x)), "expm1", [(-50,), (-1e-20,)]),
    (log(exp(-(x**2) / y) / sqrt(z)), "log", [(100, 2, 3)]),
    (log(sp.cosh(x)), "softplus", [(-900,), (0.5,)]),
    (log(gamma(x)), "lgamma", [(500,), (-1.5,)]),
    (log(gamma(x) * gamma(y) / gamma(x + y)), "lgamma", [(300, 400), (-0.5, 0.25)]),
    (log(y / sp.factorial(x)), "lgamma", [(300, 2)]),
    (log(sp.binomial(x, y)), "betaln", [(5000, 2000), (7, 3)]),
    (log(sp.beta(x, y)), "betaln", [(2000, 3000), (2, 3)]),
    (z * gamma(x) / gamma(y), "loggamma", [(200.5, 198, 2), (5, -2.5, 2), (160, -0.5, 1e-20)]),
    (log((1 + erf(x / sqrt(2))) / 2), "log_ndtr", [(-40,), (9,)]),
    (log(1 - erfc((x - y) / z) / 2), "log_ndtr", [(-35, 1, 1.25), (9, 1, 2)]),
    (log(erfc(x)), "log_ndtr", [(40,), (1e-20,), (-9,)]),
    (sqrt(x**2 + 2 * (y - z) ** 2), "norm_root", [(3, 4, 1)]),
    ((x**2 + y**2) ** sp.Rational(3, 2), "norm_root", [(3, 4)]),
    (sp.Abs(x - y) * sp.UnevaluatedExpr(sp.Abs(x - y)), "powi", [(3, 4)]),
]
NAMES = [str(form[0]) for form in FORMS]


def ops(roots):
    return {node.op for node in g.walk_steps(roots)}


@pytest.mark.parametrize(("expr", "op", "points"), FORMS, ids=NAMES)
def test_a_form_is_found_once_and_is_the_same_on_paper(expr, op, points):
    plain = from_sympy(expr)
    [stable] = stabilise([plain])
    assert stable is not plain
    assert op in ops([stable])
    assert stabilise([stable]) == [stable]
    [paper] = to_sympy([stable], {leaf(s): s for s in symbols})
    expr = expr.doit()
    if expr.func is log:
        # Two logarithms are the same real function if what they are of is equal, sign included.
        paper, expr = sp.expand_power_exp(exp(paper)), expr.args[0]
        paper = paper.replace(sp.sign, lambda a: a / abs(a))
    gap = (paper - expr).rewrite(erf) if expr.has(erf, erfc) else paper - expr
    assert sp.simplify(sp.piecewise_fold(gap)) == 0


@pytest.mark.parametrize(("expr", "op", "points"), FORMS, ids=NAMES)
def test_a_form_and_its_gradient_keep_their_digits(expr, op, points):
    points = np.array([(*point, 1, 1)[:3] for point in points], float)
    value, gradient = sg.function(symbols, expr).value_and_grad(list(symbols))(*points.T)
    expr = expr.doit()
    exact = sp.lambdify(symbols, [expr, *[expr.diff(s) for s in symbols]], "mpmath")
    with mpmath.workdps(450):
        expected = [[float(v) for v in exact(*map(mpmath.mpf, point))] for point in points]
    assert_allclose(np.column_stack([value, gradient]), expected, rtol=1e-12, atol=1e-290)


def test_what_needs_no_stable_form_stays_the_same_node():
    forms = [
        log(2 + x),
        exp(x) - 2,
        exp(x) + 1,
        sqrt(1 + x**2),
        sqrt(x**2 - y**2),
        sqrt(y * x**2 + z**2),
    ]
    forms += [y * exp(-(x**2)) + z, 1 / (1 + y * exp(-(x**2))), gamma(x) * gamma(y), y * exp(x) - z]
    roots = [from_sympy(form) for form in forms]
    assert stabilise(roots) == roots


def test_closed_forms_show_no_shift():
    for expr in (
        log(exp(x) + exp(y) + exp(z)),
        y / (1 + z * exp(x)),
        exp(x) + y - 1,
        y / (exp(x) - 1),
    ):
        gradient = sg.function(symbols, expr).grad(x)
        assert gradient.check().proved
        found = gradient.to_sympy()
        assert not found.has(sp.Max, sp.Piecewise)
        assert sp.simplify(found - expr.diff(x)) == 0


V = np.array([-800.0, -40.0, -1e-20, 2.0, 40.0, 800.0])
LOGITS = np.array([[1000.0, 1002.0, 997.0], [-1000.0, -1001.0, -INF]])


def test_numpy_style_code_gets_the_same_forms():
    def forms(v):
        p = 1 / (1 + np.exp(-v))
        near = np.log(1 + np.exp(v)), np.log1p(np.exp(v)), p, np.exp(v) * (1 / (1 + np.exp(v)))
        return *near, np.log(p), np.log(1 - p), np.log(0.5 * (1 + sc.erf(v / np.sqrt(2))))

    expected = [np.logaddexp(0, V)] * 2 + [sc.expit(V)] * 2
    expected += [sc.log_expit(V), sc.log_expit(-V), sc.log_ndtr(V)]
    f = sg.trace(forms, v="n")
    assert_allclose(f(V), expected, rtol=1e-12)
    assert stabilise(outputs := list(f._definition.program.outputs)) == outputs


@pytest.mark.parametrize("axis", [0, 1, None])
def test_sums_of_exponentials_are_shifted_along_any_axis(axis):
    def forms(a):
        e = np.exp(a)
        total = e.sum(axis, keepdims=True)
        return np.log(total), e / total, e * (1 / total), np.log(e / total), np.log(e.mean(axis))

    a = LOGITS.T if axis == 0 else LOGITS
    total = sc.logsumexp(a, axis, keepdims=True)
    expected = total, sc.softmax(a, axis), sc.softmax(a, axis), sc.log_softmax(a, axis)
    expected += (total.squeeze() - np.log(a.size / total.size),)
    f = sg.trace(forms, a=("n", "k"))
    for found, right in zip(f(a), expected, strict=True):
        assert_allclose(found, right, rtol=1e-13)
    assert stabilise(outputs := list(f._definition.program.outputs)) == outputs


def test_a_shift_survives_infinities_masks_and_no_terms():
    f = sg.trace(lambda a: np.log(np.sum(np.exp(a))), a="n")
    rows = [-INF, -INF], [INF, 1.0], [np.nan, 1.0], [-INF, 900.0], []
    assert_array_equal([f(row) for row in rows], [-INF, INF, np.nan, 900, -INF])
    masked = sg.trace(lambda a, w: np.log(np.sum(np.where(w > 0, np.exp(a), 0))), a="n", w="n")
    value, gradient = masked.value_and_grad("a")([-900, np.nan, 5000, -900], [1, 0, 0, 1])
    assert (value, gradient.tolist()) == (pytest.approx(np.log(2) - 900), [0.5, 0, 0, 0.5])


def test_a_huge_product_in_the_exponent_is_shifted_exactly():
    f = sg.trace(lambda a, t: np.exp(t * a) / np.sum(np.exp(t * a)), a="n")
    assert_array_equal(f([0.1, 0.3, 0.7], 1e25 / 3), [0, 0, 1])


def test_a_weighted_average_by_exponentials_stays_finite():
    i, n = sp.symbols("i n", integer=True)
    e = sp.IndexedBase("e", shape=(n,))
    sums = [sp.Sum(w * exp(-x * e[i]), (i, 0, n - 1)) for w in (e[i], 1)]
    levels = np.array([1000.0, 1001.0, 1003.0])
    p = sc.softmax(-2 * levels)
    found = sg.function([e, x], sums[0] / sums[1]).value_and_grad(x)(levels, 2)
    assert_allclose(found, [p @ levels, -p @ (levels - p @ levels) ** 2], rtol=1e-8)


def test_the_logarithm_of_a_picked_probability_is_finite():
    def loss(a, labels):
        p = np.exp(a) / np.exp(a).sum(axis=1)[:, None]
        return -np.log(p[sg.arange(a.shape[0]), labels]).sum()

    f = sg.trace(loss, a=("n", "k"), labels=sg.array("labels", "n", int))
    value, gradient = f.value_and_grad("a")([[0, 900], [1000, 1000]], [0, -1])
    assert (value, gradient.tolist()) == (pytest.approx(900 + np.log(2)), [[-1, 1], [0.5, -0.5]])
    with pytest.raises(IndexError):
        f([[0, 1]], [2])


def test_what_is_shifted_already_is_not_shifted_again():
    def by_hand(a):
        e = np.exp(a - a.max(axis=1, keepdims=True))
        return e / e.sum(axis=1, keepdims=True), sg.softmax(a, 1), sg.logsumexp(a, 1)

    definition = sg.trace(by_hand, a=("n", "k"))._definition
    assert definition.program.outputs == definition.original.outputs


def test_a_small_constant_beside_one_keeps_its_effect():
    f = sg.trace(lambda p: np.log(1 - p + 1e-30), p="n")
    assert_allclose(f([1.0, 1e-20]), [np.log(1e-30), 1e-30 - 1e-20], rtol=1e-14)


def test_terms_are_added_in_the_order_that_was_written():
    def forms(a, b):
        gap = np.exp(a) - np.exp(b)
        return gap - 1, 1 / (gap + 1e-9), np.log(gap + 1e-9)

    assert_allclose(sg.trace(forms)(50.0, 50.0), [-1, 1e9, np.log(1e-9)], rtol=1e-15)


def test_a_form_inside_a_scan_is_stable():
    f = sg.trace(
        lambda v: sg.scan(lambda c, u: (c + np.log(1 + np.exp(u)), None), 0.0, v)[0], v="n"
    )
    value, gradient = f.value_and_grad()(V)
    assert_allclose([value, *gradient], [np.logaddexp(0, V).sum(), *sc.expit(V)], rtol=1e-13)


def test_no_form_looks_through_a_name():
    f = sg.function([x], log(1 + sg.name(exp(x), "e")))
    assert f.grad("e")(0.0) == 0.5


def test_a_length_has_slope_zero_at_zero_and_a_smooth_square():
    def lengths(v):
        r = np.sqrt(np.sum(v**2))
        roots = r, np.sqrt(v @ v), np.sqrt(np.mean(2 * v * v)), (v[0] ** 2 + v[1] ** 2) ** 0.5
        squares = r**2, 0.25 * r * r * 4, np.hypot(v[0], v[1]) ** 2, np.sum(np.abs(v) ** 2)
        squares += np.linalg.norm(v) ** 2, 4 * (r / 2) ** 2
        return np.stack(roots), np.stack(squares), np.sum(v**2) ** 1.5

    v = sg.array("v", 2)
    roots, squares, cube = (sg.function([v], form) for form in lengths(v))
    assert_array_equal(roots.jacobian()([0, 0]), np.zeros((4, 2)))
    assert_array_equal(squares.jacobian().jacobian()([0, 0]), [2 * np.eye(2)] * 6)
    assert_array_equal(cube.hessian()([0, 0]), np.zeros((2, 2)))


def test_the_root_of_anything_else_keeps_its_infinite_slope():
    assert sg.function([x, y], sqrt(x + y**2)).grad(x)(0, 0) == INF


def test_many_sums_that_share_their_terms_stay_near_linear():
    total, roots = g.ONE, []
    for k in range(400):
        total = total + apply("exp", g.variable(k))
        roots.append(apply("log", total))
    assert len(g.walk(stabilise(roots))) < 50 * len(g.walk(roots))


def test_every_entry_of_a_wide_softmax_is_shifted():
    logits = sp.symbols("a:300")
    total = sp.Add(*map(exp, logits))
    [stable] = stabilise([from_sympy([exp(a) / total for a in logits])])
    [found] = evaluate([stable], {leaf(a): 1000 + k for k, a in enumerate(logits)})
    assert_allclose(found, sc.softmax(np.arange(300.0)), rtol=1e-13)


def test_a_weighted_logarithm_gets_the_forms_of_the_logarithm():
    f = sg.trace(lambda k, e: sc.xlogy(k, sc.expit(e)) + sc.xlog1py(1 - k, -sc.expit(e)))
    k, e = np.array([0, 0, 1, 1, 0]), np.array([40, 800, 40, INF, -INF])
    value, slope = f.value_and_grad("e")(k, e)
    assert_allclose(value, [-40, -800, -np.exp(-40), 0, 0], rtol=1e-14)
    assert_allclose(slope, [-1, -1, np.exp(-40), 0, 0], rtol=1e-14)


def test_weighted_sums_that_are_not_shifted_are_right_out_of_range():
    def loss(s, w):
        total, _ = sg.scan(lambda t, own: (t + np.log(own * np.exp(s) + np.exp(-s)), t), 0.0, w)
        return total + np.sum(np.log1p(w / np.exp(-s)))

    w = np.arange(1.0, 7)
    found = sg.trace(loss, s=(), w="n").value_and_grad("s")(800.0, w)
    assert_allclose(found, [2 * np.sum(800 + np.log(w)), 12], rtol=1e-13)
