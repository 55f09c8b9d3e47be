"""Heavy calls run a kernel for their class of sizes, and the sizes alone decide which."""

import itertools
import pickle

import numpy as np
import pytest

import symgrad as sg
from symgrad import graph as g
from symgrad.base import limits
from symgrad.graph.cost import Workload
from symgrad.program import specialising

rng = np.random.default_rng(0)


@pytest.fixture
def compiled(monkeypatch):
    """The program of each kernel that calls have asked for."""
    found, original = {}, specialising.kernel_for

    def kernel_for(program, precision):
        kernel = original(program, precision)
        found[kernel] = program
        return kernel

    monkeypatch.setattr(specialising, "kernel_for", kernel_for)
    return found


def work_of(compiled, **sizes):
    """The operations of the last program that was compiled, at these sizes."""
    workload = Workload([*compiled.values()][-1].roots)
    return workload.at({size: sizes[size.size_name] for size in workload.sizes()})


def filtered(p, t):
    return sg.scan(lambda y, x: (y := p[0] * y + np.sum(p) * x, y), 0.0, t)[1]


def filtered_jacobian(p, t):
    y, slopes, rows = 0.0, np.zeros(len(p)), []
    for x in t:
        slopes = p[0] * slopes + x + y * np.eye(len(p))[0]
        y = p[0] * y + np.sum(p) * x
        rows.append(slopes)
    return np.array(rows)


def chain(a, b, c):
    return np.einsum("ij,jk,kl->il", a, b, c)


CHAIN = {"a": ("i", "j"), "b": ("j", "k"), "c": ("k", "l")}


def matrices(*sides):
    return [rng.normal(size=shape) for shape in itertools.pairwise(sides)]


def test_light_calls_share_one_kernel(compiled):
    f = sg.trace(lambda a, b: a @ b, a=("n", "m"), b=("m", "k"))
    for sides in rng.integers(0, 20, (60, 3)):
        a, b = matrices(*sides)
        np.testing.assert_allclose(f(a, b), a @ b, atol=1e-12)
    assert len(compiled) == 1


def test_a_single_loop_has_one_kernel_at_every_size(compiled):
    f = sg.trace(lambda x: np.sum(x * x), x="n")
    for n in 0, 1, 3, 100, 10**6:
        assert f(np.ones(n)) == n
    assert len(compiled) == 1


def test_a_sweep_to_a_million_compiles_a_handful_of_kernels(compiled):
    f = sg.trace(lambda x, w: np.sum(np.exp(x @ w)), x=("n", "d"), w="d")
    x, w = rng.normal(size=(10**6, 3)), rng.normal(size=3)
    for n in np.unique(np.geomspace(1, 10**6, 80).astype(int)):
        assert f(x[:n], w) == pytest.approx(np.sum(np.exp(x[:n] @ w)))
    assert 2 <= len(compiled) <= 4


def test_many_sizes_do_not_multiply_the_kernels(compiled):
    def pairs(p):
        return sum(np.sum(np.abs(x[:, None] - x)) for x in p.values())

    f = sg.trace(pairs, p={f"x{k}": f"n{k}" for k in range(10)})
    for lengths in rng.integers(1, 400, (10, 10)):
        p = {f"x{k}": rng.normal(size=n) for k, n in enumerate(lengths)}
        assert f(p) == pytest.approx(pairs(p))
    assert len(compiled) == 1


def test_the_bits_do_not_depend_on_earlier_calls():
    sides = [(9, 3, 3), (40_000, 3, 3), (2000, 3, 3), (300, 300, 2), (300, 300, 30), (300, 2, 2)]
    cases = [matrices(*own) for own in sides]

    def fresh():
        return sg.trace(lambda a, b: np.sum(a @ b / 3, axis=0), a=("n", "m"), b=("m", "k"))

    alone, f = [fresh()(*case) for case in cases], fresh()
    for k in rng.integers(0, len(cases), 40):
        for args in cases[k], map(np.asfortranarray, cases[k]):
            np.testing.assert_array_equal(f(*args), alone[k])
        np.testing.assert_allclose(alone[k], np.sum(cases[k][0] @ cases[k][1] / 3, axis=0))


