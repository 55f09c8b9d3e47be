"""Thirty standard derivatives, each printed by `formula()` and proved by `check()`.

python -m tools.standard_results          writes the best dozen to docs/closed-forms.md
python -m tools.standard_results --all    prints all thirty, beside the textbook's formulas
"""

import argparse
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import det, slogdet, solve
from scipy.special import gammaln

import symgrad as sg

PAGE = Path(__file__).parents[1] / "docs" / "closed-forms.md"


class Result(NamedTuple):
    title: str
    model: Callable[..., Any]
    shapes: dict[str, Any]
    #: A method of `Function`, and what it is by.
    method: str
    wrt: Any
    #: With the lines that it needs, in the words of `formula()`.
    textbook: str
    is_shown: bool = False

    def derivative(self) -> sg.Function:
        names = inspect.signature(self.model).parameters
        f = sg.trace(self.model, **{k: v for k, v in self.shapes.items() if k in names})
        return getattr(f, self.method)(self.wrt)  # type: ignore[no-any-return]


def least_squares(A, x, b):
    return np.sum((A @ x - b) ** 2) / 2


def ridge(w, X, y, lam):
    r = X @ w - y
    return (r @ r + lam * w @ w) / 2


def weighted_least_squares(w, X, y, W):
    r = y - X @ w
    return r @ W @ r / 2


def rayleigh_quotient(x, A):
    rho = (x @ A @ x) / (x @ x)
    return rho


def logistic(w, X, y):
    p = 1 / (1 + np.exp(-X @ w))
    return -np.sum(y * np.log(p) + (1 - y) * np.log(1 - p))


def poisson(w, X, y):
    mu = np.exp(X @ w)
    return np.sum(y * np.log(mu) - mu - gammaln(y + 1))


def gamma_regression(w, X, y):
    mu = np.exp(X @ w)
    return -np.sum(y / mu + np.log(mu))


def softmax_regression(W, X, Y):
    Z = X @ W
    return np.sum(sg.logsumexp(Z, axis=1)) - np.sum(Y * Z)


def gaussian(x, mu, Sigma):
    r = x - mu
    return -(r @ solve(Sigma, r) + slogdet(Sigma)[1]) / 2


def graphical_model(Theta, S):
    return slogdet(Theta)[1] - np.trace(S @ Theta)


def gaussian_kl(mu, Sigma, m, K):
    r = m - mu
    return (np.trace(solve(K, Sigma)) + r @ solve(K, r) + slogdet(K)[1] - slogdet(Sigma)[1]) / 2


def gaussian_process(sigma, K, y):
    C = K + sigma**2 * np.eye(len(y))
    alpha = solve(C, y)
    return -(y @ alpha + slogdet(C)[1]) / 2


def factorisation(U, V, X, lam):
    R = U @ V.T - X
    return (np.sum(R**2) + lam * np.sum(U**2) + lam * np.sum(V**2)) / 2


def completion(U, V, X, M):
    return np.sum(M * (U @ V.T - X) ** 2) / 2


def nonnegative_factorisation(W, H, X):
    return np.sum(W @ H - X * np.log(W @ H))


def symmetric_factorisation(U, A):
    return np.sum((U @ U.T - A) ** 2) / 4


def softmax(z):
    p = np.exp(z - z.max())
    return p / p.sum()


def layer_norm(x, gamma, beta):
    mu = x.mean()
    sigma = np.sqrt(np.mean((x - mu) ** 2) + 1e-5)
    xhat = (x - mu) / sigma
    return gamma * xhat + beta


def rms_norm(x, gamma):
    r = np.sqrt(np.mean(x**2) + 1e-6)
    xhat = x / r
    return gamma * xhat


def attention(Q, K, V):
    P = sg.softmax(Q @ K.T / np.sqrt(Q.shape[1]), axis=1)
    return P @ V


def feed_forward(X, W1, b1, W2):
    H = np.tanh(X @ W1 + b1)
    return H @ W2


def neo_hookean(F, mu, lam):
    J = det(F)
    return mu / 2 * (np.trace(F.T @ F) - 3) - mu * np.log(J) + lam / 2 * np.log(J) ** 2


def saint_venant_kirchhoff(F, mu, lam):
    E = (F.T @ F - np.eye(len(F))) / 2
    return lam / 2 * np.trace(E) ** 2 + mu * np.trace(E @ E)


def mooney_rivlin(F, c1, c2):
    C = F.T @ F
    I1 = np.trace(C)
    I2 = (I1**2 - np.trace(C @ C)) / 2
    return c1 * (I1 - 3) + c2 * (I2 - 3)


