"""Indexing and updates against NumPy, over whole families of indices."""

import itertools
import sys

import numpy as np
import pytest
import sympy as sp

import symgrad as sg
from symgrad import graph as g
from symgrad.backends.interpreter import run
from symgrad.rewrite.requirements import discharge
from tests.operations import added, assigned

x, p, q = sg.array("x", "n"), sg.array("p", dtype=int), sg.array("q", dtype=int)
n = x.shape[0]


def interpreted(inputs, *outputs):
    """The outputs as a function of arguments, and of integers that are used as sizes."""
    roots, checks = discharge([output._node for output in outputs])
    program = g.Program(tuple(a._node for a in inputs), tuple(roots), tuple(checks))
    return lambda *arguments, **sizes: run(program, arguments, sizes)


@pytest.mark.parametrize("step", [None, 2, 3, -1, -2])
def test_a_slice_is_exact_at_every_size(step):
    bounds = [None, -4, -1, 0, 1, 3]
    slices = [slice(start, stop, step) for start, stop in itertools.product(bounds, bounds)]
    f = interpreted([x], *[x[s] for s in slices], *[x.at[s].set(-x[s]) for s in slices])
    for size in range(7):
        values = np.arange(1.0, size + 1)
        expected = [values[s] for s in slices] + [assigned(values, s, -values[s]) for s in slices]
        assert [a.tolist() for a in f(values)] == [a.tolist() for a in expected]


def test_a_bound_in_terms_of_the_size_wraps_where_it_is_negative():
    def slices(a, n):
        ends = [n - 1, n - 2, n - 3, n // 2, n + 1, 2 - n, 2 * n - 3]
        return [a[s] for k in ends for s in np.s_[:k, k:, k::-1, :k:-1, 1:k:2]]

    f = interpreted([x], *slices(x, n))
    for size in range(6):
        values = np.arange(1.0, size + 1)
        assert [a.tolist() for a in f(values)] == [a.tolist() for a in slices(values, size)]


def test_integer_inputs_are_bounds_of_either_sign():
    f, values = interpreted([x], x[p:q], x[p:q:-1]), np.arange(4.0)
    for a, b in itertools.product(range(-5, 6), repeat=2):
        forward, backward = f(values, p=a, q=b)
        assert (list(forward), list(backward)) == (list(values[a:b]), list(values[a:b:-1]))


def test_a_symbolic_step_must_be_positive():
    f = sg.function([x, p], x[1::p])
    assert f(np.arange(8), 3).tolist() == [1, 4, 7]
    with pytest.raises(sg.ShapeError, match="step"):
        f(np.arange(8), 0)


def test_huge_bounds_do_not_overflow():
    f = sg.function([x], (x[-(10**30) : sys.maxsize], x[sys.maxsize :: -1]))
    assert [a.tolist() for a in f([1, 2])] == [[1, 2], [2, 1]]


def test_a_sympy_symbol_is_an_index_or_a_bound():
    k = sp.Symbol("k", integer=True)
    entry, rest = sg.function([x, k], (x[k], x[k + 1 :]))([5, 6, 7], 1)
    assert (entry, rest.tolist()) == (6, [7])


def test_a_window_may_start_where_data_says_and_must_fit():
    starts = sg.array("starts", 1, int)
    f = sg.function([x, starts], x[starts[0] : starts[0] + 2])
    assert f([1, 2, 3, 4], [2]).tolist() == [3, 4]
    assert f([1, 2, 3, 4], [-3]).tolist() == [2, 3]
    for start in (3, -2, -5):
        with pytest.raises(IndexError, match="inside"):
            f([1, 2, 3, 4], [start])


def test_random_indices_select_and_update_as_in_numpy():
    rng = np.random.default_rng(0)
    values, T = rng.normal(size=(3, 4, 3)), sg.array("T", ("a", "b", "c"))
    makers = [
        lambda: int(rng.integers(-3, 3)),
        lambda: slice(*rng.choice([None, -2, 1, 3], 2), rng.choice([None, -1, 2])),
        lambda: slice(None),
        lambda: rng.integers(-3, 3, [(2,), (1,), (2, 1), (3, 2)][rng.integers(4)]),
        lambda: rng.permutation([True, True, False]),
        lambda: None,
        lambda: ...,
        lambda: True,
    ]
    compared = 0
    for _ in range(250):
        index = tuple(makers[k]() for k in rng.integers(len(makers), size=rng.integers(5)))

        def ours(new, index=index):
            return interpreted([T], T[index], T.at[index].set(new), T.at[index].add(new))(values)

        try:
            expected = values[index]
        except IndexError:
            with pytest.raises(sg.ShapeError):
                ours(0.0)
            continue
        new = rng.normal(size=np.shape(expected))
        picked, replaced, summed = ours(new)
        np.testing.assert_array_equal(picked, expected, strict=True, err_msg=str(index))
        np.testing.assert_array_equal(replaced, assigned(values, index, new), err_msg=str(index))
        np.testing.assert_allclose(summed, added(values, index, new), 1e-12, err_msg=str(index))
        compared += 1
    assert compared > 150


@pytest.mark.parametrize(
    "code",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, None][i, :],
        lambda x, i: x.at[i].set(1),
        lambda x, i: x.at[i].add(1),
        lambda x, i: np.take_along_axis(x, i, 0),
    ],
)
def test_an_index_out_of_range_raises(code):
    f = sg.trace(code, x="n", i=sg.array("i", "e", int))
    f([1, 2], [-2, 1])
    for values, indices in [([1, 2], [0, 2]), ([1, 2], [-3]), ([], [0]), ([1], [-(2**63)])]:
        with pytest.raises(sg.ShapeError, match="out of range") as caught:
            f(values, indices)
        assert isinstance(caught.value, IndexError)


def test_a_constant_index_is_checked_as_early_as_its_size_is_known():
    with pytest.raises(IndexError, match=r"u of shape \(3,\): index -4"):
        sg.array("u", 3)[[0, -4]]
    with pytest.raises(IndexError, match=r"x of shape \(n,\): index 2"):
        sg.function([x], x[2])([1, 2])


def test_a_read_that_is_not_selected_is_not_out_of_range():
    i = sg.array("i", "e", int)
    assert sg.function([x, i], np.where(i < n, x[i], 0))([5, 6], [1, 9]).tolist() == [6, 0]


def test_bincount_refuses_a_value_past_its_length():
    f = sg.trace(lambda i: np.bincount(i, minlength=2), i=sg.array("i", "e", int))
    assert f([1, 1]).tolist() == [0, 2]
    with pytest.raises(sg.ShapeError, match=r"range\(2\)"):
        f([2])


def test_an_update_keeps_the_dtype_and_never_truncates():
    assert np.asarray(sg.arange(2).at[0].set(3.0)).dtype == np.int64
    assert np.asarray(sg.zeros(2, bool).at[[0, 0]].add(1)).tolist() == [True, False]
    for array, value in [(sg.arange(2), 0.5), (sg.arange(2), x[0]), (sg.zeros(2, bool), 2)]:
        for update in (array.at[0].set, array.at[0].add):
            with pytest.raises(sg.InputError, match="astype"):
                update(value)


def test_slices_of_one_array_have_sizes_that_are_visibly_equal():
    pairs = sg.array("pairs", "2*k")
    for result in (
        x[1:] - x[:-1],
        x[1:][1:] + x[1:-1],
        x[: n - 1] * x[1:],
        pairs[::2] * pairs[1::2],
    ):
        assert discharge([result._node])[1] == []
