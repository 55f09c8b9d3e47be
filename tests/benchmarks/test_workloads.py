"""At tiny sizes, symgrad agrees on every workload with NumPy, finite differences and the peers."""

import os
import shutil
from functools import cache, partial

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

from benchmarks import tools
from benchmarks.measure import BY_NAME, agree, fingerprint, leaves
from benchmarks.process import isolated
from benchmarks.tools.eager import scan
from benchmarks.workload import namespace

NUMPY = namespace(
    np,
    erfc=scipy.special.erfc,
    softplus=lambda x: np.logaddexp(0, x),
    logsumexp=scipy.special.logsumexp,
    cross=np.cross,
    arange=np.arange,
    eye=np.eye,
    scan=partial(scan, np.stack),
)


def numpy_value(workload, data):
    f = workload.written_in(NUMPY, workload.tiny)
    if not workload.mapped:
        return f(*data)
    sample = lambda k: [a if axis is None else a[k] for a, axis in zip(data, workload.axes)]
    return np.array([f(*sample(k)) for k in range(workload.tiny)])


def result_of(tool, name):
    workload = BY_NAME[name]
    return tools.load(tool)(workload, workload.tiny, workload.data(workload.tiny))()()


@cache
def ours(name):
    return result_of("symgrad", name)


@pytest.mark.parametrize("name", BY_NAME)
def test_a_workload_matches_numpy_and_finite_differences(name):
    workload = BY_NAME[name]
    data = workload.data(workload.tiny)
    value, *derivatives = leaves(ours(name))
    assert_allclose(value, numpy_value(workload, data), rtol=1e-11, atol=1e-12)

    rng, h = np.random.default_rng(1), 1e-6
    for position, derivative in zip(workload.positions, derivatives, strict=True):
        # Every sample moves in the same direction, so one contraction serves each kind of result.
        per_sample = workload.axes[position] == 0 or workload.derivative == "elementwise"
        direction = rng.normal(size=data[position].shape[per_sample:])
        ahead, behind = (
            numpy_value(
                workload, [a + t * direction if k == position else a for k, a in enumerate(data)]
            )
            for t in (h, -h)
        )
        slope = derivative.reshape(value.size, direction.size) @ direction.ravel()
        expected = np.ravel(ahead - behind) / (2 * h)
        assert_allclose(slope, expected, rtol=1e-6, atol=1e-7 * (1 + abs(value).max()))


@pytest.mark.parametrize("name", [name for name in BY_NAME if "jax" in BY_NAME[name].peers])
def test_a_workload_matches_jax(name):
    jax = pytest.importorskip("jax")
    before = jax.config.jax_enable_x64
    try:
        theirs = leaves(result_of("jax", name))
    finally:
        jax.config.update("jax_enable_x64", before)
    for got, expected in zip(leaves(ours(name)), theirs, strict=True):
        assert_allclose(got, expected, rtol=1e-9, atol=1e-12 * abs(expected).max(), strict=True)


@pytest.mark.parametrize(
    ("tool", "name"),
    [
        ("casadi", "bratu"),
        ("casadi", "pendulum"),
        ("lambdify", "pendulum"),
        ("torch", "black-scholes"),
        ("torch", "reprojection"),
        ("torch", "ode"),
    ],
)
def test_a_workload_matches_the_other_peers(tool, name):
    pytest.importorskip(tools.TOOLS[tool][1])
    assert agree(fingerprint(ours(name)), fingerprint(result_of(tool, name)))


@pytest.mark.skipif(not shutil.which(os.environ.get("CC", "cc")), reason="there is no C compiler")
@pytest.mark.parametrize("name", ["fit-large", "lennard-jones"])
def test_a_workload_matches_hand_written_c(name):
    # In its own process: loading a library built with -ffast-math can flush subnormals to zero.
    theirs = isolated("measure.measure", "c", name, BY_NAME[name].tiny, 0.001, cap=300)
    assert agree(fingerprint(ours(name)), theirs["fingerprint"])
