import gc
import inspect

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad.backends.cpu import loading

x, y, a, b = sp.symbols("x y a b")
linear = sg.trace(lambda w, X: X @ w, w="d", X=("n", "d"))


def names(f):
    return list(inspect.signature(f).parameters)


def test_bind_holds_a_copy():
    X = np.eye(2)
    f = linear.bind(X=X)
    X[:] = 7
    assert names(f) == ["w"]
    assert_array_equal(f(np.array([1.0, 2.0])), [1, 2])
    assert_array_equal(f.jacobian()(w=[1, 2]), np.eye(2))
    assert_array_equal(f.bind(w=[3, 4])(), [3, 4])


def test_new_data_needs_no_new_compilation(caplog, monkeypatch):
    monkeypatch.setattr(loading, "_MOST_BYTES_KEPT", -1)
    f = sg.trace(lambda w, t, X: t * np.sum(X @ w) / 17, w="d", X=("n", "d"))
    with caplog.at_level("DEBUG", "symgrad"):
        f.bind(X=np.ones((2, 2))).grad("w")([1, 2], [1, 2, 3])
        assert any("machine code" in message for message in caplog.messages)
        caplog.clear()
        gc.collect()
        assert_allclose(f.bind(X=np.ones((17, 1))).grad("w")([1], [1, 2]), [[1], [2]])
        assert all(message.startswith("deriving") for message in caplog.messages)


def test_bind_takes_the_users_objects():
    f = sg.function([[a, b], x], a * x + b)
    assert f.bind({x: 2})([3, 4]) == 10
    assert f.bind({sp.ImmutableMatrix([a, b]): [3, 4]})(2) == 10
    u = sg.array("u", 2)
    assert sg.function([u], np.sum(u)).bind({u: [1, 2]})() == 3


def test_bound_values_count_as_arguments():
    f = sg.function([x, y], x + 10 * y).bind(y=[1, 2])
    assert_array_equal(f(1.0), [11, 21])
    assert_array_equal(f([[1], [2]]), [[11, 21], [12, 22]])
    single = np.ones(2, np.float32)
    assert f(single).dtype == (single + np.array([1, 2])).dtype
    assert linear.bind(X=np.eye(2))(single).dtype == np.float64
    assert linear.bind(X=np.eye(2, dtype=np.float32))(single).dtype == np.float32
    with pytest.raises(sg.ShapeError, match=r"X must have shape \(n, d\).*d is 3 in w"):
        linear.bind(X=np.eye(2))([1, 2, 3])


@pytest.mark.parametrize(
    ("bind", "text"),
    [
        (lambda: linear.bind(Z=1), r"\(w, X\).*'Z'"),
        (lambda: linear.bind(X=[1, 2]), r"X must have shape \(n, d\)"),
        (lambda: linear.bind(X=np.eye(2), w=[1]), "d is 1"),
        (lambda: linear.bind(w=[x]), "w .* symbolic"),
        (lambda: linear.bind({"w": [1]}, w=[1]), "twice"),
        (lambda: linear.bind([1]), "keywords or one dict"),
        (lambda: linear.bind(w=[1]).bind(w=[1]), "'w'"),
        (lambda: linear.bind(w=[1]).jacobian("w"), "w has been bound"),
        (lambda: linear.batch(), "inputs to map over"),
        (lambda: linear.pack(), "inputs to join"),
        (lambda: linear.pack(w=(2, 2)), r"w must have shape \(d,\)"),
        (lambda: linear.pack(w=3, X=(2, 2)), "d is 3"),
        (lambda: linear.pack(w="d", X=("n", "d")), "decides the sizes d, n"),
        (lambda: linear.unravel([1]), "pack"),
    ],
)
def test_mistakes_are_named_at_once(bind, text):
    with pytest.raises(sg.Error, match=text):
        bind()


