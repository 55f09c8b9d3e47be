"""A loop that is followed step by step, and comes back to a state that it has had, never ends."""

from __future__ import annotations

import ast
import collections
import functools
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python.captured import is_numeric
from symgrad.frontend.python.memory import root_of
from symgrad.frontend.python.reading import Reading, is_dear
from symgrad.frontend.python.values import NUMBERS, Scalar, Spot
from symgrad.graph import Node, Op

#: The state is looked at once in this many steps, if it has no more objects and array entries.
_STRIDE, _MOST_OBJECTS, _MOST_ENTRIES = 60, 200, 100_000
_OPEN_OR_OPAQUE = (Op.INPUT, Op.SIZE, Op.SCAN, Op.CALL)


class _HiddenStateError(Exception):
    pass


class CycleFinder:
    """Brent's method. `scopes` are the variables of the loop's frame and of those around it."""

    def __init__(
        self, r: Reading, site: Spot, loop: ast.For | ast.While, scopes: list[dict[str, Any]]
    ) -> None:
        self.r, self.site, self.loop, self.scopes = r, site, loop, scopes
        self.kept: list[Any] | None = None

    def after(self, steps: int) -> None:
        r, (count, rest) = self.r, divmod(steps, _STRIDE)
        # What is outside may change only by an effect.
        if rest or not count or r.lessons.has_effects or not r.can_repeat:
            return
        try:
            state = self._state()
        except _HiddenStateError:
            return
        if state == self.kept:
            r.site = self.site
            r.give_up(
                f"At {r.place}: this loop never ends, since its variables come back to values "
                "that they have had. Check its condition, or limit the number of its steps."
            )
        if count.bit_count() == 1 or self.kept is None:
            self.kept = state

    def _state(self) -> list[Any]:
        used, tallied = _names(self.loop)
        if "super" in used:  # It uses `self` without naming it.
            raise _HiddenStateError
        things: list[Any] = [
            (name, value)
            for scope in self.scopes
            for name, value in scope.items()
            if name in used or (name in tallied and (self.r.handlers or not _is_tally(value)))
        ]
        state: list[Any] = []
        seen: dict[int, int] = {}
        for thing in things:
            if len(things) > _MOST_OBJECTS:
                raise _HiddenStateError
            if isinstance(thing, list | dict | np.ndarray) and id(thing) in seen:
                state.append(seen[id(thing)])
                continue
            seen[id(thing)] = len(state)
            own, parts = self._described(thing)
            state.append((type(thing), own))
            things += parts
        return state

    def _described(self, thing: Any) -> tuple[Any, Any]:
        """What can be compared, and the objects that it holds."""
        r, kind = self.r, type(thing)
        if kind in (int, str, range) or thing is None:
            return thing, ()
        if isinstance(thing, NUMBERS):
            return np.asarray(thing).tobytes(), ()
        if kind is Scalar:
            return (thing.kind, self._numbers(thing.untied)), ()
        if isinstance(thing, types.ModuleType | np.ufunc) or thing in r.captured:
            return r.heap.keep(thing), ()
        if kind in (tuple, list, collections.deque):
            return len(thing), thing
        if kind is dict:
            return len(thing), thing.items()
        if kind is np.ndarray and is_numeric(thing) and id(thing) not in r.heap.offsets:
            root = root_of(thing)
            if type(root) is np.ndarray and root.size <= _MOST_ENTRIES:
                stored = r.heap.stored(root)
                place = (
                    thing.dtype,
                    thing.shape,
                    thing.strides,
                    thing.ctypes.data - root.ctypes.data,
                )
                if not r.heap.is_symbolic(root):
                    return (place, root.tobytes()), ()
                if type(stored) is Node:
                    return (place, self._numbers(stored)), ()
        raise _HiddenStateError

    def _numbers(self, node: Node) -> Any:
        """Those of this call, if they are cheap. Else the node stands for them."""
        order = g.walk([node], done=self.r.values)
        if is_dear(order) or any(x.op in _OPEN_OR_OPAQUE or x in self.r.slots for x in order):
            return self.r.heap.keep(node)
        return np.asarray(self.r.value(node)).tobytes()


def _is_tally(value: Any) -> bool:
    return type(value) in (int, float, list, dict, Scalar)


@functools.lru_cache(4096)
def _names(loop: ast.For | ast.While) -> tuple[set[str], set[str]]:
    """Those that the steps use; and those that only feed themselves, as a count or a log does."""
    nodes = list(ast.walk(loop))
    tallies = {name for node in nodes for name in _self_uses(node)}
    loads = {x for x in nodes if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Store)}
    # An error in a tally may be caught, and end the loop.
    has_handler = any(isinstance(node, ast.Try | ast.With) for node in nodes)
    used = loads | tallies if has_handler else loads - tallies
    return {name.id for name in used}, {name.id for name in tallies}


def _self_uses(statement: ast.AST) -> Iterator[ast.Name]:
    """The `v` of `v += ...`, `v.append(...)`, `v[len(v)] = ...` and `v = v + 1`."""
    match statement:
        case ast.AugAssign(ast.Name() as name):
            yield name
        case ast.Expr(ast.Call(ast.Attribute(ast.Name() as name, "append"))):
            yield name
        case ast.Assign([ast.Name(own)], ast.BinOp(ast.Name() as name)) if name.id == own:
            yield name
        case ast.Assign(targets):
            for target in targets:
                match target:
                    case ast.Subscript(ast.Name() as name, key):
                        yield name
                        for node in ast.walk(key):
                            match node:
                                case ast.Call(ast.Name("len"), [ast.Name(name.id) as counted]):
                                    yield counted
