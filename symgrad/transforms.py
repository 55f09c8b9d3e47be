"""`grad`, `jacobian`, `hessian` and `jit`, of Python functions as they were written.

A call first tries the readings that earlier calls made: each has a test that the arguments and all
that the function captures are as they were, and a kernel that checks what was assumed.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, ParamSpec

import numpy as np

from symgrad import graph as g
from symgrad.backends import interpreter
from symgrad.base.errors import DerivativeError, Error, InputError, ShapeError, UnsupportedError
from symgrad.base.progress import say_once
from symgrad.base.trees import flatten
from symgrad.frontend.array import Array
from symgrad.frontend.python import structures
from symgrad.frontend.python.reader import Traced, output, read_call
from symgrad.frontend.python.reading import ASSUMED, Lessons, Reading, is_dear
from symgrad.frontend.python.structures import Hole
from symgrad.frontend.python.values import Refusal, Scalar, is_number, node_of, scalar
from symgrad.function import Function, function
from symgrad.graph import Node, Op
from symgrad.native.float_mode import in_default_mode
from symgrad.rewrite.simplify import simplify

P = ParamSpec("P")
_MOST_KEPT = 8
_labels = itertools.count()


class _Request(NamedTuple):
    #: "jit", "grad", "jacobian" or "hessian".
    method: str
    argnums: Any = ()
    has_aux: bool = False
    has_value: bool = False
    sparse: bool = False


class _Compiled(NamedTuple):
    """A reading that later calls can use."""

    test: Callable[[Any, Any], Any]
    run: Callable[..., Any]


class Transformed(Generic[P]):
    """What `grad`, `value_and_grad`, `jacobian`, `hessian` and `jit` return."""

    def __init__(self, fn: Callable[P, Any], request: _Request) -> None:
        if not callable(fn):
            raise InputError(f"sg.{request.method} takes a function, not {type(fn).__name__}.")
        self._fn, self._request, self._lessons = fn, request, Lessons()
        self._kept: tuple[_Compiled, ...] = ()
        #: By graph: what is derived from it, and how many calls have had it.
        self._derived: dict[Any, tuple[_Derived, int]] = {}
        self._lock, self._has_warned = threading.RLock(), False
        self.__name__ = getattr(fn, "__name__", type(fn).__name__)
        self.__wrapped__, self.__doc__ = fn, getattr(fn, "__doc__", None)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        for test, run in self._kept:
            inputs = test(args, kwargs)
            if type(inputs) is tuple:
                try:
                    return run(*inputs)
                except _AssumptionError:
                    pass
            elif inputs:
                self._lessons.varying.add(inputs)
        return self._read_and_run(args, kwargs)

    @in_default_mode
    def _read_and_run(self, args: Any, kwargs: Any) -> Any:
        if any(isinstance(x, Array) for x in (*args, *kwargs.values())):
            raise UnsupportedError(
                "This takes numbers. For symbolic arrays, call its .function(*args)."
            )
        with self._lock:
            for is_literal in False, True:
                traced = self._read(args, kwargs, is_literal)
                r = traced.reading
                derived, tables, uses = self._derive(traced)
                values = [*(r.values[node][()] for node in r.inputs), *tables]
                is_kept = not (r.has_effects or is_literal or r.captured.untestable)
                # A graph that values have decided may never be used again.
                is_compiled = uses > 1 or not (r.is_specific or is_literal or r.has_effects)
                self._warn(r)
                run = derived.checking(r.may_raise and not r.has_effects and not is_literal)
                if is_kept and is_compiled:
                    names = [*r.inputs.values(), *map(r.captured.constant, tables)]
                    self._kept = (
                        _Compiled(r.captured.test(names), run),
                        *self._kept[: _MOST_KEPT - 1],
                    )
                try:
                    return run(*values) if is_compiled else derived.interpreted(values)
                except _AssumptionError as error:
                    if r.has_effects or is_literal:
                        raise error.__cause__ or error from None
        raise AssertionError

    def _read(self, args: Any, kwargs: Any, is_literal: bool = False) -> Traced:
        return read_call(
            self._fn, args, kwargs, self._keys(args, kwargs), self._lessons, is_literal
        )

    def _keys(self, args: Any, kwargs: Any) -> list[Any]:
        """The position or keyword of each argument that is differentiated by."""
        argnums, keys = self._request.argnums, []
        try:
            names = list(inspect.signature(self._fn).parameters)
        except (TypeError, ValueError):
            names = []
        for own in argnums if isinstance(argnums, tuple | list) else [argnums]:
            k = (
                names.index(own)
                if own in names
                else own + len(args)
                if isinstance(own, int) and own < 0
                else own
            )
            key = (
                k
                if isinstance(k, int) and 0 <= k < len(args)
                else names[k]
                if isinstance(k, int) and 0 <= k < len(names)
                else k
            )
            if key not in kwargs and not (isinstance(key, int) and 0 <= key < len(args)):
                raise InputError(
                    f"argnums has {own!r}, but {self.__name__} was not given that argument."
                )
            keys.append(key)
        return keys

    def _derive(self, traced: Traced) -> tuple[_Derived, list[Any], int]:
        """With its tables as inputs, so that other data give the same graph."""
        r = traced.reading
        roots = [*traced.outputs, r.failed]
        data = [node for node in g.walk(roots) if node.op is Op.DATA] * r.has_effects
        slots = [g.variable(f"table {k}", node.dtype, node.shape) for k, node in enumerate(data)]
        *outputs, failed = g.replace(roots, dict(zip(data, slots)))
        inputs = (*r.inputs, *slots)
        key = inputs, tuple(outputs), failed, repr(traced.outline), repr(list(traced.wrt.values()))
        derived, uses = self._derived.pop(key, (None, 0))
        derived = derived or _Derived(
            self._request, inputs, outputs, failed, traced.outline, self._ordered(traced)
        )
        self._derived[key] = derived, uses + 1
        if len(self._derived) > 4 * _MOST_KEPT:
            del self._derived[next(iter(self._derived))]
        return derived, [node.table.values for node in data], uses + 1

    def _ordered(self, traced: Traced) -> list[tuple[Any, list[tuple[Node, Any]]]]:
        return [traced.wrt[key] for key in traced.order]

    def _warn(self, r: Reading) -> None:
        slow = [(site, text) for site, (text, is_slow) in r.notes.items() if is_slow]
        if slow and not self._has_warned:
            self._has_warned = True
            say_once(
                f"{self.__name__} takes a slow path. {slow[0][0]}: {slow[0][1]}. See .explain()."
            )

    @in_default_mode
    def function(self, /, *args: P.args, **kwargs: P.kwargs) -> Function:
        """The `Function` for arguments like these, with the data that is captured now bound."""
        traced = self._read(args, kwargs)
        r = traced.reading
        derived = _Derived(
            self._request,
            tuple(r.inputs),
            traced.outputs,
            r.failed,
            traced.outline,
            self._ordered(traced),
        )
        captured = {node.identity: r.values[node] for node in list(r.inputs)[traced.passed :]}
        return derived.whole().bind(captured) if captured else derived.whole()

    @in_default_mode
    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """For each loop, branch and call that matters: whether it is compiled, and if not, why."""
        r = self._read(args, kwargs).reading
        notes = sorted(r.notes.items())
        lines = [
            f"{site} {_KINDS.get(site.kind, site.kind)}: {'slow: ' * is_slow}{text}"
            for site, (text, is_slow) in notes
        ]
        if r.captured.untestable:
            lines.append(f"slow: {r.captured.untestable}, so each call is read again")
        is_slow = r.has_effects or r.captured.untestable or any(slow for _, (_, slow) in notes)
        return "\n".join(
            [f"{self.__name__} is {'partly slow' if is_slow else 'compiled'}.", *lines]
        )

    def _in_reading(self, r: Reading, args: Any, kwargs: Any) -> Any:
        """Inside code that is being read, the derivative becomes part of its graph."""
        given, wrt, labels = dict(enumerate(args)) | kwargs, [], set()

        def named(leaf: Any, found: list[tuple[Node, Any]]) -> Any:
            if leaf is None or isinstance(leaf, str | bool):
                return leaf
            leaf = leaf if is_number(leaf) else r.call(np.asarray, leaf, float)
            node = g.to_real(node_of(leaf)) if is_number(leaf) else r.contents(leaf)
            labels.add(label := f"argument {next(_labels)}")
            found.append((g.name(node, label), np.dtype(float)))
            r.make_active(found[-1][0])
            return (
                Scalar(found[-1][0], np.float64) if is_number(leaf) else r.heap.array(found[-1][0])
            )

        for key in self._keys(args, kwargs):
            found: list[tuple[Node, Any]] = []
            outline = structures.map_leaves(
                lambda x: x if x is None or isinstance(x, str | bool) else Hole, given[key]
            )
            given[key] = structures.map_leaves(functools.partial(named, found=found), given[key])
            wrt.append((outline, found))
        result = r.call(
            r.attribute(self, "_fn"),
            *[given[k] for k in range(len(args))],
            **{k: given[k] for k in kwargs},
        )
        if self._request.method == "jit":
            return result
        outputs: list[Node] = []
        outline = structures.map_leaves(lambda leaf: output(r, leaf, outputs), result)
        targets = [node for _, found in wrt for node, _ in found]
        leaves = [node for node in g.walk([*outputs, *targets]) if node.op is Op.INPUT]
        slots = [g.variable(f"x{k}", node.dtype, node.shape) for k, node in enumerate(leaves)]
        new = dict(
            zip([*outputs, *targets], g.replace([*outputs, *targets], dict(zip(leaves, slots))))
        )
        wrt = [(own, [(new[node], dtype) for node, dtype in found]) for own, found in wrt]
        try:
            derived = _Derived(
                self._request._replace(sparse=False),
                slots,
                [new[x] for x in outputs],
                g.FALSE,
                outline,
                wrt,
            )
            found_nodes = derived.inlined(leaves)
        except Error as error:
            raise Refusal(error) from None
        nodes = g.transform(
            found_nodes, lambda n: n.args[0] if n.op is Op.NAME and n.label in labels else n
        )
        return derived.nested(
            [r.heap.array(n) if n.shape else scalar(n, g.NUMPY_DTYPES[n.dtype]) for n in nodes]
        )

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._fn, *self._request)

    def __repr__(self) -> str:
        method = "value_and_" * self._request.has_value + self._request.method
        return f"<sg.{method} of {self.__name__}>"


_KINDS = {"end": "return", "test": "while", "range": "for", "extreme": "max or min"}


def _restore(fn: Any, *request: Any) -> Any:
    """Stored pickles refer to this by its module and its name, so neither may change."""
    return Transformed(fn, _Request(*request))


class _AssumptionError(Exception):
    """The kernel does not hold for these arguments."""


class _Derived:
    """The Functions for one graph, and how their results nest."""

    def __init__(
        self,
        request: _Request,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        failed: Node,
        outline: Any,
        wrt: Sequence[tuple[Any, list[tuple[Node, Any]]]],
    ) -> None:
        self.request, self.inputs, self.wrt, method = (
            request,
            list(map(Array, inputs)),
            wrt,
            request.method,
        )
        self.outline, self.aux_outline = outline, None
        if request.has_aux:
            if not (isinstance(outline, tuple | list) and len(outline) == 2):
                raise DerivativeError(
                    "With has_aux=True the function must return a pair (value, aux)."
                )
            self.outline, self.aux_outline = outline
        self.count = _holes(self.outline)
        values, aux = outputs[: self.count], outputs[self.count :]
        if method in ("grad", "hessian") and (
            self.outline is not Hole or g.fixed(g.volume(values[0].shape)) != 1
        ):
            found = (
                f"shape {g.shape_text(values[0].shape)}"
                if self.outline is Hole
                else repr(type(self.outline).__name__)
            )
            raise DerivativeError(
                f"sg.{method} needs a function that returns one number, but it returns {found}. "
                "Use sg.jacobian, np.sum, or has_aux=True for further results."
            )
        if method in ("grad", "hessian"):
            values = [g.element(values[0])]
        self.targets = [pair for _, found in wrt for pair in found]
        # A name that no output uses must still be in the graph.
        unused = [t for t, _ in self.targets if t.op is Op.NAME and t not in g.walk(values)]
        values = [g.require(~failed, value, ASSUMED) for value in values]
        if not values and failed is not g.FALSE:
            values = [g.require(~failed, g.ZERO, ASSUMED)]
        self._unused = {t: k for k, (t, _) in enumerate(self.targets) if t in unused}
        self.value = function(
            self.inputs, tuple(map(Array, values)) if len(values) != 1 else Array(values[0])
        )
        self.aux = function(self.inputs, tuple(map(Array, aux))) if aux else None
        used = tuple(
            [t.label if t.op is Op.NAME else Array(t) for t, _ in self.targets if t not in unused]
        )
        self._is_one = len(self.targets) == 1
        self.main = self.value
        if unused and method != "jit":
            raise DerivativeError(
                "A nested derivative is by an argument that the function does not use. "
                "Leave that out of argnums."
            )
        if method != "jit":
            by = used[0] if self._is_one else used
            options: Any = (
                {"value": request.has_value} if method == "grad" else {"sparse": request.sparse}
            )
            self.main = getattr(self.value, method)(by, **options)

    def whole(self) -> Function:
        return self.main

    def nested(self, leaves: Sequence[Any]) -> Any:
        """The result, from the leaves of the main Function's and then the aux's."""
        request, rest = self.request, iter(leaves)
        is_many = isinstance(request.argnums, tuple | list)

        def by_arguments(take: Callable[[Any], Any]) -> Any:
            parts = []
            for outline, found in self.wrt:
                blocks = iter([take(dtype) for _, dtype in found])
                parts.append(structures.filled(outline, blocks, keep=False))
            return tuple(parts) if is_many else parts[0]

        def block(dtype: Any) -> Any:
            own = next(rest)
            return (
                own.astype(dtype)
                if dtype != np.float64
                and isinstance(own, np.ndarray)
                and dtype.kind == "f"
                and not self._is_symbolic
                else own
            )

        value = (
            structures.filled(self.outline, rest)
            if request.method == "jit" or request.has_value
            else None
        )
        if request.method == "jit":
            return value
        if request.method == "grad":
            result = by_arguments(block)
        elif request.method == "hessian":
            result = by_arguments(lambda _: by_arguments(block))
        else:
            result = structures.map_leaves(
                lambda leaf: by_arguments(block) if leaf is Hole else None, self.outline
            )
        if request.has_aux:
            aux = structures.filled(self.aux_outline, rest)
            return ((value, aux), result) if request.has_value else (result, aux)
        return (value, result) if request.has_value else result

    _is_symbolic = False

    def inlined(self, nodes: Sequence[Node]) -> list[Node]:
        self._is_symbolic = True
        parts = [
            part(*map(Array, nodes)) if nodes else part() for part in (self.main, self.aux) if part
        ]
        return [x._node if isinstance(x, Array) else g.data(x) for x in flatten(tuple(parts))[0]]

    def checking(self, may_raise: bool) -> Callable[..., Any]:
        """The call on the inputs' values."""
        main, aux = self.main, self.aux
        is_plain = (
            self.outline is Hole
            and not self.request.has_aux
            and not isinstance(self.request.argnums, tuple | list)
        )
        is_plain &= all(own is Hole and found[0][1] == np.float64 for own, found in self.wrt)
        is_plain |= self.request.method == "jit" and self.outline is Hole

        def run(*values: Any) -> Any:
            try:
                result = main(*values)
                more = aux(*values) if aux else ()
            except ShapeError as error:
                if isinstance(error, MemoryError):
                    raise
                raise _AssumptionError from error
            if may_raise and not _is_finite(result):
                raise _AssumptionError
            return result if is_plain else self.nested(flatten((result, more))[0])

        return run

    def interpreted(self, values: Sequence[Any]) -> Any:
        """Without compiling, unless the graph is large or has need of a careful kernel."""
        programs = (
            []
            if self.request.sparse
            else [part._definition.program for part in (self.main, self.aux) if part]
        )
        if programs and not any(is_dear(g.walk(program.roots)) for program in programs):
            try:
                leaves = [
                    x[()]
                    for program in programs
                    for x in interpreter.run(closed_values(program), values)
                ]
            except ShapeError as error:
                raise _AssumptionError from error
            if _is_finite(tuple(leaves)):
                return self.nested([x.item() if not x.ndim else np.array(x) for x in leaves])
        return self.checking(False)(*values)


