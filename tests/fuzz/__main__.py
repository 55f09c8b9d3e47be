"""`python -m tests.fuzz START COUNT`. A child process does the work, so a crash loses one seed.

Each million of seeds has its own kind of program: arrays, loops, short ones, complex numbers,
large graphs, and from 5000000 formulas at special values.

For other processors set `NUMBA_CPU_NAME=generic`, or `NUMBA_CPU_NAME=haswell` with
`NUMBA_CPU_FEATURES=+avx2,+fma`.
"""

import argparse
import collections
import faulthandler
import gc
import hashlib
import multiprocessing
import os
import signal
import sys
import textwrap
import time
import traceback

import symgrad as sg
from tests.fuzz import generator, special
from tests.fuzz.cases import takes
from tests.fuzz.checking import MismatchError, check, check_quickly, is_compared
from tests.fuzz.detours import detour_for
from tests.fuzz.precise import check_formula
from tests.fuzz.seeds import kind_of
from tests.fuzz.shrinking import shrunk
from tests.fuzz.tunings import tuning_for

#: One compiled seed in so many also meets each of the slow oracles.
_EXTRAS = {"jax": 29, "python": 1, "c": 13}


def _signature(error):
    if isinstance(error, MismatchError):
        return error.args[0]
    return type(error), traceback.extract_tb(error.__traceback__)[-1].name


def _print_as_test(seed, case, error, call):
    where = traceback.extract_tb(error.__traceback__)[-1]
    print(f"\n# {error!r}"[:300], f"in {os.path.basename(where.filename)}:{where.lineno}")
    print(f"def test_seed_{seed}():\n{textwrap.indent(f'case = {case!r}', '    ')}")
    print(f"    {call}\n", flush=True)


def _attempt_formula(seed, formula, is_compiled):
    try:
        used = check_formula(formula, None, seed, is_compiled)
    except Exception as error:
        point = getattr(error, "point", None)
        _print_as_test(seed, formula, error, f"check_formula(case, {point}, {seed}, {is_compiled})")
        return ["failed"]
    is_right = any(verdict.endswith("derivative right") for verdict in used)
    return ["passed", *formula.topics, *used] if is_right else ["not compared"]


def _attempt_case(seed, case, is_compiled, options):
    run, extras = check if is_compiled else check_quickly, tuning_for(seed)
    extras += detour_for(seed) if is_compiled or seed % 5 == 0 else ()
    extras += tuple(
        name for name, n in _EXTRAS.items() if is_compiled and (options.thorough or seed % n == 0)
    )
    try:
        used = run(case, None, seed, extras)
        return ["passed", *used] if is_compared(case, used) else ["not compared"]
    except Exception as error:
        first = error
    sizes = getattr(first, "sizes", None)
    # NumPy broadcasts any length that happens to be 1.
    if sizes is None and isinstance(first, sg.ShapeError) and (case.fixed or ":1]" in case.text):
        return ["refused"]
    stop = time.process_time() + options.shrink

    def fails(option):
        nonlocal first
        signal.setitimer(signal.ITIMER_VIRTUAL, options.seconds)
        try:
            if time.process_time() < stop:
                run(option, sizes, seed, extras)
        except Exception as error:
            if _signature(error) == _signature(first):
                first = error
                return True
        return False

    case = shrunk(case, fails)
    _print_as_test(seed, case, first, f"{run.__name__}(case, {sizes}, {seed}, {extras})")
    return ["failed"]


def generate(seed):
    return (special if kind_of(seed) == "formulas" else generator).generate(seed)


def attempt(seed, case, options):
    """What happened, as labels. A failure is printed as a test."""
    is_compiled = bool(options.compile) and seed % options.compile == 0
    if kind_of(seed) == "formulas":
        labels = _attempt_formula(seed, case, is_compiled)
    else:
        labels = _attempt_case(seed, case, is_compiled, options)
    kinds = ["compiled" if is_compiled else "interpreted", f"order {len(takes(case.mode))}"]
    return labels + kinds * ("passed" in labels)


def work(seeds, options, seen, pipe):
    faulthandler.enable()
    sg.set_num_threads(1)
    gc.freeze()
    gc.set_threshold(50_000)
    for seed in seeds:
        signal.setitimer(signal.ITIMER_VIRTUAL, options.seconds)
        case, started = generate(seed), time.process_time()
        digest = hashlib.sha1(repr(case).encode()).hexdigest()[:12]
        labels = ["repeated"] if digest in seen else attempt(seed, case, options)
        seen.add(digest)
        pipe.send((digest, labels, time.process_time() - started))


def _options():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    add = parser.add_argument
    add("start", type=int)
    add("count", type=int)
    add("--compile", type=int, default=1, metavar="N", help="compile every Nth, interpret the rest")
    add("--thorough", action="store_true", help="also JAX, and C under AddressSanitizer, for each")
    add("--seconds", type=float, default=60, help="processor time after which a seed fails")
    add("--shrink", type=float, default=30, metavar="SECONDS", help="time to shrink a failure")
    add("--log", type=argparse.FileType("a", 1), help="a file that gets a line for each seed")
    return parser.parse_args()


def main():
    options = _options()
    os.environ["SYMGRAD_VERIFY_PASSES"] = "1"
    # No folder can be made there, so that nothing is cached.
    os.environ["SYMGRAD_CACHE_DIR"] = os.path.join(os.devnull, "cache")
    seed, stop = options.start, options.start + options.count
    totals, seen = collections.Counter(), set()

    def note(digest, labels, seconds):
        nonlocal seed
        totals.update(labels)
        seen.add(digest)
        if options.log:
            print(seed, digest, f"{seconds:.3f}", *labels, sep="\t", file=options.log)
        seed += 1

    while seed < stop:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(
            target=work, args=(range(seed, stop), options, seen, theirs)
        )
        child.start()
        theirs.close()
        try:
            while True:
                note(*ours.recv())
        except EOFError:
            child.join()
        if seed < stop:
            outcome = "timed out" if child.exitcode == -signal.SIGVTALRM else "crashed"
            print(f"\n# Seed {seed} {outcome} ({child.exitcode}).\n{generate(seed)}", flush=True)
            note("", [outcome], options.seconds)
    print(f"Seeds {options.start} to {stop - 1}: {dict(totals)}", flush=True)
    return 1 if totals["failed"] or totals["crashed"] or totals["timed out"] else 0


if __name__ == "__main__":
    sys.exit(main())
