"""A Function as a PyTorch callable.

An `autograd.Function` carries the derivatives, since `torch.func` cannot use those of a custom
operator. Its forward pass is a custom operator, since `torch.compile` cannot look into a kernel.
"""

from __future__ import annotations

import contextlib
import inspect
import uuid
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from symgrad.base.errors import InputError, UnsupportedError
from symgrad.base.trees import from_parts, unflatten
from symgrad.interop.bridge import Bridge, Bridged
from symgrad.interop.primitive import Primitive
from symgrad.program.arguments import DOUBLE, SINGLE
from symgrad.program.definition import Definition

_DTYPES = {
    SINGLE: torch.float32,
    DOUBLE: torch.float64,
    np.dtype(np.int64): torch.int64,
    np.dtype(np.bool_): torch.bool,
}

#: A compiled graph can hold only plain values, so it refers to bridges and primitives by a token.
_by_token: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_tokens: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
#: Nothing tells when a compiled graph is gone, so what one may call is kept.
_in_graphs: set[Primitive] = set()


def _token(thing: Any) -> str:
    if thing not in _tokens:
        # Not a count: PyTorch keeps compiled graphs on disk, for processes that count differently.
        _by_token[token := uuid.uuid4().hex] = thing
        _tokens.setdefault(thing, token)
    return _tokens[thing]


