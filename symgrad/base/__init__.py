"""What every other folder may use: errors, limits, locks, nested values and progress."""
