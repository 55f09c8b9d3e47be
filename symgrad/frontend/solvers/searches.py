"""Running SciPy's solvers on compiled formulas, and refining the points that they find."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_MOST_STEPS = 60
#: A point at which SciPy has given up still counts, if a solution is this near.
_NEAR = 1e-6
_WITHOUT_GRADIENT = ("nelder-mead", "powell", "cobyla", "cobyqa")
_WITH_HESSIAN = ("dogleg", "trust-ncg", "trust-krylov", "trust-exact")


class Objectives(NamedTuple):
    #: By name: "objective", "residual", "equal" and "above"; with a prime, their derivatives; and
    #: "curvature", the Hessian of the objective plus the constraints, which takes their weights.
    function: Callable[[str], Callable[..., Any]]
    guess: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    constrained: bool


class Optimum(NamedTuple):
    x: np.ndarray
    multipliers: np.ndarray
    #: -1 at a lower bound, 1 at an upper one, else 0.
    sides: np.ndarray
    is_active: np.ndarray
    #: Whether it is a root, or a strict local minimum, and so has derivatives.
    is_sound: bool
    success: bool
    status: int
    nit: int
    nfev: int
    njev: int


def _root(task: Objectives, options: dict[str, Any], is_exact: bool) -> Any:
    from scipy.optimize import root

    jac = task.function("residual'") if options.pop("jac") and is_exact else None
    return root(task.function("residual"), task.guess, jac=jac, **options)


def _least_squares(task: Objectives, options: dict[str, Any], is_exact: bool) -> Any:
    from scipy.optimize import least_squares

    jac = task.function("residual'") if is_exact else "2-point"
    bounds = task.lower, task.upper
    return least_squares(task.function("residual"), task.guess, jac, bounds, **options)


def _minimize(task: Objectives, options: dict[str, Any], is_exact: bool) -> Any:
    from scipy.optimize import Bounds, minimize

    method = str(options["method"]).lower()
    is_exact = method in (*_WITH_HESSIAN, "newton-cg") or (
        is_exact and method not in _WITHOUT_GRADIENT
    )
    slope = lambda name: {"jac": task.function(name + "'")} if is_exact else {}
    kinds = {"eq": "equal", "ineq": "above"}
    options["constraints"] = [
        {"type": kind, "fun": task.function(kinds[kind])} | slope(kinds[kind])
        for kind in options["constraints"]
    ]
    options["bounds"] = Bounds(task.lower, task.upper) if options["bounds"] else None
    if method in _WITH_HESSIAN:
        options["hess"] = lambda x: task.function("curvature")(x, np.zeros(0), np.zeros(0))
    return minimize(task.function("objective"), task.guess, **slope("objective"), **options)


def _minimize_scalar(task: Objectives, options: dict[str, Any], is_exact: bool) -> Any:
    """What it starts from is passed as the bounds, and a middle point as the guess."""
    from scipy.optimize import minimize_scalar

    a, middle, b = task.lower[0], task.guess[0], task.upper[0]
    starts = {"bounds": (a, b), "pair": (a, b), "triple": (a, middle, b), None: None}
    start = options.pop("start")
    options["bounds" if start == "bounds" else "bracket"] = starts[start]
    return minimize_scalar(task.function("objective"), **options)


SOLVERS = {
    "root": _root,
    "least_squares": _least_squares,
    "minimize": _minimize,
    "minimize_scalar": _minimize_scalar,
}


def run(solver: str, task: Objectives, options: dict[str, Any]) -> Optimum:
    result = _tried_twice(solver, task, options)
    if options.get("start", "bounds") != "bounds":
        task = task._replace(lower=np.array([-np.inf]), upper=np.array([np.inf]))
    start = np.array(result.x, float).ravel()
    with np.errstate(all="ignore"):
        refinement = (_Root if solver == "root" else _Minimum)(task, start)
        is_sound = refinement.converges()
    if not result.success:
        is_sound &= _norm(refinement.x - start) <= _NEAR * (_norm(start) + _norm(task.guess))
    if is_sound and not result.success:
        # Whether SciPy meets a tolerance near the rounding errors is a matter of luck.
        is_one = "minimize" not in solver or options["method"] in ("trust-constr", "TNC")
        result.update(success=True, status=int(is_one))
    counts = [result.get(key) or 0 for key in ("nit", "nfev", "njev")]
    point = refinement.x if is_sound else start
    state = refinement.multipliers, refinement.sides, refinement.is_active
    return Optimum(point, *state, is_sound, result.success, result.get("status", 0), *counts)


def _tried_twice(solver: str, task: Objectives, options: dict[str, Any]) -> Any:
    """Where exact derivatives are not finite, as for a square root at 0, differences may be."""

    def watched(name: str) -> Callable[..., Any]:
        own = task.function(name)

        def slope(x: np.ndarray) -> Any:
            if np.isfinite(value := own(x)).all():
                return value
            raise FloatingPointError

        return slope if name.endswith("'") else own

    try:
        return SOLVERS[solver](task._replace(function=watched), dict(options), True)
    except FloatingPointError:
        return SOLVERS[solver](task, dict(options), False)


def _norm(vector: np.ndarray) -> float:
    return float(np.abs(vector).max(initial=0))


class _Root:
    def __init__(self, task: Objectives, x: np.ndarray) -> None:
        self.task, self.x, self.sides = task, x, np.zeros(len(x), int)
        self.multipliers, self.is_active = np.zeros(0), np.zeros(0, bool)

    def step(self) -> np.ndarray:
        f = self.task.function
        return np.linalg.solve(f("residual'")(self.x), -f("residual")(self.x))

    def converges(self) -> bool:
        """Takes Newton's steps for as long as they shrink, and says if they have become small."""
        scale, last = _norm(self.x) + _norm(self.task.guess), np.inf
        for _ in range(_MOST_STEPS):
            active = self.sides.tobytes(), self.is_active.tobytes()
            try:
                move = self.step()
            except np.linalg.LinAlgError:
                return False
            is_same = active == (self.sides.tobytes(), self.is_active.tobytes())
            if not _norm(move) < (last if is_same else np.inf):
                return bool(_norm(move) <= 1e-8 * scale + 1e-14)
            self.x, last = self.within(self.x + move), _norm(move)
            if is_same and (np.abs(move) <= 1e-10 * np.abs(self.x)).all():
                return True
        return last <= 1e-8 * scale + 1e-14

    def within(self, x: np.ndarray) -> np.ndarray:
        return x


