import copy
import inspect
import io
import multiprocessing
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad.base.trees import flatten
from symgrad.program import pickling
from tests.api import pickled, pickled_routines

FIXTURES = Path(__file__).parent / "fixtures"


def again(f):
    return pickle.loads(pickle.dumps(f))


@pytest.fixture(scope="module")
def functions():
    return pickled.functions()


def assert_calls_right(loaded):
    for name, (args, expected) in pickled.CALLS.items():
        found, wanted = flatten(loaded[name](*args)), flatten(expected)
        assert found[1] == wanted[1]
        for one, other in zip(found[0], wanted[0]):
            assert_allclose(one.toarray() if name == "sparse" else one, other, rtol=1e-13)


@pytest.mark.parametrize("version", range(1, pickling.FORMAT + 1))
def test_stored_pickle_of_each_format_still_works(version):
    assert_calls_right(pickle.loads((FIXTURES / f"format{version}.pickle").read_bytes()))


def central_differences(code, point, h=1e-5):
    steps = h * np.eye(point.size).reshape(-1, *point.shape)
    slopes = np.stack([code(point + step) - code(point - step) for step in steps], -1) / (2 * h)
    return slopes.reshape(slopes.shape[:-1] + point.shape)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("routines_*.pickle")), ids=lambda p: p.stem)
def test_stored_routines_and_their_derivatives_still_work(path):
    loaded = pickle.loads(path.read_bytes())
    for name, (code, point) in pickled_routines.CODE.items():
        f, gradient, hessian = loaded[name]
        assert_allclose(f(point), code(point), rtol=1e-12)
        assert_allclose(gradient(point), central_differences(code, point), rtol=1e-6, atol=1e-7)
        assert_allclose(hessian(point), central_differences(gradient, point), rtol=1e-5, atol=1e-6)
    assert_allclose(loaded["differences"]([1, 2]), [3, 12], rtol=1e-7)


def test_a_stored_integral_over_the_steps_of_a_solve_still_works():
    area = pickle.loads((FIXTURES / "held_steps.pickle").read_bytes())  # Of exp(-k*t) up to 2.
    assert_allclose(area.value_and_grad()(1.0), [1 - np.exp(-2), 3 * np.exp(-2) - 1], 1e-3)


def test_a_stored_formula_in_eigenvalues_still_works():
    def code(a):
        w = np.linalg.eigvalsh(a + a.T)
        return np.exp(w * np.roll(w, 1)).sum()

    a = pickled_routines.MATRIX / 9
    value, gradient = pickle.loads((FIXTURES / "of_eigenvalues.pickle").read_bytes())(a)
    assert_allclose(value, code(a))
    assert_allclose(gradient, central_differences(code, a), 1e-6)


def test_every_kind_of_function_survives(functions):
    loaded = again(functions)
    assert_calls_right(loaded)
    for name, f in functions.items():
        assert repr(loaded[name]) == repr(f)
        assert inspect.signature(loaded[name]) == inspect.signature(f)
        assert loaded[name]._definition.program == f._definition.program


def test_loaded_function_knows_the_users_symbols_and_names(functions):
    loaded = again(functions)
    x, q = sp.Symbol("x"), sp.Function("q")(sp.Symbol("t"))
    f = again(pickled.formulas())
    assert_allclose(f.grad((x, q))([2, 3], [3, 6], 0, 5), [2 * np.pi, 0.25])
    assert f.to_sympy() == pickled.formulas().to_sympy()
    assert_array_equal(loaded["arrays"].jacobian("hidden")({"W": np.eye(2)}, 2)["total"], [1, 2])
    assert_array_equal(loaded["packed"].unravel([1, 2, 3, 4]), [[1, 2], [3, 4]])


def test_bound_data_keeps_its_precision():
    f = sg.trace(lambda w, u: w * u, w=(), u="n")
    assert again(f.bind(u=np.ones(2, np.float32)))(1.0).dtype == np.float32
    assert again(f.bind(u=np.ones(2)))(np.ones(1, np.float32)).dtype == np.float64


def test_pickle_names_nothing_of_symgrad_but_its_loader(functions):
    found = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(f"{module}.{name}")
            return super().find_class(module, name)

    Watcher(io.BytesIO(pickle.dumps(functions))).load()
    assert {name for name in found if name.startswith("symgrad")} == {"symgrad.function._restore"}


def test_function_that_is_loaded_again_and_again_compiles_once(caplog):
    stored = pickle.dumps(sg.trace(lambda u: u / 19))
    assert pickle.loads(stored)(19) == 1
    with caplog.at_level("DEBUG", "symgrad"):
        assert pickle.loads(stored)(38) == 2
    assert not caplog.records


def test_newer_format_is_refused():
    restore, (version, state) = sg.trace(lambda u: u).__reduce__()
    with pytest.raises(sg.UnsupportedError, match=f"format {version + 1}.*Upgrade"):
        restore(version + 1, state)


def test_depth_does_not_matter():
    u = value = sg.array("u")
    for _ in range(5000):
        value = np.sin(value) + u
    f = sg.function([u], value)
    assert again(f)._definition.program == f._definition.program
    assert copy.deepcopy({"f": f})["f"] is f


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_function_runs_in_another_process(method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"there is no {method} here")
    f = sg.trace(lambda w, u: np.sum(w**2 * u), u="n").bind(u=[1, 2]).grad()
    assert f(1.0) == 6
    with warnings.catch_warnings():
        # Python and JAX warn of a fork once any other test has started threads.
        warnings.filterwarnings("ignore", ".*fork")
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.map_async(f, [2.0, 3.0]).get(120) == [12, 18]
