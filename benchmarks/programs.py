"""Programs as people write them, with no thought of derivatives.

Each maker takes a random generator. It returns the function, a point, and the same model as an
expert would write it for JAX, which is the peer.
"""

import math

import numpy as np
from scipy import integrate, optimize, special, stats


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


def hidden_markov(rng):
    seen = rng.normal(size=5000)

    def nll(p):
        moves = np.exp(p[:16].reshape(4, 4))
        moves /= moves.sum(axis=1, keepdims=True)
        alpha, total = np.full(4, 0.25), 0.0
        for y in seen:
            new = np.zeros(4)
            for j in range(4):
                for i in range(4):
                    new[j] += alpha[i] * moves[i, j]
                new[j] *= math.exp(-0.5 * (y - p[16 + j]) ** 2)
            total -= math.log(new.sum())
            alpha = new / new.sum()
        return total

    def rewritten(p):
        jax, jnp = jax_tools()
        moves = jax.nn.softmax(p[:16].reshape(4, 4), axis=1)

        def step(alpha, density):
            new = (alpha[:, None] * moves).sum(0) * density
            return new / new.sum(), new.sum()

        densities = jnp.exp(-0.5 * (seen[:, None] - p[16:]) ** 2)
        return -jnp.log(jax.lax.scan(step, jnp.full(4, 0.25), densities)[1]).sum()

    return nll, rng.normal(size=20), rewritten


def warping(rng):
    target, n = rng.normal(size=200), 200

    def distance(x):
        R = np.full((n + 1, n + 1), 1e10)
        R[0, 0] = 0
        for i in range(1, n + 1):
            for j in range(1, n + 1):
                best = min(R[i - 1, j], R[i, j - 1], R[i - 1, j - 1])
                R[i, j] = (x[i - 1] - target[j - 1]) ** 2 + best
        return R[n, n]

    def rewritten(x):
        jax, jnp = jax_tools()
        i = np.arange(n)
        j = np.arange(2 * n - 1)[:, None] - i
        costs = jnp.where((j >= 0) & (j < n), (x - target[j.clip(0, n - 1)]) ** 2, 1e10)

        def antidiagonal(last_two, cost):
            older, old = last_two
            new = cost + jnp.minimum(jnp.minimum(old[:-1], old[1:]), older[:-1])
            return (old, jnp.concatenate([jnp.full(1, 1e10), new])), None

        wall = jnp.full(n + 1, 1e10)
        return jax.lax.scan(antidiagonal, (wall.at[0].set(0), wall), costs)[0][1][-1]

    return distance, rng.normal(size=n), rewritten


def garch(rng):
    returns = rng.standard_t(6, 10_000)

    def nll(p):
        omega, alpha, beta = p
        h = np.empty(len(returns))
        h[0] = np.var(returns)
        for t in range(1, len(returns)):
            h[t] = omega + alpha * returns[t - 1] ** 2 + beta * h[t - 1]
        return 0.5 * np.sum(np.log(h) + returns**2 / h)

    def rewritten(p):
        jax, jnp = jax_tools()
        step = lambda h, push: (push + p[2] * h, h)
        h = jax.lax.scan(step, np.var(returns), p[0] + p[1] * returns**2)[1]
        return 0.5 * jnp.sum(jnp.log(h) + returns**2 / h)

    return nll, np.array([0.1, 0.1, 0.8]), rewritten


def thomas(rng):
    load, n = rng.random(5000), 5000

    def compliance(k):
        b, d = 2.0 + k, load.copy()
        for i in range(1, n):
            w = -1.0 / b[i - 1]
            b[i] += w
            d[i] -= w * d[i - 1]
        u = np.zeros(n)
        u[-1] = d[-1] / b[-1]
        for i in range(n - 2, -1, -1):
            u[i] = (d[i] + u[i + 1]) / b[i]
        return u @ load

    def rewritten(k):
        jax, jnp = jax_tools()
        side = -jnp.ones(n)
        bands = side.at[0].set(0), 2.0 + k, side.at[-1].set(0)
        return jax.lax.linalg.tridiagonal_solve(*bands, jnp.asarray(load)[:, None])[:, 0] @ load

    return compliance, rng.random(n), rewritten


