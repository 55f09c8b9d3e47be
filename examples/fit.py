"""Fits a peak on a sloping baseline, with an exact Jacobian that is derived and compiled."""

import argparse
import sys
import timeit
from pathlib import Path

import numpy as np
import sympy as sp
from data_file import DataFileError, read_columns
from scipy.optimize import least_squares

import symgrad as sg

# To fit another model, change these lines and `first_guess`.
x, y = sp.symbols("x y")
parameters = height, centre, width, level, slope = sp.symbols("height centre width level slope")
model = height * sp.exp(-(((x - centre) / width) ** 2) / 2) + level + slope * (x - centre)

residuals = sg.function({"p": list(parameters), "x": x, "y": y}, model - y)
jacobian = residuals.jacobian("p")


def first_guess(xs, ys):
    """The largest departure from a straight line, and how much of the data is half as far out."""
    line = np.polynomial.Polynomial.fit(xs, ys, 1)
    rest = ys - line(xs)
    top = np.argmax(abs(rest))
    spread = np.ptp(xs) * np.mean(rest / rest[top] > 0.5) / 2 if rest[top] else np.ptp(xs)
    return [rest[top], xs[top], spread, line(xs[top]), line.deriv()(xs[top])]


def own_data():
    xs = np.linspace(0, 10, 20_000)
    exact = residuals([3.0, 4.2, 0.6, 1.0, 0.1], xs, 0.0)
    return xs, exact + np.random.default_rng(0).normal(0, 0.1, xs.size)


def standard_errors(fit):
    """From the inverse of J'J, or None where the data does not determine every parameter."""
    scales = np.linalg.norm(fit.jac, axis=0)
    if not scales.all():
        return None
    _, singular, directions = np.linalg.svd(fit.jac / scales, full_matrices=False)
    if singular[-1] < 1e-10:
        return None
    variance = 2 * fit.cost / (len(fit.fun) - len(fit.x))
    return np.sqrt(variance * np.sum((directions.T / singular) ** 2, axis=1)) / scales


def compare_with_lambdify(p, xs, ys):
    columns = sp.lambdify([parameters, x], [model.diff(q) for q in parameters], cse=True)
    ours = lambda: jacobian(p, xs, ys)
    theirs = lambda: np.column_stack(np.broadcast_arrays(*columns(p, xs)))
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-8, atol=1e-12 * abs(ours()).max())
    fast, slow = (min(timeit.repeat(call, number=5, repeat=10)) / 5 for call in (ours, theirs))
    print(
        f"\nTime for one Jacobian: {fast * 1e6:.1f} us, and {slow * 1e6:.1f} us with sympy.lambdify"
        f" ({slow / fast:.1f} times as long)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="two columns of text, x and y")
    parser.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
    options = parser.parse_args()
    try:
        xs, ys = read_columns(options.file, options.decimal) if options.file else own_data()
    except DataFileError as error:
        sys.exit(f"{options.file}: {error}")
    if (distinct := len(np.unique(xs))) <= len(parameters):
        sys.exit(
            f"{options.file}: {len(parameters)} parameters need more than {distinct} values of x"
        )

    print(f"Model: y = {model}\n")
    for parameter, derivative in zip(parameters, jacobian.to_sympy()):
        print(f"dy/d{parameter} = {derivative}")

    fit = least_squares(residuals, first_guess(xs, ys), jacobian, args=(xs, ys), x_scale="jac")
    errors = standard_errors(fit) if fit.success else None
    if errors is None:
        sys.exit("The data does not determine the model's parameters. Does it hold one peak?")
    print(f"\nFitted to {len(xs)} points with x from {xs.min():g} to {xs.max():g}:")
    for parameter, value, error in zip(parameters, fit.x, errors):
        print(f"  {parameter.name:>8} = {value:#.6g} +/- {error:.2g}")
    compare_with_lambdify(fit.x, xs, ys)


if __name__ == "__main__":
    main()
