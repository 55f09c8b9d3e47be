"""Each fact is checked for unrolled matrices (a small fixed size) and for LAPACK (a named one)."""

import itertools
import pickle

import mpmath
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import graph as g
from symgrad.graph import Op
from symgrad.rewrite.routines import unroll_routines
from symgrad.routines.cholesky import Cholesky, cholesky
from symgrad.routines.cofactors import Cofactors
from symgrad.routines.determinant import Determinant, Slogdet, det, slogdet
from symgrad.routines.eigh import Eigh, OverGaps
from symgrad.routines.lu import Factorise
from symgrad.routines.solve import Solve, inv

la = np.linalg
both = pytest.mark.parametrize("n", [3, "n"])
COUNTING = np.arange(1.0, 10.0).reshape(3, 3)


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def positive(*shape):
    a = random(*shape)
    return a @ a.mT + np.eye(shape[-1])


def factorisations(a):
    b = a[..., ::-1, :1] + 1
    return (la.solve(a, b), la.inv(a), la.det(a), *la.slogdet(a), la.matrix_power(a, -3))


@pytest.mark.parametrize(("n", "sizes"), [(1, [1]), (2, [2]), (3, [3]), (4, [4]), ("n", [1, 2, 9])])
def test_values_agree_with_numpy(n, sizes):
    def everything(a, s):
        return (*factorisations(a), la.cholesky(s), la.cholesky(s, upper=True), la.eigvalsh(s, "U"))

    f = sg.trace(everything, a=("k", n, n), s=("k", n, n))
    for size, count in itertools.product(sizes, [0, 19]):
        a, s = random(count, size, size), positive(count, size, size) + 0.01 * np.tri(size)
        for found, expected in zip(f(a, s), everything(a, s), strict=True):
            assert found.shape == expected.shape
            assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


@both
def test_float32_stays_float32(n):
    a = positive(5, 3, 3).astype(np.float32)
    everything = lambda a: (*factorisations(a), la.cholesky(a), la.eigh(a).eigenvalues)
    for found, expected in zip(sg.trace(everything, a=(5, n, n))(a), everything(a.astype(float))):
        assert found.dtype == np.float32
        assert_allclose(found, expected, rtol=1e-3, atol=1e-5)


def test_an_empty_matrix_has_determinant_one():
    f = sg.trace(
        lambda a: la.det(a) + np.sum(la.inv(a) + la.cholesky(a) + la.eigh(a)[1]), a=("n", "n")
    )
    value, gradient = f.value_and_grad()(np.zeros((0, 0)))
    assert (value, gradient.shape) == (1, (0, 0))


@both
def test_solve_broadcasts_as_numpy_does(n):
    def solves(a, b, v):
        return la.solve(a, b), la.solve(a, v), la.solve(a[0, 0], b), la.solve(a, b[0])

    f = sg.trace(solves, a=("p", 1, n, n), b=("q", n, "m"), v=n)
    arguments = random(2, 1, 3, 3), random(4, 3, 5), random(3)
    for found, expected in zip(f(*arguments), solves(*arguments)):
        assert found.shape == expected.shape
        assert_allclose(found, expected, rtol=1e-11)


@pytest.mark.parametrize("n", [4, "n"])
def test_every_order_of_rows_is_pivoted(n):
    a = np.array([np.diag([1.0, -2, 3, 4])[list(p)] for p in itertools.permutations(range(4))])
    a += 1e-20
    f = sg.trace(lambda a: (la.inv(a), la.slogdet(a).sign), a=("k", n, n))
    inverse, sign = f(a)
    assert_allclose(inverse, la.inv(a), atol=1e-16)
    assert_array_equal(sign, la.slogdet(a).sign)


def symmetric(a):
    return a @ a.T + np.diag(np.array([1.0, 2.0, 3.0]))


WEIGHTS = np.array([[1.0, -2, 0.5], [3, 1, 2], [-1, 0.25, 2]])
LOSSES = {
    "solve": lambda a: np.sum(la.solve(a, np.sin(a)) * WEIGHTS),
    "inv": lambda a: np.sum(la.inv(a) * WEIGHTS),
    "det": lambda a: la.det(a) ** 2,
    "slogdet": lambda a: la.slogdet(a)[0] * la.slogdet(a)[1],
    "cholesky": lambda a: np.sum(la.cholesky(a) * WEIGHTS),
    "eigh": lambda a: np.sum(la.eigh(a)[1] ** 2 * WEIGHTS * la.eigh(a)[0]),
}


