"""Graph to loops: fusion, storage and loop order."""
