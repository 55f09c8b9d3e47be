"""Reading one call of a function: from its arguments to a graph, as often as that takes."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from symgrad import graph as g
from symgrad.base import limits
from symgrad.base.errors import DerivativeError, Error, InputError, UnsupportedError
from symgrad.base.signatures import signature_of
from symgrad.base.trees import Complex, flatten
from symgrad.frontend.array import Array
from symgrad.frontend.python import arrays, false_slopes, native, patched, structures, tagged, text
from symgrad.frontend.python.captured import is_numeric, is_pandas
from symgrad.frontend.python.choices import Choice
from symgrad.frontend.python.effects import finish_effects
from symgrad.frontend.python.inputs import Lessons
from symgrad.frontend.python.reading import FALSE_ASSUMPTION, Reading
from symgrad.frontend.python.statements import Execution
from symgrad.frontend.python.structures import Hole
from symgrad.frontend.python.values import (
    NoPath,
    Raised,
    Refusal,
    Restart,
    Scalar,
    Tagged,
    holds_complex,
    is_number,
)
from symgrad.functions import make
from symgrad.functions.complex_numbers import unstacked
from symgrad.graph import Node

_MOST_RESTARTS = 200
#: One call of the user's takes about this many of the reader's.
_FRAMES = 25
#: Python 3.11 does not guard the C stack, which is small on Windows.
_DEEPEST = 200 if sys.platform == "win32" and sys.version_info < (3, 12) else 1000
_T = TypeVar("_T")
_lock, _limits = threading.Lock(), list[int]()


class DepthError(limits.LimitError, RecursionError):
    """The code recurses without end, or too deep to be read."""


class Argument(NamedTuple):
    """One that is differentiated by."""

    #: Its form, with a `Hole` for each of the nodes.
    outline: Any
    nodes: list[Node]
    dtypes: list[Any]


class Traced(NamedTuple):
    reading: Reading
    #: The result, with a `Hole` for each node.
    outline: Any
    outputs: list[Node]
    wrt: list[Argument]
    #: The inputs that are arguments, as opposed to captured.
    passed: int


def read_call(
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    wrt: Sequence[Any],
    lessons: Lessons,
    is_literal: bool = False,
    is_for_function: bool = False,
) -> Traced:
    """`wrt` has the positions and keywords of the arguments that are differentiated by.

    A Function may later be differentiated by the others too.
    """

    def read(r: Reading) -> Traced:
        traced = _read(r, function, args, kwargs, wrt)
        moving = [node for own in traced.wrt for node in own.nodes]
        if is_for_function and not wrt:
            moving = [node for node in list(r.inputs)[: traced.passed] if node.dtype == g.REAL]
        _through_patches(traced, moving, lambda own: _read(own, function, args, kwargs, wrt))
        finish_effects(r)
        for node in list(r.inputs)[: traced.passed] if is_for_function else ():
            if node in r.frozen:
                _hold(traced, node)
        return traced

    if is_for_function:  # Its inputs must not depend on earlier calls.
        lessons = dataclasses.replace(lessons, integers={}, needed=set())
    return _until_read(read, lessons, is_literal)


def _hold(traced: Traced, argument: Node) -> None:
    """A Function takes no other numbers for a frozen argument, and has no derivative by it."""
    r, x = traced.reading, g.element(argument)
    over, was = g.by_number(x.free), g.element(g.data(r.frozen[argument]))
    r.assume(~g.reduce("any", over, ~g.equal(x, was) & ~(g.isnan(x) & g.isnan(was))))
    for k, own in enumerate(traced.outputs):
        if own.dtype == x.dtype == g.REAL:
            lost = g.reduce("sum", over, make("unknown", x))
            traced.outputs[k] = g.build(own.shape, g.element(own) + lost)


def _through_patches(traced: Traced, moving: list[Node], read: Callable[[Reading], Traced]) -> None:
    r, sides = traced.reading, []
    found, steps = patched.patches(r, r.decisions, moving)
    if not found or r.value(r.failed):
        return
    if r.sizes:
        r.fix_sizes()
    if r.counters:
        raise Restart("the readings beside this point may have other inputs")

    def beside(side: int, own: Reading) -> list[Node]:
        own.nudges, own.effects = {x: side * step for x, step in steps.items()}, r.effects
        outputs = read(own).outputs
        if not own.is_literal and own.value(own.failed):
            raise Restart(FALSE_ASSUMPTION)
        is_finite = all(np.isfinite(own.value(x)).any() for x in outputs)
        own.heap.undo(0)
        captured = {x: g.data(own.values[x]) for x in list(own.inputs)[traced.passed :]}
        return g.replace(outputs, captured) if is_finite else []

    changes = r.heap.changes(0)
    r.heap.undo(0)
    for side in 1, -1:
        try:
            lessons = dataclasses.replace(copy.deepcopy(r.lessons), shapes=None)
            sides.append(_until_read(functools.partial(beside, side), lessons, r.is_literal))
        except Exception as error:
            # The function's own error ends its domain. Within a tolerance it has its own slope.
            is_exact = any(patch.test.op is g.Op.EQ for patch in found)
            if is_exact and isinstance(error, Error):
                raise
    for location, value in changes.items():
        r.heap.put(location, value)
    before = list(traced.outputs)
    for k, here in enumerate(before):
        others = [own[k] for own in sides if len(own) == len(before)]
        traced.outputs[k] = patched.joined(r, found, here, others)
    if traced.outputs != before:
        r.captured.untestable = f"{found[0].site} singles out this point"


def read_symbolic(
    uses: list[tuple[str, Node]],
    variables: list[tuple[str, Node]],
    function: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """What the function gives on `Array`s. The lists gain the `pandas_uses` and the `assigned`."""

    def read(r: Reading) -> Any:
        given, named = _born(r, arrays.from_array(r, (args, kwargs)))
        own = r.fetched(function, r.captured.fetched("function", function, lambda: ""), "f")
        try:
            result = r.resolved(r.call(own, *given, **named))
        except (NoPath, Raised):
            message = f"At {r.place}: the function raises whichever way it goes."
            raise Refusal(InputError(message)) from None
        result = arrays.to_array(r, tagged.untagged(r, result), deep=True)
        finish_effects(r)
        uses.extend(r.pandas_uses)
        variables.extend(r.assigned)
        for leaf in flatten(result)[0]:
            if isinstance(leaf, Array):
                leaf._met_double |= r.met_double
        return arrays.unless(r, r.failed, result)

    return _until_read(read, Lessons(), is_abstract=True)


def _born(r: Reading, value: Any) -> Any:
    for thing in native.reachable(r, value):
        if type(thing) is dict:
            r.heap.born(thing)
    return value


def _until_read(
    read: Callable[[Reading], _T],
    lessons: Lessons,
    is_literal: bool = False,
    is_abstract: bool = False,
) -> _T:
    effects: dict[Any, Any] = {}
    with _deep_stack():
        for _ in range(_MOST_RESTARTS):
            r = Execution(lessons, effects, is_literal, is_abstract)
            r.deepest = _limits[0]
            try:
                with limits.budget(limits.MOST_NODES, "This function", limits.USE_SCAN):
                    return read(r)
            except Restart as restart:
                r.heap.undo(0)
                reason, sites = restart.reason, restart.sites
                if r.has_avoided and reason == FALSE_ASSUMPTION:
                    lessons.avoids_sides = False
                    continue
                if r.counters and (sites or reason) and reason != FALSE_ASSUMPTION:
                    lessons.needed.update(r.counters.values())
                    continue
                if r.sizes and (sites or reason):
                    lessons.shapes = None
                    continue
                if any(r.failures(site) > 3 for site in sites):
                    raise UnsupportedError(
                        f"At {sites[0]}: this cannot be read, since {reason}."
                    ) from None
                for site in sites:
                    lessons.failures[site] = r.failures(site) + 1, reason
                is_literal |= reason == FALSE_ASSUMPTION
            except Refusal as refusal:
                r.heap.undo(0)
                if not r.counters:
                    raise refusal.error from refusal.__cause__
                lessons.needed.update(r.counters.values())
            except KeyboardInterrupt:
                r.heap.undo(0)  # Nothing symbolic may stay in the user's objects.
                raise
    raise UnsupportedError(f"At {r.place}: this cannot be read, since {reason}.")


@contextlib.contextmanager
def _deep_stack() -> Iterator[None]:
    """The limit is the process's, so it is put back only when the last thread has done."""
    with _lock:
        _limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(max(_limits[0], _FRAMES * _DEEPEST))
    try:
        yield
    finally:
        with _lock:
            if first := _limits.pop() * (not _limits):
                sys.setrecursionlimit(first)


