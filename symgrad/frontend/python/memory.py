"""All that the code can change, with a journal, so that a branch can be undone.

A symbolic array is a NumPy array whose own numbers mean nothing: its *root*, the array that owns
the memory, has a node for its contents. A view is read and written through its strides.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python.values import (
    MISSING,
    PLAIN,
    Formal,
    Restart,
    Spot,
    Traits,
    Unknown,
    dtype_for,
    is_complex_kind,
)
from symgrad.graph import Node

#: The key for all of a list or set.
WHOLE = object()
_CONTAINERS = {dict, list, tuple, set, collections.OrderedDict, collections.deque}


def built_in(container: Any, name: str) -> Any:
    """The method of the built-in container that it is. One of a subclass must not run unread."""
    kind = type(container)
    is_foreign = kind not in _CONTAINERS and not kind.__module__.startswith("symgrad.")
    base = is_foreign and next((x for x in kind.__mro__ if x in _CONTAINERS), None)
    return getattr(base, name).__get__(container) if base else getattr(container, name)


class Location:
    """A key of a dict, which may be a frame's or an object's; or all of a list or a set."""

    __slots__ = ("holder", "key")

    def __init__(self, holder: Any, key: Any = WHOLE) -> None:
        self.holder, self.key = holder, key

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: Any) -> bool:
        return self.holder is other.holder and bool(self.key == other.key)

    def get(self) -> Any:
        if self.key is WHOLE:
            return tuple(built_in(self.holder, "__iter__")())
        return built_in(self.holder, "get")(self.key, MISSING)

    def put(self, value: Any) -> None:
        if self.key is WHOLE:
            built_in(self.holder, "clear")()
            built_in(self.holder, "update" if isinstance(self.holder, set) else "extend")(value)
        elif value is MISSING:
            built_in(self.holder, "pop")(self.key, None)
        else:
            built_in(self.holder, "__setitem__")(self.key, value)


#: The new values of the locations that have changed.
Delta: TypeAlias = dict[Location, Any]


class Offset(NamedTuple):
    """A symbolic index that a view was taken at. Its NumPy array is the view at index 0."""

    at: Node
    stride: int
    length: int


def root_of(array: np.ndarray) -> np.ndarray:
    while type(array) is Formal and array.parent is not None:
        array = array.parent
    root, base = array, array.base
    while base is not None:
        root = base if isinstance(base, np.ndarray) else root
        base = getattr(base, "base", None)
    return root


class Heap:
    def __init__(self) -> None:
        self.journal: list[tuple[Location, Any]] = []
        #: By the id of a root: what was stored in it, and what it held when it was made.
        self.contents: dict[int, Node | Unknown] = {}
        self.first: dict[int, Node] = {}
        self.offsets: dict[int, tuple[Offset, ...]] = {}
        #: The roots that one may really be, after a merge; and the site of that.
        self.aliases: dict[int, dict[int, Spot]] = {}
        #: Every object whose id is a key, and when it was made, if that was in this reading.
        self.objects: dict[int, Any] = {}
        self.births: dict[int, int] = {}

    def keep(self, thing: Any) -> int:
        self.objects[id(thing)] = thing
        return id(thing)

    def born(self, thing: Any) -> Any:
        self.births.setdefault(self.keep(thing), len(self.births))
        return thing

    def is_newer(self, location: Location, time: int) -> bool:
        """Whether it is in an object made since `len(births)` was that."""
        owner = location.key if location.holder is self.contents else id(location.holder)
        return self.births.get(owner, -1) >= time

    def note(self, location: Location) -> None:
        self.journal.append((location, location.get()))

    def put(self, location: Location, value: Any) -> None:
        self.note(location)
        location.put(value)

    def changes(self, mark: int) -> Delta:
        return {location: location.get() for location, _ in self.journal[mark:]}

    def undo(self, mark: int) -> None:
        for location, old in reversed(self.journal[mark:]):
            location.put(old)
        del self.journal[mark:]

    def is_symbolic(self, array: np.ndarray) -> bool:
        key = id(root_of(array))
        return key in self.contents or key in self.first or id(array) in self.offsets

    def array(
        self, node: Node, dtype: Any = None, traits: Traits = PLAIN, like: Any = None
    ) -> np.ndarray:
        """A new root. Its axes are in memory as those of `like` are."""
        dtype = dtype or g.NUMPY_DTYPES[node.dtype]
        lengths = node.shape[:-1] if is_complex_kind(dtype) else node.shape
        if traits != PLAIN or any(length.op is not g.Op.CONST for length in lengths):
            root: np.ndarray = Formal.of(lengths, dtype, traits)
        else:
            shape = tuple([length.literal for length in lengths])
            is_alike = type(like) is np.ndarray and like.shape == shape
            root = np.empty_like(like, dtype) if is_alike else np.empty(shape, dtype)
            if root.dtype.kind in "fc" and root.size <= 10_000:
                root.fill(np.nan)  # Should any code get at this memory, that will show.
        self.first[id(self.born(root))] = node
        return root

    def link(self, root: np.ndarray, others: Iterable[np.ndarray], site: Spot) -> None:
        """Notes that it may be any of the others, and so whatever those may be."""
        self.pair(root, [x for other in others for x in self.names_of(other)], site)

    def pair(self, root: np.ndarray, others: Iterable[np.ndarray], site: Spot) -> None:
        """Notes that it may be one of the others. Those need not be each other."""
        own = self.aliases.setdefault(self.keep(root), {})
        for key in map(self.keep, others):
            if key != id(root):
                own[key] = self.aliases.setdefault(key, {})[id(root)] = site

    def names_of(self, root: np.ndarray) -> list[np.ndarray]:
        """It, and the roots that it may be."""
        return [root, *[self.objects[key] for key in self.aliases.get(id(root), ())]]

    def may_be_one(self, a: Any, b: Any) -> bool:
        return a is not None and (a is b or id(b) in self.aliases.get(id(a), ()))

    def stored(self, root: np.ndarray, changes: Mapping[Location, Any] | None = None) -> Any:
        """What is in a root, or would be after the changes. MISSING if that is its own numbers."""
        found = (changes or {}).get(Location(self.contents, id(root)), MISSING)
        if found is MISSING:
            found = self.contents.get(id(root), MISSING)
        return self.first.get(id(root), MISSING) if found is MISSING else found

    def read(self, view: np.ndarray, whole: Node) -> Node:
        """The view, given the contents of its root."""
        root = root_of(view)
        if view is root:
            return whole
        if type(view) is Formal:
            return view.lens.read(self.read(view.parent, whole))
        if not view.size:
            return g.build(_as_reals(view).shape, g.zero(whole.dtype))
        layout = _Layout(view, root, self.offsets.get(id(view), ()))
        return g.tabulate(layout.view.shape, lambda *at: g.read(whole, layout.position(at)))

    def write(self, view: np.ndarray, whole: Node, value: Node) -> None:
        """Stores a value of the view's shape, given the contents of its root."""
        root = root_of(view)
        if view.size == 0:
            return
        while type(view) is Formal and view.parent is not None:
            value = view.lens.written(self.read(view.parent, whole), value)
            view = view.parent
        if view is not root:
            value = _Layout(view, root, self.offsets.get(id(view), ())).changed(whole, value)
        self.put(Location(self.contents, self.keep(root)), value)
        for other, site in self.aliases.get(id(root), {}).items():
            reason = "an array that is changed in place has several names, by what is taken"
            self.put(Location(self.contents, other), Unknown(site, reason))


