"""Functions of many kinds, with arguments, for every way of reading one."""

import numpy as np
import sympy as sp
from scipy.special import gammaln

import symgrad as sg

SIZES = {"n": 4, "d": 3, "c": 2}
DATA = {"w": "d", "X": ("n", "d"), "y": "n"}
a, k, t, x, y = sp.symbols("a k t x y")


def least_squares():
    return sg.trace(lambda w, X, y: np.sum((X @ w - y) ** 2), **DATA)


def logistic():
    return sg.trace(lambda w, X, y: np.sum(np.logaddexp(0, -y * (X @ w))), **DATA)


def cross_entropy():
    def loss(W, X, y):
        z = X @ W
        z = z - z.max(axis=1, keepdims=True)
        logs = z - np.log(np.exp(z).sum(axis=1, keepdims=True))
        return -np.mean(logs[sg.arange(X.shape[0]), y])

    return sg.trace(loss, W=("d", "c"), X=("n", "d"), y=sg.array("y", "n", int))


def rosenbrock():
    return sg.trace(lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2), x="n")


def poisson():
    def likelihood(w, X, y):
        mu = sg.name(np.exp(X @ w), "mu")
        return np.sum(y * np.log(mu) - mu - gammaln(y + 1))

    return sg.trace(likelihood, **DATA)


def gaussian():
    i, n = sp.symbols("i n", integer=True)
    mu, sigma, data = sp.Symbol("mu"), sp.Symbol("sigma", positive=True), sp.IndexedBase("x", n)
    term = -((data[i] - mu) ** 2) / (2 * sigma**2) - sp.log(sigma * sp.sqrt(2 * sp.pi))
    return sg.function({"theta": [mu, sigma], "x": data}, sp.Sum(term, (i, 0, n - 1)))


def recurrent():
    def loss(a, x):
        last, states = sg.scan(lambda h, v: (np.tanh(a * h + v), h), 0.0, x)
        return last + np.sum(states**2)

    return sg.trace(loss, x="n")


def nested(depth):
    """Traced, since SymPy's cache takes for ever to compare two such expressions."""

    def repeated(x):
        e = x
        for _ in range(depth):
            e = np.sin(e) * e + x
        return e

    return sg.trace(repeated)


def _bernoulli(w, b, X, y):
    p = 1 / (1 + np.exp(-(X @ w + b)))
    return -np.sum(y * np.log(p) + (1 - y) * np.log(1 - p))


def _network(W, v, X, y):
    return np.sum((np.maximum(X @ W - 1, 0) @ v - y) ** 2)


def _pairs(x):
    i = sg.arange(x.shape[0])
    return np.sum(np.where(i[:, None] > i, np.sin(x[:, None] - 2 * x), 0))


_PIECES = sp.Piecewise((x**2, x < 0.5), (sp.sin(x * y), x < y), (sp.gamma(y) / x, True))
_KINKS = sp.sqrt(x**2 + y**2) + x**y + sp.Max(x, y) * sp.Abs(y - 1) + sp.atan2(x, y)

DERIVATIVES = {
    "least squares": lambda: least_squares().value_and_grad("w"),
    "logistic hessian": lambda: logistic().hessian("w"),
    "logistic hvp": lambda: logistic().hvp("w"),
    "bernoulli": lambda: sg.trace(_bernoulli, **DATA).grad(("w", "b")),
    "cross-entropy": lambda: cross_entropy().grad("W"),
    "softmax": lambda: sg.trace(sg.softmax, a="n").jacobian(),
    "logsumexp": lambda: sg.trace(lambda x: np.log(np.sum(np.exp(x))), x="n").value_and_grad(),
    "rosenbrock": lambda: rosenbrock().value_and_grad(),
    "rosenbrock hessian": lambda: rosenbrock().hessian(),
    "poisson": lambda: poisson().value_and_grad("w"),
    "gaussian": lambda: gaussian().hessian("theta", value=True),
    "scan": lambda: recurrent().value_and_grad("a"),
    "relu": lambda: sg.trace(_network, W=("d", "c"), v="c", X=("n", "d"), y="n").grad(("W", "v")),
    "triangle": lambda: sg.trace(_pairs, x="n").value_and_grad(),
    "reductions": lambda: sg.trace(lambda x: x.max() * x.prod() + x.std(), x="n").grad(),
    "cumsum": lambda: sg.trace(lambda x: np.sum(np.cumsum(x) ** 2) + x[0] * x[-1], x="n").grad(),
    "strides": lambda: sg.trace(lambda x: np.sum(x[::2] ** 3) + x @ x[::-1], x="n").grad(),
    "solve": lambda: sg.trace(lambda A, b: b @ np.linalg.solve(A, b), A=("d", "d"), b="d").grad(),
    "batch": lambda: sg.trace(lambda w, x: np.sin(w @ x), w="d", x="d").grad("w").batch("x"),
    "vjp": lambda: sg.trace(lambda A, x: np.sin(A @ x), A=("n", "d"), x="d").vjp(),
    "jvp": lambda: sg.trace(lambda a, x: np.exp(a * x[1:]) / x[:-1], x="n").jvp(),
    "model": lambda: sg.function([[a, k], t], [a * sp.exp(-k * t), sp.sin(a * k)]).jacobian([a, k]),
    "pieces": lambda: sg.function([x, y], _PIECES).grad(),
    "kinks": lambda: sg.function([x, y], _KINKS).grad(value=True),
}


V = np.array([0.5, -1.0, 2.0, 1.5])
#: Of a vector and an integer. Each resembles something that a closed form leaves out or renames.
LOOKALIKES = {
    "an angle": lambda v, k: v[0] * np.where(k < 0, k + 360, k),
    "v[:-1][k]": lambda v, k: v[:-1][k],
    "integer extremes": lambda v, k: v[0] * np.maximum(k, 1) + np.minimum(k, 0) + 3 * np.abs(k),
    "a step": lambda v, k: np.where(v[1] > v[0], 1, np.where(v[0] == v[1], 0.5, v[2])),
    "NaN unless equal": lambda v, k: np.where(v[0] == v[1], v[2], np.nan),
    "a mask of NaN": lambda v, k: v[0] * np.where(v[1] < 0, np.nan, 1),
    "a mask of inf": lambda v, k: np.sum(np.where(np.where(v > 0, v, np.inf) < np.inf, v, 0)),
    "a shift in a tail": lambda v, k: np.sum(np.exp(v[3:] - v.max())),
    "a shift in a branch": lambda v, k: np.where(k > 9, np.sum(np.exp(v - v.max())), 0),
}


def sizes_of(f):
    names = [size.attr[0] for size in sg.graph.sizes_in(f._definition.program.inputs)]
    return {name: SIZES.get(name, 2) for name in names}


def arguments(f, seed=0):
    """Positive reals, and integers that are 0 or 1."""
    generator, sizes = np.random.default_rng(seed), sizes_of(f)
    numbers = {sg.graph.size(name): sg.graph.integer(n) for name, n in sizes.items()}
    found = []
    for node in sg.graph.replace(f._definition.program.inputs, numbers):
        shape = [length.attr for length in node.shape]
        is_real = node.dtype == "real"
        value = generator.uniform(0.2, 1.2, shape) if is_real else generator.integers(2, size=shape)
        found.append(value if shape else value.item())
    return found
