"""How do I get the gradient along each edge, before the edges are summed?

In a residual network, each block's input gets gradient from the skip and from the branch.
"""

import numpy as np

import symgrad as sg

BLOCKS, WIDTH = 4, 16


def network(weights, h):
    for k in range(BLOCKS):
        h = sg.name(h, f"input{k}")
        h = sg.name(h, f"skip{k}") + sg.name(np.tanh(weights[k] @ h), f"branch{k}")
    return np.sum(h**2) / 2


loss = sg.trace(network, weights=(BLOCKS, "d", "d"), h="d")
inputs = tuple(f"input{k}" for k in range(BLOCKS))

rng = np.random.default_rng(0)
weights, x = rng.normal(0, WIDTH**-0.5, (BLOCKS, WIDTH, WIDTH)), rng.normal(size=WIDTH)

# One reverse pass gives a dict for each block, with an entry for each edge.
flows = loss.grad(inputs, by_edge=True)(weights, x)

print("block  |skip|  |branch|  |their sum|")
for k, edges in enumerate(flows):
    skip, branch = edges[f"skip{k}"], edges[f"branch{k}"]
    print(
        "{:5}  {:6.3f}  {:8.3f}  {:11.3f}".format(
            k, *map(np.linalg.norm, (skip, branch, skip + branch))
        )
    )

# `via` keeps only the paths through every one of the named values.
highway = loss.grad("h", via=[f"skip{k}" for k in range(BLOCKS)])(weights, x)
print(f"Through the skips alone, {np.linalg.norm(highway):.3f} reaches the input.")
