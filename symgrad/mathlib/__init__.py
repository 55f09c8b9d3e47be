"""Elementary functions without branches, in the loop language."""