def differences(f, a, step=1e-5):
    units = np.eye(a.size).reshape(-1, *a.shape)
    rows = np.array([(f(a + step * u) - f(a - step * u)) / (2 * step) for u in units])
    return np.moveaxis(rows, 0, -1).reshape(rows.shape[1:] + a.shape)


@both
@pytest.mark.parametrize("name", LOSSES)
def test_derivatives_agree_with_differences_in_both_modes(name, n):
    loss, a, v = LOSSES[name], positive(3, 3) + 0.1 * COUNTING, random(3, 3)
    f = sg.trace(loss, a=(n, n))

    def derivatives(a, v):
        return f.grad()(a), f.jvp()(a, v), f.hessian()(a), f.grad().jvp()(a, v)

    every = sg.trace(derivatives, a=(n, n), v=(n, n))
    gradient, tangent, hessian, product = every(a, v)
    assert_allclose(gradient, differences(loss, a), rtol=1e-6, atol=1e-8)
    assert_allclose(tangent, np.sum(gradient * v), rtol=1e-11)
    assert_allclose(hessian, differences(lambda a: every(a, v)[0], a), rtol=1e-6, atol=1e-7)
    assert_allclose(product, np.tensordot(hessian, v), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(("n", "size"), [(1, 1), (3, 3), (4, 4), ("n", 1), ("n", 3), ("n", 4)])
def test_det_has_exact_derivatives_at_every_rank(n, size):
    f = sg.trace(la.det, a=(n, n))
    every = sg.trace(
        lambda a: (f.grad()(a), f.hessian()(a), f.hessian().jvp()(a, a.T + 1)), a=(n, n)
    )
    entries = sp.Matrix(size, size, sp.symbols(f"a:{size * size}"))
    gradient = [entries.det("berkowitz").expand().diff(x) for x in entries]
    hessian = [[d.diff(x) for x in entries] for d in gradient]
    direction = entries.T + sp.ones(size)
    third = [
        [sum(d.diff(x) * v for x, v in zip(entries, direction) if d.has(x)) for d in r]
        for r in hessian
    ]
    exact = sp.lambdify(list(entries), [gradient, hessian, third])
    for rank in range(size + 1):
        a = np.round(3 * random(size, rank)) @ np.round(2 * random(rank, size))
        for found, expected in zip(every(a), exact(*a.ravel())):
            tolerance = 1e-11 if n == "n" else 0
            assert_allclose(found.ravel(), np.ravel(expected), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("loss", "x", "value", "gradient"),
    [
        (
            lambda x: la.det(x) + 100,
            [[1, 2, 4], [2, 1, 3], [4, 5, 11]],
            100,
            [[-4, -10, 6], [-2, -5, 3], [2, 5, -3]],
        ),
        (lambda x: la.det(x), [[0]], 0, [[1]]),
        (
            lambda x: np.sum(la.cholesky(x @ x.T + np.eye(2)) * np.array([[1.0, 2], [3, 4]])),
            [[1, 2], [-0.5, 3]],
            18.314295827189685,
            [[0.9492845727361355, 0.3709372896446781], [-1.258264055965164, 4.494320624135798]],
        ),
        (
            lambda x: np.sum(la.cholesky(x) * np.array([[1.0, 2], [3, 4]])),
            [[9, np.nan], [1.5, 5]],
            13.217797887081348,
            [[0.10882397043006242, 0], [0.6941123548392509, 0.9176629354822471]],
        ),
    ],
    ids=["singular-det", "zero-det", "gram-matrix", "upper-triangle"],
)
def test_gradients_that_other_tools_get_wrong(loss, x, value, gradient, named):
    f = sg.trace(loss, x=("n", "n") if named else np.shape(x))
    found = f.value_and_grad()(x)
    assert_allclose(found[0], value, rtol=1e-12)
    assert_allclose(found[1], gradient, rtol=1e-12)


@both
def test_det_keeps_its_digits_when_ill_conditioned(n):
    a = 1e7 * np.pi + np.eye(3)
    with mpmath.workdps(60):
        exact = float(mpmath.det(mpmath.matrix(a.tolist())))
    assert_allclose(sg.trace(la.det, a=(n, n))(a), exact, rtol=1e-7)


def test_cofactors_do_not_overflow_on_the_way():
    scales = np.array([1e200, 1e200, 0, 1e-200, 1e-200, 2])
    expected = np.diag([0, 0, 2.0, 0, 0, 0])
    assert_allclose(sg.trace(la.det, a=(6, 6)).grad()(np.diag(scales)), expected, rtol=1e-14)


@both
def test_a_singular_matrix_is_nan_and_spares_the_rest_of_the_batch(n):
    good = positive(3, 3) * np.array([1e-30, 1, 1e30])
    a = np.array([good, COUNTING, np.zeros((3, 3)), np.diag([1.0, 1, 0]), np.diag([0.0, 1, 1])])
    total = sg.trace(lambda a: np.sum(la.inv(a)), a=("k", n, n))
    logarithm = sg.trace(lambda a: np.sum(la.slogdet(a)[1]), a=("k", n, n))

    def everything(a):
        spoiled = la.inv(a), la.solve(a, 0 * a), total.grad()(a), logarithm.grad()(a)
        return spoiled, tuple(la.slogdet(a))

    spoiled, (sign, magnitude) = sg.trace(everything, a=("k", n, n))(a)
    for result in spoiled:
        assert np.isfinite(result[0]).all() and np.isnan(result[1:]).all()
    assert_array_equal(sign, [1, 0, 0, 0, 0])
    assert_allclose(magnitude, [la.slogdet(good)[1], *[-np.inf] * 4])


@both
def test_an_indefinite_matrix_has_a_nan_factor(n):
    a = np.array([positive(3, 3), np.diag([1.0, 1, -1]), np.diag([1.0, 1, 0]), -np.eye(3)])
    f = sg.trace(la.cholesky, a=("k", n, n))
    factor, gradient = f.vjp(value=True)(a, np.ones(a.shape))
    assert_allclose(factor[0], la.cholesky(a[0]))
    for result in factor, gradient:
        assert_array_equal(result[1:], np.broadcast_to(np.where(np.tri(3), np.nan, 0), (3, 3, 3)))


@both
def test_an_untaken_branch_hides_a_singular_matrix(n):
    def loss(a):
        inside = np.sum(la.inv(a) + la.cholesky(a), axis=(1, 2)) + la.slogdet(a)[1]
        return np.sum(np.where(a[:, 0, 0] > 0, inside, a[:, 1, 1]))

    a = np.array([positive(3, 3), np.zeros((3, 3))])
    gradient = sg.trace(loss, a=("k", n, n)).grad()(a)
    assert_allclose(gradient[0], differences(loss, a[:1])[0], rtol=1e-6, atol=1e-8)
    assert_array_equal(gradient[1], np.diag([0, 1, 0]))


def test_tied_eigenvalues_spoil_only_the_slopes_of_their_own_vectors():
    q = la.qr(random(3, 3))[0]
    a = q @ np.diag([1.0, 1.0, 5.0]) @ q.T
    losses = [
        lambda a: np.sum(la.eigh(a)[0] ** 2),
        lambda a: np.sum(la.eigh(a)[1][:, -1]) ** 2,
        lambda a: np.sum(la.eigh(a)[1][:, 0]) ** 2,
    ]
    f = sg.trace(lambda a: tuple(sg.trace(x, a=(3, 3)).grad()(a) for x in losses), a=(3, 3))
    *smooth, tied = f(a)
    for gradient, loss in zip(smooth, losses):
        assert_allclose(gradient, differences(loss, a), rtol=1e-6, atol=1e-8)
    assert np.isnan(tied[np.tril_indices(3)]).all()
    tangent = sg.trace(lambda a: la.eigh(a)[1], a=(3, 3)).jvp()(a, COUNTING)
    assert np.isnan(tangent[:, :2]).all() and np.isfinite(tangent[:, 2]).all()


def test_eigh_of_a_nan_is_nan_for_that_matrix():
    a = np.array([np.diag([2.0, 1]), np.diag([np.nan, 1]), [[2, np.nan], [0, 1]]])
    values = sg.trace(la.eigvalsh, a=("k", 2, 2))(a)
    assert_array_equal(values, [[1, 2], [np.nan] * 2, [1, 2]])


def test_matrix_power_keeps_integers():
    a, values = sg.array("a", (2, 2), int), np.array([[1, 1], [1, 0]])
    f = sg.function([a], tuple(la.matrix_power(a, k) for k in (0, 1, 6, 89)))
    for found, k in zip(f(values), (0, 1, 6, 89)):
        assert_array_equal(found, la.matrix_power(values, k), strict=True)


def test_a_matrix_is_factorised_once():
    f = sg.trace(lambda a, y: y @ la.solve(a, y) + la.slogdet(a)[1], a=("n", "n"), y="n")
    outputs = f.value_and_grad().batch("y")._definition.program.outputs
    [site] = [n.attr for n in g.walk(outputs) if n.op is Op.CALL and n.attr.name == "lu"]
    assert site.rank == 0


def test_small_fixed_matrices_need_no_call():
    a = g.variable(0, g.REAL, (g.size("k"), 4, 4))
    roots = [inv(a), det(a), cholesky(a), *slogdet(a)]
    assert not any(node.op is Op.CALL for node in g.walk(unroll_routines(roots)))


def test_the_derivative_of_a_small_inverse_reads_as_algebra():
    A = sp.MatrixSymbol("A", 2, 2)
    found = sg.function([A], sp.Trace(A**-1)).grad().to_sympy()
    assert not found.has(sp.Piecewise)
    assert sp.simplify(found + (A.as_explicit() ** -2).T).is_zero_matrix


def test_routines_survive_pickling():
    f = sg.trace(lambda a: la.det(a) + np.sum(la.cholesky(a) + la.eigh(a)[0]), a=("n", "n")).grad()
    assert_array_equal(pickle.loads(pickle.dumps(f))(positive(5, 5)), f(positive(5, 5)))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda a: la.det(a), r"det of a of shape \(2, 3\)"),
        (lambda a: la.inv(a[0]), "square matrices"),
        (lambda a: la.solve(a[:, :2], a[0]), "2 and 3 must be equal"),
        (lambda a: la.solve(a[:, :2], 1.0), "a vector or a matrix"),
        (lambda a: la.matrix_power(a[:, :2], 0.5), "fixed integer"),
        (lambda a: la.eigh(a[:, :2], "X"), "UPLO"),
    ],
)
def test_bad_operands_are_named(use, message):
    with pytest.raises(sg.Error, match=message):
        use(sg.array("a", (2, 3)))


