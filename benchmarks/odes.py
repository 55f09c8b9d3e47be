"""`python -m benchmarks.odes [NAME ...]`: gradients through `solve_ivp` against CasADi's CVODES.

Each tool is run in several ways, at tolerances from loose to tight. It is timed in the quickest way
whose value and gradient are within the wanted error of SciPy's, which come from complex steps.
The times are processor times, so run it on one thread, and with an empty cache for the first calls.
"""

import functools
import itertools
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp

import symgrad as sg
from benchmarks.report import duration

WANTED = 1e-6


class Model(NamedTuple):
    #: `slopes(y, p, join)`, where `join` makes one vector of numbers and vectors.
    slopes: Callable
    y0: np.ndarray
    p: np.ndarray
    times: np.ndarray
    is_stiff: bool
    #: atol over rtol.
    smallest: float = 1e-2


def predators() -> Model:
    def slopes(u, p, join):
        return join(p[0] * u[0] - p[1] * u[0] * u[1], p[3] * u[0] * u[1] - p[2] * u[1])

    return Model(slopes, np.ones(2), np.array([1.5, 1, 3, 1]), np.linspace(0.15, 15, 100), False)


def robertson() -> Model:
    def slopes(y, p, join):
        a, b, c = 0.04 * p[0] * y[0], 3e7 * p[1] * y[1] ** 2, 1e4 * p[2] * y[1] * y[2]
        return join(c - a, a - b - c, b)

    return Model(slopes, np.array([1.0, 0, 0]), np.ones(3), np.geomspace(1e-3, 1e4, 30), True, 1e-4)


def hires() -> Model:
    """Schäfer's model of how plants respond to light."""

    def slopes(y, p, join):
        bound = 280 * p[5] * y[5] * y[7]
        return join(
            -1.71 * p[0] * y[0] + 0.43 * p[1] * y[1] + 8.32 * p[2] * y[2] + 0.0007,
            1.71 * p[0] * y[0] - 8.75 * p[3] * y[1],
            -10.03 * p[4] * y[2] + 0.43 * p[1] * y[3] + 0.035 * y[4],
            8.32 * p[2] * y[1] + 1.71 * p[0] * y[2] - 1.12 * y[3],
            -1.745 * y[4] + 0.43 * p[1] * (y[5] + y[6]),
            -bound + 0.69 * y[3] + 1.71 * p[0] * y[4] - 0.43 * p[1] * y[5] + 0.69 * y[6],
            bound - 1.81 * y[6],
            1.81 * y[6] - bound,
        )

    y0 = np.array([1, 0, 0, 0, 0, 0, 0, 0.0057])
    return Model(slopes, y0, np.ones(6), np.linspace(16, 320, 20), True, 1e-3)


def ring() -> Model:
    """Lorenz's ring of 200 unknowns, with a forcing for each."""

    def slopes(y, p, join):
        wide = join(y[-2:], y, y[:1])
        return (wide[3:] - wide[:-3]) * wide[1:-2] - y + p

    return Model(slopes, np.cos(np.arange(200)), np.full(200, 3.0), np.linspace(0.2, 2, 10), False)


def rod() -> Model:
    """Diffusion and growth on 100 points, with a rate of growth for each."""

    def slopes(y, p, join):
        wide = join(y[:1], y, y[-1:])
        return 1e3 * (wide[2:] - 2 * y + wide[:-2]) + p * y * (1 - y)

    y0 = np.exp(-(np.linspace(-3, 3, 100) ** 2))
    return Model(slopes, y0, np.linspace(1, 3, 100), np.linspace(0.2, 2, 10), True)


MODELS = [predators, robertson, hires, ring, rod]


def joined(*parts):
    return np.concatenate(parts) if np.ndim(parts[0]) else np.array(parts)


def misfit(p, model: Model, method: str, rtol: float):
    sol = solve_ivp(
        lambda t, y: model.slopes(y, p, joined),
        (0, model.times[-1]),
        model.y0,
        method,
        model.times,
        rtol=rtol,
        atol=rtol * model.smallest,
    )
    return np.sum((sol.y - 0.5) ** 2)


def reference(model: Model, directions: np.ndarray) -> np.ndarray:
    """The value, and the slope in each direction."""
    moved = model._replace(y0=model.y0 + 0j)
    method = "BDF" if model.is_stiff else "DOP853"
    found = [misfit(model.p + 1e-8j * own, moved, method, 1e-12) for own in directions]
    return np.array([found[0].real, *(np.imag(found) * 1e8)])


def symgrad_ways(model: Model) -> Iterator[tuple[str, Callable]]:
    for method in ["Radau"] if model.is_stiff else ["RK45", "DOP853"]:
        both = sg.value_and_grad(lambda p, rtol, method=method: misfit(p, model, method, rtol))
        yield method, lambda rtol, both=both: lambda: both(model.p, rtol)


