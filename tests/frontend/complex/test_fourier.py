"""The transforms of np.fft and scipy.fft, against themselves."""

import pickle

import numpy as np
import pytest
import scipy.fft
import scipy.signal

import symgrad as sg
from tests.complex_values import assert_like_numpy, interpreted, normal

Z, W = normal(4, 5), normal(3, 2)
NORMS = [None, "ortho", "forward"]


def assert_adjoint_is_right(code, x):
    f = sg.jit(code).function(x)
    weights = (
        normal(*np.shape(code(x))) if np.iscomplexobj(code(x)) else normal(*code(x).shape).real
    )
    step = normal(*x.shape) if np.iscomplexobj(x) else normal(*x.shape).real
    value, back = interpreted(f.vjp(value=True), x, weights)
    np.testing.assert_allclose(value, code(x), atol=1e-13)
    assert np.vdot(back, step).real == pytest.approx(np.vdot(weights, code(step)).real, rel=1e-12)


@pytest.mark.parametrize("module", [np.fft, scipy.fft])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_a_transform_and_its_adjoint_at_even_and_odd_lengths(module, name):
    x = Z.real.copy() if name in ("rfft", "ihfft") else Z
    function = getattr(module, name)
    for n, axis, norm in zip([None, 3, 8], [-1, 0, 1], NORMS):
        assert_adjoint_is_right(lambda a: function(a, n, axis, norm), x)  # noqa: B023
    if hasattr(module, f"{name}n"):
        assert_adjoint_is_right(lambda a: getattr(module, f"{name}2")(a), Z.real.copy())
        assert_adjoint_is_right(lambda a: getattr(module, f"{name}n")(a, (6, 3), (1, 0)), x)


@pytest.mark.parametrize("kind", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
def test_cosine_and_sine_transforms(name, kind):
    one, many = getattr(scipy.fft, name), getattr(scipy.fft, f"{name}n")
    assert_adjoint_is_right(lambda a: one(a, kind, 6, 0), Z.real.copy())
    assert_adjoint_is_right(lambda a: many(a, kind, norm="ortho"), Z.real.copy())


@pytest.mark.parametrize("how", ["jit", "named"])
@pytest.mark.parametrize(
    "code",
    [
        lambda a, b: np.fft.irfft(
            np.fft.rfft(a.real) * np.fft.rfftfreq(a.shape[1], b[0, 0].real), a.shape[1]
        ),
        lambda a, b: (
            np.fft.fftshift(np.fft.fft2(a)) * scipy.fft.ifftshift(np.fft.fftfreq(len(a)))[:, None]
        ),
        lambda a, b: scipy.signal.fftconvolve(a.real, b.real),
        lambda a, b: scipy.signal.fftconvolve(b, a.real, "same"),
        lambda a, b: scipy.signal.oaconvolve(a[0], b[:, 0], "valid"),
        lambda a, b: scipy.signal.fftconvolve(a, b[:1], axes=1),
        lambda a, b: scipy.fft.fht(a.real, 0.3, 2 + b[0, 0].real, 0.1, 0.2),
        lambda a, b: scipy.fft.ifht(a.real.T, 0.3, 0.5) + scipy.fft.dct(a.T, orthogonalize=True),
    ],
)
def test_what_is_built_on_them(code, how):
    assert_like_numpy(code, Z, W, how=how)


def test_a_kernel_keeps_the_signs_of_zero_and_survives_a_pickle():
    x = np.array([1.0, -3.0, 0.5, -2.0])
    phases = lambda x: np.angle(np.fft.fft(x)) + 3 * np.angle(scipy.fft.fft(x))
    f = pickle.loads(pickle.dumps(sg.trace(phases, x="n")))
    np.testing.assert_allclose(f(x), phases(x), rtol=1e-14)
    with pytest.raises(sg.ShapeError, match="at least one point"):
        f(x[:0])
    with pytest.raises(sg.UnsupportedError, match=r"scipy\.fft\.fft"):
        f.source()
    assert "fft(" in str(f.formula())
