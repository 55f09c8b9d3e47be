"""`for` and `while`: read once where that can be done, and else step by step."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python import branches, false_slopes, indexing, integers, native
from symgrad.frontend.python.captured import is_library, is_numeric, is_pandas
from symgrad.frontend.python.endless import CycleFinder
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.records import taken_apart
from symgrad.frontend.python.rolling import Rolled
from symgrad.frontend.python.values import (
    NUMBERS,
    Jump,
    Restart,
    Rows,
    Scalar,
    Spot,
    Tagged,
    Unknown,
    as_number,
    entry,
    node_of,
    scalar,
    table_of,
    traits_of,
    untied,
    widened,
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
        #: For a range with symbolic ends, in steps of 1: those.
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
    if type(items) not in (list, tuple):
        return None
    r.captured.outline(items)
    if len(items) == 1 and type(rows := items[0]) is Rows:
        return Counted(r, rows.count, lambda k: native.row(r, rows, node_of(k)))
    own = native.expanded(r, items) if isinstance(items, list) else items
    table = _table(r, own) if len(own) > 1 else None

    def item(k: Any) -> Any:
        if type(k) is not Scalar or not table:
            return r.subscript(own, k)
        r.captured.freeze(own)
        return table(k.node)

    return Counted(r, len(own), item, bool(table))


def _table(r: Reading, items: Sequence[Any]) -> Callable[[Node], Any] | None:
    """From a symbolic number to the item, if all are numbers of one type, or records of such."""
    if any(traits_of(x).leading for x in items):
        return None
    kinds = {x.kind if type(x) is Scalar else type(x) for x in items}
    kind = kinds.pop()
    if kinds and {kind, *kinds} != {int, float}:
        return None
    if not issubclass(kind, NUMBERS):
        return _table_of_records(r, items)
    if kind is int and any(type(x) is int and abs(x) >= 2**62 for x in items):
        return None
    kind = float if kinds else kind
    is_symbolic = any(type(x) is Scalar for x in items)
    table = (
        g.stack([widened(x, untied(x), kind) for x in items])
        if is_symbolic
        else table_of(np.array(items, kind))
    )
    return lambda k: scalar(entry(table, [k]), kind)


def _table_of_records(r: Reading, items: Sequence[Any]) -> Callable[[Node], Any] | None:
    """What is no number in them cannot be used."""
    records = [own for own in map(taken_apart, items) if own]
    if len(records) < len(items) or len({(maker, len(x)) for maker, x in records}) > 1:
        return None
    maker, is_whole = records[0][0], records[0][0].kind in (tuple, list)
    is_nested = lambda column: not is_whole and taken_apart(column[0])
    columns = [None if is_nested(x) else _table(r, x) for x in zip(*[x for _, x in records])]
    if not any(columns) or (is_whole and None in columns):
        return None

    def item(k: Node) -> Any:
        site = r.slots.get(next((x for x in g.walk([k]) if x in r.slots), k), r.site)
        other = Unknown(site, "its items hold more than numbers")
        parts = [own(k) if own else other for own in columns]
        for own in items if maker.kind is not tuple else ():
            r.keep_unchanged(own, site)
        return r.rebuilt(maker, parts, site)

    return item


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
    if isinstance(items, dict):
        r.captured.outline(items)
        return iter(list(items))
    if not is_library(items) and not isinstance(items, tuple | type):
        if hasattr(type(items), "__next__"):
            return _stepped(r, lambda: r.call(r.attribute(items, "__next__")))
        return iterate(r, r.call(r.attribute(items, "__iter__")))
    if not hasattr(items, "__next__"):
        r.captured.freeze(items)
        return iter(items)
    return _stepped(r, lambda: r.call(next, items))


def _live(r: Reading, items: list[Any]) -> Iterator[Any]:
    r.captured.outline(items)
    k = 0
    while k < len(native.expanded(r, items) if not k else items):
        yield r.subscript(items, k)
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
        r.explain_failure(self.site)
        if type(items) is range and not (may_leave or r.handlers):
            r.count_step(self.site, len(items))
        copies, solves = r.copies, r.solves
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
        is_counted = (
            fixed is not None and self.site not in r.lessons.rolled and self._ended() is g.FALSE
        )

        def step(counter: Node) -> Node | None:
            if is_masked and ends:
                # Over all that it can be, so that its steps may run side by side.
                i, (start, stop) = counter + int(low), ends
                run = lambda: self._step(lambda: bind(scalar(i, int)))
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

        length = len(original) if type(original) is list else 0
        if fixed is not g.integer(0) and not Rolled(r, self.site, step, fixed).run(
            (count > skipped) & ~self._ended()
        ):
            r.heap.undo(mark)
            return False
        if type(original) is list and len(original) != length:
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
