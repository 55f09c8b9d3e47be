"""Differential equations.

A solve is one call of a routine, which holds the right-hand side as a `System`. Its derivatives
are solves again: of the sensitivity equations beside the equation itself, or of the adjoint
equation. So the error control sees them, and step sizes are differentiated only where the user
reads them: see `grid`. Only when a kernel is made does a call turn into loops.

`solutions` is the way in, for SciPy's calls and for `equations`, which is `sg.odeint`. `flow` has
the routines, and `showing` their formulas. `stepping` takes the steps of `explicit` and `radau`,
`switches` finds the jumps in a right-hand side, and `events` the roots along a solution.
"""
