"""Scalar functions of the table that no ufunc spells."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from symgrad.frontend.array import Array
from symgrad.frontend.numpy.elementwise import elementwise
from symgrad.frontend.tracking import acts_like
from symgrad.functions import make


def applied(name: str, order: Any, x: Any) -> Any:
    run = lambda *values: Array(elementwise(name, functools.partial(make, name), *values))
    return acts_like(np.hypot, name)(run)(order, x)


def is_complex(a: Any) -> bool:
    """Read code that asks this itself would tie a parameter with no shape to being a scalar."""
    return np.iscomplexobj(a)
