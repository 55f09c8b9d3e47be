"""Turns results, {workload: {tool: figures}}, into Markdown and a chart."""

import os
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean

from benchmarks.measure import BY_NAME, TOLERANCE, agree
from benchmarks.tools import TOOLS
from benchmarks.workloads import WORKLOADS

MEAN_RATIO_TARGETS = {"main": 6, "extra": 5}
GROWTH_TARGET = 12


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, scale in ("s", 1), ("ms", 1e-3), ("µs", 1e-6):
        if abs(seconds) >= scale:
            return f"{significant(seconds / scale)} {unit}"
    return f"{significant(seconds * 1e9)} ns"


def significant(number: float) -> str:
    return f"{number:.3g}" if abs(number) < 100 else f"{number:.0f}"


def table(header: list[str], rows: list[list[str]]) -> str:
    """A Markdown table that also lines up in a terminal."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def machine() -> str:
    """The hardware and the versions, in a sentence."""
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        line = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0]
        processor = line.strip(": \t")
    versions = [f"Python {platform.python_version()}"]
    for name in "numpy", "sympy", "llvmlite", "jax", "torch", "casadi":
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    return f"{os.cpu_count()} cores of {processor}; {', '.join(versions)}."


def fastest_peer(row: dict) -> str | None:
    peers = [tool for tool in row if tool not in ("symgrad", "c") and "time" in row[tool]]
    return min(peers, key=lambda tool: row[tool]["time"], default=None)


def ratios(results: dict) -> dict[str, float]:
    """The fastest peer's time over ours, for each workload that has both and no fault."""
    return {
        name: row[peer]["time"] / row["symgrad"]["time"]
        for name, row in results.items()
        if (peer := fastest_peer(row))
        and "time" in row.get("symgrad", ())
        and not _disagreeing(row)
    }


def _disagreeing(row: dict) -> list[str]:
    prints = {tool: row[tool]["fingerprint"] for tool in row if "fingerprint" in row[tool]}
    first = next(iter(prints), None)
    return [
        f"{tool} DISAGREES with {first}"
        for tool in prints
        if not agree(prints[tool], prints[first])
    ]


def faults(results: dict) -> list[str]:
    """What makes a run fail: a tool that crashed, or results that differ."""
    found = []
    for name, row in results.items():
        found += [f"{name}: {t} FAILED: {row[t]['failed']}" for t in row if "failed" in row[t]]
        found += [f"{name}: {text}." for text in _disagreeing(row)]
    return found


def markdown(results: dict, machine: str) -> str:
    notes = [*_against_targets(results), *faults(results)]
    for name, row in results.items():
        notes += [f"{name}: no {t}, as {row[t]['skipped']}." for t in row if "skipped" in row[t]]
    bullets = "\n".join(f"- {note}" for note in notes)
    return "\n\n".join([_summary(results), _every_tool(results), bullets, machine]) + "\n"


def _summary(results: dict) -> str:
    ratio, rows = ratios(results), []
    for name, row in results.items():
        ours, peer = row.get("symgrad", {}), fastest_peer(row)
        large = ours.get("time_large")
        rows.append(
            [
                name,
                duration(ours.get("time")),
                f"{duration(row[peer]['time'])} {peer}" if peer else "-",
                f"{significant(ratio[name])}×" if name in ratio else "-",
                duration(ours.get("first_call")),
                duration(row.get("jax", {}).get("first_call")),
                f"{ours['memory']:.0f} MB" if "memory" in ours else "-",
                f"{duration(large)} ({large / ours['time']:.1f}×)" if large else "-",
            ]
        )
    header = ["workload", "symgrad", "fastest peer", "ratio", "first call", "JAX's first"]
    return table([*header, "peak memory", "10× the work"], rows)


def _every_tool(results: dict) -> str:
    def cell(figures: dict) -> str:
        if "time" in figures:
            return f"{duration(figures['time'])}, {figures['memory']:.0f} MB"
        return next(iter(figures), "-")

    tools = [tool for tool in TOOLS if any(tool in row for row in results.values())]
    rows = [[name, *(cell(row.get(tool, {})) for tool in tools)] for name, row in results.items()]
    return table(["time, peak memory", *tools], rows)


def _against_targets(results: dict) -> list[str]:
    ratio, notes = ratios(results), []
    main = {workload.name for workload in WORKLOADS}
    # The two that are measured against CasADi have only targets of their own.
    on_arrays = {workload.name for workload in WORKLOADS if "casadi" not in workload.peers}
    for label, names in ("main", ratio.keys() & on_arrays), ("extra", ratio.keys() - main):
        if names:
            mean = significant(geometric_mean(ratio[name] for name in names))
            target = f" (target: at least {MEAN_RATIO_TARGETS[label]}×)"
            notes.append(f"Geometric mean of {len(names)} {label} ratios: **{mean}×**{target}.")
    if ratio:
        slow = [
            f"{name} ({significant(ratio[name])}× for {BY_NAME[name].least_ratio:g}×)"
            for name in ratio
            if ratio[name] < BY_NAME[name].least_ratio
        ]
        notes.append(f"Ratios below their own target: {', '.join(slow) or 'none'}.")
        notes.append(f"A ratio is given only where all results agree to {TOLERANCE:g} in norm.")

    ours = {name: row.get("symgrad", {}) for name, row in results.items()}
    first_calls = [
        row["jax"]["first_call"] / ours[name]["first_call"]
        for name, row in results.items()
        if name in main and "time" in ours[name] and "time" in row.get("jax", ())
    ]
    if first_calls:
        notes.append(
            f"JAX's first call over ours, geometric mean of {len(first_calls)}: "
            f"**{significant(geometric_mean(first_calls))}×** (target: above 1×)."
        )
    growth = {name: f["time_large"] / f["time"] for name, f in ours.items() if "time_large" in f}
    if growth:
        steep = ", ".join(name for name in growth if growth[name] > GROWTH_TARGET)
        notes.append(f"Over {GROWTH_TARGET}× the time at 10× the work: {steep or 'none'}.")
    return notes


def draw_chart(results: dict, path: Path) -> None:
    """One bar per workload: the fastest peer's time over ours."""
    import matplotlib
    from matplotlib.figure import Figure

    ratio = dict(sorted(ratios(results).items(), key=lambda item: item[1]))
    figure = Figure(figsize=(7.5, 1.1 + 0.3 * len(ratio)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a6f97" if value >= 1 else "#c8553d" for value in ratio.values()]
    axes.barh(list(ratio), [value - 1 for value in ratio.values()], left=1, color=colours)
    for k, (name, value) in enumerate(ratio.items()):
        label = f" {significant(value)}× {fastest_peer(results[name])}"
        axes.text(max(value, 1), k, label, va="center", fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_xlim(0.9 * min([1, *ratio.values()]), 3 * max([1, *ratio.values()]))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel("the fastest peer's time over symgrad's, for value and derivative")
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "symgrad"}):
        figure.savefig(path, dpi=150)
