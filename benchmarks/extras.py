"""More formulas of the same kinds, outside the headline figure, to show cliffs that it hides."""

import numpy as np

from benchmarks.workload import Workload
from benchmarks.workloads import cross_entropy


def wave_fit(xp, p, t, y):
    waves = sum(p[k] * xp.sin(p[k + 1] * t + p[k + 2]) for k in (0, 3))
    return xp.sum((waves + p[6] * xp.exp(-p[7] * t) * xp.cos(p[8] * t) - y) ** 2)


def power_fit(xp, p, x, y):
    hill = p[0] * x ** p[1] / (p[2] ** p[1] + x ** p[1])
    return xp.sum((hill + p[3] * (1 + x) ** -1.5 + p[4] * x**3 - y) ** 2)


def curve_data(parameters):
    def make(rng, n):
        return rng.uniform(0.5, 2, parameters), rng.uniform(0.1, 10, n), rng.normal(size=n)

    return make


def denoising_energy(xp, u, image):
    down, right = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
    return xp.sum((u - image) ** 2) + 0.3 * xp.sum(xp.sqrt(1e-3 + down**2 + right**2))


def spring_energy(xp, points, edges, rest):
    lengths = xp.sqrt(xp.sum((points[edges[:, 0]] - points[edges[:, 1]]) ** 2, axis=1))
    return xp.sum((lengths - rest) ** 2)


def mesh_data(rng, n):
    first = np.repeat(np.arange(n), 3)
    edges = np.stack([first, (first + rng.integers(1, min(n, 300), 3 * n)) % n], axis=1)
    return rng.normal(size=(n, 3)), edges, rng.uniform(0.5, 2, 3 * n)


def softmax_loss(xp, W, b, X, labels):
    return cross_entropy(xp, X @ W + b, labels)


def softmax_data(rng, n):
    return *(rng.normal(size=shape) for shape in ((6, 4), 4, (n, 6))), rng.integers(0, 4, n)


def ranking_loss(xp, scores, grades):
    better = grades[:, None] > grades[None, :]
    return xp.sum(xp.where(better, xp.softplus(scores[None, :] - scores[:, None]), 0.0))


def garch_loss(xp, p, returns):
    def step(variance, r):
        return p[0] + p[1] * r**2 + p[2] * variance, xp.log(variance) + r**2 / variance

    _, terms = xp.scan(step, p[3], returns)
    return xp.sum(terms)


def kernel_ridge_loss(xp, scales, weights, X, y):
    Z = X / scales
    K = xp.exp(-0.5 * xp.sum((Z[:, None] - Z[None, :]) ** 2, axis=-1))
    predicted = K @ weights
    return xp.sum((predicted - y) ** 2) + 0.1 * (weights @ predicted)


def kernel_data(rng, n):
    return rng.uniform(0.5, 2, 4), *(rng.normal(size=shape) for shape in (n, (n, 4), n))


EXTRAS = (
    Workload(
        name="trig-fit",
        formula=wave_fit,
        shapes={"p": 9, "t": "n", "y": "n"},
        make_data=curve_data(9),
        wrt=("p",),
        size=10**6,
        large=10**7,
    ),
    Workload(
        name="powers",
        formula=power_fit,
        shapes={"p": 5, "x": "n", "y": "n"},
        make_data=curve_data(5),
        wrt=("p",),
        size=10**6,
        large=10**7,
    ),
    Workload(
        name="stencil",
        formula=denoising_energy,
        shapes={"u": ("n", "m"), "image": ("n", "m")},
        make_data=lambda rng, n: (rng.uniform(size=(n, n)), rng.uniform(size=(n, n))),
        wrt=("u",),
        size=1000,
        large=3162,
    ),
    Workload(
        name="mesh",
        formula=spring_energy,
        shapes={"points": ("n", 3), "edges": ("e", 2), "rest": "e"},
        make_data=mesh_data,
        wrt=("points",),
        size=10**5,
        large=10**6,
    ),
    Workload(
        name="softmax",
        formula=softmax_loss,
        shapes={"W": (6, 4), "b": 4, "X": ("n", 6), "labels": "n"},
        make_data=softmax_data,
        wrt=("W", "b"),
        size=10**5,
        large=10**6,
    ),
    Workload(
        name="pairwise",
        formula=ranking_loss,
        shapes={"scores": "n", "grades": "n"},
        make_data=lambda rng, n: (rng.normal(size=n), rng.normal(size=n)),
        wrt=("scores",),
        size=1000,
        large=3162,
    ),
    Workload(
        name="recurrence",
        formula=garch_loss,
        shapes={"p": 4, "returns": "n"},
        make_data=lambda rng, n: (np.array([0.1, 0.1, 0.8, 1.0]), rng.normal(size=n)),
        wrt=("p",),
        size=5000,
        large=50000,
        skipped={"torch.compile": "it unrolls every step, which takes minutes"},
    ),
    Workload(
        name="kernel-matrix",
        formula=kernel_ridge_loss,
        shapes={"scales": 4, "weights": "n", "X": ("n", 4), "y": "n"},
        make_data=kernel_data,
        wrt=("scales", "weights"),
        size=1000,
        large=3162,
    ),
)
