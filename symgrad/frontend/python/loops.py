"""`for` and `while`: read once where that can be done, and else step by step."""

from __future__ import annotations

import collections
import functools
import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python import branches, false_slopes, indexing, integers, lists, native
from symgrad.frontend.python.captured import in_class, is_library, is_numeric, is_pandas
from symgrad.frontend.python.endless import CycleFinder
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.rolling import Rolled
from symgrad.frontend.python.values import (
    Jump,
    Restart,
    Rows,
    Scalar,
    Some,
    Spot,
    Tagged,
    as_number,
    node_of,
    scalar,
    traits_of,
)
from symgrad.graph import Node, Op
from symgrad.graph.shapes import as_size

#: A loop is written out if that makes no more copies of a step than this, with those around it.
_MOST_COPIES = 12
#: More are made of a short one that has no loop in it.
_SHORT, _MOST_INNERMOST = 8, 64
#: After one failure its first step is read apart, and after two every step is.
_PEELED, _WRITTEN_OUT = 1, 2


class Counted(native.Interpreted):
    """Items by number. The count may be symbolic, and so may the number, if `is_uniform`."""

    def __init__(
        self, r: Reading, count: Any, item: Callable[[Any], Any], is_uniform: bool = True
    ) -> None:
        self.r, self.count, self.item, self.is_uniform = r, count, item, is_uniform
        #: If the count is symbolic, the ends of a range that is as long, with bounds on them.
        self.ends: tuple[Node, Node] | None = None
        #: How many items `next` has taken, if it is an iterator.
        self.taken = 0
        self.is_iterator = False

    def __iter__(self) -> Iterator[Any]:
        count = native.concrete(self.r, self.count, "the length of a loop")
        for k in range(self.taken, count):
            self.use_up(k + 1)
            yield self.item(k)

    def use_up(self, count: Any) -> None:
        if self.is_iterator:
            self.r.consuming(self)
            self.taken = count


def counted(r: Reading, items: Any) -> Counted | None:
    if isinstance(items, Counted):
        return items if type(items.taken) is int and not items.taken else None
    if isinstance(items, range):
        return Counted(r, len(items), lambda k: scalar(items.start + node_of(k) * items.step, int))
    if isinstance(items, np.flatiter) and not items.index:
        items = r.call(np.ravel, items.base)
    elif type(items) is Tagged:
        items = indexing.unmasked(r, items) if items.index is None else items.values
    elif is_pandas(items) and items.ndim == 1 and not native.holds_codes(r, items):
        items = native.run(r, list, items)
    if isinstance(items, np.ndarray) and is_numeric(items) and items.ndim:
        array = items
        traits_of(array).tie("a loop")
        return Counted(r, as_number(array.shape[0]), lambda k: r.subscript(array, k))
    if type(items) is str and 0 < len(set(items)) < len(items):
        return Counted(r, len(items), functools.partial(r.subscript, items))
    if type(items) not in (list, tuple):
        return None
    r.captured.outline(items)
    site, has_absent = r.site, Some in map(type, items)
    is_uniform = lists.by_position(r, items, site) is not None
    present = functools.cache(lambda: native.expanded(r, items))

    def item(k: Any) -> Any:
        is_rows = len(items) == 1 and type(items[0]) is Rows
        if (type(k) is Scalar or is_rows) and (lookup := lists.by_position(r, items, site)):
            return lookup(node_of(k))
        return lists.item(r, present() if has_absent else items, k, site)

    count = native.length(r, items if is_uniform else present())
    own = Counted(r, count, item, is_uniform)
    own.ends = (g.integer(0), count.node) if has_absent and type(count) is Scalar else None
    return own


