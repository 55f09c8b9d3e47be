"""The 13 workloads behind the headline figure. Each formula is written once, for every tool."""

import math

import numpy as np

from benchmarks.workload import ARRAY_PEERS, SympyWorkload, Workload


def peak_fit(xp, p, x, y):
    peaks = sum(p[k] * xp.exp(-0.5 * ((x - p[k + 1]) / p[k + 2]) ** 2) for k in (0, 3, 6))
    return xp.sum((peaks + p[9] - y) ** 2)


def peak_fit_data(rng, n):
    p = np.array([1.0, 2.5, 0.6, 0.7, 5.0, 0.9, 1.3, 7.5, 0.5, 0.1])
    return p, np.linspace(0, 10, n), rng.uniform(0, 1, n)


def rosenbrock(xp, x):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def call_price(xp, spot, strike, time, rate, volatility):
    def normal_cdf(z):
        return 0.5 * xp.erfc(-z / math.sqrt(2))

    spread = volatility * xp.sqrt(time)
    d1 = (xp.log(spot / strike) + (rate + volatility**2 / 2) * time) / spread
    return spot * normal_cdf(d1) - strike * xp.exp(-rate * time) * normal_cdf(d1 - spread)


def option_data(rng, n):
    ranges = (50, 150), (50, 150), (0.1, 2), (0.01, 0.08), (0.1, 0.6)
    return tuple(rng.uniform(low, high, n) for low, high in ranges)


def logistic_loss(xp, w, X, y):
    return xp.sum(xp.softplus(-y * (X @ w)))


def logistic_data(rng, n):
    return rng.normal(0, 0.2, 32), rng.normal(size=(n, 32)), rng.choice([-1.0, 1.0], n)


def lennard_jones(xp, r):
    i = xp.arange(r.shape[0])
    pair = i[:, None] < i[None, :]
    squared = xp.sum((r[:, None] - r[None, :]) ** 2, axis=-1)
    # The inner `where` is for the peers, whose gradient is NaN on the diagonal without it.
    inverse6 = 1 / xp.where(pair, squared, 1.0) ** 3
    return xp.sum(xp.where(pair, 4 * (inverse6**2 - inverse6), 0.0))


def atom_data(rng, n):
    side = math.ceil(n ** (1 / 3))
    lattice = np.indices((side, side, side)).reshape(3, -1).T[:n]
    return (np.ascontiguousarray(1.2 * lattice + rng.uniform(-0.1, 0.1, (n, 3))),)


def sample_loss(xp, W, b, v, x, y):
    return (v @ xp.tanh(W @ x + b) - y) ** 2


def sample_data(rng, n):
    return tuple(rng.normal(0, 0.5, shape) for shape in ((16, 8), 16, 16, (n, 8), n))


def cross_entropy(xp, logits, labels):
    return xp.mean(xp.logsumexp(logits, axis=1) - logits[xp.arange(logits.shape[0]), labels])


def mlp_loss(xp, A, B, X, labels):
    return cross_entropy(xp, xp.tanh(X @ A) @ B, labels)


def mlp_data(rng, n):
    A, B = rng.normal(0, 0.04, (784, 256)), rng.normal(0, 0.06, (256, 10))
    return A, B, rng.normal(size=(n, 784)), rng.integers(0, 10, n)


def reprojection_error(xp, camera, point, observed):
    rotation, translation, focal, k1, k2 = camera[:3], camera[3:6], camera[6], camera[7], camera[8]
    angle = xp.sqrt(xp.sum(rotation**2))
    axis = rotation / angle
    cos, sin = xp.cos(angle), xp.sin(angle)
    turned = point * cos + xp.cross(axis, point) * sin + axis * xp.sum(axis * point) * (1 - cos)
    moved = turned + translation
    image = moved[:2] / moved[2]
    r2 = xp.sum(image**2)
    return focal * (1 + k1 * r2 + k2 * r2**2) * image - observed


def observation_data(rng, n):
    cameras = rng.normal([0, 0, 0, 0, 0, 8, 5, 0, 0], 0.3, (n, 9))
    return cameras, rng.uniform(-1, 1, (n, 3)), rng.normal(size=(n, 2))


def mixture_log_likelihood(xp, logits, means, log_diagonals, lower, x):
    factors = xp.tril(lower, -1) + xp.exp(log_diagonals)[:, :, None] * xp.eye(x.shape[1])
    z = xp.einsum("kij,nkj->nki", factors, x[:, None] - means[None, :])
    terms = logits + xp.sum(log_diagonals, axis=1) - 0.5 * xp.sum(z**2, axis=2)
    return xp.sum(xp.logsumexp(terms, axis=1)) - x.shape[0] * xp.logsumexp(logits, axis=0)


def mixture_data(rng, n):
    parameters = (rng.normal(0, 0.3, shape) for shape in (25, (25, 10), (25, 10), (25, 10, 10)))
    return *parameters, rng.normal(size=(n, 10))


