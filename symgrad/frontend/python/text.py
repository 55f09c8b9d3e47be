"""Text has no derivative. A real number that is read back from it must not reach the result.

`Reading.texts` has all that was made from the text of an active value: strings, matches, files,
exceptions. The numbers that come out of those have a mark, which the driver looks for.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python.captured import is_numeric, is_pandas
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import Scalar
from symgrad.functions import make

_CAUSE = (
    "a number comes back from text or an exception, which has lost its derivative; use the value "
    "itself, round(x, n), or sg.stop_gradient(x) where it goes in"
)


def is_in(r: Reading, value: Any) -> bool:
    """Whether the value is or holds such a thing, or is a method of one."""
    if not r.texts or id(value) in r.texts:
        return bool(r.texts)
    if type(value) in (list, tuple, dict):
        return any(is_in(r, x) for x in (value.values() if type(value) is dict else value))
    return callable(value) and id(getattr(value, "__self__", None)) in r.texts


def marked(r: Reading, value: Any) -> Any:
    """What has been made from such a thing."""
    if isinstance(value, float | np.inexact | complex) or (
        is_numeric(value) and value.dtype.kind in "fc"
    ):
        mark = g.reduce_all("sum", make("unknown", g.element(next(filter(r.is_active, r.inputs)))))
        r.parsed[mark] = r.site, r.callers.copy()
        return r.call(operator.add, value, Scalar(mark, float))
    if type(value) in (list, tuple):
        return type(value)([marked(r, x) for x in value])
    if type(value) is dict:
        return {key: marked(r, x) for key, x in value.items()}
    if is_pandas(value):
        r.refuse(_CAUSE)
    # Python shares these objects among all who use them.
    is_shared = isinstance(value, int | None) or callable(value)
    if not (is_shared or (isinstance(value, str) and len(value) < 2 and not value.isdigit())):
        r.texts[id(value)] = value
    return value


def refuse_parsed(r: Reading, outputs: list[g.Node]) -> None:
    for node in g.walk(outputs, r.is_active) if r.parsed else ():
        if node in r.parsed:
            r.site, r.callers = r.parsed[node]
            r.refuse(_CAUSE)
