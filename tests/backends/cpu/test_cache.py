import gc
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import sympy as sp
from numpy.testing import assert_allclose
from sympy.utilities.lambdify import implemented_function

import symgrad as sg
from symgrad import graph as g
from symgrad.backends.cpu import cache, identity, loading
from symgrad.backends.cpu.identity import Identity
from symgrad.functions.external import SciPy

posix = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX permissions")
x = sp.Symbol("x")


def forget():
    """As in a new process."""
    for store in loading._kernels, loading._loaded, loading._recent_kernels, loading._recent_code:
        store.clear()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMGRAD_CACHE_DIR", str(tmp_path / "cache"))
    # So that editing the package while the tests run fails none of them.
    monkeypatch.setattr(cache, "_sources", lambda: cache._IMPORTED)
    cache._build.cache_clear()
    forget()
    return tmp_path / "cache"


@pytest.fixture
def compilations(caplog):
    caplog.set_level(logging.DEBUG, "symgrad")
    return lambda: caplog.text.count("generating machine code")


def cube():
    forget()
    return sg.function([x], x**3)(2.0)


def test_every_kind_of_link_comes_back_from_the_disk(folder, compilations):
    A, b = np.random.default_rng(0).normal(size=(30, 30)), np.linspace(1, 2, 30)

    def results(factor):
        forget()
        box = sg.custom("(n)->(n)", lambda v: factor * v)
        own = implemented_function("own", lambda v: v + factor)
        point = sg.function([x], (own(x), sp.zeta(x + 1, 2)))
        code = lambda A, b: (np.linalg.solve(A @ A, box(b)), scipy.special.j0(b), *point(b))
        return sg.trace(code, A=("n", "n"), b="n")(A, b)

    for factor in 2, 3:
        expected = np.linalg.solve(A @ A, factor * b), scipy.special.j0(b), b + factor
        assert_allclose(results(factor), [*expected, scipy.special.zeta(b + 1, 2)], rtol=1e-8)
        assert compilations() == 1


def test_programs_that_differ_only_in_tables_share_code_in_memory(folder, compilations):
    for table in [1.0, 2.0], [3.0, 5.0]:
        f = sg.trace(lambda v, at: v * sg.asarray(table)[at], at=sg.array("at", "n", int))  # noqa: B023
        assert f(2.0, [1, 0]).tolist() == [2 * table[1], 2 * table[0]]
        shutil.rmtree(folder, ignore_errors=True)
        del f
        loading._recent_kernels.clear()
        gc.collect()
    assert compilations() == 1


def test_boxes_of_one_name_keep_their_places(folder):
    double, square = sg.custom("()->()", lambda v: 2 * v), sg.custom("()->()", lambda v: v * v)
    for f, h in (double, square), (square, double), (square, square):
        forget()
        assert sg.trace(lambda v: f(h(v)))(3.0) == f(h(3.0))  # noqa: B023


def test_a_changed_fdiff_or_rewrite_meets_no_stale_kernel(folder):
    def results(slope, power):
        class Inner(sp.Function):
            def fdiff(self, k):
                return slope * self.args[0]

            def _eval_rewrite_as_Pow(self, v, **hints):
                return v**power

        class Outer(sp.Function):
            def fdiff(self, k):
                return sp.S.One

            def _eval_rewrite_as_Add(self, v, **hints):
                return Inner(v) + 1

        forget()
        return sg.function([x], Inner(x)).grad()(2.0), sg.function([x], Outer(x))(2.0)

    assert [results(5, 2), results(7, 2), results(7, 3)] == [(10, 5), (14, 5), (14, 9)]


def test_the_key_tells_apart_all_that_changes_the_code():
    a, b, flag = g.variable(0), g.variable(1), g.variable(0) > 0
    check = g.Check(flag, g.Diagnostic("shape", "no"))
    box = lambda signature: sg.custom(signature, abs)._definition.program
    first_result = lambda p: g.Program(p.inputs, p.outputs[:1], p.checks)
    programs = [
        g.Program((a,), (a, flag)),
        g.Program((a,), (a,), (check,)),
        g.Program((a, b), (a, flag)),
        g.Program((a,), (a * g.real(sp.Rational(1, 3)),)),
        g.Program((a,), (a * g.real(1 / 3),)),
        first_result(box("()->(),(2)")),
        first_result(box("()->(),(3)")),
    ]
    options = (1, False), (1, True), (0, False)
    keys = [Identity(program, *option).key for program in programs for option in options]
    assert None not in keys and len(set(keys)) == len(keys)


