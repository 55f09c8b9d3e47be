"""Points at which complex derivatives often go wrong. The expected values are mpmath's."""

import numpy as np
import pytest

import symgrad as sg
from tests.fuzz.python.checking import interpreting


def root_below_its_cut(x):
    z = np.conj(x[0] + 0j)
    return np.imag(np.sqrt(z)) + x[1] * np.imag(np.log(z))


def arcsine_on_its_cut(x):
    return np.sum(np.imag(np.arcsin(x + 0j)))


def complex_tanh_far_out(x):
    z = np.sqrt(1j * x[0]) * x[1]
    return np.real(np.tanh(z) / z)


def modulus_of_a_tiny_complex_number(x):
    return np.abs(x[0] + 1j * x[1])


def power_spectrum_with_empty_bins(x):
    return np.sum(np.array([1.0, 2.0, 3.0, 4.0]) * np.abs(np.fft.fft(x)) ** 2)


def irfft_of_odd_length(x):
    return np.sum(np.arange(1.0, 6.0) * np.fft.irfft(x[:3] + 1j * x[3:], n=5) ** 3) + x[3]


def irfft_drops_imaginary_nyquist(x):
    shifted = np.fft.irfft(np.fft.rfft(x[:4]) * np.exp(-1j * x[4] * np.arange(1, 4)))
    return np.array([1.0, 2.0, -3.0, 5.0]) @ shifted**2


def fft2_with_a_lopsided_mask(x):
    z = np.fft.fft2(x)
    return np.imag(z[1, 1] * z[0, 1]) + np.abs(z[1, 2] + 1j)


CASES = [
    (
        root_below_its_cut,
        [-2.25, 0.5],
        -3.0707963267948966,
        [0.3333333333333333, -3.141592653589793],
    ),
    (arcsine_on_its_cut, [1.5, -2.5], 2.529222887091618, [0.8944271909999159, -0.4364357804719848]),
    (complex_tanh_far_out, [2.0, 800.0], 0.000625, [-0.00015625, -7.8125e-07]),
    (modulus_of_a_tiny_complex_number, [3e-170, -4e-170], 5e-170, [0.6, -0.7999999999999999]),
    (power_spectrum_with_empty_bins, [1.0, 3.0, 1.0, 3.0], 112.0, [-8.0, 40.0, -8.0, 40.0]),
    (
        irfft_of_odd_length,
        [1.0, -2.0, 0.5, 3.0, 2.5, -1.0],
        28.46517159770593,
        [
            10.357422002787004,
            -12.391818411199338,
            2.5143964084123334,
            1.0,
            9.448569819760726,
            -16.375833214324132,
        ],
    ),
    (
        irfft_drops_imaginary_nyquist,
        [1.0, -2.0, 0.5, 3.0, 0.375],
        28.126252870429884,
        [
            -3.4572118155375096,
            -1.3443353210520226,
            16.333969443443,
            16.28468739752391,
            -112.99455675643495,
        ],
    ),
    (
        fft2_with_a_lopsided_mask,
        [[1.0, -2.0, 0.5], [3.0, 2.5, -1.0]],
        25.44345901457089,
        [
            [4.211807252981774, -5.996934587051736, 1.7851273340699623],
            [6.18049759243149, 1.6668075681295424, -7.8473051605610324],
        ],
    ),
]


@pytest.mark.parametrize(("code", "x", "value", "gradient"), CASES)
def test_the_value_and_the_gradient_are_right(code, x, value, gradient):
    with interpreting():
        found = sg.value_and_grad(code)(np.array(x))
    np.testing.assert_allclose(found[0], value, rtol=1e-12)
    np.testing.assert_allclose(found[1], gradient, rtol=1e-12)
