"""A Function as C99: a header that documents the call, and the code."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence

import numpy as np

from symgrad import graph as g
from symgrad.backends.source.c import STATUSES, TYPES, C, commented, function_body, words_in
from symgrad.backends.source.dialect import indented
from symgrad.backends.source.statements import helper_sources
from symgrad.base.errors import InputError
from symgrad.graph import Node
from symgrad.interop.export.names import Exported, taken_name
from symgrad.interop.export.versions import CAREFUL
from symgrad.program.definition import Definition
from symgrad.program.describing import describe

_NOTES = """\
Arrays are contiguous and row-major. The caller provides the memory of the results, which must not
overlap each other or an input, and which hold no meaning unless the status is 0. There is no
global state, so threads may call this at once. Link with -lm. Do not compile with -ffast-math,
which breaks NaN, infinity and long sums."""
_PREAMBLE = """\
#include <math.h>
#include <stdlib.h>

/* A product that is fused into a sum is not rounded, so that a*b - a*b would not be 0. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off")
#elif !defined(_MSC_VER)
#pragma STDC FP_CONTRACT OFF
#endif"""

#: Its name, its type, its role and its shape.
_Parameter = tuple[str, str, str, g.Shape]


def c_files(definition: Definition, stem: str, include: str | None) -> tuple[str, str]:
    """The header and the code. `include` is the header's file name, if it has a file."""
    d = C(C(stem).names().spelled(stem))
    e = Exported(definition, stem, d)
    if d.is_in_library(e.name):
        raise taken_name(e.name, d)
    if include and re.search(r"[\"'\\\x00-\x1f]|\?\?", include):
        raise InputError(f"C cannot include a file named {include!r}. Choose a plainer name.")
    nodes = e.program.inputs

    def given(k: int) -> _Parameter:
        kind, shape = TYPES[nodes[k].dtype], nodes[k].shape
        return e.inputs[k], f"const {kind} *" if shape else f"{kind} ", "in", shape

    parameters: list[_Parameter] = [(e.size_names[n], "int64_t ", "size", ()) for n in e.sizes]
    parameters += map(given, e.passed)
    for name, output in zip(e.outputs, e.program.outputs):
        parameters.append(
            (name, f"{TYPES[output.dtype]} *", "out", output.shape or (g.integer(1),))
        )
    # Inside the function, a constant's name cannot clash with the library's. So it is handed on.
    every = parameters + [given(k) for k in e.constants]
    shapes = {k: value.shape for k, value in e.constants.items()}
    signatures, functions = [], []
    for name, (program, loops, doubts), f in e.functions(e.name, [name for name, *_ in every]):
        is_quick = name == e.name
        own = parameters if is_quick else every
        listed = [kind + name for name, kind, _, _ in own] or ["void"]
        signatures.append(_wrapped(f"{'' if is_quick else 'static '}int {name}(", listed, ")"))
        body = function_body(f, program, loops, e.inputs, e.outputs, shapes, doubts)
        used = words_in(body)
        data = [(k, v) for k, v in e.constants.items() if is_quick and e.inputs[k] in used]
        lines = [line for k, v in data for line in _constant(d, e.inputs[k], nodes[k], v)]
        lines += [f"(void){name};" for name, *_ in own if name not in used] + body
        lines = [x if x == "done:" else f"    {x}" for x in lines]
        note = [] if is_quick else [f"/* {CAREFUL} */"]
        functions.append("\n".join([*note, signatures[-1], "{", *lines, "}"]))
    includes = [f'#include "{include}"'] if include else []
    helpers = _called(helper_sources(d), "\n".join(functions))
    parts = [*includes, _PREAMBLE, *helpers, *[f"{own};" for own in signatures[1:]], *functions]
    return _header(e, d, parameters, signatures[0]), "\n\n".join(parts) + "\n"


def _called(helpers: Sequence[str], function: str) -> list[str]:
    """Without those that only a dropped guard called: compilers warn of them."""
    kept, used = [], words_in(function.splitlines())
    for source in reversed(helpers):
        if re.findall(r"(sg_\w+)\(", source)[0] in used:
            kept.append(source)
            used |= words_in(source.splitlines())
    return kept[::-1]


def _header(e: Exported, d: C, parameters: Sequence[_Parameter], signature: str) -> str:
    names = {size: g.size(name) for size, name in e.size_names.items()}
    width = max([len(name) for name, *_ in parameters], default=0)
    table = []
    for name, _, role, shape in parameters:
        lengths = g.shape_text(g.replace(shape, names)) if shape else ""
        table.append(f"  {name:{width}}  {role:4}  {lengths}")
    summary = textwrap.wrap(commented(describe(e.definition)[1:-1]), 96)
    notes = [*summary, "", "Written by symgrad. The parameters, with the shapes of arrays:", ""]
    notes += [*table, "", *textwrap.wrap(_NOTES, 96, break_on_hyphens=False)]
    lines = ["/*", *[f" * {commented(line)}".rstrip() for line in notes], " */"]
    lines += [f"#ifndef {d.guard}", f"#define {d.guard}", ""]
    lines += ["#include <stdbool.h>", "#include <stdint.h>", ""]
    for value, (kind, macro) in enumerate(d.statuses.items()):
        lines.append(f"#define {macro} {value} /* {STATUSES[kind][1]} */")
    lines += ["", "#ifdef __cplusplus", 'extern "C"', "#endif", f"{signature};", "", "#endif", ""]
    return "\n".join(lines)


def _wrapped(opening: str, items: Sequence[str], closing: str) -> str:
    line = f"{opening}{', '.join(items)}{closing}"
    return line if len(line) < 100 else opening + "\n" + ",\n".join(indented(items)) + closing


def _constant(d: C, name: str, node: Node, value: np.ndarray) -> list[str]:
    items = [d.literal(item).text for item in value.ravel().tolist()]
    kind = TYPES[node.dtype]
    if not node.shape:
        return [f"const {kind} {name} = {items[0]};"]
    rows = [", ".join(items[k : k + 4]) + "," for k in range(0, len(items), 4)] or ["0"]
    return [f"static const {kind} {name}[] = {{", *indented(rows), "};"]
