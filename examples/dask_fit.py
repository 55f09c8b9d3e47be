"""Fits a logistic regression to data in chunks on a Dask cluster, with SciPy's optimiser."""

import argparse

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from scipy.optimize import minimize

import symgrad as sg


def chunk_loss(w, X, y):
    return np.sum(np.logaddexp(0, -y * (X @ w)))


def simulate(truth, rows, rows_per_chunk):
    """Dask arrays of features, and of labels that are -1 or 1."""
    rng = da.random.default_rng(0)
    X = rng.standard_normal((rows, len(truth)), chunks=(rows_per_chunk, -1))
    noise = rng.logistic(size=rows, chunks=rows_per_chunk)
    return X, da.sign(X @ truth + noise)


def fit(client, X, y):
    """Each step sends the weights to the data, and gets a loss and a gradient for each chunk."""
    # Derived once, here. A worker compiles it on its first chunk, for chunks of every length.
    step = sg.trace(chunk_loss, w="d", X=("n", "d"), y="n").value_and_grad("w")
    remote = dask.delayed(step)
    X, y = client.persist([X.rechunk({1: -1}), y.rechunk((X.chunks[0],))])
    chunks = list(zip(X.to_delayed().ravel(), y.to_delayed()))

    def mean_loss(w):
        parts = client.compute([remote(w, *chunk) for chunk in chunks], sync=True)
        losses, gradients = zip(*parts)
        return sum(losses) / len(y), sum(gradients) / len(y)

    return minimize(mean_loss, np.zeros(X.shape[1]), jac=True, method="L-BFGS-B")


def local_cluster():
    """Worker processes that listen on this machine only. Each runs its kernels on one thread."""
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        env={"SYMGRAD_NUM_THREADS": "1"},
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows

    truth = np.array([1.5, -2.0, 0.5, 0.0])
    with local_cluster() as cluster, Client(cluster) as client:
        result = fit(client, *simulate(truth, rows, rows // 7 + 1))
    print(f"mean loss {result.fun:.4f} after {result.nfev} passes over {rows:,} rows")
    for k, (found, true) in enumerate(zip(result.x, truth)):
        print(f"w[{k}] = {found:6.3f} (true: {true})")
