"""What substitutes do with a library's options and rare cases. This code is read too."""

from __future__ import annotations

from typing import Any

from symgrad.frontend.python import native
from symgrad.frontend.solvers import roots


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


def refuse_given(function: str, **arguments: Any) -> None:
    names = [name for name, value in arguments.items() if value is not None and value is not False]
    if names:
        roots.refuse(function, *names)


def with_args(function: Any, args: Any) -> Any:
    given = args if isinstance(args, tuple) else (args,)
    return (lambda x: function(x, *given)) if callable(function) else function
