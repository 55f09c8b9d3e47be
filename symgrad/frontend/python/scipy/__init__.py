"""Substitutes for SciPy's functions and classes. This code is read, as the user's is.

The solvers are imported with symgrad, since pickles name their routines. The other modules import
SciPy, and so wait until their package is met.
"""