def certain(value: Any) -> Any:
    if isinstance(value, Unknown):
        raise Restart(value.reason, value.site)
    return value


def _as_reals(array: np.ndarray) -> np.ndarray:
    return array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array


class _Layout:
    """Where the elements of a view are in its root."""

    def __init__(self, view: np.ndarray, root: np.ndarray, offsets: Sequence[Offset]) -> None:
        view, root = _as_reals(view), _as_reals(root)
        assert dtype_for(view.dtype) == dtype_for(root.dtype) and view.itemsize == root.itemsize
        self.view, self.root, self.offsets = view, root, offsets
        #: The root's axes, from the slowest in memory to the quickest.
        self.order = sorted(range(root.ndim), key=lambda k: (root.shape[k] > 1, -root.strides[k]))
        self.start = (view.ctypes.data - root.ctypes.data) // root.itemsize
        self.counts = [*(offset.length for offset in offsets), *view.shape]
        strides = [*(offset.stride for offset in offsets), *view.strides]
        self.strides = [s // root.itemsize * (n > 1) for s, n in zip(strides, self.counts)]
        self.corner = self._unravelled(self.start)
        steps = [self._unravelled(self.start + stride) - self.corner for stride in self.strides]
        #: How each index moves along the root's axes, if no move wraps around one of them.
        self.steps: np.ndarray | None = np.array(steps, int).reshape(len(steps), root.ndim)
        moves = self.steps * (np.array(self.counts, int)[:, None] - 1)
        low, high = (
            self.corner + np.minimum(moves, 0).sum(0),
            self.corner + np.maximum(moves, 0).sum(0),
        )
        if (low < 0).any() or (high >= root.shape).any():
            self.steps = None

    def _unravelled(self, flat: int) -> np.ndarray:
        position = np.zeros(self.root.ndim, int)
        position[self.order] = np.unravel_index(flat, [self.root.shape[k] for k in self.order])
        return position

    def _flat(self, at: Sequence[Node]) -> Node:
        indices = [*(offset.at for offset in self.offsets), *at]
        return sum((i * stride for i, stride in zip(indices, self.strides)), g.integer(self.start))

    def position(self, at: Sequence[Node]) -> list[Node]:
        if self.steps is None:
            moved = g.unravelled(self._flat(at), g.as_shape(self.root.shape[k] for k in self.order))
            return [moved[self.order.index(k)] for k in range(self.root.ndim)]
        indices = [*(offset.at for offset in self.offsets), *at]
        return [
            sum((i * int(step) for i, step in zip(indices, steps) if step), g.integer(start))
            for start, steps in zip(self.corner.tolist(), self.steps.T)
        ]

    def changed(self, whole: Node, value: Node) -> Node:
        """The contents of the root, with the value in the view."""
        axes, view, old = g.axes(whole.shape), self.view, g.element(whole)
        moving = [k for k in range(view.ndim) if view.shape[k] > 1]
        own = None if self.steps is None else self.steps[len(self.offsets) :]
        firsts = [] if own is None else [int(np.flatnonzero(own[k])[0]) for k in moving]
        at = [g.integer(0)] * view.ndim
        if own is not None and all(np.count_nonzero(own[:, axis]) == 1 for axis in firsts):
            # Each of the view's axes has an axis of the root to itself: slices, and diagonals.
            corner = self.position(at)
            for k, axis in zip(moving, firsts):
                step = int(own[k, axis])
                at[k] = (axes[axis] - corner[axis]) * int(np.sign(step)) // abs(step)
            same = [g.equal(i, own) for i, own in zip(axes, self.position(at))]
            inside = g.all_of([*same, g.in_range(at, g.as_shape(view.shape))])
            return g.build(whole.shape, g.select(inside, g.read(value, at), old))
        # Any other: its axes from the longest stride down, each taking what the last left over.
        order = [axes[k] for k in self.order]
        rest = g.flat_position(order, [self.root.shape[k] for k in self.order]) - self._flat(at)
        strides = self.strides[len(self.offsets) :]
        rest -= sum(min(strides[k], 0) * (view.shape[k] - 1) for k in moving)
        for k in sorted(moving, key=lambda k: -abs(strides[k])):
            at[k], rest = rest // abs(strides[k]), rest % abs(strides[k])
            at[k] = at[k] if strides[k] > 0 else view.shape[k] - 1 - at[k]
        inside = g.equal(rest, 0) & g.in_range(at, g.as_shape(view.shape))
        return g.build(whole.shape, g.select(inside, g.read(value, at), old))
