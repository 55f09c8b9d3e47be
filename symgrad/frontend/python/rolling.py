"""A loop whose step is read once.

The step is read on placeholders for all that it is known to change, until it changes nothing else.
Those are the carry of a scan, and what it appends to lists are the `ys`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python import carries, entries, indexing, integers, lists, native
from symgrad.frontend.python.carries import Form
from symgrad.frontend.python.memory import WHOLE, Delta, Location, certain
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.recurrences import counted_loop
from symgrad.frontend.python.resizing import Resizing
from symgrad.frontend.python.values import (
    GROUPS,
    MISSING,
    Raised,
    Restart,
    Rows,
    Some,
    Spot,
    Unknown,
    is_number,
    node_of,
    part_of,
    plain_kind,
    scalar,
    table_of,
)
from symgrad.frontend.python.windows import has_window
from symgrad.graph import Node, Op
from symgrad.rewrite.simplify import simplify

_MOST_READINGS = 12
#: A loop with no more steps is followed one by one, where that has its advantages.
_MOST_FOLLOWED = 1000
#: A growing list shows a step this many of its last items.
_REMEMBERED = 2


class _Carried:
    """One location that the loop changes."""

    def __init__(self, location: Location, form: Form | None) -> None:
        #: With no form, a step may not read it before it sets it, nor may what follows the loop.
        self.location, self.form = location, form
        #: Whether what it holds before the loop is of no use to a step.
        self.is_overwritten = False
        #: For a list that grows: whether a step adds plain items alone, and whether any under a
        #: condition. If it adds none so, how many items that makes.
        self.grows = self.is_plain = self.has_absent = False
        self.added: Node | None = None
        #: The array of all its items so far, if a step needs more than the last few.
        self.buffer: Rows | None = None
        #: Whether the arrays among those have other names, and which arrays from before the loop.
        self.is_shared = False
        self.shared_with: list[np.ndarray] = []
        #: Whether it is a list that each step makes, and that nothing else holds.
        self.has_one_name = False
        #: For an array that each step shortens or lengthens by the same amount.
        self.resizing: Resizing | None = None
        self.slots: list[Node] = []
        self.start: Any = MISSING
        #: The arrays that each of its own may be.
        self.aliases: dict[int, dict[int, Any]] = {}


class Rolled:
    """`step(counter)` reads one step, and gives the condition for another, if there is one."""

    def __init__(
        self, r: Reading, site: Spot, step: Callable[[Node], Node | None], count: Node | None
    ) -> None:
        self.r, self.site, self.step, self.count = r, site, step, count
        self.counter = g.placeholder(g.INT, ())
        self.carried: dict[Location, _Carried] = {}
        self.oldest = len(r.heap.births)
        r.slots[self.counter] = site
        r.ranges[self.counter] = 0, np.inf if count is None else integers.bounds(r, count)[1] - 1

    def run(self, first: Node = g.TRUE) -> bool:
        """False, and nothing is changed, if the loop involves nothing symbolic."""
        heap, oldest = self.r.heap, self.oldest
        for _ in range(_MOST_READINGS):
            mark, before = len(heap.journal), len(heap.births)
            firsts = {own: self._first(own) for own in self.carried.values()}
            with self.r.guessing(self.site):
                self._install(firsts)
                inner, born = len(heap.journal), len(heap.births)
                try:
                    go_on = self.step(self.counter)
                except (Exception, Raised) as error:
                    raise Restart(f"a step raises {type(error).__name__}", self.site) from None
                self._after_step(inner)
                # An array that stands for a carry lives on only in a variable that holds it.
                changed = heap.changes(inner).items()
                ends = {k: v for k, v in changed if not heap.is_newer(k, oldest)}
                ends |= {k: k.get() for k in self.carried if k not in ends}
                forms = {location: self._form(location, value) for location, value in ends.items()}
                is_settled = self._fits(forms, ends, born, before)
                if is_settled:
                    self._check_appended(ends, heap.changes(inner), born, before)
                nexts, rows = self._ends(ends) if is_settled else ([], [])
                grown = {
                    at: self._common(ends[at][len(old) :])
                    for at, old in reversed(heap.journal[inner:])
                    if at.key is WHOLE and at in ends and at not in self.carried
                }
                lasts = {at: list(x) for at, x in ends.items() if type(x) is list}
                failed = self.r.failed
            heap.undo(mark)
            if is_settled:
                return self._close(firsts, nexts, rows, first, go_on, failed)
            made = [lists.make_like(self.r, at.get(), x, self.site) for at, x in lasts.items()]
            if not any(made):
                self._widen(forms, ends, grown)
        raise Restart("what its steps change does not keep its type and shape", self.site)

    def _is_new(self, thing: Any) -> bool:
        return self.r.heap.births.get(id(thing), -1) >= self.oldest

    def _common(self, items: Sequence[Any]) -> Form | None:
        return entries.common_form(items, self._is_new)

    def _after_step(self, mark: int) -> None:
        """Puts what has been appended where later code has been found to need it."""
        r = self.r
        for at, value in r.heap.changes(mark).items() if self.site in r.lessons.held else ():
            for x in value if at.key is WHOLE and not r.heap.is_newer(at, self.oldest) else ():
                lists.hold(r, [x], self.site) if self._is_new(x) else None
        for own in self.carried.values():
            if own.buffer and own.is_plain:
                first, *later = own.location.get() or [None]
                added = later[len(own.start) - 1 :] if first is own.start[0] else []
                count = native.length(r, own.start)
                for k, x in enumerate(added if all(map(is_number, added)) else ()):
                    indexing.set_item(r, own.buffer.array, scalar(node_of(count) + k, int), x)

    def _growth(self, added: Sequence[Any]) -> tuple[bool, bool, Node | None]:
        has_absent = any(isinstance(x, Unknown) for x in added)
        count = None if has_absent else node_of(native.length(self.r, added))
        return GROUPS.isdisjoint(map(type, added)), has_absent, count

    def _form(self, location: Location, value: Any, like: Form | None = None) -> Form | None:
        """`like` is the form that it has after a step, if this is from before the loop."""
        is_new = (lambda x: not carries.is_kept(x, like)) if like else self._is_new
        if type(value) is Unknown:
            return None
        if location.holder is self.r.heap.contents:
            return ("contents",)
        if isinstance(location.holder, set):
            raise Restart("it changes a set", self.site)
        own = self.carried.get(location)
        if own and own.resizing and (padded := own.resizing.form_of(self.r, value, bool(like))):
            return padded
        if location.key is not WHOLE:
            return carries.form_of(value, is_new)
        if own and own.grows:
            if len(value) <= len(own.start) or any(a is not b for a, b in zip(value, own.start)):
                raise Restart("it changes a list in other ways than by appending", self.site)
            return self._common(value[1:])
        return carries.form_of(tuple(value), is_new)

    def _fits(
        self, forms: dict[Location, Form | None], ends: dict[Location, Any], born: int, before: int
    ) -> bool:
        heap, is_settled = self.r.heap, forms.keys() <= self.carried.keys()
        for location, own in self.carried.items():
            if own.grows:
                growth = self._growth(ends[location][len(own.start) :])
                is_settled &= growth == (own.is_plain, own.has_absent, own.added)
            if own.form and own.form != ("contents",):
                is_settled &= carries.joined(own.form, forms[location]) == own.form
            else:
                is_settled &= forms[location] == own.form or own.form is None
        if not is_settled:
            return False
        # An array that is handed from step to step may be one that another name has too.
        pairs = [
            (own, k, root)
            for own in self._variables()
            for k, root in enumerate(
                carries.roots_in(self._held(own, ends[own.location]), own.form or ())
            )
        ]
        starts = {
            id(root): (own, k)
            for own in self._variables()
            for k, root in enumerate(carries.roots_in(self._held(own, own.start), own.form or ()))
        }
        for own, k, root in pairs:
            known = own.aliases.setdefault(k, {})
            found: dict[int, Any] = {
                id(o) * 64 + j: (o, j)
                for o, j, other in pairs
                if heap.may_be_one(root, other) and (o, j) != (own, k)
            }
            for key in [heap.keep(root), *heap.aliases.get(id(root), ())]:
                birth = heap.births.get(key, -1)
                # What an earlier reading of the step has made is gone.
                if key not in starts and (birth < self.oldest or before <= birth < born):
                    found[key] = heap.objects[key]
            is_settled &= found.keys() <= known.keys()
            known |= found
        return is_settled

    def _check_appended(self, ends: Delta, changes: Delta, born: int, before: int) -> None:
        """A list holds the array itself, where a scan keeps what was in it at that step."""
        heap = self.r.heap
        written = {location.key for location in changes if location.holder is heap.contents}
        carried = {key for key in written if before <= heap.births.get(key, -1) < born}
        held = [
            id(root)
            for own in self._variables()
            for root in carries.roots_in(self._held(own, ends[own.location]), own.form or ())
        ]

        def roots_of(own: _Carried, items: Any) -> list[Any]:
            return entries.roots_in(items, own.form or ())

        growing = [own for own in self.carried.values() if own.grows]
        items = {own: roots_of(own, ends[own.location][len(own.start) :]) for own in growing}
        for own in growing:
            added = ends[own.location][len(own.start) :]
            for x in map(part_of, added):
                if type(x) is not Rows:
                    carries.keep_unchanged(self.r, x, own.form or (), self.site)
            for x in native.reachable(self.r, added):
                if type(x) is list and not self._is_new(x) and Location(x) in changes:
                    raise Restart("it changes a list that is also in another", self.site)
        reached = [id(x) for value in ends.values() for x in native.reachable(self.r, value)]
        for own in self._variables():
            last = ends[own.location]
            is_made = type(last) is list and heap.births.get(id(last), -1) >= born
            own.has_one_name = is_made and reached.count(id(last)) == 1
        held += [id(root) for roots in items.values() for root in roots]
        for own, roots in items.items():
            keys = {
                key for root in roots for key in (heap.keep(root), *heap.aliases.get(id(root), ()))
            }
            old = {key for key in keys if heap.births.get(key, -1) < born}
            own.is_shared = bool(old) or sum(map(held.count, keys)) > len(set(map(id, roots)))
            own.is_shared |= any(id(x) in heap.aliases.get(id(x), ()) for x in roots)
            own.shared_with = [heap.objects[k] for k in old if heap.births.get(k, -1) < before]
            is_last_changed = any(id(x) in written for x in roots_of(own, own.start[1:]))
            if is_last_changed or old & written or (own.is_shared and carried):
                raise Restart("it changes an array in place that is also in a list", self.site)

    def _variables(self) -> list[_Carried]:
        return [
            own
            for own in self.carried.values()
            if own.form and own.form != ("contents",) and not own.grows
        ]

    @staticmethod
    def _held(own: _Carried, value: Any) -> Any:
        return tuple(value) if own.location.key is WHOLE else value

    def _widen(self, forms: Delta, ends: Delta, grown: Delta) -> None:
        """The state is as before the loop. `grown` has the forms of what was added to lists."""
        for location, form in forms.items():
            before = location.get()
            own = self.carried.get(location)
            if own is None:
                own = self.carried[location] = _Carried(
                    location,
                    self._form(location, before, form)
                    if location.holder is not self.r.heap.contents
                    else form,
                )
                own.resizing = Resizing.of(self.r, before, ends[location], self.counter, self.count)
                if own.resizing:
                    own.form = self._form(location, before, form)
                    continue
                if location.key is WHOLE and len(ends[location]) != len(before):
                    own.grows, own.start = True, before
                    own.form = form = grown[location]
                    if not form or type(location.holder) is not list:
                        raise Restart("it changes the length of a list", self.site)
                    is_short = ((self.count and g.fixed(self.count)) or np.inf) <= _MOST_FOLLOWED
                    if is_short and any(x[-1].leading for x in entries.leaves(form)):
                        raise Restart("its items may be arrays", self.site)
            if own.resizing and not own.resizing.form_of(self.r, ends[location], False):
                own.resizing, own.form = None, carries.form_of(before)
            if own.grows:
                if not form:
                    raise Restart("the items of a list do not keep their types", self.site)
                added = ends[location][len(own.start) :]
                own.is_plain, own.has_absent, own.added = self._growth(added)
            if form is None or form == ("contents",):
                own.form = own.form and form
            elif (
                (both := carries.joined(own.form, form))
                or own.is_overwritten
                or own.location.key is WHOLE
            ):
                own.form = both
            else:
                own.form, own.is_overwritten = carries.joined(("unset", None), form), True
            if own.form is None and location.key is WHOLE:
                raise Restart("the items of a list do not keep their types and shapes", self.site)

    def _first(self, own: _Carried) -> tuple[Any, list[Node]]:
        """What it holds before the loop, and the nodes of that."""
        r, value = self.r, own.location.get()
        if own.form is None:
            return value, []
        if own.form == ("contents",):
            root = r.heap.objects[own.location.key]
            stored = certain(r.heap.stored(root))
            return value, [table_of(root) if stored is MISSING else stored]
        if own.grows:
            last = []
            for x in value[-_REMEMBERED:] if own.is_plain else ():
                count = x.count if type(x) is Rows else None
                rows = range(max(count - _REMEMBERED, 0), count) if type(count) is int else ()
                last += [x] if count is None else [native.row(r, x, k) for k in rows] or [None]
            last = last[-_REMEMBERED:]
            while last and any(
                carries.joined(own.form, carries.form_of(x)) != own.form for x in last
            ):
                last.pop(0)
            for x in last:
                carries.keep_unchanged(r, x, own.form, self.site)
            return value, [node for x in last for node in carries.nodes_of(r, x, own.form)]
        value = MISSING if own.is_overwritten else value
        if carries.joined(own.form, self._form(own.location, value, own.form)) != own.form:
            raise Restart("it changes a list that has several names", self.site)
        carries.keep_unchanged(r, value, own.form, self.site)
        nodes = carries.nodes_of(r, value, own.form)
        return value, [own.resizing.padded(r, nodes[0])] if own.resizing else nodes

    def _install(self, firsts: dict[_Carried, tuple[Any, list[Node]]]) -> None:
        for own, (before, nodes) in firsts.items():
            own.slots = [g.placeholder(node.dtype, node.shape) for node in nodes]
            self.r.slots.update(dict.fromkeys(own.slots, self.site))
            nodes = [own.resizing.before_step(self.r, own.slots[0])] if own.resizing else own.slots
            own.start = self._value(own, nodes)
            if own.grows:
                own.start = self._earlier(own, before), *own.start
            hidden = Unknown(self.site, "a variable changes its type or shape from step to step")
            self.r.heap.put(own.location, hidden if own.is_overwritten else own.start)
        self._link({own: own.start for own in self._variables()}, firsts)

    def _earlier(self, own: _Carried, before: tuple[Any, ...]) -> Unknown:
        """What a step sees of a growing list, but for the last few items."""
        r, reason = self.r, "a step uses all of a list that it appends to"
        if own.added is None or any(type(x) is Unknown and x.count is None for x in before):
            return Unknown(self.site, reason)
        first = node_of(native.length(r, before))
        count = first + self.counter * own.added - len(own.start)
        size = self.count and g.fixed(first + self.count * own.added)
        # A first step apart may do. Only if not is it worth carrying all of the list.
        form = carries.joined(self._common(before), own.form) if r.failures(self.site) else None
        if not (form and form[0] == "number" and size and own.is_plain):
            return Unknown(self.site, reason, count)
        if not r.failures(site := self.site._replace(kind="list")):
            return Unknown(site, reason, count)
        if not own.buffer or own.buffer.kind is not form[1]:
            zeros = np.zeros(size - first.literal, plain_kind(form[1]))
            array = r.call(np.concatenate, [list(before), zeros])
            own.buffer = Rows(r.heap.array(r.node(array), zeros.dtype), form[1])
            r.heap.births[id(own.buffer.array)] = self.oldest - 1
        return Some(own.buffer, g.tabulate([size], lambda k: k < count), self.site, count)

    def _value(self, own: _Carried, nodes: Sequence[Node]) -> Any:
        if own.form is None:
            return Unknown(self.site, "a step leaves something that is no number or array")
        if own.form == ("contents",):
            return nodes[0]
        rest, count = iter(nodes), len(nodes) // len(entries.leaves(own.form)) if own.grows else 1
        values = tuple([carries.value_of(self.r, rest, own.form, self.site) for _ in range(count)])
        return values if own.grows else values[0]

    def _link(
        self, values: dict[_Carried, Any], firsts: dict[_Carried, tuple[Any, list[Node]]]
    ) -> None:
        """Two that trade places may each be either array from before, but are never the same."""
        heap, roots, olds = self.r.heap, {}, {}
        for own, value in values.items():
            pairs = zip(*[carries.roots_in(x, own.form or ()) for x in (value, firsts[own][0])])
            for k, pair in enumerate(pairs):
                roots[own, k], olds[own, k] = pair
        others = {at: [] if old is None else heap.names_of(old) for at, old in olds.items()}
        for (own, k), root in roots.items():
            same = [at for at, old in olds.items() if heap.may_be_one(old, olds[own, k])]
            found: list[Any] = [*same, *own.aliases.get(k, {}).values(), *others[own, k]]
            found = [roots.get(x) if isinstance(x, tuple) else x for x in found]
            if root is not None:
                heap.pair(root, [x for x in found if x is not None], self.site)

    def _ends(self, ends: dict[Location, Any]) -> tuple[list[Node], list[Node]]:
        """The next carries, and for each list what is appended."""
        r, nexts, rows = self.r, list[Node](), list[Node]()
        for own in self.carried.values():
            value = ends[own.location]
            if own.grows and own.form:
                columns, mask = entries.packed(r, value[len(own.start) :], own.form)
                rows += [*columns, mask] if own.has_absent else columns
                last = value[len(value) + 1 - len(own.start) :]
                nexts += [node for x in last for node in carries.nodes_of(r, x, own.form)]
            elif own.form == ("contents",):
                nexts.append(value)
            elif own.form:
                nodes = carries.nodes_of(r, self._held(own, value), own.form)
                nexts += [own.resizing.padded(r, nodes[0])] if own.resizing else nodes
        return nexts, rows

    def _close(
        self,
        firsts: dict[_Carried, tuple[Any, list[Node]]],
        nexts: list[Node],
        rows: list[Node],
        first: Node,
        go_on: Node | None,
        failed: Node,
    ) -> bool:
        r = self.r
        if any(has_window(x.shape) for x in rows):
            raise Restart("how many items a step appends differs from step to step", self.site)
        pairs = [pair for own, (_, nodes) in firsts.items() for pair in zip(own.slots, nodes)]
        padded = r.windows.padded
        pairs = [(padded([slot])[0], padded([node])[0]) for slot, node in pairs]
        nexts, ys = padded(nexts), padded(rows)
        first, go_on = padded([first])[0], go_on and padded([go_on])[0]
        inside = {self.counter, *(slot for slot, _ in pairs)}
        used = g.walk(
            [*nexts, *ys, *(node for _, node in pairs), *([first, go_on] if go_on else [])]
        )
        steps = 0 if self.count is None else g.fixed(self.count)
        is_kept = steps is None or steps > _MOST_FOLLOWED
        is_kept |= any(
            at.key in r.list_storage for at in self.carried if at.holder is r.heap.contents
        )
        if not is_kept and all(x.op not in (Op.INPUT, Op.SIZE) or x in inside for x in used):
            return False
        # An integer that is more than counted may pass what 64 bits hold.
        growing = [
            new
            for (slot, _), new in zip(pairs, nexts)
            if slot.dtype == g.INT and _may_grow(slot, new, [x for x, _ in pairs])
        ]
        if growing and r.is_abstract and not is_kept and go_on is None:
            raise Restart("an integer in it may outgrow 64 bits", self.site)
        flag = g.placeholder(g.BOOL, ())
        most = _largest_safe(growing)
        large = [(x > most) | (x < -most) for x in map(g.element, growing)]
        pairs.append((flag, g.FALSE))
        nexts.append(g.any_of([flag, *(g.reduce_all("any", x) for x in large)]))
        if go_on is None and self.count is not None:
            results = counted_loop(self.count, self.counter, pairs, [*nexts, *ys])
        else:
            results = self._while(pairs, nexts, ys, (first, go_on or g.TRUE), failed)
        # The flag may be a carry, whose result knows nothing of an assumed length.
        assumed = ~r.failed if go_on and ys else g.TRUE
        stacked, found, values = iter(results[len(pairs) :]), iter(results), {}
        for own, (before, _) in firsts.items():
            nodes = [next(found) for _ in own.slots]
            if own.resizing and go_on:
                raise Restart("the length of an array depends on when it ends", self.site)
            nodes = [own.resizing.after_loop(nodes[0])] if own.resizing else nodes
            if own.grows and own.form:
                leaves = entries.leaves(own.form)
                columns = [_joined_rows(next(stacked)) for _ in leaves]
                if go_on and nodes:  # As a carry, the last item has the derivatives of the limit.
                    columns = list(map(_with_last, columns, nodes[-len(leaves) :]))
                mask = _joined_rows(next(stacked)) if own.has_absent else None
                values[own] = *before, *entries.entry_of(r, columns, mask, own.form, self.site)
            else:
                values[own] = self._value(own, nodes)
                if own.has_one_name and steps and type(values[own]) is list:
                    values[own] = r.heap.born(list(values[own]))  # So it may be changed.
            r.changing(own.location.holder)
            r.heap.put(own.location, values[own])
        self._link({own: values[own] for own in self._variables()}, firsts)
        kept = [
            x for own in self._variables() for x in carries.roots_in(values[own], own.form or ())
        ]
        for own in self.carried.values():
            added = values[own][len(firsts[own][0]) :] if own.grows and own.is_shared else ()
            for array in part_of(added[0]).arrays if added else ():
                others = [*own.shared_with, *(x for x in kept if x is not None)]
                r.heap.link(array, others, self.site)
                r.heap.aliases[id(array)][id(array)] = self.site  # Its rows may be one array.
        r.assume(assumed & (~next(found) if growing else g.TRUE))
        r.note("it is compiled as a loop", site=self.site)
        return True

    def _while(
        self,
        pairs: list[tuple[Node, Node]],
        nexts: list[Node],
        ys: list[Node],
        conditions: tuple[Node, Node],
        failed: Node,
    ) -> list[Node]:
        """It ends too where an assumption fails. The length of a list is this call's own."""
        r, (first, go_on) = self.r, conditions
        before, after = r.windows.padded([r.failed, failed])
        if first is go_on is g.TRUE and before is after:
            r.site = self.site
            r.give_up(f"At {r.place}: nothing ends this loop. Give it a condition or a break.")
        if all(x.op not in (Op.LT, Op.LE, Op.EQ) for x in g.walk([go_on])):
            # It only counts. This always holds, and keeps `divisor == 0` from passing for a test
            # of convergence.
            after &= self.counter >= 0
        counted, more = [*pairs, (self.counter, g.integer(0))], [*nexts, self.counter + 1]
        *lasts, count = g.while_loop(first & ~before, counted, go_on & ~after & ~nexts[-1], more)
        if not ys:
            return lasts
        [count, alone] = simplify([count, g.while_loop(first, counted, go_on, more)[-1]])
        count = count if go_on is g.TRUE or r.moves(alone) else alone
        if r.has_slots(count):
            raise Restart("the length of a list depends on when it ends", self.site)
        r.site = self.site
        steps = g.integer(int(r.assumed(count, "the length of a list")))
        results = counted_loop(steps, self.counter, pairs, [*nexts, *ys])
        # Only as a `while` has it the derivatives of its limit.
        return [*lasts, *results[len(pairs) :]] if r.moves(count) else results


