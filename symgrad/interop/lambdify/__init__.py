"""A replacement for `sympy.lambdify`, with its arguments, shapes and containers."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterator, KeysView, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.codegen.abstract_nodes import List
from sympy.codegen.numpy_nodes import amax, amin
from sympy.matrices.expressions import DotProduct

from symgrad import graph as g
from symgrad.base.errors import InputError, ShapeError, UnsupportedError
from symgrad.base.trees import Complex, flatten, unflatten
from symgrad.frontend.array import Array
from symgrad.frontend.lifting import is_complex
from symgrad.frontend.sympy import excerpt, from_complex_sympy, is_leaf
from symgrad.frontend.sympy.complex_symbols import real_leaves
from symgrad.functions.complex_numbers import ComplexNode
from symgrad.graph import Op
from symgrad.interop.lambdify.axes import Axes, Axis, as_numpy, as_sparse, axes_of, parts_of
from symgrad.interop.lambdify.labels import Alignment, broadcast_axes, by_label, is_labelled
from symgrad.interop.lambdify.stages import stage_of
from symgrad.native.float_mode import in_default_mode
from symgrad.program.arguments import complex_parts
from symgrad.program.binding import batch
from symgrad.program.calling import Caller
from symgrad.program.definition import unused_name
from symgrad.program.inputs import usable_name
from symgrad.program.making import define
from symgrad.program.plan import flattened

_MODULES = ("numpy", "scipy", "scipy.special", "math", "numexpr")
_NESTED = (list, tuple, sp.Tuple, sp.MatrixBase, sp.NDimArray, np.ndarray, KeysView, Iterator)
_NAMED = (sp.Symbol, sp.IndexedBase, sp.DeferredVector)
_DEEPEST = 32
_NUMBERS = (float, int, np.generic)
_FLOATS = frozenset([float, np.float64])


@in_default_mode
def lambdify(
    args: Any,
    expr: Any,
    modules: Any = None,
    printer: Any = None,
    use_imps: bool = True,
    dummify: bool = False,
    cse: Any = False,
    docstring_limit: int | None = 1000,
) -> Callable[..., Any]:
    """`sympy.lambdify`, compiled.

    Common terms are always shared and any name is safe, so `cse` and `dummify` change nothing.
    A string is parsed by `sympy.sympify`, which evaluates it.

    >>> import sympy as sp, symgrad as sg
    >>> x, y = sp.symbols("x y")
    >>> sg.lambdify([(x, y)], sp.Matrix([x * y, x + y]))([2, 3])
    array([[6.],
           [5.]])
    """
    has_scipy = False
    for module in modules if isinstance(modules, list | tuple) else [modules]:
        name = getattr(module, "__name__", module)
        has_scipy |= module is None or name == "scipy"
        if not (module is None or module == {} or (isinstance(name, str) and name in _MODULES)):
            what = "a dict of functions" if isinstance(module, Mapping) else repr(name)
            raise UnsupportedError(
                f"lambdify computes as NumPy does, and cannot use {what} in modules. Give a "
                "function of your own with sympy's implemented_function, or use sympy.lambdify."
            )
    if printer is not None or not use_imps:
        raise UnsupportedError(
            "lambdify prints no code and always uses implemented functions, so it takes no printer "
            "and no use_imps=False. Leave them out, or use sympy.lambdify."
        )
    return _Lambdified(args, expr, has_scipy)


def _pattern(item: Any, depth: int = 0) -> Any:
    """The arguments as nested lists of SymPy objects."""
    if depth > _DEEPEST:
        raise InputError(f"The arguments of lambdify can be nested at most {_DEEPEST} deep.")
    if isinstance(item, _NESTED):
        return [_pattern(part, depth + 1) for part in item]
    if isinstance(item, str):
        return sp.Symbol(item)
    if not isinstance(item, sp.Expr | sp.Symbol) or item.is_number:
        raise InputError(
            f"The arguments of lambdify are symbols or nested lists of them, not {excerpt(item)}."
        )
    return item


def _unpack(pattern: list[Any], values: Any, found: list[Any]) -> list[Any]:
    count = len(values) if isinstance(values, Sized) and np.iterable(values) else None
    if count != len(pattern):
        given = "one number" if count is None else f"{count} items"
        raise ShapeError(f"The argument {pattern} needs {len(pattern)} items, but has {given}.")
    for part, value in zip(pattern, values):
        if type(part) is list:
            _unpack(part, value, found)
        else:
            found.append(value)
    return found


def _layout(expr: Any, formulas: list[Any], names: dict[str, Any], depth: int = 0) -> Any:
    """The containers of the result, with the position of each formula in its place."""
    if depth > _DEEPEST:
        raise InputError(f"The result of lambdify can be nested at most {_DEEPEST} deep.")
    if isinstance(expr, str):
        try:
            expr = sp.sympify(expr, locals=names)
        except (sp.SympifyError, SyntaxError, TypeError, AttributeError) as error:
            raise InputError(f"SymPy cannot read {expr!r} as a formula: {error}") from None
    if isinstance(expr, np.ndarray):
        expr = sp.Array(expr.tolist())
    if isinstance(expr, dict):
        return {key: _layout(value, formulas, names, depth + 1) for key, value in expr.items()}
    if isinstance(expr, list | tuple | sp.Tuple):
        items = [_layout(item, formulas, names, depth + 1) for item in expr]
        return items if isinstance(expr, list | List) else tuple(items)
    formulas.append(_immutable(expr))
    return len(formulas) - 1


def _immutable(expr: Any) -> Any:
    if isinstance(expr, amax | amin):  # These keep a list or a mutable matrix as it is.
        array = sp.Tuple(*expr.array) if isinstance(expr.array, list) else expr.array
        return expr.func(_immutable(array), expr.axis)
    return expr.as_immutable() if isinstance(expr, sp.MatrixBase) else expr


def _filled(layout: Any, results: Sequence[Any]) -> Any:
    if type(layout) is int:
        return results[layout]
    if type(layout) is dict:
        return {key: _filled(item, results) for key, item in layout.items()}
    if type(layout) is Complex:
        return Complex(*[results[k] for k in layout])
    return type(layout)([_filled(item, results) for item in layout])


class _Source(NamedTuple):
    """Where the value of a leaf comes from."""

    symbol: Any
    #: Among the unpacked arguments, and within that argument if it is a `DeferredVector`.
    position: int
    entry: int | None = None
    rank: int = 0


class _Group(NamedTuple):
    """Results that depend on the same array arguments, and so have the same broadcast axes."""

    function: Caller
    sources: list[int]
    results: list[int]


def _names(expr: sp.Basic) -> set[str]:
    return set(map(str, expr.free_symbols))


def _replaced(formulas: list[Any], stand_ins: Mapping[Any, Any]) -> list[Any]:
    return [f.xreplace(stand_ins) if stand_ins and hasattr(f, "xreplace") else f for f in formulas]


class _Lambdified:
    __name__ = "_lambdifygenerated"

    def __init__(
        self, args: Any, expr: Any, has_scipy: bool = False, complex_leaves: Any = ()
    ) -> None:
        if isinstance(args, str):
            args = [word for word in re.split(r"[,\s]+", args) if word]
        self._pattern = pattern = _pattern(args)
        if type(pattern) is not list:
            self._pattern = pattern = [pattern]
        self._is_flat = not any(type(item) is list for item in pattern)
        self.__signature__ = _signature(pattern)
        symbols = _unpack(pattern, pattern, [])

        self._formulas: list[Any] = []
        names = {s.name: s for s in symbols if isinstance(s, sp.Symbol | sp.IndexedBase)}
        self._layout = _layout(expr, self._formulas, names)
        stand_ins = {s: sp.Dummy() for s in symbols if not is_leaf(s)}
        symbols = [stand_ins.get(s, s) for s in symbols]
        self._formulas = _replaced(self._formulas, stand_ins)
        self._is_sparse = [
            has_scipy and isinstance(f, sp.ImmutableSparseMatrix) for f in self._formulas
        ]

        parts = parts_of(self._formulas)
        stand_ins = {}
        self._stages: list[tuple[Callable[..., Any], _Lambdified]] = []
        for part in parts:
            # One that holds the index of a sum stays in the kernel.
            if (stage := stage_of(part)) and _names(part) <= _names(sp.Tuple(*symbols)):
                operands = tuple(_replaced(list(stage.operands), stand_ins))
                self._stages.append((stage.routine, _Lambdified(symbols, operands)))
                stand_ins[part] = stage.stand_in
                symbols = [*symbols, stage.stand_in]
        self._formulas = _replaced(self._formulas, stand_ins)
        self._has_matrices = any(isinstance(p, sp.MatrixSymbol | DotProduct) for p in parts)
        self._axes: dict[tuple[int, ...], list[tuple[Axes, list[Axis]]]] = {}

        #: For calls with complex arguments: what to make their variants of, and those by position.
        self._whole = symbols, tuple(self._formulas), self._layout, has_scipy
        self._variants: dict[tuple[int, ...], _Lambdified] = {}

        found = from_complex_sympy(
            self._formulas, None, functools.partial(_is_among, complex_leaves)
        )
        self._nodes, places = flatten(
            tuple([Complex(*x) if isinstance(x, ComplexNode) else x for x in found])
        )
        numbers = unflatten(places, range(len(self._nodes)))
        owners = [k for k, own in enumerate(numbers) for _ in flatten(own)[0]]
        self._layout = _filled(self._layout, numbers)
        self._formulas = [self._formulas[k] for k in owners]
        self._is_sparse = [self._is_sparse[k] for k in owners]
        self._sources, self._needs = _dependencies(self._nodes, symbols)
        for real, imag in (own for own in numbers if type(own) is Complex):
            self._needs[real] = self._needs[imag] = self._needs[real] | self._needs[imag]
        self._has_arrays = any(source.rank or source.entry is not None for source in self._sources)
        self._matrices = [
            j for j, s in enumerate(self._sources) if isinstance(s.symbol, sp.MatrixSymbol)
        ]
        self._plans: dict[int, list[_Group]] = {}
        groups = self._plan(0)
        is_scalar = all(node.dtype == g.REAL and not node.shape for node in self._nodes)
        is_scalar &= not (self._has_arrays or self._has_matrices)
        self._scalar = groups[0].function if groups and is_scalar else None
        self._positions = [source.position for source in self._sources]

    def _plan(self, wide: int) -> list[_Group]:
        """The kernels for a call in which the sources with these bits are broadcast."""
        members: dict[int, list[int]] = {}
        for k, needs in enumerate(self._needs):
            members.setdefault(needs & wide, []).append(k)
        groups = []
        for results in members.values():
            needs = 0
            for k in results:
                needs |= self._needs[k]
            sources = [j for j in range(len(self._sources)) if needs >> j & 1]
            inputs = [self._sources[j].symbol for j in sources]
            outputs = tuple([Array(self._nodes[k]) for k in results])
            groups.append(_Group(Caller(define(inputs, outputs)), sources, results))
        self._plans[wide] = groups
        return groups

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(self._pattern):
            args = self.__signature__.bind(*args, **kwargs).args
        given = args if self._is_flat else _unpack(self._pattern, args, [])
        for routine, operands in self._stages:
            given = [*given, routine(*operands(*given))]
        if self._scalar is not None:
            # A solver calls with plain numbers, many times over.
            numbers = [given[k] for k in self._positions]
            if _FLOATS.issuperset(map(type, numbers)):
                outputs = self._scalar(*numbers)
                if self._layout == 0:
                    return np.float64(outputs[0])
                return _filled(self._layout, [np.float64(output) for output in outputs])
        if places := tuple([k for k, value in enumerate(given) if _is_complex(value)]):
            return self._on_complex(given, places)
        values, wide, labelled = [], 0, {}
        for j, (symbol, position, entry, rank) in enumerate(self._sources):
            value = given[position] if entry is None else _entry(symbol, given[position], entry)
            if rank or not isinstance(value, _NUMBERS):
                is_matrix = isinstance(symbol, sp.MatrixSymbol)
                if type(value) is not np.ndarray and is_labelled(value):
                    if rank and not is_matrix:
                        value = by_label(symbol, value)
                    else:
                        labelled[j] = value
                if len(_shape(symbol, value)) > rank and not is_matrix:
                    wide |= 1 << j
            values.append(value)

        results: list[Any] = [None] * len(self._nodes)
        axes = self._axes_for(values) if self._has_matrices else None
        for group in self._plans.get(wide) or self._plan(wide):
            own, alignment = [values[j] for j in group.sources], None
            if labelled and (mine := {j: labelled[j] for j in group.sources if j in labelled}):
                broadcast = broadcast_axes({j: v for j, v in mine.items() if wide >> j & 1})
                met = [a for k in group.results for a in (*axes[k][0], *axes[k][1])] if axes else []
                alignment = Alignment(mine, [*broadcast, *met])
                own = [alignment.arrays.get(j, values[j]) for j in group.sources]
            for k, output in zip(group.results, self._run(group, own, wide)):
                own_axes = axes[k][0] if axes else None
                output = as_numpy(output, self._formulas[k], self._nodes[k], own_axes)
                if self._is_sparse[k] and output.ndim == 2:
                    output = as_sparse(output, self._formulas[k])
                elif alignment and (own_axes or not self._nodes[k].shape):
                    output = alignment.labelled(output, own_axes or broadcast)
                results[k] = output
        return _filled(self._layout, results)

    def _on_complex(self, given: Sequence[Any], places: tuple[int, ...]) -> Any:
        """By a variant that takes the two parts of each complex argument."""
        symbols, formulas, layout, has_scipy = self._whole
        if places not in self._variants:
            chosen = {symbols[k]: real_leaves(symbols[k]) for k in places}
            sums = {
                a: x + sp.I * y for a, (x, y) in chosen.items() if isinstance(a, sp.MatrixSymbol)
            }
            own = [part for symbol in symbols for part in chosen.get(symbol, [symbol])]
            names = {*chosen, *(x.name for x in chosen if type(x) in _NAMED)}
            formulas = tuple(_replaced(list(formulas), sums))
            self._variants[places] = _Lambdified(own, formulas, has_scipy, names)
        values = [part for k, x in enumerate(given) for part in (_parts(x) if k in places else [x])]
        return _filled(layout, self._variants[places](*values))

    def _axes_for(self, values: list[Any]) -> list[tuple[Axes, list[Axis]]]:
        matrices = self._matrices
        ranks = tuple([np.ndim(values[j]) for j in matrices])
        if ranks not in self._axes:
            passed = {
                self._sources[j].symbol: tuple([frozenset([(j, axis)]) for axis in range(rank)])
                for j, rank in zip(matrices, ranks)
            }
            self._axes[ranks] = [axes_of(formula, passed) for formula in self._formulas]
        return self._axes[ranks]

    def _run(self, group: _Group, values: list[Any], wide: int) -> Any:
        if not self._has_arrays:
            return group.function(*values)
        sources = [self._sources[j] for j in group.sources]
        values = list(map(_as_declared, sources, values))
        if any(wide >> j & 1 and self._sources[j].rank for j in group.sources):
            return _over_trailing_axes(group, sources, values)
        return group.function(*values)

    def __repr__(self) -> str:
        return f"<symgrad.lambdify{self.__signature__}>"


def _is_complex(value: Any) -> bool:
    if is_labelled(value):
        return np.iscomplexobj(value)
    return is_complex(value) and not isinstance(value, str | type)


def _parts(value: Any) -> list[Any]:
    if is_labelled(value):
        return [value.apply(part) for part in (np.real, np.imag)]
    return complex_parts(value, "An argument")


def _is_among(chosen: Any, leaf: Any) -> bool:
    """As in the code that SymPy prints, a symbol is the argument of its name."""
    if not chosen or not is_leaf(leaf):
        return False
    return leaf in chosen or (type(leaf) in _NAMED and leaf.name.partition("[")[0] in chosen)


def _signature(pattern: list[Any]) -> inspect.Signature:
    names: dict[str, None] = {}
    for k, item in enumerate(pattern):
        names[unused_name(usable_name(getattr(item, "name", None)) or f"arg{k}", names)] = None
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(name, kind) for name in names])


def _dependencies(nodes: list[g.Node], symbols: list[Any]) -> tuple[list[_Source], list[int]]:
    """The leaves that are given, and for each node the bits of those that it uses.

    As in the code that SymPy prints, a symbol that is no argument is the argument of its name.
    """
    positions: dict[Any, int] = {}
    for k, symbol in enumerate(symbols):
        if positions.setdefault(symbol, k) != k:
            raise InputError(f"{symbol} is among the arguments twice. List it once.")
    kinds = (sp.Symbol, sp.IndexedBase, sp.MatrixSymbol, sp.Idx)
    by_name = {s.name: k for s, k in positions.items() if isinstance(s, kinds) and not s.is_Dummy}
    sizes = by_name | {
        s.name: k for s, k in positions.items() if s.is_Dummy and s.name not in by_name
    }

    def source(node: g.Node) -> _Source | None:
        if node.op is Op.SIZE:
            k = sizes.get(node.size_name)
            return None if k is None else _Source(sp.Symbol(node.size_name, integer=True), k)
        leaf, rank = node.identity, len(node.shape)
        name = leaf.name if isinstance(leaf, kinds) and not leaf.is_Dummy else ""
        if (k := positions.get(leaf, by_name.get(name))) is not None:
            return _Source(leaf, k, None, rank)
        entry = re.fullmatch(r"(.+)\[(\d+)\]", name)
        if entry and entry[1] in by_name:
            return _Source(leaf, by_name[entry[1]], int(entry[2]))
        return None  # The Function says that it is missing.

    sources: dict[_Source, int] = {}
    bits: dict[g.Node, int] = {}
    for node in g.walk(nodes):
        bits[node] = 0
        if node.op in (Op.INPUT, Op.SIZE) and (found := source(node)):
            bits[node] = 1 << sources.setdefault(found, len(sources))
        for arg in node.args:
            bits[node] |= bits[arg]
    return list(sources), [bits[node] for node in nodes]


def _entry(symbol: Any, vector: Any, position: int) -> Any:
    try:
        return vector[position]
    except (TypeError, LookupError):
        raise ShapeError(f"The argument has no entry for {symbol}. Pass a longer vector.") from None


def _shape(symbol: Any, value: Any) -> tuple[int, ...]:
    try:
        return np.shape(value)
    except ValueError:
        raise InputError(f"The rows of the argument {symbol} must all have one length.") from None


def _as_declared(source: _Source, value: Any) -> Any:
    """A row or a column may be passed with one axis or with two."""
    if isinstance(source.symbol, sp.MatrixSymbol):
        shape, as_array = np.shape(value), np.asanyarray if hasattr(value, "mask") else np.asarray
        if source.rank == 1 and shape[1:] == (1,):
            return as_array(value)[:, 0]
        if source.rank == 2 and len(shape) == 1 and source.symbol.shape[0] == 1:
            return as_array(value)[None]
    return value


def _over_trailing_axes(group: _Group, sources: list[_Source], values: list[Any]) -> list[Any]:
    """NumPy reads `x[0]` of an array with more axes as a row, so those axes broadcast."""
    extras = [np.shape(value)[source.rank :] for source, value in zip(sources, values)]
    try:
        shape = np.broadcast_shapes(*extras)
    except ValueError:
        listed = " and ".join(f"{s.symbol} with {e}" for s, e in zip(sources, extras) if e)
        raise ShapeError(f"The extra axes of {listed} do not broadcast.") from None
    values = list(values)
    for k, (source, extra) in enumerate(zip(sources, extras)):
        if extra:
            leading = np.moveaxis(np.asarray(values[k]), range(source.rank), range(-source.rank, 0))
            values[k] = flattened(leading, source.rank, shape)
    names = tuple([name for name, extra in zip(group.function.names, extras) if extra])
    mapped = Caller(batch(group.function.definition, names))
    return [output.reshape(shape + output.shape[1:]) for output in mapped(*values)]
