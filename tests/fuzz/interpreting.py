"""Calls that run every pass before the loops, and then the interpreter in place of a kernel."""

import contextlib
import functools
from unittest import mock

import numpy as np

from symgrad import compile as compiler
from symgrad.backends import interpreter
from symgrad.function import Caller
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

    def launch(caller, values, mode, plan):
        plan.sizes()
        route = caller.route(mode, tuple(plan.leads))
        sizes = {size.size_name: n for size, n in route.sizes_of(values).items()}
        outputs = _run(prepared, route.program, values, sizes)
        return [np.array(x) if np.ndim(x) else x.item() for x in outputs]

    with mock.patch.object(Caller, "launch", launch):
        yield
