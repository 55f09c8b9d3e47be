"""SciPy's root finders that run inside the kernel. This code is read, as the user's is."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import numpy as np

from symgrad.frontend.naming import stop_gradient
from symgrad.frontend.python.options import can_warn, is_unusual, refuse_given, with_args
from symgrad.frontend.python.substitutes import stands_for
from symgrad.frontend.solvers import roots
from symgrad.frontend.solvers.bracketing import CONVERGED, FLAT, NOT_A_NUMBER, SAME_SIGN

_XTOL, _RTOL = 2e-12, 4 * 2.0**-52


def _results(method: str, root: Any, status: Any, iterations: Any, calls: Any) -> Any:
    from scipy.optimize import RootResults

    found = RootResults(0.0, 0, 0, 0, method)
    found.update(root=root, iterations=iterations, function_calls=calls)
    found["converged"] = status == CONVERGED
    # Text that depends on a value costs nothing unless it is looked at.
    if status == CONVERGED:
        found["flag"] = "converged"
    else:
        found["flag"] = "convergence error"
    return found


def _bracketing(method: str) -> Any:
    def solve(
        f: Any,
        a: Any,
        b: Any,
        args: Any = (),
        xtol: Any = _XTOL,
        rtol: Any = _RTOL,
        maxiter: Any = 100,
        full_output: bool = False,
        disp: bool = True,
    ) -> Any:
        if xtol <= 0:
            raise ValueError(f"xtol too small ({xtol:g} <= 0)")
        if rtol < (_RTOL / 4 if method == "toms748" else _RTOL):
            raise ValueError(f"rtol too small ({rtol:g} < {_RTOL:g})")
        root, status, *counts = roots.between(method, with_args(f, args), a, b, xtol, rtol, maxiter)
        if status == SAME_SIGN:
            raise ValueError("f(a) and f(b) must have different signs")
        if status == NOT_A_NUMBER:
            raise ValueError("The function value is NaN; solver cannot continue.")
        if disp and status != CONVERGED:
            raise RuntimeError(f"Failed to converge after {maxiter} iterations.")
        return (root, _results(method, root, status, *counts)) if full_output else root

    return solve


_BRACKETING = {
    name: stands_for(f"scipy.optimize.{name}")(_bracketing(name))
    for name in ("bisect", "brentq", "brenth", "ridder")
}
_TOMS748 = _bracketing("toms748")


@stands_for("scipy.optimize.toms748")
def _toms748(f: Any, a: Any, b: Any, args: Any = (), k: int = 1, *more: Any, **named: Any) -> Any:
    refuse_given("toms748", k=k != 1)
    if a >= b:
        raise ValueError("a must be less than b")
    return _TOMS748(f, a, b, args, *more, **named)


@stands_for("scipy.optimize.newton")
def _newton(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: Any = 1.48e-8,
    maxiter: Any = 50,
    fprime2: Any = None,
    x1: Any = None,
    rtol: Any = 0.0,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    if tol <= 0:
        raise ValueError(f"tol too small ({tol:g} <= 0)")
    if maxiter < 1:
        raise ValueError("maxiter must be greater than 0")
    is_many = np.size(x0) > 1
    if x1 is not None and fprime is None and not is_many and x1 == x0:
        raise ValueError("x1 and x0 must be different")
    if np.iscomplexobj(x0):
        refuse_given("newton from a complex start", many_starts=is_many, full_output=full_output)
        return _complex_newton(func, x0, x1, fprime, fprime2, args, tol, rtol, maxiter, disp)
    f, first, second = [with_args(own, args) for own in (func, fprime, fprime2)]
    root, status, *counts = roots.newton(
        f, x0, x1, first, second, tol, rtol * (not is_many), maxiter
    )
    if is_many:
        return _many(root, status, maxiter, full_output)
    status = np.sum(status)
    if disp and status == FLAT:
        raise RuntimeError(f"Derivative was zero. Failed to converge after {counts[0]} iterations.")
    if disp and status != CONVERGED:
        raise RuntimeError(f"Failed to converge after {counts[0]} iterations.")
    if can_warn() and is_unusual(status == FLAT):
        warnings.warn("Derivative was zero.", RuntimeWarning, stacklevel=2)
    method = "secant" if fprime is None else "newton" if fprime2 is None else "halley"
    return (root, _results(method, root, status, *counts)) if full_output else root


def _complex_newton(
    func: Any, z: Any, x1: Any, fprime: Any, fprime2: Any, args: Any, tol: Any, rtol: Any,
    maxiter: Any, disp: bool,
) -> Any:  # fmt: skip
    """SciPy's steps pick the root. The solver for its two parts then gives it its derivatives."""
    from scipy.optimize import root

    held = lambda code, at: stop_gradient(code(at, *args) + 0j)
    z, step, count = stop_gradient(z + 0j), np.inf + 0j, 0
    before = stop_gradient(z * 1.0001 + (1e-4 if z.real >= 0 else -1e-4) if x1 is None else x1 + 0j)
    if fprime is None and abs(held(func, before)) >= abs(held(func, z)):
        before, z = z, before
    while count < maxiter and not abs(step) <= tol + rtol * abs(z):
        value = held(func, z)
        slope = (value - held(func, before)) / (z - before) if fprime is None else held(fprime, z)
        step = np.divide(value, slope) if value != 0 else 0j
        if fprime is not None and fprime2 is not None:
            bend = step * held(fprime2, z) / slope / 2
            step = step / (1 - bend) if abs(bend) < 1 else step
        before, z, count = z, z - step, count + 1
    if disp and not abs(step) <= tol + rtol * abs(z):
        raise RuntimeError(f"Failed to converge after {maxiter} iterations.")

    def parts(x: Any) -> Any:
        value = func(x[0] + 1j * x[1], *args)
        return [np.real(value), np.imag(value)]

    x = root(parts, stop_gradient(np.array([z.real, z.imag]))).x
    return x[0] + 1j * x[1]


