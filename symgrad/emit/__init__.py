"""Loops to machine code, Numba source and C."""
