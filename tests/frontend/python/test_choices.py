"""A mode kept as text or an Enum, or a value that may be None, is compiled once like a bool."""

import enum
import math

import numpy as np
import pytest

import symgrad as sg
from tests.frontend.python.checks import assert_one_reading, assert_right

pytestmark = pytest.mark.usefixtures("without_compiling")
GAINS = {"on": 1.0, "off": 0.1}


class Mode(enum.Enum):
    IDLE, HEAT, COOL = range(3)


class Plant:
    def __init__(self):
        self.mode, self.x = Mode.IDLE, 0.0

    def step(self, p):
        match self.mode:
            case Mode.IDLE:
                self.mode = Mode.HEAT
            case Mode.HEAT if self.x > p[1]:
                self.mode = Mode.COOL
            case Mode.HEAT | Mode.COOL:
                self.x += 0.1 * p[0] * (1 if self.mode is Mode.HEAT else -self.mode.value)


def text(p):
    mode, x, cost = "off", 0.0, 0.0
    for _ in range(14):
        if x < 0.213:
            mode = "on"
        elif x > p[1]:
            mode = "off"
        x += 0.3 * (p[0] * (mode == "on") - x) + 0.01 * GAINS[mode] * (mode in ("on", "auto"))
        cost += x * x * len(mode)
    return cost


def members(p):
    plant = Plant()
    for _ in range(14):
        plant.step(p)
    return plant.x if plant.mode else 0.0


def refracted(s):
    if abs(s) > 1:
        return None
    return np.arcsin(s), s


def ray(p):
    total = 0
    for y in np.linspace(0, 2.1, 14):
        found = refracted(p[0] * y)
        if found is None:
            continue
        angle, sine = found
        total += angle * sine
    return total


def first_hit(p):
    hit = None
    for k in range(14):
        if 0.1 * k * p[0] > p[1]:
            hit = k * p[0]
            break
    return (hit or p[1]) + (math.sin(hit) if hit is not None and hit > 0 else 0)


def function_and_array(p):
    small, large = np.zeros(2), np.zeros(3)
    chosen = small if p[0] > 0.713 else large
    chosen[0] = (np.sin if p[1] > 0.413 else np.cos)(p[0])
    return small.sum() - large.sum() + chosen.size


def never_read(p):
    total = 0.0
    for k in range(14):
        if p[0] * k > 3.013:
            pair = [p[1], k]
            total += pair[0]
    return total


@pytest.mark.parametrize("f", [text, members, ray, first_hit, never_read])
def test_one_reading_serves_every_way(f):
    assert_one_reading(f)


def unguarded(p):
    try:
        return p[1] * refracted(1.5 * p[0])[0]
    except TypeError:
        return p[0] ** 2


@pytest.mark.parametrize("f", [function_and_array, unguarded])
def test_any_other_use_is_right(f):
    assert_right(f)


def test_an_object_outside_gets_this_calls_option():
    plant = Plant()

    def f(x):
        plant.mode = Mode.HEAT if x > 0 else "off"
        return x * x

    slope = sg.grad(f)
    assert [(slope(x), plant.mode) for x in (1.0, -1.0)] == [(2, Mode.HEAT), (-2, "off")]


@pytest.mark.parametrize("pair", [(Mode.HEAT, Mode.COOL), (Plant(), Plant())])
def test_which_object_an_argument_is_is_not_frozen(pair):
    this, other = pair
    slope = sg.grad(lambda x, mode: 2 * x if mode is this else x)
    assert [slope(1.0, mode) for mode in (other, this, other)] == [1, 2, 1]
