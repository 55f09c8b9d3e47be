"""The work on `Array`s behind the substitutes in `frontend.python.scipy`. It is run, not read."""
