"""More programs as people write them: dynamic programmes, filters, banded solvers, trees, and a
solver or a small product for each data point. They have the form of those in `programs`."""

import math

import numpy as np
from scipy import optimize, special

from benchmarks.programs import jax_tools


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


def viterbi(rng):
    seen, k = rng.normal(size=2000), 8

    def best_path(p):
        moves, means = p[: k * k].reshape(k, k), p[k * k :]
        V = np.zeros((len(seen), k))
        for t in range(1, len(seen)):
            for j in range(k):
                V[t, j] = np.max(V[t - 1] + moves[:, j]) - 0.5 * (seen[t] - means[j]) ** 2
        return np.max(V[-1])

    def rewritten(p):
        jax, jnp = jax_tools()
        moves, means = p[: k * k].reshape(k, k), p[k * k :]
        step = lambda v, fit: ((v[:, None] + moves).max(0) + fit, None)
        return jax.lax.scan(step, jnp.zeros(k), -0.5 * (seen[1:, None] - means) ** 2)[0].max()

    return best_path, rng.normal(size=k * k + k), rewritten


def alignment(rng):
    n = 150
    a, b = rng.integers(0, 4, (2, n))

    def score(p):
        match, gap = p[:16].reshape(4, 4), p[16]
        F = np.zeros((n + 1, n + 1))
        F[0, :] = F[:, 0] = -gap * np.arange(n + 1)
        for i in range(1, n + 1):
            for j in range(1, n + 1):
                ways = F[i - 1, j - 1] + match[a[i - 1], b[j - 1]], F[i - 1, j] - gap
                F[i, j] = np.logaddexp(np.logaddexp(*ways), F[i, j - 1] - gap)
        return F[n, n]

    def rewritten(p):
        jax, jnp = jax_tools()
        match, gap = p[:16].reshape(4, 4), p[16]
        i, sums = np.arange(n + 1), np.arange(2, 2 * n + 1)
        j = sums[:, None] - i
        scores = match[a[(i - 1).clip(0)], b[(j - 1).clip(0, n - 1)]]

        def antidiagonal(last_two, row):
            (older, old), (own, total) = last_two, row
            ways = jnp.logaddexp(jnp.roll(older, 1) + own, jnp.roll(old, 1) - gap)
            new = jnp.where((i == 0) | (i >= total), -gap * total, jnp.logaddexp(ways, old - gap))
            return (old, new), None

        first = jnp.zeros(n + 1), jnp.full(n + 1, -gap)
        return jax.lax.scan(antidiagonal, first, (scores, sums))[0][1][n]

    return score, rng.uniform(0.1, 1, 17), rewritten


def arma(rng):
    y = rng.normal(size=10_000)

    def squares(p):
        ar, ma = p[:3], p[3:]
        e = np.zeros(len(y))
        for t in range(3, len(y)):
            e[t] = y[t] - np.dot(ar, y[t - 3 : t][::-1]) - np.dot(ma, e[t - 3 : t][::-1])
        return np.sum(e**2)

    def rewritten(p):
        jax, jnp = jax_tools()
        pushes = y[3:] - p[0] * y[2:-1] - p[1] * y[1:-2] - p[2] * y[:-3]

        def step(past, push):
            e = push - p[3] * past[0] - p[4] * past[1] - p[5] * past[2]
            return (e, *past[:2]), e

        return jnp.sum(jax.lax.scan(step, (0.0, 0.0, 0.0), pushes)[1] ** 2)

    return squares, rng.uniform(-0.3, 0.3, 6), rewritten


def seasons(rng):
    y, m = 10 + np.sin(np.arange(3000) * np.pi / 6) + rng.normal(0, 0.1, 3000), 12

    def squares(p):
        alpha, beta, gamma = p
        level, trend, season, total = y[:m].mean(), 0.0, y[:m] / y[:m].mean(), 0.0
        for t in range(m, len(y)):
            total += (y[t] - (level + trend) * season[t % m]) ** 2
            new = alpha * y[t] / season[t % m] + (1 - alpha) * (level + trend)
            level, trend = new, beta * (new - level) + (1 - beta) * trend
            season[t % m] = gamma * y[t] / level + (1 - gamma) * season[t % m]
        return total

    def rewritten(p):
        jax, jnp = jax_tools()
        alpha, beta, gamma = p

        def step(state, seen):
            level, trend, season = state
            new = alpha * seen / season[0] + (1 - alpha) * (level + trend)
            factor = gamma * seen / new + (1 - gamma) * season[:1]
            after = new, beta * (new - level) + (1 - beta) * trend, jnp.append(season[1:], factor)
            return after, seen - (level + trend) * season[0]

        first = y[:m].mean(), 0.0, y[:m] / y[:m].mean()
        return jnp.sum(jax.lax.scan(step, first, y[m:])[1] ** 2)

    return squares, np.array([0.3, 0.05, 0.2]), rewritten