def _read(
    r: Reading, function: Any, args: Sequence[Any], kwargs: dict[str, Any], wrt: Sequence[Any]
) -> Traced:
    keywords = f"list(kwargs) == {r.captured.constant(list(kwargs))}" if kwargs else "not kwargs"
    r.captured.require(f"len(args) == {len(args)} and {keywords}")
    names, targets, given = _names(function, len(args)), {}, {}
    arguments: dict[Any, Any] = dict(enumerate(args)) | kwargs
    for key, value in arguments.items():
        source = f"args[{key}]" if isinstance(key, int) else f"kwargs[{r.captured.constant(key)}]"
        name = names[key] if isinstance(key, int) else key
        if key in wrt:
            inputs: list[tuple[Node, Any]] = []
            given[key], outline = _active(r, value, source, name, inputs)
            targets[key] = Argument(outline, [x for x, _ in inputs], [t for _, t in inputs])
        else:
            r.lessons.varying.add(path := f"argument {key}")
            given[key] = r.fetched(value, r.captured.fetched(path, value, source.__str__), name)
    passed, itself = len(r.inputs), function

    def again() -> Any:
        """The function by itself, on copies of what it may change."""
        own = {k: _private(x) if k in wrt else x for k, x in arguments.items()}
        return itself(*[own.pop(k) for k in range(len(args))], **own)

    function = r.fetched(
        function,
        r.captured.fetched("function", function, lambda: r.captured.constant(function)),
        "f",
    )
    try:
        result = r.call(
            function, *[given[k] for k in range(len(args))], **{k: given[k] for k in kwargs}
        )
        outputs: list[Node] = []
        outline = structures.map_leaves(lambda leaf: output(r, leaf, outputs), _only(result))
    except (NoPath, Raised):
        raise Restart(FALSE_ASSUMPTION) from None
    except Exception as error:
        if r.counters:
            raise Restart("the code may need an integer") from None
        # It is this call's own error only if all that was assumed on the way is true.
        is_exact = not (r.may_raise or r.sizes or r.list_storage)
        if not r.is_literal and (r.failed is not g.FALSE or not is_exact):
            raise Restart(FALSE_ASSUMPTION) from None
        if isinstance(error, limits.LimitError):
            raise Refusal(limits.LimitError(f"At {r.place}: {error}")) from None
        if isinstance(error, RecursionError):  # Its traceback has thousands of the reader's frames.
            message = "calls are nested too deep. Check that the recursion ends, or write a loop."
            raise Refusal(DepthError(f"At {r.place}: {message}")) from None
        if not native.is_own_error(error) and r.can_repeat:
            again()
            message = f"At {r.place}: this runs, but symgrad cannot read it ({error!r})."
            raise Refusal(UnsupportedError(message)) from error
        finish_effects(r)
        raise
    if (
        (r.has_effects or r.has_avoided)
        and not r.is_literal
        and (
            r.value(r.failed)
            or (r.may_raise and not all(np.isfinite(r.value(x)).all() for x in outputs))
        )
    ):
        raise Restart(FALSE_ASSUMPTION)
    text.refuse_parsed(r, outputs)
    if r.lessons.keeps_state and wrt and not r.sizes:
        false_slopes.refuse_cached(r)
    if r.is_doubtful and r.can_repeat and not r.sizes and not r.value(r.failed):
        _compare(r, outputs, again())
    return Traced(r, outline, outputs, [targets[key] for key in wrt], passed)


