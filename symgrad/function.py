"""`Function`: a thin face over the modules in `program` and `interop`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from symgrad.base.errors import InputError, UnsupportedError
from symgrad.frontend import scan as loops
from symgrad.frontend.solvers import formulas
from symgrad.frontend.solvers.odes import equations
from symgrad.native.float_mode import in_default_mode
from symgrad.program import binding, derivatives, packing
from symgrad.program.arguments import SymbolicArgumentError
from symgrad.program.calling import Caller
from symgrad.program.custom import define_box
from symgrad.program.definition import Definition
from symgrad.program.describing import describe
from symgrad.program.making import define
from symgrad.program.sparse import Sparse, carriers
from symgrad.program.tracing import reading_steps, traced

if TYPE_CHECKING:
    import os
    from pathlib import Path

    from symgrad.program.checking.report import Report
    from symgrad.show.formula import Formula


class _Signature:
    """What `inspect.signature` finds. The class itself has none, unlike with a property."""

    def __get__(self, function: Function | None, owner: type) -> inspect.Signature | None:
        return None if function is None else function._called.signature


class Function:
    """An immutable callable that compiles on its first call. Its derivatives are Functions too.

    Make one with `function` or `trace`. A call runs loops that are compiled by llvmlite, Numba's
    LLVM, and does not import Numba.

    >>> f = trace(lambda x: np.sum(x**3), x="n")
    >>> f([1, 2])
    9.0
    >>> f.grad()([1, 2])
    array([ 3., 12.])
    """

    __slots__ = ("__weakref__", "_caller", "_definition", "_made")
    __signature__ = _Signature()

    def __init__(self, definition: Definition, _relative: Function | None = None) -> None:
        if not isinstance(definition, Definition):
            raise InputError("Make a Function with sg.function(inputs, outputs) or sg.trace(fn).")
        self._definition = definition
        self._caller: Caller = Caller(definition, _relative._caller if _relative else None)
        #: Derivatives and bridges, since `f.grad(x)(1.0)` is often written inside a loop.
        self._made: dict[Any, Any] = {}

    @property
    def _called(self) -> Definition:
        """A definition with the arguments of a call, which costs nothing to get."""
        return self._definition

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The outputs: NumPy arrays or floats, or a formula if an argument is symbolic."""
        # `Caller.__call__`, written out: a small kernel takes less time than a call in Python.
        caller = self._caller
        if kwargs:
            args = caller.positional(args, kwargs)
        try:
            result = caller.recent(*args)
            return caller.dispatch(args) if result is NotImplemented else result
        except MemoryError as error:
            caller.out_of_memory(args, error)

    @in_default_mode
    def bind(self, values: Mapping[Any, Any] | None = None, /, **by_name: Any) -> Function:
        """The Function without these inputs. It holds a copy of the data, and shares its kernels.

        >>> trace(lambda w, x: w @ x, w="d", x="d").bind(x=[1, 2])([10, 1])
        12.0
        """
        return Function(binding.bind(self._definition, values, by_name), self)

    @in_default_mode
    def batch(self, *inputs: Any) -> Function:
        """The Function mapped over a new leading axis of these inputs. The others are shared.

        >>> trace(lambda w, x: w @ x, w="d", x="d").batch("x")([10, 1], [[1, 2], [3, 4]])
        array([12., 34.])
        """
        return Function(binding.batch(self._definition, inputs), self)

    @in_default_mode
    def pack(self, shapes: Mapping[Any, Any] | None = None, /, **by_name: Any) -> Function:
        """The Function with these inputs, of these shapes, joined into one flat first argument.

        >>> f = trace(lambda A, b: A @ b, A=("m", "n"), b="n").pack(A=(1, 2), b=2)
        >>> f(f.ravel([[1, 2]], [10, 1]))
        array([12.])
        >>> f.unravel([1, 2, 10, 1])
        (array([[1., 2.]]), array([10.,  1.]))
        """
        return Function(packing.pack(self._definition, shapes, by_name), self)

    @in_default_mode
    def ravel(self, /, *args: Any, **kwargs: Any) -> np.ndarray:
        """After `pack`: the flat argument for these values of the packed inputs."""
        return packing.ravel(self._called, args, kwargs)

    @in_default_mode
    def unravel(self, z: Any) -> Any:
        """After `pack`: the values of the packed inputs, in a tuple if there are several."""
        return packing.unravel(self._called, z)

    def grad(
        self, wrt: Any = None, *, value: bool = False, via: Any = None, by_edge: bool = False
    ) -> Function:
        """The gradient of an output that has one element. It has the shape of `wrt`.

        `wrt` is an input, an entry or slice of one, a named value, or the name of one; a list of
        those is one vector, and a tuple gives a tuple. Left out, it is every floating input.
        `via` keeps only the paths through named values. `by_edge` gives a dict, with an entry for
        each operation that consumes `wrt`. `value` gives `(value, derivative)`.

        >>> trace(lambda x, y: x * y**2).grad(("x", "y"))(2, 3)
        (9.0, 12.0)
        """
        return self._derive("grad", wrt, value, via, by_edge)

    def value_and_grad(
        self, wrt: Any = None, *, value: bool = True, via: Any = None, by_edge: bool = False
    ) -> Function:
        """`(value, gradient)` from one kernel.

        >>> trace(lambda x: x**3).value_and_grad()(2)
        (8.0, 12.0)
        """
        return self._derive("grad", wrt, value, via, by_edge)

    def vjp(
        self, wrt: Any = None, *, value: bool = False, via: Any = None, by_edge: bool = False
    ) -> Function:
        """The vector-Jacobian product. It takes the inputs, then one cotangent for each output.

        >>> trace(lambda w, t: w * t, t="n").vjp("w")(0.5, [1, 2, 3], [1, 1, 10])
        33.0
        """
        return self._derive("vjp", wrt, value, via, by_edge)

    def jvp(self, wrt: Any = None, *, value: bool = False) -> Function:
        """The Jacobian-vector product. It takes the inputs, then one tangent for each `wrt`.

        >>> trace(lambda x: x**2, x="n").jvp()([1, 2], [1, 10])
        array([ 2., 40.])
        """
        return self._derive("jvp", wrt, value)

    def jacobian(self, wrt: Any = None, sparse: bool = False, *, value: bool = False) -> Function:
        """The Jacobian, of shape `output.shape + wrt.shape`.

        If `sparse`, it is a `scipy.sparse.csr_array` of shape `(output.size, wrt.size)`.

        >>> trace(lambda x: x[0] * x, x=2).jacobian()([2, 3])
        array([[4., 0.],
               [3., 2.]])
        """
        return self._derive("jacobian", wrt, value, sparse=sparse)

    def hessian(self, wrt: Any = None, sparse: bool = False, *, value: bool = False) -> Function:
        """The Hessian of an output that has one element. A tuple `wrt` gives blocks `H[i][j]`.

        >>> trace(lambda x, y: x * y**2).hessian()(2, 3)
        ((0.0, 6.0), (6.0, 4.0))
        """
        return self._derive("hessian", wrt, value, sparse=sparse)

    def sparsity(self, /, *args: Any, **kwargs: Any) -> Any:
        """After `sparse=True`: the `(rows, cols)` of the matrix for these arguments.

        >>> trace(lambda x: x[1:] * x[:-1], x="n").jacobian(sparse=True).sparsity([0, 0, 0])
        (array([0, 0, 1, 1]), array([0, 1, 1, 2]))
        """
        raise InputError(
            "sparsity is for the result of jacobian(wrt, sparse=True) or hessian(wrt, sparse=True)."
        )

    def hvp(self, wrt: Any = None, *, value: bool = False) -> Function:
        """The Hessian-vector product. It takes the inputs, then one vector for each `wrt`.

        >>> trace(lambda x: np.sum(x**3), x="n").hvp()([1, 2], [1, 10])
        array([  6., 120.])
        """
        return self._derive("hvp", wrt, value)

    @in_default_mode
    def to_sympy(self, /, **sizes: int) -> Any:
        """Plain SymPy in the user's own objects: an `Expr`, a `Matrix`, or else an `Array`.

        Where the sizes of the output are fixed or given, sums over others stay as `Sum`. Otherwise
        it is a `MatrixExpr`, if there is one, in a `MatrixSymbol` for each array.

        >>> trace(lambda x: np.sum(x**3), x="n").grad().to_sympy(n=2).T
        Matrix([[3*x[0]**2, 3*x[1]**2]])
        """
        from symgrad.program.showing import to_sympy

        return to_sympy(self._definition, sizes)

    @in_default_mode
    def formula(self, style: str = "matrix") -> Formula:
        """The closed form for all sizes. It prints as text, has `.latex()`, and renders in Jupyter.

        It is in matrix notation where there is one, unless `style` is "index".

        >>> f = trace(lambda A, x, b: np.sum((A @ x - b) ** 2), A=("m", "n"), x="n", b="m")
        >>> f.grad("x").formula()
        df/dx = 2*A.T @ (A @ x - b)
        >>> trace(lambda x, c: c * np.sum(x**3), x="n").grad("x").formula(style="index")
        df/dx[i] = 3*c*x[i]**2
        """
        from symgrad.program.showing import formula

        return formula(self._definition, style)

    @in_default_mode
    def check(self, *, against: Any = None, at: Any = None, ranges: Any = None) -> Report:
        """Proves a derivative, for all sizes where it can, and compares its kernel with mpmath.

        A Function that is no derivative is checked together with its first derivatives. `against`
        is your own formula for the result, or a function that makes it from the arguments. `at`
        gives the arguments to compare at, in a tuple or by name in a dict; without it, points
        and sizes are taken from the formula's own constants, within `ranges` such as
        `{T: (200, 400)}`. A traced function is also called on numbers, to see that it was read
        rightly.

        >>> report = trace(lambda x: np.log(1 + np.exp(x))).grad().check()
        >>> report.ok, report.proved
        (True, True)
        """
        from symgrad.program.checking import check

        return check(self._definition, self._caller.run, against, at, ranges)

    @in_default_mode
    def draw(self, /, *args: Any, **kwargs: Any) -> Any:
        """The graph as a `graphviz.Digraph`. Given arguments, each edge shows its gradient."""
        from symgrad.program.drawing import draw

        return draw(self._definition, args, kwargs)

    @in_default_mode
    def source(self, language: str = "python") -> str:
        """The loops of a direct call as Numba source, or as C99 for `"c"`. It defines `f`.

        >>> "grad[i] = np.cos(x[i])" in trace(lambda x: np.sum(np.sin(x)), x="n").grad().source()
        True
        """
        from symgrad.interop.export import source

        return source(self._definition, language)

    @in_default_mode
    def export(self, path: str | os.PathLike[str]) -> Path:
        """Writes a stand-alone `.py`, or a `.c` with its `.h`. The file gives the function's name.

        >>> trace(lambda x: np.sum(x**3), x="n").grad().export("slope.py").name
        'slope.py'
        """
        from symgrad.interop.export import export

        return export(self._definition, path)

    @property
    def kernel(self) -> Any:
        """A Numba-jitted callable for your own `@njit` code. It does not broadcast.

        Numba compiles only a shell. The loops behind it are compiled as those of a direct call are.

        >>> import numba
        >>> slope = trace(lambda x: np.sum(x**3), x="n").grad().kernel
        >>> numba.njit(lambda x: x - slope(x))(np.array([1.0, 2.0]))
        array([ -2., -10.])
        """
        from symgrad.interop.to_numba import kernel_of

        pickled = getattr, (self, "kernel")
        return self._once("kernel", lambda: kernel_of(self._definition, pickled))

    def to_torch(self) -> Callable[..., Any]:
        """The Function on CPU tensors, for autograd, `torch.func` and `torch.compile`.

        >>> import torch
        >>> cubes = trace(lambda x: np.sum(x**3), x="n").to_torch()
        >>> torch.func.grad(cubes)(torch.tensor([1.0, 2.0]))
        tensor([ 3., 12.])
        """
        from symgrad.interop.to_torch import TorchFunction

        pickled = Function.to_torch, (self,)
        return self._once("torch", lambda: TorchFunction(self._definition, pickled))

    def to_jax(self) -> Callable[..., Any]:
        """The Function on JAX's arrays, for `jit`, `grad`, `jvp` and `vmap` in any order.

        >>> import jax
        >>> cubes = trace(lambda x: np.sum(x**3), x="n").to_jax()
        >>> jax.jit(jax.grad(cubes))(jax.numpy.array([1.0, 2.0])).tolist()
        [3.0, 12.0]
        """
        from symgrad.interop.to_jax import JaxFunction

        pickled = Function.to_jax, (self,)
        return self._once("jax", lambda: JaxFunction(self._definition, pickled))

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made.setdefault(key, in_default_mode(make)())
        return self._made[key]

    @in_default_mode
    def _derive(self, method: str, wrt: Any, *options: Any, sparse: bool = False) -> Function:
        if not isinstance(sparse, int | np.bool_ | None):
            raise InputError(
                f"The second argument of {method} is sparse, True or False. To differentiate by "
                f"several things, give a tuple or a list of them: {method}((x, y))."
            )
        request = derivatives.request(self._definition, method, wrt, *options)

        def dense() -> Definition:
            return derivatives.derive(*request)

        def make() -> Function:
            if not sparse:
                return Function(dense(), self)
            return SparseFunction(Sparse(*carriers.carried(*request)), dense)

        return self._once((request, bool(sparse)), make)

    def __repr__(self) -> str:
        return describe(self._definition)

    @in_default_mode
    def __reduce__(self) -> tuple[Any, ...]:
        from symgrad.program.pickling import dump

        return _restore, dump(self._definition)

    def __copy__(self) -> Function:
        return self

    def __deepcopy__(self, memo: Any) -> Function:
        return self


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
    def _called(self) -> Definition:
        return self._sparse.carrier

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            args = self._sparse.caller.positional(args, kwargs)
        try:
            return self._sparse.call(args)
        except SymbolicArgumentError:
            pass
        return self._caller.dispatch(args)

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
    def formula(self, style: str = "matrix") -> Formula:
        return Function(self._twin()).formula(style) if self._twin else super().formula(style)

    @in_default_mode
    def check(self, *, against: Any = None, at: Any = None, ranges: Any = None) -> Report:
        from symgrad.program.checking import check_sparse

        return check_sparse(self._sparse, self._twin and self._twin(), against, at, ranges)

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
        from symgrad.program.pickling import dump

        return _restore, dump(self._sparse.carrier, self._sparse.layout)


