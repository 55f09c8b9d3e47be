"""What substitutes do with a library's options and rare cases. This code is read too."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python import decisions, native
from symgrad.frontend.python.foreign import any_active
from symgrad.frontend.python.values import node_of
from symgrad.frontend.solvers import roots
from symgrad.rewrite.simplify import simplify


class _UnusualError(Exception):
    pass


def is_unusual(condition: Any) -> bool:
    """The condition. A kernel assumes that it is false, so what follows may have effects."""
    try:
        if condition:
            raise _UnusualError
    except _UnusualError:
        return True
    return False


class _AskingTheReader:
    def __init__(self, answer: Any) -> None:
        self.answer = answer

    def __call__(self, *args: Any) -> Any:
        raise TypeError("Only code that is being read can call this.")

    def _in_reading(self, r: Any, args: Any, _: Any) -> Any:
        return self.answer(r, *args)


#: Whether a call can be read again with its numbers, and so can have an effect here.
can_warn = _AskingTheReader(lambda r: not (r.is_abstract or r.is_in_step))
#: The options with this call's numbers, which the kernel then assumes.
settled = _AskingTheReader(lambda r, value: native.concrete(r, value, "an option of a solver"))
#: The integers that a function gives on this call's numbers. The function is not read.
decided = _AskingTheReader(decisions.decided)
#: Whether a derivative may go through a value.
has_slope = _AskingTheReader(lambda r, value: any_active(r, value))
#: Where this call gets there. The cause has the way out after a semicolon.
refuse = _AskingTheReader(lambda r, cause: r.refuse(cause))


@_AskingTheReader
def leading_zeros(r: Any, p: Any, tolerance: Any = 0.0) -> int:
    """How many there are along the last axis, for code that drops them."""
    for k in range(count := native.concrete(r, r.attribute(p, "shape")[-1], "a polynomial")):
        node = node_of(r.call(np.sum, r.call(np.abs, r.subscript(p, (..., k)))))
        if g.is_value(simplify([node])[0], 0):
            continue
        is_zero = node <= node_of(tolerance)
        if (r.is_literal or is_zero is g.TRUE) and r.value(is_zero):
            if r.is_active(node):
                r.refuse("a coefficient is dropped for being 0, with its slope; start beside 0")
            r.assume(is_zero)
            continue
        r.assume(~is_zero)
        return k
    return count


def refuse_given(function: str, **arguments: Any) -> None:
    names = [name for name, value in arguments.items() if value is not None and value is not False]
    if names:
        roots.refuse(function, *names)


def with_args(function: Any, args: Any) -> Any:
    given = args if isinstance(args, tuple) else (args,)
    return (lambda x: function(x, *given)) if callable(function) else function
