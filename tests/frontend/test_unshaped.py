"""A parameter with no shape takes an array only where the result is the Python function's."""

import copy
import pickle
import runpy

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import special

import symgrad as sg

X, Y = np.array([[1.0, 2, 6], [0.5, 3, 4]]), np.array([2.0, 0.25, 1])
W = np.array([1.0, 2, 4])
s = sp.Symbol("s")
PAIR = sg.function([s], [s, s**2])
SQUARE, MEAN = sg.trace(lambda u: u**2), sg.trace(lambda u: np.mean(u))
MAPPED_MEAN = sg.trace(lambda u: np.mean(u), u=())
REFUSAL = r"[xy] was traced with no shape.*sg\.trace\(fn, [xy]=.*[xy]=\(\)"


def accumulated(x, y):
    total = 0
    for k in range(3):
        total += x**k * y
    return total


def aliased(x, y):
    a = b = x * y
    a += 1
    return a * b


def first_if_any(x, y):
    try:
        return x[0] * y
    except IndexError:
        return x * y


def newton(x, y):
    return sg.scan(lambda c, _: ((c + x * y / c) / 2, None), x, length=4)[0]


ELEMENTWISE = [
    "np.exp(-x) * y + abs(x) ** 2 % 3",
    "np.where(x > y, special.erf(x), np.clip(y, 0, x)) + np.select([x < 1, x == 2], [y, 3], x)",
    "np.piecewise(x, [x < 2], [np.sin, lambda u: u**2]) + np.round(y, 1) + np.nan_to_num(x)",
    "np.zeros_like(x) + np.full_like(y, 2) + x.astype(int) + copy.copy(x).real + x[...]",
    "np.polyval(W, x) + np.interp(y, W, W**2) + np.searchsorted(W, x)",
    "sg.asarray(W)[(x > 1) * 2] * np.take(sg.asarray(W), y.astype(int))",
    "sg.name(sg.softplus(x), 'a') * sg.stop_gradient(sg.sigmoid(y))",
    "np.sum(W * np.cos(x[..., None] * W), axis=-1) * y",
    "np.linalg.norm(np.multiply.outer(x + y, W), axis=-1) + np.expand_dims(x, -1).max(-1)",
    "np.stack([np.cos(x * y), x + y], axis=-1) @ W[:2]",
    "sg.softmax(np.multiply.outer(x * y, W), -1)[..., 1:]",
    "(x + y, {'a': x * y, 'b': x})",
    "SQUARE(x) * MAPPED_MEAN(y) + PAIR(x)[..., 1]",
    "accumulated(x, y) + newton(x, y) + sum([x, y])",
    "x * y * np.finfo(x.dtype).eps",
]
NOT_ELEMENTWISE = [
    *[f"np.{name}(x) * y" for name in ("mean", "max", "std", "median", "cumsum", "ravel", "flip")],
    "x - x.mean() + y",
    "x.sum(-1) + y",
    "x / np.linalg.norm(x) + y",
    "np.dot(x, y)",
    "sg.logsumexp(x) + y",
    "sg.softmax(x, -1) + y",
    *[f"(x + y) * {size}" for size in ("x.size", "x.ndim", "len(x.shape)", "np.size(x)")],
    "x * y * np.iterable(x)",
    "x.T * y",
    "x.reshape(()) * y",
    "np.atleast_1d(x) * y",
    "np.sum(np.asarray(x)) + y",
    "np.sum([x, x * y])",
    "np.array([x, x * y])",
    "[x * y, x]",
    "np.stack([x * y, x])",
    "np.hstack([x * y, x])",
    "x * y * W",
    "np.sum(x * W) * y",
    "np.sum(x[..., None] * W) * y",
    "x[None] * y",
    "(x[..., None] * W)[0] * y",
    "np.multiply.outer(W, x * y)",
    "np.multiply.outer(x, y)",
    "np.interp(1.5, W, x * y * sg.ones(3))",
    "sg.zeros(3).at[0].set(x * y)",
    "np.piecewise(x, [x < 2], [lambda u: u * x, 1]) * y",
    "(x + y, 1.0)",
    "(x + y, 2 * y)",
    "y",
    "MEAN(x) + y",
    "PAIR(x)[0] + y",
    "PAIR(x) * x * y",
    "aliased(x, y)",
    "first_if_any(x, y)",
    "sg.scan(lambda c, w: (np.sum(c) * w, None), x * y, W)[0]",
    "sg.scan(lambda c, w: ((c[1], np.sum(c[0]) + x), None), (0.0, y), W)[0][1]",
    "sg.scan(lambda c, w: (c * w, c), x * y, W)[1]",
]


