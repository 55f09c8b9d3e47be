import inspect
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad.program.sparse import finding, patterns

PICKS = sg.array("picks", "e", int)


def values(n, seed=0):
    rng = np.random.default_rng([n, seed])
    return rng.uniform(0.5, 1.5, n), rng.integers(-n, n, 2 * n)


def differences(code, x, *others):
    """The Jacobian of NumPy code, with exact zeros."""
    rows = [np.ravel(code(x + h, *others) - code(x - h, *others)) for h in 1e-6 * np.eye(len(x))]
    return np.array(rows).T / 2e-6


def scattered(x, picks, terms):
    if isinstance(x, sg.Array):
        return np.zeros_like(x).at[picks].add(terms)
    return np.bincount(picks % len(x), terms, len(x))


def stencil(x, picks):
    u = np.pad(x.reshape(-1, 4), 1)
    return (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] + np.exp(u[1:-1, 1:-1])).ravel()


def trajectory(x, picks):
    p, q, r, u = x.reshape(-1, 4).T
    defects = np.stack(
        [p[1:] - p[:-1] * q[:-1], q[1:] - np.sin(u[:-1]), r[1:] - u[1:] ** 2], axis=1
    )
    return np.concatenate([x[:2], defects.ravel(), p[-1:] * r[0]])


def laplacian(x, picks):
    flow = np.sin(x[picks[1:]] - 2 * x[picks[:-1]])
    return scattered(x, picks[1:], flow) - scattered(x, picks[:-1], flow**2)


def eye(x, k):
    return sg.eye(x.shape[0], k=k) if isinstance(x, sg.Array) else np.eye(len(x), k=k)