def _only(result: Any) -> Any:
    """With no `Choice`, which might be of tuples."""
    own = lambda leaf: _only(leaf.whole()) if type(leaf) is Choice else leaf
    return structures.map_leaves(own, result)


def _private(argument: Any) -> Any:
    own = lambda leaf: np.array(leaf) if isinstance(leaf, list | np.ndarray) else copy.copy(leaf)
    return structures.map_leaves(own, argument)


def _compare(r: Reading, outputs: Sequence[Node], result: Any) -> None:
    """An `except` clause must not turn a fault of the reader's into a result."""
    leaves = [np.ravel(x) for x in structures.leaves(result) if not isinstance(x, str | None)]
    parts = [np.stack([x.real, x.imag], -1).ravel() if x.dtype.kind == "c" else x for x in leaves]
    ours, theirs = (
        np.concatenate([[], *map(np.ravel, own)]) for own in (map(r.value, outputs), parts)
    )
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    if ours.shape != theirs.shape or not np.allclose(
        ours, theirs, 1e-4, 1e-6 * scale + 1e-12, True
    ):
        cause = "An `except` clause or a `__getattr__` does not do what it does without symgrad."
        raise Refusal(UnsupportedError(f"{cause} Remove it to see which line it is."))


def _names(function: Any, count: int) -> list[str]:
    try:
        parameters = signature_of(function).parameters.values()
    except (TypeError, ValueError):
        parameters = []  # type: ignore[assignment]
    own = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return own + [f"arg{k}" for k in range(len(own), count)]


