"""A Function as a JAX callable: one of JAX's primitives, whose parameter is one of ours."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from symgrad.base.errors import InputError
from symgrad.base.trees import from_parts, unflatten
from symgrad.interop.bridge import Bridge, Bridged, refuse_beyond_32_bits
from symgrad.interop.primitive import Primitive
from symgrad.program.arguments import DOUBLE, SINGLE
from symgrad.program.definition import Definition

# JAX's own rules for this and for `.real` turn our gradients into its convention.
for _kind in jax.Array, jax.core.Tracer:
    from_parts.register(_kind, jax.lax.complex)
_symgrad_p = core.Primitive("symgrad")
_symgrad_p.multiple_results = True


def _apply(callee: Primitive, *operands: Any) -> Any:
    return _symgrad_p.bind(*operands, callee=callee)


def _types(*operands: Any, callee: Primitive) -> list[Any]:
    shapes = callee.shapes([operand.shape for operand in operands])
    dtypes = map(jax.dtypes.canonicalize_dtype, callee.dtypes)
    return [jax.core.ShapedArray(shape, dtype) for shape, dtype in zip(shapes, dtypes)]


def _eagerly(*operands: Any, callee: Primitive) -> list[Any]:
    results = callee.run([*map(np.asarray, operands)])
    return [jax.device_put(_narrowed(x, jax.dtypes.canonicalize_dtype(x.dtype))) for x in results]


def _narrowed(result: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    if dtype == np.int32:
        refuse_beyond_32_bits(result, "A result")
    return result.astype(dtype, copy=False)


def _by_callback(*operands: Any, callee: Primitive) -> list[Any]:
    types = _types(*operands, callee=callee)
    # A callback may run on a thread that `with jax.enable_x64()` does not cover, where JAX narrows
    # 64-bit values. So those travel as pairs of words, unless the setting holds for all threads.
    is_split = _is_wide_only_here()
    wide = [is_split and operand.dtype.itemsize == 8 for operand in operands]
    dtypes = [operand.dtype for operand in operands]
    # An error in a callback would reach the user only as text.
    callee.prepare([operand.shape for operand in operands])

    def run(*arrays: Any) -> list[np.ndarray]:
        joined = [
            np.ascontiguousarray(array).view(dtype)[..., 0] if flag else np.asarray(array)
            for array, dtype, flag in zip(arrays, dtypes, wide)
        ]
        results = [_narrowed(x, t.dtype) for x, t in zip(callee.run(joined), types)]
        return [
            x[..., None].view(np.uint32) if is_split and x.itemsize == 8 else x for x in results
        ]

    cast = jax.lax.bitcast_convert_type
    sent = [cast(x, np.uint32) if flag else x for x, flag in zip(operands, wide)]
    expected = [
        jax.ShapeDtypeStruct((*t.shape, 2), np.uint32)
        if is_split and t.dtype.itemsize == 8
        else jax.ShapeDtypeStruct(t.shape, t.dtype)
        for t in types
    ]
    results = jax.pure_callback(run, expected, *sent)
    return [x if x.dtype == t.dtype else cast(x, t.dtype) for x, t in zip(results, types)]


def _widest() -> np.dtype[Any]:
    return DOUBLE if jax.dtypes.canonicalize_dtype(DOUBLE) == DOUBLE else SINGLE


def _is_wide_only_here() -> bool:
    if _widest() is SINGLE:
        return False
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(_widest).result() is SINGLE


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, callee: Primitive) -> Any:
    results = _apply(callee, *operands)
    wrt = tuple(
        [k for k, t in enumerate(tangents) if type(t) is not ad.Zero and t.dtype != jax.float0]
    )
    found = {}
    if wrt and callee.real_results:
        outgoing = _apply(callee.jvp(wrt), *operands, *[tangents[k] for k in wrt])
        found = dict(zip(callee.real_results, outgoing))
    return results, [
        found[k] if k in found else ad.Zero(jax.typeof(result).to_tangent_aval())
        for k, result in enumerate(results)
    ]


def _transpose(cotangents: Sequence[Any], *operands: Any, callee: Primitive) -> list[Any]:
    """It is linear in the undefined operands, so its transpose is its VJP, anywhere."""
    linear = tuple([k for k, operand in enumerate(operands) if ad.is_undefined_primal(operand)])
    used = tuple([k for k in callee.real_results if type(cotangents[k]) is not ad.Zero])
    if not used:
        return [None] * len(operands)
    parent, wrt = callee.tangent_of or (callee, ())
    count = parent.count
    if linear == tuple(range(count, len(operands))):
        # The usual case. It needs no forward mode, which a black box may lack.
        pullback = parent.vjp(wrt, tuple([parent.real_results[k] for k in used]))
        point = list(operands[:count])
    else:
        pullback = callee.vjp(linear, used)
        point = [
            jnp.zeros(x.aval.shape, x.aval.dtype) if k in linear else x
            for k, x in enumerate(operands)
        ]
    found = dict(zip(linear, _apply(pullback, *point, *[cotangents[k] for k in used])))
    return [found.get(k) for k in range(len(operands))]


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, callee: Primitive) -> Any:
    mapped = tuple([k for k, axis in enumerate(axes) if axis is not None])
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes)]
    results = _apply(callee.batch(mapped), *moved)
    return results, [0] * len(results)


_symgrad_p.def_impl(_eagerly)
_symgrad_p.def_abstract_eval(_types)
mlir.register_lowering(_symgrad_p, mlir.lower_fun(_by_callback, multiple_results=True))
ad.primitive_jvps[_symgrad_p] = _jvp
ad.primitive_transposes[_symgrad_p] = _transpose
batching.primitive_batchers[_symgrad_p] = _batch


class _Arrays(Bridge):
    xp = jnp

    def owns(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def kind(self, array: Any, name: str) -> tuple[str, np.dtype[Any] | None]:
        if jnp.issubdtype(array.dtype, jnp.floating):
            # A weak type is a Python number that a transformation has made an array.
            is_weak = jax.typeof(array).weak_type
            return "f", None if is_weak else DOUBLE if array.dtype == DOUBLE else SINGLE
        is_integer = jnp.issubdtype(array.dtype, jnp.integer)
        return "i" if is_integer else "b" if array.dtype == bool else "c", None

    def lift(self, value: Any, dtype: np.dtype[Any] | None = None) -> Any:
        return jnp.asarray(value, None if dtype is None else jax.dtypes.canonicalize_dtype(dtype))

    def whole(self, array: Any, name: str) -> int:
        try:
            return int(array)
        except jax.errors.ConcretizationTypeError:
            raise InputError(
                f"{name} decides a shape, so JAX must know it while tracing. Pass a Python int, "
                "and list it in static_argnums."
            ) from None

    def apply(self, callee: Primitive, operands: Sequence[Any]) -> Sequence[Any]:
        return _apply(callee, *operands)

    def widest(self) -> np.dtype[Any]:
        return _widest()


class JaxFunction(Bridged):
    method = "to_jax"

    def __init__(self, definition: Definition, pickled: tuple[Any, ...]) -> None:
        super().__init__(_Arrays(definition), pickled)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return unflatten(self._tree, self._bridge.outputs(args, kwargs))
