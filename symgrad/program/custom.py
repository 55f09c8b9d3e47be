"""`sg.custom`: a Function whose inside is the user's own code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from symgrad import graph as g
from symgrad.base.errors import InputError, ShapeError
from symgrad.base.signatures import signature_of
from symgrad.base.trees import flatten
from symgrad.graph import Node, Op, Program
from symgrad.graph.fitting import Fit
from symgrad.program.definition import (
    Arguments,
    Definition,
    Input,
    Parameter,
    Results,
    Symbols,
    unused_name,
)
from symgrad.program.inlining import inlined
from symgrad.program.inputs import usable_name
from symgrad.program.matching import short_text
from symgrad.rewrite.requirements import program_of
from symgrad.routines.blackbox import Backward, Forward, Jacobian, Tangent
from symgrad.routines.blackbox.callback import Box, BoxCaller
from symgrad.routines.blackbox.signature import parse_signature


def define_box(
    text: Any, forward: Any, vjp: Any, jacobian: Any, differences: Any, jvp: Any
) -> Definition:
    """A rule is a `Definition` where the user gave a Function."""
    signature = parse_signature(text)
    rules = {"vjp": vjp, "jacobian": jacobian, "finite_difference": differences or None}
    given = [rule for rule, value in rules.items() if value is not None]
    rule = given[0] if given else None
    given += ["jvp"] * (jvp is not None and rule != "vjp")
    if len(given) > 1:
        raise InputError(
            f"sg.custom takes one derivative, but was given {' and '.join(given)}. "
            "Only vjp and jvp go together."
        )
    derivative = None if differences else vjp if rule == "vjp" else jacobian

    count, shapes = len(signature.inputs), signature.input_shapes()
    declared = _parameter_names("forward", forward, count, f"the inputs of {text!r}")
    used = {size.size_name for size in signature.sizes(shapes)}
    names = []
    for k in range(count):
        names.append(unused_name(declared[k] if k < len(declared) else f"arg{k}", used))
        used.add(names[-1])
    name = usable_name(getattr(forward, "__name__", None)) or "box"
    box = Box(name, signature, tuple(names), forward, rule)
    if derivative is not None:
        routine = Backward(box) if rule == "vjp" else Jacobian(box)
        meaning = "the inputs" + ", then one cotangent for each output" * (rule == "vjp")
        box = replace(box, derivative=_rule(routine, str(rule), derivative, meaning))
    if jvp is not None:
        meaning = "the inputs, then one tangent for each input"
        box = replace(box, jvp=_rule(Tangent(box), "jvp", jvp, meaning))

    inputs = _variables(shapes)
    outputs = tuple(g.call(Forward(box), inputs))
    program = Program(inputs, outputs)
    return Definition(
        program,
        program,
        tuple(map(Input, names)),
        Arguments(tuple([Parameter(own, (k,)) for k, own in enumerate(names)])),
        Results(flatten(outputs)[1] if len(outputs) > 1 else None),
        Symbols(dict(zip(names, inputs)), {size.size_name: size for size in g.sizes_in(inputs)}),
    )


def _variables(shapes: Sequence[g.Shape]) -> tuple[Node, ...]:
    return tuple([g.variable(k, g.REAL, shape) for k, shape in enumerate(shapes)])


def _parameter_names(role: str, code: Callable[..., Any], count: int, meaning: str) -> list[str]:
    """The names of its first parameters. It raises if the callable cannot take that many."""
    if not callable(code):
        raise InputError(f"sg.custom needs a callable as {role}, not {short_text(code)}.")
    try:
        signature = signature_of(code, follow_wrapped=hasattr(code, "py_func"))
    except (TypeError, ValueError):
        return []
    try:
        bound = signature.bind(*range(count))
    except TypeError:
        raise InputError(
            f"{role} will be called with {count} argument{'s' * (count > 1)}, {meaning}, "
            f"but takes {signature}."
        ) from None
    return [name for name, value in bound.arguments.items() if isinstance(value, int)]


def _rule(routine: BoxCaller, name: str, given: Any, meaning: str) -> Any:
    """The callable, if it fits; or a Function's program, in the sizes of the signature."""
    shapes, role = routine.operand_shapes(), f"The {name} of the {routine.noun}"
    if not isinstance(given, Definition):
        _parameter_names(name, given, len(shapes), meaning)
        return given
    slots = given.arguments.passed
    if len(slots) != len(shapes):
        raise InputError(
            f"{role} must take {len(shapes)} arrays, {meaning}, but takes {given.signature}."
        )
    inputs = _variables(shapes)
    arguments = {k: g.data(bound.value) for k, bound in given.arguments.bound.items()}
    arguments |= zip(slots, inputs)
    results = inlined(given, [arguments[k] for k in range(len(arguments))])
    expected = [shape for _, shape in routine.result_types(shapes)]
    if len(results) != len(expected):
        raise ShapeError(
            f"{role} must return {len(expected)} arrays, with shapes "
            f"{', '.join(map(g.shape_text, expected))}, but returns {len(results)}."
        )
    for k, (result, shape) in enumerate(zip(results, expected)):
        shapes_text = f"{g.shape_text(shape)}, not {g.shape_text(result.shape)}"
        fit = Fit(f"{routine.describe(k)} must have shape {shapes_text}")
        results[k] = g.build(shape, g.to_real(g.element(fit.resized(result, shape))))
    # The box may be used many times in one formula, and a name may be on one value only.
    results = g.transform(results, lambda node: node.args[0] if node.op is Op.NAME else node)
    return program_of(inputs, results)