def closed_values(program: g.Program) -> g.Program:
    return program.with_roots(simplify(program.roots))


def _holes(outline: Any) -> int:
    found: list[Any] = []
    structures.map_leaves(found.append, outline)
    return sum(leaf is Hole for leaf in found)


def _is_finite(result: Any) -> bool:
    if type(result) is tuple:
        return all(map(_is_finite, result))
    return (
        math.isfinite(result)
        if type(result) is float
        else bool(
            np.isfinite(
                getattr(result, "data", result) if hasattr(result, "toarray") else result
            ).all()
        )
    )


def grad(fn: Callable[P, Any], argnums: Any = 0, has_aux: bool = False) -> Transformed[P]:
    """The gradient of a Python function that returns one number, as it was written.

    `argnums` is the position or name of an argument, or a tuple of those. With `has_aux`, the
    function returns `(value, aux)`, and the result is `(gradient, aux)`.

    >>> sg.grad(np.sin)(0.0)
    1.0
    """
    return Transformed(fn, _Request("grad", argnums, has_aux))


def value_and_grad(fn: Callable[P, Any], argnums: Any = 0, has_aux: bool = False) -> Transformed[P]:
    """`(value, gradient)` from one kernel, as `scipy.optimize.minimize(..., jac=True)` takes it.

    >>> sg.value_and_grad(np.linalg.norm)([3.0, 4.0])
    (5.0, array([0.6, 0.8]))
    """
    return Transformed(fn, _Request("grad", argnums, has_aux, True))


def jacobian(fn: Callable[P, Any], argnums: Any = 0, sparse: bool = False) -> Transformed[P]:
    """The Jacobian, of shape `output.shape + argument.shape`, or a `csr_array` if `sparse`.

    >>> sg.jacobian(np.cumsum)([1.0, 2.0])
    array([[1., 0.],
           [1., 1.]])
    """
    return Transformed(fn, _Request("jacobian", argnums, sparse=sparse))


def hessian(fn: Callable[P, Any], argnums: Any = 0, sparse: bool = False) -> Transformed[P]:
    """The Hessian of a function that returns one number.

    >>> sg.hessian(np.prod)([2.0, 3.0])
    array([[0., 1.],
           [1., 0.]])
    """
    return Transformed(fn, _Request("hessian", argnums, sparse=sparse))


def jit(fn: Callable[P, Any]) -> Transformed[P]:
    """The function itself, compiled.

    >>> sg.jit(np.hypot)(3.0, 4.0)
    5.0
    """
    return Transformed(fn, _Request("jit"))
