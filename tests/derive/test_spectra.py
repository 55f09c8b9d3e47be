"""At a tie and near it, a derivative is right. If the formula is not recognised, it may be NaN."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad.backends.interpreter import run
from tests.derive import spectra
from tests.derive.spectra import W, eigh, eigvalsh, svd

RNG = np.random.default_rng(0)
DIRECTION, TURN = RNG.normal(size=(3, 3)), np.linalg.qr(RNG.normal(size=(3, 3)))[0]
TIED = np.diag([2.0, 2, 5])
POINTS = [TIED, *(TURN @ np.diag([2, 2 + gap, 5]) @ TURN.T for gap in (1e-11, 1e-5, 0.5))]


def interpreted(f):
    return lambda *given: run(f._definition.program, given)[0]


def slope(function, a, h=2e-3):
    step = lambda k: function(a + k * h * DIRECTION) - function(a - k * h * DIRECTION)
    return (8 * step(1) - step(2)) / (12 * h)


@pytest.mark.parametrize("code", spectra.FOUND + spectra.OTHERS, ids=lambda code: code.__name__)
def test_first_and_second_derivatives_agree_with_differences(code):
    f = sg.trace(code, a=(3, 3))
    gradient, product = interpreted(f.grad()), interpreted(f.hvp())
    for a in POINTS:
        pairs = [(np.vdot(gradient(a), DIRECTION), slope(code, a))]
        if a is POINTS[0] or a is POINTS[2]:
            pairs.append((product(a, DIRECTION), slope(gradient, a)))
        for found, expected in pairs:
            if code in spectra.FOUND or a is POINTS[-1] or not np.isnan(found).any():
                assert_allclose(found, expected, 1e-7, 1e-7 * (1 + np.abs(expected).max()))


@pytest.mark.parametrize(("code", "a"), [(spectra.root, TIED), (spectra.stretches, POINTS[-1])])
def test_third_derivatives_agree_with_differences(code, a):
    f = sg.trace(lambda t: code(a + t * DIRECTION), t=())
    second = interpreted(f.grad().grad())
    expected = (second(1e-4) - second(-1e-4)) / 2e-4
    assert interpreted(f.grad().grad().grad())(0.0) == pytest.approx(expected, 1e-6)


def test_a_batch_of_any_size_is_compiled_with_its_ties():
    def roots(a):
        w, v = eigh(a)
        return np.sum(W * ((v * np.sqrt(w)[:, None]) @ v.mT))

    gradient = sg.trace(roots, a=("k", "n", "n")).grad()(POINTS)
    expected = [slope(spectra.root, a) for a in POINTS]
    assert_allclose(np.sum(gradient * DIRECTION, (1, 2)), expected, 1e-9)


def test_a_small_strain_keeps_its_digits():
    def stretch(a):
        w, v = eigh(a)
        return np.sum(W * ((v * (np.sqrt(1 + w) - 1)) @ v.T))

    gradient = interpreted(sg.trace(stretch, a=(3, 3)).grad())(1e-14 * POINTS[-1])
    assert_allclose(gradient, (np.tril(W) + np.triu(W, 1).T) / 2, 1e-12)


@pytest.mark.parametrize(
    "code",
    [
        lambda a: np.sum(W * (eigh(a)[1][:, :1] @ eigh(a)[1][:, :1].T)),
        lambda a: svd(a)[0][0, 1] ** 2,
        lambda a: svd(np.vstack([a[2:], a[2:], a[2:]]))[2][2, 0] ** 2,
        lambda a: sg.trace(lambda a: eigvalsh(a)[0], a=(3, 3)).grad()(a)[0, 0],
    ],
)
def test_what_a_tie_leaves_undefined_is_nan(code):
    assert np.isnan(interpreted(sg.trace(code, a=(3, 3)).grad())(POINTS[1])).any()


def test_a_singular_value_of_zero_is_harmless_or_nan():
    flat = np.diag([2.0, 1, 0])
    tall = lambda a: svd(np.vstack([a, a]), full_matrices=False)
    gradient = lambda code: interpreted(sg.trace(code, a=(3, 3)).grad())(flat)
    assert np.vdot(gradient(spectra.kabsch), DIRECTION) == pytest.approx(
        slope(spectra.kabsch, flat)
    )
    assert_allclose(gradient(lambda a: np.sum(tall(a)[1] ** 2)), 4 * flat, atol=1e-14)
    assert np.isnan(gradient(lambda a: np.sum((tall(a)[0] * tall(a)[1]) @ tall(a)[2]))).any()


def along(code, start, direction):
    """The first two derivatives on a line, at its start."""
    f = sg.trace(lambda t: code(start + t * direction), t=())
    return interpreted(f.grad())(0.0), interpreted(f.hessian())(0.0)


@pytest.mark.parametrize("code", spectra.HERMITIAN, ids=lambda code: code.__name__)
def test_a_complex_matrix_has_its_derivatives_at_a_tie(code):
    rng, h = np.random.default_rng(1), 2e-4
    turn, e = rng.normal(size=(2, 5, 5)) + 1j * rng.normal(size=(2, 5, 5))
    turn, e = np.linalg.qr(turn)[0], (e + e.T.conj()) / 4
    a = turn * [0, 1, 1, 2, 3] @ turn.T.conj()
    before, here, after = (code(a + t * e) for t in (-h, 0, h))
    expected = (after - before) / (2 * h), (after + before - 2 * here) / h**2
    assert_allclose(along(code, a, e), expected, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (lambda a: (eigvalsh(a)[1] - eigvalsh(a)[0]) ** 2, (0, 10)),
        # The mean of (3 - sqrt(5))/2 on one side and (3 + sqrt(5))/2 on the other, times 2.
        (lambda a: eigvalsh(a)[0] ** 2, (0, 3)),
        (lambda a: eigh(a)[1][3, 4] ** 2, (0, 2)),
        (lambda a: eigvalsh(a)[0], (0.5, np.nan)),
        (lambda a: np.sum(np.exp(eigvalsh(a)[:1])), (0.5, np.nan)),
        (lambda a: np.prod(eigvalsh(a)), (0, np.nan)),
        (lambda a: np.sum(eigh(a + 0j)[1][:2].real ** 2 * np.arange(5)), (np.nan, np.nan)),
    ],
)
def test_a_tie_in_a_large_matrix_shares_its_slope_and_has_no_false_curvature(code, expected):
    e = np.eye(5, k=1) + np.eye(5, k=-1) + np.diag([1, 0, 0, 0, 0])
    assert_allclose(along(code, np.diag([0.0, 0, 1, 2, 3]), e), expected, atol=1e-13)


def test_the_small_values_of_a_graded_matrix_are_not_tied():
    gradient = interpreted(sg.trace(lambda a: eigvalsh(a)[0], a=(3, 3)).grad())
    assert_allclose(gradient(np.diag([1e-20, 2e-20, 1])), np.diag([1, 0, 0]))
