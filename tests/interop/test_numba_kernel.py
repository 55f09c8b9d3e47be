"""`f.kernel` works inside Numba code, checks what it is given, and is never stale."""

import collections
import gc
import pickle
import subprocess
import sys

import numba
import numpy as np
import pytest
import sympy as sp
from numba.extending import is_jitted
from numpy.testing import assert_allclose
from sympy.utilities.lambdify import implemented_function

import symgrad as sg
from symgrad.backends.cpu import state

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(9, 3)), RNG.normal(size=9)
LOSS = sg.trace(lambda w, X, y: np.sum((X @ w - y) ** 2), w="d", X=("n", "d"), y="n")
SLOPE = LOSS.value_and_grad("w")
PICK = sg.trace(lambda x, i: x[i] ** 2, x="n", i=sg.array("i", (), int))


def check(result, w, X, y, rtol=1e-12):
    residual = np.asarray(X, float) @ w - y
    assert_allclose(result[0], residual @ residual, rtol)
    assert_allclose(result[1], 2 * residual @ X, rtol, rtol)


def test_one_compilation_serves_every_size():
    kernel = SLOPE.kernel
    assert is_jitted(kernel) and kernel is SLOPE.kernel
    kernel(np.ones(3), X, Y)
    signatures = list(kernel.signatures)
    for n, d in [(0, 2), (1, 1), (40, 0), (300_000, 4)]:
        arguments = RNG.normal(size=d), RNG.normal(size=(n, d)), RNG.normal(size=n)
        check(kernel(*arguments), *arguments)
    assert kernel.signatures == signatures


def test_strided_integer_and_tuple_arguments_are_converted():
    whole = np.arange(18).reshape(3, 6)[:, ::2].T
    check(SLOPE.kernel((1, 0.5, -2), whole, Y[::-3]), np.array([1, 0.5, -2]), whole, Y[::-3])


def test_a_tuple_of_mixed_types_keeps_its_values():
    f = sg.trace(lambda x, i: 2 * x[i], x="n", i=sg.array("i", "m", int))
    for x in (1, np.int32(2)), (np.float32(1), np.int8(2)):
        assert f.kernel(x, (1, np.int32(0))).tolist() == [4, 2]
    with pytest.raises(sg.InputError, match="x must be a real number"):
        f.kernel((1.0, 2j), (0,))
    with pytest.raises(sg.InputError, match="i is used as an index, but holds Booleans"):
        f.kernel(Y, Y > 0)


def test_float32_arrays_give_float32():
    arguments = [a.astype(np.float32) for a in (np.ones(3), X, Y)]
    result = SLOPE.kernel(*arguments)
    assert result[1].dtype == np.float32
    check(result, *arguments, rtol=1e-5)


