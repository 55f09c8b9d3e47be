"""What makes kernels fast, checked without a clock."""

import platform
import re

import numpy as np
import pytest
import scipy.spatial
import scipy.special

import symgrad as sg
from symgrad import graph as g
from symgrad.backends.cpu.llvm.watch import watched_depth
from symgrad.compile import host, llvm_for, loops_for
from symgrad.graph import Op
from symgrad.lower import loops as ir
from symgrad.lower.schedule import without_tables
from symgrad.native import jit
from symgrad.rewrite.careful import with_care


def fit(p, t, y):
    return np.sum((p[0] * np.exp(-p[1] * t) * np.sin(p[2] * t) - y) ** 2)


def mixture(x):
    return np.sum(np.tanh(x) + np.log(x) * scipy.special.erf(x) + x**1.7 + np.arctan(x))


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def logistic(w, X, y):
    return np.sum(np.logaddexp(0, -y * (X @ w)))


def lennard_jones(x):
    i = sg.arange(x.shape[0])
    r2 = np.sum((x[:, None] - x) ** 2, axis=2)
    return np.sum(np.where(i[:, None] < i, r2**-6 - r2**-3, 0))


def kernel_matrix(x, a):
    return a @ np.exp(-((x[:, None] - x) ** 2)) @ a


SHAPES = {
    fit: {"p": 3, "t": "n", "y": "n"},
    mixture: {"x": "n"},
    rosenbrock: {"x": "n"},
    logistic: {"w": "d", "X": ("n", "d"), "y": "n"},
    lennard_jones: {"x": ("n", 3)},
    kernel_matrix: {"x": "n", "a": "n"},
}
each_formula = pytest.mark.parametrize("formula", SHAPES, ids=lambda formula: formula.__name__)


def program_of(formula):
    shapes = SHAPES[formula]
    f = sg.trace(formula, **shapes).value_and_grad(next(iter(shapes)))
    return without_tables(f._definition.program)[0]


def nests_of(formula):
    plan = loops_for(program_of(formula), host(False))
    return [s for s in ir.each(plan.body) if isinstance(s, ir.Nest) and s.loops]


def llvm_of(formula, single=False):
    program = program_of(formula)
    return str(
        llvm_for(program, loops_for(program, host(single)), len(program.inputs), single).module
    )


def arithmetic_in(nest):
    nodes = g.walk([store.value for store in nest.stores])
    return sum(bool(n.free) and n.dtype == g.REAL and n.op is not Op.LOAD for n in nodes)


@each_formula
def test_loops_that_do_arithmetic_run_in_vectors(formula):
    hot = [nest for nest in nests_of(formula) if arithmetic_in(nest) > 3]
    assert hot and all(nest.vector is not None and nest.lanes >= 4 for nest in hot)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
@pytest.mark.parametrize("single", [False, True])
@each_formula
def test_machine_code_is_packed_and_needs_no_libm(formula, single):
    code = jit.assembly(llvm_of(formula, single))
    assert re.search(r"mulp[sd]|fmadd\d+p[sd]", code)
    called = set(re.findall(r"\b(exp|log|log1p|sin|cos|tanh|pow|erf|atan|sqrt|fma)f?\b", code))
    # Only the reduction of huge angles, in a branch that is rarely taken, may ask the C library.
    assert called <= ({"sin", "cos"} if formula is fit else set())


@pytest.mark.parametrize("formula", [lennard_jones, kernel_matrix])
def test_pairwise_sums_store_no_square_array(formula):
    program, n = program_of(formula), 100_000
    scratch = sum((buffer.size for buffer in loops_for(program, host(False)).scratch), g.integer(0))
    bounds = {"least": ir.least, "most": ir.most, "quotient": ir.quotient}
    values = dict.fromkeys(g.sizes_in(program.inputs), g.integer(n)) | {ir.WORKERS: g.integer(2)}
    for node in g.walk([scratch], done=set(values)):
        args = [values[arg] for arg in node.args]
        values[node] = bounds[node.op](*args) if node.op in bounds else g.rebuild(node, args)
    assert values[scratch].attr < 1000 * n


