"""At the end of a reading, what the code has put outside itself gets this call's numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgrad.frontend.python import native
from symgrad.frontend.python.captured import StandIn, is_numeric
from symgrad.frontend.python.memory import certain, root_of
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import MISSING, Conditional, numbers_as, part_of


def finish_effects(r: Reading) -> None:
    if r.nudges:
        return r.heap.undo(0)
    written = {location for location, _ in r.heap.journal if id(location.holder) in r.escapes}
    # What may start the reading again comes before anything is written.
    for thing in native.reachable(r, [location.get() for location in written]):
        part = certain(thing.value if type(thing) is Conditional else part_of(thing))
        if is_numeric(part):
            certain(r.heap.stored(root_of(part)))
    roots = [
        x for x in r.escapes.values() if isinstance(x, np.ndarray) and id(x) in r.heap.contents
    ]
    for root, numbers in [(x, r.value(certain(r.heap.contents[id(x)]))) for x in roots]:
        root[...] = numbers_as(numbers, root.dtype)
    finished: dict[int, Any] = {}
    for location in written:
        value = location.get()
        if type(value) is Conditional:
            value = value.value if r.value(value.is_set) else MISSING
        location.put(_with_numbers(r, value, finished))


def _with_numbers(r: Reading, value: Any, finished: dict[int, Any]) -> Any:
    """In place wherever it can be, since the user's objects may refer to each other."""
    if id(value) in finished or not native.has_symbols(r, value):
        return finished.get(id(value), value)
    finished[r.heap.keep(value)] = value
    if isinstance(value, np.ndarray) and is_numeric(value):
        if value.flags.writeable and not r.is_abstract and id(value) not in r.heap.offsets:
            value[...] = numbers_as(r.value(r.node(value)), value.dtype)
            return value
    elif isinstance(value, list):
        value[:] = [_with_numbers(r, item, finished) for item in native.expanded(r, value)]
        return value
    elif type(value) is tuple:
        items = native.expanded(r, list(value))
        finished[id(value)] = tuple([_with_numbers(r, item, finished) for item in items])
        return finished[id(value)]
    elif isinstance(value, dict) or (
        native.parts_of(value)
        and hasattr(value, "__dict__")
        and not isinstance(value, native.Interpreted)
        and not (isinstance(value, StandIn) and value.recipe)
    ):
        own = value if isinstance(value, dict) else vars(value)
        own.update({key: _with_numbers(r, part, finished) for key, part in own.items()})
        return value
    finished[id(value)] = native.concrete(r, value, "", is_shown=True)
    return finished[id(value)]
