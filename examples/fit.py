"""Fits a peak on a sloping baseline, with an exact Jacobian that is derived and compiled."""

import argparse
import sys
import timeit
from pathlib import Path

import numpy as np
import sympy as sp
from data_file import DataFileError, read_columns
from scipy.linalg import norm
from scipy.ndimage import uniform_filter1d
from scipy.optimize import least_squares
from scipy.special import fdtrc

import symgrad as sg

# To fit another model, change these lines, `first_guesses` and `fit_peak`.
x, y = sp.symbols("x y")
parameters = height, centre, width, level, slope = sp.symbols("height centre width level slope")
model = height * sp.exp(-(((x - centre) / width) ** 2) / 2) + level + slope * (x - centre)

residuals = sg.function({"p": list(parameters), "x": x, "y": y}, model - y)
jacobian = residuals.jacobian("p")


class FitError(Exception):
    """There is no result that deserves to be printed."""


def own_data():
    xs = np.linspace(0, 10, 20_000)
    exact = residuals([3.0, 4.2, 0.6, 1.0, 0.1], xs, 0.0)
    return xs, exact + np.random.default_rng(0).normal(0, 0.1, xs.size)


def first_guesses(xs, ys, line):
    """Peaks of every width: where averages lie furthest from the line, and all along it."""
    rest = ys - line(xs)
    for count in 2 ** np.arange(int(np.log2(len(xs)))):
        smooth = uniform_filter1d(rest, count)
        along = range(0, len(xs), (count + 1) // 2) if len(xs) < 16 * count else []
        for top in {smooth.argmax(), smooth.argmin(), *along}:
            spread = (np.ptp(xs[max(top - count, 0) : top + count + 1]) or np.ptp(xs)) / 4
            # The model is linear in the other three parameters.
            u = (xs - xs[top]) / spread
            terms = np.column_stack([np.exp(-u * u / 2), np.ones_like(u), u])
            a, b, c = np.linalg.lstsq(terms, rest)[0]
            yield np.array([a, xs[top], spread, line(xs[top]) + b, line.deriv()(0) + c / spread])


def misfit(p, xs, ys):
    return norm(residuals(p, xs, ys), check_finite=False)


def column_norms(p, xs, ys):
    """The size of each parameter's effect. One that has none is left alone."""
    slopes = jacobian(p, xs, ys)
    if not np.isfinite(slopes).all():
        raise FitError("the model overflows in these units")
    return np.array([norm(column) or np.inf for column in slopes.T])


def minimise(guess, xs, ys):
    """SciPy's tolerances suit numbers near 1, so it sees steps and residuals in such units."""
    size = misfit(guess, xs, ys) or 1.0
    steps = size / column_norms(guess, xs, ys)
    found = least_squares(
        lambda z: residuals(guess + steps * z, xs, ys) / size,
        np.zeros(len(guess)),
        lambda z: jacobian(guess + steps * z, xs, ys) * (steps / size),
        ftol=1e-14,
        gtol=1e-14,
        xtol=1e-14,
        max_nfev=200,
    )
    return guess + steps * found.x


def standard_errors(p, xs, ys):
    """From the inverse of J'J, if `p` is a minimum and the data determines all of it."""
    rest, slopes, scales = residuals(p, xs, ys), jacobian(p, xs, ys), column_norms(p, xs, ys)
    basis, singular, directions = np.linalg.svd(slopes / scales, full_matrices=False)
    if singular[-1] < 1e-7:
        raise FitError("the data does not determine all of the model's parameters")
    scatter = norm(rest) / np.sqrt(len(xs) - len(p))
    rounding = norm(abs(slopes) @ np.spacing(abs(p)))
    # Whatever made the solver stop, one more step must be small beside the errors.
    if norm(basis.T @ rest) > 0.01 * scatter + 2 * rounding:
        raise FitError("the fit did not converge, so the data does not determine the parameters")
    return max(scatter, rounding) * norm(directions.T / singular, axis=1) / scales


def leaves_a_curve(p, xs, ys):
    """Durbin and Watson's test of the residuals: its statistic is near 2 for independent noise."""
    rest = residuals(p, xs, ys)
    return norm(np.diff(rest)) < np.sqrt(max(1 - 2 / np.sqrt(len(xs)), 0)) * norm(rest)


def fit_peak(xs, ys):
    """The parameters and their standard errors, for x in rising order."""
    line, spare = np.polynomial.Polynomial.fit(xs, ys, 1), len(xs) - len(parameters)
    cost = lambda p: misfit(p, xs, ys)
    # Few points leave many local minima, and are quick to fit.
    starts = sorted(first_guesses(xs, ys, line), key=cost)[: 4 + 200 // len(xs)]
    p = min((minimise(guess, xs, ys) for guess in starts), key=cost)
    p[2] = abs(p[2])

    # An F-test against the line alone. Noise has about one chance per point to look like a peak.
    floor = norm(np.spacing(ys)) + norm(p[4] * np.spacing(xs))
    gain = (norm(ys - line(xs)) / (cost(p) + 4 * floor)) ** 2 - 1
    if gain <= 0 or fdtrc(3, spare, gain * spare / 3) * len(xs) > 0.05:
        raise FitError("no peak stands out from the noise, so the data does not determine one")
    if gain < 1 and leaves_a_curve(p, xs, ys):
        raise FitError("one peak leaves most of the curve unexplained")
    errors = standard_errors(p, xs, ys)
    if not xs[0] <= p[1] <= xs[-1] or np.any(errors[[0, 2]] > abs(p[[0, 2]])):
        raise FitError("the data does not determine the height, place and width of a peak")
    return p, errors


def shown(value, scale):
    """At least six digits, and all down to the third of `scale`."""
    digits = np.ceil(np.log10(max(abs(value) / scale, 1))) + 3
    return f"{value:#.{int(np.clip(digits, 6, 17))}g}"


def compare_with_lambdify(p, xs, ys):
    columns = sp.lambdify([parameters, x], [model.diff(q) for q in parameters], cse=True)
    ours = lambda: jacobian(p, xs, ys)
    theirs = lambda: np.column_stack(np.broadcast_arrays(*columns(p, xs)))
    sizes = abs(ours()).max(axis=0)
    np.testing.assert_allclose(ours() / sizes, theirs() / sizes, atol=1e-8)
    fast, slow = (min(timeit.repeat(call, number=5, repeat=10)) / 5 for call in (ours, theirs))
    print(
        f"\nTime for one Jacobian: {fast * 1e6:.1f} us, and {slow * 1e6:.1f} us with sympy.lambdify"
        f" ({slow / fast:.1f} times as long)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="text with columns of x and y")
    parser.add_argument("--columns", type=int, nargs=2, metavar=("X", "Y"), help="counted from 1")
    parser.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
    parser.add_argument("--encoding", default="utf-8-sig", help="if it is not UTF-8")
    options = parser.parse_args()
    source = ""
    if options.file:
        try:
            xs, ys, columns = read_columns(
                options.file, options.decimal, options.columns, options.encoding
            )
        except DataFileError as error:
            sys.exit(f"{options.file}: {error}")
        source = " (x in column {}, y in column {})".format(*columns)
    else:
        xs, ys = own_data()
    if (distinct := len(np.unique(xs))) <= len(parameters):
        sys.exit(
            f"{options.file}: {len(parameters)} parameters need more than {distinct} values of x"
        )
    order = np.argsort(xs, kind="stable")
    xs, ys = xs[order], ys[order]
    try:
        p, errors = fit_peak(xs, ys)
    except FitError as error:
        sys.exit(
            f"{options.file}{source}: {error}. It should hold one peak of several points, and no "
            "wild outlier. If x and y are other columns, name them with --columns"
        )

    print(f"Model: y = {model}\n")
    for parameter, derivative in zip(parameters, jacobian.to_sympy()):
        print(f"dy/d{parameter} = {derivative}")

    first, last = (shown(end, np.ptp(xs)) for end in xs[[0, -1]])
    print(f"\nFitted to {len(xs)} points with x from {first} to {last}{source}:")
    for parameter, value, error in zip(parameters, p, errors):
        print(f"  {parameter.name:>8} = {shown(value, error)} +/- {error:.2g}")
    if leaves_a_curve(p, xs, ys):
        print("The residuals follow a curve, so the true errors are larger than these.")
    compare_with_lambdify(p, xs, ys)


if __name__ == "__main__":
    main()
