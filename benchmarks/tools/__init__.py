"""One module per tool.

Each has `prepare(workload, size, data)`, which does what is not timed, such as moving data into the
tool's own arrays, and returns `build`. `build()` derives and returns the call to time. That call
returns the value and then the derivatives, in tuples nested in any way.
"""

from collections.abc import Callable
from importlib import import_module

# tool: (its function, the distribution that it needs)
TOOLS = {
    "symgrad": ("with_symgrad.prepare", "symgrad"),
    "jax": ("with_jax.prepare", "jax"),
    "torch": ("with_torch.prepare_eager", "torch"),
    "torch.compile": ("with_torch.prepare_compiled", "torch"),
    "casadi": ("with_casadi.prepare", "casadi"),
    "lambdify": ("with_lambdify.prepare", "sympy"),
    "c": ("with_c.prepare", "numpy"),
}


def load(tool: str) -> Callable:
    """Imports a tool and returns its `prepare`."""
    module, function = TOOLS[tool][0].split(".")
    return getattr(import_module(f"{__name__}.{module}"), function)
