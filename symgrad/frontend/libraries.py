"""What to tell a user whose library function has asked a symbolic array for its numbers."""

from __future__ import annotations

import re
import sys
import traceback
from types import FrameType
from typing import Any

from symgrad.base.errors import Error

_BLACK_BOX = "Write it with NumPy's operations, or wrap it with sg.custom."
#: By the start of the function's name. The first that fits is used.
_ADVICE = {
    "scipy.special.logsumexp": "Use sg.logsumexp.",
    "scipy.special.softmax": "Use sg.softmax.",
    "scipy.special.log_softmax": "Use a - sg.logsumexp(a, axis, keepdims=True).",
    "scipy.linalg": "Use np.linalg's solve, cholesky, inv, det, slogdet or eigh, or sg.custom.",
    "scipy.stats": "Write the density out, with NumPy's functions and scipy.special's ufuncs.",
    "scipy.spatial": "For distances, use np.linalg.norm(a[:, None] - b[None], axis=-1).",
    "scipy.integrate": "Use np.trapezoid, sg.scan for the steps of an ODE, or sg.custom.",
    "scipy.interpolate": "Use np.interp, or sg.custom.",
    "scipy.sparse": "A constant sparse matrix can multiply a symbolic array, with @.",
    "np.polynomial": "Use np.polyval, or the ufuncs of scipy.special such as eval_chebyt.",
    "pandas": "Call .to_numpy() on the DataFrame or Series first, as in df.to_numpy() @ w.",
    "np.r_": "Use np.hstack or np.column_stack.",
    "np.vectorize": "Call the function on the whole array, with np.where for `if`.",
}
_BY_CLASS = {"AxisConcatenator": "np.r_ or np.c_", "vectorize": "np.vectorize"}


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_sparse_product(frame: FrameType) -> bool:
    """Whether SciPy is finding out if it can multiply a sparse matrix by the array."""
    return _module(frame).startswith("scipy.sparse") and frame.f_code.co_name.endswith("_dispatch")


def foreign_advice(error: Exception) -> str | None:
    """What to say if JAX or PyTorch raised this because it was given a symbolic array."""
    # JAX takes its frames out of a traceback, and PyTorch's are in C, so the text counts too.
    text = " ".join([str(error), *getattr(error, "__notes__", ())])
    packages = {_module(f).partition(".")[0] for f, _ in traceback.walk_tb(error.__traceback__)}
    if not isinstance(error, Error) and not re.search(r"(array\.|not |got |')Array\b", text):
        return None
    if "jax" in packages or "JAX" in text:
        return (
            "JAX's functions do not take a symbolic array. Write np for jnp, np.maximum(a, 0) for "
            "relu, and sg.sigmoid, sg.softmax and sg.scan for JAX's."
        )
    if "torch" in packages or re.search(r"\bTensors?\b", text):
        return (
            "PyTorch's functions do not take a symbolic array. Write np for torch, "
            "np.maximum(a, 0) for relu, and sg.sigmoid and sg.softmax for PyTorch's."
        )
    return None


def asking(frame: FrameType | None) -> tuple[str, str] | None:
    """The library's function that the user called to get here, and what to write."""
    called = []
    while frame and _module(frame).partition(".")[0] in ("numpy", "scipy", "pandas"):
        called.append(frame)
        frame = frame.f_back
    for entry in reversed(called):
        owner, _, function = entry.f_code.co_qualname.rpartition(".")
        package = ".".join([p for p in _module(entry).split(".")[:2] if not p.startswith("_")])
        wrapped: Any = entry.f_locals.get("f")
        if package.startswith("pandas"):
            name = "pandas"
        elif owner in _BY_CLASS:
            name = _BY_CLASS[owner]
        elif "<locals>" in owner and hasattr(wrapped, "__name__"):
            # SciPy's decorators look at the arguments before the function itself is entered.
            name = f"{str(wrapped.__module__).split('._')[0]}.{wrapped.__name__}"
        elif "<locals>" not in owner and package not in ("numpy", "numpy.lib", "scipy"):
            is_public = function in vars(sys.modules[package]) and not owner
            name = (f"{package}.{function}" if is_public else package).replace("numpy", "np", 1)
        else:
            continue
        return name, next((v for k, v in _ADVICE.items() if name.startswith(k)), _BLACK_BOX)
    return None
