"""`f.kernel`: a Numba function that checks its arguments and calls the compiled body.

Numba compiles only this shell, once for each set of argument types. Its source holds no text of
the user's: names and messages stay in Python, where `_Shell.raise_error` finds them.
"""

from __future__ import annotations

import collections
import ctypes
import dataclasses
import hashlib
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numba
import numpy as np
from numba.extending import overload, register_jitable

from symgrad import graph as g
from symgrad.backends.cpu.kernel import refusal
from symgrad.backends.cpu.llvm.state import Status
from symgrad.backends.source.dialect import indented
from symgrad.backends.source.formulas import Expressions
from symgrad.backends.source.python import DTYPES, Python, as_tuple, bind_sizes
from symgrad.backends.source.statements import helper_sources
from symgrad.base import limits
from symgrad.base.errors import InputError, UnsupportedError
from symgrad.base.trees import COMPLEX, Tree
from symgrad.compile import kernel_for
from symgrad.functions.external import failure
from symgrad.graph import Op
from symgrad.graph import sizes as sizing
from symgrad.interop.bridge import refuse_mask
from symgrad.interop.standalone import standalone
from symgrad.interop.to_numba import parallel
from symgrad.interop.to_numba.arguments import KernelArgument, argument_of, leaves_of
from symgrad.interop.to_numba.calls import body_caller, pass_on_if
from symgrad.native import capi
from symgrad.native.float_mode import in_default_mode
from symgrad.program.arguments import DOUBLE, Numbers, asked_by
from symgrad.program.definition import Definition
from symgrad.program.modes import Mode, Modes, computed_from

#: Statuses of the shell's own. Below the last, the input at `_BAD_ENTRIES - status` is to blame.
_MISMATCH, _BAD_ENTRIES = -1, -2

#: Every shell that Numba has compiled. Machine code that calls one may run at any later time.
_compiled: list[_Shell] = []

#: Jitted code may catch an error, which must then not stay pending for the next kernel.
_aside = capi.Failure()
_set_aside = ctypes.CFUNCTYPE(None)(lambda: _aside.put(failure.take()))


class _Failure(Exception):
    """Numba raises only classes that it knows in advance. Making this one raises the real error."""

    def __init__(self, shell: int, status: int, lengths: Sequence[int]) -> None:
        try:
            _compiled[shell].raise_error(status, iter(lengths))
        except BaseException as error:
            if sys._getframe().f_back is None:
                parallel.keep(error)
            raise


def kernel_of(definition: Definition, pickled: tuple[Any, ...]) -> Any:
    """The dispatcher. `pickled` is how another process makes its own, with its own addresses."""
    program = standalone(definition, fix_sizes=False)
    keys = repr([node.key for node in (*program.program.inputs, *program.program.roots)])
    name = f"symgrad_{hashlib.blake2b(keys.encode(), digest_size=8).hexdigest()}"
    names = Python().names()
    names.taken |= {name, "run", "status", "lengths", "shell", "result", "pass_on_if"}
    parameters = [names.near(parameter.name) for parameter in definition.arguments.parameters]
    listed = ", ".join(parameters)

    def run(*args: Any) -> NoReturn:
        raise UnsupportedError("f.kernel needs Numba's compiler, but NUMBA_DISABLE_JIT is set.")

    overload(run, jit_options={"error_model": "numpy"})(
        in_default_mode(lambda *args: _Shell(definition, *program, args).compiled(f"{name}_run"))
    )

    # Raised from here, where nothing is allocated: Numba leaks what an exception passes by.
    lines = [
        f"def {name}({listed}):",
        f"    shell, status, lengths, result = run({listed})",
        "    if status:",
        f"        pass_on_if(status == {Status.INTERRUPTED:d})",
        "        raise _Failure(shell, status, lengths)",
        "    return result",
    ]
    shell = _defined(lines, name, run=run, _Failure=_Failure, pass_on_if=pass_on_if)
    defaults = [parameter.default for parameter in reversed(definition.arguments.parameters)]
    numbers = itertools.takewhile(lambda default: type(default) in (bool, int, float), defaults)
    shell.__defaults__ = tuple(numbers)[::-1]
    dispatcher = numba.njit(nogil=True)(shell)
    dispatcher.__reduce_ex__ = lambda protocol: pickled
    return dispatcher


def _defined(lines: Sequence[str], name: str, **scope: Any) -> Any:
    scope["__name__"] = __name__
    exec(compile("\n".join(lines), f"<{name}>", "exec"), scope)
    return scope[name]


