"""Sparse matrices whose values are symbolic, and whose pattern is known. This is read."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from symgrad.frontend.array import Array
from symgrad.frontend.lifting import as_node
from symgrad.frontend.python import arrays, native
from symgrad.frontend.python.captured import StandIn, is_sparse
from symgrad.frontend.python.options import decided
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.structures import is_table
from symgrad.frontend.python.substitutes import stands_for
from symgrad.frontend.tracking import acts_like
from symgrad.routines import sparsity
from symgrad.routines.spsolve import SparseSolve, spsolve


class _Direct:
    """A function that is not read, and takes the reading before its arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def _in_reading(self, r: Reading, args: Any, kwargs: Any) -> Any:
        return self.function(r, *args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("only the reader of Python calls it")


_refuse = _Direct(lambda r, cause: r.refuse(cause))
#: A call on numbers, which then must be the same in a later call.
_natively = _Direct(native.run)
_is_symbolic = _Direct(native.has_symbols)
_is_table = _Direct(lambda r, items: type(items) is list and is_table(items))


@_Direct
def _numbers(r: Reading, thing: Any, cause: str) -> Any:
    """What a stand-in stands for. It is refused if a derivative would go through it."""
    if r.is_abstract or any(map(r.is_active, arrays.nodes_in(r, thing))):
        r.refuse(cause)
    return native.concrete(r, thing, "a sparse matrix")


@_Direct
def lifted(r: Reading, matrix: Any) -> Any:
    """The stand-in for a matrix, sparse or dense. One of SciPy's shares its values with it."""
    if not is_sparse(matrix):
        return matrix if isinstance(matrix, SparseMatrix) else r.call(_from_dense, matrix)
    if native.STAND_IN in vars(matrix):
        return vars(matrix)[native.STAND_IN]
    if matrix.ndim != 2 or (matrix.format not in sparsity.FLAT and native.has_symbols(r, matrix)):
        r.refuse("a symbolic sparse matrix needs two axes, and the format CSR, CSC or COO")
    r.captured.freeze(matrix)
    own = matrix if matrix.format in sparsity.FLAT else native.run(r, matrix.tocsr)
    values = own.data
    if matrix in r.captured and own is matrix:
        values = r.fetched(values, r.captured.attribute(matrix, "data", values), "data")
    return r.call(SparseMatrix, sparsity.pattern_of(own), values, matrix.format)


def _is_matrix(thing: Any) -> bool:
    return isinstance(thing, SparseMatrix | sp.spmatrix | sp.sparray)


def _from_dense(dense: Any) -> SparseMatrix:
    dense = np.atleast_2d(np.asarray(dense))
    is_stored = _is_stored(dense)
    return SparseMatrix(sparsity.pattern_of(sp.csr_matrix(is_stored)), dense[is_stored])


def _is_stored(values: Any) -> Any:
    """A symbolic value is, even if it is 0."""
    return np.ones(np.shape(values), bool) if _is_symbolic(values) else np.asarray(values) != 0


def _added(values: Any, places: Any, shape: Any) -> Any:
    total = np.zeros_like(values, shape=shape)
    np.add.at(total, places, values)
    return total


def _assembled(like: Any, entries: Any, shape: Any) -> SparseMatrix:
    """From rows, columns and values. Those at one position add up."""
    rows, columns, values = entries
    pattern, places = _natively(sparsity.merged, like, rows, columns, shape)
    order = sparsity.sources(places, pattern.nnz)
    summed = _added(values, places, pattern.nnz) if order is None else values[order]
    return SparseMatrix(pattern, summed)


class SparseMatrix(StandIn):
    """In place of any of SciPy's classes. Its pattern is of that class, or else CSR."""

    ndim = 2

    def __init__(self, pattern: Any, values: Any, format: str = "") -> None:
        self._pattern, self._values, self.format = pattern, values, format or pattern.format
        self.shape = pattern.shape
        #: What has been assigned since, by position.
        self._changes: dict[tuple[int, int], Any] = {}

    def _settled(self) -> SparseMatrix:
        if self._changes:
            changes, self._changes = self._changes, {}
            rows, columns = np.array(list(changes)).T
            self._assign(rows, columns, np.array(list(changes.values())))
        return self

    def _with_numbers(self, r: Reading, convert: Callable[[Any], Any]) -> Any:
        """SciPy's own matrix, for code that is run as it is."""
        own = r.call(r.attribute(self, "_settled"))._pattern.copy()
        own.data = np.array(convert(self._values))
        return own.asformat(self.format)

    def _entries(self) -> tuple[Any, Any, Any]:
        rows, columns = sparsity.positions(self._settled()._pattern)
        return rows, columns, self._values

    def _merged(self) -> SparseMatrix:
        if sparsity.is_merged(self._settled()._pattern):
            return self
        return _assembled(self._pattern, self._entries(), self.shape)

    def _with(self, values: Any) -> SparseMatrix:
        return SparseMatrix(self._pattern, values, self.format)

    def _moved(self, function: Any) -> Any:
        return _rearranged(function, self)

    def _is_array(self) -> bool:
        return isinstance(self._pattern, sp.sparray)

    def _dense(self, array: Any) -> Any:
        return array if self._is_array() else _Matrix(np.atleast_2d(array))

    def __getattr__(self, name: str) -> Any:
        if name in ("indices", "indptr", "row", "col", "coords", "nnz", "size"):
            return getattr(self._settled()._pattern, name)
        if name in ("transpose", "reshape", "getrow", "getcol"):
            return lambda *a, **k: self._moved(operator.methodcaller(name, *a, **k))
        if name[:2] == "to" and hasattr(self._pattern, name):
            return lambda copy=False: self.asformat(name[2:], copy)
        if name[:2] == "__" or not hasattr(self._pattern, name):
            raise AttributeError(f"A sparse matrix has no attribute {name!r}.")
        cause = f"a symbolic sparse matrix has no {name}; use .toarray() first"
        return getattr(_numbers(self, cause), name)

    @property
    def data(self) -> Any:
        if self.format not in sparsity.FLAT:
            _refuse(f"the data of a symbolic {self.format} matrix is not kept; use .tocsr() first")
        return self._settled()._values

    @data.setter
    def data(self, values: Any) -> None:
        if np.shape(values) != self.data.shape:
            _refuse("the number of values of a symbolic sparse matrix cannot change")
        self._values = values

    @property
    def dtype(self) -> Any:
        return self._settled()._values.dtype

    @property
    def T(self) -> Any:
        own = self._settled()
        return SparseMatrix(own._pattern.T, own._values)

    @property
    def real(self) -> Any:
        return self._with(self._settled()._values.real)

    @property
    def imag(self) -> Any:
        return self._with(self._settled()._values.imag)

    def conj(self, copy: bool = True) -> Any:
        return self._with(np.conj(self._settled()._values))

    conjugate = conj

    def copy(self) -> Any:
        return self._with(self._settled()._values.copy())

    def astype(self, dtype: Any, casting: Any = None, copy: bool = True) -> Any:
        return self._with(self._settled()._values.astype(dtype))

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        if format is None or format == self.format:
            return self.copy() if copy else self
        like = self._settled()._pattern.asformat("csc" if format == "csc" else "csr")
        own = _assembled(like, self._entries(), self.shape)
        pattern = own._pattern.tocoo() if format == "coo" else own._pattern
        return SparseMatrix(pattern, own._values, format)

    def sum_duplicates(self) -> None:
        own = self.asformat("csr").copy() if self.format == "coo" else self
        own = _assembled(own._pattern, own._entries(), self.shape)
        self._pattern = own._pattern.tocoo() if self.format == "coo" else own._pattern
        self._values = own._values

    sort_indices = sum_duplicates

    def eliminate_zeros(self) -> None:
        """A value that is 0 may have a derivative, so it stays."""

    def toarray(self, order: Any = None) -> Any:
        rows, columns, values = self._entries()
        return _added(values, (rows, columns), self.shape)

    def todense(self) -> Any:
        return self._dense(self.toarray())

    def diagonal(self, k: int = 0) -> Any:
        rows, columns, values = self._entries()
        at, count = np.flatnonzero(columns - rows == k), len(self._pattern.diagonal(k))
        return _added(values[at], np.minimum(rows, columns)[at], count)

    def trace(self, offset: int = 0) -> Any:
        return np.sum(self.diagonal(offset))

    def sum(self, axis: int | None = None, dtype: None = None, out: None = None) -> Any:
        rows, columns, values = self._entries()
        if axis is None:
            return np.sum(values)
        total = _added(values, (columns, rows)[axis], self.shape[::-1][axis])
        return self._dense(total if self._is_array() or axis in (0, -2) else total[:, None])

    def mean(self, axis: int | None = None) -> Any:
        return self.sum(axis) / (np.prod(self.shape) if axis is None else self.shape[axis])

    def __getitem__(self, key: Any) -> Any:
        if _is_entry(key) and _position(self.shape, key) in self._changes:
            return self._changes[_position(self.shape, key)]
        if _is_entry(key):  # Without settling, which a loop of `a[i, j] += x` would do each time.
            rows, columns = sparsity.positions(self._pattern)
            i, j = _position(self.shape, key)
            at = np.flatnonzero((rows == i) & (columns == j))
            return np.sum(self._values[at]) if len(at) else 0.0
        own = self._merged().asformat("csc" if self.format == "csc" else "csr")
        labels = _natively(operator.getitem, own._pattern, key)
        if _is_matrix(labels) and labels.ndim == 2:
            pattern, places = sparsity.moved(labels)
            return SparseMatrix(pattern, own._values[places])
        if _is_matrix(labels):
            _refuse("a symbolic sparse matrix needs two axes; index with a list, as in a[[0]]")
        return self._dense(np.append(0.0, own._values)[np.asarray(labels).astype(int)])

    def __setitem__(self, key: Any, value: Any) -> None:
        if _is_entry(key) and np.ndim(value) == 0:
            self._changes[_position(self.shape, key)] = value
            return
        rows, columns = _natively(sparsity.entries_at, self.shape, key)
        value = np.asarray(value.toarray() if _is_matrix(value) else value)
        is_whole = value.size == rows.size
        values = value.reshape(rows.shape) if is_whole else np.broadcast_to(value, rows.shape)
        self._settled()._assign(rows.ravel(), columns.ravel(), values.flatten())

    def _assign(self, rows: Any, columns: Any, values: Any) -> None:
        """Of several values for one position, the last stays."""
        i, j, old = self._entries()
        keys = rows * self.shape[1] + columns
        kept = np.flatnonzero(~np.isin(i * self.shape[1] + j, keys))
        last = len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]
        last = last[_is_stored(values)[last]]
        values = values.astype(old.dtype) if self._pattern.dtype != old.dtype else values
        parts = (i[kept], rows[last]), (j[kept], columns[last]), (old[kept], values[last])
        own = _assembled(self._pattern, [np.concatenate(x) for x in parts], self.shape)
        self._pattern = own._pattern.tocoo() if self.format == "coo" else own._pattern
        self._values = own._values

    def setdiag(self, values: Any, k: int = 0) -> None:
        count = len(self._pattern.diagonal(k))
        at = np.arange(min(count, len(values)) if np.ndim(values) else count)
        self[at + max(-k, 0), at + max(k, 0)] = values[: len(at)] if np.ndim(values) else values

    def __neg__(self) -> Any:
        return self._with(-self._settled()._values)

    def __abs__(self) -> Any:
        own = self._merged()
        return own._with(np.abs(own._values))

    def power(self, n: Any) -> Any:
        own = self._merged()
        return own._with(own._values**n)

    def __add__(self, other: Any) -> Any:
        if not _is_matrix(other):
            if np.ndim(other):
                return self._dense(self.toarray() + np.asarray(other))
            if other != 0:
                raise NotImplementedError("A number cannot be added to a sparse matrix.")
            return self.copy()
        other = lifted(other)
        if other.shape != self.shape:
            raise ValueError(f"The shapes {self.shape} and {other.shape} differ.")
        parts = [np.concatenate(pair) for pair in zip(self._entries(), other._entries())]
        return _assembled(self._pattern, parts, self.shape)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def multiply(self, other: Any) -> Any:
        rows, columns, values = self._entries()
        if _is_matrix(other) and other.shape == self.shape:
            i, j, factors = lifted(other)._entries()
            own, theirs = sparsity.pairs(rows * self.shape[1] + columns, i * self.shape[1] + j)
            products = values[own] * factors[theirs]
            return _assembled(self._pattern, (rows[own], columns[own], products), self.shape)
        if not _is_matrix(other) and np.ndim(other) == 0:
            return self._with(values * other)
        dense = np.atleast_2d(other.toarray() if _is_matrix(other) else np.asarray(other))
        if np.broadcast_shapes(dense.shape, self.shape) != self.shape:
            _refuse("a symbolic sparse matrix cannot be broadcast; use .toarray() first")
        factors = dense[rows % dense.shape[0], columns % dense.shape[1]]
        return SparseMatrix(self._pattern.tocoo(), values * factors)

    def __mul__(self, other: Any) -> Any:
        is_product = not self._is_array() and (_is_matrix(other) or np.ndim(other) > 0)
        return self @ other if is_product else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        is_product = not self._is_array() and np.ndim(other) > 0
        return self.__rmatmul__(other) if is_product else self.multiply(other)

    def __truediv__(self, other: Any) -> Any:
        if _is_matrix(other):
            _refuse("a quotient of sparse matrices is dense; use .toarray() first")
        return self.multiply(1 / (np.asarray(other) if np.ndim(other) else other))

    def __imul__(self, other: Any) -> Any:
        if _is_matrix(other) or np.ndim(other):
            return self * other
        self._values = self._settled()._values * other
        return self

    def __itruediv__(self, other: Any) -> Any:
        return self / other if np.ndim(other) else self.__imul__(1 / other)

    def __pow__(self, n: Any) -> Any:
        if self._is_array():
            return self.power(n)
        if n < 1:
            _refuse("the power of a symbolic sparse matrix must be a positive integer")
        return self.copy() if n == 1 else self @ self ** (n - 1)

    def __matmul__(self, other: Any) -> Any:
        rows, columns, values = self._entries()
        is_dense, is_plain = not _is_matrix(other), not isinstance(other, np.matrix | _Matrix)
        other = np.asarray(other) if is_dense else lifted(other)
        if other.ndim not in (1, 2) or other.shape[0] != self.shape[1]:
            raise ValueError(f"The shapes {self.shape} and {other.shape} do not fit a product.")
        shape = (self.shape[0], *other.shape[1:])
        if is_dense:
            terms = (values if other.ndim == 1 else values[:, None]) * other[columns]
            return _added(terms, rows, shape) if is_plain else _Matrix(_added(terms, rows, shape))
        i, j, factors = other._entries()
        own, theirs = sparsity.pairs(columns, i)
        return _assembled(
            self._pattern, (rows[own], j[theirs], values[own] * factors[theirs]), shape
        )

    def __rmatmul__(self, other: Any) -> Any:
        return lifted(other) @ self if _is_matrix(other) else (self.T @ np.asarray(other).T).T

    def dot(self, other: Any) -> Any:
        return self @ other if _is_matrix(other) or np.ndim(other) else self.multiply(other)


