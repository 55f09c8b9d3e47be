"""Where SciPy's sparse matrices meet symbolic values, and `scipy.sparse` stands in for them."""

from __future__ import annotations

import importlib
from typing import Any

from symgrad.frontend.python import native
from symgrad.frontend.python.captured import is_sparse
from symgrad.frontend.python.reading import Reading

#: The methods that change a matrix.
CHANGING = ("setdiag", "sum_duplicates", "sort_indices")


def stand_ins() -> Any:
    """Imported late, since it imports SciPy."""
    return importlib.import_module(f"{__package__}.scipy.sparse")


def current(r: Reading, thing: Any, *others: Any) -> Any:
    """Its stand-in, if it is a sparse matrix and it or any of the others is symbolic."""
    if is_sparse(thing) and native.has_symbols(r, (thing, others)):
        return stand_ins().lifted._in_reading(r, [thing], {})
    return thing


def changing(r: Reading, thing: Any, *others: Any) -> Any:
    """The same, for what is about to change. From then on the matrix is only its stand-in."""
    if (own := current(r, thing, *others)) is not thing:
        if thing in r.captured:
            r.refuse("a symbolic value is put into a sparse matrix from outside; copy that first")
        r.put(r.parts_of_object(thing, vars), native.STAND_IN, own)
    return own
