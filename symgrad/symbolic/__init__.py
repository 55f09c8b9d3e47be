"""Graphs as SymPy, formulas, proofs and drawings."""
