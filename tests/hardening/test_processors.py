"""Nothing needs this machine's instructions."""

import llvmlite.binding as llvm
import pytest

from symgrad.backends.cpu.llvm import pool
from symgrad.backends.cpu.llvm.recycler import write_recycler
from symgrad.backends.cpu.llvm.watch import write_poll
from symgrad.native import jit
from symgrad.native.writer import Module
from tests.hardening.process import run
from tests.lower.test_speed_guards import fit, lennard_jones, llvm_of


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin"])
def test_kernels_and_the_pool_compile_for_arm(triple, monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine()
    except RuntimeError:
        pytest.skip("this llvmlite cannot target ARM")
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setattr(jit, "processor", lambda: jit.Processor(triple, "generic", ""))
    assert "FPCR" in machine.emit_assembly(llvm.parse_assembly(llvm_of(fit)))
    pool.write_pool(module := Module())
    write_recycler(module)
    write_poll(module)
    for text in (str(module), llvm_of(fit), llvm_of(lennard_jones, single=True)):
        assert "llvm.x86" not in text
        assert "ret" in machine.emit_assembly(llvm.parse_assembly(text))


def test_a_processor_without_extensions_gives_the_same_numbers():
    script = """
        f = sg.trace(lambda u: np.sum(np.exp(u) * np.sin(u) + np.floor(u)), u="n").value_and_grad()
        u = np.linspace(-5, 5, 100_003)
        value, slope = f(u)
        assert np.isclose(value, np.sum(np.exp(u) * np.sin(u) + np.floor(u)), rtol=1e-13)
        assert np.allclose(slope, np.exp(u) * (np.sin(u) + np.cos(u)), rtol=1e-13, atol=1e-13)
    """
    run(script, NUMBA_CPU_NAME="generic")