def _assumed(name: str, length: str, word: str = "positive definite") -> Any:
    return sg.array(name, (length, length), assume=word)


_LINEAR = {"A": ("m", "n"), "x": "n", "b": "m"}
_DATA = {"w": "d", "X": ("n", "d"), "y": "n", "W": _assumed("W", "n", "symmetric")}
_CLASSES = {"W": ("d", "k"), "X": ("n", "d"), "Y": ("n", "k")}
_SQUARE = {"x": "n", "A": _assumed("A", "n", "symmetric"), "U": ("n", "k")}
_NORMAL = {"x": "n", "y": "n", "mu": "n", "m": "n"}
_NORMAL |= {name: _assumed(name, "n") for name in ("Sigma", "Theta", "S", "K")}
_FACTORS = {"U": ("m", "k"), "V": ("n", "k"), "X": ("m", "n"), "M": ("m", "n")}
_FACTORS |= {"W": ("m", "k"), "H": ("k", "n")}
_LAYER = {"x": "d", "z": "d", "gamma": "d", "beta": "d"}
_HEAD = {"Q": ("n", "d"), "K": ("m", "d"), "V": ("m", "e")}
_NETWORK = {"X": ("n", "d"), "W1": ("d", "h"), "b1": "h", "W2": ("h", "k")}
_SOLID = {"F": ("d", "d")}

# fmt: off
RESULTS = [
    Result("Least squares", least_squares, _LINEAR, "grad", "x", "A.T @ (A @ x - b)", True),
    Result("Ridge regression", ridge, _DATA, "grad", "w", "X.T @ (X @ w - y) + lam*w"),
    Result("Ridge regression: Hessian", ridge, _DATA, "hessian", "w", "X.T @ X + lam*eye(d)"),
    Result("Weighted least squares", weighted_least_squares, _DATA, "grad", "w",
           "-X.T @ W @ (y - X @ w)"),
    Result("Rayleigh quotient", rayleigh_quotient, _SQUARE, "grad", "x",
           "2*(A @ x - rho*x)/(x @ x); rho = (x @ A @ x)/(x @ x)"),
    Result("Logistic regression", logistic, _DATA, "grad", "w",
           "X.T @ (p - y); p = sigmoid(X @ w)", True),
    Result("Logistic regression: Hessian", logistic, _DATA, "hessian", "w",
           "X.T @ diag(p*(1 - p)) @ X; p = sigmoid(X @ w)", True),
    Result("Poisson regression", poisson, _DATA, "grad", "w", "X.T @ (y - mu); mu = exp(X @ w)"),
    Result("Poisson regression: Hessian-vector product", poisson, _DATA, "hvp", "w",
           "-X.T @ (mu*(X @ vector)); mu = exp(X @ w)"),
    Result("Gamma regression", gamma_regression, _DATA, "grad", "w",
           "X.T @ (y/mu - 1); mu = exp(X @ w)"),
    Result("Softmax regression", softmax_regression, _CLASSES, "grad", "W",
           "X.T @ (softmax(X @ W, axis=1) - Y)", True),
    Result("Gaussian: mean", gaussian, _NORMAL, "grad", "mu", "inv(Sigma) @ (x - mu)"),
    Result("Gaussian: covariance", gaussian, _NORMAL, "grad", "Sigma",
           "(outer(u, u) - inv(Sigma))/2; u = inv(Sigma) @ (x - mu)", True),
    Result("Gaussian graphical model", graphical_model, _NORMAL, "grad", "Theta", "inv(Theta) - S"),
    Result("Divergence of two Gaussians", gaussian_kl, _NORMAL, "grad", ("mu", "Sigma"),
           "inv(K) @ (mu - m); (inv(K) - inv(Sigma))/2"),
    Result("Gaussian process: noise", gaussian_process, _NORMAL, "grad", "sigma",
           "sigma*(alpha @ alpha - trace(inv(C))); C = K + sigma**2*eye(n); alpha = inv(C) @ y",
           True),
    Result("Matrix factorisation", factorisation, _FACTORS, "grad", ("U", "V"),
           "R @ V + lam*U; R.T @ U + lam*V; R = U @ V.T - X", True),
    Result("Matrix completion", completion, _FACTORS, "grad", "U", "(M*(U @ V.T - X)) @ V"),
    Result("Nonnegative factorisation", nonnegative_factorisation, _FACTORS, "grad", "H",
           "W.T @ (1 - X/(W @ H))"),
    Result("Symmetric factorisation", symmetric_factorisation, _SQUARE, "grad", "U",
           "(U @ U.T - A) @ U"),
    Result("Softmax: Jacobian", softmax, _LAYER, "jacobian", "z",
           "diag(p) - outer(p, p); p = softmax(z)", True),
    Result("Layer norm", layer_norm, _LAYER, "vjp", "x",
           "(u - mean(u) - xhat*mean(u*xhat))/sigma; u = gamma*cotangent; mu = mean(x); "
           "sigma = sqrt(mean((x - mu)**2) + 1e-05); xhat = (x - mu)/sigma", True),
    Result("RMS norm", rms_norm, _LAYER, "vjp", "x",
           "(u - xhat*mean(u*xhat))/r; u = gamma*cotangent; r = sqrt(mean(x**2) + 1e-06); "
           "xhat = x/r"),
    Result("Attention", attention, _HEAD, "vjp", ("Q", "K", "V"),
           "S @ K/sqrt(d); S.T @ Q/sqrt(d); P.T @ cotangent; P = softmax(Q @ K.T/sqrt(d), axis=1); "
           "U = cotangent @ V.T; S = P*(U - sum(P*U, axis=1)[:, None])", True),
    Result("Attention: tangent", attention, _HEAD, "jvp", "Q",
           "(P*(U - sum(P*U, axis=1)[:, None])) @ V/sqrt(d); U = tangent @ K.T; "
           "P = softmax(Q @ K.T/sqrt(d), axis=1)"),
    Result("Feed-forward layer", feed_forward, _NETWORK, "vjp", ("W1", "b1", "W2"),
           "X.T @ U; sum(U, axis=0); H.T @ cotangent; H = tanh(X @ W1 + b1); "
           "U = (1 - H**2)*(cotangent @ W2.T)"),
    Result("Neo-Hookean stress", neo_hookean, _SOLID, "grad", "F",
           "mu*(F - inv(F).T) + lam*log(J)*inv(F).T; J = det(F)", True),
    Result("Neo-Hookean tangent", neo_hookean, _SOLID, "hessian", "F",
           "mu*eye(d)[i, k]*eye(d)[j, l] + lam*inv(F)[j, i]*inv(F)[l, k] "
           "+ (mu - lam*log(J))*inv(F)[j, k]*inv(F)[l, i]; J = det(F)"),
    Result("Saint Venant-Kirchhoff stress", saint_venant_kirchhoff, _SOLID, "grad", "F",
           "F @ (lam*trace(E)*eye(d) + 2*mu*E); E = (F.T @ F - eye(d))/2", True),
    Result("Mooney-Rivlin stress", mooney_rivlin, _SOLID, "grad", "F",
           "2*(c1 + c2*I1)*F - 2*c2*F @ C; C = F.T @ F; I1 = trace(C)"),
]
# fmt: on