def casadi_ways(model: Model) -> Iterator[tuple[str, Callable]]:
    import casadi as ca

    y, p = ca.SX.sym("y", len(model.y0)), ca.SX.sym("p", len(model.p))
    system = {"x": y, "p": p, "ode": model.slopes(y, p, ca.vertcat)}
    adams = {"linear_multistep_method": "adams", "nonlinear_solver_iteration": "functional"}
    methods = {"BDF": {}} | ({} if model.is_stiff else {"Adams": adams})
    x, (n, count) = ca.MX.sym("p", len(model.p)), (len(model.y0), len(model.p))

    def solved(system: dict, start: np.ndarray, options: dict):
        solve = ca.integrator("solve", "cvodes", system, 0, model.times, options)
        return solve(x0=start, p=x)["xf"]

    def adjoint(options: dict) -> list:
        value = ca.sumsqr(solved(system, model.y0, options) - 0.5)
        return [value, ca.gradient(value, x)]

    def forward(options: dict) -> list:
        value = ca.sumsqr(solved(system, model.y0, options) - 0.5)
        return [value, ca.jtimes(value, x, ca.DM.eye(count))]

    def augmented(options: dict) -> list:
        """With the sensitivity equations written out, which saves CasADi a solve."""
        s, f = ca.SX.sym("s", n, count), system["ode"]
        rates = ca.vertcat(f, ca.vec(ca.jtimes(f, y, s) + ca.jacobian(f, p)))
        wide = {"x": ca.vertcat(y, ca.vec(s)), "p": p, "ode": rates}
        path = solved(wide, np.pad(model.y0, (0, n * count)), options)
        gaps, *columns = ca.vertsplit(path, n)
        return [ca.sumsqr(gaps - 0.5), ca.vertcat(*[2 * ca.dot(gaps - 0.5, c) for c in columns])]

    def make(mode: Callable, options: dict, rtol: float) -> Callable:
        options = options | {"reltol": rtol, "abstol": rtol * model.smallest}
        options |= {"max_num_steps": 10**6, "steps_per_checkpoint": 1000}
        both = ca.Function("both", [x], mode(options))
        return lambda: [own.full().squeeze() for own in both(model.p)]

    modes = [adjoint, forward, augmented] if count < 20 else [adjoint]
    for (name, options), mode in itertools.product(methods.items(), modes):
        yield f"{name}, {mode.__name__}", functools.partial(make, mode, options)


def processor_time(call: Callable) -> float:
    timer = timeit.Timer(call, timer=time.process_time)
    number = 1 + int(0.02 / max(timer.timeit(1), 1e-5))
    return min(timer.repeat(9, number)) / number


def quickest(ways: Iterator[tuple[str, Callable]], error: Callable) -> tuple[float, str]:
    found = []
    for name, make in ways:
        for rtol in (10 ** -np.arange(3, 13, 0.5)).tolist():
            try:
                if error(*(call := make(rtol))()) <= WANTED:
                    found.append((processor_time(call), f"{name}, rtol {rtol:.0e}"))
                    break
            except RuntimeError:  # CVODES may fail at a loose tolerance.
                continue
    return min(found, default=(np.nan, "never that accurate"))


def row(maker: Callable[[], Model]) -> float:
    model = maker()
    directions = np.random.default_rng(0).normal(size=(3, len(model.p)))
    exact = reference(model, directions)

    def error(value, slope) -> float:
        gaps = np.array([float(value), *(directions @ np.ravel(slope))]) - exact
        return max(abs(gaps[0] / exact[0]), np.linalg.norm(gaps[1:]) / np.linalg.norm(exact[1:]))

    start = time.process_time()
    next(symgrad_ways(model))[1](1e-6)()
    first = time.process_time() - start
    ours, theirs = (quickest(ways(model), error) for ways in (symgrad_ways, casadi_ways))
    cells = [f"{duration(seconds)} ({how})" for seconds, how in (ours, theirs)]
    cells = [f"{len(model.y0)}, {len(model.p)}", *cells, f"{theirs[0] / ours[0]:.1f}×"]
    print("|", " | ".join([maker.__name__, *cells, duration(first)]), "|", flush=True)
    return theirs[0] / ours[0]


def main(chosen: list[str]) -> int:
    print("| model | unknowns, parameters | symgrad | CVODES | ratio | first call |")
    print("| --- " * 6 + "|")
    ratios = [row(maker) for maker in MODELS if not chosen or maker.__name__ in chosen]
    return int(not ratios or not np.min(ratios) > 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
