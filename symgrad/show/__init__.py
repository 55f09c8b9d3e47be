"""Graphs as SymPy, formulas and drawings."""