_OPENING = """\
## Standard results

Each formula below is what `formula().latex()` gives for the code above it, unedited, and `check()`
proves it for all sizes. Covariances and kernels are declared
[positive definite](#assumptions).

Functions act on each entry, ⊙ is the product of entries, and **1** is a column of ones. A bar marks
an adjoint. `python -m tools.standard_results` writes this section, and with `--all` it prints
thirty results beside the textbook's.
"""


def _call(result: Result) -> str:
    return f"{result.method}({result.wrt!r})".replace("'", '"')


def page() -> str:
    """The page, with its last section written anew."""
    before = PAGE.read_text(encoding="utf-8").partition(_OPENING.splitlines()[0])[0]
    parts, seen = [before + _OPENING], None
    for result in [own for own in RESULTS if own.is_shown]:
        source = inspect.getsource(result.model)
        parts += [f"### {result.title}\n", *[f"```py\n{source}```\n"] * (result.model is not seen)]
        parts.append(f"```math\n{result.derivative().formula().latex()}\n```\n")
        seen = result.model
    return "\n".join(parts)


def report(number: int, result: Result) -> str:
    derivative = result.derivative()
    formula, source = derivative.formula(), inspect.getsource(result.model)
    parts = [f"{number}. {result.title}: {_call(result)}", source, str(formula), formula.latex()]
    return "\n".join([*parts, f"Textbook: {result.textbook}", str(derivative.check()), ""])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="print all thirty, with their proofs")
    if parser.parse_args().all:
        for k, own in enumerate(RESULTS, 1):
            print(report(k, own), flush=True)
    else:
        PAGE.write_text(page(), encoding="utf-8")
