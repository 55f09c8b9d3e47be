"""The dtypes of the arguments decide the precision as in NumPy, and integers stay exact."""

import pickle
import re
import runpy

import numpy as np
import pytest
import scipy.sparse
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg

SINGLE = np.array([0.1, 1.5, 3], np.float32)
TABLE, ORDER = np.array([0.1, 0.2, 0.7]), np.array([2, 0, 0])
SPARSE = scipy.sparse.csr_array(np.diag(TABLE))
STAMPS = np.array([100, 1, 2, 40, 7]) + 1_700_000_000 * 10**9
product = sg.trace(lambda x, y: x * y)
a, b = sp.symbols("a b")

OTHERS = [2, 0.1, True, np.float32(0.1), np.float64(0.1), np.int64(2), np.int8(2), np.array(0.1)]
OTHERS += [[1, 2, 3], (0.1, 1, 2), [True] * 3, [SINGLE[0]] * 3, range(3)]
OTHERS += [
    np.ones(3, dtype) for dtype in ["?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
]


@pytest.mark.parametrize("order", [1, -1])
def test_arguments_promote_as_in_numpy_whatever_was_called_before(order):
    f, bound = sg.function([a, b], a * b), product.bind(x=SINGLE)
    for other in OTHERS[::order] * 2:
        expected = SINGLE * other
        for result in (f(SINGLE, other), bound(other), f.bind(b=other)(SINGLE)):
            assert_array_equal(result, expected, strict=True)


CODE = [
    "x * 0.1 + 2 - x**2 / x.shape[0] + (x == 0.5)",
    "x * TABLE",
    "x * TABLE.astype(np.float32)",
    "x / np.sqrt(2)",
    "x * np.float32(3)",
    "x * [1, 2, 3]",
    "x * ORDER",
    "x * ORDER.astype(np.int8)",
    "x[ORDER] + x[i] + np.take(x, i) + np.roll(x, i[0])",
    "x * i",
    "x * (x > 1)",
    "x * (x > 1).sum()",
    "x * np.where(x > 1, 0.1, 0.3)",
    "np.where(x > 1, x, 0.3) + np.select([x > 1], [x], 0.5)",
    "x.astype(float) / 3",
    "np.cumsum(x, dtype=np.float64)",
    "np.mean(x[:, None] * x, axis=(0,)) + np.zeros(3, x.dtype) + i.astype(x.dtype)",
    "x + sg.zeros(3)",
    "x + sg.ones(3, x.dtype) + sg.ones(3, np.float32)",
    "x * sg.arange(3)",
    "np.hstack([x, 0.1])",
    "np.concatenate([x, x]) * sg.sigmoid(x[0])",
    "np.interp(x, x, x)",
    "SPARSE @ x",
    "np.piecewise(x, [x > 1], [lambda u: u * 2, 3])",
    "np.apply_along_axis(lambda u: u * TABLE, 0, x)",
    "product(x, 2.0) + product(x, x)",
    "sg.trace(lambda u: u * TABLE, u=3)(x)",
]


@pytest.mark.parametrize("text", CODE)
def test_the_work_is_in_float32_where_numpys_is(text):
    code = eval(f"lambda x, i: {text}")
    # Our own arrays stand for NumPy's.
    plain = eval("lambda x, i: " + re.sub(r"sg\.(?=ones|zeros|arange)", "np.", text))
    f = sg.trace(code, x="n", i=sg.array("i", "n", int))
    expected = plain(SINGLE, ORDER)
    tolerance = 4 * np.finfo(expected.dtype).eps
    assert_allclose(f(SINGLE, ORDER), expected, rtol=tolerance, strict=True)
    assert pickle.loads(pickle.dumps(f.jvp("x")))(SINGLE, ORDER, SINGLE).dtype == expected.dtype


def test_float64_that_is_met_on_the_way_counts():
    x = sg.array("x", 3)
    close = SINGLE.astype(float) + 1e-12
    assert sg.function([x], x < close)(SINGLE).all()
    assert sg.function([x], sg.scan(lambda c, u: (c + u, None), x, TABLE)[0])(SINGLE).dtype == float
    assert sg.function([x], sg.scan(lambda c, u: (c + u, c), 0.0, x)[1])(SINGLE).dtype == "f4"
    assert sg.function([x], x - close).pack(x=3)(SINGLE).tolist() == (SINGLE - close).tolist()


def test_narrow_integers_make_float64_where_numpys_do():
    pixels = np.array([1, 7, 250], np.uint8)
    code = lambda x, pixels: x * (pixels / 255)
    assert_array_equal(sg.trace(code)(SINGLE, pixels), code(SINGLE, pixels), strict=True)


@pytest.mark.parametrize(
    ("text", "p", "q"),
    [
        ("x * (q - p)", 1_700_000_000.25, 1_700_000_001.0),
        ("x * (q - p)", int(STAMPS[1]), int(STAMPS[0])),
        ("x * (p**2 / q**2)", 6.6e-34, 9.1e-31),
        ("x * (1 - p**q) * (p < 1)", 1 - 1e-9, 3),
    ],
)
def test_python_scalars_meet_each_other_in_float64(text, p, q):
    code = eval(f"lambda x, p, q: {text}")
    f = sg.trace(code, x="n")
    for _ in range(2):
        assert_allclose(f(SINGLE, p, q), code(SINGLE, p, q), rtol=3e-7, strict=True)
        assert_allclose(f.bind(p=p).vjp("x")(SINGLE, q, SINGLE), code(SINGLE, p, q), rtol=3e-7)


def entropy(p, y):
    eps = np.finfo(p.dtype).eps
    return -y * np.log(1 - sg.name(np.clip(p, eps, 1 - eps), "clipped"))


@pytest.mark.parametrize("labels", ["f4", "f8", "i8"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_dtype_that_the_code_asks_for_is_the_arguments(dtype, labels):
    f, p, y = sg.trace(entropy, p="n", y="n"), np.array([1, 0.5], dtype), np.ones(2, labels)
    f(np.ones(2), np.ones(2))
    eps = float(np.finfo(dtype).eps)
    outer = sg.trace(lambda u, y: f(u, y), u="n", y="n")
    for own in (f, outer, pickle.loads(pickle.dumps(f))):
        assert_allclose(own(p, y), -np.log([eps, 0.5]), rtol=1e-6)
    assert_allclose(f.bind(p=p)(y), -np.log([eps, 0.5]), rtol=1e-6)
    assert_allclose(f.vjp("clipped")(p, y, y), [1 / eps, 2], rtol=1e-6)


def test_a_formula_is_that_for_float64():
    f = sg.trace(lambda x: x * (2 if x.dtype == np.float32 else 3))
    assert (f(SINGLE[2:]), f(np.float32(3)), f(3.0)) == (6, 6, 9)
    assert f.to_sympy() == 3 * sp.Symbol("x")
    assert f.grad().check().proved


def test_answers_that_were_not_traced_are_refused():
    def both(x, y):
        return x * np.finfo(x.dtype).eps + y * np.finfo(y.dtype).tiny

    def only_double(x):
        assert x.dtype == np.float64
        return x

    assert_allclose(sg.trace(both)(SINGLE, SINGLE), both(SINGLE, SINGLE), rtol=1e-6)
    with pytest.raises(sg.Error, match="one dtype"):
        sg.trace(both)(SINGLE, TABLE)
    assert_array_equal(sg.trace(only_double)(TABLE), TABLE)
    with pytest.raises(sg.Error, match="Pass float64"):
        sg.trace(only_double)(SINGLE)


ON_INTEGERS = [
    "t - t[0]",
    "(t - t.min()) / (t.max() - t.min())",
    "np.exp(-((t[:, None] - t) ** 2) / 1e4)",
    "np.diff(t, 2), np.diff(np.sort(t)), np.ptp(t), t[np.argmax(t)] - t[np.argmin(t)]",
    "t % 1000, t // 7 - t[0] // 7, np.fmod(-t, 10)",
    "t > t[2], t == 1_700_000_000_000_000_001, np.searchsorted(np.sort(t), t)",
    "abs(np.maximum(t, t[3]) - STAMPS) + np.where(t > t[1], t, t[0]) % 16",
    "np.cumsum(t) - np.cumsum(t[::-1]), np.sum(t) - 5 * t[0]",
    "(t % 10**9 + 10**9) ** 2 % 7",
    "3 ** (t % 39) % 1000, np.prod(t % 1000 + 3000) % 11",
    "t.astype(int) % 4",
    "sg.scan(lambda last, now: (now, (now - last) * 0.5), t[0], t)[1]",
]


@pytest.mark.parametrize("text", ON_INTEGERS)
def test_integers_for_a_real_input_stay_exact(text):
    code = eval(f"lambda t: ({text},)")
    f, expected = sg.trace(code, t="n"), code(STAMPS)
    f(STAMPS * 1.0)
    for results in (f(STAMPS), f(STAMPS.tolist()), f.bind(t=STAMPS)()):
        for ours, theirs in zip(results, expected, strict=True):
            assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), rtol=1e-14)


def test_integers_for_a_real_input_do_not_wrap_around():
    f = sg.trace(lambda t: (t * t - t, 2 ** (t[1] - t) + t % 2, t % 0), t="n")
    squares, powers, rests = f(STAMPS)
    assert_allclose(squares, [float(int(t) ** 2 - int(t)) for t in STAMPS], rtol=1e-15)
    assert_allclose(powers, 2.0 ** (STAMPS[1] - STAMPS) + STAMPS % 2, rtol=1e-15)
    assert np.isnan(rests).all()


@pytest.mark.parametrize("declared", [{}, {"k": sg.array("k", (), int)}])
def test_python_integers_stay_exact_whatever_was_called_before(declared):
    code = lambda k, m: (k**2 % m, k**2 - (k - 1) ** 2, 3 ** (k % 39) % 10)
    f = sg.trace(code, **declared)
    for k, m in [(3, 7.0), (3, 7), (10**9 + 1, 7), (2 * 10**9 + 35, 11), (5, 2.5)] * 2:
        assert f(k, m) == code(k, m)


def decay(rate, t):
    return np.sum(np.exp(-rate * (t - t[0]) ** 2))


def test_whatever_is_made_of_a_function_keeps_integers_exact(tmp_path):
    f, gaps = sg.trace(decay, t="n"), (STAMPS - STAMPS[0]) ** 2.0
    slope, expected = f.grad("rate"), np.sum(-gaps * np.exp(-1e-4 * gaps))
    bound, t = slope.bind(t=STAMPS), sg.array("t", "n", int)
    results = [
        slope(1e-4, STAMPS),
        slope.batch("t")(1e-4, [STAMPS])[0],
        f.jacobian("rate", sparse=True)(1e-4, STAMPS)[0, 0],
        pickle.loads(pickle.dumps(bound))(1e-4),
        sg.trace(lambda rate: f.bind(t=STAMPS)(rate)).grad()(1e-4),
        sg.function([t], slope(1e-4, t))(STAMPS),
        slope.kernel(1e-4, STAMPS),
        runpy.run_path(str(bound.export(tmp_path / "g.py")))["g"](1e-4),
    ]
    assert_allclose(results, expected, rtol=1e-14)
    assert f.bind(t=[1, 2, 5]).grad().check().ok


def test_tensors_keep_their_dtype_and_lose_no_digits():
    torch = pytest.importorskip("torch")
    close = SINGLE.astype(float) + 1e-9
    for code, other in [
        (lambda x, t: x * (t[:3] - t[0]), STAMPS),
        (lambda x, t: (x - close) * t[:3], np.ones(5, np.float32)),
    ]:
        x, f = torch.tensor(SINGLE, requires_grad=True), sg.trace(code, x=3, t=5)
        result = f.to_torch()(x, torch.tensor(other))
        result.sum().backward()
        assert result.dtype == x.grad.dtype == torch.float32
        assert_allclose(result.detach(), code(SINGLE, other), rtol=1e-6)
        assert_allclose(x.grad, code(SINGLE + 1.0, other) - code(SINGLE, other), rtol=1e-5)
    scaled = sg.trace(lambda x, p, q: x * (q - p), x="n").to_torch()
    assert_array_equal(scaled(torch.tensor(SINGLE), 1e9, 1e9 + 1), SINGLE, strict=True)
