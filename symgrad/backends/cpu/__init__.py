"""Loops as machine code, and what a call of that needs: links, threads and caches."""
