"""Calling a kernel's body by its address, through Numba's lower-level interfaces."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

from symgrad.backends.cpu.kernel import Kernel
from symgrad.native import float_mode

_WORD, _STATUS = ir.IntType(64), ir.IntType(32)
_BODY = ir.FunctionType(_STATUS, [_WORD.as_pointer(), cgutils.voidptr_t])
_SWAP = ir.FunctionType(_WORD, [_WORD])


def body_caller(
    kernel: Kernel, fixed: Mapping[int, int], scalars: Mapping[int, np.dtype[Any]]
) -> Any:
    """A Numba function `call(arrays, sizes)`, which gives the status and then the scalar results.

    The body takes a pointer for each buffer. By position, `fixed` has some of those and `scalars`
    the dtypes of the scalar results. `arrays` has the rest: C-contiguous arrays and scalars.
    """
    results = [from_dtype(dtype) for dtype in scalars.values()]

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[Any]) -> Any:
        def address(value: int) -> ir.Value:
            # Numba does not cache code that holds such an address, so none is ever stale.
            return context.add_dynamic_addr(builder, value, info="a symgrad kernel")

        def pointer(kind: Any, value: ir.Value) -> ir.Value:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value).data
            return cgutils.alloca_once_value(
                builder, context.get_value_as_data(builder, kind, value)
            )

        given, sizes = (cgutils.unpack_tuple(builder, arg) for arg in args)
        passed = map(pointer, signature.args[0], given)
        cells = {
            k: cgutils.alloca_once(builder, context.get_data_type(kind), zfill=True)
            for k, kind in zip(scalars, results)
        }
        pointers = [
            address(fixed[k]) if k in fixed else cells[k] if k in cells else next(passed)
            for k in range(len(fixed) + len(cells) + len(given))
        ]
        values = [builder.ptrtoint(p, _WORD) for p in pointers] + sizes
        arguments = cgutils.alloca_once(builder, _WORD, size=len(values) + 1)
        for k, value in enumerate(values):
            builder.store(value, builder.gep(arguments, [_WORD(k)]))
        function = builder.bitcast(address(kernel.body), _BODY.as_pointer())
        swap_mode = builder.bitcast(address(float_mode.swap_address()), _SWAP.as_pointer())
        mode = builder.call(swap_mode, [_WORD(0)])
        status = builder.call(function, [arguments, address(kernel.context)])
        with builder.if_then(cgutils.is_not_null(builder, mode), likely=False):
            builder.call(swap_mode, [mode])
        found = [context.unpack_value(builder, kind, c) for kind, c in zip(results, cells.values())]
        return context.make_tuple(builder, signature.return_type, [status, *found])

    def call(typing: Any, arrays: Any, sizes: Any) -> tuple[Any, Callable[..., Any]]:
        return types.Tuple([types.int32, *results])(arrays, sizes), generate

    return intrinsic(call)


@intrinsic
def pass_on_if(typing: Any, condition: Any) -> tuple[Any, Callable[..., Any]]:
    """Leaves the calling function with the exception that is set in Python."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[Any]) -> Any:
        with builder.if_then(args[0], likely=False):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.none(types.boolean), generate
