"""Jacobians through scans that run independent loops side by side."""

import numpy as np
import pytest

import symgrad as sg


def swing(s, u, k):
    def step(carry, _):
        s, t = carry
        return (s + 0.1 * np.stack([s[1], u * np.cos(t) - k * np.sin(s[0])]), t + 0.1), s[0]

    (s, _), path = sg.scan(step, (s, 0.0), length=3)
    return s, path


def nested(s, u, k):
    return sg.scan(lambda s, force: (swing(s, force, k)[0], None), s, u * np.arange(1.0, 3))[0]


def implicit(s, u, k):
    def step(s, _):
        matrix = 3 * np.eye(5) + k * np.outer(np.resize(np.eye(2), (5, 2)) @ s, np.ones(5)) / 9
        return np.linalg.solve(matrix, u * np.arange(5))[1:3], None

    return sg.scan(step, s, length=2)[0]


def flow(fn):
    return sg.trace(fn, s=2).batch("s", "u")


def shooting(X, U, k):
    return X[1:] - flow(swing)(X[:-1], U[:-1], k)[0]


def stacked(X, U, k):
    ends, path = flow(swing)(X, U, k)
    return np.concatenate([X[0], ends.ravel(), np.diff(path[:, -1])])


def by_hand(X, U, k):
    return sg.scan(lambda c, x: (np.sin(c * x) + k, c), U, X.T)[1]


def coupled(X, U, k):
    return sg.scan(lambda c, x: (np.sin(c * x) + k * np.roll(c, 1), None), U, X.T)[0]


def lagrangian(X, U, k):
    return np.sum(np.sin(shooting(X, U, 0.7))) + k**2


CASES = {
    "shooting": shooting,
    "stacked": stacked,
    "by hand": by_hand,
    "nested": lambda X, U, k: flow(nested)(X, U, k),
    "implicit": lambda X, U, k: flow(implicit)(X, U, k),
    "coupled": coupled,
    "hessian": lagrangian,
}


def differences(f, z):
    return np.stack([np.ravel(f(z + h) - f(z - h)) / 2e-6 for h in 1e-6 * np.eye(len(z))], -1)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.sample(2)
def test_each_row_goes_through_its_own_lane(case):
    f = sg.trace(CASES[case], X=("n", 2), U="n").pack(X=("n", 2), U="n", k=())
    f = f.grad() if case == "hessian" else f
    rng = np.random.default_rng(0)
    z, J = rng.normal(size=3 * 5 + 1), f.jacobian(sparse=True)
    expected = differences(f, z)
    np.testing.assert_allclose(J(z).toarray(), expected, atol=1e-7)
    if case in ("shooting", "stacked"):
        np.testing.assert_allclose(f.jacobian()(z).reshape(expected.shape), expected, atol=1e-7)
    if case != "coupled":
        large = J(rng.normal(size=3 * 500 + 1))
        assert large.nnz <= 10 * large.shape[0]
