"""Programs that are timed twice: with named sizes, and with the same sizes given as numbers."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import symgrad as sg


class Case(NamedTuple):
    code: Callable
    #: A letter for each axis of each argument. The size `n` is the one that grows.
    axes: tuple[str, ...]
    sizes: dict[str, int]
    derive: Callable[[sg.Function], sg.Function] = lambda f: f


def _filtered(p, t):
    return sg.scan(lambda y, x: (y := 0.3 * np.tanh(y * p + x), np.sum(y)), p, t)[1]


def _states(p, t):
    return sg.scan(lambda y, x: (0.9 * y + np.sin(x * p), None), p, t)[0]


def _distances(x):
    return np.sqrt(np.sum((x[:, None] - x[None]) ** 2, axis=-1) + 1e-9)


def _definite(a):
    return a @ np.swapaxes(a, -1, -2) + sg.eye(a.shape[-1])


def _solve(a, b):
    return np.linalg.solve(a + 9 * sg.eye(a.shape[-1]), b[..., None])[..., 0]


def _moved(r, x, y):
    return np.sum((x @ r.T - y) ** 2)


def _layer(w, x, y):
    return np.sum((np.tanh(x @ w) - y) ** 2)


def _mixture(c, x):
    return np.sum(np.log(np.sum(np.exp(-np.sum((x[:, None] - c) ** 2, axis=-1)), axis=1)))


def _exponentials(p, t):
    return np.sum(np.exp(-t[:, None] * p**2), axis=1)


def _chain(a, b, c):
    return np.einsum("ij,jk,kl->il", a, b, c)


def _first(method):
    return lambda f: getattr(f, method)(next(iter(f.__signature__.parameters)))


grad, jacobian, hessian = map(_first, ("grad", "jacobian", "hessian"))

CASES = {
    "tall Jacobian of a scan": Case(_filtered, ("k", "n"), {"k": 3, "n": 2000}, jacobian),
    "wide Jacobian of a scan": Case(
        lambda t, p: _states(p, t), ("n", "k"), {"k": 3, "n": 2000}, jacobian
    ),
    "Hessian of a scan": Case(
        lambda p, t: np.sum(_filtered(p, t) ** 2), ("k", "n"), {"k": 2, "n": 2000}, hessian
    ),
    "tall Jacobian": Case(_exponentials, ("k", "n"), {"k": 4, "n": 20_000}, jacobian),
    "Hessian in 3 parameters": Case(
        lambda p, t: np.sum(np.sin(_exponentials(p, t))), ("k", "n"), {"k": 3, "n": 20_000}, hessian
    ),
    "einsum ending in 2 columns": Case(_chain, ("nm", "ml", "lk"), dict(n=500, m=500, l=500, k=2)),
    "gradient of multi_dot": Case(
        lambda a, b, c, d: np.sum(np.linalg.multi_dot([a, b, c, d]) ** 2),
        ("nm", "mk", "kl", "lj"),
        dict(n=400, m=400, k=12, l=400, j=400),
        grad,
    ),
    "solves of 3 × 3": Case(_solve, ("nkk", "nk"), {"n": 20_000, "k": 3}),
    "log-determinants of 2 × 2": Case(
        lambda a: np.sum(np.linalg.slogdet(_definite(a))[1]), ("nkk",), {"n": 20_000, "k": 2}, grad
    ),
    "products of 4 × 4": Case(lambda a, b: a @ b, ("nkk", "nkk"), {"n": 10_000, "k": 4}),
    "products of 6 × 6": Case(lambda a, b: a @ b, ("nkk", "nkk"), {"n": 5000, "k": 6}),
    "product with 3 columns": Case(lambda a, b: a @ b, ("nm", "mk"), dict(n=1000, m=300, k=3)),
    "product with 7 columns": Case(lambda a, b: a @ b, ("nm", "mk"), dict(n=1000, m=300, k=7)),
    "layer with 10 outputs": Case(_layer, ("mk", "nm", "nk"), dict(n=1000, m=100, k=10), grad),
    "fit of a cubic": Case(
        lambda p, x: np.sum(np.polyval(p, x) ** 2), ("k", "n"), dict(k=4, n=10**5), grad
    ),
    "distances in the plane": Case(lambda x, y: _distances(x) @ y, ("nk", "n"), dict(n=500, k=2)),
    "forces in space": Case(lambda x: np.sum(1 / _distances(x)), ("nk",), dict(n=500, k=3), grad),
    "rotated points": Case(_moved, ("kk", "nk", "nk"), dict(n=50_000, k=3), grad),
    "mixture of 5 in the plane": Case(_mixture, ("mk", "nk"), dict(n=10_000, m=5, k=2), grad),
}  # fmt: skip


def prepared(name: str, scale: float) -> tuple[sg.Function, sg.Function, list[np.ndarray]]:
    """The Function with named sizes, the one with numbers, and their arguments."""
    code, axes, sizes, derive = CASES[name]
    sizes = sizes | {"n": max(round(sizes["n"] * scale), 1)}
    shapes = [tuple(sizes[letter] for letter in own) for own in axes]
    names = code.__code__.co_varnames
    named, fixed = (
        derive(sg.trace(code, **dict(zip(names, own)))) for own in (map(tuple, axes), shapes)
    )
    rng = np.random.default_rng(0)
    return named, fixed, [rng.uniform(0.1, 1, shape) for shape in shapes]


def measure(name: str, scales: list[float], seconds: float) -> dict:
    """The times of a call at each scale of `n`. It must run on one thread."""
    times: dict[str, list[float]] = {"named": [], "fixed": []}
    for scale in scales:
        named, fixed, data = prepared(name, scale)
        expected = fixed(*data)
        np.testing.assert_allclose(named(*data), expected, atol=1e-9 * np.max(np.abs(expected)))
        best, end = dict.fromkeys(times, math.inf), time.thread_time() + seconds
        # In turns and by the processor's clock, so that a busy moment does not tell on either.
        while time.thread_time() < end:
            for label, f in 3 * [("named", named)] + 3 * [("fixed", fixed)]:
                start = time.thread_time()
                f(*data)
                best[label] = min(best[label], time.thread_time() - start)
        for label, own in times.items():
            own.append(best[label])
    return times
