"""Calls that run every pass before the loops, and then the interpreter in place of a kernel."""

import contextlib
import functools
import types
from unittest import mock

import numpy as np

from symgrad import compile as compiler
from symgrad.backends import interpreter
from symgrad.function import Caller
from symgrad.graph import Op
from symgrad.program.sparse import finding
from symgrad.program.specialising import Specialiser
from symgrad.rewrite.careful import with_care


def _prepared(program, care):
    program, doubts = with_care(compiler.closed_program(program), care)
    passes = [*compiler.KERNEL_PASSES, *compiler.VECTOR_PASSES]
    return program.with_roots(compiler.run_passes(passes, program.roots)), doubts


def _run(prepared, program, values, sizes, care=0):
    """With more care wherever a kernel would doubt its results."""
    own, doubts = prepared(program, care)
    found = interpreter.evaluate(own.roots, dict(zip(own.inputs, values)), sizes)
    outputs, is_doubted = found[: len(own.outputs)], False
    for k, failed in enumerate(found[len(outputs) :]):
        if failed and k != doubts.check:
            raise own.checks[k].diagnostic.error()
        is_doubted |= bool(failed)
    is_doubted |= doubts.nan and any(np.isnan(x).any() for x in outputs)
    is_doubted |= doubts.infinite and any(np.isinf(x).any() for x in outputs)
    return _run(prepared, program, values, sizes, care + 1) if is_doubted else outputs


@contextlib.contextmanager
def interpreting():
    prepared = functools.cache(_prepared)

    def call(program, sizes, *values):
        named = sizes | {x: n for x, n in zip(program.inputs, values) if x.op is Op.SIZE}
        outputs = _run(prepared, program, values, {x.size_name: n for x, n in named.items()})
        outputs = [np.array(x) if np.ndim(x) else x.item() for x in outputs]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def call_for(route, definition, sizes, validate=lambda: None):
        validate()
        return lambda *values: call(route.program, route.sizes_of(values), *values)

    def kernel_for(program, _):
        return types.SimpleNamespace(call=functools.partial(call, program, {}))

    # No call is kept, since only a kernel can tell which arguments it takes.
    def uncompiled(caller, route, values, mode, plan):
        return route.call_for(caller.definition, {}, plan.sizes)

    with (
        mock.patch.object(Specialiser, "call_for", call_for),
        mock.patch.object(Caller, "compile", uncompiled),
        mock.patch.object(finding, "kernel_for", kernel_for),
    ):
        yield