def code(text):
    return eval(f"lambda x, y: {text}", globals() | {"copy": copy, "special": special})


def assert_same(ours, theirs):
    if isinstance(theirs, tuple | dict):
        for key in theirs if isinstance(theirs, dict) else range(len(theirs)):
            assert_same(ours[key], theirs[key])
    else:
        assert_allclose(ours, np.asarray(theirs, float), rtol=1e-12, strict=True)


@pytest.mark.parametrize("text", ELEMENTWISE)
def test_elementwise_code_takes_arrays(text):
    f = sg.trace(code(text))
    for x, y in [(X, Y), (X[0], Y)]:
        assert_same(f(x, y), code(text)(x, y))


@pytest.mark.parametrize("text", NOT_ELEMENTWISE)
def test_other_code_refuses_arrays(text):
    with pytest.raises(sg.ShapeError, match=REFUSAL):
        sg.trace(code(text))(X, Y)


def test_only_the_parameter_that_is_to_blame_refuses():
    def model(p, t, scale):
        return p[0] * np.exp(-p[1] * t) + np.sum(p * scale)

    f, p = sg.trace(model, p=2), W[:2]
    assert_same(f(p, X, 2.0), model(p, X, 2.0))
    assert f.jacobian("p")(p, Y, 2.0).shape == (3, 2)
    with pytest.raises(sg.ShapeError, match=r"^scale .* np\.multiply, whose result has shape \(2,"):
        f(p, 1.0, p)


def test_a_scalar_that_is_declared_is_mapped():
    assert MEAN(2.0) == 2
    assert MAPPED_MEAN(Y).tolist() == MEAN.batch("u")(Y).tolist() == Y.tolist()
    f = sg.trace(lambda x, y: (np.mean(x), x * y), x=())
    assert_same(f(X, Y), (X, X * Y))
    with pytest.raises(sg.ShapeError, match=r"^y .* a result does not depend on it"):
        f(X[:, :1], Y)


def test_a_scan_is_elementwise_in_what_its_step_is():
    f = sg.trace(lambda rate, w: sg.scan(lambda c, u: (rate * c + u, c), 0.0, w)[0], w="n")
    assert_same(f(X, W), np.polyval(W, X))


@pytest.mark.parametrize("text", ["np.mean(x) * y", "(x * y, y)"])
def test_whatever_is_made_of_a_function_refuses_too(text, tmp_path):
    f, v = sg.trace(code(text)), sg.array("v", "n")
    f(1.0, 2.0)
    calls = [
        lambda: f.jacobian("y")(Y, 1.0),
        lambda: f.jacobian("y", sparse=True)(Y, 1.0),
        lambda: f.jvp("x")(Y, 1.0, Y),
        lambda: f.bind(x=Y)(1.0),
        lambda: f.bind(x=Y).kernel,
        lambda: f.batch("y")(Y, W),
        lambda: f.pack(y=())([1.0], Y),
        lambda: pickle.loads(pickle.dumps(f))(Y, 1.0),
        lambda: f(v, 1.0),
    ]
    for call in calls:
        with pytest.raises(sg.ShapeError, match=REFUSAL):
            call()
    with pytest.raises(ValueError, match="x"):
        runpy.run_path(str(f.export(tmp_path / "g.py")))["g"](Y, 1.0)


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_the_bridges_refuse_too(name):
    library = pytest.importorskip(name)
    lift = library.tensor if name == "torch" else library.numpy.array
    for f in (MEAN, sg.trace(lambda u: (u, 1.0))):
        with pytest.raises(sg.ShapeError, match="u was traced with no shape"):
            getattr(f, f"to_{name}")()(lift(Y))
    assert_allclose(library.vmap(getattr(MEAN, f"to_{name}")())(lift(Y)), Y)
