"""Reading Python code for declared shapes, and for no call in particular."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import numbers
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import Error, InputError, ShapeError
from symgrad.base.signatures import signature_of
from symgrad.base.trees import Tree, flatten, unflatten
from symgrad.frontend import dtypes
from symgrad.frontend.array import Array, asarray, with_complex_lifted
from symgrad.frontend.python.captured import is_library
from symgrad.frontend.python.driver import read_symbolic
from symgrad.frontend.tracking import released
from symgrad.frontend.unshaped import Leading, Unshaped, passed_on
from symgrad.graph import Op
from symgrad.graph.shapes import parse_shape
from symgrad.program.branching import by_dtype
from symgrad.program.definition import Definition, TracedCode
from symgrad.program.making import define, meets_double
from symgrad.program.matching import listed, short_text

_Parameter = inspect.Parameter
_Loop = TypeVar("_Loop", bound=Callable[..., Any])
_MANY = (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)


class _Private(str):
    """A name that equals no other, so that a trace cannot capture an outer array of that name."""

    __slots__ = ()
    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__


def traced(code: Callable[..., Any], shapes: Mapping[str, Any]) -> Definition:
    if not callable(code):
        raise InputError(
            f"sg.trace takes a Python function, not {short_text(code)}. "
            "For a formula, use sg.function(inputs, outputs)."
        )
    parameters = _parameters(code, shapes)
    declared = {
        p.name: shapes.get(p.name, ()) for p in parameters if p.name in shapes or not _is_setting(p)
    }
    keys = Counter(_keys(declared))
    inputs = {name: _symbolic(name, name, shape, keys) for name, shape in declared.items()}
    unshaped = {name: Unshaped() for name in inputs if name not in shapes}
    call = functools.partial(_call, code, parameters)
    uses: list[tuple[str, g.Node]] = []
    variables: list[tuple[str, g.Node]] = []
    read = functools.partial(call, run=functools.partial(read_symbolic, uses, variables))
    try:
        trace = _run(read, inputs, unshaped, np.float64)
    except Exception as error:
        _explain(error, [p for p in parameters if p.name in unshaped], inputs, unshaped)
        raise
    outputs, single = trace.outputs, trace
    if trace.questions:
        try:
            single = _run(read, inputs, unshaped, np.float32)
        except Exception:
            single = trace._replace(outputs=[])
        singles = single.outputs if single.tree == trace.tree else []
        outputs = by_dtype(outputs, singles, trace.questions | single.questions)
    definition = define(inputs, unflatten(trace.tree, outputs))
    defaults = {p.name: p.default for p in parameters if _is_number(p.default)}
    marked, declared_as = list(definition.inputs), definition.arguments.parameters
    order = g.walk([node for _, node in uses])
    for k, array in enumerate(flatten(inputs)[0]):
        # Once the code has left the array's own axes, it would hold no pandas object either.
        reached = g.dependents(order, [array._node])
        own_uses = [
            use for use, node in uses if node in reached and node.shape[:1] == array._node.shape[:1]
        ]
        marked[k] = marked[k]._replace(python_uses=tuple(dict.fromkeys(["*", *own_uses])))
    for name, slots, *_ in declared_as:
        if own := unshaped.get(name):
            outside = tuple([k for k, leading in enumerate(trace.leading) if own not in leading])
            k = slots[0]
            marked[k] = marked[k]._replace(scalar_use=own.use, unbatched_outputs=outside)
    own_code = TracedCode(call, flatten(inputs)[1], functools.partial(traced, code, shapes))
    own_code = own_code._replace(variables=variables, inputs=[a._node for a in flatten(inputs)[0]])
    given = [p._replace(default=defaults.get(p.name, p.default)) for p in declared_as]
    return dataclasses.replace(
        definition.with_arguments(parameters=tuple(given)),
        inputs=tuple(marked),
        results=definition.results._replace(meets_double=meets_double(single.outputs)),
        written=definition.written._replace(code=own_code),
    )


class _Trace(NamedTuple):
    outputs: list[Any]
    tree: Tree
    #: For each output, the parameters whose axes it would have.
    leading: list[frozenset[Unshaped]]
    #: The sets of inputs whose common dtype the code asked for.
    questions: set[frozenset[g.Node]]


def _run(
    call: Callable[[Mapping[str, Any]], Any],
    inputs: Mapping[str, Any],
    unshaped: Mapping[str, Unshaped],
    precision: type,
) -> _Trace:
    leaves, tree = flatten(inputs)
    nodes = [a._node for a in leaves]
    arguments = unflatten(tree, map(Array, nodes))
    for name, parameter in unshaped.items():
        arguments[name]._leading = Leading(frozenset([parameter]))
    with dtypes.assuming(precision) as questions:
        outputs, tree = flatten(with_complex_lifted(call(arguments)))
    leading = [passed_on(output) for output in outputs]
    own = {asked.intersection(nodes) for asked in questions}
    return _Trace(list(map(released, outputs)), tree, leading, own)


def _call(
    code: Any, parameters: Sequence[_Parameter], inputs: Mapping[str, Any], run: Any = operator.call
) -> Any:
    # Copies, since the code may change the dicts that it is given.
    values = {name: _copied(value) for name, value in inputs.items()}
    placed = [p for p in parameters if p.kind != p.KEYWORD_ONLY]
    while placed and placed[-1].name not in values:
        placed.pop()
    args = [values.pop(p.name, p.default) for p in placed]
    is_starred = bool(placed) and placed[-1].name == _starred(code)
    if is_starred and (isinstance(args[-1], tuple) or getattr(args[-1], "shape", None)):
        args.extend(args.pop())
    return run(code, *args, **values)


def _explain(
    error: Exception,
    left_out: Sequence[_Parameter],
    inputs: Mapping[str, Any],
    unshaped: Mapping[str, Unshaped],
) -> None:
    """Adds to an error that it may come from parameters that have no shape."""
    needed = getattr(error, "inputs", ())
    blamed = [p.name for p in left_out if inputs[p.name]._node in needed]
    scalars = [p.name for p in left_out if not _is_number(p.default) and unshaped[p.name].use]
    if blamed and len(blamed) == len(needed):
        advice = (
            f"To keep {listed(blamed)} a Python number, fix it with functools.partial, or make it "
            "keyword-only with a default: any other parameter is an input."
        )
    elif scalars:
        advice = (
            f"A parameter without a shape is a scalar, here {listed(scalars)}. Declare the shape "
            f'of each array, as in sg.trace(fn, {scalars[0]}="n").'
        )
    else:
        return
    if isinstance(error, Error):
        error.args = (f"{error} {advice}",)
    else:
        error.add_note(advice)


def reading_steps(loop: _Loop) -> _Loop:
    """`scan` or `while_loop`, whose step is read even where no function is being traced."""

    @functools.wraps(loop)
    def run(*args: Any, **kwargs: Any) -> Any:
        if all(is_library(own) for own in (*args, *kwargs.values()) if callable(own)):
            return loop(*args, **kwargs)
        leaves, tree = flatten(read_symbolic([], [], loop, *args, **kwargs))
        return unflatten(tree, [leaf if leaf is None else asarray(leaf) for leaf in leaves])

    return cast(_Loop, run)


def _starred(code: Callable[..., Any]) -> str | None:
    """The name of its `*args`."""
    try:
        declared = signature_of(code).parameters.values()
    except (TypeError, ValueError):
        return None
    return next((p.name for p in declared if p.kind == p.VAR_POSITIONAL), None)


def _parameters(code: Callable[..., Any], shapes: Mapping[str, Any]) -> list[_Parameter]:
    try:
        declared = list(signature_of(code).parameters.values())
    except (TypeError, ValueError):
        declared = [_Parameter("args", _Parameter.VAR_POSITIONAL)]
    parameters = [p for p in declared if p.kind not in _MANY]
    extra = [name for name in shapes if name not in {p.name for p in parameters}]
    kinds = {p.kind for p in declared}
    if extra and kinds.isdisjoint(_MANY):
        raise InputError(
            f"{getattr(code, '__name__', 'The function')} has no parameter {listed(extra)}. "
            f"Its parameters are {listed(p.name for p in parameters) or 'none'}."
        )
    by_name = _Parameter.VAR_POSITIONAL not in kinds
    kind = _Parameter.KEYWORD_ONLY if by_name else _Parameter.POSITIONAL_OR_KEYWORD
    return parameters + [_Parameter(name, kind) for name in extra]


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _is_setting(parameter: _Parameter) -> bool:
    """Whether it keeps its default: that is no number, or it is keyword-only."""
    if parameter.default is _Parameter.empty:
        return False
    return parameter.kind == parameter.KEYWORD_ONLY or not _is_number(parameter.default)


def _is_input(item: Any) -> bool:
    return isinstance(item, Array) and all(x._node.op is Op.INPUT for x in flatten(item)[0])


def _keys(shape: Any) -> list[str]:
    """Those of every dict in a shape, as often as they occur."""
    if isinstance(shape, Mapping):
        return [*map(str, shape), *_keys(list(shape.values()))]
    return [key for part in shape for key in _keys(part)] if isinstance(shape, tuple | list) else []


def _symbolic(name: str, path: str, shape: Any, keys: Counter[str]) -> Any:
    """An array in a dict is called by its key, or by its path if others have that key too."""
    if _is_input(shape):
        leaves, tree = flatten(shape)
        return unflatten(tree, map(_same_input, leaves))
    if isinstance(shape, Mapping):
        parts = {}
        for key, part in shape.items():
            own = f"{path}_{key}"
            parts[key] = _symbolic(str(key) if keys[str(key)] == 1 else own, own, part, keys)
        return parts
    if _is_named(shape) or (isinstance(shape, tuple | list) and any(map(_is_several, shape))):
        items = enumerate(shape)
        arrays = [_symbolic(f"{name}{k}", f"{path}_{k}", part, keys) for k, part in items]
        return type(shape)(*arrays) if _is_named(shape) else tuple(arrays)
    try:
        return Array(g.variable(_Private(name), g.REAL, parse_shape(shape)))
    except ShapeError as error:
        raise ShapeError(f"The shape given for {name} is wrong. {error}") from None


def _same_input(given: Array) -> Array:
    own = Array(given._node)
    own._assumption = given._assumption
    return own


def _is_several(part: Any) -> bool:
    """Whether an item of a tuple shows it to be several arrays, not the shape of one."""
    if _is_input(part):
        return bool(part.ndim or flatten(part)[0][0]._node.dtype != g.INT)
    return isinstance(part, tuple | list | Mapping | sp.Tuple)


def _is_named(shape: Any) -> bool:
    """A named tuple has a shape for each field."""
    return isinstance(shape, tuple) and hasattr(shape, "_fields")


def _copied(value: Any) -> Any:
    leaves, tree = flatten(value)
    return unflatten(tree, leaves)