def _run(token: str, operands: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    arrays = [operand.numpy(force=True) for operand in operands]
    return [torch.from_numpy(result) for result in _by_token[token].run(arrays)]


def _run_on_shapes(token: str, operands: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    _in_graphs.add(primitive := _by_token[token])
    shapes = primitive.shapes([operand.shape for operand in operands])
    return [
        torch.empty(shape, dtype=_DTYPES[dtype], device="cpu")
        for shape, dtype in zip(shapes, primitive.dtypes)
    ]


from_parts.register(torch.Tensor, torch.complex)
_library = torch.library.Library("symgrad", "DEF")
_library.define("run(str token, Tensor[] operands) -> Tensor[]")
_library.impl("run", _run, "CompositeExplicitAutograd")
torch.library.register_fake("symgrad::run", _run_on_shapes, lib=_library)


class _Apply(torch.autograd.Function):
    """Each rule applies another primitive in the same way, so the rules compose to any depth."""

    @staticmethod
    def forward(primitive: Primitive, *operands: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(torch.ops.symgrad.run.default(_token(primitive), operands))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.primitive, *operands = inputs
        ctx.save_for_backward(*operands)
        ctx.save_for_forward(*operands)
        # A result that is not used must not send 0 times an infinite slope to the inputs.
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        primitive, operands = ctx.primitive, ctx.saved_tensors
        used = tuple([k for k in primitive.real_results if cotangents[k] is not None])
        wrt = tuple([k for k, needed in enumerate(ctx.needs_input_grad[1:]) if needed])
        found = {}
        if used and wrt:
            given = [cotangents[k] for k in used]
            found = dict(zip(wrt, _Apply.apply(primitive.vjp(wrt, used), *operands, *given)))
        return None, *map(found.get, range(len(operands)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        _refuse_nested_forward_mode()
        primitive, operands = ctx.primitive, ctx.saved_tensors
        wrt = tuple(
            [k for k, t in enumerate(tangents) if t is not None and operands[k].is_floating_point()]
        )
        outgoing = _Apply.apply(primitive.jvp(wrt), *operands, *[tangents[k] for k in wrt])
        found = dict(zip(primitive.real_results, outgoing))
        return tuple(map(found.get, range(len(primitive.dtypes))))

    @staticmethod
    def vmap(
        info: Any, in_dims: Sequence[int | None], primitive: Primitive, *operands: torch.Tensor
    ) -> tuple[Any, Any]:
        axes = in_dims[1:]
        mapped = tuple([k for k, axis in enumerate(axes) if axis is not None])
        moved = [x if axis is None else x.movedim(axis, 0) for x, axis in zip(operands, axes)]
        results = _Apply.apply(primitive.batch(mapped), *moved)
        return results, (0,) * len(results)


# PyTorch asks for this at every call, which would take a quarter of a small one's time.
_Apply.forward.__signature__ = inspect.signature(_Apply.forward)  # type: ignore[attr-defined]


def _allow_functionalize() -> None:
    """PyTorch has no such rule for any `autograd.Function`. Ours changes nothing in place."""
    from torch._functorch.autograd_function import custom_function_call
    from torch._subclasses.functional_tensor import FunctorchFunctionalizeAPI

    rules, key = custom_function_call.functorch_table, torch._C._functorch.TransformType
    usual = rules[key.Functionalize]

    def rule(level: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        if function is not _Apply:
            return usual(level, function, *args, **kwargs)
        api = FunctorchFunctionalizeAPI(level)
        operands = api.unwrap_tensors(args[1:])
        with api.redispatch_to_next():
            results = _Apply.apply(args[0], *operands)
        return api.wrap_tensors(results)

    rules[key.Functionalize] = rule


with contextlib.suppress(ImportError, AttributeError, KeyError):  # None of it is public.
    _allow_functionalize()


def _refuse_nested_forward_mode() -> None:
    """PyTorch turns forward mode off inside a `jvp` rule, so an outer level would get zeros."""
    levels = torch._C._functorch.get_interpreter_stack() or ()
    if sum(level.key() == torch._C._functorch.TransformType.Jvp for level in levels) > 1:
        raise UnsupportedError(
            "PyTorch cannot nest forward mode around this function, as in jacfwd(jacfwd(f)): it "
            "would give zeros. Use torch.func.hessian, or jacrev for all levels but one."
        )


class _Tensors(Bridge):
    xp = torch

    def owns(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def kind(self, array: Any, name: str) -> tuple[str, np.dtype[Any] | None]:
        if array.device.type != "cpu":
            raise UnsupportedError(
                f"{name} is on the device {array.device}, and symgrad's kernels run on the CPU. "
                f"Pass {name}.cpu()."
            )
        if array.layout != torch.strided or array.is_nested or array.is_quantized:
            raise InputError(f"{name} must be a plain dense tensor, as .to_dense() gives.")
        dtype = array.dtype
        if dtype.is_floating_point:
            return "f", DOUBLE if dtype == torch.float64 else SINGLE
        return "c" if dtype.is_complex else "b" if dtype == torch.bool else "i", None

    def lift(self, value: Any, dtype: np.dtype[Any] | None = None) -> Any:
        if not self.owns(value):
            native = value.dtype.newbyteorder("=") if dtype is None else dtype
            # A copy: autograd could not tell if the user changed it before the backward pass.
            return torch.from_numpy(np.array(value, native, order="C"))
        return value if dtype is None or value.dtype == _DTYPES[dtype] else value.to(_DTYPES[dtype])

    def whole(self, array: Any, name: str) -> int:
        try:
            return int(array)
        except RuntimeError as error:
            raise InputError(f"{name} decides a shape, so pass it as a Python int.") from error

    def apply(self, primitive: Primitive, operands: Sequence[Any]) -> Sequence[Any]:
        return _Apply.apply(primitive, *operands)


@torch.compiler.allow_in_graph
def _outputs(token: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """`torch.compile` does not read this code: it records the operators that the code runs."""
    return _by_token[token].outputs(_plain(args), _plain(kwargs))


def _plain(value: Any, depth: int = 0) -> Any:
    """With numbers for those that `torch.compile` has made symbolic."""
    if isinstance(value, dict) and depth < 8:
        return {key: _plain(part, depth + 1) for key, part in value.items()}
    if isinstance(value, list | tuple) and depth < 8:
        parts = [_plain(part, depth + 1) for part in value]
        return getattr(value, "_make", list if isinstance(value, list) else tuple)(parts)
    if isinstance(value, torch.SymFloat):
        return float(value)
    return int(value) if isinstance(value, torch.SymInt) else value


class TorchFunction(Bridged):
    method = "to_torch"

    def __init__(self, definition: Definition, pickled: tuple[Any, ...]) -> None:
        super().__init__(_Tensors(definition), pickled)
        self._token = _token(self._bridge)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return unflatten(self._tree, _outputs(self._token, args, kwargs))
