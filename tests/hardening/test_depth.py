"""Nothing recurses over a formula. Chains here are far deeper than the stack may grow."""

import contextlib
import inspect
import pickle
import sys

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad.compile import host, llvm_for, loops_for
from tests.hardening.process import run

AT = np.array([2, 0, 1])
STEPS = {
    "scalar": ((), lambda u, v, at, k: np.sin(u)),
    "array": ("n", lambda u, v, at, k: np.sin(u)),
    "where": ("n", lambda u, v, at, k: np.where(v > k, v * k, u)),
    "gather": ("n", lambda u, v, at, k: u[at]),
}


@contextlib.contextmanager
def short_stack():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 150)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@pytest.mark.parametrize("kind", STEPS)
def test_methods_of_a_deep_chain_need_no_stack(kind):
    shape, step = STEPS[kind]

    def chain(v, at):
        u = v
        for k in range(160):
            u = step(u, v, at, k)
        return np.sum(u)

    v, h = np.array([0.5, 1.5, 2.5]) if shape else 0.5, 1e-6
    f = sg.trace(chain, v=shape, at=sg.array("at", "n", int))
    with short_stack():
        value, slope = pickle.loads(pickle.dumps(f.value_and_grad("v")))(v, AT)
        assert "def f" in f.source() and f.formula().latex() and repr(f.batch("v"))
    assert_allclose(value, chain(v, AT))
    assert_allclose(np.sum(slope), (chain(v + h, AT) - chain(v - h, AT)) / (2 * h), rtol=1e-6)


def test_a_sympy_chain_may_be_far_deeper_than_python_recurses():
    e = x = sp.Symbol("x")
    value, slope = 0.5, 1.0
    for _ in range(3_000):
        e, value, slope = sp.sin(e, evaluate=False), np.sin(value), slope * np.cos(value)
    f = pickle.loads(pickle.dumps(sg.function([x], e)))
    assert_allclose(f.value_and_grad()(0.5), [value, slope])
    with pytest.raises(sg.UnsupportedError, match="formula"):
        f.to_sympy()


def test_a_deep_chain_is_freed_on_a_small_stack():
    run("""
        def work():
            u = sg.array("u")
            for _ in range(30_000):
                u = np.sin(u)

        # Python 3.13 needs this much to free any long chain of objects.
        threading.stack_size(1 << 20)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    """)


def test_the_gradient_of_nested_selects_grows_linearly():
    def size(depth):
        def chain(v):
            u = v
            for k in range(depth):
                u = np.where(v > k, v * k, u)
            return np.sum(u)

        program = sg.trace(chain, v="n").grad()._definition.program
        return str(llvm_for(program, loops_for(program, host(False)), 1, False).module).count("\n")

    assert size(800) < 2.3 * size(400)