def _joined_rows(ys: Node) -> Node:
    """Of shape (steps, items of a step, ...)."""
    steps, each, *rest = ys.shape
    return g.tabulate((steps * each, *rest), lambda k, *at: g.read(ys, [k // each, k % each, *at]))


def _with_last(rows: Node, last: Node) -> Node:
    k, *at = g.axes(rows.shape)
    return g.build(
        rows.shape, g.select(g.equal(k, rows.shape[0] - 1), g.read(last, at), g.element(rows))
    )


def _may_grow(slot: Node, new: Node, slots: Sequence[Node]) -> bool:
    order = g.walk([new], lambda node: node.dtype == g.INT)
    carried = g.dependents(g.walk([new]), slots)
    polynomials = [g.terms(node) for node in order if node.op is Op.POLY and node in carried]
    return slot in order and any(
        len(m) > 1 or (m and abs(c) > 1) or sum(map(bool, terms)) > 1
        for terms in polynomials
        for m, c in terms.items()
    )


def _largest_safe(nexts: Sequence[Node]) -> int:
    """Python's integers cannot overflow, so those from which a step may are left to Python."""
    order = g.walk(nexts, lambda node: node.dtype == g.INT)
    polynomials = [g.terms(node) for node in order if node.op is Op.POLY]
    degree = max([len(m) for terms in polynomials for m in terms], default=1)
    gain = max([sum(map(abs, terms.values())) for terms in polynomials], default=1)
    return int((2**62 / gain) ** (1 / degree)) if len(polynomials) < 3 else 2**31
