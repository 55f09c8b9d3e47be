"""Infinite or zero data, and numbers out of range, by every way to run a Function."""

import math
import shutil

import numpy as np
import pytest
import sympy as sp
from numpy import inf
from numpy.testing import assert_allclose
from scipy import special

import symgrad as sg
from symgrad.interop.export import versions
from tests.exported import SANITIZED, load_python, run_all_in_c, run_c, run_python

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
a, b, t = sp.symbols("a b t")
LENGTH = sg.function([a, b], sp.sqrt(a**2 + b**2))
WEIBULL = sg.function([a, b, t], sp.exp(-((t / a) ** b)))
NORMAL = sg.function([a, b, t], sp.erfc((a - sp.log(t)) / b))
UNIT, LEVELS = np.array([3.0, 4, 12]), np.array([0.5, -1, 3, 900]) - 2000
MOVES, SEEN = np.array([[0.9, 0.1], [0.2, 0.8]]), np.full((200, 2), 0.001)


def log_likelihood(scale):
    forward = lambda alpha, row: (alpha @ MOVES * (row * scale), None)
    return np.log(np.sum(sg.scan(forward, np.array([0.5, 0.5]), SEEN)[0]))


def cases():
    """A Function, arguments for which its quick program is wrong, and the true results."""
    norm = sg.trace(np.linalg.norm, x="n")
    weighted = sg.trace(lambda v, w: np.log(np.sum(w * np.exp(v))), v="n", w="n")
    tail = sg.trace(lambda x: np.log(special.ndtr(x + 1) - special.ndtr(x)), x=())
    picked = sg.trace(lambda x, i: np.sum(np.sqrt(x[i] * x[0])), x="n", i=sg.array("i", "m", int))
    return {
        "large length": (LENGTH.grad(), (3e200, 4e200), [0.6, 0.8]),
        "small length": (LENGTH.grad(), (3e-200, 4e-200), [0.6, 0.8]),
        "norm": (norm.value_and_grad(), (UNIT * 1e170,), [13e170, *UNIT / 13]),
        "constant term": (WEIBULL.grad([a, b]), (1.5, 2.5, inf), [0, 0]),
        "constant curvature": (NORMAL.hessian([a, b]), (1.5, 2.5, 0.0), [0, 0, 0, 0]),
        "zero cotangent": (sg.trace(np.sqrt, x="n").vjp(), ([0.0, 4], [0.0, 1]), [0, 0.25]),
        "zero factor": (picked.grad("x").bind(i=[1, 2]), ([4.0, 0, 1],), [0.25, inf, 1]),
        "comparison": (sg.function([a, b], sp.sqrt(a**2 + b**2) < 1e201), (3e200, 4e200), [True]),
        "far tail": (tail, (-49.0,), [special.log_ndtr(-48)]),
        "running sum": (
            sg.trace(lambda v: np.log(np.cumsum(np.exp(v))), v="n"),
            (LEVELS,),
            np.logaddexp.accumulate(LEVELS),
        ),
        "long product": (
            sg.trace(log_likelihood).value_and_grad(),
            (2.0,),
            [200 * math.log(0.002), 100],
        ),
        "bound weights": (
            weighted.bind(w=[1e-200, 1e200]),
            ([400.0, -400],),
            [np.logaddexp(400 + math.log(1e-200), math.log(1e200) - 400)],
        ),
    }


def flat(results):
    return 1.0 * np.hstack(
        [np.ravel(x) for x in (results if isinstance(results, tuple) else [results])]
    )


def test_exported_python_is_right():
    for name, (f, args, expected) in cases().items():
        assert_allclose(flat(run_python(f, *args)), expected, rtol=1e-10, err_msg=name)


@needs_cc
def test_exported_c_is_right():
    every = cases()
    found = run_all_in_c([(f, [args]) for f, args, _ in every.values()], SANITIZED)
    for [results], (name, (_, _, expected)) in zip(found, every.items()):
        assert_allclose(flat(results), expected, rtol=1e-10, err_msg=name)


def test_numba_compiles_a_careful_function_only_when_a_call_needs_it():
    f = sg.trace(lambda x: (np.sqrt(np.sum(x**2)), x[:, None] * x[:1] > 0, np.argmax(x)), x="n")
    exported = load_python(f, jit=True)
    careful = exported.__globals__["_careful_kernel"]
    assert exported(UNIT)[0] == 13 and not careful.signatures
    length, signs, place = exported(UNIT * 1e200)
    assert (length, signs.shape, place) == (pytest.approx(13e200), (3, 1), 2)


def test_what_cannot_need_a_careful_function_has_none():
    loss = sg.trace(lambda w, X: np.mean((X @ w - 1) ** 2), w="d", X=("n", "d"))
    waves = sg.trace(lambda x: np.sum(np.sin(x)), x="n")
    signs = sg.trace(lambda x, y: np.prod(x) * np.prod(y) > 0, x="n", y="n")
    for f in (loss.value_and_grad(), loss.hessian("w"), waves, waves.grad(), signs):
        assert "careful" not in f.source() + f.source("c")


def test_a_formula_too_long_for_a_careful_function_fails_rather_than_err(monkeypatch):
    monkeypatch.setattr(versions, "MOST_CAREFUL", 10)
    for run in [run_python, run_c] if shutil.which("cc") else [run_python]:
        assert_allclose(run(LENGTH.grad(), 3.0, 4.0), [0.6, 0.8])
        with pytest.raises(FloatingPointError):
            run(LENGTH.grad(), 3e200, 4e200)


def test_the_kernel_and_sparse_results_are_right():
    every = cases()
    for f, args, expected in (every["norm"], every["constant term"]):
        assert_allclose(flat(f.kernel(*args)), expected)
    assert_allclose(LENGTH.jacobian([a, b], sparse=True)(3e200, 4e200).toarray(), [[0.6, 0.8]])
    assert not NORMAL.hessian([a, b], sparse=True)(1.5, 2.5, 0.0).toarray().any()


SLOPES = [(LENGTH, (3e200, 4e200), [0.6, 0.8]), (NORMAL, (1.5, 2.5, 0.0), [0, 0])]


@pytest.mark.parametrize(("f", "point", "expected"), SLOPES)
def test_pytorch_gets_the_true_slopes(f, point, expected):
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in point]
    assert_allclose(torch.autograd.grad(f.to_torch()(*tensors), tensors)[:2], expected)


@pytest.mark.parametrize(("f", "point", "expected"), SLOPES)
def test_jax_gets_the_true_slopes(f, point, expected):
    jax = pytest.importorskip("jax")
    with jax.enable_x64() if hasattr(jax, "enable_x64") else jax.experimental.enable_x64():
        assert_allclose(jax.jit(jax.grad(f.to_jax(), range(len(point))))(*point)[:2], expected)
        assert_allclose(jax.jacfwd(f.to_jax(), (0, 1))(*point), expected)
