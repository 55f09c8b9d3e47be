import numpy as np
from numpy.testing import assert_allclose

import symgrad as sg

V = np.array([0.5, 2.0, 1.2])


def test_operations_that_round_their_operand_are_separate_edges():
    parts = {
        "lse": sg.logsumexp,
        "std": np.std,
        "soft": lambda v: sg.softmax(v)[0],
        "top": lambda v: v[np.argmax(v)],
        "plain": lambda v: np.log(np.sum(np.exp(2 * v))),
    }
    f = sg.trace(lambda v: sum(sg.name(part(v), key) for key, part in parts.items()), v="n")
    edges = f.grad(by_edge=True)(V)
    assert set(edges) == set(parts)
    for key, part in parts.items():
        expected = [(part(V + h) - part(V - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
        assert_allclose(edges[key], expected, atol=1e-8)


def test_keys_read_as_numpy():
    def total(v):
        return np.sum(np.sort(v) * v[::-1] + np.where(v > 1, v, 0)) + v.max()

    keys = sg.trace(total, v="n").grad(by_edge=True)(V)
    assert set(keys) == {"v[argsort]", "v[n - i - 1]", "where(1 < v, v, 0)", "max(v)"}


def test_edges_inside_a_scan_are_those_of_the_unrolled_loop():
    def layer(h, u, W, tag=""):
        h = sg.name(h, "h" + tag)
        parts = {"skip": h, "branch": np.tanh(W @ h + u), "spread": np.std(h) * (h > 0)}
        return sum(sg.name(value, key + tag) for key, value in parts.items()), h

    def looped(start, W, us):
        def block(h, rows):
            return sg.scan(lambda h, u: layer(h, u, W), h, rows)

        h, states = sg.scan(block, start, us)
        return np.sum(h**2) + np.sum(states)

    def unrolled(start, W, us):
        h, total = start, 0
        for k, u in enumerate(us[:, 0]):
            h, state = layer(h, u, W, str(k))
            total += np.sum(sg.name(state, f"output{k}"))
        return np.sum(h**2) + total

    rng = np.random.default_rng(0)
    args = V - 1, rng.normal(size=(3, 3)), rng.normal(size=(2, 1, 3))
    shapes = {"start": 3, "W": (3, 3), "us": (2, 1, 3)}
    edges = sg.trace(looped, **shapes).grad("h", by_edge=True)
    steps = sg.trace(unrolled, **shapes).grad(("h0", "h1"), by_edge=True)(*args)
    found = edges(*args)
    assert set(found) == {"skip", "branch", "spread", "output"}
    for key, edge in found.items():
        assert_allclose(edge[:, 0], [step[f"{key}{k}"] for k, step in enumerate(steps)])
