"""NumPy's functions on nodes. Importing a module registers its rules with `frontend.dispatch`.

Each operation is one `build` whose body reads its operands. Nothing is fused here: edge gradients
are about what the user wrote, and the compiler fuses later.
"""

from symgrad.frontend.numpy import (  # noqa: F401
    contraction,
    creation,
    diagonals,
    elementwise,
    histograms,
    indexing,
    joining,
    norms,
    ordering,
    products,
    rearranging,
    reductions,
    running,
    sampled,
    shaping,
    updates,
)