def binomial_tree(rng):
    n = 500

    def american_put(p):
        spot, rate, sigma = p
        up = math.exp(sigma / math.sqrt(n))
        q = (math.exp(rate / n) - 1 / up) / (up - 1 / up)
        prices = spot * up ** np.arange(-n, n + 1, 2)
        values = np.maximum(100 - prices, 0)
        for i in range(n, 0, -1):
            prices[:i] *= up
            held = math.exp(-rate / n) * (q * values[1 : i + 1] + (1 - q) * values[:i])
            values[:i] = np.maximum(held, 100 - prices[:i])
        return values[0]

    def rewritten(p):
        jax, jnp = jax_tools()
        spot, rate, sigma = p
        up = jnp.exp(sigma / math.sqrt(n))
        q = (jnp.exp(rate / n) - 1 / up) / (up - 1 / up)
        prices = spot * up ** np.arange(-n, n + 1, 2)

        def step(state, _):
            prices, values = state[0] * up, state[1]
            held = jnp.exp(-rate / n) * (q * jnp.roll(values, -1) + (1 - q) * values)
            return (prices, jnp.maximum(held, 100 - prices)), None

        return jax.lax.scan(step, (prices, jnp.maximum(100 - prices, 0)), length=n)[0][1][0]

    return american_put, np.array([97.3, 0.05, 0.3]), rewritten


def diode(rng):
    volts, seen = np.linspace(0.1, 0.8, 2000), rng.random(2000)

    def misfit(p):
        def current(v):
            gap = lambda i: p[0] * math.expm1((v - i * p[1]) / p[2]) - i
            return optimize.brentq(gap, 0, 2, xtol=1e-14)

        return sum((current(v) - y) ** 2 for v, y in zip(volts, seen))

    def rewritten(p):
        jax, jnp = jax_tools()
        gap = lambda i: p[0] * jnp.expm1((volts - i * p[1]) / p[2]) - i

        def solve(f, i):
            newton = lambda i: i - f(i) / jax.jvp(f, (i,), (jnp.ones_like(i),))[1]
            return jax.lax.while_loop(lambda i: jnp.abs(f(i)).max() > 1e-13, newton, i)

        i = jax.lax.custom_root(gap, jnp.zeros(2000), solve, lambda g, y: y / g(jnp.ones_like(y)))
        return jnp.sum((i - seen) ** 2)

    return misfit, np.array([1e-6, 0.5, 0.05]), rewritten


def coating(rng):
    waves, indices = np.linspace(400, 800, 1000), np.tile([1.38, 2.3], 4)

    def reflectance(depths):
        total = 0.0
        for wave in waves:
            M = np.eye(2, dtype=complex)
            for n, depth in zip(indices, depths):
                c, s = np.cos(2 * np.pi * n * depth / wave), np.sin(2 * np.pi * n * depth / wave)
                M = M @ np.array([[c, 1j * s / n], [1j * n * s, c]])
            B, C = M @ np.array([1, 1.52])
            total += abs((B - C) / (B + C)) ** 2
        return total

    def rewritten(depths):
        _, jnp = jax_tools()
        phases = 2 * np.pi * (indices * depths)[:, None] / waves
        B, C = 1.0, 1.52
        for n, c, s in zip(indices[::-1], jnp.cos(phases)[::-1], jnp.sin(phases)[::-1]):
            B, C = c * B + 1j * s / n * C, 1j * n * s * B + c * C
        return jnp.sum(jnp.abs((B - C) / (B + C)) ** 2)

    return reflectance, rng.uniform(50, 150, 8), rewritten


FIRST = [kalman, heat, pairs, mixture, predators, robertson, kepler, impedance]
OTHERS = [hidden_markov, warping, garch, thomas, binomial_tree, diode, coating]
