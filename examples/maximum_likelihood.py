"""A Weibull fit by maximum likelihood: derive, print, prove, and run Newton's method."""

import time

import numpy as np
import sympy as sp

import symgrad as sg

k, lam = sp.symbols("k lambda", positive=True)
i, n = sp.symbols("i n", integer=True)
x = sp.IndexedBase("x", shape=(n,), positive=True)

log_density = sp.log(k / lam) + (k - 1) * sp.log(x[i] / lam) - (x[i] / lam) ** k
log_likelihood = sp.Sum(log_density, (i, 0, n - 1))
inputs = {"theta": [k, lam], "x": x}

score = sg.function(inputs, {"ell": log_likelihood}).grad("theta")
# The observed Fisher information is the Hessian of the negative log-likelihood.
information = sg.function(inputs, -log_likelihood).hessian("theta")

for title, derivative in ("Score", score), ("Fisher information", information):
    formula = derivative.formula()
    print(f"{title}\n\n{formula}\n\n{formula.latex()}\n\n{derivative.check()}\n")

data = 3.0 * np.random.default_rng(0).weibull(1.7, 1_000_000)
theta = np.array([1.0, data.mean()])
score(theta, data[:1]), information(theta, data[:1])  # compiled before the clock starts

start = time.perf_counter()
for step in range(1, 21):
    change = np.linalg.solve(information(theta, data), score(theta, data))
    theta += change
    if np.abs(change).max() < 1e-10:
        print(f"Newton's method took {step} steps on {len(data):,} points", end=" ")
        print(f"in {1000 * (time.perf_counter() - start):.0f} ms")
        break

errors = np.sqrt(np.diag(np.linalg.inv(information(theta, data))))
for symbol, value, error, truth in zip((k, lam), theta, errors, (1.7, 3.0)):
    print(f"{symbol} = {value:.4f} +- {error:.4f}  (the data were drawn with {truth})")
