"""Python that Numba compiles."""

from __future__ import annotations

import builtins
import keyword
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from symgrad import graph as g
from symgrad.backends.source.dialect import Binds, Dialect, Names, Snippet
from symgrad.backends.source.formulas import Expressions
from symgrad.backends.source.python_helpers import HELPERS
from symgrad.backends.source.serial import LIBRARY, SerialLoops
from symgrad.backends.source.statements import body_lines, careful_if
from symgrad.graph import Node, Op
from symgrad.graph.sizes import size_rules
from symgrad.lower.loops import Schedule
from symgrad.rewrite.careful import Doubts

#: The modules and the built-in names that the kernel and its helpers use.
_USED = """np numpy math numba scipy base64 collections ctypes jit
abs min max float int range len bool isinstance set list tuple dict zip any map enumerate str
hasattr object"""
_RESERVED = {*_USED.split(), *keyword.kwlist}
_RESERVED |= {name for name in dir(builtins) if name.endswith(("Error", "Exception"))}
_NUMPY = "exp expm1 log log1p sin cos tan sqrt floor ceil trunc rint copysign fmod isnan"
_ERRORS = {"index": "IndexError", "range": "FloatingPointError"}
DTYPES = {g.REAL: "np.float64", g.INT: "np.int64", g.BOOL: "np.bool_"}


def _spelled(name: str) -> str:
    letters = [c if f"_{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", name)]
    text = re.sub("_+", "_", "".join(letters)).strip("_")
    text = "".join(letters) if name.isidentifier() and name[0] != "_" else text
    return text if text.isidentifier() else f"v{text}"


class Python(Dialect):
    language = "Python"
    prefix = "_"
    most_loops = 20
    common_helpers = HELPERS
    functions: ClassVar[Mapping[str, str]] = {
        **{name: f"np.{name}" for name in (*_NUMPY.split(), "maximum", "minimum")},
        **{name: "np." + re.sub("^a", "arc", name) for name in LIBRARY},
        **{name: f"math.{name}" for name in ("erf", "erfc", "lgamma")},
        **{"atan": "np.arctan", "atan2": "np.arctan2", "pow": "np.power"},
        **{"abs": "abs", Op.LEAST: "min", Op.MOST: "max"},
    }
    words: ClassVar[Mapping[str, str]] = {
        **{"and": "and", "or": "or", "not": "not ", "true": "True", "false": "False"},
        **{"inf": "np.inf", "nan": "np.nan", "//": "//", "end": "", "close": ""},
    }

    def names(self) -> Names:
        return Names(_spelled, _RESERVED.__contains__)

    def unsigned(self, factors: Sequence[str]) -> str:
        return "*".join(self.call("unsigned", factor).text for factor in factors)

    def signed(self, total: Snippet) -> Snippet:
        return Snippet(f"np.int64({total})")

    def define(self, dtype: g.DType, name: str, value: Any) -> str:
        return f"{name} = {value}"

    def add_carefully(self, total: str, lost: str, term: str) -> str:
        return f"{total}, {lost} = {self.call('add', total, lost, term)}"

    def loop(self, index: str, start: Snippet, stop: Snippet, step: Snippet) -> str:
        limits = [start, stop, step] if step.text != "1" else [start, stop][start.text == "0" :]
        return f"for {index} in range({', '.join(map(str, limits))}):"

    def allocate(self, name: str, dtype: g.DType, shape: Sequence[Snippet]) -> list[str]:
        return [f"{name} = np.empty({as_tuple([*map(str, shape)])}, {DTYPES[dtype]}).ravel()"]

    def branch(self, condition: Snippet) -> str:
        return f"if {condition}:"

    def fail(self, diagnostic: g.Diagnostic) -> list[str]:
        if diagnostic.kind == "doubt":
            return [f"return {self.careful}"]
        error = _ERRORS.get(diagnostic.kind, "ValueError")
        return [f"raise {error}({quoted(diagnostic.message)})"]

    def select(self, condition: Snippet, yes: Snippet, no: Snippet) -> Snippet:
        text = f"{yes.within(Binds.LOGIC)} if {condition.within(Binds.LOGIC)} else {no}"
        return Snippet(text, Binds.CHOICE)

    def choose(self, dtype: g.DType, position: Snippet, items: Sequence[Snippet]) -> Snippet:
        listed = ", ".join(map(str, items))
        # Numba refuses longer tuples.
        return Snippet(
            f"({listed})[{position}]" if len(items) <= 1000 else f"[{listed}][{position}]"
        )

    def to_real(self, integer: Snippet) -> Snippet:
        return Snippet(f"float({integer})")

    def external(self, function: Any, call: str, args: Sequence[Snippet]) -> Snippet:
        kinds = function.signature.replace("0", "")
        name = function.name.replace(".special", "").replace(".", "_") + "_whole" * ("l" in kinds)
        arguments = [f"x{k}" for k in range(len(args))]
        passed = [
            f"{x} if abs({x}) < 2.0**63 else 0" if kind == "l" else x
            for x, kind in zip(arguments, kinds)
        ]
        # Numba cannot call SciPy's functions, but it can call anything through a C pointer.
        self.used[name] = (
            f"@ctypes.CFUNCTYPE(*[ctypes.c_double] * {len(args) + 1})\n"
            f"def {self.prefix}{name}({', '.join(arguments)}):\n"
            f"    return {call.format(*passed)}"
        )
        return Snippet(f"{self.prefix}{name}({', '.join(map(str, args))})")

    def pointer(self, array: str, offset: Snippet) -> str:
        return array if offset.text == "0" else f"{array}[{offset}:]"

    def function(
        self, name: str, arguments: Sequence[str], body: Sequence[str], result: Snippet
    ) -> str:
        header = f"@jit\ndef {name}({', '.join(arguments)}):"
        return "\n".join(self.block(header, [*body, f"return {result}"]))


