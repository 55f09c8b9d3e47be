"""SymPy expressions and NumPy-style code, turned into graphs."""
