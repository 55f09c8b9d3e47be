"""SymPy expressions, turned into graphs.

SymPy's own methods walk an expression as a tree, and recurse. `walk` visits each shared object
once, with a stack; the other modules hold its rules, by kind of expression.
"""

from symgrad.frontend.sympy import (  # noqa: F401
    arrays,
    calculus,
    complex_rules,
    conditions,
    matrices,
    scalars,
    sums,
)
from symgrad.frontend.sympy.leaves import is_leaf
from symgrad.frontend.sympy.messages import excerpt
from symgrad.frontend.sympy.walk import from_complex_sympy, from_sympy, from_sympy_all, leaf

__all__ = ["excerpt", "from_complex_sympy", "from_sympy", "from_sympy_all", "is_leaf", "leaf"]
