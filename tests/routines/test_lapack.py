"""LAPACK is called with integers as wide as its signatures say."""

import ctypes
import re

import numpy as np
import pytest
import threadpoolctl
from scipy.linalg import cython_lapack

import symgrad as sg
from symgrad.backends.cpu import loading
from symgrad.native import capi
from symgrad.routines import lapack

new_capsule = capi.function(
    "PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)
#: Where each function has its order, and its pivots if any.
FUNCTIONS = {"getrf": (0, 4), "getrs": (1, 5), "potrf": (1, None), "trtrs": (3, None)}


def widened(capsule, order, pivots, spelling, calls):
    """A capsule for the same function with integers of 64 bits, and what must outlive it."""
    kinds = re.findall(r"(\w+) \*", capi.name_of(capsule).decode())
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(kinds))

    def function(*addresses):
        n = ctypes.c_int64.from_address(addresses[order]).value
        wide = {
            k: np.ctypeslib.as_array((ctypes.c_int64 * (n if k == pivots else 1)).from_address(at))
            for k, at in enumerate(addresses)
            if kinds[k] == "int"
        }
        narrow = {k: values.astype(np.int32) for k, values in wide.items()}
        prototype(capi.pointer_in(capsule))(
            *[narrow[k].ctypes.data if k in narrow else at for k, at in enumerate(addresses)]
        )
        for k in wide:
            wide[k][:] = narrow[k]
        calls.append(n)

    kept = prototype(function), capi.name_of(capsule).replace(b"int *", spelling + b" *")
    return new_capsule(capi.address_of(kept[0]), kept[1], None), kept


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("spelling", "is_known"), [(b"int64_t", True), (b"blas_int", False)])
def test_lapack_may_have_integers_of_64_bits(dtype, spelling, is_known, monkeypatch):
    capsules, calls, kept = cython_lapack.__pyx_capi__, [], []
    if b"int64_t" in capi.name_of(capsules["dgetrf"]):
        pytest.skip("this SciPy has them, so the other tests show it")
    for name in [letter + name for letter in "sd" for name in FUNCTIONS]:
        kept.append(widened(capsules[name], *FUNCTIONS[name[1:]], spelling, calls))
        monkeypatch.setitem(capsules, name, kept[-1][0])
    monkeypatch.setattr(loading, "_kernels", {})

    def formula(a, b):
        return np.linalg.solve(a, b), np.linalg.det(a), np.linalg.cholesky(a @ a.T)

    f, rng = sg.trace(formula, a=("n", "n"), b=("n", "m")), np.random.default_rng(0)
    a = rng.permutation(rng.normal(size=(7, 7)) + 5 * np.eye(7)).astype(dtype)
    for sides in (2, 1000):
        b = rng.normal(size=(7, sides)).astype(dtype)
        for found, expected in zip(f(a, b), formula(a, b)):
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    total = sg.trace(lambda s: np.sum(np.log(np.diag(np.linalg.cholesky(s)))), s=("n", "n"))
    slope = total.grad()(a @ a.T)
    np.testing.assert_allclose(slope + slope.T, np.linalg.inv(a @ a.T), rtol=1e-4, atol=1e-5)
    assert set(calls) == ({7} if is_known else set())


def test_openblas_has_one_thread_for_a_small_matrix_and_gets_its_count_back(monkeypatch):
    controls = threadpoolctl.ThreadpoolController().select(internal_api="openblas")
    if not lapack._thread_controls():
        pytest.skip("this SciPy has another LAPACK")
    count, seen = ctypes.CFUNCTYPE(ctypes.c_int)(lapack._thread_controls()[0]), []
    spy = ctypes.CFUNCTYPE(None)(lambda: seen.append(count()))
    name = capi.name_of(cython_lapack.__pyx_capi__["dpotrf"])
    capsule = new_capsule(capi.address_of(spy), name, None)
    monkeypatch.setitem(cython_lapack.__pyx_capi__, "dpotrf", capsule)
    monkeypatch.setattr(loading, "_kernels", type(loading._kernels)())
    f = sg.trace(lambda spied: np.linalg.cholesky(spied), spied=("spied", "spied"))
    with controls.limit(limits=2):
        f(np.eye(20)), f(np.eye(600))
        assert [*seen, count()] == [1, 2, 2]
