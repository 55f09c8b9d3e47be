"""`scipy.linalg.null_space`. This is read."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg as la

from symgrad.frontend.python.options import decided, refuse
from symgrad.frontend.python.substitutes import stands_for


def _nullity(a: Any, rcond: Any, options: Any) -> tuple[int, int]:
    """And the sign of the first entry, if that is real: LAPACK fixes a phase by it."""
    own = la.null_space(a, rcond, **options | {"overwrite_a": False})
    first = own.flat[0] if own.size and np.iscomplexobj(own) else 0
    return own.shape[-1], int(np.sign(first.real)) * (abs(first) > 1e-6 + 1e12 * abs(first.imag))


@stands_for("scipy.linalg.null_space")
def _null_space(A: Any, rcond: Any = None, **options: Any) -> Any:
    a = np.asarray(A)
    count, sign = decided(_nullity, a, rcond, options)
    if not count:
        return np.zeros((*a.shape[:-2], a.shape[-1], 0), np.result_type(a.dtype, float))
    if count == 1 and not np.iscomplexobj(a):
        return la.svd(a, **options)[2][..., -1, :, None]
    if count > 1 or not sign or rcond is not None or a.ndim > 2:
        refuse("this null_space has no one basis to differentiate; project by eye(n) - pinv(A) @ A")
    vector = np.concatenate([[1], np.linalg.lstsq(a[:, 1:], -a[:, 0])[0]])
    return sign * vector[:, None] / np.linalg.norm(vector)
