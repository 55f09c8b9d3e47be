"""Python code as it was written, turned into a graph by interpreting its syntax tree.

What involves nothing symbolic runs as it is. An `if` on symbolic values is read on both sides and
merged, and a loop is read once. Where that cannot be done, the reading starts again, takes the
value that this call's arguments give, and assumes it: see `reading`.
"""

from symgrad.frontend.python import polynomials, standard  # noqa: F401
from symgrad.frontend.python.scipy import integrals, odes, optima, roots  # noqa: F401
