"""Python code with complex numbers, read as it was written."""

import cmath
import math
import sys

import numpy as np
import pytest

import symgrad as sg
from symgrad import graph as g
from tests.complex_values import assert_like_numpy, interpreted, normal
from tests.fuzz.python.checking import interpreting

DATA = normal(20)
POLES = [complex(z) for z in DATA]


def filled_in_a_loop(x):
    z = np.zeros(20, dtype=complex)
    z[0] = x[0]
    for k in range(1, 20):
        z[k] = z[k - 1] * np.exp(1j * x[1]) + DATA[k]
    return z


def filled_independently(x):
    z = np.empty((20, 2), np.complex128)
    for k, pole in enumerate(POLES):
        z[k] = 1 / (x[0] - pole), x[1]
    return z


def summed_from_a_real_zero(x):
    total, rows = 0, []
    for pole in DATA:
        total += x[0] / (1j * x[1] - pole)
        rows.append(total)
    return total + np.array(rows) + rows[-1]


def branching(x):
    z = 1.0
    for k in range(20):
        z = z * 0.5j + x[0] if DATA[k].real > x[1] else abs(z)
        if z:
            z += 1
    return z


def through_its_parts(x):
    z = np.zeros(4, complex)
    z.real = x[0]
    z.imag[1:] = x
    part = z.real
    z *= 1 + 2j
    part[::2] += z.imag[::2]
    z[[0, 3]] = x[:2] * 1j
    return z[::-1] * part


def pythons_own(x):
    z = complex(x[0], x[1])
    size, turn = cmath.polar(z)
    w = cmath.sqrt(-z) + cmath.log(z, 2) + cmath.rect(size, 2 * turn) + cmath.exp(x[2])
    assert type(w) is complex and isinstance(z.real, float) and not cmath.isnan(w)
    joined = complex(z, w) if sys.version_info < (3, 14) else z  # Then it is deprecated.
    return w.conjugate() * abs(z) + math.sin(w.imag) + joined + np.complex128(x[0])


def converging(x):
    z = 1 + 1j
    while abs(z**3 - x[0] - 1j * x[1]) > 1e-13:
        z -= (z**3 - x[0] - 1j * x[1]) / (3 * z**2)
    return z


def transfer_matrices(x):
    m = np.eye(2)
    for k in range(20):
        turn = x[0] * DATA[k].real
        m = m @ np.array(
            [[np.cos(turn), 1j * np.sin(turn)], [1j * x[1] * np.sin(turn), np.cos(turn)]]
        )
    return m


def by_memory(x):
    z = np.concatenate([x, x]).view(complex)
    z[1] *= 1j
    return (z**2).view(float)


def masked(x):
    z = DATA * x[0]
    z[z.real > x[1]] = 2j
    return np.sum(z[abs(z) > 0.5]) + np.sum(z[:3].tolist()) + z.item(2)


def real_where_it_can_be(x):
    return np.real_if_close(x * 1j * 1j) + np.emath.sqrt(x[1]).imag + (float(x[1]) ** 0.5).imag


ANYWHERE = [filled_in_a_loop, filled_independently, summed_from_a_real_zero, branching]
ANYWHERE += [through_its_parts, pythons_own, converging, transfer_matrices]
X = np.array([0.7, -0.4, 1.3])


@pytest.mark.parametrize("how", ["jit", "trace"])
@pytest.mark.parametrize("code", ANYWHERE)
def test_code_means_what_it_does_when_run(code, how):
    assert_like_numpy(code, X, how=how)
    assert "slow" not in sg.jit(code).explain(X)


@pytest.mark.parametrize("code", [by_memory, masked])
def test_code_that_needs_real_arguments(code):
    assert_like_numpy(code, X)


def test_steps_that_only_add_or_fill_are_no_loop():
    def code(x):
        total, field, each = 0, np.zeros(3, complex), np.empty(50, complex)
        for k, pole in enumerate(DATA):
            each[k] = pole / x[0]
            field += np.exp(pole * x)
            if pole.real > 0:
                total -= x[1] / pole
        return total + field + each[:3]

    assert_like_numpy(code, X)
    nodes = g.walk(sg.jit(code).function(X)._definition.original.outputs)
    assert not any(node.op is g.Op.SCAN for node in nodes)


def test_types_that_depend_on_values():
    np.testing.assert_allclose(sg.jit(real_where_it_can_be)(X), real_where_it_can_be(X))


def test_views_of_an_array_of_named_size():
    def code(z):
        w = z.copy()
        w.imag[1:] = z.real[:-1]
        w[::2] *= 1j
        for k in range(1, len(w)):
            w[k] += w[k - 1] * 0.5j
        return w

    assert_like_numpy(code, DATA, how="named")


def test_the_gradient_by_a_complex_argument_points_uphill():
    def loss(params, shift):
        return np.sum(abs(params["z"] - shift * DATA) ** 2) + (params["w"] ** 2).real

    slope = sg.grad(loss)
    for shift in 1j, 2 + 0j, 3j:
        found = slope({"z": 2 * DATA, "w": 1 + 2j}, shift)
        np.testing.assert_allclose(found["z"], 2 * (2 - shift) * DATA)
        assert found["w"] == 2 - 4j
    assert len(slope._derived) == 1


def test_a_length_that_keeps_changing_is_a_name():
    total = sg.jit(lambda z: np.sum(z * z))
    with interpreting():
        for n in range(2, 7):
            assert total(DATA[:n].copy()) == pytest.approx(DATA[:n] @ DATA[:n])
    assert len(total._derived) == 3


def test_captured_complex_data_may_change():
    data = DATA.copy()
    f = sg.jit(lambda x: (x * data)[3])
    assert f(2.0) == 2 * DATA[3]
    data[3] = 1j
    assert f(2.0) == 2j


def test_derivatives_nest():
    inner = sg.grad(lambda z: (z**3).real)
    assert_like_numpy(lambda z: inner(z) - 3 * np.conj(z) ** 2 + z, np.complex128(1 + 2j))
    f = sg.jacobian(lambda x: np.exp(1j * x)).function(X)
    np.testing.assert_allclose(interpreted(f, X), np.diag(1j * np.exp(1j * X)))


def test_pythons_errors_are_raised():
    def stored(x):
        out = np.zeros(2)
        out[0] = complex(x, 1)

    for code, error in [
        (stored, TypeError),
        (lambda x: complex(x, 1) < 2, TypeError),
        (lambda x: math.exp(x * 1j), TypeError),
        (lambda x: 1j / complex(x, 0), ZeroDivisionError),
        (lambda x: cmath.log(x), ValueError),
    ]:
        with pytest.raises(error):
            sg.jit(code)(0.0)


def test_a_derivative_that_has_no_one_meaning_is_refused():
    with pytest.raises(sg.DerivativeError, match="real number"):
        sg.grad(lambda x: x * 1j)(1.0)
    with pytest.raises(sg.DerivativeError, match="jvp"):
        sg.jacobian(lambda z: z * z)(1j)