class _Matrix(StandIn):
    """The `np.matrix` that the older classes give. It is only there to be made an array."""

    ndim = 2

    def __init__(self, array: Any) -> None:
        self.A, self.shape = array, array.shape

    def _as_array(self) -> Any:
        return self.A

    def _with_numbers(self, r: Reading, convert: Callable[[Any], Any]) -> Any:
        return np.asarray(convert(self.A)).view(np.matrix)

    def __getattr__(self, name: str) -> Any:
        if name in ("A1", "getA1"):
            return self.A.ravel() if name == "A1" else self.A.ravel
        if name in ("ravel", "flatten"):
            return lambda: _Matrix(self.A.reshape(1, -1))
        if name[0] == "_":
            raise AttributeError(name)
        return _Matrix(self.A.T) if name == "T" else getattr(_numbers(self, _NO_MATRIX), name)

    def __truediv__(self, other: Any) -> Any:
        return _Matrix(self.A / np.asarray(other))

    def __rtruediv__(self, other: Any) -> Any:
        return _Matrix(other / self.A)


def _on_numbers(name: str) -> None:
    method = lambda self, *others: getattr(_numbers(self, _NO_MATRIX), name)(*others)
    setattr(_Matrix, name, method)


_NO_MATRIX = "a sparse matrix gives an np.matrix here; use np.asarray on it, or .toarray()"
for _name in [
    "add",
    "radd",
    "sub",
    "rsub",
    "mul",
    "rmul",
    "matmul",
    "rmatmul",
    "pow",
    "neg",
    "getitem",
    "lt",
    "gt",
    "le",
    "ge",
    "eq",
    "ne",
]:
    _on_numbers(f"__{_name}__")


