"""A quick slice of the random programs. `python -m tests.fuzz` runs any number of them."""

import numpy as np
import pytest

import symgrad as sg
from tests.fuzz import boxes, cases, detours
from tests.fuzz.cases import Case
from tests.fuzz.checking import MismatchError, check
from tests.fuzz.generator import generate
from tests.fuzz.libraries import Symgrad
from tests.fuzz.seeds import first_seed
from tests.fuzz.shrinking import shrunk
from tests.fuzz.tunings import tuning_for

LOOPS = [first_seed("loops") + k for k in (31, 32, 48, 59, 71, 73, 85, 88, 90, 97)]


@pytest.mark.parametrize("seed", [*range(44), *LOOPS])
@pytest.mark.sample(3)
def test_a_random_program_agrees_with_its_oracles(seed):
    extras = ("python",) * (seed % 5 == 0) + tuning_for(seed) + detours.detour_for(seed)
    check(generate(seed), seed=seed, extras=extras)


def test_a_seed_gives_one_program_that_prints_as_itself():
    case = generate(3)
    assert repr(generate(3)) == repr(case) == repr(eval(repr(case)))


def noticed(case, monkeypatch, *fault, extras=()):
    """The oracle that objects to a planted fault, in a case that passes without it."""
    assert check(case, {"n": 9}, extras=extras)
    monkeypatch.setattr(*fault, raising=False)
    with pytest.raises(MismatchError) as caught:
        check(case, {"n": 9}, extras=extras)
    return caught.value.args[0]


@pytest.mark.parametrize("mode", ["value", *cases.FIRST_ORDER, *cases.SECOND_ORDER, *cases.CHAINS])
def test_a_small_error_is_noticed_in_every_mode(mode, monkeypatch):
    case = Case(
        {"x": ("n",) * (mode != "grad grad grad")}, "return (xp.sum(xp.sin(x)),)", mode, ("x",)
    )
    oracle = noticed(case, monkeypatch, Symgrad, "sin", lambda _, x: 1.01 * np.sin(x))
    assert oracle == ("numpy" if mode == "value" else "differences")


def slope_only(a):
    """The same value, with another derivative."""
    return a + (a - sg.stop_gradient(a)) / 100


_name, _sympy = Symgrad.name, Symgrad.sympy


@pytest.mark.parametrize(
    ("text", "fields", "method", "wrong"),
    [
        ("x * xp.stop(x)", {}, "stop", lambda _, a: a),
        ("xp.tied('abs', xp.steps(x))", {}, "tied", lambda _, __, a: np.where(a < 0, -a, a)),
        ("xp.tied('max', xp.steps(x), 0)", {}, "tied", lambda _, __, a, k: a[np.argmax(a)]),
        ("xp.sympy('Sum(a[i]**2, (i, 1, 4))', a=x)", {"wrt": ("[x[2], x[::3]]",)}, "sympy",
         lambda xp, text, a: _sympy(xp, text, a=slope_only(a))),
        ("xp.name(x, 'v1')", {"wrt": ("v1[1:]",)}, "name", lambda *a: slope_only(_name(*a))),
        ("xp.name(x * x, 'v1') + x * x", {"via": ("v1",)}, "name",
         lambda xp, a, label: _name(xp, 2 * a, label) - a),
        ("xp.name(x**3, 'v1')\nv2 = xp.name(xp.sin(x), 'v2')\nv1 = v1 + v2", {"by_edge": True},
         "name", lambda xp, a, label: _name(xp, a, {"v1": "v2", "v2": "v1"}[label])),
    ],
)  # fmt: skip
def test_a_wrong_slope_of_a_right_value_is_noticed(text, fields, method, wrong, monkeypatch):
    case = Case({"x": ("n",)}, f"v1 = {text}\nreturn (v1,)", "vjp", **{"wrt": ("x",)} | fields)
    assert noticed(case, monkeypatch, Symgrad, method, wrong) == "differences"


def test_a_wrong_rule_of_a_black_box_is_noticed(monkeypatch):
    case = Case({"x": ("n",)}, "return xp.box('vjp', x, x)", "jvp", ("x",))
    box = sg.custom("(m),(k)->(m),()", boxes.forward, vjp=lambda a, b, *_: (a, b))
    assert noticed(case, monkeypatch, boxes, "box", lambda _: box) == "differences"


def test_a_detour_that_changes_the_result_is_noticed(monkeypatch):
    case, detour = Case({"x": ("n",)}, "return (x * x,)", "jvp", ("x",)), "pack after deriving"
    backwards = lambda f, **parts: np.concatenate(list(parts.values()))[::-1]
    assert noticed(case, monkeypatch, sg.Function, "ravel", backwards, extras=[detour]) == detour


def test_shrinking_keeps_only_what_fails():
    text = "v1 = x * y\nv2 = xp.tanh(v1)\nv3 = v2 + y\nreturn (v3, v1,)"
    case = Case({"x": ("n",), "y": ()}, text, "vjp", ("x", "y"), single=True)
    small = shrunk(case, lambda option: "tanh" in option.text)
    assert (small.mode, small.single, len(small.inputs)) == ("value", False, 1)
    assert "+" not in small.text and "*" not in small.text
