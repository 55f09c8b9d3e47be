"""SymPy's scalars, conditions, sums, indexed reads and derivatives compile to what they mean."""

import itertools
import math
import sys

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import graph as g
from symgrad.backends.interpreter import evaluate
from symgrad.frontend.markers import Embedded
from symgrad.frontend.sympy import from_sympy, from_sympy_all, leaf
from symgrad.graph import Op

x, y, z, t = sp.symbols("x y z t")
i, j, k, n, m = sp.symbols("i j k n m", integer=True)
a, b = sp.IndexedBase("a", shape=(n,)), sp.IndexedBase("b")
A = np.array([1.5, -2.0, 0.25, 3.0, 7.0])


def interpreted(expr, values):
    [result] = evaluate([from_sympy(expr)], {leaf(s): v for s, v in values.items()})
    return result


def test_negative_powers_become_one_division():
    ops = [node.op for node in g.walk([from_sympy(x / (y**2 * z * sp.sqrt(t)))])]
    assert ops.count("div") == 1


def test_constants_are_rounded_once():
    huge = sp.Integer(10) ** 400
    constants = [sp.log(huge + 1), huge * sp.exp(-900), sp.sqrt(huge + 7) / 10**199, sp.Catalan]
    constants += [sp.sin(10**30), sp.sqrt(2) - sp.Rational(14142135623730951, 10**16)]
    constants += [sp.CRootOf(x**5 - x - 1, 0), sp.Float("0.12345678901234567", 17)]
    assert [from_sympy(c).value for c in constants] == [float(c.evalf(40)) for c in constants]


def test_a_step_falls_exactly_on_a_multiple_of_a_divisor():
    f = sg.function([x], (sp.floor(x / 49), sp.Piecewise((1, x / 49 >= 1), (0, True))))
    assert f(49.0) == (1.0, 1.0)


def test_an_integer_symbol_is_real_unless_it_indexes():
    assert sg.function([n], n**5 / 2)(10**5) == 5e24
    assert sg.function([n], n**2).grad(n)(1.5) == 3.0
    assert sg.function([n], sp.Sum(k**20, (k, 1, n)))(20) == pytest.approx(
        float(sum(v**20 for v in range(21))), rel=1e-14
    )


def test_a_leaf_has_one_node_for_all_its_uses():
    roots = from_sympy_all([x * i, a[i] * n, b[0] * a[b[1]]])
    inputs = {node.attr: node.dtype for node in g.walk(roots) if node.op is Op.INPUT}
    assert inputs == {x: g.REAL, i: g.INT, a: g.REAL, b: g.INT}
    assert sum(node.op is Op.INPUT for node in g.walk(roots)) == 4


def test_known_leaves_are_replaced():
    assert from_sympy(x * y, {x: g.variable(0), y: g.real(2)}) is 2 * g.variable(0)


def test_a_depth_of_ten_thousand_needs_no_recursion():
    e, value = x, 0.5
    for _ in range(10_000):
        e = sp.Add(sp.sin(e, evaluate=False), y, evaluate=False)
        value = math.sin(value) + 0.25
    assert sys.getrecursionlimit() < 10_000
    assert interpreted(e, {x: 0.5, y: 0.25}) == pytest.approx(value)
    with pytest.raises(sg.UnsupportedError, match=r"Integral\(Add\(\.\.\., y\)"):
        from_sympy(sp.Basic.__new__(sp.Integral, e, sp.Tuple(x)))


def test_a_part_shared_by_nested_sums_is_converted_once():
    raw = sp.Basic.__new__  # SymPy's own constructors would walk the whole tree.
    e = x
    for _ in range(40):
        e = raw(sp.Add, *[raw(sp.Sum, raw(sp.Mul, e, s), sp.Tuple(s, 0, 2)) for s in (i, j)])
    assert interpreted(e, {x: 1.0}) == pytest.approx(6.0**40)


def test_every_connective_has_its_truth_table():
    p, q, r = x > 0, y >= 1, sp.Ne(z, 0)
    conditions = [p & q, p | ~r, sp.Xor(p, q, r), sp.Nand(p, q), sp.Nor(p, r), sp.Implies(p, q)]
    conditions += [sp.Equivalent(p, q, r), sp.ITE(p, q, r), sp.Eq(x, y), x <= y, x < y]
    conditions += [sp.Contains(x + y, sp.Interval.Lopen(0, 1)), sp.Contains(x, sp.FiniteSet(1, 3))]
    points = np.array(list(itertools.product([0, 1], repeat=3)))
    found = sg.function([x, y, z], sp.Array(conditions))(*points.T)
    expected = [
        [bool(c.subs(dict(zip((x, y, z), v)))) for c in conditions] for v in points.tolist()
    ]
    assert found.dtype == bool
    assert_array_equal(found, expected)


