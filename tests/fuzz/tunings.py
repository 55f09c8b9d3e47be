"""The compiler's thresholds set so low that small programs take the ways meant for large ones.

Thresholds only trade time for time, so no result may depend on them.
"""

import contextlib
from unittest import mock

from symgrad.lower.recompute import recomputed

TUNINGS = {
    "chunks": {
        "lower.phases._GRAIN": 20,
        "lower.phases._NOT_WORTH_THREADS": 0,
        "lower.phases._BLOCK_FOOTPRINT": 64,
        "lower.schedule._SMALL_CARRY": 1,
        "lower.schedule.recomputed": lambda flow, phases, _, *rest: recomputed(
            flow, phases, 0, *rest
        ),
        "lower.vectors._WORTH_REPACKING": 2,
        "lower.tiles._MINOR": 0,
    },
    "pieces": {
        "emit.llvm.pieces.LONGEST": 6,
        "emit.llvm.values.LONGEST": 6,
        "emit.llvm.pieces._PIECE": 4,
        "lower.products._SHORTEST_SIDE": 2,
        "rewrite.inline._LONGEST_CHOICE": 1,
        "derive.sweep._MOST_BANDS": 1,
    },
}


def tuning_for(seed):
    return [(), ("chunks",), (), ("chunks",), ("pieces",), ("chunks", "pieces")][seed % 6]


@contextlib.contextmanager
def tuned(names):
    with contextlib.ExitStack() as stack:
        for name in names:
            for target, value in TUNINGS.get(name, {}).items():
                stack.enter_context(mock.patch(f"symgrad.{target}", value))
        yield
