"""What is read in place of some functions of Python's standard library."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symgrad.frontend.python.substitutes import stands_for


@stands_for("math.dist")
def _distance(p: Any, q: Any) -> Any:
    return float(np.linalg.norm(np.subtract(p, q)))


@stands_for("bisect.bisect_right")
def _bisect_right(a: Any, x: Any) -> Any:
    return int(np.searchsorted(a, x, "right"))


@stands_for("bisect.bisect_left")
def _bisect_left(a: Any, x: Any) -> Any:
    return int(np.searchsorted(a, x))


def _statistic(name: str, function: Any, **options: Any) -> None:
    stands_for(f"statistics.{name}")(lambda data: float(function(list(data), **options)))


_statistic("mean", np.mean)
_statistic("median", np.median)
for _ddof, _prefix in enumerate(["p", ""]):
    _statistic(f"{_prefix}variance", np.var, ddof=_ddof)
    _statistic(f"{_prefix}stdev", np.std, ddof=_ddof)


@stands_for("math.isclose")
def _is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    is_near = abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return bool(a == b or (is_near and math.isfinite(a - b)))
