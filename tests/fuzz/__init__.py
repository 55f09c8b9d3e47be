"""Random programs, checked against NumPy, differences, mpmath, the interpreter, JAX and exports.

`python -m tests.fuzz START COUNT` runs those seeds, and prints each failure as a small test.
"""
