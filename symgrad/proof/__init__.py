"""Proofs that two formulas are the same function."""
