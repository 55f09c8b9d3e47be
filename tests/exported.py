"""Runs a Function's exported Python and C, and gives what the Function itself would.

A failed call raises `IndexError` or `ValueError`. Neither runner takes float32.
"""

import ast
import contextlib
import math
import shutil
import subprocess
import tempfile
import types
from pathlib import Path

import numpy as np
import pytest

from symgrad import graph as g
from symgrad.backends.source.c import TYPES, C
from symgrad.base.trees import unflatten
from symgrad.graph import Op
from symgrad.graph.sizes import solve_sizes
from symgrad.interop.export.c_files import c_files
from symgrad.interop.export.names import Exported
from symgrad.program.matching import by_slot

STRICT = ("-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic")
SANITIZED = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")


class _AsNumba(ast.NodeTransformer):
    """Where the interpreter would raise and Numba's `error_model="numpy"` does not."""

    def visit_BinOp(self, node):
        self.generic_visit(node)
        if not isinstance(node.op, ast.Div):
            return node
        return ast.Call(ast.Name("_ieee_divide", ast.Load()), [node.left, node.right], [])

    def visit_Import(self, node):
        return ast.Pass() if node.names[0].name in ("numba", "math") else node


def load_python(f, jit=False):
    """The exported function. Without `jit` the interpreter runs it, which starts far sooner."""
    scope, tree = {"__name__": "exported"}, ast.parse(f.source())
    if not jit:
        tree = ast.fix_missing_locations(_AsNumba().visit(tree))
        scope["numba"] = types.SimpleNamespace(
            njit=lambda function=None, **options: function or (lambda function: function),
            objmode=lambda **kinds: contextlib.nullcontext(),
        )
        scope["math"] = types.SimpleNamespace(**vars(math) | {"lgamma": _lgamma})
        scope["_ieee_divide"] = np.divide
    exec(compile(tree, "exported", "exec"), scope)
    return scope["f"]


def _lgamma(x):
    return np.inf if (x <= 0 and x == np.floor(x)) or abs(x) > 1e305 else math.lgamma(x)


def run_python(f, *args, jit=False):
    return load_python(f, jit)(*args)


def run_c(f, *args, flags=("-O0",)):
    [[result]] = run_all_in_c([(f, [args])], flags)
    if isinstance(result, Exception):
        raise result
    return result


_DRIVER = """
#include <stdio.h>
#include <stdlib.h>

static void *blocks[100000];
static size_t lengths[100000];

/* A call is its function's number, then blocks. Each has exactly its length, for the sanitizers. */
int main(void)
{
    int64_t head[3];
    while (fread(head, 8, 3, stdin) == 3) {
        int64_t status = -1;
        for (int64_t k = 0; k < head[1]; k++) {
            if (fread(&lengths[k], 8, 1, stdin) != 1) return 2;
            blocks[k] = malloc(lengths[k]);
            if (fread(blocks[k], 1, lengths[k], stdin) != lengths[k]) return 2;
        }
        switch (head[0]) {
        CASES
        }
        fwrite(&status, 8, 1, stdout);
        for (int64_t k = 0; k < head[1]; k++) {
            if (k >= head[2]) fwrite(blocks[k], 1, lengths[k], stdout);
            free(blocks[k]);
        }
    }
    return 0;
}
"""
_ERRORS = {1: ValueError, 2: IndexError, 3: MemoryError, 4: FloatingPointError}


def run_all_in_c(jobs, flags=("-O0",)):
    """For each (Function, list of argument tuples), the results or exceptions. One compilation."""
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    sources, cases, request, expected = [], [], [], []
    for number, (f, calls) in enumerate(jobs):
        name, definition = f"case{number}", f._definition
        sources.append("\n".join(c_files(definition, name, None)).replace("sg_", f"sg{number}_"))
        e = Exported(definition, name, C(name))
        given = [*e.sizes, *(e.program.inputs[k] for k in e.passed)]
        passed = [
            f"blocks[{k}]" if x.shape else f"*({TYPES[x.dtype]} *)blocks[{k}]"
            for k, x in enumerate(given)
        ]
        passed += [f"blocks[{len(given) + k}]" for k in range(len(e.outputs))]
        cases.append(f"case {number}: status = {name}({', '.join(passed)}); break;")
        expected.append([])
        for args in calls:
            inputs, outputs = _blocks(e, args)
            request.append(np.array([number, len(inputs + outputs), len(inputs)]).tobytes())
            request += [np.int64(x.nbytes).tobytes() + x.tobytes() for x in inputs + outputs]
            expected[-1].append(outputs)

    with tempfile.TemporaryDirectory() as folder:
        code, program = Path(folder, "cases.c"), Path(folder, "cases")
        code.write_text("\n".join([*sources, _DRIVER.replace("CASES", "\n".join(cases))]))
        run(["cc", *STRICT, *flags, code, "-o", program, "-lm"])
        reply = memoryview(run([program], b"".join(request)))

    def take(like):
        nonlocal reply
        own, reply = reply[: like.nbytes], reply[like.nbytes :]
        return np.frombuffer(own, like.dtype).reshape(like.shape)[()]

    def result(f, outputs):
        status, leaves = take(np.int64(0)), [take(output) for output in outputs]
        return _ERRORS[status](status) if status else unflatten(f._definition.results.tree, leaves)

    return [[result(f, outputs) for outputs in own] for (f, _), own in zip(jobs, expected)]


def run(command, request=b""):
    done = subprocess.run(command, input=request, capture_output=True, timeout=600)
    assert (done.returncode, done.stderr) == (0, b""), done.stderr.decode()[:3000]
    return done.stdout


def _blocks(e, args):
    """The sizes and arguments of a call, and room for its results."""
    nodes = e.program.inputs
    values = e.constants | {
        k: np.asarray(value, g.NUMPY_DTYPES[nodes[k].dtype])
        for k, value in by_slot(e.definition, args).items()
    }
    shapes = [g.as_shape(values[k].shape) for k in range(len(nodes))]
    given = {x: g.integer(values[k].item()) for k, x in enumerate(nodes) if x.op is Op.SIZE}
    sizes = solve_sizes(nodes, shapes, given)
    for node, shape in zip(nodes, shapes):
        assert tuple(g.replace(node.shape, sizes)) == shape, "C cannot see the lengths of arrays"
    outputs = [
        np.full([max(n.attr, 0) for n in g.replace(x.shape, sizes)], 77, g.NUMPY_DTYPES[x.dtype])
        for x in e.program.outputs
    ]
    return [np.int64(sizes[size].attr) for size in e.sizes] + [values[k] for k in e.passed], outputs
