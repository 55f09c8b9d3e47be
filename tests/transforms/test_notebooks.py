"""Functions from the cells of a real kernel, there and in other processes."""

import ast
import os
import sys
import textwrap
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

pytest.importorskip("ipykernel")
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:jupyter")


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Runs a cell, and gives the value of an expression after it."""
    folder = tmp_path_factory.mktemp("kernel")
    manager = KernelManager(connection_file=str(folder / "connection.json"))
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager._kernel_spec = KernelSpec(argv=command)  # Whatever kernels the user has installed.
    manager.start_kernel(cwd=ROOT, env=os.environ | {"IPYTHONDIR": str(folder)})
    client = manager.client()

    def run(text, expression="None"):
        asked = {"value": expression}
        reply = client.execute(
            textwrap.dedent(text), user_expressions=asked, reply=True, timeout=600
        )["content"]
        found = reply["user_expressions"]["value"] if reply["status"] == "ok" else reply
        assert found["status"] == "ok", "\n".join(found["traceback"])
        return ast.literal_eval(found["data"]["text/plain"])

    try:
        client.start_channels()
        client.wait_for_ready(600)
        run("import symgrad as sg")
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_cells_are_read_and_so_are_their_later_versions(cell):
    first = """
    import numpy as np
    %precision 17
    def term(v):
        return np.square(v)
    def total(x):
        s = 0.0
        for k in range(1000):
            s += term(x)
        return s
    slope = sg.grad(total)
    await __import__("asyncio").sleep(0)
    """
    asked = "slope(3.0), slope.explain(3.0)"
    for text, expected in [
        (first, 6000),
        ("def term(v):\n    return v if v < 0 else np.power(v, 3)", 27000),
        ("%%time\ndef term(v):\n    return np.square(v)", 6000),
    ]:
        found, verdict = cell(text, asked)
        assert_allclose(found, expected)
        assert verdict.startswith("total is compiled.") and "compiled as a loop" in verdict


def test_a_notebook_is_told_of_a_slow_path(cell):
    text = """
    from unittest import mock
    import sys
    with mock.patch.object(sys.stderr, "write") as write:
        sg.grad(lambda x: print(x) or x * x)(1.0)
    """
    assert "takes a slow path" in cell(text, "str(write.mock_calls)")


def test_a_gradient_takes_the_source_of_its_cells_to_a_worker(cell):
    pytest.importorskip("joblib")
    cell("""
    password = "not for the workers"
    class Model:
        @staticmethod
        def step(v, k):
            return v if v < 0 else k * v * v
    def scaled(k):
        return lambda v: Model.step(v, k)
    """)
    found = cell(
        """
        import joblib, pickle
        from joblib.externals.loky.backend.reduction import dumps
        @sg.grad
        def slope(x):
            return sum(scaled(2.0)(x) for _ in range(1000))
        slopes = slope, sg.grad(scaled(2000.0)), sg.jit(lambda x: slope(x))
        work = lambda slopes: [(own(3.0), own.explain(3.0)) for own in slopes]
        [found] = joblib.Parallel(2)([joblib.delayed(work)(slopes)])
        assert pickle.loads(pickle.dumps(slope))(3.0) == slope(3.0)
        assert password.encode() not in bytes(dumps(slopes))
        """,
        "found",
    )
    assert_allclose([value for value, _ in found], 12000)
    assert not any("slow" in text or "cannot" in text for _, text in found), found
