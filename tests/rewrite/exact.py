"""Derivatives by mpmath, a hair to one side of a point, which gives limits and one-sided ones."""

import itertools

import mpmath as mp
import numpy as np
import sympy as sp

import symgrad as sg


def beside(function, point, orders, side=1):
    """At a point with a 0 in it, a result that is as small as the hair is 0."""
    with mp.workdps(40 * (sum(orders) + 3)):
        units = [abs(mp.mpf(x)) or 1 for x in point]
        hairs = [side * mp.mpf(10) ** -35 * (1 + mp.sqrt(k) / 3) for k in range(len(point))]

        def near(*moves):
            return function(*[x + unit * move for x, unit, move in zip(point, units, moves)])

        value = mp.diff(near, hairs, orders, h=mp.mpf(10) ** -50, addprec=0)
        value = mp.re(value / mp.fprod(unit**n for unit, n in zip(units, orders)))
        return 0.0 if 0 in point and abs(value) < 1e-25 else float(value)


def assert_right(
    formula,
    symbols,
    points,
    order=2,
    rtol=1e-10,
    *,
    atol=0,
    sides=(1,),
    wrt=None,
    dtype=float,
    exact=None,
):
    """The value and the derivatives. With two sides, against the mean of the one-sided ones."""
    wrt, exact = list(wrt or symbols), exact or sp.lambdify(symbols, formula, "mpmath")
    f = sg.function(symbols, formula)
    for n, function in enumerate([f, f.grad(wrt), f.hessian(wrt)][: order + 1]):
        given = np.array(points, dtype)
        for point, result in zip(given.tolist(), function(*given.T)):
            for at in itertools.combinations_with_replacement(range(len(wrt)), n):
                orders = tuple(sum(wrt[k] == s for k in at) for s in symbols)
                expected = np.mean([beside(exact, point, orders, side) for side in sides])
                got, slack = result[at], rtol * abs(expected) + atol + 1e-14 * (expected == 0)
                assert abs(got - expected) <= slack, (point, orders, got, expected)
