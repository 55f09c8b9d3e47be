"""Chooses a dose that is repeated whenever the drug's level falls to a trough.

The time of each dose is an event, which moves with the dose and with the patient's parameters.
"""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import newton

import symgrad as sg

TROUGH, DOSES = 2.0, 6
patient = {"absorption": 1.2, "volume": 30.0, "most_cleared": 25.0, "half_saturated": 6.0}


def course(dose, patient):
    """The hours for which the doses keep the level above the trough."""

    def rates(t, amounts):
        gut, blood = amounts
        level, absorbed = blood / patient["volume"], patient["absorption"] * gut
        cleared = patient["most_cleared"] * level / (patient["half_saturated"] + level)
        return [-absorbed, absorbed - cleared]

    def is_due(t, amounts):
        return amounts[1] / patient["volume"] - TROUGH

    is_due.terminal, is_due.direction = True, -1
    now, amounts = 0.0, np.zeros(2)
    for _ in range(DOSES):
        start = amounts + dose * np.array([1, 0])
        sol = solve_ivp(rates, (now, now + 100), start, events=is_due, rtol=1e-8, atol=1e-8)
        now, amounts = sol.t[-1], sol.y[:, -1]
    return now


both = sg.value_and_grad(course, argnums=("dose", "patient"))
dose = newton(lambda d: both(d, patient)[0] - 72, 150.0, lambda d: both(d, patient)[1][0])
hours, (_, slopes) = both(dose, patient)

print(f"{DOSES} doses of {dose:.1f} mg last for {hours:.1f} hours")
for name, value in patient.items():
    print(f"1% more {name}: {60 * slopes[name] * value / 100:+.1f} minutes")