def test_it_runs_in_a_parallel_loop_with_its_bound_data_after_the_function_is_gone(tmp_path):
    # In a process of its own, since Numba's threads would spoil later tests that fork.
    script = """
import gc, numba, numpy as np, symgrad as sg
rng = np.random.default_rng(0)
X, y, W = rng.normal(size=(5000, 3)), rng.normal(size=5000), rng.normal(size=(3, 64))
loss = sg.trace(lambda w, X, y: np.sum((X @ w - y) ** 2), w="d", X=("n", "d"), y="n")
kernel = loss.grad("w").bind(X=X, y=y).kernel

@numba.njit(parallel=True)
def slopes(W):
    out = np.zeros(W.shape[1])
    for k in numba.prange(W.shape[1]):
        out[k] = kernel(W[:, k])[0]
    return out

slopes(W)
del kernel, loss
gc.collect()
junk = [np.full(X.shape, np.nan) for _ in range(20)]
np.testing.assert_allclose(slopes(W), 2 * X[:, 0] @ (X @ W - y[:, None]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_wrong_shapes_and_indices_raise_the_usual_errors():
    with pytest.raises(sg.ShapeError, match=r"y must have shape \(n,\), but has shape \(8,\)"):
        SLOPE.kernel(np.ones(3), X, Y[:8])
    pick = PICK.kernel
    jitted = numba.njit(lambda x, i: pick(x, i) + 1)
    assert jitted(Y, -1) == Y[-1] ** 2 + 1
    with pytest.raises(IndexError, match="out of range for x") as caught:
        jitted(Y, 9)
    assert isinstance(caught.value, sg.ShapeError)
    with pytest.raises(sg.InputError, match="i must hold integers"):
        pick(Y, np.uint64(2**64 - 1))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((Y, np.arange(2)), sg.ShapeError, "does not broadcast"),
        ((1.0, 0), sg.ShapeError, r"x must have shape \(n,\), but is a scalar"),
        ((Y, 1.0), sg.InputError, "i is used as an index"),
        ((Y + 0j, 1), sg.InputError, "x must be a real number"),
    ],
)
def test_wrong_types_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        PICK.kernel(*arguments)


def test_failing_calls_keep_no_reference_to_their_arguments():
    y = np.zeros(8)
    counts = []
    for _ in range(3):
        with pytest.raises(sg.ShapeError):
            SLOPE.kernel(np.ones(3), X, y)
        gc.collect()
        counts.append(sys.getrefcount(y))
    assert counts[1] == counts[2]


def test_sizes_tables_and_all_kinds_of_scalars():
    n, flag = sg.array("n", (), int), sg.array("flag", (), bool)
    x, table = sg.array("x", "2*m + 1"), np.array([5.0, 7.0, 11.0])
    outputs = sg.arange("n") * x[0], sg.asarray(table)[n], ~flag, n // 2, (x[0] > 0,)
    kernel = sg.function([n, flag, x], outputs).kernel
    ramp, *rest = kernel(2, 1, np.full(3, 4.0))
    assert (list(ramp), *rest) == ([0, 4], 11, False, 1, (True,))
    for arguments, error in [((-1, 1, Y), sg.ShapeError), ((2, 1, Y[:2]), sg.ShapeError)]:
        with pytest.raises(error):
            kernel(*arguments)
    with pytest.raises(sg.InputError, match="flag must hold Booleans"):
        kernel(2, 5, Y)


def test_a_dict_goes_in_by_key_or_in_order_and_comes_out_as_a_named_tuple():
    f = sg.trace(lambda p, x: p["w"] @ x * p["b"], p={"w": "d", "b": ()}, x="d").grad("p")
    kernel, w, x = f.kernel, np.ones(2), np.array([1.0, 2.0])
    swapped = collections.namedtuple("Swapped", "b w")(3.0, w)
    by_dict = numba.njit(lambda w, x: kernel({"b": 3.0, "w": w}, x))
    for found in (kernel((w, 3.0), x), kernel(swapped, x), by_dict(w, x)):
        assert (list(found.w), found.b) == ([3, 6], 3)
    with pytest.raises(sg.InputError, match="p must be like"):
        kernel(w, x)


def test_an_array_bound_to_a_scalar_input_leads_the_result():
    a, t = sp.symbols("a t")
    assert_allclose(sg.function([a, t], sp.exp(a * t)).bind(t=X).kernel(2), np.exp(2 * X))


def test_a_default_number_may_be_left_out():
    kernel = sg.trace(lambda x, scale=3.0: x * scale, scale=()).kernel
    assert (kernel(2.0), numba.njit(lambda x: kernel(x) + kernel(x, 1))(2.0)) == (6, 8)


def test_an_exception_in_python_code_reaches_the_caller():
    def positive(x):
        if np.any(x < 0):
            raise KeyError("negative")
        return 2 * x

    x = sp.Symbol("x")
    scalar = sg.function([x], implemented_function("positive", positive)(x))
    for f in (scalar, sg.custom("()->()", positive, finite_difference=True)):
        with pytest.raises(KeyError, match="negative"):
            f.kernel(-1.0)
        assert f.kernel(2.0) == 4


def test_an_exception_that_jitted_code_catches_is_gone():
    box = sg.custom("()->()", lambda x: 1 / float(x), finite_difference=True)
    kernel = box.kernel

    @numba.njit
    def guarded(x):
        try:
            return kernel(x)
        except Exception:
            return -1.0

    assert (guarded(0.0), guarded(2.0), box(4.0)) == (-1, 0.5, 0.25)


def test_a_result_beyond_the_memory_is_refused(monkeypatch):
    state.shared()  # It must not take up the limit below.
    monkeypatch.setattr(sg.base.limits, "memory", lambda: 10**6)
    kernel = sg.trace(lambda x: x[:, None] - x, x="n").kernel
    assert kernel(np.ones(300)).shape == (300, 300)
    with pytest.raises(MemoryError, match="does not fit in memory"):
        kernel(np.ones(400))


def test_a_pickled_kernel_holds_no_address():
    stored = pickle.dumps(PICK.kernel)
    assert b"numba" not in stored
    assert pickle.loads(stored)(Y, 1) == Y[1] ** 2


def test_a_caller_with_a_cache_follows_a_change_of_formula(tmp_path):
    (tmp_path / "user.py").write_text(
        "import sys, numba, symgrad as sg\n"
        "kernel = sg.trace(lambda x: float(sys.argv[1]) * x).kernel\n"
        "@numba.njit(cache=True)\n"
        "def caller(x): return kernel(x)\n"
        "print(caller(2.0))"
    )
    for factor in (3, 5):
        command = [sys.executable, "user.py", str(factor)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert float(done.stdout) == 2 * factor
        assert "Cannot cache" in done.stderr


def test_a_sparse_function_has_no_kernel():
    with pytest.raises(sg.UnsupportedError, match="sparse=False"):
        _ = LOSS.hessian("w", sparse=True).kernel