def ode_loss(xp, p, start, observed):
    dt = 0.01

    def rates(u):
        return xp.stack([p[0] * u[0] - p[1] * u[0] * u[1], p[3] * u[0] * u[1] - p[2] * u[1]])

    def step(u, target):
        k1 = rates(u)
        k2 = rates(u + dt / 2 * k1)
        k3 = rates(u + dt / 2 * k2)
        k4 = rates(u + dt * k3)
        u = u + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return u, xp.sum((u - target) ** 2)

    _, errors = xp.scan(step, start, observed)
    return xp.sum(errors)


def ode_data(rng, n):
    return np.array([1.5, 1.0, 3.0, 1.0]), np.array([1.0, 1.0]), rng.uniform(0.5, 4, (n, 2))


def pendulum_forcing(links):
    import sympy as sp
    from sympy.physics.mechanics import dynamicsymbols
    from sympy.physics.mechanics.models import n_link_pendulum_on_cart

    kane = n_link_pendulum_on_cart(links)
    constants = [*sp.symbols(f"m:{links + 1} l:{links} g"), dynamicsymbols("F")]
    return {"state": [*kane.q, *kane.u], "constants": constants}, kane.forcing


def pendulum_data(rng, links):
    return rng.normal(size=2 * links + 2), rng.uniform(0.5, 1.5, 2 * links + 3)


def bratu_residual(xp, u):
    h = 1 / (u.shape[0] - 1)
    inner = u[1:-1, 1:-1]
    neighbours = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    return 4 * inner - neighbours - 6 * h**2 * xp.exp(inner)


_FIT = {
    "formula": peak_fit,
    "shapes": {"p": 10, "x": "n", "y": "n"},
    "make_data": peak_fit_data,
    "wrt": ("p",),
}

WORKLOADS = (
    Workload(name="fit-small", size=250, large=2500, **_FIT),
    Workload(name="fit-large", size=10**6, large=10**7, tiny=70, **_FIT),
    Workload(
        name="rosenbrock",
        formula=rosenbrock,
        shapes={"x": "n"},
        make_data=lambda rng, n: (rng.uniform(-1, 1, n),),
        wrt=("x",),
        size=10**6,
        large=10**7,
    ),
    Workload(
        name="black-scholes",
        formula=call_price,
        shapes=dict.fromkeys(["spot", "strike", "time", "rate", "volatility"], ()),
        make_data=option_data,
        wrt=("spot", "time", "rate", "volatility"),
        derivative="elementwise",
        size=10**6,
        large=10**7,
    ),
    Workload(
        name="logistic",
        formula=logistic_loss,
        shapes={"w": "d", "X": ("n", "d"), "y": "n"},
        make_data=logistic_data,
        wrt=("w",),
        size=10**5,
        large=10**6,
    ),
    Workload(
        name="lennard-jones",
        formula=lennard_jones,
        shapes={"r": ("n", 3)},
        make_data=atom_data,
        wrt=("r",),
        size=1000,
        large=3162,
    ),
    Workload(
        name="per-sample",
        formula=sample_loss,
        shapes={"W": (16, 8), "b": 16, "v": 16, "x": 8, "y": ()},
        make_data=sample_data,
        wrt=("W", "b", "v"),
        derivative="per-sample",
        mapped=("x", "y"),
        size=4096,
        large=40960,
    ),
    Workload(
        name="mlp",
        formula=mlp_loss,
        shapes={"A": ("d", "h"), "B": ("h", 10), "X": ("n", "d"), "labels": "n"},
        make_data=mlp_data,
        wrt=("A", "B"),
        size=256,
        large=2560,
        tiny=3,
    ),
    Workload(
        name="reprojection",
        formula=reprojection_error,
        shapes={"camera": 9, "point": 3, "observed": 2},
        make_data=observation_data,
        wrt=("camera", "point"),
        derivative="per-sample",
        mapped=("camera", "point", "observed"),
        size=10**5,
        large=10**6,
    ),
    Workload(
        name="gmm",
        formula=mixture_log_likelihood,
        shapes={
            "logits": "k",
            "means": ("k", 10),
            "log_diagonals": ("k", 10),
            "lower": ("k", 10, 10),
            "x": ("n", 10),
        },
        make_data=mixture_data,
        wrt=("logits", "means", "log_diagonals", "lower"),
        size=1000,
        large=10**4,
    ),
    Workload(
        name="ode",
        formula=ode_loss,
        shapes={"p": 4, "start": 2, "observed": ("n", 2)},
        make_data=ode_data,
        wrt=("p", "start"),
        size=1000,
        large=10**4,
        skipped={"torch.compile": "it unrolls every step, which takes minutes"},
    ),
    SympyWorkload(
        name="pendulum",
        formula=pendulum_forcing,
        shapes={"state": "n", "constants": "m"},
        make_data=pendulum_data,
        wrt=("state",),
        derivative="jacobian",
        size=10,
        large=None,  # More links are another formula, not more data.
        tiny=2,
        peers=(*ARRAY_PEERS, "casadi", "lambdify"),
        least_ratio=2,
    ),
    Workload(
        name="bratu",
        formula=bratu_residual,
        shapes={"u": ("n", "n")},
        make_data=lambda rng, n: (rng.uniform(0, 1, (n, n)),),
        wrt=("u",),
        derivative="sparse",
        size=300,
        large=945,
        tiny=7,
        peers=("casadi",),  # JAX and PyTorch have no sparse Jacobians.
        least_ratio=2,
    ),
)
