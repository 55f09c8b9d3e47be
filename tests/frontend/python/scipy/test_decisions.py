"""SciPy's functions that search, and those built on them, against their own values."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, linalg, optimize, signal, sparse
from scipy.sparse.linalg import expm_multiply, splu
from scipy.spatial.transform import Rotation, Slerp

import symgrad as sg
from symgrad import graph as g
from symgrad.backends import interpreter
from symgrad.derive.reverse import pullback
from symgrad.frontend.python.driver import read_call
from symgrad.frontend.python.inputs import Lessons
from tests.frontend.python.scipy.compare import flat

_rng = np.random.default_rng(0)
T, A, B = np.linspace(0, 9, 19), _rng.normal(size=(6, 4)), _rng.normal(size=6)
W = sparse.csc_array(np.where(np.eye(5, k=1) + np.eye(5, k=-2), _rng.normal(size=(5, 5)), 0))
START = np.array([2.1, 0.3])


def wave(p):
    return np.sin(p[0] * T) + p[1] * T


def peaks(p):
    at, own = signal.find_peaks(wave(p), height=1.5, distance=2, prominence=0.1, width=0.5)
    return wave(p)[at], *own.values(), signal.peak_widths(wave(p), at, 1.0, wlen=5)[0]


def bounded(p, **options):
    own = optimize.lsq_linear(A + p[1], p[0] * B, (-p[1], [np.inf, 0.2, 9, 9]), **options)
    return own.x, own.cost, own["fun"]


def factors(p):
    lu = splu(sparse.eye_array(5, format="csc") - p[0] * W + p[1] * W.T)
    return lu.U.diagonal(), lu.L.toarray(), lu.U.toarray(), lu.perm_r, lu.perm_c


def generator(p, unit=1):
    rates = np.exp(p[0] * A[:3, :3]) * unit + p[1]
    return rates - np.diag(rates.sum(0))


CASES = {
    "peaks": peaks,
    "exact half": lambda p: signal.peak_widths(p[0] * np.array([0, 1, 2, 1, 0]) + p[1], [2]),
    "assignment": lambda p: (cost := np.sin(p[0] * A))[optimize.linear_sum_assignment(cost)],
    "nnls": lambda p: optimize.nnls(A + p[1], p[0] * B),
    "lsq_linear": lambda p: bounded(p, tol=1e-14),
    "splu": factors,
    "null_space": lambda p: linalg.null_space(generator(p)),
    "complex null_space": lambda p: linalg.null_space(generator(p, 1 + 1j)).imag,
    "orth": lambda p: linalg.orth(generator(p)),
    "roots": lambda p: (
        interpolate.UnivariateSpline(T[:5], wave(p)[:5], k=4, s=0).derivative().roots()
    ),
    "expm_multiply": lambda p: (
        expm_multiply(p[0] * W, B[:5]),
        expm_multiply(W, A[:5] * p[0], 0.1, p[1], 3, False),
    ),
    "Slerp": lambda p: Slerp([0, 1, 3], Rotation.from_rotvec(p[0] * A[:3, :3]))(
        [0, p[1], 2]
    ).as_matrix(),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_read_at_one_point_agrees_with_scipy_at_another(name):
    if name == "Slerp" and not hasattr(Rotation, "shape"):
        pytest.skip("Rotation is compiled code in this SciPy")
    run, line = lambda p: flat(CASES[name](p)) * 1.0, np.array([1.0, 0.7])
    traced = read_call(run, [START], {}, [0], Lessons())
    is_fixed = name in ("roots", "exact half") or "null" in name  # Roundings decide these.
    [output], [node], at = traced.outputs, traced.wrt[0].nodes, START + 1e-4 * (not is_fixed)
    weights = np.linspace(1, 2, len(expected := run(at)))
    total = g.reduce("sum", g.axes(output.shape), g.element(output) * g.element(g.data(weights)))
    nodes = [output, *pullback([total], [g.ONE], [node]), traced.reading.failed]
    inputs = {x: traced.reading.values[x] for x in traced.reading.inputs} | {node: at}
    value, slope, failed = interpreter.evaluate(nodes, inputs)
    assert not failed and len(value)
    assert_allclose(value, expected, 1e-9, 1e-12, strict=True)
    ends = [run(at + h * line) for h in (1e-6, -1e-6)]
    ends = [own * np.sign(own @ expected) for own in ends]
    assert_allclose(slope @ line, weights @ (ends[0] - ends[1]) / 2e-6, 1e-6, 1e-7)


def test_a_kernel_holds_for_as_long_as_the_choice_does():
    code = lambda p: np.sum(wave(p)[signal.find_peaks(wave(p))[0]] ** 2)
    both = sg.value_and_grad(code)
    for p in START, START + 1e-4, START + 2e-4, START / 2, START:
        slopes = [(code(p + h) - code(p - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
        assert_allclose(np.hstack(both(p)), [code(p), *slopes], 1e-6)
    kept = pickle.loads(pickle.dumps(both.function(START)))
    assert_allclose(kept(START + 1e-4)[0], code(START + 1e-4))
    with pytest.raises(sg.ShapeError, match="another way"):
        kept(START / 2)


@pytest.mark.parametrize(
    ("code", "text"),
    [
        (lambda p: linalg.null_space(p[0] * A[:2]), "pinv"),
        (lambda p: bounded(p, max_iter=1), "bvls"),
        (lambda p: optimize.lsq_linear(A, p[0] * B).nit, "nit"),
        (lambda p: interpolate.UnivariateSpline(T, wave(p))(1.0), "s=0"),
        (lambda p: expm_multiply(p[0] * W, W), "dense B"),
        (lambda p: splu(sparse.eye(5) + 9 * p[0] * W, "NATURAL", 0.0).U.sum(), "diag_pivot_thresh"),
        (lambda p: p.view(np.int64).view(float), "no derivative"),
    ],
)
def test_what_is_left_is_refused_with_a_way_out(code, text):
    with pytest.raises(sg.DerivativeError, match=text):
        read_call(code, [START], {}, [0], Lessons())
