"""SciPy's solvers of systems and its minimisers. This code is read, as the user's is."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from symgrad.frontend.python.captured import StandIn
from symgrad.frontend.python.options import (
    can_warn,
    decided,
    is_unusual,
    refuse,
    refuse_given,
    settled,
    with_args,
)
from symgrad.frontend.python.substitutes import stands_for
from symgrad.frontend.solvers import by_scipy, roots

_FAILED = "The solver did not converge. Its status says why."


def _vector(value: Any) -> Any:
    return np.ravel(np.asarray(value, float))


def _first(function: Any, has_more: bool) -> Any:
    """Of a function that returns its derivative too. We take our own."""
    return (lambda x: function(x)[0]) if has_more else function


def _search(
    solver: str, options: Any, x0: Any, lower: Any = -np.inf, upper: Any = np.inf, **functions: Any
) -> Any:
    from scipy.optimize import OptimizeResult

    guess = _vector(x0)
    bounds = [_vector(own) + np.zeros_like(guess) for own in (lower, upper)]
    x, multipliers, sides, *report = by_scipy.search(
        solver, settled(options), guess, *bounds, **functions
    )
    result = OptimizeResult()
    result.update(zip(["x", "success", "status", "nit", "nfev", "njev"], [x, *report]))
    # Text that depends on a value costs nothing unless it is looked at.
    if report[0]:
        result["message"] = "The solver converged."
    else:
        result["message"] = _FAILED
    if solver == "least_squares":
        result["active_mask"] = sides
    if options.get("constraints"):
        result["multipliers"] = multipliers
    return result


@stands_for("scipy.optimize.root")
def _root(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    refuse_given("root", callback=callback)
    own, is_flat = _first(with_args(fun, args), jac is True), method.lower() in ("hybr", "lm")
    shape = (-1,) if is_flat else np.shape(x0)
    f = lambda x: _vector(own(np.reshape(x, shape)))
    named = {"method": method, "jac": bool(jac) and is_flat, "tol": tol, "options": options}
    result = _search("root", named, x0, residual=f)
    result.update(x=np.reshape(result.x, shape), fun=f(result.x))
    return result


@stands_for("scipy.optimize.fsolve")
def _fsolve(
    func: Any,
    x0: Any,
    args: Any = (),
    fprime: Any = None,
    full_output: Any = 0,
    col_deriv: Any = 0,
    xtol: Any = 1.49012e-8,
    maxfev: Any = 0,
    band: Any = None,
    epsfcn: Any = None,
    factor: Any = 100,
    diag: Any = None,
) -> Any:
    options = {"xtol": xtol, "maxfev": maxfev, "band": band, "eps": epsfcn, "factor": factor}
    result = _root(
        func, x0, args, jac=fprime is not None and _root, options=options | {"diag": diag}
    )
    if full_output:
        info = {"nfev": result.nfev, "njev": result.njev, "fvec": result.fun}
        return result.x, info, result.status, _Message(result.success)
    if not can_warn():
        return result.x * np.where(result.success, 1.0, np.nan)
    if is_unusual(not result.success):
        warnings.warn("The iteration is not making good progress.", RuntimeWarning, stacklevel=2)
    return result.x


class _Message(StandIn):
    """Text that has to be passed on without being looked at."""

    def __init__(self, success: Any) -> None:
        self.success = success

    def __str__(self) -> str:
        return "The solution converged." if self.success else _FAILED

    __repr__ = __str__


def _bounds(bounds: Any) -> Any:
    if bounds is None:
        return -np.inf, np.inf
    if hasattr(bounds, "lb"):
        return bounds.lb, bounds.ub
    lower = [-np.inf if low is None else low for low, _ in bounds]
    return lower, [np.inf if high is None else high for _, high in bounds]


class _Limits(StandIn):
    """`Bounds`, `LinearConstraint` or `NonlinearConstraint` with parts that are symbolic."""

    def __init__(self, fun: Any, lb: Any, ub: Any) -> None:
        self.fun, self.lb, self.ub = fun, lb, ub


@stands_for("scipy.optimize.Bounds")
def _make_bounds(lb: Any = -np.inf, ub: Any = np.inf, keep_feasible: Any = False) -> Any:
    return _Limits(None, lb, ub)


@stands_for("scipy.optimize.LinearConstraint")
def _linear(A: Any, lb: Any = -np.inf, ub: Any = np.inf, keep_feasible: Any = False) -> Any:
    return _Limits(lambda x: np.atleast_2d(A) @ x, lb, ub)


@stands_for("scipy.optimize.NonlinearConstraint")
def _nonlinear(fun: Any, lb: Any, ub: Any, *_: Any, **__: Any) -> Any:
    return _Limits(fun, lb, ub)


def _by_kind(constraint: Any) -> list[tuple[str, Any]]:
    """Functions that are to be 0, or not negative."""
    if isinstance(constraint, dict):
        args = tuple(constraint.get("args", ()))
        return [(constraint["type"].lower(), with_args(constraint["fun"], args))]
    fun = (lambda x: constraint.A @ x) if hasattr(constraint, "A") else constraint.fun
    lower, upper = np.broadcast_arrays(_vector(constraint.lb), _vector(constraint.ub))
    is_equal = by_scipy.are_same(lower, upper)

    def part(kind: str, chosen: Any, limit: Any, sign: int) -> list[tuple[str, Any]]:
        place = slice(None) if np.all(chosen) else np.flatnonzero(chosen)
        own = kind, lambda x: sign * (_vector(fun(x)) - limit)[place]
        return [own] if np.any(chosen) else []

    return [
        *part("eq", is_equal, lower, 1),
        *part("ineq", ~is_equal & ~by_scipy.are_same(lower, -np.inf), lower, 1),
        *part("ineq", ~is_equal & ~by_scipy.are_same(upper, np.inf), upper, -1),
    ]


def _joined(functions: Any) -> Any:
    return (lambda x: np.concatenate([_vector(f(x)) for f in functions])) if functions else None


def _number(value: Any) -> Any:
    if np.size(value) != 1:
        raise ValueError("The user-provided objective function must return a scalar value.")
    return np.sum(value) * 1.0


@stands_for("scipy.optimize.minimize")
def _minimize(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    refuse_given("minimize", callback=callback, **{"a method of your own": callable(method)})
    own = _first(with_args(fun, args), jac is True)
    f = lambda x: _number(own(x))
    listed = constraints if isinstance(constraints, list | tuple) else [constraints or ()]
    parts = [part for constraint in listed if constraint for part in _by_kind(constraint)]
    if any(kind not in ("eq", "ineq") for kind, _ in parts):
        raise ValueError("Unknown constraint type.")
    name = str(method).lower() if method else None
    if parts and name not in (None, "slsqp", "trust-constr", "cobyla", "cobyqa"):
        roots.refuse(f"minimize by {method}, which ignores them,", "constraints")
    if bounds is not None and name in (
        "cg",
        "bfgs",
        "newton-cg",
        "dogleg",
        "trust-ncg",
        "trust-krylov",
        "trust-exact",
    ):
        roots.refuse(f"minimize by {method}, which ignores them,", "bounds")
    equal, above = [_joined([c for own, c in parts if own == kind]) for kind in ("eq", "ineq")]
    named = {"method": method, "tol": tol, "options": options, "bounds": bounds is not None}
    named["constraints"] = ["eq"] * bool(equal) + ["ineq"] * bool(above)
    result = _search("minimize", named, x0, *_bounds(bounds), objective=f, equal=equal, above=above)
    result.update(fun=f(result.x), jac=by_scipy.slopes_at(f, result.x))
    return result


@stands_for("scipy.optimize.minimize_scalar")
def _minimize_scalar(
    fun: Any,
    bracket: Any = None,
    bounds: Any = None,
    args: Any = (),
    method: Any = None,
    tol: Any = None,
    options: Any = None,
) -> Any:
    refuse_given("minimize_scalar", **{"a method of your own": callable(method)})
    own = with_args(fun, args)
    ends = bounds if bounds is not None else (0.0, 1.0) if bracket is None else bracket
    start = "bounds" if bounds is not None else None if bracket is None else "pair"
    named = {"method": method, "tol": tol, "options": options}
    named["start"] = "triple" if len(ends) == 3 else start
    f = lambda x: _number(own(x[0]))
    result = _search("minimize_scalar", named, ends[1], ends[0], ends[-1], objective=f)
    result.update(x=result.x[0], fun=f(result.x))
    return result


@stands_for("scipy.optimize.fminbound")
def _fminbound(
    func: Any,
    x1: Any,
    x2: Any,
    args: Any = (),
    xtol: Any = 1e-5,
    maxfun: Any = 500,
    full_output: Any = 0,
    disp: Any = 1,
) -> Any:
    options = {"xatol": xtol, "maxiter": maxfun}
    result = _minimize_scalar(func, bounds=(x1, x2), args=args, options=options)
    return (result.x, result.fun, result.status, result.nfev) if full_output else result.x


def _loss(name: str, z: Any) -> Any:
    """Of the squared residuals."""
    if name == "huber":
        return np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1)
    if name == "soft_l1":
        return 2 * z / (np.sqrt(1 + z) + 1)
    return np.log1p(z) if name == "cauchy" else np.arctan(z) if name == "arctan" else z


@stands_for("scipy.optimize.least_squares")
def _least_squares(
    fun: Any,
    x0: Any,
    jac: Any = "2-point",
    bounds: Any = (-np.inf, np.inf),
    method: str = "trf",
    *,
    loss: Any = "linear",
    f_scale: Any = 1.0,
    args: Any = (),
    kwargs: Any = None,
    callback: Any = None,
    jac_sparsity: Any = None,
    workers: Any = None,
    **options: Any,
) -> Any:
    refuse_given("least_squares", callback=callback, **{"a loss of your own": callable(loss)})
    f = lambda x: _vector(fun(x, *args, **(kwargs or {})))
    cost = lambda x: f_scale**2 * np.sum(_loss(loss, (f(x) / f_scale) ** 2)) / 2
    options.update(method=method, loss=loss)
    scaled = f if loss == "linear" else lambda x: f(x) / f_scale
    lower, upper = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    result = _search("least_squares", options, x0, lower, upper, objective=cost, residual=scaled)
    x = result.x
    result.update(cost=cost(x), fun=f(x), grad=by_scipy.slopes_at(cost, x))
    result["optimality"] = np.max(np.abs(np.where(result.active_mask == 0, result.grad, 0)))
    result["jac"] = by_scipy.slopes_at(f, x)
    if loss != "linear":
        # SciPy scales its rows, so that `jac.T @ jac` is about the Hessian of the cost.
        z = (result.fun / f_scale) ** 2
        bend = {"huber": z <= 1, "soft_l1": (1 + z) ** -1.5, "cauchy": (1 - z) / (1 + z) ** 2}
        weights = bend.get(loss, (1 - 3 * z * z) / (1 + z * z) ** 2)
        result["jac"] = result.jac * np.sqrt(np.maximum(weights, 2.0**-52))[:, None]
    return result


@stands_for("scipy.optimize.curve_fit")
def _curve_fit(
    f: Any,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: Any = None,
    bounds: Any = (-np.inf, np.inf),
    method: Any = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: Any = None,
    maxfev: Any = None,
    **options: Any,
) -> Any:
    refuse_given("curve_fit", full_output=full_output, nan_policy=nan_policy)
    lower, upper = map(_vector, (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds)
    is_free = np.all(by_scipy.are_same(lower, -np.inf)) and np.all(by_scipy.are_same(upper, np.inf))
    if p0 is None:
        ones = np.ones(by_scipy.arity(f) - 1)
        has_low, has_high = np.isfinite(lower), np.isfinite(upper)
        low, high = np.where(has_low, lower, 0), np.where(has_high, upper, 0)
        p0 = np.where(has_high, np.where(has_low, (low + high) / 2, high - 1), low + 1) * ones
    points = np.asarray(xdata, float) if isinstance(xdata, list | tuple) else xdata
    scale = 1.0 if sigma is None else np.asarray(sigma, float)
    factor = np.linalg.cholesky(scale) if np.ndim(scale) == 2 else None

    def residual(p: Any) -> Any:
        misses = _vector(f(points, *p) - np.asarray(ydata, float))
        return misses / scale if factor is None else np.linalg.solve(factor, misses)

    options.setdefault("max_nfev", maxfev)
    method = method or ("lm" if is_free else "trf")
    result = _least_squares(residual, p0, bounds=(lower, upper), method=method, **options)
    if not result.success:
        raise RuntimeError("Optimal parameters not found.")
    freedom = len(result.fun) - len(result.x)
    variance = 1.0 if absolute_sigma else 2 * result.cost / freedom if freedom > 0 else np.inf
    return result.x, variance * np.linalg.inv(result.jac.T @ result.jac)


# Linear least squares with bounds: SciPy finds those that are met.


def _on_free_set(A: Any, b: Any, sides: Any, lower: Any, upper: Any) -> Any:
    x = np.where(sides < 0, lower, np.where(sides > 0, upper, 0.0))
    free = np.flatnonzero(sides == 0)
    if len(free):
        x[free] = np.linalg.lstsq(A[:, free], b - A @ x)[0]
    return x


def _nonnegative_sides(A: Any, b: Any, options: Any) -> Any:
    from scipy.optimize import nnls

    return (nnls(A, b, **options)[0] > 0) - 1


@stands_for("scipy.optimize.nnls")
def _nnls(A: Any, b: Any, maxiter: Any = None, **options: Any) -> Any:
    A, b = np.asarray(A, float), np.asarray(b, float)
    sides = decided(_nonnegative_sides, A, b, options | {"maxiter": maxiter})
    x = _on_free_set(A, np.ravel(b), sides, 0.0, 0.0)
    return x, np.linalg.norm(A @ x - np.ravel(b))


def _bounded_sides(A: Any, b: Any, lower: Any, upper: Any, args: Any, options: Any) -> Any:
    """Those of the exact method, and whether they give what the user's method does."""
    from scipy.optimize import lsq_linear

    own = lsq_linear(A, b, (lower, upper), *args, **options)
    sides = lsq_linear(A, b, (lower, upper), "bvls", 1e-14).active_mask.astype(int)
    miss = np.linalg.norm(_on_free_set(A, b, sides, lower, upper) - own.x)
    scale = np.linalg.norm(own.x) + 0.1 * np.linalg.norm(b) / np.linalg.norm(A)
    return sides, own.success and miss <= 1e-3 * scale


@stands_for("scipy.optimize.lsq_linear")
def _lsq_linear(A: Any, b: Any, bounds: Any = (-np.inf, np.inf), *args: Any, **options: Any) -> Any:
    refuse_given("lsq_linear", verbose=bool(options.get("verbose") or any(args[5:])))
    A, b = np.atleast_2d(A.toarray() if hasattr(A, "toarray") else np.asarray(A, float)), _vector(b)
    limits = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    lower, upper = [_vector(own) + np.zeros(A.shape[1]) for own in limits]
    sides, is_found = decided(_bounded_sides, A, b, lower, upper, args, options)
    if not is_found:
        refuse('lsq_linear has not reached a single optimum; use method="bvls", or a smaller tol')
    return _Fit(A, b, _on_free_set(A, b, sides, lower, upper), sides)


class _Fit(StandIn):
    def __init__(self, A: Any, b: Any, x: Any, sides: Any) -> None:
        self.x, self.fun, self.active_mask, self.success = x, A @ x - b, sides, True
        self.cost = self.fun @ self.fun / 2

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)
