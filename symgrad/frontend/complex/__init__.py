"""Complex arrays, as pairs of real ones. Importing a module registers its rules.

A rule of `frontend.numpy` makes a complex result by returning `trees.Complex(real, imag)`.
"""

from symgrad.frontend.complex import fft, linalg, rules  # noqa: F401
