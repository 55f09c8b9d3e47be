"""The one table of array operations, which drives the tests of values, derivatives and emitters.

An entry is NumPy code, and is its own reference. Its parameters' names give their shapes.
"""

import dataclasses
import inspect
import linecache
import re
import zlib
from collections.abc import Callable

import numpy as np
import scipy.special as sc
from numpy.lib.stride_tricks import sliding_window_view

import symgrad as sg

#: Real parameters are between 0.5 and 1.5.
SHAPES = {
    **dict.fromkeys("ab", ()),
    **dict.fromkeys("xy", ("n",)),
    **dict.fromkeys("uv", (3,)),
    **dict.fromkeys("AC", ("n", "m")),
    "w": ("m",),
    "z": ("e",),
    "B": ("m", "k"),
    "R": ("n", 3),
    "S": ("n", "n"),
    "T": ("n", "m", "k"),
}
#: Integer parameters, with their shapes and the size that they index, from either end.
INDICES = {"i": (("e",), "n"), "j": (("e",), "m"), "p": ((), "n"), "I": (("n", "e"), "m")}
SIZES = {"n": 6, "m": 4, "k": 2, "e": 7}


@dataclasses.dataclass(frozen=True)
class Operation:
    name: str
    code: Callable
    #: What it must equal, where `code` uses something that NumPy's arrays lack.
    reference: Callable

    @property
    def parameters(self):
        return list(inspect.signature(self.code).parameters)

    @property
    def reals(self):
        return [name for name in self.parameters if name in SHAPES]

    def inputs(self, sizes=None):
        """Its symbolic inputs, with named sizes or with these fixed ones."""
        return [
            sg.array(name, _shape(name, sizes or {}), float if name in SHAPES else int)
            for name in self.parameters
        ]

    def arguments(self, sizes=SIZES):
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        values = []
        for name in self.parameters:
            shape = _shape(name, sizes)
            if name in SHAPES:
                values.append(rng.uniform(0.5, 1.5, shape))
            else:
                length = sizes[INDICES[name][1]]
                values.append(rng.integers(-length, max(length, 1), shape))
        return values

    def function(self, sizes=None):
        inputs = self.inputs(sizes)
        return sg.function(inputs, self.code(*inputs))


def _shape(name, sizes):
    return tuple(sizes.get(n, n) for n in (SHAPES[name] if name in SHAPES else INDICES[name][0]))


OPERATIONS = []


def op(code, reference=None):
    line = linecache.getline(__file__, code.__code__.co_firstlineno)
    name = re.split(r", lambda|,$|\)$", line.strip().partition(": ")[2])[0]
    OPERATIONS.append(Operation(name, code, reference or code))


def assigned(array, index, value):
    copy = np.array(array)
    copy[index] = value
    return copy


def added(array, index, value):
    copy = np.array(array)
    np.add.at(copy, index, value)
    return copy


def flat(*parts):
    """Several results as one."""
    return np.concatenate([np.ravel(part) for part in parts])


def recurrence(a, x):
    level, levels = 1.0, []
    for pulse in x:
        level = np.sin(a * level) + pulse
        levels.append(level)
    return np.array(levels)


