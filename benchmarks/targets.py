"""Measures what is not a race against peers: overhead, memory, compile time, and the gap to C."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from benchmarks import sizes
from benchmarks.measure import BY_NAME, agree
from benchmarks.process import isolated
from benchmarks.report import duration, machine, significant, table
from benchmarks.workloads import WORKLOADS

Rows = Iterator[tuple[str, str, str, bool | None]]  # figure, measured, target, whether it is met


class MeasurementError(Exception):
    """A measurement crashed, ran out of time or gave a wrong result."""


@dataclass
class Targets:
    tiny: bool
    seconds: float
    cap: float

    def _run(self, target: str, *args: object, **environment: str) -> dict:
        figures = isolated(target, *args, cap=self.cap, **environment)
        if problem := figures.get("failed") or figures.get("skipped"):
            raise MeasurementError(problem)
        return figures

    def _size(self, name: str) -> int:
        return BY_NAME[name].tiny if self.tiny else BY_NAME[name].size

    def c(self) -> Rows:
        for name in "fit-large", "lennard-jones":
            args = name, self._size(name), self.seconds
            ours = self._run("measure.measure", "symgrad", *args, SYMGRAD_NUM_THREADS="1")
            c = self._run("measure.measure", "c", *args)
            if not agree(ours["fingerprint"], c["fingerprint"]):
                raise MeasurementError(f"the results of {name} differ")
            text, ratio = _quotient(ours["time"], c["time"])
            yield f"{name} over hand-written C, one thread", text, "at most 1.2×", ratio <= 1.2

    def overhead(self) -> Rows:
        t = self._run("probes.call_overhead", self.seconds)
        text = f"{duration(t['ours'])} for {duration(t['njit'])}"
        met = t["ours"] - t["njit"] <= 1e-6
        yield "a small call, beside bare `@njit`", text, "at most 1 µs more", met

    def gradient(self) -> Rows:
        for name in (w.name for w in WORKLOADS if w.derivative == "gradient"):
            t = self._run("probes.gradient_cost", name, self._size(name), self.seconds)
            text, ratio = _quotient(t["both"], t["value"])
            yield f"{name}: value and gradient over value", text, "at most 3×", ratio <= 3

    def memory(self) -> Rows:
        for figure, probe, size, limit in (
            ("lennard-jones at {:,} atoms", "probes.pair_memory", 20_000, 100),
            ("sparse Rosenbrock Hessian at {:,}", "probes.hessian_memory", 10**6, 1000),
        ):
            size = 30 if self.tiny else size
            peak = self._run(probe, size)["memory"]
            yield figure.format(size), f"{peak:.0f} MB", f"under {limit:,} MB", peak < limit

    def compile(self) -> Rows:
        for count in (100,) if self.tiny else (1000, 10_000, 100_000):
            seconds = self._run("probes.straight_line", count)["time"]
            target = ("at most 15 s", seconds <= 15) if count == 100_000 else ("", None)
            yield f"first call of {count:,} straight-line operations", duration(seconds), *target
        depth = 5 if self.tiny else 200
        seconds = self._run("probes.deep_chain", depth)["time"]
        figure = f"first gradient of `e = sin(e)*e + x`, {depth} deep"
        yield figure, duration(seconds), "under 10 s", seconds < 10

    def loops(self) -> Rows:
        for scale in (1,) if self.tiny else (1, 10):
            steps = 100 if self.tiny else scale * 10**6
            for nested, kind in (False, "a scan"), (True, "nested scans"):
                t = self._run("loops.updates", nested, steps, self.seconds)
                text = ", ".join(duration(t[name]) for name in ("value", "grad", "hvp"))
                met = max(t["value"], t["grad"], t["hvp"]) <= 0.05 * scale
                figure = f"{steps:,} updates in {kind}: value, gradient, `hvp`"
                yield figure, text, f"under {50 * scale} ms", met
            count = 20 if self.tiny else 1000 * scale
            seconds = self._run("loops.written_out", count)["time"]
            yield f"first gradient of {count:,} written-out updates", duration(seconds), "", None
            rows = steps // 10
            t = self._run("loops.ragged", rows, self.seconds)
            text = f"{duration(t['value'])}, {duration(t['grad'])}"
            yield f"Newton's `while` for {rows:,} roots: value, gradient", text, "", None
            states, steps = (20, 20) if self.tiny else (2000, 20_000 * scale)
            peak = self._run("loops.forward_memory", states, steps)["memory"]
            figure = f"`jvp` of {states:,} states over {steps:,} steps"
            yield figure, f"{peak:.0f} MB", "stores no steps", peak < 50
            states, steps = (20, 20) if self.tiny else (10**5, 500 * scale)
            t = self._run("loops.reverse_cost", states, steps, self.seconds)
            text, ratio = _quotient(t["both"], t["value"])
            figure = f"RK4 on {states:,} states, {steps:,} steps: gradient over value"
            yield figure, f"{text}, {t['memory']:.0f} MB", "at most 5×", ratio <= 5

    def sizes(self) -> Rows:
        scales = [0.01] if self.tiny else [1, 10]
        for name in sizes.CASES:
            found = self._run("sizes.measure", name, scales, self.seconds, SYMGRAD_NUM_THREADS="1")
            texts, ratios = zip(*map(_quotient, found["named"], found["fixed"]))
            figure = f"{name}: named over fixed"
            yield figure, "; at 10 n, ".join(texts), "at most 1.5×", max(ratios) <= 1.5

    def sparse(self) -> Rows:
        for figure, probe, options, usual in (
            ("3 stencil steps on {:,} points", "stencil", [3], 10**4),
            ("30 stencil steps on {:,} points", "stencil", [30], 10**4),
            ("`interp` at {:,} bound points", "interp", [], 10**5),
            ("bundle adjustment of {:,} observations", "bundle", [], 126_000),
        ):
            for size in (50,) if self.tiny else (usual, 10 * usual):
                t = self._run(f"sparse_growth.{probe}", *options, size, self.seconds)
                text = f"{duration(t['first'])}, {duration(t['time'])}, {t['memory']:.0f} MB"
                met = t["memory"] < 20 + 100e-6 * t["nnz"]
                name = f"sparse Jacobian of {figure.format(size)}: first call, later, memory"
                yield name, text, "100 bytes an entry", met
        for rows in (50,) if self.tiny else (10**5, 10**6):
            t = self._run("sparse_growth.csr", rows, self.seconds)
            text = ", ".join(duration(t[name]) for name in ("value", "grad", "hvp"))
            target = f"value within 2× SciPy's {duration(t['scipy'])}"
            figure = f"`Sum` over {rows:,} CSR rows: value, gradient, `hvp`"
            yield figure, text, target, t["value"] <= 2 * t["scipy"]
        side = 5 if self.tiny else 100
        t = self._run("sparse_growth.diffusion", side, self.seconds)
        text = ", ".join(duration(t[name]) for name in ("scipy", "value", "grad", "hvp"))
        figure = f"diffusion in {side**2:,} cells by `spsolve`: SciPy, value, gradient, `hvp`"
        yield figure, text, "gradient within 1.5× the value", t["grad"] <= 1.5 * t["value"]

    def warm(self) -> Rows:
        args = "measure.measure", "symgrad", "pendulum", self._size("pendulum"), 0.01
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (self._run(*args, SYMGRAD_CACHE_DIR=cache)["first_call"] for _ in range(2))
        text = f"{duration(warm)} (cold: {duration(cold)})"
        yield "pendulum's first call in a second process", text, "at most 0.3 s", warm <= 0.3

    def torch(self) -> Rows:
        figure = "eager PyTorch over a fused loss through `to_torch()`"
        if find_spec("torch") is None:
            yield figure, "PyTorch is not installed", "at least 3×", None
            return
        t = self._run("probes.torch_loss", 30 if self.tiny else 10**6, self.seconds)
        text, ratio = _quotient(t["eager"], t["ours"])
        yield figure, text, "at least 3×", ratio >= 3


def _quotient(above: float, below: float) -> tuple[str, float]:
    return f"{significant(above / below)}× ({duration(above)} / {duration(below)})", above / below


def main(argv: list[str] | None = None) -> int:
    names = [name for name in vars(Targets) if not name.startswith("_")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.targets", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"default: all of {', '.join(names)}")
    parser.add_argument("--quick", action="store_true", help="short timings")
    parser.add_argument("--tiny", action="store_true", help="tiny sizes, to see that it runs")
    parser.add_argument("--cap", type=float, default=120, help="seconds for one process (120)")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="write the table")
    options = parser.parse_args(argv)
    for name in options.groups:
        if name not in names:
            parser.error(f"{name!r} is not one of {', '.join(names)}")

    targets = Targets(options.tiny, 0.2 if options.quick or options.tiny else 1.0, options.cap)
    rows, status = [], 0
    for name in options.groups or names:
        try:
            for *cells, met in getattr(targets, name)():
                rows.append([*cells, {True: "yes", False: "NO", None: ""}[met]])
                print(f"{cells[0]}: {cells[1]}", file=sys.stderr)
        except MeasurementError as error:
            rows.append([name, f"FAILED: {error}", "", "NO"])
            status = 1
    text = f"{table(['figure', 'measured', 'target', 'met'], rows)}\n\n{machine()}\n"
    print(text)
    if options.markdown:
        options.markdown.write_text(text, encoding="utf-8")
    return status


if __name__ == "__main__":
    sys.exit(main())
