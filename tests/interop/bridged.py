"""Formulas written once, for symgrad to trace and for a framework to run as the reference."""

import numpy as np
import sympy as sp

import symgrad as sg

rng = np.random.default_rng(0)
W, X, C = rng.normal(size=3), rng.normal(size=(5, 3)), np.array(0.7)


def layer(xp, w, X, c):
    return xp.tanh(X @ w) * xp.exp(c * w[0])


def loss(xp, w, X, c):
    return xp.sum(layer(xp, w, X, c) ** 2)


def wave(xp, a, t):
    return a**2 * xp.sin(a * t)


LAYER = sg.trace(lambda w, X, c: layer(np, w, X, c), w="d", X=("n", "d"))
LOSS = sg.trace(lambda w, X, c: loss(np, w, X, c), w="d", X=("n", "d"))
WAVE = sg.function(list(sp.symbols("a t")), wave(sp, *sp.symbols("a t")))
PICKED = sg.trace(
    lambda p, at: {"sum": np.sum(p["v"][at] ** 2) * p["s"], "more": (np.argmax(p["v"]), at > 0)},
    p={"v": "n", "s": ()},
    at=sg.array("at", "m", int),
)
ROOT_AND_SQUARE = sg.trace(lambda x: (np.sqrt(x), x**2 + x))
BOX = sg.custom("(n)->()", lambda x: np.sum(x**3), vjp=lambda x, cotangent: 3 * x**2 * cotangent)

_x, _k, _n = sp.Symbol("x"), *sp.symbols("k n", integer=True)
SERIES = sg.function([_x, _n], sp.Sum(_x**_k, (_k, 1, _n)))
_scale = sg.array("scale")
RAMP = sg.function([_scale, sg.array("n", (), int)], _scale * sg.arange("n"))
