"""The distances, trees and rotations of `scipy.spatial`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import spatial

from symgrad.frontend.naming import stop_gradient
from symgrad.frontend.python.captured import StandIn
from symgrad.frontend.python.options import refuse_given, settled
from symgrad.frontend.python.substitutes import stands_for


def _total(terms: Any, w: Any) -> Any:
    return np.sum(terms if w is None else np.asarray(w) * terms, axis=-1)


def _minkowski(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
    if isinstance(p, int | float) and p == np.inf:
        return np.max(abs(u - v) if w is None else np.where(np.asarray(w) > 0, abs(u - v), 0), -1)
    # A norm knows its slopes at 0, which is on every diagonal.
    scaled = u - v if w is None else np.asarray(w) ** (1 / p) * (u - v)
    if not isinstance(p, int | float):
        total = np.sum(np.where(scaled == 0, 0, abs(scaled) ** p), axis=-1)
        return np.where(total == 0, 0, total ** (1 / p))
    return np.linalg.norm(scaled, p, axis=-1)


def _correlation(u: Any, v: Any, w: Any = None, centered: bool = True) -> Any:
    if centered:
        u, v = [x - np.expand_dims(_total(x, w) / _total(np.ones_like(x), w), -1) for x in (u, v)]
    return 1 - _total(u * v, w) / (np.sqrt(_total(u * u, w)) * np.sqrt(_total(v * v, w)))


def _mahalanobis(u: Any, v: Any, VI: Any) -> Any:
    square = np.sum(((u - v) @ np.asarray(VI)) * (u - v), axis=-1)
    return np.where(np.all(u == v, axis=-1), 0, np.sqrt(square))


#: Of two arrays of points that broadcast. Their last axis has the coordinates.
_METRICS: dict[str, Callable[..., Any]] = {
    "euclidean": lambda u, v, w=None: _minkowski(u, v, 2, w),
    "sqeuclidean": lambda u, v, w=None: _total((u - v) ** 2, w),
    "cityblock": lambda u, v, w=None: _total(abs(u - v), w),
    "chebyshev": lambda u, v, w=None: _minkowski(u, v, np.inf, w),
    "minkowski": _minkowski,
    "seuclidean": lambda u, v, V: np.linalg.norm((u - v) / np.sqrt(V), axis=-1),
    "mahalanobis": _mahalanobis,
    "cosine": lambda u, v, w=None: _correlation(u, v, w, False),
    "correlation": _correlation,
    "braycurtis": lambda u, v, w=None: _total(abs(u - v), w) / _total(abs(u + v), w),
    "canberra": lambda u, v, w=None: _total(
        np.where((u == 0) & (v == 0), 0, abs(u - v) / (abs(u) + abs(v))), w
    ),
}


def _of_two_points(name: str) -> None:
    @stands_for(f"scipy.spatial.distance.{name}")
    def distance(u: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        if np.ndim(u) != 1 or np.ndim(v) != 1:
            raise ValueError("The points must be vectors.")
        return _METRICS[name](np.asarray(u), np.asarray(v), *args, **kwargs)[()]


for _name in _METRICS:
    _of_two_points(_name)


def _between(u: Any, v: Any, sets: Any, metric: Any, out: Any, options: Any) -> Any:
    """`sets` are all the points, from which the scales are estimated that are not given."""
    if any([own.ndim != 2 or own.shape[1] != sets[0].shape[1] for own in sets]):
        raise ValueError("The points must be the rows of matrices with equally many columns.")
    if callable(metric):
        u, v = np.broadcast_arrays(u, v)
        pairs = zip(u.reshape(-1, u.shape[-1]), v.reshape(-1, u.shape[-1]))
        value = np.array([metric(a, b, **options) for a, b in pairs]).reshape(u.shape[:-1])
    else:
        metric = metric.lower()
        refuse_given("A distance", **{f"metric={metric!r}": metric not in _METRICS})
        if metric == "seuclidean" and options.get("V") is None:
            options = {"V": np.var(np.vstack(sets), axis=0, ddof=1)}
        if metric == "mahalanobis" and options.get("VI") is None:
            options = {"VI": np.linalg.inv(np.atleast_2d(np.cov(np.vstack(sets).T)))}
        value = _METRICS[metric](u, v, **options)
    if out is not None:
        out[...] = value
    return value if out is None else out


@stands_for("scipy.spatial.distance.cdist")
def _cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **kwargs: Any) -> Any:
    a, b = np.asarray(XA, float), np.asarray(XB, float)
    return _between(a[:, None], b[None], [a, b], metric, out, kwargs)


def _pairs(n: Any) -> tuple[Any, Any]:
    """`np.triu_indices(n, 1)`, for a named size too."""
    rows, places = np.arange(n), np.arange(n * (n - 1) // 2)
    starts = rows * (2 * n - 1 - rows) // 2
    i = np.searchsorted(starts, places, "right") - 1
    return i, places - starts[i] + i + 1


@stands_for("scipy.spatial.distance.pdist")
def _pdist(X: Any, metric: Any = "euclidean", *, out: Any = None, **kwargs: Any) -> Any:
    points = np.asarray(X, float)
    i, j = _pairs(len(points))
    return _between(points[i], points[j], [points], metric, out, kwargs)


@stands_for("scipy.spatial.distance_matrix")
def _distance_matrix(x: Any, y: Any, p: Any = 2, threshold: Any = None) -> Any:
    return _cdist(x, y, "minkowski", p=p)


@stands_for("scipy.spatial.distance.squareform")
def _squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    a = np.asarray(X)
    if a.ndim not in {"tomatrix": [1], "tovector": [2]}.get(force.lower(), [1, 2]):
        raise ValueError("squareform turns a vector into a matrix, or a matrix into a vector.")
    if a.ndim == 2:
        if len(a) != a.shape[1] or (checks and (np.any(a != a.T) or np.any(np.diag(a) != 0))):
            raise ValueError("The matrix must be square and symmetric, with 0 on its diagonal.")
        return a[_pairs(len(a))]
    n = int(np.sqrt(2 * len(a))) + 1
    if n * (n - 1) != 2 * len(a):
        raise ValueError("The length of the vector must be that of a triangle, n*(n - 1)/2.")
    places = np.zeros((n, n), int)
    places[_pairs(n)] = np.arange(1, len(a) + 1)
    return np.concatenate([np.zeros(1, a.dtype), a])[places + places.T]


class _Tree(StandIn):
    """SciPy's own tree finds the neighbours, on this call's numbers."""

    def __init__(self, data: Any, *args: Any, **kwargs: Any) -> None:
        self.data = np.asarray(data, float)
        self.n, self.m = self.data.shape
        self.own = spatial.KDTree(_numbers(self.data), *args, **kwargs)

    def query(self, *args: Any, **kwargs: Any) -> Any:
        return _query(self, *args, **kwargs)

    def query_pairs(self, r: Any, *args: Any, **kwargs: Any) -> Any:
        return self.own.query_pairs(float(_numbers(r)), *args, **kwargs)

    def query_ball_point(self, *args: Any, **kwargs: Any) -> Any:
        return _query_ball_point(self.own, *args, **kwargs)

    def query_ball_tree(self, other: Any, r: Any, *args: Any, **kwargs: Any) -> Any:
        other = other.own if isinstance(other, _Tree) else other
        return self.own.query_ball_tree(other, float(_numbers(r)), *args, **kwargs)


stands_for("scipy.spatial.cKDTree", "scipy.spatial.KDTree")(_Tree)


def _numbers(x: Any) -> Any:
    return settled(stop_gradient(np.asarray(x, float)))


@stands_for("scipy.spatial.cKDTree.query_ball_point", "scipy.spatial.KDTree.query_ball_point")
def _query_ball_point(tree: Any, x: Any, r: Any, *args: Any, **kwargs: Any) -> Any:
    return tree.query_ball_point(_numbers(x), _numbers(r), *args, **kwargs)


@stands_for("scipy.spatial.cKDTree.query", "scipy.spatial.KDTree.query")
def _query(tree: Any, x: Any, k: Any = 1, eps: Any = 0, p: Any = 2, **kwargs: Any) -> Any:
    own, x = tree.own if isinstance(tree, _Tree) else tree, np.asarray(x, float)
    at = own.query(_numbers(x), k, eps, p, **kwargs)[1]
    gaps = tree.data[np.minimum(at, own.n - 1)] - (x if np.ndim(at) < x.ndim else x[..., None, :])
    if own.boxsize is not None:
        gaps = gaps - own.boxsize * np.round(gaps / np.where(own.boxsize > 0, own.boxsize, 1))
    return np.where(at < own.n, _minkowski(gaps, 0, p), np.inf)[()], at


@stands_for(*[f"scipy.spatial.transform._rotation_{end}.from_matrix" for end in ("cy", "xp")])
def _from_matrix(matrix: Any, assume_valid: bool = False) -> Any:
    """SciPy skips the projection of a matrix that is orthogonal, but its neighbours are not."""
    if not assume_valid:
        if np.any(np.linalg.det(matrix) <= 0):
            raise ValueError("A rotation matrix must have a positive determinant.")
        u, _, vt = np.linalg.svd(matrix)
        matrix = u @ vt
    return _rotations._from_matrix_orthogonal(matrix)


# From SciPy 1.17 on, `Rotation` has a back end in Python beside the compiled one.
_rotations: Any = getattr(spatial.transform, "_rotation_xp", None)
_READ = """from_quat from_euler from_rotvec from_mrp as_quat as_matrix as_rotvec as_mrp as_euler inv
apply compose_quat magnitude mean pow"""
for _name in _READ.split() if hasattr(_rotations, "_from_matrix_orthogonal") else ():
    stands_for(f"scipy.spatial.transform._rotation_cy.{_name}")(getattr(_rotations, _name))