def _specialised(
    definition: Definition, program: g.Program, arguments: dict[int, KernelArgument]
) -> tuple[np.dtype[Any], g.Program]:
    """The precision and program of a plain call with such arguments, whose integers are large."""
    numbers = {}
    for k, argument in arguments.items():
        is_real = program.inputs[k].dtype == g.REAL
        value = np.full([1] * argument.rank, 2**62 if argument.dtype.kind == "i" else 1.0)
        asked = asked_by(argument.dtype) if is_real and argument.rank else None
        numbers[k] = Numbers(value if argument.rank else value.item(), asked)
    modes = Modes(dataclasses.replace(definition, program=program))
    mode = modes.of(numbers)
    scalars = [k for k, x in enumerate(program.inputs) if x.op is Op.INPUT and not x.shape]
    # Numba's scalars are float64, and so is what it computes from them.
    if mode.precision is not DOUBLE and computed_from(program, scalars):
        precisions = modes.asked({**numbers, **definition.arguments.bound}, DOUBLE)
        mode = Mode(DOUBLE, mode.integers, precisions)
    return mode.precision, mode.apply(program)


class _Shell:
    """The code between Numba's values of given types and the kernel's body."""

    def __init__(
        self,
        definition: Definition,
        program: g.Program,
        bound: dict[int, Any],
        kinds: Sequence[Any],
    ) -> None:
        self.definition, self.bound = definition, bound
        self.names = [own.name for own in definition.inputs]
        self.arguments: dict[int, KernelArgument] = {}
        for k, (parameter, kind) in enumerate(zip(definition.arguments.parameters, kinds)):
            leaves = leaves_of(parameter.tree, f"args[{k}]", kind, parameter.name)
            for slot, (text, leaf) in zip(parameter.slots, leaves):
                self.arguments[slot] = argument_of(
                    text, leaf, self.names[slot], program.inputs[slot]
                )
        for k, argument in self.arguments.items():
            if argument.rank and argument.dtype == bool:
                refuse_mask(definition, k)
        self.precision, self.program = _specialised(definition, program, self.arguments)
        program = self.program
        self.scope: dict[str, Any] = {
            "np": np,
            "real": self.precision.type,
            "jit": register_jitable,
        }
        self.spelled = DTYPES | {g.REAL: "real"}
        self.kernel = kernel_for(program, self.precision)
        self.data = {
            k: np.require(value, self.dtype(program.inputs[k].dtype), ["C", "A"])
            for k, value in bound.items()
        }

    def dtype(self, dtype: g.DType) -> np.dtype[Any]:
        return g.numpy_dtype(dtype, self.precision)

    def compiled(self, name: str) -> Callable[..., Any]:
        """A function that gives its number, a status, the lengths for a message, and the result."""
        program, dialect = self.program, Python()
        f, sizes = Expressions(dialect, dialect.names()), g.sizes_in(program.inputs)
        f.known.update({size: f"size{k}" for k, size in enumerate(sizes)})
        f.line("status = 0")
        lengths, reported = {}, []
        for k, node in enumerate(program.inputs):
            if k in self.bound:
                lengths[k] = list(map(str, self.bound[k].shape))
                f.line(*[f"{f.known.get(node)} = {self.data[k]}"] if node.op is Op.SIZE else ())
            else:
                f.line(*self._converted(k, f.known.get(node, f"in{k}")))
                lengths[k] = [f"in{k}.shape[{axis}]" for axis in range(len(node.shape))]
            reported += [f.known[node]] if node.op is Op.SIZE else lengths[k]
        wrong = bind_sizes(f, program.inputs, lengths, sizing.size_rules(program.inputs))
        for _, condition in wrong:
            f.line(f"if {condition}:", f"    status = {_MISMATCH}")
        f.line(*self._call(f, [f.known[size] for size in sizes]))

        leaves = (f"out{k}" for k in itertools.count())
        result = self._nested(self.definition.results.tree, leaves)
        f.line(f"return {len(_compiled)}, status, {as_tuple([*reported, 0])}, {result}")
        _compiled.append(self)
        lines = [f"def {name}(*args):", *indented(f.finish())]
        return _defined([*helper_sources(dialect), *lines], name, **self.scope)

    def _converted(self, k: int, name: str) -> list[str]:
        argument, dtype = self.arguments[k], self.program.inputs[k].dtype
        text, wanted = argument.text, self.dtype(dtype)
        if not argument.rank:
            text += "[()]" * argument.is_array
            lines = [f"{name} = {self.spelled[dtype]}({text})"]
        else:
            text = text if argument.is_array else f"np.array({text})"
            own = text if argument.is_contiguous else f"np.ascontiguousarray({text})"
            # What Numba makes of a tuple of mixed types is its own affair.
            is_ready = argument.is_array and argument.dtype == wanted
            lines = [f"{name} = {own}" + f".astype({self.spelled[dtype]})" * (not is_ready)]
        if dtype == g.BOOL and argument.dtype != wanted:
            lost = f"{name} != {text}"
        elif dtype == g.INT and argument.dtype == np.uint64:
            lost = f"{name} < 0"
        else:
            return lines
        lost = f"({lost}).any()" if argument.rank else lost
        return [*lines, f"if {lost}:", f"    status = {_BAD_ENTRIES - k}"]

    def _call(self, f: Expressions, sizes: Sequence[str]) -> list[str]:
        """Allocate the results, and call the body unless something is wrong."""
        inputs = [k for k, node in enumerate(self.program.inputs) if node.op is not Op.SIZE]
        fixed = {
            place: self.data[k].ctypes.data for place, k in enumerate(inputs) if k in self.data
        }
        fixed |= {k: table.ctypes.data for k, table in enumerate(self.kernel.tables, len(inputs))}
        passed = [f"in{k}" for k in inputs if k not in self.data]
        lines, scalars, found = [], {}, ["status"]
        needed = [
            " * ".join([f"{self.dtype(o.dtype).itemsize}.0", *(f"({f(n)})" for n in o.shape)])
            for o in self.program.outputs
            if o.shape
        ]
        if needed:
            lines.append(f"if status == 0 and {' + '.join(needed)} > {limits.memory()}:")
            lines.append(f"    status = {Status.TOO_LARGE:d}")
        for k, output in enumerate(self.program.outputs):
            if output.shape:
                shape = [f"0 if status else {f(length)}" for length in output.shape]
                lines.append(f"out{k} = np.empty({as_tuple(shape)}, {self.spelled[output.dtype]})")
                passed.append(f"out{k}")
            else:
                lines.append(f"out{k} = {self.spelled[output.dtype]}(0)")
                scalars[len(inputs) + len(self.kernel.tables) + k] = self.dtype(output.dtype)
                found.append(f"out{k}")
        self.scope["body"] = body_caller(self.kernel, fixed, scalars)
        call = f"{as_tuple(found)} = body({as_tuple(passed)}, {as_tuple(sizes)})"
        lines += ["if status == 0:", f"    {call}"]
        self.scope["set_aside"] = _set_aside
        return [*lines, f"    if status == {Status.RAISED:d}:", "        set_aside()"]

    def _nested(self, tree: Tree, leaves: Iterator[str]) -> str:
        """A dict becomes a tuple, and a named one if its keys can be names."""
        if tree is None:
            return next(leaves)
        if tree == COMPLEX:
            return f"({next(leaves)} + np.complex64(1j) * {next(leaves)})"
        kind, keys, children = tree
        parts = as_tuple([self._nested(child, leaves) for child in children])
        if keys is not None:
            kind = _named_tuple(tuple(keys))
        if kind is tuple or not children:
            return parts
        self.scope[name := f"kind{len(self.scope)}"] = kind
        return name + parts

    def raise_error(self, status: int, lengths: Iterator[int]) -> None:
        inputs = self.program.inputs
        if status == _MISMATCH:
            shapes, given = [], {}
            for node in inputs:
                shapes.append(g.as_shape(itertools.islice(lengths, len(node.shape))))
                if node.op is Op.SIZE:
                    given[node] = g.integer(next(lengths))
            sizing.bind_sizes(inputs, self.names, shapes, given)
            raise refusal()
        if status == Status.RAISED:
            raise _aside.take()
        if status <= _BAD_ENTRIES:
            k = _BAD_ENTRIES - status
            wanted = (
                "Booleans" if inputs[k].dtype == g.BOOL else "integers of at most 64 signed bits"
            )
            raise InputError(f"{self.names[k]} must hold {wanted}.")
        self.kernel.handler(status)


def _named_tuple(keys: tuple[Any, ...]) -> Any:
    try:
        return (
            collections.namedtuple("Result", keys) if all(type(k) is str for k in keys) else tuple
        )
    except ValueError:
        return tuple
