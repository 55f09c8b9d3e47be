"""Code with `+=` gives NumPy's numbers when traced."""

import copy
import itertools
import operator

import numpy as np
import pytest

import symgrad as sg
from symgrad.backends import interpreter
from tests.frontend.python.checks import assert_right

VIEWS = [
    lambda a: a,
    lambda a: a[1:],
    lambda a: a[: a.shape[0] // 2],
    lambda a: a[a.shape[0] // 2 :],
    lambda a: a[::2],
    lambda a: a[1::2],
    lambda a: a[0],
    lambda a: a[-1, 1],
    lambda a: a.T[0],
    lambda a: a[:, 1:],
    lambda a: a[[0, 0]],
    lambda a: a.reshape(2, -1)[1],
    lambda a: a.ravel()[:2],
    lambda a: a.T.ravel(),
    lambda a: a.flatten(),
    lambda a: np.split(a, 3, axis=1)[2],
    lambda a: np.flip(a, axis=0)[0],
    lambda a: np.zeros_like(a),
    lambda a: a.copy(),
    lambda a: copy.deepcopy(a),
]
DATA = np.arange(1.0, 19).reshape(6, 3)


def interpreted(f, *args, **sizes):
    return interpreter.run(f._definition.program, args, sizes)


@pytest.mark.parametrize(("rows", "is_taken_first"), [(6, True), ("2*n", False)])
@pytest.mark.sample(2)
def test_an_update_shows_through_exactly_the_views_that_numpy_makes(rows, is_taken_first):
    def model(a, written, read):
        early = read(a) if is_taken_first else None
        part = written(a)
        part += 100
        return early if is_taken_first else read(a)

    for pair in itertools.product(VIEWS, repeat=2):
        try:
            f = sg.trace(lambda a, pair=pair: model(a, *pair), a=(rows, 3))
        except sg.UnsupportedError:
            assert VIEWS[13] in pair  # Whether that is a copy depends on the argument's layout.
            continue
        [found] = interpreted(f, DATA, n=3)
        lines = [view.__code__.co_firstlineno for view in pair]
        assert np.array_equal(found, model(DATA.copy(), *pair)), lines


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
)
def test_every_operator_in_place_counts(name):
    def model(a, b):
        getattr(operator, f"i{name}")(a, b)
        return a

    dtype = bool if name in ("and", "or", "xor") else float
    a, b = np.array([[[3, 0], [2, 5]], [[2, 1], [4, 3]]]).astype(dtype)
    b[1, 1] = not b[1, 1] if dtype is bool else b[1, 1]
    f = sg.trace(model, **{name: sg.array(name, (2, 2), dtype) for name in "ab"})
    np.testing.assert_allclose(interpreted(f, a, b)[0], model(a.copy(), b), 1e-15)


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (lambda v: {"v": [v]}, [[2, 3, 4]]),
        (lambda v: np.concatenate([np.ones(1), v]), [1, 2, 3, 4]),
        (lambda v: v.at[0].set(1), [1, 3, 4]),
        (lambda v: v[np.argmax(sg.ones(2))], 2),
        (lambda v: sg.name(v, "v"), [2, 3, 4]),
        (lambda v: sg.trace(np.sum, a="n")(v), 9),
        (lambda v: sg.scan(lambda c, x: (c + x, None), 0.0, v)[0], 9),
        (np.asarray, [2, 3, 4]),
    ],
)
def test_every_kind_of_read_sees_what_a_helper_did(read, expected):
    def kick(v, f):
        v += f

    def model(x):
        v = sg.ones(3)
        kick(v, x)
        return read(v)

    assert interpreted(sg.trace(model, x=3), np.arange(1.0, 4))[0].tolist() == expected


def test_accumulation_scalars_and_disjoint_halves_work():
    def model(y, dt):
        n = y.shape[0] // 2
        q, p, time = y[:n], y[n:], dt
        for _ in range(3):
            q += dt * p
            p -= dt * q
            time += dt
        total = np.ones_like(y) / y.size
        total += np.concatenate([q, p]) * time
        return total * dt

    y = np.arange(4.0)
    np.testing.assert_allclose(sg.trace(model, y="2*n")(y, 0.5), model(y.copy(), 0.5), 1e-15)


def test_the_step_of_a_scan_is_read_outside_a_trace_too():
    def step(carry, x):
        before = carry
        carry += x
        return carry, carry - before

    xs = sg.array("xs", "n")
    last, gaps = sg.function([xs], sg.scan(step, np.zeros(2), xs))([1.0, 2])
    assert last.tolist() == [3, 3] and not gaps.any()


def test_an_update_spoils_nothing_outside_its_trace():
    x = sg.array("x", "n")

    def double(a):
        a *= 2
        return a

    for _ in range(2):
        assert sg.trace(double, a=x)([1, 2]).tolist() == [2, 4]
    assert sg.function([x], x + 1)([1]).tolist() == [2]


def test_outside_a_trace_a_stale_view_is_refused():
    u = sg.array("x", 3) * 1
    view = u[:2]
    u += 1
    with pytest.raises(sg.UnsupportedError, match="read through another name or a view"):
        view.sum()


@pytest.mark.parametrize("shape", [tuple("abcdefgh"), ("n", "n // (n - k)", "k")])
def test_arrays_of_any_shape_have_views(shape):
    def model(a):
        row = a[0]
        row += 1
        return a

    a = np.zeros((2,) * 8 if len(shape) == 8 else (4, 2, 2))
    assert np.array_equal(interpreted(sg.trace(model, a=shape), a)[0], model(a.copy()))


def test_a_huge_array_takes_no_memory():
    def model(a):
        row = a[0]
        row += 1
        return a[0, 0]

    assert "1" in str(sg.trace(model, a=(10**6, 10**6)).formula())


def test_an_entry_of_a_long_chain_of_writes(without_compiling):
    def f(x):
        v = np.zeros(4)
        for i in range(4):
            v[i] += x[2]
            v[0], v[-1] = v[-1], v[0]
        return v[0]

    assert_right(f)


def test_a_write_at_a_symbolic_row_reaches_an_array_outside(without_compiling):
    table = np.zeros((2, 2))

    def f(x):
        table.T[int(x)][0] = x
        return x * table.sum()

    assert sg.grad(f)(1.5) == 3
    assert table.tolist() == [[0, 1.5], [0, 0]]


def test_what_was_overwritten_at_a_stride_has_no_slope(without_compiling):
    def f(x):
        v = np.zeros(6)
        for item in x:
            v[::-2] = item
        return v @ np.arange(6)

    assert sg.grad(f)(np.ones(3)).tolist() == [0, 0, 9]
