"""A Function as a Python module: a Numba kernel, and a function that prepares its arguments."""

from __future__ import annotations

import base64
import inspect
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.backends.source.dialect import WORD, indented
from symgrad.backends.source.python import DTYPES, Python, as_tuple, kernel_body, quoted
from symgrad.backends.source.statements import helper_sources
from symgrad.base.trees import COMPLEX, Tree
from symgrad.graph import Op
from symgrad.interop.export.names import Exported
from symgrad.interop.export.versions import CAREFUL
from symgrad.program.definition import Definition
from symgrad.program.describing import describe
from symgrad.program.plan import elementwise_inputs, plan_for

#: A larger array is stored as bytes, which Python reads far more quickly.
_MOST_LISTED = 1000
_IMPORTS = {name: name for name in ("base64", "collections", "ctypes", "math")}
_LIBRARIES = {"numba": "numba", "np": "numpy as np", "scipy": "scipy.special"}
_LAZY = '''\
def _lazy(function):
    """It calls a kernel through the interpreter, so that Numba compiles that only when needed."""
    function.__module__ = None  # Numba then needs no entry in sys.modules to find the kernel.
    return numba.njit(function)'''


def python_module(definition: Definition, stem: str) -> str:
    return _Module(definition, stem).text()


class _Module:
    def __init__(self, definition: Definition, stem: str) -> None:
        self.d = Python()
        self.e = e = Exported(definition, stem, self.d)
        self.names = e.names
        self.kernel = self.names.near(f"{e.name}_kernel")
        self.data = [
            self._constant(e.inputs[k], e.program.inputs[k], v) for k, v in e.constants.items()
        ]
        # Cotangents and bound arrays have broadcast axes of their own, which others must fit.
        has_axes = plan_for(definition, definition.bound_values()).leads
        is_plain = not (has_axes or any(own.inherits_axes for own in definition.inputs))
        free = elementwise_inputs(definition) if is_plain else ()
        #: The inputs that broadcast.
        self.scalars = [k for k in e.passed if k in free and e.program.inputs[k].op is not Op.SIZE]

    def text(self) -> str:
        quick, *careful = self._kernels()
        parts = [quick, self._function(), *([self._each()] if self.scalars else [])]
        parts += [_LAZY.splitlines(), *careful] if careful else []
        code = "\n\n\n".join([*map("\n".join, parts), *helper_sources(self.d)])
        code += "\n\n\n" + "\n".join(self.data) if self.data else ""
        used = {"numba", *WORD.findall(code)}
        imports = [
            "".join(f"import {what}\n" for name, what in group.items() if name in used)
            for group in (_IMPORTS, _LIBRARIES)
        ]
        summary = repr(describe(self.e.definition)[1:-1])[1:-1].replace('"', '\\"')
        head = [f'"""{summary}\n\nWritten by symgrad.\n"""\n', *filter(None, imports)]
        return "\n".join([*head, 'jit = numba.njit(error_model="numpy", nogil=True)\n\n', code, ""])

    def _kernels(self) -> Iterator[list[str]]:
        e = self.e
        shapes = {k: value.shape for k, value in e.constants.items()}
        arguments = [e.inputs[k] for k in e.passed]
        for name, (program, loops, doubts), f in e.functions(self.kernel, arguments):
            body = kernel_body(f, program, loops, e.inputs, e.outputs, shapes, doubts)
            head = f"({', '.join(arguments)}):"
            if name != self.kernel:
                yield ["@_lazy", f"def {name}{head}", *indented(self._lazy(name, arguments))]
                name += "_kernel"
            yield ["@jit", f"def {name}{head}", *indented(body)]

    def _lazy(self, name: str, arguments: list[str]) -> list[str]:
        kinds = [
            DTYPES[x.dtype].removeprefix("np.")
            + f"[{':, ' * (len(x.shape) - 1)}::1]" * bool(x.shape)
            for x in self.e.program.outputs
        ]
        kind = f"Tuple({as_tuple(kinds)})" if kinds[1:] else kinds[0]
        return [
            f'"""{CAREFUL}"""',
            f"with numba.objmode(_results={quoted(kind)}):",
            f"    _results = {name}_kernel({', '.join(arguments)})",
            "return _results",
        ]

    def _function(self) -> list[str]:
        e, d, definition = self.e, self.d, self.e.definition
        # It calls nothing that a parameter could shadow, unless by these names.
        own = {p.name for p in definition.arguments.parameters if p.name[0] != "_"} - {self.kernel}
        self.names.taken |= own
        lines: list[str] = []
        heads, arguments = [], []
        for parameter in definition.arguments.parameters:
            name = parameter.name if parameter.name in own else self.names.near(parameter.name)
            default = definition.signature.parameters[parameter.name].default
            heads.append(
                name if default is inspect.Parameter.empty else f"{name}={self._value(default)}"
            )
            leaves = self._leaves(parameter.tree, name, parameter.name, lines)
            for k, leaf in zip(parameter.slots, leaves):
                node = e.program.inputs[k]
                dtype = quoted(np.dtype(g.NUMPY_DTYPES[node.dtype]).name)
                rank = [len(node.shape)] * (k not in self.scalars)
                arguments.append(
                    f"{d.call('array', leaf, quoted(definition.inputs[k].name), dtype, *rank)},"
                )
        listed, results = self.names.near("arguments"), self.names.near("results")
        lines += [f"{listed} = (", *indented(arguments), ")"] if arguments else [f"{listed} = ()"]
        loop = (
            ["_each", as_tuple([e.passed.index(k) for k in self.scalars])] if self.scalars else []
        )
        lines.append(f"{results} = {d.call('run', self.kernel, listed, *loop)}")
        outputs = (f"{results}[{k}]" for k in range(len(e.outputs)))
        lines.append(f"return {self._nested(definition.results.tree, outputs)}")
        note = "Scalar inputs broadcast" if self.scalars else "It does not broadcast"
        lines.insert(0, f'"""Takes numbers, lists or arrays, and works in float64. {note}."""')
        return [f"def {e.name}({', '.join(heads)}):", *indented(lines)]

    def _each(self) -> list[str]:
        e = self.e
        results = [f"y{k}" for k in range(len(e.outputs))]
        parameters = ["_count", *(f"_x{k}" for k in e.passed), *(f"_{y}s" for y in results)]
        arguments = [f"_x{k}" + "[_p]" * (k in self.scalars) for k in e.passed]
        body = [
            f"_{', _'.join(results)} = " * bool(results) + f"{self.kernel}({', '.join(arguments)})"
        ]
        for y, output in zip(results, e.program.outputs):
            put = output.shape and self.d.call("put", f"_{y}s", "_p", f"_{y}").text
            body.append(put or f"_{y}s[_p] = _{y}")
        loop = ["for _p in range(_count):", *indented(body)]
        return ["@jit", f"def _each({', '.join(parameters)}):", *indented(loop)]

    def _leaves(self, tree: Tree, text: str, title: str, lines: list[str]) -> list[str]:
        """The text for each leaf of an argument, after lines that take it apart."""
        if tree is None:
            return [text]
        if tree == COMPLEX:
            return [f"np.real({text})", f"np.imag({text})"]
        _, keys, children = tree
        wanted = len(children) if keys is None else as_tuple([self._value(key) for key in keys])
        name = self.names.numbered("parts")
        lines.append(f"{name} = {self.d.call('parts', text, quoted(title), wanted)}")
        return [
            leaf
            for k, (key, child) in enumerate(zip(keys or range(len(children)), children))
            for leaf in self._leaves(child, f"{name}[{k}]", f"{title}[{key!r}]", lines)
        ]

    def _nested(self, tree: Tree, leaves: Iterator[str]) -> str:
        if tree is None:
            return next(leaves)
        kind: Any
        kind, keys, children = tree
        parts = [self._nested(child, leaves) for child in children]
        if tree == COMPLEX:
            return f"np.stack({as_tuple(parts)}, -1).view(complex)[..., 0][()]"
        if keys is not None:
            return "{" + ", ".join(f"{self._value(k)}: {p}" for k, p in zip(keys, parts)) + "}"
        if kind is tuple:
            return as_tuple(parts)
        name = self.names.near(kind.__name__)
        fields = as_tuple([quoted(field) for field in kind._fields])
        self.data.append(f"{name} = collections.namedtuple({quoted(name)}, {fields}, rename=True)")
        return name + as_tuple(parts)

    def _value(self, value: Any) -> str:
        """A key or a default, as a literal. What has none, such as a SymPy symbol, is its text."""
        value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        if isinstance(value, dict):
            return (
                "{"
                + ", ".join(f"{self._value(k)}: {self._value(v)}" for k, v in value.items())
                + "}"
            )
        if isinstance(value, tuple | list):
            parts = [self._value(part) for part in value]
            return as_tuple(parts) if isinstance(value, tuple) else f"[{', '.join(parts)}]"
        if value is None or type(value) in (bool, int, float):
            return self.d.literal(value).text
        return quoted(str(value))

    def _constant(self, name: str, node: g.Node, value: np.ndarray) -> str:
        if not value.shape:
            return f"{name} = {self.d.literal(value.item())}"
        dtype = DTYPES[node.dtype]
        if value.size <= _MOST_LISTED:
            items = textwrap.wrap(self._value(value.ravel())[1:-1], 96, break_on_hyphens=False)
            listed = "\n".join(["[", *indented(items), "]"]) if items[1:] else f"[{''.join(items)}]"
            return f"{name} = np.array({listed}, {dtype})"
        stored = value.dtype.newbyteorder("<")
        encoded = base64.encodebytes(value.astype(stored).tobytes()).decode()
        decoded = f'base64.b64decode("""\n{encoded}""")'
        return f'{name} = np.frombuffer({decoded}, "{stored.str}").astype({dtype})'
