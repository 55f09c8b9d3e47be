"""Each example runs, and what it finds is right by a calculation that does without symgrad."""

import re
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.optimize import approx_fprime, curve_fit
from scipy.special import logsumexp

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs an example as a script, and returns its variables, with its output as `printed`."""

    def run(name, *arguments, plots=False):
        picture = tmp_path / "plot.png"
        plots = plots and find_spec("matplotlib") is not None
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(
            sys, "argv", [name, *map(str, arguments), *[f"--plot={picture}"] * plots]
        )
        variables = runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        assert picture.exists() == plots
        return SimpleNamespace(**variables, printed=capsys.readouterr().out)

    return run


def fitted(printed):
    """The parameters and their standard errors, as fit.py prints them."""
    return np.array(re.findall(r"= (\S+) \+/- (\S+)", printed), dtype=float).T


def test_the_main_example_recovers_the_peak_in_its_own_data(run):
    printed = run("fit.py").printed
    values, errors = fitted(printed)
    assert np.all(abs(values - [3.0, 4.2, 0.6, 1.0, 0.1]) < 4 * errors)
    assert "dy/dlevel = 1\n" in printed
    assert "sympy.lambdify" in printed


def test_the_circuit_is_recovered_from_its_impedance(run):
    found = run("impedance.py")
    assert np.all(abs(found.values - found.TRUTH) < 4 * found.errors)
    assert_allclose(found.fit.jac, approx_fprime(found.fit.x, found.residuals), atol=1e-5)


def peak(x, height, centre, width, level, slope):
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2) + level + slope * (x - centre)


U = np.linspace(0, 10, 201)
NOISE = np.random.default_rng(0).normal(0, 0.05, U.size)
V = peak(U, 3, 4.2, 0.6, 1, 0.1) + NOISE


def as_text(*columns):
    return "".join(",".join(map(str, row)) + "\n" for row in zip(*columns))


@pytest.mark.parametrize(
    ("x_unit", "x_zero", "y_unit", "y_zero"),
    [
        (1, 0, 1e-12, 0),
        (1e-12, 0, 1e12, 0),
        (1e12, 0, 1e-12, 1e-6),
        (1e-3, 2459000.5, 1, 0),
        (1, 1e12, 1, -1e12),
    ],
)
def test_the_main_example_prints_one_fit_in_any_units(
    run, tmp_path, x_unit, x_zero, y_unit, y_zero
):
    (tmp_path / "data.csv").write_text(as_text(U * x_unit + x_zero, V * y_unit + y_zero))
    values, errors = fitted(run("fit.py", tmp_path / "data.csv").printed)
    expected, covariance = curve_fit(peak, U, V, [3, 4.2, 0.6, 1, 0.1])
    units = np.array([y_unit, x_unit, x_unit, y_unit, y_unit / x_unit])
    assert np.all(abs(values - [0, x_zero, 0, y_zero, 0] - expected * units) < 0.05 * errors)
    assert_allclose(errors, np.sqrt(np.diag(covariance)) * units, rtol=0.06)


def test_the_main_example_is_not_led_astray_by_an_outlier_or_by_order(run, tmp_path):
    y, order = V + 8 * (U == 1), np.random.default_rng(0).permutation(U.size)
    (tmp_path / "data.csv").write_text("y,x,note\n" + as_text(y[order], U[order], ["ok"] * U.size))
    values, _ = fitted(run("fit.py", tmp_path / "data.csv").printed)
    assert_allclose(values, curve_fit(peak, U, y, [3, 4.2, 0.6, 1, 0.1])[0], rtol=1e-3)


def test_the_main_example_fits_a_file_as_curve_fit_does(run, tmp_path):
    x, truth = np.linspace(400, 700, 80), [-0.5, 589, 12, 0.9, 1e-4]
    y = np.random.default_rng(0).normal(peak(x, *truth), 0.01)
    np.savetxt(tmp_path / "dip.csv", np.column_stack([x, y]), delimiter=",", header="nm,T")
    values, errors = fitted(run("fit.py", tmp_path / "dip.csv").printed)
    expected, covariance = curve_fit(peak, x, y, truth)
    assert_allclose(values, expected, rtol=1e-4)
    assert_allclose(errors, np.sqrt(np.diag(covariance)), rtol=0.06)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n2,oops\n", "line 3: 'oops' is not a number"),
        ("1,2\n2,3\n", "need more than 2 values of x"),
        ("".join(f"{k},0\n" for k in range(20)), "does not determine"),
        (as_text(U, 2 * U + 1), "no peak stands out"),
        (as_text(U, NOISE), "no peak stands out"),
        (as_text(U, U**2 + NOISE), "does not determine"),
        (as_text(U, 9 * (U == 5) + NOISE), "does not determine"),
        (as_text(U, np.sin(3 * U)), "unexplained"),
        (as_text(U * 1e-200, V), "overflows"),
    ],
    ids=lambda text: text[:20],
)
def test_the_main_example_says_why_it_cannot_fit(run, tmp_path, text, message):
    (tmp_path / "data.csv").write_text(text)
    with pytest.raises(SystemExit, match=message):
        run("fit.py", tmp_path / "data.csv")


def test_per_sample_gradients_match_finite_differences(run):
    e = run("per_sample_gradients.py")
    assert_array_equal(e.per_output, [1, 2, 3, 4])

    def losses(b):
        logits = np.tanh(e.X @ e.params["W"].T + b) @ e.params["V"].T
        return logsumexp(logits, axis=1) - logits[np.arange(500), e.labels]

    assert_allclose(e.gradients["b"], approx_fprime(e.params["b"], losses), atol=1e-5)
    assert_allclose(e.gradients["W"], e.gradients["b"][:, :, None] * e.X[:, None], atol=1e-12)


def test_a_cotangent_weights_the_outputs(run):
    printed = run("cotangents.py").printed
    assert printed.startswith("grad refuses")
    for line in "[1, 1]: [20. 20.]", "[2, 2]: [40. 40.]", "mean: [10. 10.]":
        assert line in printed


def test_the_gradient_through_the_black_box_matches_finite_differences(run):
    e = run("black_box.py")

    def loss(flat):
        x, y, z = np.split(flat, [7, 8])
        return np.sum(e.forward(x, np.exp(y), z) ** 2)

    expected = approx_fprime(np.concatenate(e.args), loss)
    assert_allclose(np.concatenate(e.gradients), expected, rtol=1e-5, atol=1e-5)
    assert e.gap < 1e-4


def test_edge_gradients_match_backpropagation_by_hand(run):
    e = run("edge_gradients.py")
    states = [e.x]
    for W in e.weights:
        states.append(states[-1] + np.tanh(W @ states[-1]))
    skip = states[-1]
    assert_allclose(e.highway, skip)
    for k in reversed(range(e.BLOCKS)):
        branch = e.weights[k].T @ (skip / np.cosh(e.weights[k] @ states[k]) ** 2)
        assert sorted(e.flows[k]) == [f"branch{k}", f"skip{k}"]
        assert_allclose([e.flows[k][f"skip{k}"], e.flows[k][f"branch{k}"]], [skip, branch])
        skip = skip + branch


def test_slices_have_their_own_gradients(run):
    e = run("slice_gradients.py")
    results = [np.asarray(r).tolist() for r in (e.first, e.rest, e.column, e.unused, e.joined)]
    assert results == [1, [2, 3], [6, 0], [0, 0], [2, 4, 0]]


def test_the_ode_fit_recovers_its_parameters(run):
    e = run("ode_fit.py", plots=True)
    rates = lambda t, u: [u[0] * (1.5 - u[1]), u[1] * (u[0] - 3)]
    reference = solve_ivp(rates, (0, 8), [2, 1], t_eval=e.times[1:], rtol=1e-9, atol=1e-9)
    assert_allclose(e.exact, reference.y.T, rtol=1e-3)
    assert_allclose(e.fit.x, e.truth, rtol=0.04)


def test_one_link_on_a_cart_has_the_textbook_frequency(run):
    e = run("pendulum.py", "--links=1")
    assert_allclose(e.frequencies, [np.sqrt(9.81 * (1 + 0.3)) / (2 * np.pi)])


def test_the_linearised_pendulum_follows_the_full_one(run):
    e = run("pendulum.py", plots=True)
    assert e.motion.success and e.motion.njev > 0
    assert_allclose(e.linear, e.angles, atol=2e-3)


def test_bundle_adjustment_reaches_the_noise(run):
    e = run("bundle_adjustment.py", plots=True)
    assert e.fit.jac.nnz <= 2 * 9 * len(e.targets)
    errors = e.project(e.found_cameras, e.found_points, e.views, e.targets) - e.measured
    assert errors.std() < e.NOISE < e.before.std() / 10


def test_the_planned_torque_swings_the_pendulum_up(run):
    e = run("trajectory.py", plots=True)
    assert e.result.success
    assert abs(e.torques).max() <= e.MAX_TORQUE
    angle, speed = e.states.T
    assert_allclose(e.states[[0, -1]], [[0, 0], [np.pi, 0]], atol=1e-7)
    # The motor's work is the energy gained, which is 2 from hanging to upright.
    assert_allclose(np.trapezoid(e.torques * speed, dx=e.dt), 2, rtol=0.02)
    assert_allclose(np.trapezoid(speed, dx=e.dt), angle[-1])


def test_maximum_likelihood_proves_its_derivatives_and_recovers_the_parameters(run):
    e = run("maximum_likelihood.py")
    assert e.printed.count("Proved") == 2 and r"\frac{\partial \ell}{\partial k}" in e.printed
    assert np.all(abs(e.theta - [1.7, 3.0]) < 4 * e.errors)


def test_the_stiff_fit_is_within_its_standard_errors(run):
    e = run("stiff_kinetics.py")
    assert np.all(abs(e.constants - e.truth) < 3 * e.errors) and np.all(e.errors < 0.1 * e.truth)
    step = np.array([1, -2, 1.5]) * 1e-3
    change = (e.residuals(e.fit.x + step) - e.residuals(e.fit.x - step)) / 2
    assert_allclose(e.fit.jac @ step, change, atol=1e-4)


def test_the_doses_last_as_long_as_scipy_finds(run):
    e = run("dosing.py")
    assert_allclose(e.course(e.dose, e.patient), 72, rtol=1e-6)
    hours = [e.course(e.dose, e.patient | {"volume": volume}) for volume in (29.9, 30.1)]
    assert_allclose(e.slopes["volume"], np.diff(hours) / 0.2, rtol=1e-3)


def test_the_conductivity_is_recovered_through_the_sparse_solve(run):
    e = run("diffusion.py")
    assert np.abs(e.found.x - e.truth).max() < 0.01
    assert e.found.fun == pytest.approx(e.misfit(e.found.x))
