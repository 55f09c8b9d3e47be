"""`python -m tests.fuzz.python START COUNT`: random Python programs against running them.

Most run in the graph interpreter, since compiling takes far longer than reading. The first few
failures of each kind are shrunk and printed. A refusal is counted, and is no failure.
"""

import argparse
import collections
import faulthandler
import gc
import os
import signal
import sys
import time

import symgrad as sg
from tests.fuzz.python.checking import MismatchError, RefusedError, verdict
from tests.fuzz.python.generator import generate
from tests.fuzz.python.shrinking import shrunk
from tests.fuzz.tunings import tuned


class _Late(KeyboardInterrupt):
    """Nothing that is tested catches this."""


def _late(*_):
    raise _Late


def _timed(program, seconds, **how):
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, 1)
    try:
        return verdict(program, **how)
    except _Late:
        return MismatchError("timed out", f"after {seconds} s")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _show(seed, program, error, how, options):
    stop = time.process_time() + options.shrink

    def fails(option):
        nonlocal error
        found = time.process_time() < stop and _timed(option, 2, **how)
        is_same = type(found) is type(error) and found.args[0] == error.args[0]
        error = found if is_same else error
        return is_same

    if error.args[0] != "timed out" and options.shrink:
        how = how | {"is_compiled": False} if how["is_compiled"] else how
        if not fails(program):
            how = how | {"is_compiled": True}
        program = shrunk(program, fails)
    print(f"\n# Seed {seed}, {how}\n# {': '.join(error.args)[:400]}\n{program}", flush=True)


def attempt(seed, options, seen):
    """What happened, as counts. `seen` has the seeds of each kind of failure and refusal."""
    program, counts = generate(seed, is_pure=options.trace), []
    for shape in [len(program.calls[0][1][0]), "n"] if options.trace else [None]:
        is_compiled = bool(options.compile) and seed % options.compile == 0
        how = {"shape": shape, "has_source": not options.no_source, "is_compiled": is_compiled}
        found = _timed(program, options.seconds, **how)
        if isinstance(found, list):
            counts += ["passed", *found]
            continue
        outcome = "refused" if isinstance(found, RefusedError) else "failed"
        counts.append(outcome)
        seen[outcome, found.args[0]].append(seed)
        if len(seen[outcome, found.args[0]]) <= (options.show if outcome == "failed" else 1):
            _show(seed, program, found, how, options)
    return counts


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz.python", description=__doc__)
    add = parser.add_argument
    add("start", type=int)
    add("count", type=int)
    add("--trace", action="store_true", help="use sg.trace, with a fixed and with a named size")
    add("--no-source", action="store_true", help="hide the source of the programs")
    add("--compile", type=int, default=25, metavar="N", help="compile every Nth seed; 0 for none")
    add("--show", type=int, default=2, metavar="N", help="print N failures of each kind")
    add("--shrink", type=float, default=10, metavar="SECONDS", help="time to shrink each of those")
    add("--seconds", type=float, default=20, help="processor time after which a seed fails")
    options = parser.parse_args()
    # No folder can be made there, so that nothing is cached.
    os.environ["SYMGRAD_CACHE_DIR"] = os.path.join(os.devnull, "cache")
    faulthandler.enable()
    signal.signal(signal.SIGVTALRM, _late)
    sg.set_num_threads(1)
    gc.freeze()
    gc.set_threshold(20_000)
    totals, seen = collections.Counter(), collections.defaultdict(list)
    seed, started = options.start, time.process_time()
    try:
        for seed in range(options.start, options.start + options.count):
            # Its arrays are short, and would never take the ways meant for long ones.
            with tuned(["writes"] * (seed % 2)):
                totals.update(attempt(seed, options, seen))
    finally:
        print(f"\nSeeds {options.start} to {seed}, in {time.process_time() - started:.0f} s:")
        print(dict(totals))
        for (outcome, kind), seeds in sorted(seen.items()):
            print(f"{len(seeds)} {outcome}: {kind[:200]} {seeds[:12]}")
    return 1 if totals["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