def test_many_small_solves_call_no_routine(compiled):
    f = sg.trace(np.linalg.solve, a=("n", "k", "k"), b=("n", "k", 1))
    a, b = rng.normal(size=(2000, 3, 3)) + 5 * np.eye(3), rng.normal(size=(2000, 3, 1))
    np.testing.assert_allclose(f(a, b), np.linalg.solve(a, b), atol=1e-10)
    [program] = compiled.values()
    assert [str(n) for n in program.inputs[0].shape] == ["n", "3", "3"]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f, p, t: f(p, t),
        lambda f, p, t: f.bind(t=t)(p),
        lambda f, p, t: f.pack(p=3)(p, t),
        lambda f, p, t: f.pack(p=3, t=len(t))(np.concatenate([p, t])),
        lambda f, p, t: f.batch("p")(p[None], t)[0],
        lambda f, p, t: pickle.loads(pickle.dumps(f))(p, t),
    ],
    ids=["direct", "bind", "pack", "pack all", "batch", "pickle"],
)
def test_a_tall_jacobian_through_a_scan_takes_linear_work(compiled, wrap):
    p, t = np.array([0.5, 0.2, 0.1]), rng.normal(size=2000)
    jacobian = sg.trace(filtered, p="k", t="n").jacobian("p")
    np.testing.assert_allclose(wrap(jacobian, p, t), filtered_jacobian(p, t), atol=1e-12)
    assert work_of(compiled, k=3, n=len(t), batch=1) < 200 * len(t)


def test_a_length_that_is_an_argument_counts_as_a_size(compiled):
    def powers(p, steps):
        return sg.scan(lambda y, _: (y * np.prod(p), y), 1.0, length=steps)[1]

    f = sg.trace(powers, p="k", steps=sg.array("steps", (), dtype=int)).jacobian("p")
    for steps in 3000, 3:
        np.testing.assert_allclose(f(np.ones(2), steps), np.outer(np.arange(steps), [1, 1]))
    assert len(compiled) == 2


@pytest.mark.parametrize("sides", [(300, 300, 300, 2), (2, 300, 300, 300), (300, 300, 20, 300)])
def test_einsum_takes_the_order_that_suits_the_sizes(compiled, sides):
    a, b, c = matrices(*sides)
    f = pickle.loads(pickle.dumps(sg.trace(chain, **CHAIN)))
    np.testing.assert_allclose(f(a, b, c), a @ b @ c, atol=1e-9)
    assert work_of(compiled, **dict(zip("ijkl", sides))) < 300**3 / 2


def test_a_gradient_follows_the_order_of_its_contraction(compiled):
    a, b, c = matrices(300, 300, 300, 2)
    f = sg.trace(lambda a, b, c: np.sum(np.linalg.multi_dot([a, b, c]) ** 2), **CHAIN)
    np.testing.assert_allclose(f.grad("b")(a, b, c), 2 * a.T @ (a @ b @ c) @ c.T, atol=1e-6)
    assert work_of(compiled, i=300, j=300, k=300, l=2) < 300**3 / 2


def test_an_order_that_the_user_wrote_stays():
    a, b, c = np.full((300, 300), 1e-200), np.full((300, 300), 1e200), np.full((300, 2), 1e200)
    np.testing.assert_allclose(sg.trace(lambda a, b, c: a @ b @ c, **CHAIN)(a, b, c), a @ b @ c)


def test_a_derivative_by_a_named_value_keeps_its_graph():
    f = sg.trace(lambda a, b, c: np.sum(sg.name(chain(a, b, c), "r") ** 2), **CHAIN)
    a, b, c = matrices(100, 100, 100, 2)
    np.testing.assert_allclose(f.grad("r")(a, b, c), 2 * a @ b @ c, atol=1e-9)


def test_broadcast_and_single_precision_calls_are_specialised_too(compiled):
    f = sg.trace(lambda t, s, w: np.sum(np.cos(t * w)) * np.exp(s), t=(), s=(), w="k")
    t, w = rng.normal(size=(300, 200)).astype(np.float32), np.float32([1, 2, 3])
    for own in t, t[0], t.ravel():
        result = f(own, 0.5, w)
        assert result.dtype == np.float32
        expected = np.cos(own[..., None] * w).sum(-1) * np.exp(0.5)
        np.testing.assert_allclose(result, expected, atol=1e-5)
    assert {str(p.inputs[2].shape[0]) for p in compiled.values() if p.inputs[2:]} == {"k", "3"}


def test_a_heavy_call_still_names_what_is_wrong():
    f = sg.trace(lambda x, y: (x @ y.T)[:, 0] + x[:, 2], x=("n", "k"), y=("m", "k"))
    with pytest.raises(sg.Error, match="out of range"):
        f(np.ones((900, 2)), np.ones((900, 2)))
    np.testing.assert_array_equal(f(np.ones((900, 3)), np.ones((900, 3))), 4)
    with pytest.raises(sg.Error, match=r"y must have shape \(m, k\)"):
        f(np.ones((900, 3)), np.ones((900, 4)))


