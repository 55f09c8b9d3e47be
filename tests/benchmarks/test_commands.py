"""The benchmark commands run, and report no ratio for results that differ."""

import json

import numpy as np
import pytest
import scipy.sparse

from benchmarks import report, targets
from benchmarks.__main__ import main
from benchmarks.measure import agree, fingerprint, measure


def figures(time, result=(1.0, 2.0)):
    return {"time": time, "first_call": time, "memory": 1, "fingerprint": fingerprint(result)}


def test_a_fingerprint_tells_results_apart():
    A = np.random.default_rng(0).normal(size=(30, 30))
    nudged = A.copy()
    nudged[7, 3] += 1e-5
    assert agree(fingerprint(A), fingerprint(A * (1 + 1e-13)))
    assert agree(fingerprint(A), fingerprint(scipy.sparse.csr_array(A)))
    for other in nudged, A.T, A.ravel(), A * np.nan, (A, A):
        assert not agree(fingerprint(A), fingerprint(other))


def test_ratios_are_against_the_fastest_peer_that_agrees():
    results = {
        "ode": {"symgrad": figures(1), "jax": figures(2), "torch": figures(50)},
        "gmm": {"symgrad": figures(1), "jax": figures(9), "torch": figures(8)},
        "mlp": {"symgrad": figures(1), "jax": figures(100, (1.0, 2.1))},
        "bratu": {"symgrad": figures(1), "casadi": {"skipped": "it is not installed"}},
    }
    assert report.ratios(results) == {"ode": 2, "gmm": 8}
    assert report.faults(results) == ["mlp: jax DISAGREES with symgrad."]
    text = report.markdown(results, "")
    assert "Geometric mean of 2 main ratios: **4×**" in text
    assert "bratu: no casadi, as it is not installed." in text


def test_the_chart_names_each_workload(tmp_path):
    pytest.importorskip("matplotlib")
    report.draw_chart({"ode": {"symgrad": figures(1), "jax": figures(2)}}, tmp_path / "chart.svg")
    assert "2× jax" in (tmp_path / "chart.svg").read_text(encoding="utf-8")


def test_the_main_command_reuses_saved_peers(tmp_path, capsys):
    saved, peer = tmp_path / "saved.json", measure("lambdify", "pendulum", 2, 0.001)
    saved.write_text(json.dumps({"results": {"pendulum": {"lambdify": peer}}}))
    options = ["--tiny", "--tools=symgrad,lambdify", f"--reuse={saved}", f"--save={saved}"]
    assert main(["pendulum", *options]) == 0
    assert "Ratios below their own target" in capsys.readouterr().out
    row = json.loads(saved.read_text())["results"]["pendulum"]
    assert row["lambdify"] == peer
    assert row["symgrad"]["time"] > 0


def test_the_targets_command_measures_compile_time(capsys):
    assert targets.main(["compile", "--tiny"]) == 0
    assert "straight-line operations" in capsys.readouterr().out
