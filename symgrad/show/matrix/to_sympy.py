"""A form as one of SymPy's matrix expressions. A vector is a column.

`sympy.lambdify` cannot print a trace, a determinant, a function of each entry or a symbolic size.
So those are subclasses here, which know their NumPy code and are otherwise SymPy's own.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import sympy as sp
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction

from symgrad import graph as g
from symgrad.algebra.atoms import form_of
from symgrad.algebra.polynomials import BeyondAlgebraError
from symgrad.graph import Node, Op
from symgrad.show.matrix import forms as m
from symgrad.show.matrix.forms import Form


def _numpy(printer: Any, name: str, *args: Any) -> str:
    function = printer._module_format(f"{printer._module}.{name}")
    return f"{function}({', '.join(map(printer._print, args))})"


class AxisLength(sp.Expr):
    """A size that prints as its symbol. In code it is read off the matrix that has it."""

    is_commutative = is_integer = is_nonnegative = True

    def doit(self, **_: Any) -> Any:
        return self.args[0].shape[self.args[1]]

    def _sympystr(self, printer: Any) -> str:
        return str(printer.parenthesize(self.doit(), sp.printing.precedence.PRECEDENCE["Mul"]))

    _latex = _sympystr

    def _numpycode(self, printer: Any) -> str:
        return f"{_numpy(printer, 'shape', self.args[0])}[{self.args[1]}]"


class _Trace(sp.Trace):
    def _numpycode(self, printer: Any) -> str:
        return _numpy(printer, "trace", self.arg)

    def _sympystr(self, printer: Any) -> str:
        return f"Trace({printer._print(self.arg)})"


class _Determinant(sp.Determinant):
    def _numpycode(self, printer: Any) -> str:
        return _numpy(printer, "linalg.det", self.arg)

    def _sympystr(self, printer: Any) -> str:
        return f"Determinant({printer._print(self.arg)})"


class _Identity(sp.Identity):
    rows = cols = property(lambda self: self.args[0].doit())
    shape = property(lambda self: (self.rows, self.cols))

    def _numpycode(self, printer: Any) -> str:
        return _numpy(printer, "eye", *self.args)


class _Ones(sp.OneMatrix):
    shape = property(lambda self: tuple([length.doit() for length in self.args]))

    def _eval_transpose(self) -> Any:
        return _Ones(*self.args[::-1])

    def doit(self, **_: Any) -> Any:
        return self

    def _numpycode(self, printer: Any) -> str:
        return _numpy(printer, "ones", self.args)


class _Elementwise(ElementwiseApplyFunction):
    def _numpycode(self, printer: Any) -> str:
        [variable], x = self.function.variables, sp.Symbol("_entry")
        body = printer._print(self.function.expr.xreplace({variable: x}))
        return f"(lambda {x}: {body})({printer._print(self.expr)})"


_LOGIC = {"less": sp.Lt, "equal": sp.Eq, "not": sp.Not, "and": sp.And, "or": sp.Or}
_LOGIC |= {"where": lambda test, yes, no: sp.Piecewise((yes, test), (no, True))}


class MatrixExpressions:
    """`leaves` has SymPy's object for each input, and for sizes. An array may lack a matrix."""

    def __init__(self, leaves: Mapping[Node, Any]) -> None:
        self._leaves, self._known = leaves, dict[Form, Any]()

    def of(self, form: Form) -> Any:
        if form not in self._known:
            rule = getattr(self, f"_{form.op.lower()}", None)
            if rule is None or len(form.shape) > 2:
                raise BeyondAlgebraError
            self._known[form] = rule(form, *form.args)
        return self._known[form]

    def _formula(self, length: Node) -> Any:
        """A length in the user's own symbols."""
        sizes = {a for atoms in g.terms(length) for a in atoms}
        if any(size.op is not Op.SIZE for size in sizes):
            raise BeyondAlgebraError
        default = {n: sp.Symbol(n.size_name, integer=True, nonnegative=True) for n in sizes}
        parts = g.terms(length).items()
        return sp.Add(
            *[sp.Mul(c, *[self._leaves.get(n, default[n]) for n in own]) for own, c in parts]
        )

    def _input(self, node: Node) -> Any:
        leaf = self._leaves.get(node)
        if leaf is None or len(node.shape) > 2:
            raise BeyondAlgebraError
        if not node.shape or isinstance(leaf, sp.MatrixSymbol):
            return leaf
        return sp.MatrixSymbol(leaf.name, *[*map(self._formula, node.shape), 1][:2])

    def _length(self, length: Node) -> Any:
        own = self._formula(length)
        for node in self._leaves if not own.is_Integer else ():
            if length in node.shape and len(node.shape) < 3:
                return AxisLength(self._input(node), sp.Integer(node.shape.index(length)))
        return own

    def _ones(self, *shape: Node) -> Any:
        return _Ones(*[*map(self._length, shape), 1][:2])

    def _symbol(self, form: Form) -> Any:
        value = self._input(form.attr[0])
        if not value.is_Matrix or len(form.shape) == 2:
            return value
        return _Trace(value) if not form.shape else value if value.shape[1] == 1 else value.T

    def _size(self, form: Form) -> Any:
        return self._length(form.attr)

    def _constant(self, form: Form) -> Any:
        return sp.sympify(form.attr)

    def _name(self, form: Form, value: Form) -> Any:
        return self.of(value)

    def _t(self, form: Form, value: Form) -> Any:
        return _turned(self.of(value))

    def _inv(self, form: Form, value: Form) -> Any:
        return sp.Inverse(self.of(value))

    def _det(self, form: Form, value: Form) -> Any:
        return _Determinant(self.of(value))

    def _trace(self, form: Form, value: Form) -> Any:
        return _Trace(self.of(value))

    def _diag(self, form: Form, value: Form) -> Any:
        return sp.DiagMatrix(self.of(value))

    def _diagonal(self, form: Form, value: Form) -> Any:
        return sp.DiagonalOf(self.of(value))

    def _eye(self, form: Form) -> Any:
        return _Identity(self._length(form.shape[0]))

    def _matmul(self, form: Form, first: Form, *rest: Form) -> Any:
        value = _product(
            self.of(first) if form.shape else _turned(self.of(first)), *map(self.of, rest)
        )
        return value if form.shape else _Trace(value)

    def _outer(self, form: Form, u: Form, v: Form) -> Any:
        return _product(self.of(u), _turned(self.of(v)))

    def _spread(self, form: Form, value: Form) -> Any:
        if not form.attr:
            return self._ones(*form.shape)
        ones = self._ones(form.shape[1 - form.attr[0]])
        return (
            _product(ones, _turned(self.of(value)))
            if form.attr[0]
            else _product(self.of(value), ones.T)
        )

    def _add(self, form: Form, *terms: Form) -> Any:
        parts = sorted([self.of(m.filled(t, form.shape)) for t in terms], key=sp.default_sort_key)
        return sp.MatAdd(*parts) if form.shape else sp.Add(*parts)

    def _times(self, form: Form, *factors: Form) -> Any:
        c, powers = m.factors_of(form)
        scale = sp.Mul(
            sp.Rational(c), *[self.of(f) ** sp.Rational(e) for f, e in powers if not f.shape]
        )
        arrays = [
            self.of(f) if e == 1 else _each(lambda x, e=e: x ** sp.Rational(e), self.of(f))
            for f, e in powers
            if f.shape
        ]
        if not arrays:
            return scale
        return _product(scale, sp.HadamardProduct(*arrays) if arrays[1:] else arrays[0])

    def _total(self, value: Any, shape: g.Shape, axes: tuple[int, ...]) -> Any:
        ones = [self._ones(length) for length in shape]
        if len(axes) < len(shape):
            return _product(value if axes[0] else _turned(value), ones[axes[0]])
        return _Trace(_product(ones[0].T, value, *ones[1:]))

    def _reduce(self, form: Form, array: Form) -> Any:
        (kind, axes), value = form.attr, self.of(array)
        if kind in ("max", "min"):
            raise BeyondAlgebraError
        if kind in ("norm", "logsumexp"):
            inner, outer = (lambda x: x**2, sp.sqrt) if kind == "norm" else (sp.exp, sp.log)
            return _each(outer, self._total(_each(inner, value), array.shape, axes))
        count = sp.Mul(*[self._length(array.shape[k]) for k in axes if kind == "mean"])
        return _product(1 / count, self._total(value, array.shape, axes))

    def _softmax(self, form: Form, array: Form) -> Any:
        weights = _each(sp.exp, self.of(array))
        scale = _each(lambda x: 1 / x, self._total(weights, form.shape, form.attr))
        if not scale.is_Matrix:
            return _product(scale, weights)
        return _product(*[sp.DiagMatrix(scale), weights][:: 1 if form.attr[0] else -1])

    def _call(self, form: Form, *args: Form) -> Any:
        """SymPy applies functions of one array, so all others must follow from it."""
        x, arrays = sp.Dummy("x"), {arg: None for arg in args if arg.shape}
        while any(a.attr in _LOGIC for a in arrays if a.op == "call") or len(arrays) > 1:
            last = max(arrays, key=lambda array: array.look)
            if last.op not in ("add", "times", "call"):
                raise BeyondAlgebraError
            del arrays[last]
            arrays |= {arg: None for arg in last.args if arg.shape}

        def entry(own: Form) -> Any:
            if own in arrays:
                return x
            if own is not form and not own.shape:
                return self.of(own)
            parts = list(map(entry, own.args))
            if own.op == "call":
                return (_LOGIC.get(own.attr) or form_of(own.attr))(*parts)
            if own.op == "add":
                return sp.Add(*parts)
            return sp.Mul(
                sp.Rational(own.attr[0]), *map(sp.Pow, parts, map(sp.Rational, own.attr[1]))
            )

        value = entry(form)
        return _Elementwise(sp.Lambda(x, value), self.of(*arrays)) if arrays else value


def _product(*factors: Any) -> Any:
    """As it stands. SymPy's `*` would multiply it out, and forget the subclasses."""
    parts = [
        part for own in factors for part in (own.args if isinstance(own, sp.MatMul) else [own])
    ]
    scale = sp.Mul(*[part for part in parts if not part.is_Matrix])
    matrices = [part for part in parts if part.is_Matrix]
    parts = [scale] * (scale != 1 or not matrices) + matrices
    return sp.MatMul(*parts) if parts[1:] else parts[0]


def _turned(matrix: Any) -> Any:
    if isinstance(matrix, sp.MatMul):
        return _product(*[_turned(part) if part.is_Matrix else part for part in matrix.args[::-1]])
    return matrix.arg if isinstance(matrix, sp.Transpose) else sp.Transpose(matrix)


def _each(function: Any, value: Any) -> Any:
    x = sp.Dummy("x")
    return _Elementwise(sp.Lambda(x, function(x)), value) if value.is_Matrix else function(value)