def test_each_routine_does_what_numpy_does():
    a, b = positive(5, 5), random(2, 5)
    factors = Factorise().evaluate((), [a])
    gaps = np.where(np.triu(a) == 0, 0, np.where(np.tril(a) == 0, np.nan, 1))
    for routine, operands, results in [
        (Solve(False), [a, *factors, b], [la.solve(a, b.T).T]),
        (Solve(True), [a, *factors, b], [la.solve(a.T, b.T).T]),
        (Determinant(), [a, la.det(a)], [la.det(a)]),
        (Slogdet(), [a, *la.slogdet(a)], la.slogdet(a)),
        (Cholesky(), [a], [la.cholesky(a)]),
        (Eigh(), [a], la.eigh(a)),
        (OverGaps(), [np.triu(a), np.tril(a)], [gaps]),
        (Cofactors(0), [a], [la.det(a) * la.inv(a).T]),
    ]:
        for ours, expected in zip(routine.evaluate((), operands), results):
            assert_allclose(ours, expected, rtol=1e-11)


def test_a_small_determinant_close_to_rank_two_is_as_good_as_numpys():
    rng = np.random.default_rng(0)
    a = rng.normal(size=(4, 2)) @ rng.normal(size=(2, 4)) + 1e-9 * rng.normal(size=(4, 4))
    exact = float(sp.Matrix(4, 4, list(map(sp.Rational, a.flat))).det())
    assert sg.trace(np.linalg.det, a=(4, 4))(a) == pytest.approx(exact, rel=1e-5, abs=0)
