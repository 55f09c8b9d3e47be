"""Which programs can share machine code, and how to name what that code calls.

Code calls routines and external functions by address, so it does not depend on what they do. The
user's own are known by their place in the program, and symgrad's by a few words and numbers.
"""

from __future__ import annotations

import dataclasses
import hashlib
import marshal
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.functions.external import External, SciPy
from symgrad.functions.fractions import LogFraction
from symgrad.functions.mathlib.expand import expand
from symgrad.functions.precise import Partial, Precise
from symgrad.functions.table import apply
from symgrad.graph import Op
from symgrad.graph.cost import assumed
from symgrad.graph.rows import RowWriter

#: The external functions that lowering brings in. Their fields say all there is to them.
_BUILT_IN: dict[str, Any] = {"scipy": SciPy, "mpmath": Precise, "fraction": LogFraction}
_TAGS = {kind: tag for tag, kind in _BUILT_IN.items()}


class _UnknownError(Exception):
    """Something has no description that another process would understand."""


class Identity:
    """Of a program without tables, of whose inputs the caller passes the first ones.

    Programs with one `key` have interchangeable code. None says that the code is not to be shared.
    """

    def __init__(self, program: g.Program, passed: int, single: bool, care: int = 0) -> None:
        self._single = single
        self._places: dict[Any, int] = {}
        self._writer = RowWriter(self._outline)
        self.key: str | None = None
        try:
            guesses = [(size.named_size, value) for size, value in assumed()]
            described = self._described(program), passed, single, care, guesses
        except _UnknownError:
            return
        finally:
            del self._writer
        # Unlike pickle and later versions, version 2 does not record which objects are shared.
        self.key = hashlib.sha256(marshal.dumps(described, 2)).hexdigest()

    def _described(self, program: g.Program) -> tuple[Any, ...]:
        add = self._writer.add
        roots = add(program.inputs), add(program.outputs), add([c.failed for c in program.checks])
        results = []
        if self._places:
            # A routine writes all its results, also those that no node reads.
            for node in g.walk_steps(program.roots):
                if node.op is Op.CALL:
                    results.append([(dtype, add(shape)) for dtype, shape in g.result_types(node)])
        return self._writer.rows, roots, results

    def _outline(self, value: Any) -> Any:
        if value is None or type(value) in (str, int, bool):
            return value
        if isinstance(value, sp.Basic):
            return sp.srepr(value)  # The exact value of a constant.
        if isinstance(value, np.ndarray):
            return value.tobytes()  # A table that is no input is part of the code.
        if type(value) is Partial or type(value) in _TAGS:
            return type(value).__name__, dataclasses.astuple(value)
        if isinstance(value, g.Routine) and value.is_loops:
            return type(value).__name__, self._writer.add(value.loops)
        if isinstance(value, g.Routine | External):
            place = self._places.setdefault(value, len(self._places))
            call = (value.signature, value.python_callback) if isinstance(value, External) else None
            return type(value).__name__, str(value.name), place, call
        if hasattr(value, "row") and hasattr(value, "arity"):
            # A user's function: its rewrite, or the call of its implementation.
            applied = apply("user", *map(g.variable, range(value.arity)), attr=value)
            return str(value.name), self._writer.add([expand(applied, self._single)])
        raise _UnknownError

    def name_links(self, links: Sequence[Any]) -> list[Any] | None:
        """The links as JSON's kinds of data, or None if one of them could not be found again."""
        names: list[Any] = []
        for link in links:
            if type(link) in _TAGS:
                names.append([_TAGS[type(link)], *dataclasses.astuple(link)])
            elif isinstance(link, External) and link in self._places:
                names.append(["external", self._places[link]])
            elif isinstance(link, tuple) and link[0].routine in self._places:
                site, *types = link
                names.append(["site", self._places[site.routine], site.rank, site.leading, *types])
            else:
                return None
        return names

    def find_links(self, names: Sequence[Any]) -> tuple[Any, ...]:
        """This program's own objects, for what `name_links` gave for any program of this key."""
        things, links = list(self._places), list[Any]()
        for tag, *fields in _tuples(names):
            if tag == "external":
                links.append(things[fields[0]])
            elif tag == "site":
                place, rank, leading, *types = fields
                links.append((g.Site(things[place], rank, leading), *types))
            else:
                links.append(_BUILT_IN[tag](*fields))
        return tuple(links)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value
