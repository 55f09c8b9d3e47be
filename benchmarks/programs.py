"""Programs as people write them, with no thought of derivatives.

Each maker takes a random generator. It returns the function, a point, and the same model as an
expert would write it for JAX, which is the peer.
"""

import math

import numpy as np
from scipy import integrate, special, stats


def jax_tools():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax, jax.numpy


def adaptive(rhs, y0, ts, p, stiff=False, rtol=1e-8, atol=1e-10):
    import diffrax as dx

    solver = dx.Kvaerno5() if stiff else dx.Tsit5()
    return dx.diffeqsolve(
        dx.ODETerm(rhs),
        solver,
        0.0,
        ts[-1],
        None,
        y0,
        args=p,
        saveat=dx.SaveAt(ts=ts),
        max_steps=4096,
        stepsize_controller=dx.PIDController(rtol=rtol, atol=atol),
        adjoint=dx.RecursiveCheckpointAdjoint(checkpoints=1024),
    ).ys


def kalman(rng):
    ys = np.cumsum(rng.normal(size=(2000, 2)), axis=0)
    ys[rng.random(2000) < 0.1] = np.nan

    def nll(p):
        F, H = np.eye(4), np.eye(2, 4)
        F[0, 2] = F[1, 3] = p[0]
        Q, R = np.diag(np.exp(p[1:5])), np.eye(2) * math.exp(p[5])
        x, P, total = np.zeros(4), np.eye(4), 0.0
        for y in ys:
            x, P = F @ x, F @ P @ F.T + Q
            if np.isnan(y[0]):
                continue
            S = H @ P @ H.T + R
            K = P @ H.T @ np.linalg.inv(S)
            e = y - H @ x
            total += 0.5 * (np.log(np.linalg.det(S)) + e @ np.linalg.solve(S, e))
            x, P = x + K @ e, P - K @ H @ P
        return total

    def rewritten(p):
        jax, jnp = jax_tools()
        F, H = jnp.eye(4).at[0, 2].set(p[0]).at[1, 3].set(p[0]), jnp.eye(2, 4)
        Q, R = jnp.diag(jnp.exp(p[1:5])), jnp.eye(2) * jnp.exp(p[5])

        def step(state, row):
            (x, P), (y, seen) = state, row
            x, P = F @ x, F @ P @ F.T + Q
            S = H @ P @ H.T + R
            det = S[0, 0] * S[1, 1] - S[0, 1] * S[1, 0]
            inverse = jnp.array([[S[1, 1], -S[0, 1]], [-S[1, 0], S[0, 0]]]) / det
            K, e = seen * (P @ H.T @ inverse), y - H @ x
            return (x + K @ e, P - K @ H @ P), seen * 0.5 * (jnp.log(det) + e @ inverse @ e)

        return jax.lax.scan(
            step, (jnp.zeros(4), jnp.eye(4)), (np.nan_to_num(ys), 1.0 * ~np.isnan(ys[:, 0]))
        )[1].sum()

    return nll, np.array([0.5, -0.3, -0.2, -2.0, -2.5, -1.0]), rewritten


def heat(rng):
    start, seen = rng.random((64, 64)), rng.random((64, 64))

    def misfit(k):
        k, u = k.reshape(62, 62), start.copy()
        for _ in range(200):
            u[1:-1, 1:-1] += k * (
                u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
            )
        return np.sum((u - seen) ** 2)

    def rewritten(k):
        jax, jnp = jax_tools()
        k = k.reshape(62, 62)
        step = lambda u, _: (
            u
            + jnp.pad(
                k * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]), 1
            ),
            None,
        )
        return jnp.sum((jax.lax.scan(step, jnp.asarray(start), length=200)[0] - seen) ** 2)

    return misfit, rng.uniform(0.01, 0.2, 62 * 62), rewritten


def pairs(rng):
    def energy(x):
        r = np.asarray(x).reshape(-1, 3)
        total = 0.0
        for i in range(len(r)):
            for j in range(i + 1, len(r)):
                d = np.linalg.norm(r[i] - r[j])
                if d < 2.5:
                    total += 4 * (d**-12 - d**-6)
        return total

    def rewritten(x):
        _, jnp = jax_tools()
        r = x.reshape(-1, 3)
        upper = np.triu(np.ones((len(r), len(r)), bool), 1)
        d2 = jnp.where(upper, jnp.sum((r[:, None] - r[None]) ** 2, -1), 100.0)
        return jnp.sum(jnp.where(d2 < 6.25, 4 * (d2**-6 - d2**-3), 0.0))

    grid = np.stack(np.meshgrid(*[np.arange(7.0)] * 3), -1).reshape(-1, 3)
    return energy, (1.1 * grid + rng.normal(0, 0.03, grid.shape)).ravel(), rewritten


