"""Every operation of the table, against NumPy and against finite differences of NumPy."""

import contextlib
import warnings

import numpy as np
import pytest

import symgrad as sg
from symgrad import graph as g
from symgrad.backends.interpreter import evaluate, run
from symgrad.derive.forward import pushforward
from symgrad.derive.reverse import pullback
from symgrad.frontend.array import as_node
from symgrad.rewrite.requirements import discharge
from tests.operations import OPERATIONS, SIZES

every_operation = pytest.mark.parametrize("operation", OPERATIONS, ids=lambda op: op.name)
both_kinds_of_size = pytest.mark.parametrize("is_fixed", [True, False], ids=["fixed", "named"])

OTHER_SIZES = [
    dict(zip("nmke", sizes))
    for sizes in [
        (0, 0, 0, 0),
        (1, 1, 1, 1),
        (2, 3, 1, 0),
        (3, 0, 2, 2),
        (0, 2, 3, 0),
        (19, 5, 2, 3),
    ]
]
STEP = 1e-6


def program_of(operation, sizes):
    inputs = operation.inputs(sizes)
    outputs, checks = discharge([as_node(operation.code(*inputs))])
    return g.Program(tuple(a._node for a in inputs), tuple(outputs), tuple(checks))


def with_scalars(operation, arguments, sizes):
    """An integer scalar input is also the size of its name."""
    return sizes | {"p": dict(zip(operation.parameters, arguments)).get("p")}


def numpy_result(operation, arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.asarray(operation.reference(*arguments))


def moved(arguments, directions, step):
    return [a if d is None else a + step * d for a, d in zip(arguments, directions)]


def directions_for(operation, arguments, rng):
    return [
        rng.normal(size=np.shape(a)) if name in operation.reals else None
        for name, a in zip(operation.parameters, arguments)
    ]


def slope(function, arguments, directions):
    ahead, behind = (function(moved(arguments, directions, h)) for h in (STEP, -STEP))
    return (ahead - behind) / (2 * STEP)


def dot(left, right):
    return sum(np.vdot(a, b) for a, b in zip(left, [b for b in right if b is not None]))


@every_operation
@both_kinds_of_size
def test_the_value_is_numpys_at_every_size(operation, is_fixed):
    named = None if is_fixed else program_of(operation, None)
    for sizes in [SIZES, *OTHER_SIZES]:
        arguments = operation.arguments(sizes)

        def ours(sizes=sizes, arguments=arguments):
            program = named or program_of(operation, sizes)
            return run(program, arguments, with_scalars(operation, arguments, sizes))[0]

        try:
            expected = numpy_result(operation, arguments)
        except (ValueError, IndexError, ZeroDivisionError):
            assert sizes is not SIZES
            # NumPy refuses some empty arrays for which there is an answer.
            with contextlib.suppress(sg.ShapeError):
                assert ours().size == 0 or 0 in sizes.values(), sizes
            continue
        if expected.size == 0:
            try:
                ours()
            except IndexError:
                # NumPy overlooks an index out of range if nothing is read.
                continue
        np.testing.assert_allclose(ours(), expected, 1e-11, 1e-13, err_msg=str(sizes), strict=True)


@every_operation
@both_kinds_of_size
@pytest.mark.sample(3)
def test_both_modes_agree_with_finite_differences_to_second_order(operation, is_fixed):
    program = program_of(operation, SIZES if is_fixed else None)
    [output], arguments = program.outputs, operation.arguments()
    rng = np.random.default_rng(0)
    directions = directions_for(operation, arguments, rng)
    wrt = [node for node in program.inputs if node.dtype == g.REAL]
    tangents = [g.placeholder(g.REAL, node.shape) for node in wrt]
    cotangent = g.placeholder(g.REAL, output.shape)
    weights = rng.normal(size=numpy_result(operation, arguments).shape)
    given = {cotangent: weights} | dict(zip(tangents, [d for d in directions if d is not None]))

    def values(roots, at=arguments):
        inputs = given | dict(zip(program.inputs, at))
        return evaluate(roots, inputs, with_scalars(operation, at, SIZES))

    [pushed] = values(pushforward([output], wrt, tangents))
    expected = slope(lambda at: numpy_result(operation, at), arguments, directions)
    np.testing.assert_allclose(pushed, expected, 1e-6, 1e-6)
    pulled = values(pullback([output], [cotangent], wrt))
    assert dot(pulled, directions) == pytest.approx(np.vdot(weights, pushed), 1e-10, 1e-10)

    # Under a sine, a linear operation has a second derivative too.
    gradient = pullback([np.sin(sg.asarray(output))._node], [cotangent], wrt)
    forward = values(pushforward(gradient, wrt, tangents))
    reverse = values(pullback(gradient, tangents, wrt))
    joined = lambda parts: np.concatenate([np.ravel(part) for part in parts])
    expected = slope(lambda at: joined(values(gradient, at)), arguments, directions)
    scale = 1 + np.max(np.abs(expected))
    np.testing.assert_allclose(joined(forward), expected, 1e-5, 1e-6 * scale)
    np.testing.assert_allclose(joined(reverse), joined(forward), 1e-9, 1e-11 * scale)


@every_operation
@pytest.mark.sample(3)
def test_the_kernel_gives_the_value_and_the_vjp_at_every_size(operation):
    kernel = operation.function().vjp(tuple(operation.reals), value=True)
    rng = np.random.default_rng(0)
    for sizes in [SIZES, *OTHER_SIZES, {"n": 38, "m": 18, "k": 17, "e": 35}]:
        arguments = operation.arguments(sizes)
        try:
            expected = numpy_result(operation, arguments)
        except (ValueError, IndexError, ZeroDivisionError):
            assert sizes is not SIZES
            continue
        if expected.size == 0:
            continue
        weights = rng.normal(size=expected.shape)
        value, pulled = kernel(*arguments, weights)
        np.testing.assert_allclose(value, expected, 1e-10, 1e-12, err_msg=str(sizes), strict=True)
        if np.isfinite(expected).all():
            directions = directions_for(operation, arguments, rng)
            pushed = weights * slope(lambda at: numpy_result(operation, at), arguments, directions)
            error = abs(dot(pulled, directions) - pushed.sum())
            assert error <= 1e-6 * (1 + np.abs(pushed).sum()), sizes
