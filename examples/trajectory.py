"""Swings a pendulum up with least effort and a weak motor: collocation, with sparse derivatives."""

import argparse

import numpy as np
from scipy.optimize import Bounds, NonlinearConstraint, minimize

import symgrad as sg

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--plot", metavar="FILE", help="draw the swing (needs matplotlib)")
options = parser.parse_args()

KNOTS, DURATION, MAX_TORQUE = 60, 8.0, 0.6
dt = DURATION / (KNOTS - 1)

X, U = sg.array("X", ("n", 2)), sg.array("U", "n")  # angle and speed; torque
rates = np.stack([X[:, 1], U - np.sin(X[:, 0])], axis=1)
defects = X[1:] - X[:-1] - dt / 2 * (rates[1:] + rates[:-1])
conditions = np.concatenate([defects.ravel(), X[0], X[-1] - np.array([np.pi, 0])])

shapes = {"X": (KNOTS, 2), "U": KNOTS}
effort = sg.function([X, U], np.trapezoid(U**2, dx=dt)).pack(**shapes)
constraints = sg.function([X, U], conditions).pack(**shapes)

# The constraints' part of the Lagrangian's Hessian is the Hessian of their weighted sum.
z, multipliers = sg.array("z", 3 * KNOTS), sg.array("multipliers", 2 * KNOTS + 2)
weighted = sg.function([z, multipliers], multipliers @ constraints(z))

jacobian, hessian = constraints.jacobian(sparse=True), weighted.hessian(z, sparse=True)
limit = effort.ravel(np.full((KNOTS, 2), np.inf), np.full(KNOTS, MAX_TORQUE))
result = minimize(
    effort.value_and_grad(),
    effort.ravel(np.linspace([0, 0], [np.pi, 0], KNOTS), np.zeros(KNOTS)),
    method="trust-constr",
    jac=True,
    hess=effort.hessian(sparse=True),
    constraints=NonlinearConstraint(constraints, 0, 0, jac=jacobian, hess=hessian),
    bounds=Bounds(-limit, limit),
)
states, torques = effort.unravel(result.x)

print(f"The constraints' Jacobian has {jacobian(result.x).nnz} stored entries.")
print(f"After {result.nit} iterations the effort is {result.fun:.4f}.")
print(f"Largest torque: {abs(torques).max():.3f}. Largest defect: {result.constr_violation:.0e}.")

if options.plot:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "time"})
    curves = np.column_stack([states, torques])
    axes.plot(dt * np.arange(KNOTS), curves, label=["angle", "speed", "torque"])
    axes.legend()
    figure.savefig(options.plot)
