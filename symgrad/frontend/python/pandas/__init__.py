"""Series and DataFrames that hold symbolic values. pandas moves them, and NumPy computes."""