# Operators and broadcasting
op(lambda a, x, y: a * x - y / x + (-y) ** 2 + (+x))
op(lambda a, x: 2 / x + 2**x + x**a + (1 - x) + x**-1.5)
op(lambda A, w, x: A * w + x[:, None])
op(lambda x, w: x[:, None] / w[None, :])
op(lambda R: R * np.array([1.0, 2.0, 3.0]) + [4, 5, 6])
op(lambda x, y: (5 * x) % y + (5 * x) // y + abs(x - 1))
op(lambda x, y: flat(*divmod(-5 * x, y), *np.modf(3 * x)))
op(lambda x, u: x[:3] * u[: x.shape[0]])
op(lambda A: A / A[:1] + A[:, -1:])
op(lambda x: x / x.shape[0] + np.sqrt(x.size))
op(lambda x, i: x[(3 * i + 1) % x.shape[0]] * (i // 2 - i))
op(lambda x, y: (x > y) * x + (x <= 1) + ((x >= 1) & ~(y < 1) | (x == y) ^ (x != 1)))
op(lambda x, y: ((x > 1) + (y > 1)) * x + (x > 1) * (y > 1))

# Elementwise functions
op(lambda x: np.exp(x) + np.log(x) + np.sqrt(x) + np.sin(x) * np.cos(x) + np.tanh(x))
op(lambda x, y: np.arctan2(x, y) + np.hypot(x, y) + np.logaddexp(x, -y) + np.square(x))
op(lambda x: sc.erf(x) + sc.expit(x) + sc.gammaln(x) + np.sinc(x) + np.i0(x))
op(lambda x, y: np.maximum(x, y) * np.minimum(x, 1) + np.fmax(x, 1))
op(lambda x, a: np.clip(x, 0.8, a) + x.clip(None, 1.1) + np.clip(x, 0.9, None))
op(lambda x, y: np.where(x > 1, np.log(x - 1), y**2))
op(lambda x, y: np.select([x > 1.2, y > 1], [x * y, x**2], 3.0))
op(lambda x: np.piecewise(x, [x < 0.8, x > 1.1], [np.sin, 2.0, lambda t: t**2]))
op(lambda z, i: np.choose(i % 3, [z, z**2, 1.0]))
op(lambda x: x * (np.floor(3 * x) + np.round(x, 1) + np.sign(x - 1) + np.round(90 * x, -1)))
op(lambda x: x * (3 * x).astype(int) + np.fix(-3 * x) + np.real(x) + np.imag(x) + x.copy())
op(lambda x: np.nan_to_num(np.where(x > 1, np.nan, x), nan=2.0) * np.signbit(x - 1.2))
op(lambda x: x * (np.isfinite(x) & ~np.isnan(x) & ~np.isinf(x) & ~np.isposinf(x)))
op(lambda x, y: x * np.isclose(x, y, atol=0.3) + np.allclose(x, y) + np.array_equal(x, x))
op(lambda x, y: x * np.logical_xor(np.logical_and(x, y > 1), np.logical_not(np.floor(x))))
op(lambda x, w: np.subtract.outer(x, w) * np.multiply.outer(x, w))
op(lambda x: sg.softplus(x) * sg.sigmoid(x), lambda x: np.log1p(np.exp(x)) * sc.expit(x))
op(lambda x: sg.name(x, "v") * x, lambda x: x * x)

# Indexing
op(lambda x: x[0] * x[-1])
op(lambda x: x[1:] * x[:-1])
op(lambda x: x[2:] - 2 * x[1:-1] + x[:-2])
op(lambda x: flat(x[::2], x[1::3], x[-3:], x[:2]))
op(lambda x: flat(x[::-1], x[-2::-2], x[4:0:-1]))
op(lambda x: x[: x.shape[0] // 2] ** 2)
op(lambda A: A[1, ::-1] * A[-1])
op(lambda T: T[..., None, 0][:, 1:])
op(lambda x, i: x[i])
op(lambda x, p: x[p])
op(lambda x, p: flat(x[:p], x[p::-1]))
op(lambda x: x[[2, 0, 2, -1]])
op(lambda x: x[np.array([[0, 1], [-2, 0]])])
op(lambda u: u[np.array([True, False, True])])
op(lambda R: R[:, [True, False, True]])
op(lambda A, i: A[i])
op(lambda A, j: A[1:, j])
op(lambda A, i, j: A[i, j])
op(lambda A, i, j: A[i[:, None], j])
op(lambda T, i: T[i, :, 0])
op(lambda T, j: T[:, j, -1])
op(lambda T, i: T[None, i, ..., [1]])
op(lambda x: x[sg.arange(x.shape[0]) - 2], lambda x: x[np.arange(len(x)) - 2])
op(lambda z, i: z * sg.asarray([1.0, 2.0, 4.0])[i % 3], lambda z, i: z * 2.0 ** (i % 3))
op(lambda A, j: flat(np.take(A, j, axis=1), A.take(j)))
op(lambda x, i: np.take(x, 3 * i, mode="wrap") * np.take(x, 3 * i, mode="clip"))
op(lambda A, I: np.take_along_axis(A, I, 1))

# Updates
op(lambda x, a: x.at[1].set(a), lambda x, a: assigned(x, 1, a))
op(lambda x, y: x.at[1:].set(y[:-1]), lambda x, y: assigned(x, np.s_[1:], y[:-1]))
op(lambda x, y: x.at[::-2].add(y[::2]), lambda x, y: added(x, np.s_[::-2], y[::2]))
op(lambda A, x: A.at[:, -1].set(x), lambda A, x: assigned(A, np.s_[:, -1], x))
op(lambda x, i, z: x.at[i].add(z), lambda x, i, z: added(x, i, z))
op(lambda x, i, z: x.at[i].set(z), lambda x, i, z: assigned(x, i, z))
op(lambda x, p, a: x.at[p].add(a), lambda x, p, a: added(x, p, a))
op(lambda A, i, w: A.at[i].add(w), lambda A, i, w: added(A, i, w))
op(lambda A, j, z: A.at[1:, j].set(z), lambda A, j, z: assigned(A, np.s_[1:, j], z))
op(lambda A, i, j, z: A.at[i, j].add(z), lambda A, i, j, z: added(A, (i, j), z))
op(lambda A, i, j: A.at[i[:, None], j].set(0), lambda A, i, j: assigned(A, np.ix_(i, j), 0))
op(lambda x, u: x.at[[0, -1, 0]].set(u), lambda x, u: assigned(x, [0, -1, 0], u))
op(lambda x, a: x.at[x > 1].set(a), lambda x, a: assigned(x, x > 1, a))
op(lambda x, y: np.histogram(x, 3, (0.6, 1.4), weights=y)[0])
op(lambda x, u: x * np.digitize(x, np.sort(u)) + np.sum(np.histogram_bin_edges(u, 2)))
op(lambda z, i: np.bincount(i % 3, z, 4) / (1 + np.bincount(i % 4, minlength=4)))

# Reductions
op(lambda A: np.sum(A) * A.sum(0) * np.sum(A, 1, keepdims=True))
op(lambda T: T.sum(axis=(0, -1)))
op(lambda A, w: np.sum(A, axis=0, where=w > 1, initial=2.0))
op(lambda A: np.prod(A) + A.prod(axis=1))
op(lambda A: np.mean(A) * A.mean(axis=-1))
op(lambda A: np.max(A) * A.min(axis=0))
op(lambda A: np.max(A, axis=1, initial=1.2, where=A < 1.4))
op(lambda A: np.ptp(A, axis=0))
op(lambda A: np.var(A) + A.var(axis=0, ddof=1))
op(lambda A: np.std(A) + A.std(axis=1, keepdims=True))
op(lambda A, w, C: np.average(A, 1, w) + np.average(A, weights=C) + np.average(A, 1, C))
op(lambda A: A * np.any(A > 1.3, axis=0) + (A > 0.6).all() + np.count_nonzero(A > 1, axis=0))
op(lambda x: flat(*[f(np.where(x > 1.3, np.nan, x)) for f in (np.nansum, np.nanprod)]))
op(lambda x: flat(*[f(np.append(x, [1, np.nan, 2])) for f in (np.nanmean, np.nanstd, np.nanmin)]))
op(lambda A: np.linalg.norm(A) * np.linalg.norm(A, axis=1))
op(lambda x: flat(*[np.linalg.norm(x - 1, order) for order in (0, 1, 3, np.inf, -np.inf)]))
op(lambda A: flat(*[np.linalg.norm(A - 1, order) for order in ("fro", 1, -1, np.inf)]))
op(lambda A: np.add.reduce(A) * np.multiply.reduce(A) + np.maximum.reduce(A, axis=None))
op(lambda A: sg.logsumexp(A) + sg.logsumexp(A, 1), lambda A: sc.logsumexp(A) + sc.logsumexp(A, 1))
op(lambda A: np.logaddexp.reduce(A))
op(lambda A: sg.softmax(A, axis=1), lambda A: sc.softmax(A, axis=1))

# Products
op(lambda A, B: A @ B)
op(lambda x, A, w: flat(x @ A, A @ w, x @ x))
op(lambda T, B: T @ B.T)
op(lambda T: T.mT @ T)
op(lambda T, B, a: np.dot(A := T[..., 0], B) + np.dot(a, A[:, :1]))
op(lambda A, T: np.dot(A, T))
op(lambda A, C: np.inner(A, C) * np.vdot(A, C) + np.vecdot(A, C))
op(lambda x, A: np.outer(x, A))
op(lambda T, B: np.tensordot(T, B) * np.tensordot(B, T, ([1, 0], [2, 1])))
op(lambda x, A, B: np.linalg.multi_dot([x, A, B, B.T]))
op(lambda A, B: np.kron(A, B))
op(lambda R, u: np.cross(R, u))
op(lambda R: np.cross(R.T, R.T[::-1], axis=0))
op(lambda S: np.einsum("ii,ij->j", S, S) + np.einsum("ii->i", S) + np.einsum("ii", S))
op(lambda x, A, B: np.einsum("i,ij,jk,i->k", x, A, B, x, optimize=True))
op(lambda T, B: np.einsum("...j,kj->...k", T, B))
op(lambda A, x: np.einsum("ji,k", A, x))
op(lambda A, w: np.einsum(A, [0, 1], w[None], [0, 1], [0]))

# Shapes
op(lambda T: flat(T.T, T.transpose(1, 0, 2), np.moveaxis(T, 0, -1), T.swapaxes(0, 1)))
op(lambda A: A.reshape(A.shape[::-1]))
op(lambda T: T.reshape(T.shape[0], T.shape[1] * T.shape[2]))
op(lambda x: x.reshape(-1, 2))
op(lambda R: R.reshape(3, 1, -1, order="F"))
op(lambda A: np.squeeze(np.expand_dims(A, (0, 2)), axis=0).flatten())
op(lambda x, A: flat(np.broadcast_to(x, (2, *x.shape)), *np.broadcast_arrays(x[:, None], A)))
op(lambda a, x: flat(np.atleast_1d(a), np.atleast_2d(x).T, np.atleast_3d(x)))

# Joining and splitting
op(lambda x, w: np.concatenate([x, [1.0, 2.0], w, x[1:]]))
op(lambda A, R: np.concatenate([A, R], axis=-1))
op(lambda a, b, x: np.hstack([a, x, b]))
op(lambda x, y: np.stack([x, y, x * y], axis=1))
op(lambda a, b: np.stack([a * b, np.sin(a), 1.0]))
op(lambda A, w, x: flat(np.vstack([A, w]), np.column_stack([x, A]), np.dstack([A, A])))
op(lambda S, x, a: np.block([[S, x[:, None]], [x, a]]))
op(lambda x, a: flat(np.append(x, a), np.insert(x, 1, a), np.delete(x, -1)))
op(lambda u, a: flat(np.insert(u, [0, 2], a), np.delete(u, [0, 2])))
op(lambda x: np.multiply(*np.split(x, 2)))
op(lambda x: flat(*np.array_split(x, 4)[::-1]))
op(lambda A: flat(*np.hsplit(A, [1, 3])[::-1], *np.vsplit(A, [2])))

# Rearranging
op(lambda A: np.flip(A) * np.flipud(A) + np.fliplr(A) * np.rot90(A, 3).T)
op(lambda x: np.roll(x, 1) - np.roll(x, -1) * np.roll(x, 8))
op(lambda A, p: np.roll(A, (p, -2), (0, 1)) * np.roll(A, 3))
op(lambda A, a: np.pad(A, ((1, 0), (2, 1)), constant_values=((7.0, 8.0), (9.0, 6.0))) * a)
op(lambda x: np.pad(x, 1) + np.pad(x, 1, "edge") * np.pad(x, 1, "wrap"))
op(lambda x: np.pad(x, 1, "reflect") * np.pad(x, 1, "symmetric"))
op(lambda x: flat(*[np.pad(x, (2, 13), mode) for mode in ("wrap", "reflect", "symmetric")]))
op(lambda A: np.tile(A, (2, 1, 2)))
op(lambda A, u: flat(np.repeat(A, 2, axis=0), u.repeat([2, 0, 1])))
op(lambda x: sliding_window_view(x, 3))

# Diagonals
op(lambda x: np.diag(x, 1) + np.diag(x, -1) * np.diagflat(x, -1))
op(lambda A: flat(np.diag(A), np.diag(A, -3), A.diagonal(1), np.trace(A), A.trace(-1)))
op(lambda T: np.diagonal(T, 0, 2, 0))
op(lambda A: np.tril(A) * 2 + np.triu(A, 2))

# New arrays
op(lambda A: np.zeros_like(A) + np.ones_like(A) * np.full_like(A, A.sum()))
op(lambda S: S + sg.eye(S.shape[0], k=1), lambda S: S + np.eye(len(S), k=1))
op(lambda x: flat(x, sg.ones((2, x.size)), sg.zeros(2)), lambda x: flat(x, 1 + 0 * x, x**0, [0, 0]))
op(lambda x: x[sg.arange(x.size - 1, 0, -2)], lambda x: x[np.arange(x.size - 1, 0, -2)])
op(lambda a, b, x: np.linspace(a, b, x.shape[0]) * x)
op(lambda u, a: np.linspace(u, a, 4, endpoint=False, axis=1))
op(lambda a, b: np.geomspace(a, b, 4) + np.logspace(a, b, 4))
op(lambda x, w: flat(*np.meshgrid(x, w), *np.meshgrid(x, w, indexing="ij", sparse=True)))
op(lambda x: flat(np.vander(x, 3), np.vander(x, increasing=True)))

# Running along an axis
op(lambda A: flat(np.cumsum(A), A.cumsum(0), np.cumsum(A, axis=-1)))
op(lambda A: np.cumprod(A, axis=1))
op(lambda x: np.maximum.accumulate(x) * np.logaddexp.accumulate(x))
op(lambda T: np.apply_along_axis(lambda row: row[::-1] * np.sum(row), 1, T))
op(lambda a, x: sg.scan(lambda c, t: (np.sin(a * c) + t,) * 2, 1, x)[1], recurrence)

# Sorting and searching
op(lambda A: np.sort(A, axis=0) * np.sort(A))
op(lambda x, y: x[np.argsort(y)])
op(lambda A: A * np.argmax(A, axis=0) + A.argmin() + A.argmin(1, keepdims=True))
op(lambda x, z: z * np.searchsorted(np.sort(x), z))
op(lambda A: np.median(A) * np.median(A, axis=1))
op(lambda A: np.nanmedian(np.where(A.max(0) > A, A, np.nan), axis=0) * np.nanpercentile(A, 45))
op(lambda A: np.nanquantile(np.where(A.max() > A, A, np.nan), [0, 0.3, 1], axis=1))
op(lambda A: np.quantile(A, [0, 0.3, 1], axis=0) * np.percentile(A, 45, keepdims=True))

# Sampled data
op(lambda A: flat(np.diff(A), np.diff(A, 2, axis=0)))
op(lambda x, a: flat(np.diff(x, prepend=a), np.ediff1d(x, to_end=1.0)))
op(lambda A, w: np.trapezoid(A, w) + np.trapezoid(A, dx=0.5))
op(lambda A, a: flat(*np.gradient(A, a), np.gradient(A, axis=0, edge_order=2)))
op(lambda x, y: np.gradient(x, np.cumsum(y), edge_order=2))
op(lambda z, x, y: np.interp(4 * z - 2, np.cumsum(x) / 2, y))
op(lambda z, u: np.interp(z, [0.7, 1.0, 1.2], u, left=-1.0, right=5.0))
op(lambda z, u: np.interp(9 * z, [1.0, 0.2, 2.5], u, period=2.0))
op(lambda w, x: np.polyval(w, x))
op(lambda u, A: np.polyval(u, A) * np.polyval([1, -2], A))
op(lambda x, w: flat(*[np.convolve(x, w, mode) for mode in ("full", "same", "valid")]))
op(lambda x, w: flat(*[np.correlate(w, x, mode) for mode in ("full", "same", "valid")]))
op(lambda x: np.convolve(x, [1.0, -2.0, 1.0], "same"))
op(lambda R: np.cov(R, rowvar=False) + np.corrcoef(R.T))
op(lambda u, v: np.cov(u, u * v, fweights=[1, 3, 2], aweights=u))

assert len({operation.name for operation in OPERATIONS}) == len(OPERATIONS)
