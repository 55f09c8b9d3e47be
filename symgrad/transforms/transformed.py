"""A function that is read when it is called.

A call first tries the readings that earlier calls made: each has a test that the arguments and all
that the function captures are as they were, and a kernel that checks what was assumed.
"""

from __future__ import annotations

import copy
import functools
import itertools
import pkgutil
import threading
from collections.abc import Callable
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Self, TypeVar, overload

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import Error, InputError, UnsupportedError
from symgrad.base.progress import say_once
from symgrad.base.signatures import signature_of
from symgrad.base.trees import Complex, flatten
from symgrad.frontend.array import Array
from symgrad.frontend.python import patched, structures
from symgrad.frontend.python.driver import Argument, Traced, leaf_nodes, output, read_call
from symgrad.frontend.python.inputs import Lessons
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.structures import Hole
from symgrad.frontend.python.values import Refusal, Scalar, holds_complex, is_number, widened
from symgrad.function import Function
from symgrad.functions.complex_numbers import ComplexNode, stacked
from symgrad.graph import Node, Op
from symgrad.native.float_mode import in_default_mode
from symgrad.program.definition import TracedCode
from symgrad.program.inputs import whole_name
from symgrad.transforms import pickling
from symgrad.transforms.derived import AssumptionError, Derived, Request

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
_MOST_KEPT = 8
_KINDS = {"end": "return", "test": "while", "range": "for", "extreme": "max or min"}
_labels = itertools.count()


class _Kept(NamedTuple):
    """A reading that later calls can use."""

    test: Callable[[Any, Any], Any]
    run: Callable[..., Any]
    #: Readings with the same key have the same graph, and tests of the same form.
    key: Any
    is_compiled: bool


