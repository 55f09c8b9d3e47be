"""Nothing depends on the floating-point mode of a caller, then or later."""

import contextlib
import pickle
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad.graph import node
from symgrad.native import float_mode
from tests.hardening.process import run

#: From the processors' manuals: bits of MXCSR, and of FPCR.
X86 = {"flush": 0x8040, "flush results": 0x8000, "flush operands": 0x40, "round up": 0x4000}
ARM = {"flush": 1 << 24, "round up": 1 << 22}
MODES = X86 if platform.machine().lower() in ("x86_64", "amd64") else ARM
each_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
x, y = sp.symbols("x y")


@contextlib.contextmanager
def within(mode):
    float_mode.swap(mode)
    try:
        assert not float_mode.is_default()
        yield
    finally:
        assert float_mode.swap(0) == mode


@each_mode
def test_calls_give_the_same_bits_in_any_mode(mode):
    def formula(u, c):
        return np.log(u), u * c, np.sum(u), np.sin(c + u)

    f = sg.trace(formula, u="n", c=())
    single = np.full(5, 1e-40, np.float32)
    cases = [(np.full(10**6, 1e-310), 0.3), (single, 0.3), (single + 1, 1e-40), ([1e-310], 0.3)]
    expected = [f(*args) for args in cases]
    with within(mode):
        found = [f(*args) for args in cases]
    for args, ours, usual in zip(cases, found, expected):
        for part, same, numpys in zip(ours, usual, formula(np.asarray(args[0]), args[1])):
            assert_array_equal(part, same)
            assert_allclose(part, numpys, rtol=1e-4)


def test_the_mode_comes_back_after_errors_and_from_numba():
    pick = sg.trace(lambda u, i: np.log(u[i]), u="n", i=sg.array("i", (), int))
    u = np.array([1e-310])
    for f in (pick, pick.kernel):
        with within(MODES["flush"]):
            found = f(u, 0)
            with pytest.raises(IndexError):
                f(u, 1)
        assert found == pytest.approx(np.log(1e-310))


def of_array(formula):
    u = sg.array("u", "n")
    return sg.function([u], formula(u))


#: Each makes `c * u`, by another way in.
WAYS = {
    "trace": lambda c: sg.trace(lambda u: c * u, u="n"),
    "function": lambda c: sg.function([x], c * x),
    "lambdify": lambda c: sg.lambdify([x], c * x),
    "operator": lambda c: of_array(lambda u: c * u),
    "numpy": lambda c: of_array(lambda u: np.where(u > 0, c, 0)),
    "asarray": lambda c: of_array(lambda u: sg.asarray(c) * u),
    "update": lambda c: of_array(lambda u: (0 * u).at[0].add(c)),
    "scan": lambda c: of_array(lambda u: sg.scan(lambda s, v: (s, s * v), c, u)[1]),
    "grad": lambda c: sg.trace(lambda u: np.sum(c * (u * u)) / 2, u="n").grad(),
    "bind": lambda c: sg.function([x, y], x * y).bind(y=c),
    "inline": lambda c: of_array(lambda u: sg.function([x, y], x * y)(u, c)),
    "table": lambda c: sg.trace(lambda u: np.array([c, 1])[:1] * u, u=1),
    "pickle": lambda c: pickle.loads(pickle.dumps(sg.trace(lambda u: c * u))),
    "pack": lambda c: sg.trace(lambda u: c * u, u="n").pack(u=1),
    "batch": lambda c: sg.trace(lambda u: c * u).batch("u"),
}


@pytest.mark.parametrize("way", WAYS)
def test_what_is_made_while_subnormals_are_flushed_keeps_them(way, monkeypatch):
    modes, checksum = set(), node._checksum
    constants = {np.float64: 2.0**-1030, np.float32: 2.0**-130}
    for dtype, c in constants.items():
        c, u = c * (20 + 2 * list(WAYS).index(way)) / 64, np.ones(1, dtype)
        given = sp.Float(c) if way in ("function", "lambdify") else c
        with within(MODES["flush"]), monkeypatch.context() as patch:
            # Every new node passes here.
            patch.setattr(
                node, "_checksum", lambda s: modes.add(float_mode.is_default()) or checksum(s)
            )
            f = WAYS[way](given)
            during = f(u)
        assert during.tolist() == f(u).tolist() == [c]
    assert modes == {True}


def test_workers_and_the_disk_cache_keep_no_mode(tmp_path):
    script = """
        sg.set_num_threads(3)
        f, u = sg.trace(lambda u: np.log(np.maximum(u, 1e-40)), u="n"), np.zeros(10**6, "f")
        sg.native.float_mode.swap(int(os.environ["MODE"]))
        results = [f(u)]
        sg.native.float_mode.swap(0)
        results += [f(u) for _ in range(5)]
        assert np.allclose(results, np.log(np.float32(1e-40)))
    """
    for mode in (MODES["flush"], 0):
        run(script, MODE=str(mode), SYMGRAD_CACHE_DIR=str(tmp_path))


def test_symgrad_may_be_imported_in_another_mode():
    run(f"""
        swap = sg.native.float_mode.swap
        for name in [name for name in sys.modules if name.startswith("symgrad")]:
            del sys.modules[name]
        swap({MODES["flush"]})
        import symgrad as sg
        found = sg.trace(lambda u: np.exp(u))(-720.0)
        assert swap(0) == {MODES["flush"]} and sg.native.float_mode.is_default()
        assert abs(found / np.exp(-720.0) - 1) < 1e-9
    """)


def test_pytorchs_mode_is_one_of_these():
    torch = pytest.importorskip("torch")

    def flushed():
        torch.set_flush_denormal(True)
        return float_mode.swap(0)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(flushed).result() == MODES["flush"]


def test_jax_jit_does_not_flush_a_function():
    jax = pytest.importorskip("jax")
    f, u = sg.trace(lambda u: np.log(u), u="n").to_jax(), np.full(1000, 1e-40, np.float32)
    assert_allclose(jax.jit(f)(u), np.log(u), rtol=1e-6)
