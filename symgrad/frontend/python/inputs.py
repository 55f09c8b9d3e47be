"""How numbers from outside become inputs of the graph, and what depends on them."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.array import Array
from symgrad.frontend.python.captured import Captured, is_numeric, is_small_integer
from symgrad.frontend.python.memory import Delta, Heap, certain, root_of
from symgrad.frontend.python.values import (
    MISSING,
    Scalar,
    Spot,
    complex_refusal,
    dtype_for,
    holds_complex,
    table_of,
    traits_of,
    untied,
)
from symgrad.functions.complex_numbers import ComplexNode, stacked
from symgrad.graph import Node, Op

_ON_INPUTS, _ON_ACTIVE = 1, 2


@dataclasses.dataclass
class Lessons:
    """What readings of one function have learned about it."""

    #: For each site that cannot be read in the best way: how many ways have failed, and why.
    failures: dict[Spot, tuple[int, str]] = dataclasses.field(default_factory=dict)
    #: The loops that may end by a symbolic value, and so are never written out by choice.
    rolled: set[Spot] = dataclasses.field(default_factory=set)
    #: The loops whose steps hold a solver, and so take too long to compile if they are written out.
    long: set[Spot] = dataclasses.field(default_factory=set)
    #: The sites from which on lists are held in arrays: of what kind, and for which loop.
    held: dict[Spot, tuple[Any, Spot]] = dataclasses.field(default_factory=dict)
    #: The paths of the captured numbers that have changed between calls.
    varying: set[str] = dataclasses.field(default_factory=set)
    #: For each of those that is an integer, the first values that it has had. And those whose
    #: values the code has needed.
    integers: dict[str, set[int]] = dataclasses.field(default_factory=dict)
    needed: set[str] = dataclasses.field(default_factory=set)
    has_effects: bool = False
    #: Whether the code has been seen to write outside itself, and the numbers that it found there.
    keeps_state: bool = False
    numbers: dict[str, Any] = dataclasses.field(default_factory=dict)
    #: Whether to assume that no side of a branch is taken that has an effect or no derivative.
    avoids_sides: bool = True
    #: For the path of each array from outside, the shapes that it has had. None once the code has
    #: needed the value of a size, which is then never a name.
    shapes: dict[str, set[tuple[int, ...]]] | None = dataclasses.field(default_factory=dict)


class InputReading(ABC):
    def __init__(self, lessons: Lessons, is_literal: bool, is_abstract: bool) -> None:
        #: Whether the reading is for no call, as in `sg.trace`. Then what is captured is copied in.
        self.is_abstract = is_abstract
        #: Whether every decision and error is this call's own, with nothing read on speculation.
        self.is_literal = is_literal
        # An integer that has had four values is an input, so that a fifth needs no reading.
        known = {} if is_literal or lessons.has_effects else lessons.integers
        counters = {path for path, seen in known.items() if len(seen) > 3} - lessons.needed
        self.lessons, self.heap = lessons, Heap()
        self.captured = Captured(lessons.varying, counters)
        #: The path of each such input.
        self.counters: dict[Node, str] = {}
        #: Each input, with its variable in `Captured.test`; and the values of this call.
        self.inputs: dict[Node, str] = {}
        self.values: dict[Node, Any] = {}
        #: The inputs whose numbers have been used up, and which the graph no longer follows.
        self.frozen: dict[Node, Any] = {}
        #: If the reading is for a point beside the call's, the steps to there: see `patched`.
        self.nudges: dict[Node, Any] = {}
        #: The inputs that are arguments, or that have been seen to change.
        self.changing_inputs: set[Node] = set()
        #: The inputs that are the parts of one complex value: by the real part, the other.
        self.pairs: dict[Node, Node] = {}
        self._labels: dict[int, str] = {}
        self._numbers: dict[str, Node] = {}
        self._proxies: dict[int, np.ndarray] = {}
        self._active: dict[Node, bool] = {}
        self._dependences: dict[Node, int] = {}
        #: The name of each length that is read as one.
        self.sizes: dict[int, Node] = {}
        #: What differs from step to step of a loop that is read once, with that loop.
        self.slots: dict[Node, Spot] = {}

    @abstractmethod
    def lowered(self, array: Array) -> Any: ...

    def shape_for(self, array: np.ndarray, path: str) -> tuple[Any, ...]:
        """A length that has had three values is a name, so that a fourth needs no compiling."""
        known = self.lessons.shapes
        if known is None or not path or self.is_literal or self.lessons.has_effects:
            return array.shape
        known.setdefault(path, set()).add(array.shape)
        shapes = [shape for shape in known[path] if len(shape) == array.ndim]
        return tuple(
            [
                self.sizes.setdefault(n, g.size("n" + "_" * len(self.sizes)))
                if n > 1 and array.flags.c_contiguous and len({own[k] for own in shapes}) > 2
                else n
                for k, n in enumerate(array.shape)
            ]
        )

    def input(
        self, value: Any, variable: str, name: str, path: str, is_active: bool = False
    ) -> Node:
        if holds_complex(value):
            real, imag = (
                self.input(*_part(value, variable, part), f"{name}_{part}", path, is_active)
                for part in ("real", "imag")
            )
            self.pairs[real] = imag
            return stacked(ComplexNode(real, imag))
        dtype = g.REAL if is_active else dtype_for(np.result_type(value))
        taken = {node.identity for node in self.inputs}
        name = next(
            n for k in range(len(taken) + 1) if (n := f"{name}_{k + 1}" if k else name) not in taken
        )
        shape = self.shape_for(value, path) if type(value) is np.ndarray else ()
        node = g.variable(name, dtype, shape)
        is_narrow = dtype == g.REAL and (
            np.result_type(value) != np.float64 or (type(value) is np.ndarray and not value.ndim)
        )
        wide = f"asarray({variable}, float)[()]"
        self.changing_inputs.update([node] * (is_active or path in self.lessons.varying))
        self.inputs[node] = wide if is_narrow else variable
        self.values[node], self._active[node] = np.array(value, g.NUMPY_DTYPES[dtype]), is_active
        if node in self.nudges:
            self.values[node] += self.nudges[node]
        return node

    def fetched(self, value: Any, variable: tuple[str, str], name: str) -> Any:
        """A value from outside. Numbers that are known to change are symbolic."""
        own, path = variable
        name = name if name.isidentifier() else "data"
        if isinstance(value, Array):
            return self.lowered(value)
        is_state = self.lessons.keeps_state and isinstance(value, float)
        if (
            is_state
            and len(seen := self.lessons.numbers) < 1000
            and seen.setdefault(path, value) != value
        ):
            self.lessons.varying.add(path)
        if is_small_integer(value) and path in self.lessons.varying:
            had = self.lessons.integers.setdefault(path, set())
            had.update([value] * (len(had) < 4))
        if self.captured.is_input(path, value):
            if own not in self._numbers:
                self._numbers[own] = self.input(value, own, name, path)
            if is_small_integer(value):
                self.counters[self._numbers[own]] = path
            return Scalar(self._numbers[own], type(value))
        if is_numeric(value):
            self._labels.setdefault(id(value), name)
            return self.proxy(value) if path in self.lessons.varying else value
        return value

    def proxy(self, array: np.ndarray) -> np.ndarray:
        """A symbolic array for one from outside, whose numbers are then an input."""
        variable, path = self.captured.names.get(id(array), ("", ""))
        if not variable or self.lessons.has_effects or self.is_abstract:  # It may be written to.
            return array
        if id(array) not in self._proxies:
            # If the code has had the array itself, it may have asked for its shape.
            path = path if path in self.lessons.varying else ""
            node = self.input(array, variable, self._labels.get(id(array), "data"), path)
            self._proxies[id(array)] = self.heap.array(node, array.dtype, like=array)
            if any(named := [n.op is not Op.CONST for n in node.shape[: array.ndim]]):
                self.captured.loosen(array, named)
        return self._proxies[id(array)]

    def as_proxy(self, copy: np.ndarray) -> np.ndarray:
        """To write to it is to change something outside."""
        return self._proxies.setdefault(id(copy), copy)

    def contents(self, array: np.ndarray, delta: Delta | None = None) -> Node:
        """The node of a real array, symbolic or not."""
        if array.dtype.kind == "c":
            raise complex_refusal()
        traits_of(array).tie()
        return self.untied_contents(array, delta)

    def node(self, value: Any) -> Node:
        """Of any number or array."""
        traits_of(value).tie()
        return self.untied_contents(value) if isinstance(value, np.ndarray) else untied(value)

    def untied_contents(self, array: np.ndarray, delta: Delta | None = None) -> Node:
        if not is_numeric(array):
            raise TypeError(f"{type(array).__name__} of {array.dtype} is no array of real numbers.")
        array = self.proxy(array)
        stored = certain(self.heap.stored(root_of(array), delta))
        return table_of(array) if stored is MISSING else self.heap.read(array, stored)

    def is_active(self, node: Node) -> bool:
        """Whether it changes smoothly with what the derivative is by."""
        known = self._active
        for part in g.walk([node], done=known):
            is_smooth = part.dtype in (g.REAL, g.TUPLE) and part.op is not Op.STOP
            is_free = part in self.slots or (part.op is Op.INPUT and self.is_abstract)
            known[part] = is_smooth and (is_free or any(known[a] for a in part.args))
        return known[node]

    def moves(self, node: Node) -> bool:
        """Whether it depends on what the derivative is by, if only in steps."""
        return self._dependence(node) == _ON_ACTIVE

    def has_inputs(self, node: Node) -> bool:
        return self._dependence(node) >= _ON_INPUTS

    def _dependence(self, node: Node) -> int:
        """It is remembered, since a loop that is followed step by step asks at each."""
        known = self._dependences
        for part in g.walk([node], done=known):
            own = (_ON_ACTIVE if self._active[part] else _ON_INPUTS) if part in self.inputs else 0
            known[part] = max([own, *[known[arg] for arg in part.args]])
        return known[node]

    def make_active(self, node: Node) -> None:
        self._active[node] = True

    def has_slots(self, node: Node) -> bool:
        return bool(self.slots) and any(
            part in self.slots for part in g.walk([node], done=self.values)
        )

    def is_proxy(self, root: np.ndarray) -> bool:
        return any(root is proxy for proxy in self._proxies.values())


def _part(value: Any, variable: str, part: str) -> tuple[Any, str]:
    """A part of a complex input, which is contiguous if the whole is, and the text for it."""
    own = getattr(value, part)
    if not np.ndim(value):
        return own, f"{variable}.{part}"
    return own.copy() if value.flags.c_contiguous else own, f"{variable}.{part}.copy()"
