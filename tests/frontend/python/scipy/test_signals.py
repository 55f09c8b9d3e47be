"""Filters, interpolators, distances, polynomials and histograms, against the libraries' own."""

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, Polynomial, chebyshev, polynomial
from scipy import interpolate as si
from scipy import ndimage as ni
from scipy import signal, spatial, stats
from scipy.spatial import distance

import symgrad as sg
from symgrad.backends import interpreter
from tests.frontend.python.scipy.compare import assert_agrees

_rng = np.random.default_rng(1)
#: By the name of a parameter. `k` are knots, `t` points around them, and `P` points in the plane.
VALUES = {
    "a": 0.8,
    "u": [0.9, -0.4, 0.2],
    "x": _rng.normal(size=12),
    "k": [0.0, 0.7, 1.5, 2.1, 3.4, 4.0],
    "y": [1.0, 1.4, 0.3, -0.6, -0.5, 2.0],
    "t": [[-0.6, 0.2, 1.3], [2.5, 3.9, 4.4]],
    "A": _rng.normal(size=(6, 5)),
    "W": _rng.normal(size=(2, 3)),
    "P": [[-7.3, -0.4, 0.3, 2.6, 4.9, 5.2, 21.1], [1.2, 0.7, 3.8, 2.1, -0.2, 4.3, -30.6]],
}
K, Y, A = (np.array(VALUES[name]) for name in "kyA")
SOS = signal.butter(3, 0.3, output="sos")
SPLINE, LINE = si.CubicSpline(K, A), si.interp1d(K, Y, "quadratic", fill_value="extrapolate")
BASIS, SMOOTH = si.make_interp_spline(K, Y), si.UnivariateSpline(K, Y, s=0, ext="const")
GRID = si.RegularGridInterpolator((K, K[:5]), A, bounds_error=False, fill_value=None)
BOUNDARIES = "reflect constant nearest mirror wrap".split()  # noqa: SIM905
ENDS = ["not-a-knot", "natural", ((2, 0.5), "clamped")]

