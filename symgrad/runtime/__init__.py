"""From a program to a callable, and what a call needs: arguments, threads and caches."""
