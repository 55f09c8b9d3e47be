"""A test that a library's function still gives the integers that a reading has gone by."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph.routine import Cotangents


@dataclass(frozen=True)
class Decision(g.Routine):
    """1 if the answer is the same, else 0."""

    #: A pickle of the function, its arguments by position or name, and its answer.
    call: bytes
    #: The position or name of each operand, and its dtype. A complex one has a last axis of 2.
    keys: tuple[tuple[int | str, str], ...]
    tags = ("decision",)

    def result_types(self, shapes: Sequence[g.Shape]) -> list[g.Type]:
        return [(g.INT, ())]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        function, given, answer = pickle.loads(self.call)
        found = np.zeros(batch, np.int64)
        for at in np.ndindex(batch):
            for (key, dtype), x in zip(self.keys, operands):
                own = x[at] @ [1, 1j] if "complex" in dtype else x[at]
                given[key] = np.array(own, dtype, order="C")[()]
            args = [x for key, x in given.items() if type(key) is int]
            try:
                now = function(*args, **{k: x for k, x in given.items() if type(k) is str})
            except Exception:  # The next reading meets it again.
                continue
            pairs = zip(now, answer) if type(answer) is tuple else [(now, answer)]
            found[at] = all(np.array_equal(*pair) for pair in pairs)
        return [found]

    def pullback(self, *_: Any) -> Cotangents:
        return [None] * len(self.keys)
