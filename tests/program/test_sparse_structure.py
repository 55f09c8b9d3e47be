"""Sparse derivatives stay sparse through scans, and through indices made from bound data."""

import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad.base import limits
from tests.program.test_sparse import assert_matches, differences, entries  # noqa: F401


def scan(step, carry, xs=None, length=None):
    """`sg.scan` for Arrays, and a Python loop for NumPy's."""
    if isinstance(carry[0] if isinstance(carry, tuple) else carry, sg.Array):
        return sg.scan(step, carry, xs, length=length)
    ys = []
    for x in [None] * length if xs is None else xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, np.array(ys)


def upwind(u, _=None):
    return u + 0.3 * np.sin(np.roll(u, 1) - u), None


def heat(u, _):
    w = np.pad(u, 1)
    return np.sin(u + 0.4 * (w[2:, 1:-1] + w[:-2, 1:-1] + w[1:-1, 2:] + w[1:-1, :-2])), None


def with_total(x):
    u = scan(upwind, x, length=2)[0]
    return np.concatenate([u, np.sum(u**2, keepdims=True)])


def counted(x):
    def step(carry, _):
        u, k = carry
        return (u * np.roll(u, k), k + 1), None

    return scan(step, (x, 1), length=3)[0][0]


def forced(x):
    u, rate, forces = x[::4], x[1::4], x.reshape(-1, 4).T[2:]
    step = lambda u, f: (np.sin(np.roll(u, 1) * rate + f), u * f)
    return scan(step, u, forces)[1]


SCANS = {
    "stencil": lambda x: scan(upwind, x, length=3)[0],
    "grid": lambda x: scan(heat, x.reshape(-1, 4), length=2)[0],
    "nested": lambda x: scan(lambda u, _: (scan(upwind, u, length=2)[0], u), x, length=2)[1],
    "in-turn": lambda x: scan(upwind, scan(upwind, x, length=2)[0][::-1] ** 2, length=1)[0],
    "parameter": lambda x: scan(lambda u, _: (x[0] * upwind(u)[0], None), x[1:], length=2)[0],
    "delay": lambda x: scan(lambda last, now: (now, last * now), x[0], x[1:])[1],
    "forced": forced,
    "counted": counted,
    "total": with_total,
}


def point(n):
    return np.random.default_rng(n).uniform(0.5, 1.5, n)


@pytest.mark.parametrize("name", SCANS)
def test_a_jacobian_through_scans_has_just_its_entries_and_few_colours(name, entries):  # noqa: F811
    jacobian = sg.trace(SCANS[name], x="n").jacobian(sparse=True, value=True)
    for n in (8, 200):
        value, matrix = jacobian(point(n))
        assert_allclose(value, SCANS[name](point(n)))
        assert_matches(matrix, differences(SCANS[name], point(n)))
    assert sum(one.colours[-1] for one in jacobian._sparse._found[0].filling.rounds) <= 24
    assert max(entries) <= 4 * matrix.nnz


@pytest.mark.parametrize("name", ["stencil", "nested", "forced", "parameter", "counted"])
def test_a_hessian_through_scans_stays_sparse(name):
    f = sg.trace(lambda x: np.sum(np.cos(SCANS[name](x))), x="n")
    hessian, expected = f.hessian(sparse=True)(point(60)), differences(f.grad(), point(60))
    assert_matches(hessian, expected, tight=False)
    assert hessian.nnz <= 1.5 * np.count_nonzero(expected)


def test_the_number_of_steps_may_be_an_argument():
    steps, x = sp.Symbol("steps", integer=True, nonnegative=True), sg.array("x", "n")
    jacobian = sg.function([x, steps], scan(upwind, x, length=steps)[0]).jacobian(x, sparse=True)
    for count in (0, 1, 40):
        matrix = jacobian.bind(steps=count)(point(100))
        expected = differences(lambda x, k=count: scan(upwind, x, length=k)[0], point(100))
        assert_matches(matrix, expected, tight=False)
        assert matrix.nnz == 100 * (count + 1)


def test_steps_may_gather_by_index_arrays_and_give_several_blocks():
    def model(x, c, picks):
        last, ys = scan(lambda u, _: (np.sin(c * u[picks] + u), u[::2]), x, length=3)
        return last, ys

    picks, x = np.random.default_rng(0).integers(-30, 30, 30), point(30)
    f = sg.trace(model, x="n", c=(), picks=sg.array("picks", "n", int))
    jacobian = f.jacobian(("x", "c"), sparse=True)
    for found, dense in zip(jacobian(x, 0.7, picks), f.jacobian(("x", "c"))(x, 0.7, picks)):
        for matrix, block in zip(found, dense):
            assert_matches(matrix, block.reshape(matrix.shape))
    stacked = jacobian(x.astype(np.float32), np.float32([0.2, 0.7]), picks)[0][0]
    assert stacked.dtype == np.float32
    assert_allclose(stacked.toarray()[30:], jacobian(x, 0.7, picks)[0][0].toarray(), atol=1e-5)
    with pytest.raises(IndexError):
        jacobian.sparsity(x, 0.7, picks + 30)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: scan(lambda u, _: (u * np.mean(u), None), x, length=2)[0],
        lambda x: scan(upwind, x, length=300)[0],
        lambda x: np.sort(x),
    ],
)
def test_a_matrix_that_fills_in_is_refused_with_the_way_out(model, monkeypatch):
    jacobian = sg.trace(model, x="n").jacobian(sparse=True)
    monkeypatch.setattr(limits, "memory", lambda: 10**7)
    with pytest.raises(sg.ShapeError, match=r"does not fit in memory.*bind.*fewer steps.*jvp"):
        jacobian(point(2000))


