"""What a call needs: arguments, threads and caches."""