def test_a_symbol_can_be_a_condition():
    f = sg.function([x, y], sp.Piecewise((y, x), (-y, True)))
    assert (f(True, 2.0), f(False, 2.0)) == (2.0, -2.0)


def test_piecewise_is_nan_where_no_branch_holds():
    f = sg.function([x], sp.Piecewise((x, x > 1), (-x, x < -1)))
    assert_array_equal(f([-2.0, 0.0, 3.0]), [2.0, np.nan, 3.0])


def test_what_sympy_derived_for_complex_symbols_is_read_as_real():
    forms = [sp.Abs(x).diff(x), sp.Abs(sp.exp(x)), sp.re(x * y), sp.im(x * y), sp.conjugate(x) * x]
    forms += [sp.sign(x).diff(x), sp.UnevaluatedExpr(x + y) * 2, sp.Poly(x**2 + y, x).as_expr()]
    assert_allclose(sg.function([x, y], forms)(-2, 3), [-1, math.exp(-2), -6, 0, 4, 0, 2, 7])


SUMS = {
    "triangle": sp.Sum(a[i] * a[j] ** 2, (j, 0, i - 1), (i, 0, n - 1)),
    "upper triangle": sp.Sum(1 / (a[i] - a[j]), (j, i + 1, n - 1), (i, 0, n - 2)),
    "three deep": sp.Sum(a[i] * a[j] * a[k], (k, j, i), (j, 0, i), (i, 0, n - 1)),
    "window": sp.Sum(sp.Sum(a[j], (j, i - 1, i + 1)) ** 2, (i, 1, n - 2)),
    "band": sp.Sum(a[i] * a[j], (j, sp.Max(0, i - 1), sp.Min(n - 1, i + 2)), (i, 0, n - 1)),
    "falling": sp.Sum(a[i] * a[j], (j, 0, n - 1 - i), (i, 0, n - 1)),
    "half": sp.Sum(a[2 * i] * a[sp.floor(i / 2)], (i, 0, sp.floor((n - 1) / 2))),
    "half of an index": sp.Sum(a[j] * i, (j, 0, sp.floor(i / 2)), (i, 0, n - 1)),
    "square bound": sp.Sum(a[i] * j, (j, -i, i**2), (i, 0, n - 1)),
    "ring": sp.Sum(a[i] * a[sp.Mod(i + 1, n)] ** 2, (i, 0, n - 1)),
    "packed": sp.Sum(a[i * (i + 1) / 2] ** 2, (i, 0, 2)),
    "alternating": sp.Sum((-1) ** i * a[i] ** (i + 1) / sp.factorial(i), (i, 0, n - 1)),
    "products": sp.Sum(sp.Product(a[j] - 0.25, (j, 0, i)), (i, 0, n - 1)),
    "shadowed": sp.Sum(a[i] * sp.Sum(a[i] ** 2, (i, 1, 3)), (i, 0, n - 1)),
    "mean": sp.Sum(a[i] ** 2, (i, 0, n - 1)) / n,
    "guarded": sp.Sum(sp.Piecewise((a[i + 1] * a[i], i + 1 < n), (0, True)), (i, 0, n - 1)),
    "even": sp.Sum(sp.Piecewise((a[i] ** 2, sp.Eq(sp.Mod(i, 2), 0)), (a[i], True)), (i, 0, n - 1)),
    "cross": sp.Sum(
        sp.LeviCivita(i, j, k) * a[i] * a[j + 1] ** 2 * a[k + 2], *[(s, 0, 2) for s in (i, j, k)]
    ),
}


def written_out(expr):
    """The sums and products as Python's loops run them."""
    if isinstance(expr, sp.Sum | sp.Product):
        *inner, (index, low, high) = expr.limits
        body = expr.func(expr.function, *inner) if inner else expr.function
        parts = [written_out(body.subs(index, v)) for v in range(low, high + 1)]
        return (sp.Add if isinstance(expr, sp.Sum) else sp.Mul)(*parts)
    return expr.func(*map(written_out, expr.args)) if expr.has(sp.Sum, sp.Product) else expr


@pytest.mark.parametrize("expr", SUMS.values(), ids=SUMS)
def test_a_sum_and_its_gradient_match_the_terms_written_out(expr):
    fixed = sp.IndexedBase("a", shape=(5,))
    plain = written_out(expr.xreplace({a: fixed}).subs(n, 5))
    at = {fixed[p]: v for p, v in enumerate(A)}
    value, gradient = sg.function([a], expr).value_and_grad(a)(A)
    assert value == pytest.approx(float(plain.xreplace(at)), rel=1e-13)
    assert_allclose(gradient, [float(plain.diff(e).xreplace(at)) for e in at], rtol=1e-12)


