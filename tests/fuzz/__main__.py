"""`python -m tests.fuzz START COUNT`. A child process does the work, so a crash loses one seed.

Programs from seed 1000000 on are mostly loops.

For other processors set `NUMBA_CPU_NAME=generic`, or `NUMBA_CPU_NAME=haswell` with
`NUMBA_CPU_FEATURES=+avx2,+fma`.
"""

import argparse
import collections
import faulthandler
import multiprocessing
import os
import signal
import sys
import textwrap
import traceback

import symgrad as sg
from symgrad import graph as g
from tests.fuzz.checking import MismatchError, check
from tests.fuzz.detours import detour_for
from tests.fuzz.generator import generate
from tests.fuzz.shrinking import shrunk
from tests.fuzz.tunings import tuning_for

#: One seed in so many also meets each of the slow oracles.
_EXTRAS = {"jax": 29, "python": 1, "c": 13}


def _signature(error):
    if isinstance(error, MismatchError):
        return error.args[0]
    return type(error), traceback.extract_tb(error.__traceback__)[-1].name


def _size(case):
    f = case.function()
    definition = f._sparse.carrier if "sparse" in case.mode else f._definition
    return len(g.walk_steps(definition.program.roots))


def attempt(seed, options):
    """What happened, as counts. A failure is printed as a test."""
    extras = tuple(
        name for name, period in _EXTRAS.items() if options.thorough or seed % period == 0
    )
    extras += tuning_for(seed) + detour_for(seed)
    case = generate(seed)
    try:
        if options.nodes and _size(case) > options.nodes:
            return ["passed over"]
        return ["passed", *tuning_for(seed), *check(case, None, seed, extras)]
    except Exception as error:
        first = error
    sizes = getattr(first, "sizes", None)
    if sizes is None and isinstance(first, sg.ShapeError) and case.fixed:
        return ["refused"]

    def fails(option):
        nonlocal first
        signal.setitimer(signal.ITIMER_VIRTUAL, options.seconds)
        try:
            check(option, sizes, seed, extras)
        except Exception as error:
            if _signature(error) == _signature(first):
                first = error
                return True
        return False

    case = shrunk(case, fails)
    where = traceback.extract_tb(first.__traceback__)[-1]
    print(f"\n# {first!r}"[:300], f"in {os.path.basename(where.filename)}:{where.lineno}")
    print(f"def test_seed_{seed}():\n{textwrap.indent(f'case = {case!r}', '    ')}")
    print(f"    check(case, {sizes}, {seed}, {extras})\n", flush=True)
    return ["failed"]


def work(seeds, options, pipe):
    faulthandler.enable()
    sg.set_num_threads(1)
    for seed in seeds:
        signal.setitimer(signal.ITIMER_VIRTUAL, options.seconds)
        pipe.send(attempt(seed, options))


def main():
    os.environ["SYMGRAD_VERIFY_PASSES"] = "1"
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("start", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument(
        "--thorough",
        action="store_true",
        help="compare every seed with JAX, exported Python, and exported C under AddressSanitizer",
    )
    parser.add_argument(
        "--seconds", type=float, default=60, help="processor time after which a seed is given up"
    )
    parser.add_argument(
        "--nodes", type=int, help="pass over larger graphs, which take most of the time to compile"
    )
    options = parser.parse_args()
    # No folder can be made there, so that nothing is cached.
    os.environ["SYMGRAD_CACHE_DIR"] = os.path.join(os.devnull, "cache")
    seed, stop, totals = options.start, options.start + options.count, collections.Counter()
    while seed < stop:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(
            target=work, args=(range(seed, stop), options, theirs)
        )
        child.start()
        theirs.close()
        try:
            while True:
                totals.update(ours.recv())
                seed += 1
        except EOFError:
            child.join()
        if seed < stop:
            outcome = "timed out" if child.exitcode == -signal.SIGVTALRM else "crashed"
            print(f"\n# Seed {seed} {outcome} ({child.exitcode}).\n{generate(seed)}", flush=True)
            totals[outcome] += 1
            seed += 1
    print(f"Seeds {options.start} to {stop - 1}: {dict(totals)}", flush=True)
    return 1 if totals["failed"] or totals["crashed"] or totals["timed out"] else 0


if __name__ == "__main__":
    sys.exit(main())
