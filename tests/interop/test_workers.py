"""Functions in other processes: Dask's and joblib's."""

import logging
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit

import symgrad as sg

EXAMPLE = Path(__file__).parents[2] / "examples" / "dask_fit.py"


def test_a_cluster_finds_what_one_process_does_and_each_worker_compiles_once():
    distributed = pytest.importorskip("distributed")
    example = runpy.run_path(str(EXAMPLE))
    X, y = example["simulate"](np.array([1.5, -2.0, 0.5]), 5000, 700)

    def listen():
        from logging.handlers import BufferingHandler

        logging.getLogger("symgrad").setLevel(logging.DEBUG)
        logging.getLogger("symgrad").addHandler(BufferingHandler(10**6))

    def heard():
        return [record.getMessage() for record in logging.getLogger("symgrad").handlers[-1].buffer]

    with example["local_cluster"]() as cluster, distributed.Client(cluster) as client:
        client.run(listen)
        found = example["fit"](client, X, y)
        logs = client.run(heard)
        slope = sg.grad(lambda w, k=3: np.sum(w**k))
        assert_allclose(client.submit(slope, np.arange(3.0)).result(), [0, 3, 12])
    # A worker looks once, and compiles unless the other one has stored the kernel by then.
    assert max(sum("looking in the cache" in line for line in log) for log in logs.values()) == 1
    assert not any("deriving" in line for log in logs.values() for line in log)

    X, y = X.compute(scheduler="sync"), y.compute(scheduler="sync")

    def by_numpy(w):
        margin = y * (X @ w)
        return np.mean(np.logaddexp(0, -margin)), -(y * expit(-margin)) @ X / len(y)

    expected = minimize(by_numpy, np.zeros(3), jac=True, method="L-BFGS-B")
    assert found.success and found.nfev > 3
    assert_allclose([found.fun, *found.x], [expected.fun, *expected.x], rtol=1e-9)


# JAX warns at any fork, if another test has used it, and older versions of joblib fork.
@pytest.mark.filterwarnings("ignore:os.fork:RuntimeWarning")
@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib_runs_a_function_with_a_black_box(backend):
    joblib = pytest.importorskip("joblib")
    box = sg.custom("(n)->()", lambda v: v @ v, vjp=lambda v, cotangent: 2 * v * cotangent)
    f = sg.trace(lambda c, v: c * box(v), v="n").grad("v")
    # Large enough that joblib passes it as a read-only memory map.
    v = np.linspace(0, 1, 200_000)
    with joblib.Parallel(2, backend=backend) as parallel:
        assert_allclose(
            parallel(joblib.delayed(f)(c, v) for c in (1, 2, 3)), np.outer([2, 4, 6], v)
        )


def test_bound_data_may_come_back_as_a_memory_map(tmp_path):
    joblib = pytest.importorskip("joblib")
    X, table = np.arange(12.0).reshape(4, 3), np.array([1.0, 5.0, 2.0])
    f = sg.trace(lambda w, X: np.sum(X @ (table * w)), w=3, X=("n", 3)).bind(X=X)
    joblib.dump(f.grad("w"), tmp_path / "f")
    assert_allclose(joblib.load(tmp_path / "f", mmap_mode="r")(np.ones(3)), table * X.sum(0))