MODELS = {
    "bands": lambda x, _: x[2:] * np.sin(x[:-2]) - x[1:-1] ** 2,
    "strides": lambda x, _: x[::2] / x[::-2],
    "arrow": lambda x, _: x[0] * x + x[-1],
    "periodic": lambda x, _: np.roll(x, 1) * np.roll(x, -2),
    "repeat": lambda x, _: np.repeat(x, 3) * np.tile(x, 3),
    "blocks": lambda x, _: x.reshape(-1, 4) / x.reshape(-1, 4).sum(axis=1, keepdims=True),
    "first-row": lambda x, _: np.exp(x.reshape(4, -1).T[1:] / x.reshape(4, -1).T[:1]) * x[-1:],
    "convolution": lambda x, _: np.convolve(x, x[:3], "valid"),
    "solves": lambda x, _: np.linalg.inv(x.reshape(-1, 2, 2) + 2 * np.eye(2)),
    "routine": lambda x, _: np.linalg.eigvalsh(x.reshape(-1, 2, 2) + x.reshape(-1, 2, 2).mT),
    "cumsum": lambda x, _: np.cumsum(x**2),
    "eye": lambda x, _: (eye(x, 1) - 2 * eye(x, 0)) @ x**2,
    "gather": lambda x, picks: x[picks] * x[picks[::-1]] ** 2,
    "scatter": lambda x, picks: x * (1 + scattered(x, picks, x[picks[::-1]] ** 2)),
    "gathered-rows": lambda x, picks: (x.reshape(-1, 2)[picks // 2] ** 2 * x[picks, None]).ravel(),
    "gather-of-scatter": lambda x, picks: scattered(x, picks, x[picks[::-1]] ** 2)[picks[1:]],
    "stencil": stencil,
    "trajectory": trajectory,
    "laplacian": laplacian,
}
#: Their loops or their scratch arrays are as large as the dense matrix.
QUADRATIC = {"cumsum", "eye"}


def jacobian_of(name):
    return sg.trace(lambda x, picks: MODELS[name](x, picks), x="n", picks=PICKS).jacobian(
        "x", sparse=True
    )


@pytest.fixture
def entries(monkeypatch):
    """The lengths of the loops behind the patterns that are found."""
    sizes = []

    def slots_of(places, *shape):
        sizes.extend(array.size for array in places)
        return patterns.slots_of(places, *shape)

    monkeypatch.setattr(finding, "slots_of", slots_of)
    return sizes


def assert_matches(matrix, expected, tight=True):
    assert type(matrix) is scipy.sparse.csr_array
    matrix.check_format()
    assert all(np.all(np.diff(row) > 0) for row in np.split(matrix.indices, matrix.indptr[1:-1]))
    assert_allclose(matrix.toarray(), expected, rtol=1e-6, atol=1e-6)
    assert not tight or matrix.nnz == np.count_nonzero(expected)


@pytest.mark.parametrize("name", MODELS)
def test_jacobians_have_just_the_entries_that_they_need(name):
    jacobian = jacobian_of(name)
    for n in (8, 20):
        assert_matches(jacobian(*values(n)), differences(MODELS[name], *values(n)))


@pytest.mark.parametrize("name", [name for name in MODELS if name not in QUADRATIC])
def test_loops_are_about_as_long_as_there_are_entries(name, entries):
    jacobian = jacobian_of(name)
    count = jacobian(*values(200)).nnz
    assert sum(entries) <= 4 * count


@pytest.mark.parametrize(
    "name", ["bands", "arrow", "blocks", "cumsum", "scatter", "trajectory", "laplacian"]
)
def test_hessians_agree_with_differences_of_the_gradient(name):
    f = sg.trace(lambda x, picks: np.sum(np.cos(MODELS[name](x, picks))), x="n", picks=PICKS)
    value, hessian = f.hessian("x", sparse=True, value=True)(*values(24))
    assert_allclose(value, np.sum(np.cos(MODELS[name](*values(24)))))
    assert_matches(hessian, differences(f.grad("x"), *values(24)), tight=name != "trajectory")


def test_a_stencil_is_computed_in_the_order_of_its_non_zeros():
    jacobian = sg.trace(lambda u: u[2:, 1:-1] * u[1:-1, :-2] + u[:-2, 2:], u=("n", "m")).jacobian(
        sparse=True
    )
    jacobian(np.ones((20, 30)))
    assert jacobian._sparse._found[0].filling.is_in_order


def test_memory_follows_the_non_zeros():
    rosenbrock = lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)
    hessian, n = sg.trace(rosenbrock, x="n").hessian(sparse=True), 100_000
    hessian(np.ones(3))
    tracemalloc.start()
    try:
        matrix = hessian(np.ones(n))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert matrix.nnz == 3 * n - 2 and peak < 400 * n
    assert_array_equal(matrix.diagonal(1), -400)


@pytest.mark.parametrize(
    ("model", "count"),
    [
        (lambda x: np.where(x > 1, np.roll(x, 1), x**2), 10),
        (lambda x: np.maximum(x[1:], x[:-1]), 8),
        (lambda x: np.sort(x), 25),
        (lambda x: x[np.argmax(x)] * x[:2], 10),
    ],
)
def test_the_pattern_holds_whatever_real_data_selects(model, count):
    jacobian = sg.trace(model, x="n").jacobian(sparse=True)
    for seed in range(3):
        x = values(5, seed)[0]
        assert_matches(jacobian(x), differences(model, x), tight=False)
        assert jacobian(x).nnz == count


def test_scalar_formulas_keep_explicit_zeros():
    x = sp.symbols("x:30")
    rows = sp.Matrix([x[k] * x[7 * k % 30] + sp.sin(x[k - 1]) for k in range(30)] + [1])
    f, at = sg.function([list(x)], rows), values(30)[0]
    expected = sp.lambdify([x], rows.jacobian(x))(at)
    assert_matches(f.jacobian(sparse=True)(at), expected)
    assert f.jacobian(sparse=True)(0 * at).nnz == np.count_nonzero(expected)
    assert_array_equal(f.jacobian(sparse=True).sparsity(at), np.nonzero(expected))
    assert_matches(
        f.jacobian([*x[::-2], x[1]], sparse=True)(at), expected[:, [*range(29, 0, -2), 1]]
    )
    apart = sg.function(x, rows).jacobian(list(x[:12]), sparse=True)
    assert_matches(apart(*at), expected[:, :12])


def test_lists_slices_and_names_are_columns_and_tuples_are_blocks():
    A, b, c = sg.array("A", ("n", 2)), sg.array("b", "n"), sg.array("c")
    inner = sg.name(b**2, "inner")
    f = sg.function([A, b, c], {"rows": A * inner[:, None] * c, "total": np.sum(A[1:, 0] * b[:-1])})
    wrt = ([b[1:], c, A, b[-1]], A[::-2, 1], "inner", [b[k] for k in range(11, 0, -1)])
    arguments = values(24)[0].reshape(12, 2), values(12)[0], 3.0
    found, dense = (f.jacobian(wrt, sparse=s)(*arguments) for s in (True, False))
    for key, height in [("rows", 24), ("total", 1)]:
        for matrix, block in zip(found[key], dense[key], strict=True):
            assert_matches(matrix, block.reshape(height, -1))


def test_a_tuple_gives_the_blocks_of_a_hessian():
    f = sg.trace(lambda x, c: np.sum(np.exp(c * x)), x="n")
    for sparse_row, row in zip(*(f.hessian(sparse=s)([1, 2], 0.5) for s in (True, False))):
        for matrix, block in zip(sparse_row, row, strict=True):
            assert_matches(matrix, np.reshape(block, matrix.shape))


def test_the_pattern_is_found_once_and_again_when_indices_change(monkeypatch):
    found, original = [], patterns.Pattern.__init__
    monkeypatch.setattr(
        patterns.Pattern, "__init__", lambda *args: found.append(1) or original(*args)
    )
    jacobian, (x, picks) = jacobian_of("gather"), values(6)
    for scale in (1, 2):
        assert_matches(jacobian(scale * x, picks), differences(MODELS["gather"], scale * x, picks))
    assert_matches(jacobian.bind(picks=picks)(x=x), differences(MODELS["gather"], x, picks))
    assert len(found) == 1
    picks[:4] = 0
    assert_matches(jacobian(x, picks), differences(MODELS["gather"], x, picks))
    picks[0] = 6
    for call in (jacobian, jacobian.sparsity):
        with pytest.raises(IndexError):
            call(x, picks)


def test_an_integer_scalar_is_part_of_the_pattern():
    jacobian = sg.trace(lambda x, k: x[k] ** 2, x="n", k=sg.array("k", (), int)).jacobian(
        "x", sparse=True
    )
    for k in (0, 2):
        assert_matches(jacobian([1, 2, 3], k), [2 * (k + 1) * np.eye(3)[k]])
    with pytest.raises(sg.ShapeError, match="k decides the sparsity pattern"):
        jacobian([1, 2, 3], [0, 1])


def test_changing_a_result_changes_no_other():
    jacobian = sg.trace(lambda x: x**2, x="n").jacobian(sparse=True)
    first, second = jacobian([0, 1, 0]), jacobian([1, 2, 3])
    first.eliminate_zeros()
    first.resize(2, 2)
    jacobian.sparsity([1, 2, 3])[1][:] = 0
    for matrix in (second, jacobian([1, 2, 3])):
        assert_matches(matrix, np.diag([2, 4, 6]))


def test_empty_and_constant_outputs_and_float32():
    jacobian = sg.trace(lambda x: (x[2:] ** 2, np.ones(2, x.dtype)), x="n").jacobian(sparse=True)
    for n in (0, 2, 4):
        squares, constant = jacobian(np.ones(n, np.float32))
        assert_matches(squares, 2 * np.eye(n)[2:])
        assert_matches(constant, np.zeros((2, n)))
        assert squares.dtype == np.float32
    with pytest.raises(sg.ShapeError):
        jacobian(np.ones((2, 2)))


def test_broadcast_scalars_add_rows():
    a, b, t = sp.symbols("a b t")
    f = sg.function([[a, b], t], [a * t, a * b + t])
    jacobian, times = f.jacobian([a, b], sparse=True), np.arange(1.0, 7).reshape(2, 3)
    expected = f.jacobian([a, b])([2, 3], times).reshape(-1, 2)
    assert_matches(jacobian([2, 3], times), expected)
    assert_array_equal(jacobian.sparsity([2, 3], times), np.nonzero(expected))


def test_pack_and_batch_combine_with_sparse():
    f = sg.trace(lambda X, u, c: c * X[1:] - X[:-1] * u[:, None], X=("n+1", 2), u="n")
    X, u = values(8)[0].reshape(4, 2), values(3)[0]
    expected = f.jacobian(["X", "u", "c"])(X, u, 2).reshape(6, -1)
    shapes = {"X": (4, 2), "u": 3, "c": ()}
    for packed in (
        f.pack(shapes).jacobian(sparse=True),
        f.jacobian(["X", "u", "c"], sparse=True).pack(shapes),
    ):
        assert_matches(packed(packed.ravel(X, u, 2)), expected)
    rows = sg.trace(lambda x: x[::-1] * x[0], x=2).batch("x")
    assert_matches(rows.jacobian(sparse=True)(X), rows.jacobian()(X).reshape(8, 8))


def test_everything_else_goes_through_the_dense_form_or_is_refused():
    f = sg.trace(lambda x: np.outer(x, x**2), x="n")
    jacobian, x = f.jacobian(sparse=True), values(3)[0]
    assert_allclose(sg.trace(lambda x: jacobian(x) @ x, x="n")(x), jacobian(x) @ x)
    assert_allclose(jacobian.jvp()(x, x), f.jacobian().jvp()(x, x).reshape(9, 3))
    assert jacobian.to_sympy(n=2).shape == (4, 2)
    assert list(inspect.signature(jacobian).parameters) == ["x"]
    assert repr(jacobian) == "<sparse Function (x: float[n]) -> float[n*n, n]>"
    for use in (lambda: jacobian.batch("x"), lambda: jacobian.kernel, jacobian.to_torch):
        with pytest.raises(sg.UnsupportedError, match="sparse=False"):
            use()
    with pytest.raises(sg.InputError, match="sparse=True"):
        f.jacobian().sparsity(x)


def test_check_looks_at_the_sparse_kernel(monkeypatch):
    jacobian = sg.trace(lambda x, c: np.outer(np.diff(x), x[:2] * c), x="n").jacobian(
        "x", sparse=True
    )
    report = jacobian.bind(c=2).check()
    assert report.ok and report.proved
    original = patterns.Pattern.matrix
    monkeypatch.setattr(patterns.Pattern, "matrix", lambda *args: 2 * original(*args))
    assert not jacobian.check().ok


def test_a_sparse_function_pickles():
    x, picks = values(6)
    jacobian = pickle.loads(pickle.dumps(jacobian_of("gather").bind(picks=picks)))
    assert_matches(jacobian(x), differences(MODELS["gather"], x, picks))


def test_the_formula_is_that_of_the_dense_derivative():
    f = sg.trace(lambda x: x**3, x="n")
    assert str(f.jacobian(sparse=True).formula()) == "df/dx = 3*diag(x**2)"


def test_a_repeated_call_notices_new_indices_in_the_same_array_and_other_layouts():
    f = sg.trace(lambda x, at: x[at] ** 2, x="n", at=sg.array("at", "m", int))
    jacobian, x, at = f.jacobian("x", sparse=True), np.arange(1.0, 7), np.array([0, 2])
    for points, last in (x, 2), (x, 2), (x, 1), (x[::-1], 1), (x[:4], 1), (x.astype(int), 1):
        at[1] = last
        assert np.array_equal(jacobian(points, at).toarray(), np.diag(2 * points)[at])