def implicit_steps(rng):
    n, start = 200, rng.random(200)

    def tridiagonal(a, b, c, d):
        up, x = np.zeros(n), np.zeros(n)
        up[0], x[0] = c[0] / b[0], d[0] / b[0]
        for i in range(1, n):
            pivot = b[i] - a[i] * up[i - 1]
            up[i] = c[i] / pivot
            x[i] = (d[i] - a[i] * x[i - 1]) / pivot
        for i in reversed(range(n - 1)):
            x[i] -= up[i] * x[i + 1]
        return x

    def energy(k):
        u = start
        for _ in range(100):
            u = tridiagonal(-k, 1 + 2 * k + 0.01 * u**2, -k, u)
        return np.sum(u**2)

    def rewritten(k):
        jax, jnp = jax_tools()

        def step(u, _):
            bands = -k.at[0].set(0), 1 + 2 * k + 0.01 * u**2, -k.at[-1].set(0)
            return jax.lax.linalg.tridiagonal_solve(*bands, u[:, None])[:, 0], None

        return jnp.sum(jax.lax.scan(step, jnp.asarray(start), length=100)[0] ** 2)

    return energy, rng.uniform(0.5, 1, n), rewritten


def pruning(rng):
    leaves, sites, roots, children = 64, 200, list(range(64)), []
    while len(roots) > 1:
        children.append([roots.pop(rng.integers(len(roots))) for _ in range(2)])
        roots.append(leaves + len(children) - 1)
    children, tips = np.array(children), np.eye(4)[rng.integers(0, 4, (leaves, sites))]

    def likelihood(lengths):
        L = np.ones((2 * leaves - 1, sites, 4))
        L[:leaves] = tips
        for node, pair in enumerate(children):
            for child in pair:
                kept = np.exp(-4 / 3 * lengths[child])
                L[leaves + node] *= L[child] @ (kept * np.eye(4) + (1 - kept) / 4)
        return np.sum(np.log(L[-1].mean(axis=1)))

    def rewritten(lengths):
        jax, jnp = jax_tools()
        kept = jnp.exp(-4 / 3 * lengths)[:, None, None]
        moves = kept * jnp.eye(4) + (1 - kept) / 4

        def join(L, row):
            node, (a, b), (to_a, to_b) = row
            return L.at[node].set((L[a] @ to_a) * (L[b] @ to_b)), None

        first = jnp.concatenate([tips, jnp.ones((leaves - 1, sites, 4))])
        rows = leaves + np.arange(leaves - 1), children, moves[children]
        return jnp.sum(jnp.log(jax.lax.scan(join, first, rows)[0][-1].mean(axis=1)))

    return likelihood, rng.uniform(0.1, 1, 2 * leaves - 2), rewritten


def implied_volatility(rng):
    strikes = rng.uniform(90, 110, 2000)
    quotes = np.maximum(100 - strikes, 0) + rng.uniform(3, 8, 2000)

    def price_and_vega(spot, strike, rate, sigma, xp=np, cdf=special.ndtr):
        d = (xp.log(spot / strike) + rate) / sigma + sigma / 2
        price = spot * cdf(d) - strike * xp.exp(-rate) * cdf(d - sigma)
        return price, spot * xp.exp(-d * d / 2) / math.sqrt(2 * math.pi)

    def misfit(p):
        total = 0.0
        for strike, quote in zip(strikes, quotes):
            sigma = 0.3
            for _ in range(50):
                price, vega = price_and_vega(p[0], strike, p[1], sigma)
                if abs(price - quote) < 1e-10:
                    break
                sigma -= (price - quote) / vega
            total += (sigma - p[2]) ** 2
        return total

    def rewritten(p):
        jax, jnp = jax_tools()
        both = lambda s: price_and_vega(p[0], strikes, p[1], s, jnp, jax.scipy.special.ndtr)

        def newton(state):
            price, vega = both(state[0])
            return state[0] - (price - quotes) / vega, jnp.abs(price - quotes).max()

        solve = lambda _, s: jax.lax.while_loop(lambda s: s[1] > 1e-10, newton, (s, 1.0))[0]
        slope = lambda g, y: y / g(jnp.ones_like(y))
        gap = lambda s: both(s)[0] - quotes
        return jnp.sum((jax.lax.custom_root(gap, jnp.full(2000, 0.3), solve, slope) - p[2]) ** 2)

    return misfit, np.array([100.0, 0.01, 0.2]), rewritten


OTHERS = [hidden_markov, viterbi, warping, alignment, garch, arma, seasons, thomas, implicit_steps]
OTHERS += [binomial_tree, pruning, diode, implied_volatility, coating]
