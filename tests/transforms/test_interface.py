"""What `sg.grad` and its kin take and return."""

import dataclasses
import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special
import sympy as sp
from numpy.testing import assert_allclose

import symgrad as sg
from tests.fuzz.python.checking import interpreting

X = np.array([0.5, -1.0, 2.0])
DATA = np.array([1.0, 2.0, 4.0])


@pytest.fixture(autouse=True)
def _without_compiling(request):
    if "compiled" in request.node.name:
        yield
    else:
        with interpreting():
            yield


def cubes(x, scale=2.0):
    return scale * np.sum(DATA * x**3)


@sg.grad
def decorated(x):
    return x**2


def test_arguments_by_position_and_name():
    for argnums in (1, 0), ("scale", "x"), (-1, 0):
        by_scale, by_x = sg.grad(cubes, argnums)(X, 3.0)
        assert_allclose(by_scale, DATA @ X**3)
        assert_allclose(by_x, 9 * DATA * X**2)
    assert_allclose(sg.grad(cubes, "scale")(X, scale=3), DATA @ X**3)
    for argnums, message in (2, "no such argument"), ("y", "no such argument"), ((0, "x"), "twice"):
        with pytest.raises(sg.InputError, match=message):
            sg.grad(cubes, argnums)(X, 1.0)


def test_the_gradient_has_the_form_of_the_argument():
    @dataclasses.dataclass(frozen=True)
    class Layer:
        w: np.ndarray
        b: float

    def loss(p):
        return p["layer"].w @ p["rest"][0] * p["layer"].b + p["rest"][1] ** 2

    found = sg.grad(loss)({"layer": Layer(X, 2.0), "rest": ([1, 2, 4], 3), "name": "first"})
    assert_allclose(found["layer"].w, 2 * DATA)
    assert_allclose(found["rest"][0], 2 * X)
    assert (found["layer"].b, found["rest"][1], found["name"]) == (X @ DATA, 6, None)


def test_further_results():
    (value, aux), slope = sg.value_and_grad(lambda x: (x @ x, {"y": 2 * x}), has_aux=True)(X)
    assert value == X @ X
    assert_allclose([aux["y"], slope], [2 * X, 2 * X])
    with pytest.raises(sg.DerivativeError, match=r"shape \(3,\).* sg.jacobian"):
        sg.grad(np.sin)(X)


def test_they_nest():
    expected = np.diag(12 * DATA * X)
    assert_allclose(sg.hessian(cubes)(X), expected)
    assert_allclose(sg.jacobian(sg.grad(cubes))(X), expected)
    assert_allclose(sg.grad(lambda x: sg.grad(cubes)(x) @ X)(X), expected @ X)
    assert_allclose(sg.grad(sg.grad(sg.grad(np.sin)))(0.3), -np.cos(0.3))
    # An inner derivative is by its own argument alone.
    assert sg.grad(lambda x: x * sg.grad(lambda y: x + y)(x))(1.0) == 1


def test_any_callable():
    class Model:
        def loss(self, x):
            return cubes(x)

        __call__ = loss

    for fn in Model(), Model().loss, functools.partial(cubes, scale=2.0), sg.trace(cubes, x="n"):
        assert_allclose(sg.grad(fn)(X), 6 * DATA * X**2)


def test_compiled_sparse_results_and_scipy():
    x = np.linspace(-1, 1, 30)
    hessian = sg.hessian(scipy.optimize.rosen, sparse=True)(x)
    assert hessian.nnz == 88
    assert_allclose(hessian.toarray(), scipy.optimize.rosen_hess(x))
    found = scipy.optimize.minimize(sg.value_and_grad(scipy.optimize.rosen), X, jac=True)
    assert_allclose(found.x, 1, 1e-5)


def test_compiled_function_is_a_formula_that_can_be_proved():
    f = sg.grad(cubes).function(X)
    x = sp.Matrix(f.to_sympy()).free_symbols
    assert len(x) >= 3 and f.check()
    assert_allclose(f(2 * X), 24 * DATA * X**2)


def test_compiled_new_lengths_soon_need_no_reading():
    slope = sg.grad(lambda x: sum(v**2 for v in x) + x[1:] @ x[:-1] / len(x))
    for n in 3, 4, 5, 6, 30, 7:
        x, readings = np.arange(n, dtype=float), len(slope._derived)
        assert_allclose(slope(x), 2 * x + (np.r_[x[1:], 0] + np.r_[0, x[:-1]]) / n)
    assert len(slope._derived) == readings == 3


def test_pickles():
    for own in sg.grad(cubes), sg.value_and_grad(cubes, "x"):
        assert str(pickle.loads(pickle.dumps(own))(X)) == str(own(X))
    assert pickle.loads(pickle.dumps(decorated)) is decorated


class Decorated:
    @sg.jit
    @functools.partial(sg.grad, argnums=1)
    def slope(self, x):
        return x**3


def test_pickles_of_decorated_methods_lambdas_and_closures():
    assert pickle.loads(pickle.dumps(Decorated().slope))(2.0) == 12
    assert pickle.loads(pickle.dumps(Decorated.slope.__wrapped__)) is Decorated.slope.__wrapped__
    cloudpickle, scale = pytest.importorskip("cloudpickle"), np.array([2.0])

    @sg.jit
    def power(x, n):
        return power(x, n - 1) * x * scale[0] if n else 1.0

    assert pickle.loads(cloudpickle.dumps(sg.grad(lambda x: power(x, 2))))(3.0) == 24


def test_compiled_calls_from_threads():
    slope = sg.grad(cubes)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda k: slope(X, float(k)), range(40)))
    assert_allclose(found, np.outer(range(40), 3 * DATA * X**2))


def test_the_dtype_of_the_gradient():
    assert sg.grad(cubes)(X.astype(np.float32)).dtype == np.float32
    assert_allclose(sg.grad(cubes)(np.arange(3)), 6 * DATA * np.arange(3) ** 2)
    with pytest.raises(sg.InputError, match="x is set"):
        sg.grad(cubes)({1.0})


def test_an_argument_of_the_function_is_apart_from_the_same_array_captured():
    f = sg.jit(lambda a: a @ DATA).function(DATA)
    assert f(X) == X @ DATA
    assert_allclose(f.grad()(X), DATA)


def test_a_function_does_not_freeze_an_argument_that_foreign_code_has_used():
    f = sg.jit(lambda w, x: w * x * scipy.special.struve(1, x)).function(2.0, 1.0)
    assert np.isclose(f.grad("w")(3.0, 1.0), scipy.special.struve(1, 1))
    assert np.isnan(f.grad("x")(3.0, 1.0))
    with pytest.raises(sg.ShapeError, match="another way"):
        f(3.0, 2.0)


def test_a_complex_root_of_a_real_matrix_is_refused():
    with pytest.raises(sg.DerivativeError, match=r"test_interface.py:\d+.*negative real axis"):
        sg.jit(lambda a: scipy.linalg.sqrtm(a))(np.diag([-1.0, 2]))
