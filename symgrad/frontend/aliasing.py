"""Refusing code that counts on `a += b` to change the other names and views of `a`.

Here it makes a new array. So in a trace, whatever shares memory with the old one in NumPy may not
be read again. NumPy itself says what is shared: the same views are taken of an array of flags, at
sample sizes. That waits for an update, and most arrays never have one.
"""

from __future__ import annotations

import contextlib
import math
import operator
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.graph import Node, Shape
from symgrad.graph.shapes import parse_size

_VIEWS = (
    "transpose matrix_transpose swapaxes moveaxis reshape ravel squeeze expand_dims atleast_1d "
    "atleast_2d atleast_3d broadcast_to flip flipud fliplr rot90 diag diagonal real split "
    "array_split hsplit vsplit dsplit unstack"
)
#: The functions that may give a view of their first argument.
VIEWS = {operator.getitem, *(vars(np)[name] for name in _VIEWS.split() if name in vars(np))}
#: Those that need only its shape and dtype.
LIKES = {np.zeros_like, np.ones_like, np.empty_like, np.full_like}

#: A named length is the first of these that fits: long, so that a[:k] and a[-k:] stay apart.
_LENGTHS, _OTHER_SIZES = (960, 96, 12, 4), 2
_MOST_FLAGS = 2**25


class _Thread(threading.local):
    #: Stands for the outermost trace. An array outlives it, and what happened to it does not.
    trace: object = None


current = _Thread()


@contextlib.contextmanager
def watching() -> Iterator[None]:
    """The block in which the user's code runs."""
    outer = current.trace
    try:
        current.trace = outer or object()
        yield
    finally:
        current.trace = outer


class Memory:
    """Where one Array would lie in NumPy, and which entries there have been updated."""

    __slots__ = ("flags", "is_updated", "log", "shape", "sizes", "source", "trace")

    def __init__(self, shape: Shape, source: tuple[Memory, Recipe] | None = None) -> None:
        self.shape, self.source, self.trace = shape, source, current.trace
        #: Where the updates were, for all that may share this memory.
        self.log: list[str] = source[0].log if source else []
        self.is_updated = False
        #: Both are None until they are needed. The flags stay so if there would be too many.
        self.sizes: dict[str, int] | None = None
        self.flags: np.ndarray | None = None

    def update(self, where: str) -> None:
        self.log.append(where)
        self.is_updated = True
        if self.source or self.sizes is not None:
            flags = self._found()
            if flags is not None and flags.flags.writeable:
                flags[...] = True

    def check(self) -> None:
        """Raises if NumPy's values would no longer be the Array's."""
        if self.log and self.trace is current.trace:
            flags = None if self.is_updated else self._found()
            if self.is_updated or (flags is not None and flags.any()):
                raise self._outdated()

    def check_taking(self, recipe: Recipe) -> None:
        """Raises if that copies updated entries. A view is checked when it is read."""
        flags = self._found()
        taken = self._taken(recipe)
        if taken is None:
            # Which entries it takes is unknown, so only if all are updated is it surely wrong.
            if self.is_updated or (flags is not None and flags.size and flags.all()):
                raise self._outdated()
        elif not np.may_share_memory(taken, flags) and taken.any():
            raise self._outdated()

    def _found(self) -> np.ndarray | None:
        waiting = [self]
        while waiting[-1].source:
            waiting.append(waiting[-1].source[0])
        for memory in reversed(waiting):
            if memory.sizes is None:
                memory._find()
        return self.flags

    def _find(self) -> None:
        if self.source:
            (base, recipe), self.source = self.source, None
            taken = base._taken(recipe)
            if taken is not None and np.may_share_memory(taken, base.flags):
                self.sizes, self.flags = base.sizes, taken
                return
        names = [size.size_name for size in g.sizes_in(self.shape)]
        for length in _LENGTHS:
            self.sizes = dict.fromkeys(names, length)
            shape = [max(_number(n, self.sizes), 0) for n in self.shape]
            if math.prod(shape) <= (_MOST_FLAGS // 16 if length > 12 else _MOST_FLAGS):
                self.flags = np.full(shape, self.is_updated)
                return

    def _taken(self, recipe: Recipe) -> np.ndarray | None:
        """NumPy's result on the flags. None if that depends on data, or fails at these sizes."""
        if self.flags is None:
            return None
        try:
            return recipe(self.flags, self.sizes or {})
        except (ValueError, TypeError, IndexError, ArithmeticError):
            return None

    def _outdated(self) -> UnsupportedError:
        return UnsupportedError(
            f"An array was updated in place ({self.log[-1]}), and is now read through another name "
            "or a view. NumPy would show the update there, but on symbolic arrays `a += b` makes "
            "a new array. Write `a = a + b` and use or return that `a`; for a part of an array, "
            "write `y = y.at[index].add(b)`."
        )


Recipe = Callable[[np.ndarray, Mapping[str, int]], np.ndarray]


def recipe(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], part: Any) -> Recipe:
    """How to take the same from the flags. `part` says which of several results, if any."""

    def take(flags: np.ndarray, sizes: Mapping[str, int]) -> np.ndarray:
        options = {key: _sampled(value, sizes) for key, value in kwargs.items()}
        taken = function(flags, *_sampled(args, sizes), **options)
        return np.asarray(taken if part is None else taken[part])

    return take


def _sampled(value: Any, sizes: Mapping[str, int]) -> Any:
    if isinstance(value, slice):
        return slice(*_sampled((value.start, value.stop, value.step), sizes))
    if type(value) in (tuple, list):
        return type(value)([_sampled(item, sizes) for item in value])
    is_symbolic = hasattr(value, "_node") or hasattr(value, "free_symbols")
    return _number(parse_size(value, signed=True), sizes) if is_symbolic else value


def _number(size: Node, sizes: Mapping[str, int]) -> int:
    values = {n: g.integer(sizes.get(n.size_name, _OTHER_SIZES)) for n in g.sizes_in([size])}
    return int(g.replace([size], values)[0].literal)