def _is_entry(key: Any) -> bool:
    return isinstance(key, tuple) and all([isinstance(k, int | np.integer) for k in key])


def _position(shape: Any, key: Any) -> tuple[int, int]:
    i, j = _natively(tuple, key)
    return range(shape[0])[i], range(shape[1])[j]


# Constructors


def _labelled(given: Any, values: list[Any]) -> Any:
    """With labels in place of its numbers, which are added to the list."""
    first = 1 + sum([len(own) for own in values])
    if isinstance(given, list | tuple) and not _is_table(given):
        return type(given)([_labelled(item, values) for item in given])
    if given is None:
        return None
    if _is_matrix(given):
        own = lifted(given)._merged()
        values.append(own._values)
        return sparsity.pattern_of(own._pattern, first)
    values.append(np.ravel(np.asarray(given)))
    labels = np.arange(float(first), first + len(values[-1])) * _is_stored(values[-1])
    return labels.reshape(np.shape(given))[()]


def _rearranged(function: Any, given: Any, *args: Any, dtype: Any = None, **options: Any) -> Any:
    """One of SciPy's functions that only moves the numbers of its first argument."""
    values: list[Any] = []
    result = _natively(function, _labelled(given, values), *args, **options)
    pattern, places = sparsity.moved(result)
    found = np.concatenate(values)[places]
    return SparseMatrix(pattern, found if dtype is None else found.astype(dtype), result.format)