def bilinear(v, at):
    cells = np.clip(np.floor(at / 0.2), 0, 4)
    (i, j), (s, t), v = cells.astype(int).T, (at / 0.2 - cells).T, v.reshape(6, -1)
    left, right = (1 - s) * v[i, j] + s * v[i + 1, j], (1 - s) * v[i, j + 1] + s * v[i + 1, j + 1]
    return np.sin((1 - t) * left + t * right)


GRID = np.linspace(0, 1, 36)
LOOKUPS = {
    "interp": lambda v, at: np.interp(1.2 * at[:, 0] - 0.1, GRID, v),
    "periodic": lambda v, at: np.interp(3 * at[:, 0], GRID, v**2, period=1.1),
    "searchsorted": lambda v, at: v[np.searchsorted(GRID, at[:, 0])] ** 2,
    "argsort": lambda v, at: np.diff(v[np.argsort(at[:36, 1])] ** 2),
    "nearest": lambda v, at: v[np.argmin(abs(at[:, :1] - GRID), axis=1)] ** 2,
    "mask": lambda v, at: np.where(abs(at[:, :1] - GRID) < 0.05, v**2, 0).sum(axis=1),
    "bilinear": bilinear,
    "stepped": lambda v, at: scan(
        lambda u, _: (np.interp(GRID - 0.1 * at[:36, 0], GRID, u) ** 2, None), v, length=2
    )[0],
    "timed": lambda v, at: scan(
        lambda c, _: ((np.interp(GRID - c[1], GRID, c[0]) ** 2, c[1] * 2), None),
        (v, 0.1 * at[0, 0]),
        length=2,
    )[0][0],
    "nested": lambda v, at: scan(lambda u, _: (LOOKUPS["stepped"](u, at), None), v, length=1)[0],
    "moving": lambda v, at: scan(
        lambda u, shift: (np.interp(GRID - 0.1 * shift, GRID, u) ** 2, None), v, at[:36].T
    )[0],
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_indices_and_masks_from_bound_data_are_structure(name):
    model, v = LOOKUPS[name], point(36)
    jacobian = sg.trace(model, v=36, at=(50, 2)).jacobian("v", sparse=True)
    for seed in range(2):
        at = np.random.default_rng(seed).uniform(size=(50, 2))
        assert_matches(jacobian.bind(at=at)(v), differences(model, v, at))


def test_closed_over_data_is_structure_and_free_data_is_not(entries):  # noqa: F811
    at, v = np.random.default_rng(0).uniform(size=(50, 2)), point(36)
    expected = differences(bilinear, v, at)
    assert_matches(sg.trace(lambda v: bilinear(v, at), v=36).jacobian(sparse=True)(v), expected)
    assert sum(entries) == 4 * 50
    free = sg.trace(bilinear, v=36, at=("m", 2)).jacobian("v", sparse=True)(v, at)
    assert_matches(free, expected, tight=False)
    assert free.nnz == 50 * 36


def test_a_hessian_on_bound_points_is_banded_and_can_be_checked_and_pickled():
    loss = lambda v, grid, at: np.sum(np.interp(at, grid, v) ** 4)
    f = sg.trace(loss, v="n", grid="n", at="m").bind(grid=GRID**2, at=point(200) - 0.5)
    hessian, expected = f.hessian(sparse=True), differences(f.grad(), point(36))
    assert_matches(pickle.loads(pickle.dumps(hessian))(point(36)), expected)
    assert hessian.check().ok


def test_what_is_differentiated_by_is_no_structure_even_if_bound():
    jacobian = sg.trace(lambda x: np.sort(x) * np.floor(x), x="n").jacobian(sparse=True)
    assert jacobian.bind(x=point(5))().nnz == 25


def test_a_bound_boolean_mask_is_structure():
    keep, x = np.arange(9) % 3 == 0, point(9)
    model = lambda x, keep: np.where(keep, x**2, x[::-1])
    jacobian = sg.trace(model, x="n", keep=sg.array("keep", "n", bool)).jacobian("x", sparse=True)
    assert_matches(jacobian.bind(keep=keep)(x), differences(model, x, keep))