class _Minimum(_Root):
    """Each step solves the quadratic model, by exchanging active bounds and constraints."""

    def __init__(self, task: Objectives, x: np.ndarray) -> None:
        super().__init__(task, np.clip(x, task.lower, task.upper))
        self.equalities = len(task.function("equal")(x)) if task.constrained else 0
        values, normals = self._constraints()
        reach = 1e-5 * (_norm(x) + _norm(task.guess))
        self.is_active = values <= reach * np.abs(normals).sum(1)
        self.is_active[: self.equalities] = True
        self.multipliers = np.zeros(len(values))
        gradient = task.function("objective'")(self.x)
        is_low, is_high = x - task.lower <= reach, task.upper - x <= reach
        free = ~(is_low | is_high)
        if self.is_active.any() and np.isfinite(gradient).all() and np.isfinite(normals).all():
            own = normals[self.is_active][:, free].T
            self.multipliers[self.is_active] = np.linalg.lstsq(own, gradient[free])[0]
        force = gradient - self.multipliers @ normals
        self.sides = (is_high & (force < 0)).astype(int) - (is_low & (force > 0))
        self.sides[task.lower == task.upper] = -1

    def _constraints(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.task.constrained:
            return np.zeros(0), np.zeros((0, len(self.x)))
        pairs = ("equal", "above"), ("equal'", "above'")
        values, normals = (
            np.concatenate([self.task.function(f)(self.x) for f in own]) for own in pairs
        )
        return values, normals

    def step(self) -> np.ndarray:
        task, x, k = self.task, self.x, self.equalities
        gradient, (values, normals) = task.function("objective'")(x), self._constraints()
        hessian = task.function("curvature")(x, -self.multipliers[:k], -self.multipliers[k:])
        for turn in range(_MOST_STEPS):
            free, active = self.sides == 0, self.is_active
            move = np.where(free, 0, np.where(self.sides < 0, task.lower, task.upper) - x)
            block, rows = hessian[np.ix_(free, free)], normals[np.ix_(active, free)]
            # At a bound the curvature may be infinite.
            pull = lambda move: gradient + hessian[:, move != 0] @ move[move != 0]
            matrix = np.block([[block, -rows.T], [rows, np.zeros((len(rows), len(rows)))]])
            side = np.concatenate([pull(move)[free], (values + normals @ move)[active]])
            solution = np.linalg.solve(matrix, -side)
            self.multipliers = np.zeros(len(values))
            move[free], self.multipliers[active] = np.split(solution, [free.sum()])
            force = pull(move) - self.multipliers @ normals
            sides = np.where(force * self.sides > 0, 0, self.sides)
            sides[free] = (x + move > task.upper).astype(int)[free] - (x + move < task.lower)[free]
            sides[task.lower == task.upper] = -1
            is_active = np.where(active, self.multipliers >= 0, values + normals @ move < 0)
            is_active[:k] = True
            # At a tie either side will do, and rounding must not decide it anew each time.
            is_tie = turn > 10 and _norm(move) <= 1e-12 * (_norm(x) + _norm(task.guess))
            if is_tie or ((sides == self.sides).all() and (is_active == active).all()):
                self._block, self._rows = block, rows
                return move
            self.sides, self.is_active = sides, is_active
        raise np.linalg.LinAlgError

    def within(self, x: np.ndarray) -> np.ndarray:
        lower, upper = self.task.lower, self.task.upper
        return np.where(self.sides < 0, lower, np.where(self.sides > 0, upper, x))

    def converges(self) -> bool:
        """And whether it is a minimum there, and no worse than where it started."""
        objective = self.task.function("objective")
        before = objective(self.x)
        if not super().converges():
            return False
        if not self.task.constrained and objective(self.x) > before + 1e-9 * (abs(before) + 1e-9):
            return False
        along = np.linalg.svd(self._rows)[2][len(self._rows) :] if len(self._rows) else None
        try:
            np.linalg.cholesky(self._block if along is None else along @ self._block @ along.T)
        except np.linalg.LinAlgError:
            return False
        return True