def quoted(text: str) -> str:
    """A string literal, in double quotes where that needs no escape."""
    literal = repr(str(text))
    return f'"{literal[1:-1]}"' if '"' not in text and "'" not in text else literal


def as_tuple(items: Sequence[Any]) -> str:
    return f"({', '.join(map(str, items))}{',' * (len(items) == 1)})"


def bind_sizes(
    f: Expressions,
    inputs: Sequence[Node],
    lengths: Mapping[int, Sequence[str]],
    rules: Sequence[Any],
) -> list[tuple[Node, str]]:
    """Define the sizes, given the text of the arguments' lengths along each axis.

    The result has a condition under which the call is wrong, for some of the sizes and inputs.
    """
    for rule in rules:
        length = g.variable((rule.input, rule.axis), g.INT)
        f.known[length] = lengths[rule.input][rule.axis]
        f.line(f"{f.known[rule.size]} = {f((length - rule.offset) // rule.scale)}")
    plain = [rule for rule in rules if (g.fixed(rule.offset), g.fixed(rule.scale)) == (0, 1)]
    certain = {rule.size for rule in plain}
    wrong = [
        (size, f"{f.known[size]} < 0")
        for size in g.sizes_in(inputs)
        if not size.signed and size not in certain
    ]
    for k, own in lengths.items():
        tests = [
            f"{actual} != {f(declared).within(Binds.SUM)}"
            for axis, (actual, declared) in enumerate(zip(own, inputs[k].shape))
            if not any((rule.input, rule.axis) == (k, axis) for rule in plain)
        ]
        wrong += [(inputs[k], " or ".join(tests))] if tests else []
    return wrong


def kernel_body(
    f: Expressions,
    program: g.Program,
    loops: Schedule,
    inputs: Sequence[str],
    outputs: Sequence[str],
    constants: Mapping[int, Sequence[int]],
    doubts: Doubts,
) -> list[str]:
    """The lines of a function that checks its arguments and returns the outputs.

    `f` has names for the sizes. `constants` has the shapes of the inputs that are flat globals.
    """
    d, plan = f.dialect, SerialLoops(loops)
    arrays = {k: x for k, x in enumerate(program.inputs) if x.shape and k not in constants}
    lengths = {
        k: [f"{inputs[k]}.shape[{a}]" for a in range(len(x.shape))] for k, x in arrays.items()
    }
    # Bound data fits its declared shape, but that may be a condition on sizes of the arguments.
    for k, shape in constants.items():
        if any(length.op is not Op.CONST for length in program.inputs[k].shape):
            lengths[k] = list(map(str, shape))
    for node, condition in bind_sizes(f, program.inputs, lengths, size_rules(program.inputs)):
        if node.op is Op.SIZE:
            message = f"The size {node} cannot be negative."
        else:
            message = f"{inputs[node.identity]} must have shape {g.shape_text(node.shape)}."
        f.line(*d.block(f"if {condition}:", d.fail(g.Diagnostic("shape", message))))
    for k, node in enumerate(program.inputs):
        name = inputs[k]
        if k in arrays and len(node.shape) > 1:
            name = f.names.near(f"{name}_flat")
            f.line(f"{name} = {inputs[k]}.ravel()")
        f.known[plan.inputs[k]] = name

    f.variables, f.shared = plan.variables, plan.shared()
    f.known.update(zip(plan.outputs, outputs))
    for buffer in plan.scratch:
        f.known[buffer] = f.names.numbered(plan.stem(buffer))
    for buffer in (*plan.outputs, *plan.scratch):
        if buffer in plan.variables or buffer.bound_by:
            continue
        # Given the shape, Numba notices a product that is too large.
        name, axes = f.known[buffer], [f(length).text for length in buffer.shape] or ["1"]
        extents = as_tuple(axes) if axes[1:] else axes[0]
        dtype = f", {DTYPES[buffer.dtype]}" * (buffer.dtype != g.REAL)
        has_axes, is_result = len(buffer.shape) > 1, buffer.role == "output"
        f.line(f"{name} = np.empty({extents}{dtype})" + ".ravel()" * (has_axes and not is_result))
        if has_axes and is_result:
            f.known[buffer] = f.names.near(f"{name}_flat")
            f.line(f"{f.known[buffer]} = {name}.ravel()")
    results = [
        name + "[0]" * (not buffer.shape and buffer not in plan.variables)
        for name, buffer in zip(outputs, plan.outputs)
    ]
    reals = [(x, buffer) for x, buffer in zip(results, plan.outputs) if buffer.dtype == g.REAL]
    test = "not np.isfinite({})" if doubts.infinite else "np.isnan({})"
    helper = "any_not_finite" if doubts.infinite else "any_nan"
    tests = [d.call(helper, x).text if b.shape else test.format(x) for x, b in reals if doubts.nan]
    last = f"return {', '.join(results) or '()'}"
    return body_lines(f, plan, program.checks, *careful_if(d, tests), last)