def mixture(rng):
    data = rng.standard_t(5, 50_000) * 2

    def nll(p):
        weights, means, scales = special.softmax(p[:3]), p[3:6], np.exp(p[6:])
        parts = [
            np.log(w) + stats.t.logpdf(data, 5, loc=m, scale=s)
            for w, m, s in zip(weights, means, scales)
        ]
        return -special.logsumexp(parts, axis=0).sum()

    def rewritten(p):
        jax, jnp = jax_tools()
        parts = jax.nn.log_softmax(p[:3])[:, None] + jax.scipy.stats.t.logpdf(
            data, 5, p[3:6, None], jnp.exp(p[6:, None])
        )
        return -jax.scipy.special.logsumexp(parts, axis=0).sum()

    return nll, np.array([0.1, 0.3, -0.2, -1.0, 0.0, 1.5, 0.2, 0.5, 0.1]), rewritten


def predators(rng):
    ts, seen = np.linspace(0, 15, 100), rng.uniform(1, 3, (2, 100))

    def slope(t, u, a, b, c, d):
        return [a * u[0] - b * u[0] * u[1], d * u[0] * u[1] - c * u[1]]

    def misfit(p):
        found = integrate.solve_ivp(
            slope, (0, 15), [1.0, 1.0], t_eval=ts, args=tuple(p), rtol=1e-8, atol=1e-10
        )
        return np.sum((found.y - seen) ** 2)

    def rewritten(p):
        _, jnp = jax_tools()
        return jnp.sum(
            (adaptive(lambda t, u, p: jnp.array(slope(t, u, *p)), jnp.ones(2), ts, p).T - seen) ** 2
        )

    return misfit, np.array([1.5, 1.0, 3.0, 1.0]), rewritten


def robertson(rng):
    ts, seen = np.geomspace(1e-3, 1e4, 30), rng.random((3, 30))

    def slope(t, y, k):
        return [
            -k[0] * y[0] + k[2] * y[1] * y[2],
            k[0] * y[0] - k[1] * y[1] ** 2 - k[2] * y[1] * y[2],
            k[1] * y[1] ** 2,
        ]

    def misfit(p):
        found = integrate.solve_ivp(
            slope, (0, ts[-1]), [1.0, 0, 0], "Radau", ts, args=(np.exp(p),), rtol=1e-8, atol=1e-12
        )
        return np.sum((found.y - seen) ** 2)

    def rewritten(p):
        _, jnp = jax_tools()
        ys = adaptive(
            lambda t, y, k: jnp.array(slope(t, y, k)),
            jnp.array([1.0, 0, 0]),
            ts,
            jnp.exp(p),
            True,
            atol=1e-12,
        )
        return jnp.sum((ys.T - seen) ** 2)

    return misfit, np.log([0.04, 3e7, 1e4]), rewritten


def kepler(rng):
    ts, seen = np.sort(rng.uniform(0, 100, 2000)), rng.normal(size=2000)

    def anomaly(M, e):
        E = M
        while abs(E - e * math.sin(E) - M) > 1e-12:
            E -= (E - e * math.sin(E) - M) / (1 - e * math.cos(E))
        return E

    def misfit(p):
        period, e, K = p
        E = np.array([anomaly(2 * np.pi * t / period, e) for t in ts])
        return np.sum((K * np.cos(E) / (1 - e * np.cos(E)) - seen) ** 2)

    def rewritten(p):
        jax, jnp = jax_tools()
        period, e, K = p
        M = 2 * np.pi * ts / period
        f = lambda E: E - e * jnp.sin(E) - M
        solve = lambda f, E: jax.lax.while_loop(
            lambda E: jnp.abs(f(E)).max() > 1e-12, lambda E: E - f(E) / (1 - e * jnp.cos(E)), E
        )
        E = jax.lax.custom_root(f, M, solve, lambda g, y: y / g(jnp.ones_like(y)))
        return jnp.sum((K * jnp.cos(E) / (1 - e * jnp.cos(E)) - seen) ** 2)

    return misfit, np.array([7.3, 0.4, 1.2]), rewritten


def impedance(rng):
    omega, seen = np.geomspace(0.1, 1e6, 5000), rng.normal(size=5000) + 1j * rng.normal(size=5000)

    def misfit(p, np=np):
        Z = p[0] + 1 / (1 / (p[1] + p[4] / np.sqrt(1j * omega)) + p[2] * (1j * omega) ** p[3])
        return np.sum(np.abs(Z - seen) ** 2)

    return (
        (lambda p: misfit(p)),
        np.array([1.0, 20.0, 1e-3, 0.85, 5.0]),
        lambda p: misfit(p, jax_tools()[1]),
    )


FIRST = [kalman, heat, pairs, mixture, predators, robertson, kepler, impedance]
