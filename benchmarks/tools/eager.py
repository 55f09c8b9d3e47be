"""For libraries that run each operation at once, and so have no loop of their own."""


def scan(stack, step, carry, xs):
    """`stack` is the library's function of that name."""
    ys = []
    for x in xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, stack(ys)
