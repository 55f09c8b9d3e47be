"""An `if` on a symbolic value: both sides are read, and what they leave is merged.

A side that jumps or raises is put aside as an *exit*, and the rest is read on without it. The exits
are merged in at the next *boundary*: the end of the function, or of the loop's step.
"""

from __future__ import annotations

import dataclasses
import enum
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python import choices, false_slopes, native
from symgrad.frontend.python.captured import is_library, is_numeric
from symgrad.frontend.python.choices import Choice
from symgrad.frontend.python.memory import WHOLE, Delta, Location, root_of
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.records import holder_of, is_bare_tuple, remade, taken_apart
from symgrad.frontend.python.values import (
    GROUPS,
    MISSING,
    Conditional,
    Jump,
    NoPath,
    Raised,
    Restart,
    Rows,
    Scalar,
    Some,
    Spot,
    Traits,
    Unknown,
    holds_complex,
    is_held,
    is_number,
    joined_traits,
    kind_of,
    node_of,
    part_of,
    scalar,
    table_of,
    traits_of,
    untied,
    widened,
    wider,
)
from symgrad.graph import Node
from symgrad.graph.companions import mapped

#: Two lists that differ in more entries are not merged.
_MOST_PARTED = 256


@dataclasses.dataclass
class Boundary:
    #: Where the journal stood at the first symbolic branch.
    mark: int | None = None
    #: The conditions of the open sides.
    path: Node = g.TRUE
    #: The first whose condition holds is taken. One that raises has no changes. The last
    #: field is the number of objects that had been made when its branch began.
    exits: list[tuple[Node, Delta | None, Spot, int]] = dataclasses.field(default_factory=list)
    #: The conditions whose answers are known, by the open sides and the exits.
    facts: dict[Node, bool] = dataclasses.field(default_factory=dict)


def to_boundary(r: Reading, run: Callable[[], Any]) -> None:
    """Runs a function's body or a loop's step, up to its end or a jump."""
    r.boundaries.append(boundary := Boundary())
    depth, guessed_at = len(r.guesses), r.guessed_at
    try:
        goes_on = True
        run()
    except Jump:
        pass
    except (Exception, NoPath, Raised):
        if not boundary.exits:
            raise
        goes_on = False
    finally:
        r.boundaries.pop()
        del r.guesses[depth:]
        r.guessed_at = guessed_at
    if not boundary.exits:
        return
    assert boundary.mark is not None
    # After `NoPath` no way is left, so it makes no difference that it counts as raising.
    delta = r.heap.changes(boundary.mark) if goes_on else None
    r.heap.undo(boundary.mark)
    holds = g.boolean(goes_on)
    for condition, other, site, born in reversed(boundary.exits):
        holds = g.select(condition, g.boolean(other is not None), holds)
        if other is not None:
            delta = (
                other if delta is None else _Merge(r, condition, other, delta, site, born).delta()
            )
    if delta is None:
        raise Raised
    _apply(r, delta)
    r.assume(holds)


def _apply(r: Reading, delta: Delta) -> None:
    for location, value in delta.items():
        r.heap.put(location, value)


def decide(r: Reading, condition: Node) -> bool:
    """This call's own answer, which is then assumed."""
    false_slopes.refuse_bisection(r, condition)
    return bool(r.assumed(condition, "a condition"))