def iterate(r: Reading, items: Any) -> Iterator[Any]:
    """The items one by one."""
    if type(items) is list:
        return _live(r, items)
    if own := counted(r, items):
        return iter(own)
    if native.holds_codes(r, items):
        return iterate(r, r.call(r.attribute(items, "__iter__")))
    if isinstance(items, native.Interpreted):
        return iter(items)  # type: ignore[call-overload]
    start = in_class(type(items), "__iter__")
    is_read = isinstance(start, types.FunctionType) and not hasattr(type(items), "__next__")
    if is_read and native.has_symbols(r, items):
        return iterate(r, r.call(start, items))
    if isinstance(items, dict):
        r.captured.outline(items)
        there = [(key, native.has_key(r, items, key)) for key in items]
        return iter([key for key, own in there if own is g.TRUE or branches.decide(r, own)])
    if not is_library(items) and not isinstance(items, tuple | type):
        if hasattr(type(items), "__next__"):
            return _stepped(r, lambda: r.call(r.attribute(items, "__next__")))
        return iterate(r, r.call(r.attribute(items, "__iter__")))
    if not hasattr(items, "__next__"):
        r.captured.freeze(items)
        is_open = isinstance(items, tuple | collections.deque | np.ndarray)
        return iter(items if is_open else native.concrete(r, items, "a loop"))
    return _stepped(r, lambda: r.call(next, items))


def _live(r: Reading, items: list[Any]) -> Iterator[Any]:
    r.captured.outline(items)
    k, site = 0, r.site
    while True:
        is_one = len(items) == 1 and type(items[0]) is Rows and items[0].is_held
        own = items if is_one else native.expanded(r, items)
        if k >= (native.concrete(r, items[0].count, "a list") if is_one else len(own)):
            return
        yield lists.item(r, own, k, site)
        k += 1


def _stepped(r: Reading, take: Callable[[], Any]) -> Iterator[Any]:
    while True:
        try:
            yield take()
        except StopIteration:
            return


