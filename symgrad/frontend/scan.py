"""Loops whose step is traced once."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from symgrad import graph as g
from symgrad.base import limits
from symgrad.base.errors import Error, InputError, ShapeError
from symgrad.base.signatures import signature_of
from symgrad.base.trees import Tree, flatten, leaves_like, tree_text, unflatten, whole_values
from symgrad.frontend import dtypes
from symgrad.frontend.array import Array, with_complex_lifted
from symgrad.frontend.lifting import as_node, is_complex
from symgrad.frontend.tracking import released
from symgrad.frontend.unshaped import Leading, Unshaped, passed_on, tie
from symgrad.graph import Node, Op
from symgrad.graph.fitting import Fit
from symgrad.graph.shapes import parse_size
from symgrad.native.float_mode import in_default_mode

_Function = TypeVar("_Function", bound=Callable[..., Any])
_WIDTH = (g.BOOL, g.INT, g.REAL).index


class _Parts(NamedTuple):
    """A nest of values as nodes. None may stand in it for nothing."""

    nodes: list[Node]
    tree: Tree
    present: list[bool]
    #: What each node was made from.
    values: list[Any]

    @staticmethod
    def of(value: Any) -> _Parts:
        leaves, tree = flatten(with_complex_lifted(value))
        values = [leaf for leaf in leaves if leaf is not None]
        nodes = [as_node(released(value)) for value in values]
        return _Parts(nodes, tree, [leaf is not None for leaf in leaves], values)

    def filled(self, nodes: Sequence[Node], leading: Sequence[Leading | None] = ()) -> Any:
        """The same nest with other nodes, which take the dtypes of the values."""
        arrays = list(map(Array, nodes))
        for a, value in zip(arrays, self.values):
            dtypes.Operands([value]).give(a)
        for a, own in zip(arrays, leading):
            a._leading = own
        rest = iter(arrays)
        return unflatten(self.tree, [next(rest) if here else None for here in self.present])


class _Trace(NamedTuple):
    slots: list[Node]
    #: What stands for the axes that lead each slot, which are known only after the step.
    marks: list[Unshaped]
    following: _Parts
    ys: _Parts

    @property
    def leading(self) -> list[Leading]:
        return [Leading(frozenset([mark])) for mark in self.marks]


class _ComplexCarryError(Exception):
    """A real carry has become complex. This has the `init` that holds it."""


def _widening(loop: _Function) -> _Function:
    @functools.wraps(loop)
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return loop(*args, **kwargs)
        except _ComplexCarryError as error:
            [init] = error.args
        return run(**signature_of(loop).bind(*args, **kwargs).arguments | {"init": init})

    return cast(_Function, run)


@in_default_mode
@_widening
def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any = None, length: Any = None
) -> tuple[Any, Any]:
    """The last carry and the stacked `y` of `carry, y = step(carry, x)`, for each row x of `xs`.

    The carry, `xs` and `y` may be tuples or dicts, and `y` may be None. Without `xs`, give
    `length`, and x is None. The step may use symbolic values from around it.

    >>> def decay(rate, pulses):
    ...     return sg.scan(lambda level, p: (rate * level + p, level), 0.0, pulses)
    >>> sg.trace(decay, pulses="n")(0.5, [4, 0, 1])
    (2.0, array([0., 4., 2.]))
    """
    if not callable(step):
        raise InputError("sg.scan takes the step first: sg.scan(step, init, xs).")
    _check_arity(
        step, "The step of sg.scan is called as step(carry, x)", "Without xs, x is None.", 2
    )
    start, rows = _Parts.of(init), _Parts.of(xs)
    for value in rows.values:
        tie(value, "the xs of sg.scan")
    fit = Fit("sg.scan", *rows.nodes)
    count = _count(rows.nodes, length, fit)
    row_slots = [g.placeholder(a.dtype, a.shape[1:]) for a in rows.nodes]

    loop = _Loop("sg.scan", step, start, rows.filled(row_slots), fit)
    sources = [_resized(a, (count, *a.shape[1:]), a.dtype) for a in rows.nodes]
    outputs = loop.following + loop.trace.ys.nodes
    return loop.results(g.scan(count, loop.carries, list(zip(row_slots, sources)), outputs))


@in_default_mode
@_widening
def while_loop(condition: Callable[[Any], Any], step: Callable[[Any], Any], init: Any) -> Any:
    """The last carry of `carry = step(carry)`, repeated for as long as `condition(carry)` holds.

    The carry is as in `scan`. A loop that converges has the derivatives of its limit.

    >>> def root(a):
    ...     return sg.while_loop(lambda x: abs(x * x - a) > 1e-12, lambda x: (x + a / x) / 2, 1.0)
    >>> sg.trace(root).value_and_grad()(1.0)
    (1.0, 0.5)
    """
    if not (callable(condition) and callable(step)):
        raise InputError(
            "sg.while_loop takes two functions first: while_loop(condition, step, init)."
        )
    for name, function in ("condition", condition), ("step", step):
        called = f"The {name} of sg.while_loop is called as {name}(carry)"
        _check_arity(function, called, "Several values are one tuple.", 1)

    def both(carry: Any, _: None) -> tuple[Any, Any]:
        return step(carry), None

    loop = _Loop("sg.while_loop", both, _Parts.of(init), None, Fit("sg.while_loop"))
    slots = loop.trace.slots
    with limits.inside_scan():
        answer = condition(loop.start.filled(slots, loop.trace.leading))
    tie(answer, "the condition of sg.while_loop")
    test = as_node(released(answer)) if answer is not None else None
    if test is None or test.dtype != g.BOOL or g.fixed(g.volume(test.shape)) != 1:
        found = "None" if test is None else f"{test.dtype} of shape {g.shape_text(test.shape)}"
        raise ShapeError(
            f"The condition of sg.while_loop must return one Boolean, but returns {found}. "
            "Compare with < or >, and join many with np.any or np.all."
        )
    test = g.element(test)
    # The condition is asked of what a step has just made, as Python would.
    [first], [go_on] = (
        g.replace([test], dict(zip(slots, values)))
        for values in ([value for _, value in loop.carries], loop.following)
    )
    if first is go_on is g.TRUE:
        raise InputError("The condition of sg.while_loop is always true, so it would never end.")
    return loop.results(g.while_loop(first, loop.carries, go_on, loop.following))[0]


class _Loop:
    """A step, traced with the dtypes that its carries keep."""

    def __init__(self, name: str, step: Any, start: _Parts, x: Any, fit: Fit) -> None:
        self.start, self.fit = start, fit

        def traced(kinds: Sequence[g.DType]) -> _Trace:
            # A carry that starts as 0 and has reals added is real. Each round widens at least one.
            while True:
                slots = [g.placeholder(dtype, a.shape) for dtype, a in zip(kinds, start.nodes)]
                trace = _run(name, step, start, slots, x)
                pairs = zip(kinds, trace.following.nodes)
                wider = [max(dtype, new.dtype, key=_WIDTH) for dtype, new in pairs]
                if wider == list(kinds):
                    return trace
                kinds = wider

        trace = traced([a.dtype for a in start.nodes])
        written = [type(leaf) is int for leaf in start.values]
        growing = [is_int and _grows(trace, k) for k, is_int in enumerate(written)]
        if any(growing):
            # A Python int cannot overflow, so one that may is real, unless it has to be an index.
            with contextlib.suppress(Error):
                trace = traced([g.REAL if y else s.dtype for s, y in zip(trace.slots, growing)])
        self.trace = trace
        self.carries = [
            (slot, _resized(a, a.shape, slot.dtype)) for slot, a in zip(trace.slots, start.nodes)
        ]
        self.following = [
            _conformed(name, new, slot, fit)
            for new, slot in zip(trace.following.nodes, trace.slots)
        ]

    def results(self, nodes: Sequence[Node]) -> tuple[Any, Any]:
        """The last carry and the `ys`, as the user nests them."""
        trace, count = self.trace, len(self.carries)
        nodes = [self.fit.checked(node) for node in nodes]
        last, stacked = _leading_axes(self.start, trace)
        results = (
            trace.following.filled(nodes[:count], last),
            trace.ys.filled(nodes[count:], stacked),
        )
        met_double = dtypes.Operands([*self.start.values, *trace.following.values]).met_double
        for a in flatten(results)[0]:
            if a is not None:
                a._met_double |= met_double
        return results


def _leading_axes(start: _Parts, trace: _Trace) -> tuple[list[Leading | None], ...]:
    """What leads the last carries and the `ys`. The use of a slot is one of all that reaches it."""

    def reaching(parameters: frozenset[Unshaped]) -> frozenset[Unshaped]:
        found, waiting = set(), list(parameters)
        while waiting:
            if (parameter := waiting.pop()) not in found:
                found.add(parameter)
                waiting += sources.get(parameter, ())
        return frozenset(found.difference(sources))

    def leading(value: Any, lost: str = "") -> Leading | None:
        parameters = reaching(passed_on(value))
        return Leading(parameters, lost) if parameters else None

    triples = zip(trace.marks, start.values, trace.following.values)
    sources = {mark: passed_on(first, following) for mark, first, following in triples}
    for mark in trace.marks:
        if mark.use:
            Leading(reaching(sources[mark])).tie(mark.use)
    # The axis of the steps would come before those of the parameters.
    stacked = [leading(value, "the ys of sg.scan") for value in trace.ys.values]
    return list(map(leading, trace.following.values)), stacked


def _check_arity(step: Callable[..., Any], called: str, hint: str, count: int) -> None:
    try:
        signature = signature_of(step, follow_wrapped=False)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*[None] * count)
    except TypeError:
        raise InputError(f"{called}, but takes {signature}. {hint}") from None


def _count(arrays: Sequence[Node], length: Any, fit: Fit) -> Node:
    if any(not a.shape for a in arrays):
        raise fit.error(
            "xs must have a first axis to loop over. The order is sg.scan(step, init, xs). "
            "Give a number of steps as length=, and use a scalar directly in the step"
        )
    lengths = [a.shape[0] for a in arrays]
    if length is not None:
        lengths.append(fit.length(parse_size(length, signed=True)))
    if not lengths:
        raise ShapeError("sg.scan needs xs to loop over, or a length.")
    return fit.same_shape((n,) for n in lengths)[0]


def _run(name: str, step: Any, start: _Parts, slots: list[Node], x: Any) -> _Trace:
    marks = [Unshaped() for _ in slots]
    with limits.inside_scan():
        result = step(start.filled(slots, [Leading(frozenset([mark])) for mark in marks]), x)
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError(
            "The step of sg.scan must return a pair (carry, y). Give None for y to keep nothing."
        )
    shape = whole_values(start.tree)
    olds, news = (leaves_like(shape, x) for x in (start.filled(start.nodes), result[0]))
    if olds and news and any(is_complex(b) > is_complex(a) for a, b in zip(olds, news)):
        wider = [a + 0j if is_complex(b) > is_complex(a) else a for a, b in zip(olds, news)]
        raise _ComplexCarryError(unflatten(shape, wider))
    leaves = leaves_like(start.tree, result[0])
    if leaves is None or [leaf is not None for leaf in leaves] != start.present:
        raise ShapeError(
            f"The step of {name} returned the carry {tree_text(flatten(result[0])[1])}, but it "
            f"must be built like init, {tree_text(start.tree)}. A list is one array, and a tuple "
            "is several."
        )
    return _Trace(slots, marks, _Parts.of(unflatten(start.tree, leaves)), _Parts.of(result[1]))


def _grows(trace: _Trace, k: int) -> bool:
    """Whether an integer carry is multiplied, or added to another, with no remainder taken."""
    if trace.slots[k].dtype != g.INT:
        return False
    order = g.walk([trace.following.nodes[k]], lambda node: node.dtype == g.INT)
    carried = g.dependents(order, [slot for slot in trace.slots if slot.dtype == g.INT])
    if any(node.op is Op.FLOORDIV for node in carried):
        return False
    for node in carried:
        terms = g.terms(node) if node.op is Op.POLY else {}
        weights = [abs(c) * len(m) for m, c in terms.items() if not carried.isdisjoint(m)]
        if sum(weights) > 1:
            return True
    return False


def _resized(value: Node, shape: g.Shape, dtype: g.DType) -> Node:
    if value.shape == shape and value.dtype == dtype:
        return value
    return g.tabulate(shape, lambda *at: g.convert(g.read(value, at), dtype))


def _conformed(name: str, new: Node, slot: Node, outer: Fit) -> Node:
    """The next carry, with the dtype and shape of the one before."""
    message = (
        f"The carry of {name} must keep its shape, but the step turns {g.shape_text(slot.shape)} "
        f"into {g.shape_text(new.shape)}. Start from an init of the full shape, and return what "
        "grows as y."
    )
    fit = Fit("")
    try:
        fit.same_shape([slot.shape, new.shape])
    except ShapeError:
        raise ShapeError(message) from None
    outer.conditions.update(dict.fromkeys(fit.conditions, g.Diagnostic("shape", message)))
    return _resized(new, slot.shape, slot.dtype)
