"""Exact algebra on sums over indices, at symbolic sizes: what formulas and proofs are worked in.

`polynomials` has the normal form, `atoms` makes what it is a polynomial in, `reading` translates a
graph, `rules` cancels by matching, and `bounds` decides conditions on indices and sizes.
"""
