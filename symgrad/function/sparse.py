"""The Function that `sparse=True` gives. `api.sparse` does its work."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from symgrad.api import packing
from symgrad.api.calling import Caller
from symgrad.api.definition import Definition
from symgrad.api.describing import describe
from symgrad.api.sparse import Sparse, carriers
from symgrad.errors import UnsupportedError
from symgrad.function import Function, _restore
from symgrad.native.float_mode import in_default_mode
from symgrad.runtime.arguments import SymbolicArgumentError

if TYPE_CHECKING:
    from symgrad.symbolic.formula import Formula
    from symgrad.symbolic.report import Report


class SparseFunction(Function):
    """A derivative that returns sparse matrices. What is not overridden uses its dense form."""

    __slots__ = ("_sparse", "_twin")

    def __init__(self, sparse: Sparse, twin: Callable[[], Definition] | None = None) -> None:
        """`twin` makes the ordinary derivative, which knows the original that `check` needs."""
        self._sparse, self._twin, self._made = sparse, twin, {}

    @property
    def _definition(self) -> Definition:  # type: ignore[override]
        return self._sparse.dense

    @property
    def _caller(self) -> Caller:  # type: ignore[override]
        return Caller(self._definition)

    @property
    def __signature__(self) -> inspect.Signature:  # type: ignore[override]
        return self._sparse.carrier.signature

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            args = self._sparse.caller.positional(args, kwargs)
        try:
            return self._sparse.call(args)
        except SymbolicArgumentError:
            pass
        return self._caller.slowly(args)

    @in_default_mode
    def sparsity(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._sparse.sparsity(self._sparse.caller.positional(args, kwargs))

    @in_default_mode
    def bind(self, values: Mapping[Any, Any] | None = None, /, **by_name: Any) -> Function:
        return SparseFunction(self._sparse.bind(values, by_name), self._twin)

    @in_default_mode
    def pack(self, shapes: Mapping[Any, Any] | None = None, /, **by_name: Any) -> Function:
        sparse, twin, given = self._sparse.pack(shapes, by_name), self._twin, dict(shapes or {})
        return SparseFunction(sparse, twin and (lambda: packing.pack(twin(), given, by_name)))

    @in_default_mode
    def ravel(self, /, *args: Any, **kwargs: Any) -> np.ndarray:
        return packing.ravel(self._sparse.carrier, args, kwargs)

    @in_default_mode
    def unravel(self, z: Any) -> Any:
        return packing.unravel(self._sparse.carrier, z)

    @in_default_mode
    def formula(self) -> Formula:
        return Function(self._twin()).formula() if self._twin else super().formula()

    @in_default_mode
    def check(self, *, against: Any = None, at: Any = None) -> Report:
        from symgrad.api.checking import check_sparse

        return check_sparse(self._sparse, self._twin and self._twin(), against, at)

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(
            "A sparse Function returns SciPy's matrices, so it has no batch, kernel, source, "
            "export, to_torch or to_jax. Use batch before taking the derivative, or sparse=False."
        )

    batch = source = export = to_torch = to_jax = _refuse
    kernel = property(_refuse)

    def __repr__(self) -> str:
        outline = carriers.outline(self._sparse.carrier, self._sparse.layout)
        return describe(outline).replace("<", "<sparse ", 1)

    @in_default_mode
    def __reduce__(self) -> tuple[Any, ...]:
        from symgrad.api.pickling import dump

        return _restore, dump(self._sparse.carrier, self._sparse.layout)
