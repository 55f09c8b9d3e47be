"""The compiler's thresholds set so low that small programs take the ways meant for large ones.

Thresholds only trade time for time, so no result may depend on them.
"""

import contextlib
import sys
from unittest import mock

from symgrad.lower.recompute import recomputed
from tests.fuzz.seeds import kind_of

TUNINGS = {
    "chunks": {
        "GRAIN": 20,
        "_GRAIN": 20,
        "_NOT_WORTH_THREADS": 0.0,
        "_BLOCK_FOOTPRINT": 64,
        "_SMALL_CARRY": 1,
        "_LONGEST_STEP": 1000,
        "_PATIENCE": 30,
        "_CHEAP": 10,
        "_WORTH_REPACKING": 2,
        "_MINOR": 0.0,
        "recomputed": lambda flow, phases, _, *rest: recomputed(flow, phases, 0, *rest),
    },
    "pieces": {
        "LONGEST": 6,
        "_PIECE": 4,
        "_SHORTEST_SIDE": 2,
        "LONGEST_CHOICE": 1,
        "_MOST_IN_BLOCK": 10,
        "_MOST_IN_FORMULA": 4,
        "_FOR_SAMPLES": 1,
        "_MOST_BANDS": 1,
        "MOST_INLINED": 1,
    },
    "sizes": {"_WORTH_COMPILING": -1, "_PER_NODE": 0},
    "writes": {"_SMALL_CARRY": 1, "_TINY": 1, "_SHORTEST": 2},
    "blocks": {"_MOST_STORED": 4, "_CHEAP_COLUMNS": 0, "_FEW_COLUMNS": 0},
    "crowded": {"_MOST_PLACES": 1, "_MOST_WAYS": 1, "_MOST_CONDITIONS": 1},
}
_PARTS = "derive.", "rewrite.", "lower.", "backends.cpu.llvm.", "program.specialising"
_COMPILER = tuple(f"symgrad.{part}" for part in _PARTS)


def tuning_for(seed):
    usual = [(), ("chunks",), (), ("chunks",), ("pieces",), ("chunks", "pieces")][seed % 6]
    if kind_of(seed) == "loops":
        usual = [(), ("chunks",), ("blocks",), ("crowded",), ("pieces",)][seed % 5]
        usual += ("writes",) * (seed % 4 > 0)
    return usual + ("sizes",) * (seed % 7 == 3)


@contextlib.contextmanager
def tuned(names):
    modules = [module for name, module in sys.modules.items() if name.startswith(_COMPILER)]
    with contextlib.ExitStack() as stack:
        for name, value in (item for key in names for item in TUNINGS.get(key, {}).items()):
            owners = [module for module in modules if type(vars(module).get(name)) is type(value)]
            assert owners, f"the compiler has no threshold {name} any more"
            for module in owners:
                stack.enter_context(mock.patch.object(module, name, value))
        yield
