"""How do I differentiate through a black box whose inputs vary in length?"""

import numpy as np

import symgrad as sg


# Any Python code will do: symgrad calls it and never looks inside.
def forward(x, y, z):
    return np.array([x.sum(), y @ y, np.sin(z).sum(), x.sum() * z.sum()])


# The VJP gives one array per input, with that input's shape. No Jacobian is ever built.
def backward(x, y, z, cotangent):
    c0, c1, c2, c3 = cotangent
    return np.full_like(x, c0 + c3 * z.sum()), 2 * c1 * y, c2 * np.cos(z) + c3 * x.sum()


def gradient_through(box):
    x, y, z = sg.array("x", "a"), sg.array("y", "b"), sg.array("z", "c")
    return sg.function([x, y, z], np.sum(box(x, np.exp(y), z) ** 2)).grad()


box = sg.custom("(a),(b),(c)->(4)", forward, vjp=backward)
print(box.check())

exact = gradient_through(box)
estimated = gradient_through(sg.custom("(a),(b),(c)->(4)", forward, finite_difference=True))

# One compilation serves every length.
rng = np.random.default_rng(0)
for lengths in (2, 3, 5), (7, 1, 4):
    args = [rng.normal(size=length) for length in lengths]
    gradients = exact(*args)
    gap = max(abs(g - h).max() for g, h in zip(gradients, estimated(*args)))
    print(f"shapes {[g.shape for g in gradients]}, within {gap:.0e} of finite differences")
