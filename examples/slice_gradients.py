"""How do I get the gradient of an entry or slice of an input?"""

import numpy as np

import symgrad as sg

x = sg.array("x", 3)
f = sg.function([x], x @ np.array([1.0, 2.0, 3.0]))
first, rest = f.grad((x[0], x[1:]))([1, 2, 3])
print("x[0]:", first, " x[1:]:", rest)

# Any basic index works. Where nothing depends on an entry, its gradient is 0, never None.
A = sg.array("A", ("n", "m"))
g = sg.function([A], np.sum(A[0] ** 2))
values = np.arange(1.0, 7.0).reshape(2, 3)
column, unused = g.grad((A[:, -1], A[1, ::2]))(values)
print("A[:, -1]:", column, " A[1, ::2]:", unused)

# A list joins the parts into one vector, as a solver wants them.
joined = g.grad([A[0, :2], A[1, 0]])(values)
print("[A[0, :2], A[1, 0]]:", joined)
