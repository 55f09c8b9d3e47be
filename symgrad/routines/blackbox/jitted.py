"""The native form of a black box that Numba has compiled: see `backends.cpu.routines`.

It only reports that something failed. The call is then made again through the interpreter, where
the user's own exception, or ours about a shape, can be raised.
"""

from __future__ import annotations

import functools
import itertools
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target
from numba.extending import is_jitted

if TYPE_CHECKING:
    from symgrad.routines.blackbox.callback import BoxCaller


@functools.lru_cache(maxsize=256)
def compiled(routine: BoxCaller, precision: np.dtype[Any]) -> Any:
    """A `cfunc` for one point of a batch, or None if the types do not allow one."""
    if not is_jitted(routine.function):
        return None
    shapes = routine.operand_shapes()
    ranks = [len(shape) for shape in shapes]
    result_ranks = [len(shape) for _, shape in routine.result_types(shapes)]
    arguments = tuple([types.Array(types.float64, r, "C") if r else types.float64 for r in ranks])
    signature = types.int32(types.CPointer(types.voidptr), types.CPointer(types.int64))
    scope = {"box": routine.function, "carray": numba.carray, "np": np, "real": precision.type}
    try:
        returned = numba.typeof(routine.function).get_call_type(
            cpu_target.typing_context, arguments, {}
        )
        parts = _parts(returned.return_type, routine.nesting, result_ranks)
        if parts is None:
            return None
        exec(_source(ranks, result_ranks, parts), scope)
        return numba.cfunc(signature)(scope["point"])
    except Exception:
        # Whatever keeps the user's function from compiling reaches them when it is called.
        return None


def _parts(returned: Any, nesting: tuple[int, ...], ranks: list[int]) -> list[str] | None:
    """The expression for each result, in what the box `returned`."""
    parts = [("returned", returned)]
    for count in (count for count in nesting if count > 1):
        if not all(isinstance(kind, types.BaseTuple) and len(kind) == count for _, kind in parts):
            return None
        parts = [(f"{text}[{k}]", kind[k]) for text, kind in parts for k in range(count)]
    texts = []
    for (text, kind), rank in zip(parts, ranks):
        is_wrapped = nesting[-1] == 1 and isinstance(kind, types.BaseTuple) and len(kind) == 1
        texts.append(text + "[0]" * (is_wrapped and getattr(kind[0], "ndim", 0) == rank))
    return texts


def _source(ranks: list[int], result_ranks: list[int], parts: list[str]) -> str:
    numbers = itertools.count()
    shapes = [
        "(" + "".join(f"dims[{next(numbers)}], " for _ in range(rank)) + ")"
        for rank in ranks + result_ranks
    ]
    views = [
        f"carray(arrays[{k}], {shape}, real)" if rank else f"carray(arrays[{k}], 1, real)[0]"
        for k, (shape, rank) in enumerate(zip(shapes, ranks + result_ranks))
    ]
    lines = ["def point(arrays, dims):"]
    for k, (view, rank) in enumerate(zip(views, ranks)):
        lines += [f"x{k} = {view}.astype(np.float64)" if rank else f"x{k} = np.float64({view})"]
    lines += ["try:", f"    returned = box({', '.join(f'x{k}' for k in range(len(ranks)))})"]
    lines += ["except Exception:", "    return 1"]
    for k, (part, rank) in enumerate(zip(parts, result_ranks), len(ranks)):
        if not rank:
            lines += [f"{views[k]} = float({part})"]
            continue
        # Numba compiles the assignment of a whole array very slowly.
        at = ", ".join(f"i{axis}" for axis in range(rank))
        lines += [f"y{k}, out{k} = np.asarray({part}), {views[k]}"]
        lines += [f"if y{k}.shape != {shapes[k]}:", "    return 1"]
        lines += ["    " * a + f"for i{a} in range(out{k}.shape[{a}]):" for a in range(rank)]
        lines += ["    " * rank + f"out{k}[{at}] = float(y{k}[{at}])"]
    return "\n    ".join([*lines, "return 0"])
