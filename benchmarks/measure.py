"""Measures one tool on one workload, and tells whether two tools computed the same thing."""

import time

import numpy as np

from benchmarks import tools
from benchmarks.extras import EXTRAS
from benchmarks.process import time_per_call, watch_memory
from benchmarks.workloads import WORKLOADS

BY_NAME = {workload.name: workload for workload in (*WORKLOADS, *EXTRAS)}
TOLERANCE = 1e-9


def measure(tool: str, name: str, size: int, seconds: float, large: int | None = None) -> dict:
    workload = BY_NAME[name]
    build = tools.load(tool)(workload, size, workload.data(size))
    peak = watch_memory()
    start = time.perf_counter()
    call = build()
    call()
    figures = {"size": size, "first_call": time.perf_counter() - start}
    figures["time"] = time_per_call(call, seconds)
    figures["memory"] = peak()
    figures["fingerprint"] = fingerprint(call())
    if large:
        call = tools.load(tool)(workload, large, workload.data(large))()
        call()
        figures["time_large"] = time_per_call(call, seconds)
    return figures


def leaves(result: object) -> list:
    """The value and the derivatives that a tool returned, as NumPy arrays or sparse matrices."""
    if isinstance(result, tuple):
        return [leaf for part in result for leaf in leaves(part)]
    return [result if hasattr(result, "tocsr") else np.asarray(result)]


def fingerprint(result: object) -> list[dict]:
    """Each array's shape, norm and a few random projections: small enough to save with the times.

    The projections of two arrays differ by about the norm of the arrays' difference.
    """
    prints = []
    for array in leaves(result):
        rng = np.random.default_rng(1)
        if hasattr(array, "tocsr"):
            matrix, entries = array, array.data
        else:
            matrix, entries = array.reshape(len(array) if array.ndim else 1, -1), array
        rows, columns = matrix.shape
        projections = [
            float(rng.normal(size=rows) @ (matrix @ rng.normal(size=columns))) for _ in range(4)
        ]
        norm = float(np.linalg.norm(entries))
        prints.append({"shape": list(array.shape), "norm": norm, "projections": projections})
    return prints


def agree(ours: list[dict], theirs: list[dict]) -> bool:
    """Whether two fingerprints are of the same results. NaN agrees with nothing."""
    return [a["shape"] for a in ours] == [b["shape"] for b in theirs] and all(
        abs(x - y) <= TOLERANCE * min(a["norm"], b["norm"])
        for a, b in zip(ours, theirs)
        for x, y in zip(a["projections"], b["projections"])
    )
