"""Loops as source code for people to read: one walker, and a dialect for each language."""