@in_default_mode
def _restore(version: int, state: Any) -> Function:
    """Stored pickles refer to this by its module and its name, so neither may change."""
    from symgrad.program.pickling import load

    definition, layout = load(version, state)
    return Function(definition) if layout is None else SparseFunction(Sparse(definition, layout))


@in_default_mode
def custom(
    signature: str,
    forward: Callable[..., Any],
    vjp: Callable[..., Any] | None = None,
    jacobian: Callable[..., Any] | None = None,
    finite_difference: bool = False,
    jvp: Callable[..., Any] | None = None,
) -> Function:
    """A Function that calls your own code, with shapes in NumPy's gufunc notation.

    Give its derivative in one way. `vjp(*inputs, *cotangents)` returns one array for each input,
    and `jacobian(*inputs)` one of shape `output.shape + input.shape`. `jvp(*inputs, *tangents)`
    returns one for each output, and may stand beside `vjp`. If the rule is itself a Function, there
    are higher derivatives too. Code that Numba has jitted runs without the interpreter.

    >>> box = custom("(n)->()", lambda x: x @ x, vjp=lambda x, cotangent: 2 * x * cotangent)
    >>> trace(lambda x: 10 * box(x[1:]), x="n").grad()([1, 2, 3])
    array([ 0., 40., 60.])
    """
    rules = [vjp, jacobian, finite_difference, jvp]
    given = [rule._definition if isinstance(rule, Function) else rule for rule in rules]
    return Function(define_box(signature, forward, *given))


@in_default_mode
def function(inputs: Any, outputs: Any, *, assume: Any = None) -> Function:
    """A Function from SymPy formulas or symbolic arrays.

    `inputs` lists the arguments of a call, or is a dict that also names them. Within it and in
    `outputs`, a list is one vector and a tuple is several things. `assume` is a dict that says of
    inputs what `array` takes under that name.

    >>> import sympy as sp
    >>> x, y = sp.symbols("x y")
    >>> function([x, y], x * y**2)([1, 2, 3], y=2)
    array([ 4.,  8., 12.])
    """
    return Function(define(inputs, outputs, assume))


scan, while_loop = reading_steps(loops.scan), reading_steps(loops.while_loop)
root = reading_steps(formulas.root)
odeint = reading_steps(equations.odeint)


@in_default_mode
def trace(fn: Callable[..., Any], /, **shapes: Any) -> Function:
    """A Function from Python code, which is read once, as `grad` reads it.

    Give a shape, an `array` or a dict of those for each parameter. One left out is a scalar.

    >>> trace(lambda x, c: c * np.diff(x), x="n")([1, 2, 4], 10)
    array([10., 20.])
    """
    return Function(traced(fn, shapes))
