"""`python -m benchmarks.as_written [NAME ...]`: unchanged programs against their JAX rewrites."""

import math
import sys
import time

import numpy as np

import symgrad as sg
from benchmarks import programs, recurrences
from benchmarks.process import isolated, time_per_call
from benchmarks.report import duration

GROUPS = programs.FIRST, recurrences.OTHERS
MAKERS = {maker.__name__: maker for group in GROUPS for maker in group}


def measure(tool: str, name: str) -> dict:
    function, point, rewritten = MAKERS[name](np.random.default_rng(0))
    if tool == "jax":
        jax, jnp = programs.jax_tools()
        point, both = jnp.asarray(point), jax.jit(jax.value_and_grad(rewritten))
        call = lambda: jax.block_until_ready(both(point))
    else:
        both = sg.value_and_grad(function)
        call = lambda: both(point)
    start = time.perf_counter()
    value, slope = call()
    figures = {"first": time.perf_counter() - start, "time": time_per_call(call, 1.0)}
    return figures | {"value": float(value), "slope": np.asarray(slope).tolist()}


def ratio(name: str) -> float:
    """Prints a row. NaN if either fails, or if they disagree."""
    ours, theirs = (isolated("as_written.measure", t, name, cap=120) for t in ("symgrad", "jax"))
    if "time" not in ours or "time" not in theirs:
        print(f"| {name} | {ours if 'time' not in ours else theirs} |")
        return math.nan
    gap = np.linalg.norm(np.subtract(ours["slope"], theirs["slope"]))
    agree = gap <= 1e-5 * np.linalg.norm(theirs["slope"])
    agree &= math.isclose(ours["value"], theirs["value"], rel_tol=1e-6)
    found = theirs["time"] / ours["time"] if agree else math.nan
    cells = [duration(own[key]) for key in ("time", "first") for own in (ours, theirs)]
    print("|", " | ".join([name, *cells[:2], f"{found:.1f}×", *cells[2:]]), "|", flush=True)
    return found


def main(chosen: list[str]) -> int:
    print("| program | symgrad | JAX | ratio | first call | JAX's |\n" + "| --- " * 6 + "|")
    means = []
    for group in GROUPS:
        names = [maker.__name__ for maker in group if not chosen or maker.__name__ in chosen]
        if names:
            means.append(np.exp(np.mean(np.log([ratio(name) for name in names]))))
            print(f"| **geometric mean** | | | **{means[-1]:.1f}×** | | |")
    return int(not means or np.isnan(means).any())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
