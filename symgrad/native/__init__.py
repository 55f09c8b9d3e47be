"""Machine code and C functions in this process. Nothing here knows of graphs."""