def _rearranging(name: str, first: str) -> None:
    @stands_for(f"scipy.sparse.{name}")
    def construct(*args: Any, **options: Any) -> Any:
        given = args or [options.pop(first)]
        return _rearranged(getattr(sp, name), *given, **options)


def _constructor(name: str) -> None:
    kind, format = getattr(sp, name), name[:3]

    @stands_for(f"scipy.sparse.{name}")
    def construct(arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> Any:
        if not isinstance(arg1, tuple):
            own = lifted(arg1).asformat(format, copy)
            like = sp.csr_array if name.endswith("array") else sp.csr_matrix
            pattern = (
                kind(own._settled()._pattern) if format in sparsity.FLAT else like(own._pattern)
            )
            own = SparseMatrix(pattern, own._values, format)
        elif format == "dia":
            own = _rearranged(lambda labels: kind((labels, arg1[1]), shape), arg1[0])
        elif np.ndim(arg1[0]) == 0:
            return _natively(kind, arg1, shape, dtype)
        elif format not in sparsity.FLAT:
            _refuse(f"scipy.sparse.{name} cannot be made from symbolic values; use csr_array")
        else:
            values = np.asarray(arg1[0])
            first = kind if len(arg1) == 3 else getattr(sp, "coo" + name[3:])
            pattern = _natively(first, (np.ones(values.shape), *arg1[1:]), shape)
            own = SparseMatrix(sparsity.pattern_of(pattern), values.copy() if copy else values)
            own = own.asformat(format)
        return own if dtype is None else own.astype(dtype)


for _name in ["diags", "diags_array"]:
    _rearranging(_name, "diagonals")
for _name in ["bmat", "block_array", "hstack", "vstack"]:
    _rearranging(_name, "blocks")
for _name, _first in ("spdiags", "data"), ("block_diag", "mats"), ("tril", "A"), ("triu", "A"):
    _rearranging(_name, _first)
for _name in ["csr", "csc", "coo", "dia", "lil", "dok", "bsr"]:
    _constructor(f"{_name}_matrix")
    _constructor(f"{_name}_array")
stands_for("scipy.sparse.issparse")(_is_matrix)


@stands_for("scipy.sparse.kron")
def _kron(A: Any, B: Any, format: str | None = None) -> Any:
    a, b = lifted(A), lifted(B)
    (i, j, left), (p, q, right), (m, n) = a._entries(), b._entries(), b.shape
    like = b._pattern if b._is_array() else a._pattern
    rows, columns = (m * i[:, None] + p).ravel(), (n * j[:, None] + q).ravel()
    shape = m * a.shape[0], n * a.shape[1]
    return _assembled(like, (rows, columns, np.outer(left, right).ravel()), shape).asformat(format)


@stands_for("scipy.sparse.kronsum")
def _kronsum(A: Any, B: Any, format: str | None = None) -> Any:
    left, right = sp.identity(B.shape[0]), sp.identity(A.shape[0])
    return (_kron(left, A) + _kron(B, right)).asformat(format)


# Solves


@acts_like(np.linalg.solve, "spsolve")
def _by_routine(values: Any, b: Any, *, rows: Any, columns: Any, n: int, routine: Any) -> Array:
    return Array(spsolve(routine, [as_node(x) for x in (values, rows, columns)], n, as_node(b)))


@_Direct
def _solved(r: Reading, values: Any, b: Any, *options: Any, **pattern: Any) -> Any:
    try:
        x = arrays.by_rule(r, _Call(SparseSolve(*options)), values, b, **pattern)
    except arrays.NoRuleError as error:
        raise ValueError(str(error.__cause__)) from None
    r.unless_finite(x, is_checked=False)
    return x


class _Call:
    def __init__(self, routine: SparseSolve) -> None:
        self.routine = routine

    def __call__(self, *args: Any, **pattern: Any) -> Any:
        return _by_routine(*args, **pattern, routine=self.routine)

    def natively(self, values: Any, b: Any, **_: Any) -> None:
        """It raises nothing of its own."""


class SparseFactors(StandIn):
    """In place of `SuperLU`. The factorisation is made with the first solve."""

    def __init__(
        self, matrix: Any, ordering: Any = None, threshold: Any = None, *more: Any
    ) -> None:
        self._given = ordering, threshold, *more
        self._matrix, self.shape = lifted(matrix)._merged().copy(), matrix.shape
        self._options = (ordering or "COLAMD").upper(), 1.0 if threshold is None else threshold
        if self.shape[0] != self.shape[1]:
            raise ValueError(f"A matrix of shape {self.shape} is not square.")

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        a, b, n = self._matrix, np.asarray(rhs), self.shape[0]
        if trans not in ("N", "T", "H"):
            raise ValueError('trans must be "N", "T" or "H".')
        if np.iscomplexobj(a._values):
            a = a.conj() if trans == "T" else a
            real = SparseFactors(sp.bmat([[a.real, -a.imag], [a.imag, a.real]]), *self._options)
            x = real.solve(np.concatenate([b.real, b.imag]), trans)
            return x[:n] + 1j * x[n:]
        if np.iscomplexobj(b):
            return self.solve(b.real, trans) + 1j * self.solve(b.imag, trans)
        rows, columns, values = a._entries()
        return _solved(values, b, trans != "N", *self._options, rows=rows, columns=columns, n=n)

    def __getattr__(self, name: str) -> Any:
        if name not in ("L", "U", "perm_r", "perm_c", "nnz"):
            raise AttributeError(f"SuperLU has no attribute {name!r}.")
        a = self._matrix
        if name == "nnz" or self.shape[0] > 4000 or np.iscomplexobj(a._values):
            _refuse(f"{name} of splu is not there for this symbolic matrix; use its solve")
        rows, columns = decided(_permutations, *a._entries(), self.shape, self._given)
        if name[0] == "p":
            return rows if name == "perm_r" else columns
        # Later rows shrink a little, so that LAPACK leaves pivots that tie where they are.
        n, ordered = self.shape[0], a.toarray()[np.argsort(rows)][:, np.argsort(columns)]
        scales = (1 - 1e-6) ** np.arange(n)
        both, pivots = la.lu_factor(ordered * scales[:, None])
        if np.any(pivots != np.arange(n)):
            _refuse(f"{name} of splu needs the largest pivots here; leave diag_pivot_thresh out")
        i, j = np.triu_indices(n) if name == "U" else np.tril_indices(n)
        values = both[i, j] / scales[i]
        values = values if name == "U" else np.where(i == j, 1, values * scales[j])
        return _assembled(a._pattern.tocsc(), (i, j, values), self.shape)


def _permutations(rows: Any, columns: Any, values: Any, shape: Any, options: Any) -> Any:
    matrix = sp.csc_array((values, (rows, columns)), shape)
    matrix.eliminate_zeros()  # As SciPy's arithmetic does.
    own = splu(matrix, *options)
    return own.perm_r.copy(), own.perm_c.copy()


@stands_for("scipy.sparse.linalg.splu")
def _splu(
    A: Any, permc_spec: Any = None, diag_pivot_thresh: Any = None, relax: Any = None,
    panel_size: Any = None, options: Any = None,
) -> Any:  # fmt: skip
    return SparseFactors(A, permc_spec, diag_pivot_thresh, relax, panel_size, options or {})


@stands_for("scipy.sparse.linalg.factorized")
def _factorized(A: Any) -> Any:
    return SparseFactors(A).solve


@stands_for("scipy.sparse.linalg.spsolve")
def _spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    sides = b.toarray() if _is_matrix(b) else np.asarray(b)
    if sides.ndim == 2 and sides.shape[1] == 1:
        return SparseFactors(A, permc_spec).solve(sides[:, 0])
    x = SparseFactors(A, permc_spec).solve(sides)
    is_array = _is_matrix(b) and lifted(A)._is_array()
    return (sp.csc_array if is_array else sp.csc_matrix)(x) if _is_matrix(b) else x


@stands_for("scipy.sparse.linalg.spsolve_triangular")
def _spsolve_triangular(
    A: Any, b: Any, lower: bool = True, overwrite_A: bool = False, overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Any:  # fmt: skip
    k = int(unit_diagonal)
    a = sp.tril(A, -k) if lower else sp.triu(A, k)
    return SparseFactors(a + sp.identity(A.shape[0]) if k else a, "NATURAL", 0.0).solve(b)


@stands_for("scipy.sparse.linalg.eigsh")
def _eigsh(
    A: Any, k: int = 6, M: Any = None, sigma: Any = None, which: str = "LM", v0: Any = None,
    ncv: Any = None, maxiter: Any = None, tol: Any = 0, return_eigenvectors: bool = True,
    Minv: Any = None, OPinv: Any = None, mode: str = "normal", rng: Any = None,
) -> Any:  # fmt: skip
    """From all eigenvalues of the dense matrix, which its derivatives need."""
    given = [A] if M is None else [A, M]
    if not all([_is_matrix(x) or isinstance(x, np.ndarray) for x in given]) or A.shape[0] > 4000:
        _refuse("eigsh takes only matrices here, of up to 4000 rows, which it makes dense")
    if mode != "normal" or which not in ("LM", "SM", "LA", "SA") or not 0 < k < A.shape[0]:
        _refuse('eigsh takes 0 < k < n, mode="normal" and which="LM", "SM", "LA" or "SA" here')
    w, v = la.eigh(*[x.toarray() if _is_matrix(x) else x for x in given])
    if k > 1 and np.iscomplexobj(v):
        _refuse("eigsh lists the values of a complex matrix in no set order, so use eigh")
    rank = w if sigma is None else 1 / (w - sigma)
    order = np.arange(len(w))
    if sigma is not None or which[1] == "M":
        order = np.argsort(abs(rank) if which[1] == "M" else rank)
    kept = order[:k][::-1] if which[0] == "S" else order[-k:]
    kept = np.sort(kept) if return_eigenvectors or sigma is not None else kept
    return (w[kept], v[:, kept]) if return_eigenvectors else w[kept]


@stands_for("scipy.sparse.linalg.expm_multiply")
def _expm_multiply(
    A: Any, B: Any, start: Any = None, stop: Any = None, num: Any = None, endpoint: Any = None,
    traceA: Any = None,
) -> Any:  # fmt: skip
    if (not isinstance(A, np.ndarray) and not _is_matrix(A)) or A.shape[0] > 2000 or _is_matrix(B):
        _refuse("expm_multiply takes a matrix of up to 2000 rows and a dense B here; use solve_ivp")
    a, b = A.toarray() if _is_matrix(A) else A, np.asarray(B)
    if all([own is None for own in (start, stop, num, endpoint)]):
        return la.expm(a) @ b
    count = 50 if num is None else num
    step = la.expm(a * ((stop - start) / (count - (endpoint is None or endpoint))))
    states = [la.expm(a * start) @ b]
    for _ in range(count - 1):
        states.append(step @ states[-1])
    return np.array(states)


def solve_with(lu: Any, rhs: Any, trans: str = "N") -> Any:
    """With factors that SciPy has made of a matrix of numbers."""
    steps = [lu.L, lu.U] if trans == "N" else [lu.U, lu.L]
    before, after = (lu.perm_r, lu.perm_c) if trans == "N" else (lu.perm_c, lu.perm_r)
    x = np.asarray(rhs)[np.argsort(before)]
    for triangle in steps:
        x = SparseFactors(triangle, "NATURAL", 0.0).solve(x, trans)
    return x[after]
