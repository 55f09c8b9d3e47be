"""The signature of a user's function."""

from __future__ import annotations

import inspect
import sys
from typing import Any


def signature_of(code: Any, follow_wrapped: bool = True) -> inspect.Signature:
    """From Python 3.14, `inspect` would evaluate annotations, whose names need not exist."""
    options: dict[str, Any] = {"follow_wrapped": follow_wrapped}
    if sys.version_info >= (3, 14):
        import annotationlib

        options["annotation_format"] = annotationlib.Format.FORWARDREF
    return inspect.signature(code, **options)