def branch(
    r: Reading, site: Spot, condition: Any, yes: Callable[[], Any], no: Callable[[], Any]
) -> Any:
    """The value of one side or the other. The condition is a bool or a node."""
    if not isinstance(condition, Node) or condition.op is g.Op.CONST:
        return yes() if (condition.value if isinstance(condition, Node) else condition) else no()
    r.site = site
    if r.failures(site):
        taken = decide(r, condition)
        for own in r.boundaries[-1:]:
            own.facts |= choices.implied(condition, taken)
        r.explain_failure(site)
        if "recursion" in r.lessons.failures.get(site, (0, ""))[1]:
            false_slopes.refuse_early_end(r, condition, r.callers.count(r.callers[-1]))
        return yes() if taken else no()
    if site in r.guesses:
        raise Restart("it decides how deep a recursion goes", site)
    boundary: Boundary = r.boundaries[-1]
    # An earlier branch may have been in a loop's test, which has been undone since.
    if boundary.mark is None or boundary.mark > len(r.heap.journal):
        boundary.mark = len(r.heap.journal)
    result = r.heap.born({"value": MISSING})
    outer, mark, count, born = (
        boundary.path,
        len(r.heap.journal),
        len(boundary.exits),
        len(r.heap.births),
    )
    sides, facts, left = [], boundary.facts, {}
    for own, run in (condition, yes), (~condition, no):
        boundary.path, boundary.facts = outer & own, facts | choices.implied(own)
        # The side of `x != 0` is not one to avoid: a patched point has its derivatives from there.
        is_usual = (~own).op is g.Op.EQ and any(map(r.is_active, (~own).args))
        depth, r.side_depth = r.side_depth, -1 if is_usual else len(r.guesses) + 1
        try:
            with r.guessing(site):
                r.put(result, "value", run())
            sides.append(r.heap.changes(mark))
            left = boundary.facts
        except Jump:
            boundary.exits.append((boundary.path, r.heap.changes(boundary.mark), site, born))
        except (Exception, Raised):
            boundary.exits.append((boundary.path, None, site, born))
        except NoPath:
            pass
        r.side_depth = depth
        r.heap.undo(mark)
    boundary.path, boundary.facts = outer, facts if sides[1:] else left
    r.note("both sides are compiled", site=site)
    if len(boundary.exits) > count:
        r.guess_until_boundary(site)
        if r.has_avoided:
            r.decisions[condition] = site
    if not sides:
        raise NoPath
    _apply(
        r, _Merge(r, condition, sides[0], sides[1], site, born).delta() if sides[1:] else sides[0]
    )
    value = result["value"]
    r.heap.put(Location(result, "value"), MISSING)
    return r.resolved(value)


def unless_set(
    r: Reading, table: Any, key: Any, absent: Callable[[], Any], present: Callable[[], Any]
) -> Any:
    """A branch on whether a dict has a key."""

    def there() -> Any:
        if type(value := dict.get(table, key)) is Conditional:
            r.heap.put(Location(table, key), value.value)
        return present()

    return branch(r, r.site._replace(kind="key"), native.has_key(r, table, key), there, absent)


def each(r: Reading, value: Choice, use: Callable[[Any], Any]) -> Any:
    """What the use gives, as if the code branched on the options."""
    site, options, depth = r.site, value.possible, min(r.open_choices, 3)

    def rest(k: int) -> Any:
        def used() -> Any:
            r.site = site
            return use(options[k][1])

        if k + 1 == len(options):
            return used()
        # No other site has this column.
        own = site._replace(column=site.column + 1000 * (k + 1 + 100 * depth))
        return branch(r, own, options[k][0], used, lambda: rest(k + 1))

    r.open_choices += 1
    try:
        return rest(0)
    finally:
        r.open_choices -= 1