CASES = {
    "lfilter": lambda u, x: (signal.lfilter(u[:2], u + 0.5, x), signal.lfilter(u, 2, x)),
    "lfilter zi": lambda u, A, W: signal.lfilter([1, 2], u, A[:, :3], 0, W),
    "lfiltic": lambda u, y: (signal.lfiltic(u, y[:2], y, u[:1]), signal.lfilter_zi(y[:2], u)),
    "filtfilt": lambda u, x: (signal.filtfilt(u[1:], u, x), signal.sosfiltfilt(SOS, x, padlen=4)),
    "sosfilt": lambda x, W: signal.sosfilt(SOS, x, zi=W[:, :2]),
    "convolve": lambda A, W: [signal.convolve(W, A, m) for m in ("full", "same", "valid")],
    "correlate": lambda x, y: [signal.correlate(x, y, m) for m in ("full", "same", "valid")],
    "convolve2d": lambda A, W: (
        signal.convolve2d(A, W, "same", "symm"),
        signal.convolve2d(W, A, "valid"),
    ),
    "correlate2d": lambda A, W, a: (
        signal.correlate2d(A, W, "same", "wrap"),
        signal.correlate2d(A, W, fillvalue=a),
    ),
    "savgol": lambda x: (signal.savgol_filter(x, 5, 2, 1, 0.5), signal.detrend(x)),
    "ndimage": lambda A, W, a: [ni.correlate(A, W, None, m, a, (0, -1)) for m in BOUNDARIES],
    "ndimage convolve": lambda A, W, x: (ni.convolve(A, W, origin=-1), ni.convolve1d(A, x, 0)),
    "gaussian": lambda A, a: ni.gaussian_filter(A, [a, 2], [1, 2], radius=[3, 7]),
    "gaussians": lambda A: (ni.gaussian_laplace(A, 0.5), ni.gaussian_gradient_magnitude(A, 0.5)),
    "stencils": lambda A: (
        ni.uniform_filter(A, (2, 3)),
        ni.sobel(A, 0),
        ni.prewitt(A),
        ni.laplace(A),
    ),
    **{
        f"map {mode}": lambda A, P, mode=mode: (
            [ni.map_coordinates(A, P, None, n, mode, 0.5) for n in (0, 1)]
            + [ni.map_coordinates(np.tile(A[0], 4), P[:1], None, n, mode, 0.5) for n in (2, 3)]
        )
        for mode in [*BOUNDARIES, "grid-wrap", "grid-constant"]
    },
    "shift": lambda u, W: (ni.shift(A, u[:2]), ni.affine_transform(A, W, order=1)),
    "rotate": lambda a: ni.rotate(A, 20 * a, reshape=False, order=1),
    "CubicSpline": lambda k, y, t: [si.CubicSpline(k, y, bc_type=ends)(t) for ends in ENDS],
    "short spline": lambda y, t: [si.CubicSpline(K[:n], y[:n])(t) for n in (2, 3)],
    "periodic": lambda k, y, t: si.CubicSpline(k, y[[0, 1, 2, 3, 4, 0]], 0, "periodic")(t),
    "spline axis": lambda A, t: si.CubicSpline(K, A.T, 1, extrapolate=False)(t, 1),
    "spline calculus": lambda y, a: (
        (s := si.CubicSpline(K, y)).integrate(a, 3),
        s.derivative(2)(a),
    ),
    "pchip": lambda k, y, t: (si.PchipInterpolator(k, y)(t), si.CubicHermiteSpline(k, y, k)(t)),
    "akima": lambda k, y, t: (
        si.Akima1DInterpolator(k, y)(t),
        si.Akima1DInterpolator(K, A.T * y, 1, method="makima", extrapolate=True)(t, 1),
        si.Akima1DInterpolator(K[::5], y[:2])(t),
    ),
    "no smoothing": lambda y, t: si.UnivariateSpline(K, y, k=2, s=0, ext=3)(t),
    "BSpline": lambda k, y, t: ((s := si.make_interp_spline(k, y))(t, 1), s.integrate(0.5, 5)),
    "natural BSpline": lambda y, t: si.make_interp_spline(K, y, bc_type="natural")(t),
    "splrep": lambda y, t: (
        si.splev(t, si.splrep(K, y, k=2)),
        si.InterpolatedUnivariateSpline(K, y).derivative()(t),
    ),
    "splev": lambda y, t: si.splev(t, (BASIS.t, y, 3), 0, 1),
    "interp1d": lambda k, y, t: [
        si.interp1d(k[::-1], y, kind, fill_value="extrapolate")(t)
        for kind in ("linear", "nearest", "previous", "next", "zero", "quadratic", "cubic")
    ],
    "interp1d fill": lambda A, t, a: si.interp1d(
        K, A, axis=0, bounds_error=False, fill_value=(a, 0)
    )(t),
    "grid": lambda k, A, t: (
        si.RegularGridInterpolator((k, -k[:5]), A, bounds_error=False)((t[0], -t[1])),
        si.interpn((K, K[:5]), A, [1, 2], "nearest"),
    ),
    "made outside": lambda t: (SPLINE(t, 1), LINE(t), BASIS(t), SMOOTH(t), GRID(t.T)),
    "cdist": lambda A, W: [
        distance.cdist(A[:, :3], W, metric)
        for metric in ("euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "canberra")
    ],
    "pdist": lambda A: [
        distance.pdist(A[:, :3], metric)
        for metric in ("seuclidean", "mahalanobis", "correlation", "braycurtis", np.dot)
    ],
    "zero distance": lambda A, a: (
        distance.cdist(A, A),
        distance.cdist(A, A, "minkowski", p=a + 1),
    ),
    "weights": lambda A, x: (
        distance.pdist(A, w=x[:5] ** 2),
        distance.cosine(A[0], A[1], x[:5] ** 2),
    ),
    "squareform": lambda y, A: (distance.squareform(y), distance.squareform(A[:5], checks=False)),
    "distance_matrix": lambda W: spatial.distance_matrix(W, A[:, :3], 1),
    "series": lambda u, t: (polynomial.polyval(t, u), chebyshev.chebval(t, chebyshev.chebder(u))),
    "classes": lambda u, t: ((Polynomial(u) ** 2).integ()(t), Chebyshev(u, [0, 4]).deriv()(t)),
    "poly1d": lambda u, t: (np.poly1d(u).deriv()(t), np.polyint(np.polymul(u, u), 2, [1, 2])),
    "polyfit": lambda k, y: (*np.polyfit(k, y, 2, w=k + 1, cov=True), polynomial.polyfit(k, A, 2)),
    "fit": lambda y, t: Polynomial.fit(K, y, 2)(t),
    "histogram": lambda x, y: np.histogram(x[:6], 3, weights=y, density=True),
    "bins": lambda x, t: (
        np.histogram(np.append(t, 4), K, weights=x[:7])[0],
        np.digitize(t, K[::-1]),
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore:`(distance_matrix|minkowski_distance.*)` is deprecated")
def test_a_function_agrees_with_its_library(name):
    code = CASES[name].__code__
    names = [own for own in code.co_varnames[: code.co_argcount] if own in VALUES]
    assert_agrees(CASES[name], *map(VALUES.get, names))


def test_what_needs_this_calls_numbers_is_read_again_when_they_change():
    def code(p):
        values, first, inverse, counts = np.unique(p[[0, 1, 0, 2]], True, True, True)
        return np.sum(ni.gaussian_filter1d(Y, p[0]) ** 2) + values[inverse[0]] * (counts @ first)

    both = sg.value_and_grad(code)
    for p in np.array([[0.5, 1.0, 0.2], [1.3, 0.1, 0.2]]):
        slopes = [(code(p + h) - code(p - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
        np.testing.assert_allclose(np.hstack(both(p)), [code(p), *slopes], rtol=1e-6, atol=1e-8)


def test_a_coefficient_that_is_zero_keeps_its_slope():
    code = lambda c: (Polynomial(c) * Polynomial([1, 1]))(2) + np.poly1d(c[::-1])(2)
    assert sg.grad(code)(np.array([1.0, 0, 0])).tolist() == [4, 8, 16]


def test_an_option_that_is_not_compiled_runs_on_data_and_is_refused_for_a_derivative():
    code = lambda w, X: w * distance.pdist(X, "hamming").sum()
    assert sg.grad(code)(2.0, A) == code(1, A)
    with pytest.raises(sg.UnsupportedError, match="hamming"):
        sg.grad(code, 1)(2.0, A)


def test_a_point_outside_the_knots_raises_as_in_scipy():
    slope = sg.grad(lambda t: si.interp1d(K, Y)(t))
    assert slope(0.5) == pytest.approx(0.4 / 0.7)
    with pytest.raises(ValueError, match="range"):
        slope(4.5)


def test_a_spline_of_numbers_is_scipys_own_for_other_uses_and_after_the_call():
    kept = {}
    assert (
        sg.grad(lambda w, y: w * si.CubicSpline(K, y).roots()[1])(1.0, Y)
        == si.CubicSpline(K, Y).roots()[1]
    )

    def code(y):
        kept["spline"] = si.CubicSpline(K, y)
        return kept["spline"](0.7)

    np.testing.assert_allclose(sg.grad(code)(Y), np.eye(6)[1], atol=1e-15)
    assert type(kept["spline"]) is si.CubicSpline and kept["spline"](0.7) == Y[1]
    with pytest.raises(sg.UnsupportedError, match=r"\.roots"):
        sg.grad(lambda y: si.CubicSpline(K, y).roots()[1])(Y)


def test_sizes_may_be_names():
    def code(X, t):
        density = stats.multivariate_normal.logpdf(X, X[0], np.cov(X.T))
        return signal.lfilter([1], [1, 0.5], distance.pdist(X)), density, SPLINE(t)

    traced = sg.trace(code, X=("n", 2), t="m")._definition.program
    for got, expected in zip(
        interpreter.run(traced, (A[:, :2], K), {"n": 6, "m": 6}), code(A[:, :2], K)
    ):
        np.testing.assert_allclose(got, expected)


def test_data_on_an_edge_falls_in_numpys_bin():
    counts = sg.trace(lambda x: np.histogram(x, 30)[0], x="n")
    for start in range(9):
        x = np.arange(start, start + 31) / 10
        assert counts(x).tolist() == np.histogram(x, 30)[0].tolist()
