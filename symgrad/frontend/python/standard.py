"""What is read in place of some functions of Python's standard library."""

from __future__ import annotations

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