class _Merge:
    """The state is as it was before either of the two."""

    def __init__(
        self, r: Reading, condition: Node, yes: Delta, no: Delta, site: Spot, born: int
    ) -> None:
        self.r, self.condition, self.sides, self.site, self.born = (
            r,
            condition,
            (yes, no),
            site,
            born,
        )
        #: What stands for each pair of new lists, so that two names of one still have one.
        self.lists: dict[tuple[int, int], list[Any]] = {}

    def delta(self) -> Delta:
        heap, (yes, no), found = self.r.heap, self.sides, {}
        for location in yes | no:
            a, b = (side[location] if location in side else location.get() for side in self.sides)
            if heap.is_newer(location, self.born) and (location in yes) != (location in no):
                # It was made on that side, and the other cannot reach it.
                found[location] = a if location in yes else b
            elif location.holder is heap.contents:
                found[location] = self._contents(heap.objects[location.key])
            elif location.key is WHOLE:
                found[location] = self._items(location.holder, a, b)
            else:
                found[location] = self.value(a, b)
        return found

    def _unknown(self, reason: str) -> Unknown:
        return Unknown(self.site, reason)

    def _contents(self, root: np.ndarray) -> Any:
        stored = [self.r.heap.stored(root, side) for side in self.sides]
        if unknown := [own for own in stored if type(own) is Unknown]:
            return unknown[0]
        return self._chosen(*[table_of(root) if own is MISSING else own for own in stored])

    def _chosen(self, a: Node, b: Node) -> Node:
        return a if a is b else mapped(lambda x, y: g.select(self.condition, x, y), a, b)

    def _items(self, holder: Any, a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
        if isinstance(holder, set) or (len(a) != len(b) and not isinstance(holder, list)):
            raise Restart(f"the members of a {type(holder).__name__} depend on it", self.site)
        # From where they part, the entries of each side are there under its condition.
        pairs = list(itertools.takewhile(_are_level, zip(a, b)))
        rest = [(x, self.condition) for x in a[len(pairs) :]]
        rest += [(x, ~self.condition) for x in b[len(pairs) :]]
        if len(rest) > _MOST_PARTED or any(type(x) is Unknown or is_held(x) for x, _ in rest):
            return (self._unknown("the length of a list depends on it"),)
        return (*[self.value(*pair) for pair in pairs], *[self._only(*pair) for pair in rest])

    def _only(self, entry: Any, condition: Node) -> Some:
        part = part_of(entry)
        shape = g.as_shape(part.array.shape[:1] if type(part) is Rows else ())
        mask = condition & g.element(entry.mask) if type(entry) is Some else condition
        return Some(part, g.build(shape, mask), self.site)

    def value(self, a: Any, b: Any) -> Any:
        if a is b:
            return a
        if any(x is MISSING or type(x) is Conditional for x in (a, b)):
            flags = [
                x.is_set if type(x) is Conditional else g.boolean(x is not MISSING) for x in (a, b)
            ]
            a, b = (x.value if type(x) is Conditional else x for x in (a, b))
            value = b if a is MISSING else a if b is MISSING else self.value(a, b)
            is_set = g.select(self.condition, *flags)
            return (
                value if is_set is g.TRUE or type(value) is Unknown else Conditional(value, is_set)
            )
        if type(a) is Unknown or type(b) is Unknown:
            return a if type(a) is Unknown else b
        is_mixed = is_numeric(a) and is_numeric(b) and holds_complex(a) != holds_complex(b)
        if is_mixed and not (self.r.is_abstract or self.r.has_slots(self.condition)):
            # As in np.poly. All that follows would be complex, even where NumPy's is real.
            return self._unknown("it decides whether an array is complex")
        # Each option of one side joins the first of the other that is like it.
        others, options = list(choices.options_of(b)), []
        for test, x in choices.options_of(a):
            alike = ((k, self._alike(x, y)) for k, (_, y) in enumerate(others))
            k, both = next(((k, own) for k, own in alike if own is not MISSING), (-1, x))
            otherwise = others.pop(k)[0] if k >= 0 else g.FALSE
            options.append((self.condition & test | ~self.condition & otherwise, both))
        options += [(~self.condition & test, y) for test, y in others]
        if choices.are_too_many(options):
            return self._unknown(choices.UNLIKE)
        return choices.choice(self.r, options, self.site)

    def _alike(self, a: Any, b: Any) -> Any:
        """One value for either. MISSING if there is none."""
        if choices.are_same(a, b):
            return a
        if isinstance(a, enum.Enum) or isinstance(b, enum.Enum):
            return MISSING
        if is_number(a) and is_number(b):
            kind = wider(kind_of(a), kind_of(b))
            if not any(type(x) is int and abs(x) >= 2**62 for x in (a, b)):
                sides = [widened(x, untied(x), kind) for x in (a, b)]
                return scalar(self._chosen(*sides), kind, _traits(a, b))
        elif is_numeric(a) and is_numeric(b) and (a.shape, a.dtype) == (b.shape, b.dtype):
            nodes = [self.r.untied_contents(x, side) for x, side in zip((a, b), self.sides)]
            new = self.r.heap.array(self._chosen(*nodes), a.dtype, _traits(a, b), a)
            self.r.heap.link(new, [root_of(a), root_of(b)], self.site)
            return new
        elif type(a) is type(b) and is_bare_tuple(a) and is_bare_tuple(b) and len(a) == len(b):
            parts = list(map(self.value, a, b))
            if all(type(part) is not Unknown for part in parts):
                return remade(type(a), parts)
        elif type(a) is type(b) is list and all(self._is_new(x) for x in (a, b)):
            items = [tuple(side.get(Location(x), x)) for x, side in zip((a, b), self.sides)]
            if Unknown not in map(type, merged := self._items(a, *items)):
                return self.lists.setdefault((id(a), id(b)), self.r.heap.born(list(merged)))
        elif record := self._records(a, b):
            return record[0]
        return MISSING

    def _records(self, a: Any, b: Any) -> list[Any]:
        """One that stands for either of two dicts or objects, if they have the same form."""
        own = [taken_apart(x) for x in (a, b)]
        if not (
            own[0] and own[1] and own[0][0].kind is own[1][0].kind and own[0][0].keys is not None
        ):
            return []
        holders = [holder_of(x) for x in (a, b)]
        sides = [
            holder | {at.key: value for at, value in side.items() if at.holder is holder}
            for holder, side in zip(holders, self.sides)
        ]
        parts = [(x, sides[1].get(key, MISSING)) for key, x in sides[0].items()]
        is_flat = all(
            x is y or not (taken_apart(x) or x is MISSING or y is MISSING) for x, y in parts
        )
        if (
            list(sides[0]) != list(sides[1])
            or not is_flat
            or any(x in self.r.captured for x in (a, b))
        ):
            return []
        for x in a, b:
            self.r.keep_unchanged(x, self.site)
        maker = own[0][0]._replace(keys=tuple(sides[0]))
        return [self.r.rebuilt(maker, [self.value(*pair) for pair in parts], self.site)]

    def _is_new(self, thing: Any) -> bool:
        return self.r.heap.births.get(id(thing), -1) >= self.born


def _are_level(pair: tuple[Any, Any]) -> bool:
    return pair[0] is pair[1] or GROUPS.isdisjoint(map(type, pair))


def _traits(a: Any, b: Any) -> Traits:
    own = [traits_of(x) for x in (a, b)]
    if own[0].leading != own[1].leading:
        for traits in own:
            traits.tie("one side of a branch")
    return joined_traits((kind_of(a), own[0]), (kind_of(b), own[1]))


def truth(r: Reading, value: Any) -> bool | Node:
    if type(value) is Choice:
        is_simple = lambda x: choices.is_label(x) or is_number(x) or type(x) is tuple
        if all(is_simple(x) for _, x in value.options):
            return choices.where(value, lambda x: truth(r, x))
        return node_of(each(r, value, lambda x: scalar(g.constant(truth(r, x)), bool)))
    if holds_complex(value) and native.is_symbolic(r, value):
        value = r.call(np.not_equal, value, 0)
    if isinstance(value, np.ndarray) and r.heap.is_symbolic(value):
        if value.size != 1:
            if isinstance(value.size, Node):
                r.value(value.size, "the truth of an array")
            raise ValueError("The truth value of an array with more than one element is ambiguous.")
        return g.to_bool(g.element(r.contents(value)))
    if type(value) is Scalar:
        return g.to_bool(value.node)
    if isinstance(value, list | tuple | dict | set):
        r.captured.outline(value)
        return truth(r, r.call(len, value)) if isinstance(value, list | dict) else bool(value)
    if value is None or isinstance(value, bool | int | float | str | native.Interpreted):
        return bool(value)
    if not is_library(value) and not isinstance(value, type):
        names = {name for kind in type(value).__mro__ for name in vars(kind)}  # Not a metaclass's.
        methods = [name for name in ("__bool__", "__len__") if name in names]
        return truth(r, r.call(r.attribute(value, methods[0]))) if methods else True
    return bool(native.run(r, bool, value))
