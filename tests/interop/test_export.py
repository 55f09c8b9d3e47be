"""Exported files stand alone, check their arguments, and keep the user's text as text."""

import collections
import importlib.util
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import scipy.special as sc
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad.base.trees import flatten
from tests.exported import SANITIZED, STRICT, load_python, run, run_all_in_c, run_c, run_python

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

X = np.arange(6.0).reshape(3, 2)
LOSS = sg.trace(lambda w, X, y: np.sum((X @ w - y) ** 2), w="d", X=("n", "d"), y="n")


def test_the_module_runs_without_symgrad_or_sympy(tmp_path):
    f = LOSS.value_and_grad("w").bind(X=X)
    assert f.export(tmp_path / "least-squares.py") == tmp_path / "least-squares.py"
    script = (
        "import importlib, sys; sys.modules.update(symgrad=None, sympy=None)\n"
        "module = importlib.import_module('least-squares')\n"
        "value, slope = module.least_squares([1, -1], y=range(3))\n"
        "print(value, *slope)"
    )
    printed = subprocess.check_output([sys.executable, "-Werror", "-c", script], cwd=tmp_path)
    residual = X @ [1, -1] - np.arange(3)
    assert_allclose(np.array(printed.split(), float), [residual @ residual, *(2 * residual @ X)])


@needs_cc
def test_a_c_program_calls_it_through_the_header(tmp_path):
    f = sg.trace(lambda x, i: np.sum(x[i] ** 2), x="n", i=sg.array("i", "m", int))
    f.value_and_grad().export(tmp_path / "picked.c")
    (tmp_path / "caller.c").write_text("""
        #include <stdio.h>
        #include "picked.h"
        #include "picked.h"
        int main(void) {
            double x[] = {1, 2, 3}, value, grad[3];
            int64_t good[] = {0, -1, 2}, bad[] = {3};
            if (picked(1, 3, x, bad, &value, grad) != PICKED_BAD_INDEX) return 1;
            if (picked(-1, 3, x, good, &value, grad) != PICKED_BAD_SIZE) return 2;
            if (picked(0, 0, NULL, NULL, &value, NULL) != PICKED_SUCCESS) return 3;
            if (picked(3, 3, x, good, &value, grad) != PICKED_SUCCESS) return 4;
            printf("%g %g %g %g", value, grad[0], grad[1], grad[2]);
            return 0;
        }""")
    files = [tmp_path / name for name in ("caller.c", "picked.c")]
    run(["cc", *STRICT, *SANITIZED, "-O2", *files, "-o", tmp_path / "caller", "-lm"])
    assert run([tmp_path / "caller"]) == b"19 2 0 12"


@needs_cc
def test_c_reports_work_arrays_that_cannot_fit():
    n = sg.array("n", (), int)
    f = sg.function([n], np.sum(np.cumsum(np.sin(sg.arange("n") * 1.0)) ** 2))
    [[small, huge]] = run_all_in_c([(f, [(4,), (2**62,)])], SANITIZED)
    assert small == pytest.approx(np.sum(np.cumsum(np.sin(np.arange(4))) ** 2))
    assert isinstance(huge, MemoryError)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2, 3], X, [1, 2, 3]), r"X must have shape \(n, d\)"),
        (([1, 2], X, [1, 2]), r"y must have shape \(n,\)"),
        (([1, 2], X[0], [1, 2]), "X must have 2 axes"),
        (([1j, 2], X, [1, 2, 3]), "w must hold real numbers"),
        (([None, 2], X, [1, 2, 3]), "w must hold real numbers"),
        ((["1", "2"], X, [1, 2, 3]), "w must hold real numbers"),
        ((np.ma.array([1, 2], mask=[0, 1]), X, [1, 2, 3]), "w must hold real numbers"),
    ],
)
def test_python_names_a_wrong_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        run_python(LOSS, *arguments)


def test_python_converts_arguments_but_takes_no_float_for_an_index():
    swapped = np.asfortranarray(X).astype(">f4")
    assert run_python(LOSS, (True, 2), swapped, np.arange(6)[::-2]) == LOSS([1, 2], X, [5, 3, 1])
    pick = load_python(sg.trace(lambda x, i: x[i], x="n", i=sg.array("i", "m", int)))
    assert pick([1, 2], []).shape == (0,)
    for wrong in ([1.0], [True, False], np.array([2**64 - 1], np.uint64)):
        with pytest.raises(ValueError, match="i must hold integers"):
            pick([1, 2], wrong)


def test_python_broadcasts_scalar_inputs():
    x, y = sp.symbols("x y")
    f = sg.function([x, y], (x * y, [x, sp.sin(y), 1], x > y))
    python = load_python(f, jit=True)
    a, b = np.arange(3.0)[:, None], np.array([0.5, 2.0])
    product, vector, above = python(a, b)
    assert_allclose(product, a * b)
    assert_allclose(vector, np.stack(np.broadcast_arrays(a, np.sin(b), 1), axis=-1))
    assert_array_equal(above, a > b, strict=True)
    assert python([], 1)[1].shape == (0, 3)
    assert python(2, 3)[0] == 6.0


