"""Models beyond the thirty of `tools.standard_results`, for formulas and for proofs."""

import numpy as np
import sympy as sp
from numpy.linalg import det, inv, norm, slogdet, solve
from scipy import special

import symgrad as sg

DATA = {"w": "d", "X": ("n", "d"), "y": "n"}
SQUARE = ("n", "n")


def mlp(W1, W2, W3, x, y):
    h1 = np.tanh(W1 @ x)
    h2 = sg.sigmoid(W2 @ h1)
    return np.sum((W3 @ h2 - y) ** 2) / 2


def relu(W1, W2, X, Y):
    Z = X @ W1
    H = np.maximum(Z, 0)
    return np.mean((H @ W2 - Y) ** 2)


def row_norm(X, gamma):
    mu = X.mean(axis=-1, keepdims=True)
    var = X.var(axis=-1, keepdims=True)
    Xhat = (X - mu) / np.sqrt(var + 1e-5)
    return gamma * Xhat


def own_attention(Q, K, V):
    S = Q @ K.mT / np.sqrt(Q.shape[-1])
    E = np.exp(S - S.max(axis=-1, keepdims=True))
    A = E / E.sum(axis=-1, keepdims=True)
    return A @ V


def causal(Q, K, V):
    i = np.arange(len(Q))
    return sg.softmax(np.where(i[:, None] >= i, Q @ K.T, -np.inf), axis=1) @ V


def block(X, Wq, Wk, Wv, W1, W2):
    H = X / np.sqrt(np.mean(X**2, axis=1, keepdims=True) + 1e-6)
    Q, K, V = H @ Wq, H @ Wk, H @ Wv
    P = sg.softmax(Q @ K.T, axis=1)
    Y = X + P @ V
    return Y + np.tanh(Y @ W1) @ W2


def huber(w, X, y):
    r = X @ w - y
    return np.sum(np.where(np.abs(r) < 1, r**2 / 2, np.abs(r) - 0.5))


def cross_entropy(W, b, X, Y):
    logits = X @ W + b
    logits = logits - logits.max(axis=1, keepdims=True)
    logp = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return -np.mean(np.sum(Y * logp, axis=1))


def isochoric(F, mu, kappa):
    J = det(F)
    I1 = np.sum(F * F)
    return mu / 2 * (J ** (-2 / 3) * I1 - 3) + kappa / 2 * (J - 1) ** 2


def displaced(H, mu, lam):
    F = np.eye(3) + H
    J = det(F)
    return mu / 2 * (np.trace(F.T @ F) - 3) - mu * np.log(J) + lam / 2 * np.log(J) ** 2


def samples(mu, S, X):
    R = X - mu
    return -0.5 * np.sum(R * solve(S, R.T).T) - 0.5 * len(X) * slogdet(S)[1]


def kernel(ell, D, y):
    K = np.exp(-D / (2 * ell**2)) + 0.1 * np.eye(len(y))
    return y @ solve(K, y) + np.log(det(K))


def gated(x, W, V):
    a = W @ x
    return a * sg.sigmoid(a) * (V @ x)


def contrastive(A, B, tau):
    S = A @ B.T / tau
    return np.mean(special.logsumexp(S, axis=1) - np.diag(S))


def scalars(a, b):
    r = np.sqrt(a**2 + b**2 + 1)
    return np.exp(-r) / r


def in_sympy():
    m, n = sp.symbols("m n", integer=True)
    A, x, b = sp.MatrixSymbol("A", m, n), sp.MatrixSymbol("x", n, 1), sp.MatrixSymbol("b", m, 1)
    return sg.function([A, x, b], ((A * x - b).T * (A * x - b))[0, 0])


def sympy_gaussian():
    n = sp.Symbol("n", integer=True)
    S, x = sp.MatrixSymbol("S", n, n), sp.MatrixSymbol("x", n, 1)
    value = sp.Trace(x.T * S.I * x) + sp.log(sp.Determinant(S))
    return sg.function([S, x], value, assume={S: "positive definite"})


def sympy_sums():
    i, j, n, d = sp.symbols("i j n d", integer=True)
    w, X, y = sp.IndexedBase("w", d), sp.IndexedBase("X", (n, d)), sp.IndexedBase("y", n)
    z = sp.Sum(X[i, j] * w[j], (j, 0, d - 1))
    return sg.function([w, X, y], sp.Sum(sp.log(1 + sp.exp(-y[i] * z)), (i, 0, n - 1)))


def _on_data(model):
    return sg.trace(model, **DATA)


_HEAD = {"Q": ("n", "d"), "K": ("n", "d"), "V": ("n", "e")}
_BLOCK = {"X": ("n", "d"), "W1": ("d", "h"), "W2": ("h", "d")}
_BLOCK |= dict.fromkeys(["Wq", "Wk", "Wv"], ("d", "d"))
_MLP = {"W1": ("h", "d"), "W2": ("k", "h"), "W3": ("c", "k"), "x": "d", "y": "c"}
_RELU = {"W1": ("d", "h"), "W2": ("h", "k"), "X": ("n", "d"), "Y": ("n", "k")}
_CLASSES = {"W": ("d", "k"), "b": "k", "X": ("n", "d"), "Y": ("n", "k")}
_COVARIANCE = sg.array("S", ("d", "d"), assume="positive definite")
_DISTANCES = sg.array("D", SQUARE, assume="symmetric")

