"""Finds the rates and the start of a predator-prey model from noisy counts, through its solver."""

import argparse

import numpy as np
from scipy.optimize import least_squares

import symgrad as sg

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--plot", metavar="FILE", help="draw the fit (needs matplotlib)")
options = parser.parse_args()


def simulate(p, steps):
    """Lotka-Volterra by RK4. The loop stays a loop: one kernel serves any number of steps."""
    growth, predation, death, conversion, *start = p

    def rates(u):
        prey, predators = u
        return np.stack(
            [prey * (growth - predation * predators), predators * (conversion * prey - death)]
        )

    def step(u, dt):
        k1 = rates(u)
        k2 = rates(u + dt / 2 * k1)
        k3 = rates(u + dt / 2 * k2)
        k4 = rates(u + dt * k3)
        u = u + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return u, u

    _, path = sg.scan(step, np.stack(start), steps)
    return path


path = sg.trace(simulate, p=6, steps="n")

times = np.linspace(0, 8, 161)
truth = np.array([1.5, 1.0, 3.0, 1.0, 2.0, 1.0])
exact = path(truth, np.diff(times))
counts = exact * np.random.default_rng(0).lognormal(0, 0.05, exact.shape)

p = sg.array("p", 6)
residuals = sg.function([p], np.log(path(p, np.diff(times)) / counts).ravel())
fit = least_squares(residuals, [1.3, 0.8, 3.3, 1.2, *counts[0]], residuals.jacobian(p))

names = "growth", "predation", "death", "conversion", "first prey", "first predators"
for name, found, true in zip(names, fit.x, truth):
    print(f"{name:>16}: {found:.3f} (true: {true})")

if options.plot:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "time", "ylabel": "population"})
    axes.plot(times[1:], counts, ".", color="0.6")
    axes.plot(times[1:], path(fit.x, np.diff(times)), label=["prey", "predators"])
    axes.legend()
    figure.savefig(options.plot)