def test_python_says_that_a_vjp_does_not_broadcast():
    with pytest.raises(ValueError, match="x must be one number: it does not broadcast"):
        run_python(sg.trace(lambda x: x**2).vjp(), [1, 2], [1, 1])


def test_python_takes_and_gives_the_same_containers():
    Pair = collections.namedtuple("Pair", "low high")

    def model(params, x, scale=2.0):
        y = scale * (params["W"] @ x + params["b"])
        return {"it's \\\n": y, 3: Pair(y.min(), y.max()), "one": (y.sum(),), "none": ()}

    f = sg.trace(model, params={"W": ("h", "d"), "b": "h"}, x="d", scale=())
    python, params = load_python(f), {"b": [1, 1, 1], "W": X}
    found = python(params, x=[1, 2])
    assert list(found) == ["it's \\\n", 3, "one", "none"]
    assert_allclose(found["it's \\\n"], [6, 18, 30])
    assert (found[3].low, found[3].high, found["one"], found["none"]) == (6, 30, (54,), ())
    with pytest.raises(ValueError, match="params must be a dict with the keys"):
        python({"W": X}, [1, 2])


@pytest.mark.parametrize("runner", [run_python, pytest.param(run_c, marks=needs_cc)])
def test_bound_data_and_tables_are_included(runner):
    rng = np.random.default_rng(0)
    table, data, mask = rng.normal(size=(40, 30)), rng.normal(size=30), rng.random(40) > 0.5
    special = np.array([np.inf, -np.inf, np.nan, -0.0, 5e-324])

    def model(x, c, i, data, empty):
        picked = (sg.asarray(table) @ data)[i] * c + empty.sum()
        return picked, np.where(mask, x, 0).sum(), special * x

    f = sg.trace(model, i=sg.array("i", "m", int), data="k", empty="e")
    picked, count, scaled = runner(f.bind(c=3, i=[0, -1], data=data, empty=[]), 1.0)
    assert_allclose(picked, 3 * (table @ data)[[0, -1]])
    assert count == mask.sum()
    assert_array_equal(scaled, special)


@pytest.mark.parametrize("runner", [run_python, pytest.param(run_c, marks=needs_cc)])
def test_an_array_bound_to_a_scalar_input_leads_every_result(runner):
    a, t = sp.symbols("a t")
    f = sg.function([a, t], sp.exp(-a * t)).bind(t=X)
    assert_allclose(runner(f.grad(a), 0.5), -X * np.exp(-0.5 * X))
    assert_allclose(runner(f.vjp(a), 0.5, X), np.sum(-X * X * np.exp(-0.5 * X)))


@pytest.mark.parametrize("runner", [run_python, pytest.param(run_c, marks=needs_cc)])
def test_a_size_may_be_an_argument_or_bound(runner):
    x, n, k = sp.symbols("x n k")
    f = sg.function([x, n], sp.Sum(x**k, (k, 0, n)))
    assert [runner(f, 2.0, 3), runner(f, 2.0, -2), runner(f.bind(n=2), 2.0)] == [15, 0, 7]


def unusual_functions():
    """Each with its arguments."""
    v, w = np.array([1.0, 2.0, 3.0]), np.array([0.5, -1.0])
    x, idle = sg.array("x", "n"), sg.array("idle", ("p", "q"))
    edges = sg.function([x], np.sum(sg.name(x, "skip") + x**2 * np.sin(x)))
    bound = sg.trace(lambda A, u, v: u @ A @ v, A=("m", "n"), u="m", v="n").bind(A=X)
    product = sg.trace(lambda u, v, z: z.sum() * u[0] * v[0], u="m", v="n", z="m*n")
    long = sg.trace(lambda x: np.stack([np.sin(k * x) for k in range(100)]).cumsum())
    return [
        (sg.function([], (2.0, np.eye(2), True)), ()),
        (sg.function([x], ()), (v,)),
        (sg.function([x, idle], (x, x, x.size, x > 1)), (v, X)),
        (edges.grad(by_edge=True, value=True), (v,)),
        (bound.hessian(value=True), (v, w)),
        (bound.jvp(value=True), (v, w, v, w)),
        (bound.value_and_grad().batch("u"), (X.T, w)),
        (bound.pack(u=3, v=2).value_and_grad(), (np.arange(5.0),)),
        (product.bind(z=X.ravel()).grad("u"), (v, w)),
        (sg.trace(lambda x, t: np.searchsorted(x, t), x="n"), (v, 2.5)),
        (long, (2.0,)),
    ]


def test_unusual_functions_give_the_same_in_every_form():
    jobs = [(f, [args]) for f, args in unusual_functions()]
    forms = [[[run_python(f, *args)] for f, [args] in jobs]]
    forms += [run_all_in_c(jobs, SANITIZED)] if shutil.which("cc") else []
    for (f, [args]), *found in zip(jobs, *forms):
        expected, tree = flatten(f(*args))
        for [result] in found:
            assert flatten(result)[1] == tree
            for actual, wanted in zip(flatten(result)[0], expected):
                assert_allclose(actual, wanted, rtol=1e-12, strict=True)


