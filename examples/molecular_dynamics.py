"""Lennard-Jones atoms in a periodic box: a Numba loop that calls a derived force kernel.

The neighbour list changes its length at every rebuild, and nothing is compiled again.
"""

import argparse

import numba
import numpy as np

import symgrad as sg

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--side", type=int, default=6, choices=range(6, 21), metavar="6..20")
parser.add_argument("--steps", type=int, default=1000)
options = parser.parse_args()

CUTOFF, SKIN, TIME_STEP = 2.5, 0.4, 0.004


def potential(positions, pairs, box):
    gaps = positions[pairs[:, 0]] - positions[pairs[:, 1]]
    gaps -= box * np.round(gaps / box)
    squares = np.sum(gaps**2, axis=1)

    def lennard_jones(square):
        return 4 * (square**-6 - square**-3)

    return np.sum(
        np.where(squares < CUTOFF**2, lennard_jones(squares) - lennard_jones(CUTOFF**2), 0)
    )


energy = sg.trace(potential, positions=("n", 3), pairs=sg.array("pairs", ("m", 2), int))
energy_and_slope = energy.value_and_grad("positions").kernel


@numba.njit
def neighbours(positions, box):
    n, count = len(positions), 0
    pairs = np.empty((n * (n - 1) // 2, 2), np.int64)
    for i in range(n):
        for j in range(i):
            square = 0.0
            for axis in range(3):
                gap = positions[i, axis] - positions[j, axis]
                square += (gap - box * np.rint(gap / box)) ** 2
            if square < (CUTOFF + SKIN) ** 2:
                pairs[count, 0], pairs[count, 1] = i, j
                count += 1
    return pairs[:count]


@numba.njit
def simulate(positions, velocities, box, steps):
    """Velocity Verlet, in place. Returns the total energy and the number of pairs at each step."""
    totals, lengths = np.empty(steps), np.empty(steps, np.int64)
    pairs, moved = neighbours(positions, box), 0.0
    _, slope = energy_and_slope(positions, pairs, box)
    for step in range(steps):
        velocities -= TIME_STEP / 2 * slope
        positions += TIME_STEP * velocities
        # No pair can have come within the cutoff until some atom has crossed half the skin.
        moved += TIME_STEP * np.sqrt(3 * np.max(velocities * velocities))
        if moved > SKIN / 2:
            pairs, moved = neighbours(positions, box), 0.0
        stored, slope = energy_and_slope(positions, pairs, box)
        velocities -= TIME_STEP / 2 * slope
        totals[step], lengths[step] = stored + np.sum(velocities * velocities) / 2, len(pairs)
    return totals, lengths


box = 1.1 * options.side
positions = 1.1 * np.indices([options.side] * 3).reshape(3, -1).T.copy()
velocities = np.random.default_rng(0).normal(size=positions.shape)
velocities -= velocities.mean(axis=0)
totals, lengths = simulate(positions, velocities, box, max(options.steps, 1))

print(f"{len(positions)} atoms, {len(totals)} steps.")
print(f"The neighbour list had {len(set(lengths))} lengths, from {min(lengths)} to {max(lengths)}.")
print(f"The kernel was compiled {len(energy_and_slope.signatures)} time.")
print(f"The total energy stayed within {np.ptp(totals) / len(positions):.1e} per atom.")
