"""Runs one measurement in a process of its own, and reads that process's clock and memory."""

import json
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path


def isolated(target: str, *args: object, cap: float, **environment: str) -> dict:
    """Calls "module.function" of this package in a new process with an empty kernel cache.

    Returns the function's dict, or one whose only key is "skipped" (too slow) or "failed".
    """
    command = [sys.executable, "-m", "benchmarks.process", target, json.dumps(args)]
    with tempfile.TemporaryDirectory() as cache:
        try:
            done = subprocess.run(
                command,
                cwd=Path(__file__).parents[1],
                env=os.environ | {"SYMGRAD_CACHE_DIR": cache} | environment,
                capture_output=True,
                text=True,
                timeout=cap,
            )
        except subprocess.TimeoutExpired:
            return {"skipped": f"it needs more than {cap:g} s"}
    if done.returncode:
        print(done.stderr, file=sys.stderr)
        last_line = (done.stderr.strip().splitlines() or [""])[-1]
        return {"failed": f"exit status {done.returncode}. {last_line}"}
    return json.loads(done.stdout.splitlines()[-1])


def time_per_call(call: Callable[[], object], seconds: float) -> float:
    """The mean time of a call in the fastest of the batches of about 20 ms that fill `seconds`."""
    timer, number = timeit.Timer(call), 1
    while (spent := timer.timeit(number)) < min(0.02, seconds):
        number = max(2 * number, int(0.01 * number / max(spent, 1e-7)))
    return min(timer.repeat(max(3, int(seconds / spent)), number)) / number


def watch_memory() -> Callable[[], float]:
    """Returns a function that gives the peak resident memory from now on, in MB above now's."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # Linux: forget the peak so far.
    start = _peak_bytes()
    return lambda: (_peak_bytes() - start) / 1e6


def _peak_bytes() -> float:
    # On Linux, getrusage would include the peak of the process that started this one.
    with suppress(OSError, IndexError):
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    with suppress(ImportError):
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return float("nan")


if __name__ == "__main__":
    module, _, function = sys.argv[1].rpartition(".")
    result = getattr(import_module(f"benchmarks.{module}"), function)(*json.loads(sys.argv[2]))
    print("\n" + json.dumps(result))