NAMES = ['a"b', "it's", "x\ny", "*/", "/*", "??/", '"""', "back\\", "α", "\\alpha", "Δt", "x²", ""]
NAMES += ["np", "range", "lambda", "int", "exp", "NAN", "M_PI", "FP_X", "i", "t0", "sum0", "value"]
NAMES += [
    "f",
    "f_kernel",
    "_add",
    "sg_add",
    "status",
    "jit",
    "results",
    "INT64_MAX",
    "n",
    "e",
    "\0",
]


@pytest.mark.parametrize("runner", [run_python, pytest.param(run_c, marks=needs_cc)])
def test_any_name_stays_text_and_shadows_nothing(runner):
    symbols = [sp.Symbol(name) for name in NAMES if name not in ("", "n")]
    nasty = '*/ """ \\\n??/ \'{}'
    x, at = sg.array(nasty, "n"), sg.array("double", "in_", int)
    total = np.sum(np.exp(x[at])) + sum((k + 1) * s for k, s in enumerate(symbols))
    f = sg.function([x, at, *symbols], {nasty: total})
    values = np.linspace(1, 2, len(symbols))
    expected = np.exp(2) + values @ np.arange(1, len(values) + 1)
    assert runner(f, [1.0, 2.0], [1], *values) == {nasty: pytest.approx(expected)}
    with pytest.raises(IndexError):
        runner(f, [1.0, 2.0], [2], *values)


def test_python_calls_scipy_for_special_functions():
    f = sg.trace(lambda x: (sc.jv(1.5, x), sc.sici(x)[1], sc.gamma(x), sc.eval_legendre(3, x)))
    expected = sc.jv(1.5, 0.7), sc.sici(0.7)[1], sc.gamma(0.7), sc.eval_legendre(3, 0.7)
    assert_allclose(run_python(f, 0.7, jit=True), expected, rtol=1e-13)


@pytest.mark.parametrize("suffix", [".py", ".c"])
def test_a_black_box_is_refused_by_name_and_no_file_is_touched(tmp_path, suffix):
    def cholesky(x):
        return x

    box = sg.custom("(n)->(n)", cholesky, finite_difference=True)
    path = tmp_path / f"model{suffix}"
    path.write_text("old")
    with pytest.raises(sg.UnsupportedError, match="black box cholesky"):
        box.export(path)
    assert (os.listdir(tmp_path), path.read_text()) == ([path.name], "old")


def test_a_function_that_c_lacks_is_refused_by_name():
    with pytest.raises(sg.UnsupportedError, match=r"jv has no form in stand-alone C"):
        sg.trace(lambda x: sc.jv(1.5, x)).source("c")


@pytest.mark.parametrize(
    "name", ["model.txt", "model", "exp.c", "gamma.c", "for.py", "numpy.py", 'a"b.c', 3]
)
def test_an_unusable_file_name_is_refused(tmp_path, name):
    with pytest.raises(sg.InputError):
        LOSS.export(tmp_path / name if isinstance(name, str) else name)
    assert not os.listdir(tmp_path)


def test_an_unknown_language_and_a_missing_folder_are_named(tmp_path):
    with pytest.raises(sg.InputError, match="fortran"):
        LOSS.source("fortran")
    with pytest.raises(FileNotFoundError, match=r"nowhere.+model\.py"):
        LOSS.export(tmp_path / "nowhere" / "model.py")


def test_a_failed_write_leaves_the_old_files(tmp_path, monkeypatch):
    LOSS.export(tmp_path / "model.c")
    before = {path: path.read_text() for path in tmp_path.iterdir()}
    outcomes = iter([None, OSError(28, "No space left on device")])

    def fsync(_):
        if error := next(outcomes):
            raise error

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        LOSS.grad("w").export(tmp_path / "model.c")
    assert {path: path.read_text() for path in tmp_path.iterdir()} == before


def test_the_kernel_of_an_exported_module_can_be_imported_by_any_name(tmp_path):
    path = sg.trace(lambda kernel: 2 * kernel).export(str(tmp_path / "kernel.py"))
    spec = importlib.util.spec_from_file_location("kernel", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert module.kernel(kernel=3) == module.kernel_kernel(3.0) == 6


@pytest.mark.parametrize("storage", [None, "static", "auto"])
def test_c_of_fixed_sizes_can_do_without_malloc(storage):
    f = sg.trace(lambda x: np.sum(np.cumsum(np.sin(x)) ** 2), x=1000).grad()
    x = np.linspace(0, 1, 1000)
    expected = 2 * np.cumsum(np.cumsum(np.sin(x))[::-1])[::-1] * np.cos(x)
    flags = ("-O0", f"-DWORK_STORAGE={storage}") if storage else ("-O0",)
    np.testing.assert_allclose(run_c(f, x, flags=flags), expected)