def test_sums_of_no_terms_are_empty():
    f = sg.function([x, n, m], (sp.Sum(x**k, (k, n, m)), sp.Product(x + k, (k, n, m))))
    assert (f(2.0, 3, 1), f(2.0, -1, 1)) == ((0.0, 1.0), (3.5, 6.0))
    assert sg.function([a], SUMS["upper triangle"])([]) == 0.0


def test_an_idx_brings_its_range():
    p = sp.Idx("p", n)
    assert sg.function([a], sp.Sum(a[p] * p, p))(A) == A @ np.arange(5)
    assert sg.function([a, p], a[p])(A, 3) == 3.0


def test_negative_indices_wrap():
    f = sg.function([a], sp.Sum(a[i] * a[i - 1] ** 2, (i, 0, n - 1)) + a[-2])
    assert f(A) == pytest.approx(A @ np.roll(A, 1) ** 2 + 3)


def test_an_array_without_a_shape_takes_that_of_its_argument():
    f = sg.function([b, n], sp.Sum(b[i, 1] ** 2, (i, 0, n - 1)))
    assert_array_equal(f.grad(b)([[1, 2], [3, 4], [5, 6]], 2), [[0, 4], [0, 8], [0, 0]])
    with pytest.raises(IndexError, match=r"b\[i, 1\] is out of range"):
        f([[1, 2]], 2)


def test_an_array_of_integers_indexes_another():
    where = sp.IndexedBase("where", shape=(m,))
    f = sg.function([a, where], sp.Sum(a[where[i]] ** 2, (i, 0, m - 1)))
    assert_array_equal(f.grad()(A, [0, -1, 0]), [6, 0, 0, 0, 14])
    with pytest.raises(IndexError, match="where"):
        f(A, [5])
    with pytest.raises(sg.Error, match="where"):
        f(A, [0.5])


def test_an_index_can_come_from_a_real_number():
    f = sg.function([a, x, y], a[sp.floor(x / y)] * x)
    assert f.value_and_grad(x)(A, 0.8, 0.25) == pytest.approx((2.4, 3.0))


def test_bounds_can_come_from_data():
    starts = sp.IndexedBase("starts", shape=(m + 1,))
    rows = sp.Sum(sp.Sum(a[j], (j, starts[i], starts[i + 1] - 1)) ** 2, (i, 0, m - 1))
    f = sg.function([a, starts], rows)
    value, gradient = f.value_and_grad(a)(A, [0, 2, 2, 5])
    assert (value, gradient.tolist()) == (0.25 + 10.25**2, [-1, -1, 20.5, 20.5, 20.5])
    with pytest.raises(IndexError):
        f(A, [0, 6])


def test_a_delta_masks_the_other_factors():
    off = sp.Sum(
        sp.KroneckerDelta(i, j + 1) * a[j + 1] / (a[i] - a[j]), (i, 0, n - 1), (j, 0, n - 1)
    )
    value, gradient = sg.function([a], off).value_and_grad(a)(A)
    assert value == pytest.approx(np.sum(A[1:] / np.diff(A)))
    assert np.isfinite(gradient).all()


def test_one_minus_a_delta_masks_the_diagonal():
    term = (1 - sp.KroneckerDelta(i, j)) / (a[i] - a[j]) ** 2
    f = sg.function([a], sp.Sum(term, (i, 0, n - 1), (j, 0, n - 1)))
    value, gradient = f.value_and_grad(a)([0, 2])
    assert (value, gradient.tolist()) == (0.5, [0.5, -0.5])


def test_unevaluated_derivatives_are_taken():
    e = sp.sin(x * y) * sp.exp(x)
    forms = [
        sp.Derivative(e, x),
        sp.Derivative(e, x, 2, y),
        sp.Derivative(sp.Derivative(e, y) ** 2, x),
    ]
    forms += [
        sp.Subs(sp.Derivative(e, x), x, y**2),
        sp.Subs(e, (x, y), (y, 2)),
        sp.Derivative(e, z),
    ]
    forms += [sp.Sum(sp.Subs(sp.Derivative(e * k, x), x, x + k), (k, 0, 2))]
    expected = sp.Matrix([form.doit().doit() for form in forms])
    value, jacobian = sg.function([x, y], forms).jacobian([x, y], value=True)(0.3, 0.7)
    at = {x: 0.3, y: 0.7}
    assert_allclose(value, np.ravel(expected.subs(at)).astype(float), rtol=1e-13)
    assert_allclose(jacobian, np.array(expected.jacobian([x, y]).subs(at), float), rtol=1e-12)