class Transformed(Generic[P, R]):
    """What `grad`, `value_and_grad`, `jacobian`, `hessian` and `jit` return."""

    def __init__(self, fn: Callable[P, Any], request: Request) -> None:
        if not callable(fn):
            raise InputError(f"sg.{request.method} takes a function, not {type(fn).__name__}.")
        self._fn, self._request, self._lessons = fn, request, Lessons()
        self._kept: tuple[_Kept, ...] = ()
        #: By graph, what is derived from it.
        self._derived: dict[Any, Derived] = {}
        self._lock, self._has_warned = threading.RLock(), False
        self.__name__ = getattr(fn, "__name__", type(fn).__name__)
        self.__wrapped__, self.__doc__ = fn, getattr(fn, "__doc__", None)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        changed = ()
        for test, run, _, _ in self._kept:
            inputs = test(args, kwargs)
            if type(inputs) is tuple:
                try:
                    return run(*inputs)
                except AssumptionError:
                    pass
            else:
                changed += (inputs,)  # type: ignore[assignment]
        self._lessons.varying.update(changed)
        return self._read_and_run(args, kwargs)

    @in_default_mode
    def _read_and_run(self, args: Any, kwargs: Any) -> Any:
        if any(isinstance(x, Array) for x in (*args, *kwargs.values())):
            raise UnsupportedError(
                "This takes numbers. For symbolic arrays, call .function(*args)."
            )
        for is_literal in False, True:
            with self._lock:
                traced = self._read(args, kwargs, is_literal)
                r = traced.reading
                derived, tables = self._derive(traced)
                self._warn(r)
                is_once = r.has_effects or r.is_literal
                # A graph that values have decided may never be used again.
                is_compiled = derived.is_worth_compiling() or not (r.is_specific or is_once)
                run = derived.checking(r.may_raise and not is_once)
                if not (is_once or r.captured.untestable):
                    test = r.captured.test([*r.inputs.values(), *map(r.captured.constant, tables)])
                    self._keep(_Kept(test, run, (derived, tuple(r.captured.lines)), is_compiled))
            values = [*(r.values[node][()] for node in r.inputs), *tables]
            try:
                return run(*values) if is_compiled else derived.interpreted(values, run)
            except AssumptionError as error:
                if is_once:
                    raise error.__cause__ or error from None
        raise AssertionError

    def _keep(self, own: _Kept) -> None:
        """Of the readings with no kernel yet only the last, since those take long to try."""
        derived, compiled = own.key[0], own._replace(is_compiled=True)

        @in_default_mode
        def on_trial(*values: Any) -> Any:
            if not derived.holds(values):
                raise AssumptionError
            if not derived.is_worth_compiling():
                return derived.interpreted(values, compiled.run)
            with self._lock:
                self._keep(compiled)
            return compiled.run(*values)

        others = [k for k in self._kept if k.key != own.key and k.is_compiled]
        if own.is_compiled:
            self._kept = (own, *others)[:_MOST_KEPT]
        else:
            self._kept = (*others, own._replace(run=on_trial))

    def _read(
        self, args: Any, kwargs: Any, is_literal: bool = False, is_for_function: bool = False
    ) -> Traced:
        keys = self._keys(args, kwargs)
        return read_call(self._fn, args, kwargs, keys, self._lessons, is_literal, is_for_function)

    def _keys(self, args: Any, kwargs: Any) -> list[Any]:
        """The position or keyword of each argument that is differentiated by."""
        argnums, keys = self._request.argnums, list[Any]()
        try:
            names = list(signature_of(self._fn).parameters)
        except (TypeError, ValueError):
            names = []
        for own in argnums if isinstance(argnums, tuple | list) else [argnums]:
            k = names.index(own) if own in names else own
            if isinstance(k, int) and -len(args) <= k < len(args):
                keys.append(k % len(args))
            elif (name := names[k] if isinstance(k, int) and 0 <= k < len(names) else k) in kwargs:
                keys.append(name)
            else:
                raise InputError(f"argnums has {own!r}, but {self.__name__} got no such argument.")
        if len(set(keys)) < len(keys):
            raise InputError(f"argnums names an argument twice: {argnums!r}.")
        return keys

    def _derive(self, traced: Traced) -> tuple[Derived, list[Any]]:
        """If each call is read, its tables are inputs, so that other data give the same graph."""
        r = traced.reading
        roots = [*traced.outputs, r.failed]
        data = [node for node in g.walk(roots) if node.op is Op.DATA] * r.has_effects
        slots = [g.variable(f"table {k}", node.dtype, node.shape) for k, node in enumerate(data)]
        *outputs, failed = g.replace(roots, dict(zip(data, slots)))
        inputs = (*r.inputs, *slots)
        key = inputs, tuple(outputs), failed, repr(traced.outline), repr(traced.wrt)
        derived = self._derived.pop(key, None)
        if derived is None:
            derived = Derived(self._request, inputs, outputs, failed, traced.outline, traced.wrt)
        self._derived[key] = derived
        if len(self._derived) > 4 * _MOST_KEPT:
            del self._derived[next(iter(self._derived))]
        return derived, [node.table.values for node in data]

    def _warn(self, r: Reading) -> None:
        slow = [f"{site}: {text}" for site, (text, is_slow) in r.notes.items() if is_slow]
        slow += [r.captured.untestable] * bool(r.captured.untestable)
        if slow and not self._has_warned:
            self._has_warned = True
            say_once(f"{self.__name__} takes a slow path. {slow[0]}. See .explain().")

    @in_default_mode
    def function(self, /, *args: P.args, **kwargs: P.kwargs) -> Function:
        """The `Function` for arguments like these, with the data that is captured now bound."""
        traced, derived = self._for_function(args, kwargs)
        r = traced.reading
        nodes = list(r.inputs)[traced.passed :]
        captured = {node.identity: r.values[node] for node in nodes}
        for real in filter(r.pairs.get, nodes):
            parts = captured.pop(real.identity), captured.pop(r.pairs[real].identity)
            captured[whole_name(real.identity)] = Complex(*parts)
        return derived.main.bind(captured) if captured else derived.main

    def _for_function(self, args: Any, kwargs: Any) -> tuple[Traced, Derived]:
        # An argument must not be taken for the same array that the function also captures.
        own = lambda leaf: leaf.copy("K") if type(leaf) is np.ndarray else leaf
        with self._lock:
            traced = self._read(
                tuple(map(own, args)), {k: own(x) for k, x in kwargs.items()}, is_for_function=True
            )
        r, request = traced.reading, self._request

        def call(_: Any) -> Any:
            given, named = copy.deepcopy((args, kwargs))
            result = self._fn(*given, **named)
            leaves = structures.leaves(result[0] if request.has_aux else result)
            return tuple([leaf for leaf in leaves if not isinstance(leaf, str | None)])

        code = TracedCode(
            call,
            flatten(tuple(r.inputs))[1],
            lambda: self._for_function(args, kwargs)[1].value._definition,
            dict(enumerate(map(r.values.get, r.inputs))),
            r.assigned,
            list(r.inputs),
        )
        parts = traced.outputs, r.failed, traced.outline, traced.wrt
        return traced, Derived(request, list(r.inputs), *parts, code, r.pairs)

    @in_default_mode
    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """For each loop, branch and call that matters: whether it is compiled, and if not, why."""
        with self._lock:
            r = self._read(args, kwargs).reading
        lines = [
            f"{site} {_KINDS.get(site.kind, site.kind)}: {'slow: ' * is_slow}{text}"
            for site, (text, is_slow) in sorted(r.notes.items())
        ]
        if r.captured.untestable:
            lines.append(f"slow: {r.captured.untestable}, so each call is read again")
        is_slow = r.has_effects or r.captured.untestable or any(s for _, s in r.notes.values())
        verdict = f"{self.__name__} is {'partly slow' if is_slow else 'compiled'}."
        return "\n".join([verdict, *dict.fromkeys(lines)])

    def _in_reading(self, r: Reading, args: Any, kwargs: Any) -> Any:
        """Inside code that is being read, the derivative becomes part of its graph."""
        given, wrt = dict(enumerate(args)) | kwargs, []

        def named(own: Argument, outlines: list[Any], leaf: Any) -> Any:
            if leaf is None or isinstance(leaf, str | bool):
                outlines.append(leaf)
                return leaf
            leaf = leaf if is_number(leaf) else r.call(np.asarray, leaf)
            kind = np.complex128 if holds_complex(leaf) else np.float64
            nodes, outline = leaf_nodes(leaf, widened(leaf, r.node(leaf), kind))
            nodes = [g.name(node, f"argument {next(_labels)}") for node in nodes]
            for node in nodes:
                own.nodes.append(node)
                own.dtypes.append(np.dtype(float))
                r.make_active(node)
            outlines.append(outline)
            node = stacked(ComplexNode(*nodes)) if nodes[1:] else nodes[0]
            return Scalar(node, kind) if is_number(leaf) else r.heap.array(node, kind)

        for key in self._keys(args, kwargs):
            own = Argument(structures.map_leaves(lambda _: Hole, given[key]), [], [])
            outlines: list[Any] = []
            given[key] = structures.map_leaves(functools.partial(named, own, outlines), given[key])
            wrt.append(own._replace(outline=structures.filled(own.outline, iter(outlines))))
        own_args = [given.pop(k) for k in range(len(args))]
        earlier = set(r.decisions)
        result = r.call(r.attribute(self, "_fn"), *own_args, **given)
        if self._request.method == "jit":
            return result
        outputs: list[Node] = []
        outline = structures.map_leaves(lambda leaf: output(r, leaf, outputs), result)
        # Each argument is an input of its own, so that nothing behind it is differentiated.
        targets = [node for own in wrt for node in own.nodes]
        decisions = {node: site for node, site in r.decisions.items() if node not in earlier}
        if found := patched.patches(r, decisions, [x for x in targets if not r.has_slots(x)])[0]:
            patched.refuse(r, found)
        leaves = g.walk(outputs, lambda node: node not in targets)
        leaves = [*targets, *(node for node in leaves if node.op is Op.INPUT)]
        slots = {x: g.variable(f"x{k}", x.dtype, x.shape) for k, x in enumerate(leaves)}
        wrt = [own._replace(nodes=[slots[node] for node in own.nodes]) for own in wrt]
        request, outputs = self._request._replace(sparse=False), g.replace(outputs, slots)
        try:
            derived = Derived(request, list(slots.values()), outputs, g.FALSE, outline, wrt)
            nodes = derived.inlined([x.args[0] if x in targets else x for x in leaves])
        except Error as error:
            raise Refusal(error) from None
        parts = list(map(Array, nodes))
        for part in parts:
            part._dtype = np.dtype(g.NUMPY_DTYPES[part._node.dtype])
        lowered = lambda x: r.lowered(x) if isinstance(x, Array) else x
        return structures.map_leaves(lowered, derived.nested(parts))

    @overload
    def __get__(self, instance: None, owner: Any = None) -> Self: ...

    @overload
    def __get__(
        self: Transformed[Concatenate[Any, Q], R], instance: object, owner: Any = None
    ) -> Callable[Q, R]: ...

    @overload
    def __get__(self, instance: object, owner: Any = None) -> Any: ...

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        # As a decorator it has taken the name by which the function itself would be stored.
        module, path = pickling.name_of(self)
        if path and module != "__main__":
            return pkgutil.resolve_name, (f"{module}:{path}",)
        # Another process has another `__main__`, so cloudpickle must get to see the function.
        fn = self._renamed if path else self._fn
        return _restore, (fn, *self._request), pickling.sources(self._fn) or None

    def __setstate__(self, sources: list[tuple[str, int, str]]) -> None:
        pickling.receive(sources)

    @functools.cached_property
    def _renamed(self) -> Any:
        return pickling.renamed(self._fn, f"{pickling.name_of(self)[1]}._renamed")

    def __repr__(self) -> str:
        method = "value_and_" * self._request.has_value + self._request.method
        return f"<sg.{method} of {self.__name__}>"


def _restore(fn: Any, *request: Any) -> Any:
    """Stored pickles refer to this by its module and its name, so neither may change."""
    return Transformed(fn, Request(*request))
