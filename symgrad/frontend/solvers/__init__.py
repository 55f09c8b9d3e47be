"""Roots, optima, integrals and differential equations, on Arrays and our own loops."""