def test_a_derivative_in_time_moves_the_dynamic_symbols():
    q = sp.Function("q")(t)
    forms = [sp.Derivative(t * sp.sin(q), t, 2), sp.Derivative(q.diff(t) ** 2 * q, q.diff(t), t)]
    values = {q.diff(t, 2): -3.0, q.diff(t): 2.0, q: 0.5, t: 7.0}
    expected = [float(form.doit().subs(list(values.items()))) for form in forms]
    assert_allclose(sg.function(list(values), forms)(*values.values()), expected)


def test_a_derivative_by_an_entry_is_that_of_the_gradient():
    energy = sp.Sum(a[j] ** 3, (j, 0, n - 1))
    f = sg.function([a], sp.Sum(sp.Derivative(energy, a[i]) * i, (i, 0, n - 1)))
    assert f(A) == pytest.approx(3 * A**2 @ np.arange(5))


def test_a_derivative_keeps_the_checks_of_its_reads():
    f = sg.function([b, x], sp.Derivative(b[3] * x**2, x))
    assert f(A, 2.0) == 12.0
    with pytest.raises(IndexError):
        f(A[:2], 2.0)


def test_equations_of_motion_compile_as_they_come():
    from sympy.physics.mechanics.models import n_link_pendulum_on_cart

    model = n_link_pendulum_on_cart(2)
    forcing, state = model.forcing, [*model.q, *model.u]
    others = sorted(forcing.free_symbols - {sp.Symbol("t")}, key=str)
    others += sorted(forcing.atoms(sp.core.function.AppliedUndef) - set(state), key=str)
    values = np.linspace(0.5, 2, 6), np.linspace(1, 3, len(others))
    expected = sp.lambdify([state, others], forcing.jacobian(state))(*values)
    found = sg.function([state, others], forcing).jacobian(state)(*values)
    assert_allclose(found, expected, atol=1e-13)


def test_names_and_stops_reach_the_graph():
    inner = sg.name(x * y, "inner")
    f = sg.function([x, y], sp.sin(inner) + sg.stop_gradient(x**2) * x)
    assert f.grad(("inner", x))(2.0, 3.0) == pytest.approx((math.cos(6), 3 * math.cos(6) + 4))
    assert (str(inner), inner.diff(x), sg.stop_gradient(x).diff(x)) == ("(x*y)", y, 0)


def test_a_name_within_a_sum_has_one_gradient_for_each_term():
    f = sg.function([a], sp.Sum(sg.name(2 * a[i], "double") ** 2, (i, 0, n - 1)))
    assert_allclose(f.grad("double")(A), 4 * A)


def test_an_embedded_node_follows_the_symbols_around_it():
    cube = Embedded(from_sympy(x**3 * y))
    forms = [cube + x, cube.diff(x), cube.subs(x, y + 1), sp.Sum(cube, (x, 1, 3)), cube.diff(z)]
    assert_allclose(sg.function([x, y], forms)(2.0, 5.0), [42, 60, 1080, 180, 0])


@pytest.mark.parametrize(
    ("expr", "words"),
    [
        (x + sp.Integral(sp.exp(y**3), y), r"Integral\(exp\(y\*\*3\).*doit"),
        (sp.Function("f")(x + 1), r"f\(x \+ 1\).*undefined"),
        (sp.Function("f")(x), r"undefined function f\(x\)"),
        (sp.Sum(sp.Function("f")(k), (k, 0, 3)), r"f\(k\).*IndexedBase"),
        (sp.Function("f")(x**2).diff(x), "undefined"),
        (sp.Sum(x**k, (k, 0, sp.oo)), "infinitely many"),
        (sp.Sum(x**k, (k, sp.S.Half, 3)), "no integer"),
        (sp.floor(sp.I * x + y), "takes real numbers"),
        (x * sp.Integer(-8) ** sp.Rational(1, 3), "not a real number"),
        (x + sp.asin(2), r"asin\(2\).*not a real number"),
        (x + sp.zoo, "division by 0"),
        (sp.sin(x).series(x, 0, 4), "removeO"),
        (sp.Limit(x / y, y, 1), "doit"),
        (sp.totient(sp.floor(x)), "totient"),
    ],
    ids=lambda value: "" if isinstance(value, str) else str(value),
)
def test_what_cannot_be_compiled_is_named_with_the_way_out(expr, words):
    with pytest.raises(sg.UnsupportedError, match=words):
        sg.function([x], expr)


def test_a_wrong_count_of_indices_is_refused():
    with pytest.raises(sg.ShapeError, match="b is used with"):
        sg.function([b], b[0] + b[0, 1])


def test_text_is_never_taken_for_a_formula():
    with pytest.raises(sg.InputError, match="a str"):
        from_sympy([x, "x + 1"])


def test_a_vector_of_mechanics_is_refused_with_the_way_out():
    from sympy.physics.vector import ReferenceFrame

    with pytest.raises(sg.InputError, match="to_matrix"):
        from_sympy(ReferenceFrame("N").x)
