"""Random Python programs, run as they are and through `sg.value_and_grad`."""
