"""Derivatives that can be read and proved, compiled to vectorised CPU kernels."""
