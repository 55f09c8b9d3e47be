"""Every row of the table, against the library itself and against its finite differences."""

import pickle

import numpy as np
import pytest
import scipy.linalg as la
import sympy as sp
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad import graph as g
from symgrad.backends.interpreter import evaluate
from symgrad.derive.forward import pushforward
from symgrad.derive.reverse import pullback
from tests.routines.factorisations import ROWS, arguments, shapes

SIZES = {"n": 3, "m": 4, "k": 2}
STEP = 1e-6


def slope(function, point, directions):
    moved = ([a + h * d for a, d in zip(point, directions)] for h in (STEP, -STEP))
    return np.subtract(*map(function, moved)) / (2 * STEP)


def joined(parts):
    return np.concatenate([np.ravel(part) for part in parts])


@pytest.mark.parametrize("name", ROWS)
def test_the_value_is_the_librarys_and_both_modes_agree_with_differences(name):
    code, rng = ROWS[name], np.random.default_rng(0)
    program = sg.trace(code, **shapes(code, SIZES))._definition.program
    point, [output], inputs = arguments(code, SIZES), program.outputs, program.inputs
    directions = [rng.normal(size=a.shape) for a in point]
    tangents = [g.placeholder(g.REAL, a.shape) for a in inputs]

    def values(roots, at=point):
        return joined(evaluate(roots, dict(zip([*inputs, *tangents], [*at, *directions])), SIZES))

    assert_allclose(values([output]), np.ravel(code(*point)), 1e-10, 1e-12)
    expected = slope(lambda at: np.ravel(code(*at)), point, directions)
    gradient = pullback([np.sin(sg.asarray(output))._node], [g.build(output.shape, g.ONE)], inputs)
    along = np.cos(values([output])) @ expected
    assert values(gradient) @ joined(directions) == pytest.approx(along, 1e-6, 1e-6)
    expected = slope(lambda at: values(gradient, at), point, directions)
    curvature = values(pushforward(gradient, inputs, tangents))
    assert_allclose(curvature, expected, 1e-5, 1e-6 * np.abs(expected).max())


def test_a_kernel_gives_the_same_and_survives_a_pickle():
    def code(S, B, x):
        q, r = np.linalg.qr(S[:3, :2])
        solved = la.solve_banded((1, 2), B, la.lu_solve(la.lu_factor(S), x))
        return np.sum(q @ r[:, ::-1]) + la.expm(S)[0] @ solved + np.linalg.norm(S, 2)

    f = pickle.loads(pickle.dumps(sg.trace(code, **shapes(code, {})).value_and_grad()))
    point = arguments(code, {"n": 5})
    directions = [np.cos(a) for a in point]
    value, gradient = f(*point)
    assert value == pytest.approx(code(*point), 1e-12)
    along = slope(lambda at: code(*at), point, directions)
    assert joined(gradient) @ joined(directions) == pytest.approx(along, 1e-6)


@pytest.mark.parametrize(
    ("code", "a"),
    [
        (la.logm, [[1.0, 0], [0, -1]]),
        (la.logm, [[1.0, 0], [0, 0]]),
        (la.sqrtm, [[1.0, 0], [0, -1]]),
        (la.expm, [[1.0, 0], [0, np.inf]]),
        (la.svdvals, [[1.0, 0], [0, np.nan]]),
        (lambda a: la.solve_banded((0, 1), a, np.ones(2)), [[1.0, 1], [0, 1]]),
        (lambda a: la.solve_continuous_lyapunov(a, a), [[1.0, 0], [0, -1]]),
    ],
)
def test_what_has_no_real_result_is_nan(code, a):
    program = sg.trace(lambda a: code(a), a=(2, "n"))._definition.program
    assert np.isnan(evaluate(program.outputs, {program.inputs[0]: a})[0]).all()


def test_the_code_can_catch_what_scipy_raises():
    def guarded(x):
        try:
            factor, _ = la.cho_factor(np.diag(x))
        except la.LinAlgError:
            return 7 * x[0]
        return np.trace(factor)

    gradient = sg.grad(guarded)
    assert gradient(np.array([4.0, 1])).tolist() == [0.25, 0.5]
    assert gradient(np.array([4.0, -1])).tolist() == [7, 0]


