"""What `Function.check` found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """It prints as a summary, and is true if it is `ok`.

    >>> import symgrad as sg
    >>> report = sg.trace(lambda x: x**3).grad().check()
    >>> report.ok, report.proved, report.max_error < 1e-14
    (True, True, True)
    """

    #: Whether it was compared where it could have been wrong, and all of that agreed.
    ok: bool
    #: Whether algebra has shown the formulas to be equal, at the sizes that the summary names.
    proved: bool
    #: The largest relative error, or NaN if nothing could be compared.
    max_error: float
    #: If something is wrong, the entry that is, and the arguments at which it is, by name.
    entry: str | None = None
    point: Mapping[str, Any] | None = None
    _summary: str = field(default="", kw_only=True)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self._summary