class PythonLoop:
    """`body()` runs up to a jump. The frame's `flags` say whether the function returns."""

    def __init__(
        self,
        r: Reading,
        site: Spot,
        flags: dict[str, Any],
        body: Callable[[], None],
        cycles: CycleFinder | None = None,
    ) -> None:
        self.r, self.site, self.flags, self.body, self.cycles = r, site, flags, body, cycles
        self.own: dict[str, Any] = r.heap.born({"broke": False})

    def _ended(self) -> Node:
        return node_of(self.own["broke"]) | node_of(self.flags["returned"])

    def _step(self, before: Callable[[], Any] = lambda: None) -> None:
        self.r.count_step(self.site)
        before()
        self.r.loops.append(self.own)
        try:
            branches.to_boundary(self.r, self.body)
        finally:
            self.r.loops.pop()

    def _goes_on(self, condition: Node, steps: int) -> bool:
        """For a loop that is read step by step."""
        if condition.op is Op.CONST:
            return bool(condition.value)
        r = self.r
        if r.failures(self.site) < _WRITTEN_OUT:
            # Only as a loop has it the derivatives of its limit.
            if self.site in r.lessons.rolled:
                raise Restart("when it ends depends on a value", self.site)
            r.lessons.rolled.add(self.site)
            raise Restart("")
        r.site = self.site
        if not branches.decide(r, condition):
            false_slopes.refuse_early_end(r, condition, steps)
            return False
        # Else each later test would hold all the earlier ones.
        r.put(self.own, "broke", False)
        r.put(self.flags, "returned", False)
        r.explain_failure(self.site)
        return True

    def finish(self, otherwise: Callable[[], Any] | None) -> None:
        """The jump of a `return` in it, or its `else`."""

        def leave() -> None:
            raise Jump

        r, site = self.r, self.site._replace(kind="end")
        branches.branch(r, site, node_of(self.flags["returned"]), leave, lambda: None)
        if otherwise:
            branches.branch(
                r, site._replace(kind="else"), node_of(self.own["broke"]), lambda: None, otherwise
            )

    def over(
        self,
        items: Any,
        bind: Callable[[Any], None],
        is_innermost: bool = False,
        may_leave: bool = True,
    ) -> None:
        r, failures = self.r, self.r.failures(self.site)
        own = counted(r, items) if failures < _WRITTEN_OUT else None
        count = own.count if own and type(own.count) is int else np.inf
        most = _MOST_INNERMOST if is_innermost and count <= _SHORT else _MOST_COPIES
        is_short = count * r.copies <= most and self.site not in r.lessons.long
        if (
            own
            and own.is_uniform
            and (not is_short or self.site in r.lessons.rolled)
            and self._rolled(own, bind, items)
        ):
            return
        if own and not own.is_uniform and self.site in r.lessons.rolled:
            raise Restart("its items are not all of one kind", self.site)
        if type(items) is range and not (may_leave or r.handlers):
            r.count_step(self.site, len(items))
        copies, solves, operations = r.copies, r.solves, r.operations
        r.copies *= max(own.count, 1) if own and type(own.count) is int else 1
        try:
            for k, item in enumerate(iterate(r, items)):
                self._step(lambda item=item: bind(item))  # type: ignore[misc]
                if is_short and r.solves > solves and own and own.is_uniform and own.count > 2:
                    r.lessons.long.add(self.site)
                    raise Restart("")
                if not self._goes_on(~self._ended(), k):
                    break
                if self.cycles and type(items) is itertools.count:
                    self.cycles.after(k)
        finally:
            r.copies = copies
            if r.operations > operations:  # One on plain numbers leaves nothing to compile.
                r.explain_failure(self.site)

    def _rolled(self, items: Counted, bind: Callable[[Any], None], original: Any) -> bool:
        r, skipped = self.r, 0
        [count] = r.windows.padded([node_of(items.count)])
        ends = items.ends and r.windows.padded(items.ends)
        if g.fixed(count) == 0:
            return True
        mark = len(r.heap.journal)
        if r.failures(self.site) == _PEELED:
            if g.fixed(count) is None:
                raise Restart("its first step differs from the others", self.site)
            with r.guessing(self.site):
                self._step(lambda: bind(items.item(0)))
            skipped = 1
        low = integers.bounds(r, ends[0])[0] if ends else -np.inf
        most = integers.bounds(r, ends[1])[1] if ends else np.inf
        stop = ends[1] if ends else count
        high = stop if stop.plain else g.integer(int(most)) if np.isfinite(most) else None
        is_masked = np.isfinite(low) and high is not None and not count.plain
        is_masked &= self.site not in r.lessons.rolled
        size = as_size(count - skipped) if r.is_abstract or count.plain else None
        fixed = g.pos(high - int(low)) if is_masked and high else size
        # A band is gone over from its own start.
        widest = integers.bounds(r, count)[1]
        is_band = is_masked and 2 * widest < (g.fixed(fixed or count) or 0)
        fixed = g.integer(int(widest)) if is_band else fixed
        is_counted = (
            fixed is not None and self.site not in r.lessons.rolled and self._ended() is g.FALSE
        )

        def step(counter: Node) -> Node | None:
            if is_masked and ends:
                # Over all that it can be, so that its steps may run side by side.
                i, (start, stop) = counter + (ends[0] if is_band else int(low)), ends
                run = lambda: self._step(lambda: bind(items.item(scalar(i - start, int))))
                branches.to_boundary(
                    r,
                    lambda: branches.branch(
                        r,
                        self.site._replace(kind="range"),
                        (i >= start) & (i < stop),
                        run,
                        lambda: None,
                    ),
                )
            else:
                self._step(lambda: bind(items.item(scalar(counter + skipped, int))))
            if not is_counted:
                return (counter + skipped + 1 < count) & ~self._ended()
            if self._ended() is not g.FALSE:
                r.lessons.rolled.add(self.site)
                raise Restart("")
            return None

        length = lambda: node_of(native.length(r, original)) if type(original) is list else None
        before = length()
        if fixed is not g.integer(0) and not Rolled(r, self.site, step, fixed).run(
            (count > skipped) & ~self._ended()
        ):
            r.heap.undo(mark)
            return False
        if length() is not before:
            raise Restart("it changes the list that it goes over", self.site)
        items.use_up(items.count)
        return True

    def while_true(self, test: Callable[[], bool | Node]) -> None:
        r = self.r

        def condition() -> Node:
            found = branches.branch(
                r,
                self.site._replace(kind="test"),
                self._ended(),
                lambda: False,
                lambda: scalar(g.constant(test()), bool),
            )
            return node_of(found)

        def step(_: Node) -> Node:
            self._step()
            return condition()

        steps, may_roll = 0, r.failures(self.site) < _WRITTEN_OUT
        while (go_on := condition()) is not g.FALSE:
            if may_roll and steps >= r.failures(self.site):
                if Rolled(r, self.site, step, None).run(go_on):
                    return
                may_roll = False
            if not self._goes_on(go_on, steps):
                return
            if self.cycles:
                self.cycles.after(steps)
            self._step()
            steps += 1
