"""Code with `+=` gives NumPy's numbers when traced, or is refused."""

import copy
import itertools
import operator
import threading

import numpy as np
import pytest

import symgrad as sg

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
REFUSAL = r"in place \(line \d+, in \w+\).* Write `a = a \+ b`"


@pytest.mark.parametrize(("rows", "is_taken_first"), [(6, True), ("2*n", False)])
def test_a_read_is_refused_exactly_if_numpy_would_show_the_update(rows, is_taken_first):
    def model(a, written, read, update):
        early = read(a) if is_taken_first else None
        part = written(a)
        if update:
            part += 100
        return early if is_taken_first else read(a)

    for pair in itertools.product(VIEWS, repeat=2):
        with_update, without = (model(DATA.copy(), *pair, update) for update in (True, False))
        try:
            sg.trace(lambda a, pair=pair: model(a, *pair, True), a=(rows, 3))
            is_refused = False
        except sg.UnsupportedError:
            is_refused = True
        lines = [view.__code__.co_firstlineno for view in pair]
        assert is_refused == (not np.array_equal(with_update, without)), lines


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
)
def test_every_operator_in_place_counts(name):
    def model(a):
        getattr(operator, f"i{name}")(a, a)
        return a

    dtype = bool if name in ("and", "or", "xor") else float
    with pytest.raises(sg.UnsupportedError, match=REFUSAL):
        sg.trace(model, a=sg.array("a", (2, 2), dtype))


@pytest.mark.parametrize(
    "read",
    [
        lambda v: {"v": [v, v]},
        lambda v: np.concatenate([np.ones(2), v]),
        lambda v: v.at[0].set(1),
        lambda v: v[np.argmax(sg.ones(2))],
        lambda v: v[sg.array("i", 2, int)],
        lambda v: sg.name(v, "v"),
        lambda v: sg.trace(np.sum, a="n")(v),
        lambda v: sg.scan(lambda c, x: (c + x, None), 0.0, v)[0],
        lambda v: np.asarray(v),
    ],
)
def test_every_kind_of_read_counts(read):
    def kick(v, f):
        v += f

    def model():
        v = sg.ones(3)
        kick(v, 1)
        return read(v)

    with pytest.raises(sg.UnsupportedError, match=REFUSAL):
        sg.trace(model)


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


def test_the_step_of_a_scan_is_watched_outside_a_trace_too():
    def step(carry, x):
        before = carry
        carry += x
        return carry, carry - before

    with pytest.raises(sg.UnsupportedError, match=REFUSAL):
        sg.scan(step, np.zeros(2), sg.array("xs", "n"))


def test_an_update_spoils_nothing_outside_its_trace():
    x, elsewhere = sg.array("x", "n"), []

    def double(a):
        a *= 2
        thread = threading.Thread(target=lambda: elsewhere.append(x + 1))
        thread.start()
        thread.join()
        return a

    for _ in range(2):
        assert sg.trace(double, a=x)([1, 2]).tolist() == [2, 4]
    doubled = double(x)
    assert sg.function([x], doubled + x + elsewhere[0])([1]).tolist() == [5]


@pytest.mark.parametrize("shape", [(10**6, 10**6), tuple("abcdefgh"), ("n", "n // (n - k)", "k")])
def test_arrays_of_any_size_are_watched(shape):
    def model(a, *, returns_old=False):
        row = a[0]
        new = row
        new += 1
        return row if returns_old else new + a[1]

    sg.trace(model, a=shape)
    with pytest.raises(sg.UnsupportedError, match=REFUSAL):
        sg.trace(lambda a: model(a, returns_old=True), a=shape)
