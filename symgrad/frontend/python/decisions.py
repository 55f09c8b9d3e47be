"""Compiled code that only decides, such as a search for peaks or for an active set.

It runs on this call's numbers, and the reading goes on with its integers. The kernel runs it
again, and holds for as long as they are the same.
"""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python import native
from symgrad.frontend.python.reading import Reading
from symgrad.routines.decision import Decision


def is_discrete(result: Any) -> bool:
    parts = result if type(result) is tuple and result else [result]
    return all(isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "iub" for x in parts)


def decided(r: Reading, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The function must pickle, and its result must not change with small steps."""
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    moving = {k: r.call(np.asarray, x) for k, x in given.items() if native.has_symbols(r, x)}
    nodes = [r.node(x) for x in moving.values()]
    for node in nodes:
        r.value(node, "a search")
    given |= {k: native.concrete(r, x, "", is_shown=True)[()] for k, x in moving.items()}
    with r.own_errors():
        named = {key: given[key] for key in kwargs}
        answer = native.run(r, function, *[given[k] for k in range(len(args))], **named)
    if nodes:
        call = pickle.dumps((function, given | dict.fromkeys(moving), answer))
        routine = Decision(call, tuple([(key, x.dtype.name) for key, x in moving.items()]))
        r.assume(g.equal(g.call(routine, nodes)[0], 1))
        r.is_specific = True
        r.note("SciPy makes a choice, so it is read again whenever that changes", True)
    return answer