def test_per_sample_gradients():
    one = sg.trace(lambda w, x, y: (x @ w - y) ** 2, w="d", x="d")
    rng = np.random.default_rng(0)
    w, X, labels = rng.normal(size=3), rng.normal(size=(5, 3)), rng.normal(size=5)
    expected = 2 * (X @ w - labels)[:, None] * X
    assert_allclose(one.grad("w").batch("x", "y")(w, X, labels), expected)
    assert_allclose(one.batch("x", "y").jacobian("w")(w, X, labels), expected)
    with pytest.raises(sg.ShapeError, match="batch is 5"):
        one.batch("x", "y")(w, X, labels[:4])


def test_batches_nest_and_come_after_broadcast_axes():
    f = sg.function([[a, b], x, y], a * x + b * y).batch([a, b]).batch(x)
    result = f([[1, 0], [0, 1], [1, 1]], [1, 2], [10, 20, 30, 40])
    assert result.shape == (4, 2, 3)
    assert_array_equal(result[3], [[1, 40, 41], [2, 40, 42]])


def test_symbols_of_a_batched_input_mean_that_entry_of_each_row():
    f = sg.function([[a, b]], a * b**2).batch([a, b])
    rows = [[1, 2], [3, 4], [5, 6]]
    by_a, by_both = f.vjp((a, [a, b]))(rows, np.ones(3))
    assert_array_equal(by_a, [4, 16, 36])
    assert_array_equal(by_both, [[4, 4], [16, 24], [36, 60]])
    u = sg.array("u", "d")
    h = sg.function([u], np.sum(u**2)).batch(u)
    assert_array_equal(h.vjp(u[1:])(rows, np.ones(3)), [[4], [8], [12]])


def test_batch_inherits_index_checks():
    f = sg.trace(lambda u, k: u[k], u="n", k=sg.array("k", dtype=int)).grad("u").batch("k")
    assert_array_equal(f([1, 2], [1, -2]), [[0, 1], [1, 0]])
    with pytest.raises(IndexError):
        f([1, 2], [1, 2])


def test_pack_gives_one_flat_first_argument():
    f = sg.trace(lambda s, X, U: s * np.sum(X[1:, 0] * U), X=("n+1", 2), U="n")
    packed = f.pack(X=(3, 2), U=2)
    X, U = np.arange(6.0).reshape(3, 2), np.array([10.0, 100.0])
    z = packed.ravel(X, U=U)
    assert names(packed) == ["z", "s"]
    assert_array_equal(z, [0, 1, 2, 3, 4, 5, 10, 100])
    assert packed(z, 2) == f(2, X, U)
    gradient = packed.grad("z")
    for found, expected in zip(gradient.unravel(gradient(z, 2)), f.grad(("X", "U"))(2, X, U)):
        assert_array_equal(found, expected, strict=True)
    assert_array_equal(packed.grad("U")(z, 2), [4, 8])
    with pytest.raises(sg.ShapeError, match=r"X must have shape \(3, 2\)"):
        packed.ravel(X.T, U)
    with pytest.raises(sg.ShapeError, match=r"z must have shape \(8,\)"):
        packed.unravel(z[1:])


def test_pack_takes_named_sizes_dicts_and_scalars():
    f = sg.trace(lambda p, s, u: s * p["W"] @ u + p["b"], p={"W": ("h", "d"), "b": "h"}, u="d")
    packed = f.bind(u=[1, 10]).pack(s=(), p={"W": ("h", "d"), "b": "h"})
    z = np.arange(1.0, 11.0)
    s, p = packed.unravel(z)
    assert type(s) is float
    assert p["W"].shape == (3, 2)
    assert_array_equal(packed(z), f(p, s, [1, 10]))
    assert_array_equal(packed.ravel(s, p), z)
    with pytest.raises(sg.ShapeError):
        packed(z[1:])


def test_pack_checks_a_size_that_is_an_input():
    n = sg.array("n", dtype=int)
    packed = sg.trace(lambda u, n: np.sum(u) / n, u="n", n=n).pack(u=2)
    assert packed([1, 3], 2) == 2
    with pytest.raises(sg.ShapeError, match="Packing u"):
        packed([1, 3], 3)