def test_sympys_functions_of_a_matrix_are_shown_by_name_and_refuse_export():
    A, a = sp.MatrixSymbol("A", 2, 2), np.array([[2.0, 1], [0, 2]])
    f = sg.function([A], (sp.exp(A), sp.log(A), sp.sqrt(A)))
    assert_allclose(f(a), [la.expm(a), la.logm(a), la.sqrtm(a)], 1e-14)
    assert "expm(A)" in str(f.formula())
    with pytest.raises(sg.UnsupportedError, match=r"scipy\.linalg\.expm"):
        sg.function([A], sp.exp(A)).source()


def growth(p):
    """Of a population with three classes that no longer breed, which make it defective."""
    leslie = np.diag([0.8, p[2], 0.6, 0.5, 0.4], -1)
    leslie[0, 1:3] = p[:2]
    values, vectors = np.linalg.eig(leslie)
    k = np.argmax(values.real)
    return values[k].real + vectors[1, k].real / vectors[:, k].real.sum()


def test_a_simple_eigenvalue_has_its_derivative_beside_defective_ones():
    p = np.array([1.2, 1.5, 0.7])
    expected = [slope(lambda at: growth(*at), [p], [e]) for e in np.eye(3)]
    program = sg.trace(growth, p=3).grad()._definition.program
    assert_allclose(evaluate(program.outputs, {program.inputs[0]: p})[0], expected, 1e-7)


@pytest.mark.parametrize("a", [np.eye(3), np.eye(3) + np.eye(3, k=1), la.companion([1, -3, 3, -1])])
def test_tied_eigenvalues_give_the_right_slope_or_nan(a):
    program = (
        sg.trace(lambda a: np.sum(la.eigvals(a) ** 2).real, a=(3, 3)).grad()._definition.program
    )
    [found] = evaluate(program.outputs, {program.inputs[0]: a})
    assert np.allclose(found, 2 * a.T, 1e-9) or (np.isnan(found).any() and a[0, 1])


def test_a_real_spectrum_is_real_as_in_numpy():
    total = sg.jit(lambda a: np.sum(np.linalg.eigvals(a)))
    for a in np.array([[[1.0, 2], [3, 4]], [[1, -2], [3, 4]]]):
        assert_allclose(total(a), np.sum(np.linalg.eigvals(a)), strict=True)


WEIGHTS = np.array([[1.0, 2.0], [-0.5, 3.0]])


@pytest.mark.parametrize(
    ("code", "x", "expected"),
    [
        (lambda x: np.sum(WEIGHTS * la.expm(x)), np.zeros((2, 2)), WEIGHTS),
        (lambda x: np.sum(WEIGHTS * la.expm(x)), 0.75 * np.eye(2), np.exp(0.75) * WEIGHTS),
        (lambda x: 1e200 * np.sum(WEIGHTS * la.expm(x)), np.zeros((2, 2)), 1e200 * WEIGHTS),
        # A chain at its equilibrium, x[0]/(x[0] + x[1]).
        (
            lambda x: la.expm(900 * np.array([[-x[0], x[0]], [x[1], -x[1]]]))[0, 1],
            np.array([3, 1.25]),
            np.array([1.25, -3]) / 4.25**2,
        ),
        # This is x[0]/(x @ x).
        (
            lambda x: np.linalg.pinv(np.outer([1, 0], x))[0, 0],
            np.array([3.0, 4]),
            [7 / 625, -24 / 625],
        ),
        (lambda x: np.linalg.svd(1e-170 * x)[0][1, 0], np.diag([2.0, 1]), [[0, 1 / 3], [2 / 3, 0]]),
    ],
)
def test_zeros_long_times_low_ranks_and_tiny_scales_have_their_gradients(code, x, expected):
    program = sg.trace(code, x=x.shape).grad()._definition.program
    assert_allclose(evaluate(program.outputs, {program.inputs[0]: x})[0], expected, 1e-9)
