"""Substitutes for SciPy's functions and classes. A module is imported when its package is met."""
