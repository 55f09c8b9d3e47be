"""One black box, with each way of giving its derivative."""

import functools

import numpy as np

import symgrad as sg

#: Of each, only the first has higher derivatives.
RULES = ("function", "vjp", "jacobian", "finite_difference")
FORWARD_RULES = ("jvp function", "jvp", "both")


def forward(a, b, xp=np):
    return xp.sin(a) * xp.tanh(xp.sum(b)), xp.sum(xp.cos(a), -1) + xp.sum(xp.sin(b))


def _vjp(a, b, first, second):
    t = np.tanh(np.sum(b))
    by_sum = np.sum(np.sin(a) * first) * (1 - t * t)
    return np.cos(a) * t * first - np.sin(a) * second, by_sum + np.cos(b) * second


def _jvp(a, b, da, db):
    t = np.tanh(np.sum(b))
    first = np.cos(a) * t * da + np.sin(a) * (1 - t * t) * np.sum(db)
    return first, np.sum(np.cos(b) * db) - np.sum(np.sin(a) * da)


def _jacobian(a, b):
    t = np.tanh(np.sum(b))
    first = np.diag(np.cos(a) * t), np.outer(np.sin(a), np.full(b.shape, 1 - t * t))
    return first, (-np.sin(a), np.cos(b))


@functools.cache
def box(rule):
    given = {"vjp": _vjp, "jvp": _jvp, "jacobian": _jacobian, "finite_difference": True}
    rules = {name: {name: own} for name, own in given.items()} | {
        "function": {"vjp": sg.trace(_vjp, a="m", b="k", first="m")},
        "jvp function": {"jvp": sg.trace(_jvp, a="m", b="k", da="m", db="k")},
        "both": {"vjp": _vjp, "jvp": _jvp},
    }
    return sg.custom("(m),(k)->(m),()", forward, **rules[rule])
