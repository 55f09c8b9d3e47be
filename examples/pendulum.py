"""Linearises an n-link pendulum on a cart, and gives its Jacobian to an implicit ODE solver."""

import argparse

import numpy as np
import sympy as sp
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from sympy.physics.mechanics import dynamicsymbols
from sympy.physics.mechanics.models import n_link_pendulum_on_cart

import symgrad as sg

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--links", type=int, default=3, choices=range(1, 21), metavar="1..20")
parser.add_argument("--plot", metavar="FILE", help="draw the motion (needs matplotlib)")
options = parser.parse_args()
n = options.links

kane = n_link_pendulum_on_cart(n)
constants = [*sp.symbols(f"m:{n + 1} l:{n} g"), dynamicsymbols("F")]
values = np.array([1.0, *[0.3] * n, *[1 / n] * n, 9.81, 0.0])
equations = sg.function(
    {"state": [*kane.q, *kane.u], "constants": constants}, (kane.mass_matrix, kane.forcing)
)


def rates(t, state):
    # SymPy's formulas are inlined into array code, where the solve is numerical and differentiable.
    mass, forcing = equations(state, values)
    return np.concatenate([state[n + 1 :], np.linalg.solve(mass, forcing)])


f = sg.trace(rates, state=2 * n + 2)
jacobian = f.jacobian("state")

# The angles are measured from upright, so the links hang at pi.
hanging = np.array([0, *[np.pi] * n, *[0] * (n + 1)])
A = jacobian(0.0, hanging)
frequencies = np.sort(np.linalg.eigvals(A).imag)[-n:] / (2 * np.pi)
print("Natural frequencies in Hz:", frequencies.round(4))

nudge = np.zeros(2 * n + 2)
nudge[1 : n + 1] = 0.05
times = np.linspace(0, 2, 201)
motion = solve_ivp(f, (0, 2), hanging + nudge, "Radau", times, jac=jacobian, rtol=1e-7, atol=1e-9)
angles = motion.y[1 : n + 1].T - np.pi
linear = np.array([expm(A * t) @ nudge for t in times])[:, 1 : n + 1]
print(f"Radau made {motion.nfev} calls, and {motion.njev} of the Jacobian.")
print(f"The linear model stays within {abs(angles - linear).max():.1e} rad of the full one.")

if options.plot:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "time in s", "ylabel": "angle in rad"})
    for k in range(n):
        axes.plot(times, angles[:, k], label=f"link {k + 1}")
    axes.plot(times, linear, "k:", linewidth=1)[0].set_label("linearised")
    axes.legend()
    figure.savefig(options.plot)
