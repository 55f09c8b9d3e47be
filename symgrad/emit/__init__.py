"""Loops to LLVM IR, Numba source and C."""