def test_code_with_a_link_that_has_no_name_is_not_stored(folder, monkeypatch):
    monkeypatch.delitem(identity._TAGS, SciPy)
    assert_allclose(sg.trace(lambda v: scipy.special.j0(v))(1.0), scipy.special.j0(1.0))
    assert list(folder.iterdir()) == []


DAMAGE = {
    "empty": lambda data, other: b"",
    "truncated": lambda data, other: data[: len(data) // 2],
    "one bit": lambda data, other: data[:-300] + bytes([data[-300] ^ 1]) + data[-299:],
    "another kernel": lambda data, other: other,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt(damage, folder, compilations):
    sg.function([x], x + 1)(2.0)
    [other] = folder.iterdir()
    cube()
    [entry] = set(folder.iterdir()) - {other}
    entry.write_bytes(DAMAGE[damage](entry.read_bytes(), other.read_bytes()))
    assert (cube(), cube(), compilations()) == (8, 8, 3)


@posix
def test_the_cache_is_private_and_what_others_can_write_is_not_run(folder, compilations, caplog):
    cube()
    [entry] = folder.iterdir()
    assert (folder.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)
    entry.chmod(0o660)
    assert (cube(), cube(), compilations()) == (8, 8, 2)
    folder.chmod(0o707)
    assert (cube(), cube(), compilations()) == (8, 8, 4)
    assert caplog.text.count("others can write") == 1


@posix
def test_another_users_folder_is_not_used(folder, monkeypatch):
    cache.store("key", b"contents")
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert cache.load("key") is None


@posix
@pytest.mark.parametrize("make", ["mkfifo", "mkdir"])
def test_an_entry_that_is_no_file_costs_only_the_cache(make, folder):
    cube()
    [entry] = folder.iterdir()
    entry.unlink()
    getattr(os, make)(entry)
    assert cube() == 8
    assert list(folder.iterdir()) == [entry]


def test_a_folder_that_cannot_be_made_costs_only_the_cache(folder):
    folder.write_text("a file")
    assert (cube(), folder.read_text()) == (8, "a file")


@posix
def test_a_full_disk_leaves_nothing_behind(folder):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        cache.store("key", bytes(1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(("bound", "most"), [("MOST_BYTES", 10_000), ("MOST_ENTRIES", 10)])
def test_the_entries_used_longest_ago_make_room(bound, most, folder, monkeypatch):
    monkeypatch.setattr(cache, bound, most)
    folder.mkdir(0o700)
    notes, abandoned = folder / "notes.kernel", folder / f"{'0' * 64}.kernel.{'0' * 16}.tmp"
    for path in notes, abandoned:
        path.touch()
        os.utime(path, (0, 0))
    for k in range(1, 30):
        cache.store(str(k), bytes(968))
        os.utime(cache._path(str(k)), (k, k))
        assert cache.load("1")
    assert [k for k in range(30) if cache.load(str(k))] == [1, *range(22, 30)]
    assert notes.exists() and not abandoned.exists()


SCRIPT = """
import numpy as np, symgrad as sg
from symgrad.native import jit
compiled, original = [], jit.compile_object
jit.compile_object = lambda text: compiled.append(text) or original(text)
{}
f = sg.trace(lambda v: np.sum(np.sin(v) * np.diff(v, prepend=0)), v="n").grad()
print(round(f(np.ones(10**6))[0], 6), len(compiled))
"""


def test_processes_share_entries_until_the_source_or_the_processor_changes(folder, tmp_path):
    package = Path(shutil.copytree(Path(sg.__file__).parent, tmp_path / "symgrad"))

    def run(count=1, before="", **environment):
        command = [sys.executable, "-c", SCRIPT.format(before)]
        options = {"cwd": tmp_path, "env": os.environ | environment, "stdout": subprocess.PIPE}
        processes = [subprocess.Popen(command, **options) for _ in range(count)]
        values, compiled = zip(*[process.communicate()[0].split() for process in processes])
        assert set(map(float, values)) == {round(np.cos(1), 6)}
        return max(map(int, compiled))

    assert (run(count=3), run()) == (2, 0)
    entries = set(folder.iterdir())
    assert len(entries) == 2
    # This process runs the old source, and must not pass off its code as the new one's.
    edit = f"with open({str(package / 'lower' / 'tiles.py')!r}, 'a') as file: file.write('#')"
    assert run(before=edit) == 2 and set(folder.iterdir()) == entries
    assert (run(), run(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="-fma")) == (2, 2)
