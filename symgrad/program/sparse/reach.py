"""Which columns reach each value of a `Chain`, as a product of Boolean matrices."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.derive.sparse.chains import Chain, Link, Passage
from symgrad.graph import Node
from symgrad.program.sparse.finding import Finder, Given, IndexKernel, lengths
from symgrad.program.sparse.patterns import has_room, refuse_too_many

#: The columns that are followed first, to tell whether the matrix can fit.
_SAMPLE = 15


class Reach:
    """It treats a real value as the matrix with a row for each of its elements."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self._programs: dict[Link, tuple[IndexKernel, Finder]] = {}
        #: The inputs that the pattern depends on, among others.
        self.inputs = [x for link in chain.links for part in self.of(link) for x in part.inputs]

    def of(self, link: Link) -> tuple[IndexKernel, Finder]:
        if link not in self._programs:
            exact = IndexKernel([link.outputs[k] for k in link.exact])
            self._programs[link] = exact, Finder(link.plan)
        return self._programs[link]

    def __call__(self, given: Given, height: int, width: int) -> Any:
        """The pattern of all the outputs, one below another, as a sorted `csr_array`."""
        from scipy.sparse import eye_array

        columns = eye_array(width, dtype=bool, format="csr")
        if width > _SAMPLE and not has_room(height * width):
            # A pattern that fills in step by step would take hours to reach the limit.
            sample = columns[:, np.linspace(0, width - 1, _SAMPLE).astype(int)]
            _Run(self, sample).chain(self.chain, given)
        whole = _stacked(_Run(self, columns).chain(self.chain, given))
        whole.sort_indices()
        return whole


class _Run:
    """Most steps have the pattern of the one before, so each link remembers its last results."""

    def __init__(self, reach: Reach, columns: Any) -> None:
        self.reach, self.columns = reach, columns
        self._local: dict[Link, tuple[list[Any], Any, list[int]]] = {}
        self._products: dict[Link, tuple[list[Any], list[Any]]] = {}
        self._lengths: dict[Node, int] = {}

    def chain(self, chain: Chain, given: Given) -> list[Any]:
        """For each output its matrix if it is real, its value if that is known, and else None."""
        given = dict(given)
        for passage in chain.passages:
            results = self._scan(passage, self._link(passage.operands, given), given)
            given |= {stand_in: results[k] for k, stand_in in passage.results.items()}
        return self._link(chain.last, given)

    def _link(self, link: Link, given: Given) -> list[Any]:
        found = dict(zip(link.exact, self.reach.of(link)[0](given)))
        if link.reals:
            found |= zip(link.reals, self._multiplied(link, given))
        return [found.get(k) for k in range(len(link.outputs))]

    def _multiplied(self, link: Link, given: Given) -> list[Any]:
        local, edges = self._local_pattern(link, given)
        factors = [local, *[self.columns] * bool(link.pieces), *(given[s] for s in link.sources)]
        before, rows = self._products.get(link, ([None], []))
        if all(map(operator.is_, factors, before)):
            return rows
        whole = _product(local, _stacked(factors[1:] or [self.columns[:0]]))
        width, followed = self.columns.shape
        if followed < width:
            refuse_too_many(int(np.median(np.bincount(whole.indices, minlength=followed))) * width)
        new = [whole[a:b] for a, b in itertools.pairwise(edges)] if edges[2:] else [whole]
        rows = [
            old if _is_equal(old, one) else one for old, one in itertools.zip_longest(rows, new)
        ]
        self._products[link] = factors, rows
        return rows

    def _local_pattern(self, link: Link, given: Given) -> tuple[Any, list[int]]:
        """That of all the real outputs in the link's own columns, and where each one starts."""
        finder = self.reach.of(link)[1]
        contents, known = [given[x] for x in finder.inputs], self._local.get(link)
        if not known or not all(a is b or np.array_equal(a, b) for a, b in zip(known[0], contents)):
            parts = [slots.pattern.flags() for slots in finder(given)[1]]
            edges = [0, *itertools.accumulate(part.shape[0] for part in parts)]
            known = self._local[link] = contents, _stacked(parts), edges
        return known[1:]

    def _length(self, formula: Node, given: Given) -> int:
        if formula not in self._lengths:
            [self._lengths[formula]] = lengths([formula], given)
        return self._lengths[formula]

    def _scan(self, passage: Passage, operands: list[Any], given: Given) -> dict[int, Any]:
        step, count = passage.scan.step, self._length(passage.scan.args[0], given)
        inner = {node: value for node, value in given.items() if node.op is g.Op.SIZE}
        inner |= zip(step.inputs, operands)
        sources = passage.step.last.sources
        xs = [
            (slot, inner[slot])
            for slot in step.inputs[step.carries : step.carries + step.xs]
            if slot in sources or (slot.dtype != g.REAL and inner[slot] is not None)
        ]
        ys: dict[int, list[Any]] = {k: [] for k in passage.results if k >= step.carries}
        stored = 0
        for t in range(count)[:: -1 if step.reverse else 1]:
            for slot, whole in xs:
                inner[slot] = _row(whole, t, count) if slot.dtype == g.REAL else _item(whole[t])
            outputs = self.chain(passage.step, inner)
            inner |= zip(step.inputs[: step.carries], outputs)
            for k, rows in ys.items():
                rows.append(outputs[k])
                stored += getattr(outputs[k], "nnz", 0)
            refuse_too_many(stored)

        results = {k: inner[slot] for k, slot in enumerate(step.inputs[: step.carries])}
        for k, rows in ys.items():
            result, rows = passage.results[k], rows[:: -1 if step.reverse else 1]
            if result.dtype == g.REAL:
                results[k] = _stacked(rows or [self.columns[:0]])
            elif k in passage.step.last.exact:
                shape = [self._length(length, given) for length in result.shape]
                results[k] = np.array(rows, g.NUMPY_DTYPES[result.dtype]).reshape(shape)
            else:
                results[k] = None
        return results


def _item(row: Any) -> Any:
    return row if row.ndim else row.item()


def _row(matrix: Any, t: int, count: int) -> Any:
    height = matrix.shape[0] // count
    return matrix[t * height : (t + 1) * height]


def _stacked(matrices: Sequence[Any]) -> Any:
    from scipy.sparse import vstack

    return vstack(matrices, format="csr") if matrices[1:] else matrices[0]


def _product(left: Any, right: Any) -> Any:
    if not has_room(left.shape[0] * right.shape[1]):
        # A row has at least as many entries as the longest of those that it joins.
        filled = left.indptr[:-1][np.diff(left.indptr) > 0]
        refuse_too_many(int(np.maximum.reduceat(np.diff(right.indptr)[left.indices], filled).sum()))
    return left @ right


def _is_equal(old: Any, new: Any) -> bool:
    return old is not None and old.nnz == new.nnz and not (old != new).nnz