def test_the_generic_kernel_runs_if_a_special_one_is_past_a_limit(compiled, monkeypatch):
    f = sg.trace(lambda p, t: np.sin(t[:, None] * p).sum(axis=1), p="k", t="n").jacobian("p")
    monkeypatch.setattr(limits, "MOST_NODES", 0)
    p, t = rng.normal(size=2), rng.normal(size=20_000)
    for own in t, t[:5]:
        np.testing.assert_allclose(f(p, own), own[:, None] * np.cos(own[:, None] * p), atol=1e-12)
    assert len(compiled) == 1


def test_torch_gets_the_kernel_for_its_sizes(compiled):
    torch = pytest.importorskip("torch")
    a, b, c = matrices(300, 300, 300, 2)
    tensors = [torch.tensor(x, requires_grad=True) for x in (a, b, c)]
    sg.trace(chain, **CHAIN).to_torch()(*tensors).sum().backward()
    np.testing.assert_allclose(tensors[1].grad, np.outer(a.sum(0), c.sum(1)), atol=1e-9)
    assert work_of(compiled, i=300, j=300, k=300, l=2) < 300**3 / 2


@pytest.mark.parametrize("k", [1, 3, 6])
def test_a_few_passes_over_an_array_are_written_out(compiled, k):
    f = sg.trace(lambda p, x: np.sum(np.polyval(p, x) ** 2), p="k", x="n").grad("p")
    p, x = rng.normal(size=k), rng.normal(size=10**5)
    np.testing.assert_allclose(f(p, x), 2 * np.polyval(p, x) @ np.vander(x, k))
    [program] = compiled.values()
    assert all(node.op is not g.Op.SCAN for node in g.walk(program.roots))


def test_a_kernel_that_knows_which_vector_is_longer_refuses_the_others():
    f = sg.trace(lambda a, v: np.correlate(a, v, "same"), a="n", v="k")
    for sizes in (10**5, 3), (3, 10**5), (2, 3), (10**5, 3):
        a, v = (rng.normal(size=n) for n in sizes)
        np.testing.assert_allclose(f(a, v), np.correlate(a, v, "same"), atol=1e-12)


def test_short_sorts_and_cofactors_are_right_when_written_out():
    a = rng.normal(size=(5000, 3, 3))
    a[0], a[1, 0, :2] = [[1, 2, 3], [2, 4, 6], [0, 1, 5]], np.nan
    order = sg.trace(lambda a: np.argsort(a), a=("n", "k", "k"))
    np.testing.assert_array_equal(order(a), np.argsort(a, kind="stable"))
    a[1] = 1
    slope = sg.trace(lambda a: np.sum(np.linalg.det(a)), a=("n", "k", "k")).grad()
    np.testing.assert_allclose(slope(a), np.cross(a[:, [1, 2, 0]], a[:, [2, 0, 1]]), atol=1e-13)
    v = rng.normal(size=a.shape)
    curvature = sg.trace(lambda a: np.sum(np.linalg.det(a)), a=("n", "k", "k")).hvp()
    # The slope is quadratic, so a central difference is exact.
    np.testing.assert_allclose(curvature(a, v), (slope(a + v) - slope(a - v)) / 2, atol=1e-12)


def test_a_chain_does_not_start_with_a_cheap_pair_that_costs_more_later(compiled):
    arrays = matrices(600, 100, 8, 100, 110)
    shapes = dict(zip("abcd", map(tuple, ["ij", "jk", "kl", "lm"])))
    f = sg.trace(lambda a, b, c, d: np.linalg.multi_dot([a, b, c, d]), **shapes)
    np.testing.assert_allclose(f(*arrays), np.linalg.multi_dot(arrays), atol=1e-9)
    assert work_of(compiled, i=600, j=100, k=8, l=100, m=110) < 600 * 100 * 110


@pytest.mark.parametrize("exact", [4, 8, 16])
def test_each_size_has_one_cell_and_that_lies_in_one_span(exact):
    for size in [*range(-2, 200), *(3 * 2**k + d for k in range(6, 61) for d in (-1, 0))]:
        least, greatest = cell = specialising._cell(size, exact)
        assert least <= size <= greatest
        assert specialising._cell(least, exact) == specialising._cell(greatest, exact) == cell
        low, high = specialising._BUCKETS[specialising._bucket(specialising._middle(cell))]
        assert low <= least and greatest <= high
