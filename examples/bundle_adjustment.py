"""Refines cameras and points together, with a sparse Jacobian that is found from the formula."""

import argparse

import numpy as np
from scipy.optimize import least_squares

import symgrad as sg

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--plot", metavar="FILE", help="draw the errors (needs matplotlib)")
options = parser.parse_args()

CAMERAS, POINTS, VIEWS = 8, 200, 4
FOCAL, NOISE = 800.0, 0.5  # in pixels


def project(cameras, points, seen_by, seen):
    """The pixel of each observation. A camera is a rotation vector and a translation."""
    rotation, translation, point = cameras[seen_by, :3], cameras[seen_by, 3:], points[seen]
    angle = np.linalg.norm(rotation, axis=1, keepdims=True)
    axis = rotation / angle
    along = axis * np.sum(axis * point, axis=1, keepdims=True)
    turned = along + (point - along) * np.cos(angle) + np.cross(axis, point) * np.sin(angle)
    moved = turned + translation
    return FOCAL * moved[:, :2] / moved[:, 2:]


rng = np.random.default_rng(0)
true_cameras = rng.normal([0, 0, 0, 0, 0, 6], 0.5, (CAMERAS, 6))
true_points = rng.uniform(-1, 1, (POINTS, 3))
views = np.concatenate([rng.choice(CAMERAS, VIEWS, replace=False) for _ in range(POINTS)])
targets = np.repeat(np.arange(POINTS), VIEWS)
measured = rng.normal(project(true_cameras, true_points, views, targets), NOISE)

# The same NumPy function, now on symbolic arrays.
cameras, points = sg.array("cameras", ("c", 6)), sg.array("points", ("p", 3))
seen_by, seen = sg.array("seen_by", "n", dtype=int), sg.array("seen", "n", dtype=int)
pixels = sg.array("pixels", ("n", 2))
errors = sg.function(
    [cameras, points, seen_by, seen, pixels],
    (project(cameras, points, seen_by, seen) - pixels).ravel(),
)
residuals = errors.bind(seen_by=views, seen=targets, pixels=measured).pack(
    cameras=(CAMERAS, 6), points=(POINTS, 3)
)
jacobian = residuals.jacobian(sparse=True)

start = residuals.ravel(rng.normal(true_cameras, 0.02), rng.normal(true_points, 0.05))
fit = least_squares(residuals, start, jacobian, x_scale="jac", ftol=1e-6)
found_cameras, found_points = residuals.unravel(fit.x)

print(f"The Jacobian has shape {fit.jac.shape} and {fit.jac.nnz} stored entries.")
before, after = residuals(start), fit.fun
print(f"Error in pixels: {before.std():.2f} before, {after.std():.2f} after (noise: {NOISE}).")

if options.plot:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), layout="constrained")
    for axes, title, error in zip(figure.subplots(1, 2), ("before", "after"), (before, after)):
        axes.plot(error[::2], error[1::2], ".", markersize=3)
        axes.set(title=title, xlabel="error in pixels", aspect="equal")
    figure.savefig(options.plot)