def _many(root: Any, status: Any, maxiter: Any, full_output: bool) -> Any:
    converged, is_flat = status == CONVERGED, status == FLAT
    if not can_warn():
        root = root if full_output else root * np.where(converged, 1.0, np.nan)
    elif is_unusual(not converged.all()):
        message = (
            f"{'some' if converged.any() else 'all'} failed to converge after {maxiter} iterations"
        )
        if not (converged.any() or is_flat.any()):
            raise RuntimeError(message)
        warnings.warn(
            "some derivatives were zero" if is_flat.any() else message, RuntimeWarning, stacklevel=2
        )
    return _Many(root, converged, is_flat) if full_output else root


class _Many(NamedTuple):
    root: Any
    converged: Any
    zero_der: Any


@stands_for("scipy.optimize.root_scalar")
def _root_scalar(
    f: Any,
    args: Any = (),
    method: Any = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: Any = None,
    x1: Any = None,
    xtol: Any = None,
    rtol: Any = None,
    maxiter: Any = None,
    options: Any = None,
) -> Any:
    given = {"xtol": xtol, "rtol": rtol, "maxiter": maxiter}
    named = {name: value for name, value in given.items() if value is not None}
    named.update(options or {}, full_output=True, disp=False)
    if fprime is True or fprime2 is True:
        every = f
        f, fprime = (lambda *given: every(*given)[0]), (lambda *given: every(*given)[1])
        fprime2 = (lambda *given: every(*given)[2]) if fprime2 is True else fprime2
    fprime, fprime2 = fprime or None, fprime2 or None
    if method:
        method = method.lower()
    elif bracket is not None:
        method = "brentq"
    elif x0 is None:
        raise ValueError(
            "Unable to select a solver as neither bracket nor starting point provided."
        )
    elif fprime is not None and fprime2 is not None:
        method = "halley"
    else:
        method = "secant" if fprime is None and x1 is not None else "newton"
    if method in _BRACKETING or method == "toms748":
        if not isinstance(bracket, (list, tuple, np.ndarray)):
            raise ValueError(f"Bracket needed for {method}")
        return _BRACKETING.get(method, _toms748)(f, bracket[0], bracket[1], args, **named)[1]
    if method not in ("secant", "newton", "halley"):
        raise ValueError(f"Unknown solver {method}")
    if x0 is None or (method == "halley" and (fprime is None or fprime2 is None)):
        raise ValueError(
            f"{'x0' if x0 is None else 'fprime and fprime2'} must be given for {method}"
        )
    if "xtol" in named:
        named["tol"] = named.pop("xtol")
    first = None if method == "secant" else fprime or True
    second = fprime2 if method == "halley" else None
    return _newton(f, x0, first, args, fprime2=second, x1=x1, **named)[1]


@stands_for("scipy.optimize.fixed_point")
def _fixed_point(
    func: Any, x0: Any, args: Any = (), xtol: Any = 1e-8, maxiter: Any = 500, method: str = "del2"
) -> Any:
    accelerates = {"del2": True, "iteration": False}[method]
    point, is_found = roots.fixed_point(with_args(func, args), x0, xtol, maxiter, accelerates)
    if not is_found:
        raise RuntimeError(f"Failed to converge after {maxiter} iterations")
    return point
