"""Functions of complex values in PyTorch, in JAX and in exported files."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg
from tests.complex_values import normal

Z, W = normal(3), normal(3)


def turned(z, t, np=np):
    return z**2 * np.conj(z) * np.exp(1j * t)


F = sg.trace(turned, z=sg.array("z", "n", complex), t=())


def test_gradients_are_pytorchs():
    torch = pytest.importorskip("torch")
    z, t = (torch.tensor(x, requires_grad=True) for x in (Z, np.float64(0.3)))
    ours, theirs = (
        torch.autograd.grad(y, (z, t), torch.tensor(W))
        for y in (F.to_torch()(z, t), turned(z, t, torch))
    )
    torch.testing.assert_close(ours, theirs)
    assert_allclose(F.vjp("z")(Z, 0.3, W), theirs[0].resolve_conj())


def test_the_bridge_to_jax_has_jaxs_convention():
    jax = pytest.importorskip("jax")
    slope = lambda f: jax.jit(jax.grad(lambda z: (f(z, 0.3) * W).real.sum()))(Z.astype("F"))
    wanted = slope(lambda z, t: turned(z, t, jax.numpy))
    assert_allclose(slope(F.to_jax()), wanted, rtol=1e-5)


def test_an_exported_module_and_a_packed_function_take_complex_values(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.njit", lambda *args, **_: args[0] if args else lambda code: code)
    assert_allclose(runpy.run_path(str(F.export(tmp_path / "f.py")))["f"](Z, 0.3), turned(Z, 0.3))
    packed = F.pack(z=3)
    assert_allclose(packed.unravel(packed.ravel(Z)), Z)
