"""A number that comes back from text has no derivative, and must not reach the result."""

import ast
import decimal
import io
import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg

pytestmark = pytest.mark.usefixtures("without_compiling")
POINT = np.array([0.25, 1.0])


def through_buffer(x, _):
    print(x, file=(buffer := io.StringIO()))
    return float(buffer.getvalue())


def through_file(load):
    def parse(x, path):
        with open(path, "w") as file:
            file.write(f"{x}\n")
        return load(path)

    return parse


def lines(path):
    with open(path) as file:
        return sum(float(line) for line in file)


def assigned(x, _):
    own = np.zeros(2)
    own[:] = f"{x} 2".split()
    return own[0]


def raised(x, _):
    try:
        raise StopIteration(x)
    except StopIteration as stop:
        return stop.value + stop.args[0]


@pytest.mark.parametrize(
    "parse",
    [
        lambda x, _: float(f"{x}"),
        lambda x, _: float(f"{4 * x:g}"),
        lambda x, _: np.float64(("x=%.17g" % x).split("=")[1]),  # noqa: UP031
        lambda x, _: np.array(f"{x},{x}".split(","), float)[0],
        lambda x, _: float(re.search(r"[\d.]+", f"x is {x}")[0]),
        lambda x, _: float(decimal.Decimal(str(x))),
        lambda x, _: json.loads(f'{{"x": {x}}}')["x"],
        lambda x, _: ast.literal_eval(str(x)),
        eval("lambda x, _: float(f'x={x}'[2:])"),
        through_buffer,
        through_file(np.loadtxt),
        through_file(lines),
        assigned,
        raised,
    ],
)
def test_a_parsed_number_is_refused(parse, tmp_path):
    path = str(tmp_path / "numbers")
    with pytest.raises(sg.DerivativeError, match="comes back from text"):
        sg.grad(lambda p: parse(p[0], path) * p[1])(POINT)


def test_text_that_does_not_reach_the_result_is_free(capsys):
    history = []

    def f(p):
        print(f"at {p[0]} and {p[1]}")
        history.append(float(f"{p[0]:.1f}"))
        return float("1.0") * float(str(sg.stop_gradient(p[0]))) * p[1] ** 2

    assert_allclose(sg.grad(f)(POINT), [0, 0.5])
    assert (history, capsys.readouterr().out) == ([0.2], "at 0.25 and 1.0\n")