@each_formula
def test_usual_loops_leave_ctrl_c_to_the_pool(formula):
    def depth(nest):
        nodes = g.walk([node for store in nest.stores for node in store.formulas])
        return watched_depth(nest, [node for node in nodes if node.free])

    assert not any(depth(nest) for nest in nests_of(formula))


def test_triangular_mask_becomes_a_loop_bound():
    nest = max(nests_of(lennard_jones), key=arithmetic_in)
    outer, inner = nest.loops[-2:]
    assert outer.index in inner.start.free | inner.stop.free


def test_adjoint_of_a_slice_is_written_once_and_in_order():
    stores = [s for nest in nests_of(rosenbrock) for s in nest.stores if s.buffer.role == "output"]
    [gradient] = [store for store in stores if store.buffer.shape]
    assert gradient.kind is None and gradient.address.op is Op.INDEX


def test_large_product_runs_in_register_tiles():
    f = sg.trace(lambda A, B: A @ B, A=(1000, 1000), B=(1000, 1000))
    statements = ir.each(loops_for(f._definition.program, host(False)).body)
    tile = max((s for s in statements if isinstance(s, ir.Nest)), key=lambda nest: len(nest.stores))
    assert len(tile.stores) >= 4 and tile.vector is not None
    assert tile.loops[-1].index not in tile.stores[0].address.free


@pytest.mark.parametrize("dtype", [float, bool])
def test_many_strided_reads_are_right_and_are_not_all_spelled_out(dtype):
    def chain(X, t):
        for k in range(0, 200, 2):
            t = np.sin(t + X[:, k])
        return t

    inputs = sg.array("X", ("n", 200), dtype), sg.array("t", "n")
    f = sg.function(inputs, chain(*inputs))
    X, t = np.random.default_rng(0).integers(2, size=(21, 200)).astype(dtype), np.arange(21.0)
    np.testing.assert_allclose(f(X, t), chain(X, t), atol=1e-12)
    program = f._definition.program
    text = str(llvm_for(program, loops_for(program, host(False)), 2, False).module)
    if dtype is bool or not jit.processor().wide:
        assert 0 < len(re.findall(r"call .*@llvm.masked.gather", text)) < 60


def test_a_sum_over_pairs_stays_triangular_with_roots_and_a_flat_array():
    def energy(flat):
        x, i = flat.reshape(-1, 3), sg.arange(100)
        lengths = np.linalg.norm(x[:, None] - x, axis=2)
        return np.sum(np.where(i[:, None] < i, 1 / lengths, 0))

    f, flat = sg.trace(energy, flat=300), np.random.default_rng(0).normal(size=300)
    program, _ = with_care(f._definition.program, 0)
    nests = [s for s in ir.each(loops_for(program, host(False)).body) if isinstance(s, ir.Nest)]
    [pairs] = [nest for nest in nests if len(nest.loops) == 2 and nest.price > 20]
    assert pairs.loops[1].start.free or pairs.loops[1].stop.free
    assert f(flat) == pytest.approx(np.sum(1 / scipy.spatial.distance.pdist(flat.reshape(-1, 3))))


def test_the_mask_of_a_gather_by_a_few_columns_is_scattered():
    def total(x, picks, rows):
        return np.sum(np.log(np.sqrt(x)[picks].sum(axis=1))[rows])

    inputs = sg.array("x", "n"), sg.array("picks", ("m", 3), int), sg.array("rows", "k", int)
    program = sg.function(inputs, total(*inputs)).grad("x")._definition.program
    body = loops_for(without_tables(program)[0], host(False)).body
    assert not [s for s in ir.each(body) if isinstance(s, ir.Nest) and s.loops[1:] and s.price]
