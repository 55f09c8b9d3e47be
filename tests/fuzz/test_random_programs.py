"""A quick slice of the random programs. `python -m tests.fuzz` runs any number of them."""

import numpy as np
import pytest

import symgrad as sg
from tests.fuzz import boxes, cases, detours, special, spellings
from tests.fuzz.cases import Case
from tests.fuzz.checking import MismatchError, check, check_quickly
from tests.fuzz.generator import generate
from tests.fuzz.libraries import Symgrad
from tests.fuzz.precise import check_formula
from tests.fuzz.seeds import first_seed
from tests.fuzz.shrinking import shrunk
from tests.fuzz.tunings import tuning_for

LOOPS = [first_seed("loops") + k for k in (31, 32, 48, 59, 71, 73, 85, 88, 90, 97)]


@pytest.mark.parametrize("seed", [*range(44), *LOOPS])
@pytest.mark.sample(3)
def test_a_random_program_agrees_with_its_oracles(seed):
    extras = ("python",) * (seed % 5 == 0) + tuning_for(seed) + detours.detour_for(seed)
    check(generate(seed), seed=seed, extras=extras)


@pytest.mark.parametrize("kind", ["short", "complex"])
def test_interpreted_programs_agree_with_their_oracles(kind):
    for seed in range(first_seed(kind), first_seed(kind) + 10):
        assert check_quickly(generate(seed), seed=seed)


def test_random_formulas_agree_with_mpmath():
    for seed in range(first_seed("formulas"), first_seed("formulas") + 25):
        assert check_formula(special.generate(seed), seed=seed)


def test_a_seed_gives_one_program_that_prints_as_itself():
    case = generate(3)
    assert repr(generate(3)) == repr(case) == repr(eval(repr(case)))


def noticed(case, monkeypatch, *fault, extras=(), check=check_quickly):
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
    way = check if mode in ("value", "grad", "sparse hessian") else check_quickly
    oracle = noticed(case, monkeypatch, Symgrad, "sin", lambda _, x: 1.01 * np.sin(x), check=way)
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


@pytest.mark.parametrize("mode", ["grad", "jvp", "hessian", "hvp", "grad grad grad"])
@pytest.mark.parametrize("x", [0.0, 0.7])
def test_a_slope_that_is_wrong_in_its_seventh_digit_is_noticed(mode, x, monkeypatch):
    formula = special.Formula("exp(x) + sin(x) / x", False, ("x",), mode)
    assert check_formula(formula, {"x": x})["given: derivative right"]
    off = lambda a: a + (a - sg.stop_gradient(a)) * 1e-6 if isinstance(a, sg.Array) else a
    monkeypatch.setitem(spellings.IN_NUMPY, "exp", lambda a: np.exp(off(a)))
    with pytest.raises(MismatchError):
        check_formula(formula, {"x": x})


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