def _active(
    r: Reading, value: Any, source: str, name: str, inputs: list[tuple[Node, Any]]
) -> tuple[Any, Any]:
    """A private copy of an argument with symbolic leaves, and its outline."""
    constant, require = r.captured.constant, r.captured.require
    require(f"type({source}) is {constant(type(value))}")
    parts = structures.children(value)
    if parts is not None:
        if isinstance(value, dict | list | tuple):
            require(
                f"list({source}) == {constant(list(value))}"
                if isinstance(value, dict)
                else f"len({source}) == {len(value)}"
            )
        pairs = [
            _active(
                r,
                part,
                (
                    f"{source}[{constant(key)}]"
                    if isinstance(value, dict | list | tuple)
                    else f"getattr({source}, {constant(key)})"
                ),
                key if str(key).isidentifier() else f"{name}{key}",
                inputs,
            )
            for key, part in parts
        ]
        own, outline = (structures.rebuilt(value, [pair[k] for pair in pairs]) for k in range(2))
        return r.heap.born(own), outline
    if value is None or isinstance(value, str | bool):
        require(f"{source} == {constant(value)}")
        return value, value
    is_column = is_pandas(value) and value.ndim == 1
    numbers = np.asarray(value) if is_column or isinstance(value, list) else value
    if not (is_numeric(numbers) or is_number(numbers)) or np.result_type(numbers).kind == "b":
        raise InputError(
            f"A derivative is by numbers, arrays, and dicts, lists, tuples or dataclasses of "
            f"those, but {name} is {type(value).__name__}. Use np.asarray, or choose others with "
            "argnums."
        )
    dtype = np.result_type(numbers) if np.result_type(numbers).kind in "fc" else np.dtype(float)
    if numbers is not value:
        if is_column:
            require(f"{source}.index.equals({constant(value.index)})")
            r.captured.same_names(source, value)
        source = f"asarray({source})"
    node = r.input(numbers, source, str(name), f"argument {name}", is_active=True)
    if isinstance(numbers, np.ndarray):
        require(
            r.captured.like(
                source, numbers, [n.op is not g.Op.CONST for n in node.shape[: numbers.ndim]]
            )
        )
    nodes, outline = leaf_nodes(numbers, node)
    inputs += [(part, dtype.type(0).real.dtype) for part in nodes]
    if not isinstance(numbers, np.ndarray):
        kind = dtype.type if isinstance(value, np.generic) else type(dtype.type(0).item())
        return Scalar(node, kind), outline
    array = r.heap.array(node, dtype, like=numbers)
    return r.heap.born(Tagged(array, value.index, name=value.name)) if is_column else array, outline


def leaf_nodes(value: Any, node: Node) -> tuple[list[Node], Any]:
    """The real nodes of a number or an array that has this node, and their outline."""
    return (list(unstacked(node)), Complex(Hole, Hole)) if holds_complex(value) else ([node], Hole)


def output(r: Reading, leaf: Any, outputs: list[Node]) -> Any:
    leaf = native.forced(r.resolved(leaf))
    if leaf is None or isinstance(leaf, str):
        return leaf
    if not (is_number(leaf) or is_numeric(leaf)):
        if not (isinstance(leaf, list | Tagged | np.ndarray) or is_pandas(leaf)):
            raise Refusal(
                DerivativeError(
                    f"The function returns {type(leaf).__name__}, which is no number or "
                    "array, nor a dict, list, tuple or dataclass of those."
                )
            )
        leaf = r.call(np.asarray, leaf)
    if not (is_number(leaf) or is_numeric(leaf)):
        raise Refusal(
            DerivativeError(f"The function returns an array of {leaf.dtype}, not of numbers.")
        )
    nodes, outline = leaf_nodes(leaf, r.node(leaf))
    outputs += nodes
    return outline
