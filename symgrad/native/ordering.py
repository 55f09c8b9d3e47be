"""The order of a loop's instructions, in which independent chains take turns.

A formula is written out depth first, so each instruction waits for the one before it, and the
processor does not look far enough ahead to find the next chain. This is list scheduling. Of the
instructions whose operands are ready it takes the earliest, which keeps few values live.
"""

from __future__ import annotations

import heapq
import itertools
import re
from collections.abc import Sequence

#: A comment that tells `jit` to keep the order.
MARK = "; ordered"
_NAME = re.compile(r"%v\d+")
#: An instruction that may move past any other of its kind: it writes no memory.
_MOVABLE = re.compile(r"%v\d+ = (call [^@]*@llvm\.|(?!call|cmpxchg|.*(atomic|volatile)))")
#: In cycles. The rest take one.
_LATENCIES = {"fadd": 3, "fsub": 3, "fmul": 3, "fcmp": 2, "call": 4, "load": 4, "fdiv": 13}
_LATENCIES |= {"bitcast": 0}
_ROOT = 20


def interleaved(lines: Sequence[str], cycles: float) -> list[str]:
    """The same work, on a processor that starts one of these instructions every so many cycles."""
    result = [MARK]
    for is_movable, run in itertools.groupby(lines, lambda line: bool(_MOVABLE.match(line))):
        own = list(run)
        result += _scheduled(own, cycles) if is_movable else own
    return result


def _scheduled(lines: list[str], cycles: float) -> list[str]:
    places: dict[str, int] = {}
    users: list[list[int]] = [[] for _ in lines]
    missing, latencies = [], []
    for k, line in enumerate(lines):
        name, *names = _NAME.findall(line)
        operands = {places[n] for n in names if n in places}
        for operand in operands:
            users[operand].append(k)
        places[name] = k
        missing.append(len(operands))
        latencies.append(_ROOT if "@llvm.sqrt" in line else _LATENCIES.get(line.split()[2], 1))
    ready = [k for k, count in enumerate(missing) if not count]
    waiting: list[tuple[float, int]] = []
    earliest, now, order = [0.0] * len(lines), 0.0, []
    while ready or waiting:
        while waiting and (waiting[0][0] <= now or not ready):
            time, k = heapq.heappop(waiting)
            now = max(now, time)
            heapq.heappush(ready, k)
        order.append(k := heapq.heappop(ready))
        for user in users[k]:
            earliest[user] = max(earliest[user], now + latencies[k])
            missing[user] -= 1
            if not missing[user]:
                heapq.heappush(waiting, (earliest[user], user))
        now += cycles if latencies[k] else 0
    return [lines[k] for k in order]