MODELS = {
    "mlp": lambda: sg.trace(mlp, **_MLP).grad(("W1", "W2", "W3")),
    "relu": lambda: sg.trace(relu, **_RELU).value_and_grad(("W1", "W2")),
    "row norm": lambda: sg.trace(row_norm, X=("n", "d"), gamma="d").vjp(),
    "norm jacobian": lambda: sg.trace(row_norm, X="d", gamma="d").jacobian("X"),
    "own attention": lambda: sg.trace(own_attention, **_HEAD).vjp("Q"),
    "heads": lambda: sg.trace(own_attention, **{k: ("b", *v) for k, v in _HEAD.items()}).vjp(),
    "batched layer": lambda: sg.trace(
        lambda X, W: np.tanh(X @ W), X=("b", "n", "d"), W=("d", "h")
    ).vjp(),
    "causal": lambda: sg.trace(causal, **_HEAD).vjp("Q"),
    "block": lambda: sg.trace(block, **_BLOCK).vjp(("X", "Wq")),
    "huber": lambda: _on_data(huber).grad("w"),
    "lasso": lambda: _on_data(lambda w, X, y: norm(X @ w - y) + np.sum(np.abs(w))).grad("w"),
    "hinge": lambda: _on_data(lambda w, X, y: np.sum(np.maximum(0, 1 - y * (X @ w)) ** 2)).grad(
        "w"
    ),
    "probit": lambda: _on_data(lambda w, X, y: np.sum(special.log_ndtr(y * (X @ w)))).grad("w"),
    "student": lambda: _on_data(lambda w, X, y: np.sum(np.log1p((y - X @ w) ** 2))).hessian("w"),
    "margins": lambda: _on_data(lambda w, X, y: np.mean(np.logaddexp(0, -y * (X @ w)))).hessian(
        "w"
    ),
    "cross-entropy": lambda: sg.trace(cross_entropy, **_CLASSES).grad(("W", "b")),
    "isochoric": lambda: sg.trace(isochoric, F=(3, 3)).grad("F"),
    "displaced": lambda: sg.trace(displaced, H=(3, 3)).grad("H"),
    "nothing": lambda: sg.trace(lambda A, x: A.sum(), A=SQUARE, x="n").grad(),
    "columns": lambda: sg.trace(lambda A: sg.logsumexp(A, axis=0) @ A, A=SQUARE).vjp(),
    "samples": lambda: sg.trace(samples, mu="d", S=_COVARIANCE, X=("n", "d")).grad(("mu", "S")),
    "kernel": lambda: sg.trace(kernel, D=_DISTANCES, y="n").grad("ell"),
    "gated": lambda: sg.trace(gated, x="d", W=("h", "d"), V=("h", "d")).jacobian("x"),
    "contrastive": lambda: sg.trace(contrastive, A=("n", "d"), B=("n", "d")).grad("A"),
    "cosine": lambda: sg.trace(lambda a, b: a @ b / (norm(a) * norm(b)), a="n", b="n").grad("a"),
    "entropy": lambda: sg.trace(lambda p: -np.sum(p * np.log(p)), p="n").hessian(),
    "logsumexp": lambda: sg.trace(lambda A, x: sg.logsumexp(A @ x), A=("m", "n"), x="n").hessian(
        "x"
    ),
    "dirichlet": lambda: sg.trace(
        lambda a: special.gammaln(a.sum()) - special.gammaln(a).sum(), a="k"
    ).hessian(),
    "inverse": lambda: sg.trace(lambda A: inv(A), A=SQUARE).jvp(),
    "trace": lambda: sg.trace(
        lambda A, B, C: np.trace(A @ inv(B) @ C), A=SQUARE, B=SQUARE, C=SQUARE
    ).grad("B"),
    "determinant": lambda: sg.trace(lambda A: det(A), A=SQUARE).hvp(),
    "design": lambda: sg.trace(
        lambda w, X: slogdet(X.T @ (w[:, None] * X))[1], w="n", X=("n", "d")
    ).grad("w"),
    "quadratic": lambda: sg.trace(lambda x, A: x @ A @ x + x.sum(), x="n", A=SQUARE).grad(),
    "distances": lambda: sg.trace(
        lambda X, C, R: np.sum(R * ((X[:, None] - C) ** 2).sum(-1)),
        X=("n", "d"),
        C=("k", "d"),
        R=("n", "k"),
    ).grad("C"),
    "gelu": lambda: sg.trace(lambda x: x * (1 + special.erf(x / np.sqrt(2))) / 2, x="n").vjp(),
    "per sample": lambda: sg.trace(lambda w, x: np.sin(w @ x), w="d", x="d").grad("w").batch("x"),
    "scalars": lambda: sg.trace(scalars).grad(),
    "sympy": lambda: in_sympy().grad(("x", "A")),
    "sympy hessian": lambda: in_sympy().hessian("x"),
    "sympy gaussian": lambda: sympy_gaussian().grad("S"),
    "sympy sums": lambda: sympy_sums().grad("w"),
}
