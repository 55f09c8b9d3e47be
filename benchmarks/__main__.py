"""Times symgrad beside its peers, each in its own process, and checks that the results agree."""

import argparse
import json
import sys
from importlib.util import find_spec
from pathlib import Path

from benchmarks import report
from benchmarks.extras import EXTRAS
from benchmarks.measure import BY_NAME
from benchmarks.process import isolated
from benchmarks.tools import TOOLS
from benchmarks.workload import Workload
from benchmarks.workloads import WORKLOADS


def parse(argv: list[str] | None) -> argparse.Namespace:
    tools = [tool for tool in TOOLS if tool != "c"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"default: the main 13. Any of {', '.join(BY_NAME)}")
    add("--extras", action="store_true", help="also run the workloads outside the main 13")
    add("--tools", type=lambda text: text.split(","), default=tools, help=",".join(tools))
    add("--quick", action="store_true", help="short timings, and no run at ten times the work")
    add("--tiny", action="store_true", help="tiny sizes, only to see that everything runs")
    add("--cap", type=float, default=120, help="seconds for one tool on one workload (120)")
    add("--save", type=Path, metavar="JSON", help="write the results, after each measurement")
    add("--reuse", type=Path, metavar="JSON", help="take the peers' results from a saved run")
    add("--markdown", type=Path, metavar="FILE", help="write the tables")
    add("--chart", type=Path, metavar="FILE", help="draw the ratios, as .svg or .png")
    options = parser.parse_args(argv)
    for chosen, known in (options.workloads, list(BY_NAME)), (options.tools, tools):
        for name in chosen:
            if name not in known:
                parser.error(f"{name!r} is not one of {', '.join(known)}")
    return options


def run(tool: str, workload: Workload, size: int, options: argparse.Namespace) -> dict:
    if tool in workload.skipped:
        return {"skipped": workload.skipped[tool]}
    if find_spec(TOOLS[tool][1]) is None:
        return {"skipped": "it is not installed"}
    short = options.quick or options.tiny
    large = workload.large if tool == "symgrad" and not short else None
    seconds = 0.3 if short else 1.5
    figures = isolated(
        "measure.measure", tool, workload.name, size, seconds, large, cap=options.cap
    )
    if tool == "symgrad" and "skipped" in figures:
        figures = {"failed": figures["skipped"]}
    outcome = report.duration(figures["time"]) if "time" in figures else next(iter(figures))
    print(f"{workload.name}, {tool}: {outcome}", file=sys.stderr)
    return figures


def main(argv: list[str] | None = None) -> int:
    options = parse(argv)
    chosen = [BY_NAME[name] for name in options.workloads] or list(WORKLOADS)
    chosen += [workload for workload in EXTRAS if options.extras and workload not in chosen]
    saved = json.loads(options.reuse.read_text())["results"] if options.reuse else {}
    machine, results = report.machine(), {}
    for workload in chosen:
        size = workload.tiny if options.tiny else workload.size
        row = results[workload.name] = {}
        for tool in ("symgrad", *workload.peers):
            earlier = saved.get(workload.name, {}).get(tool, {})
            wanted = tool in options.tools
            if earlier.get("size") == size and not (wanted and tool == "symgrad"):
                row[tool] = earlier
            elif wanted:
                row[tool] = run(tool, workload, size, options)
            if options.save:
                everything = {"machine": machine, "results": saved | results}
                options.save.write_text(json.dumps(everything, indent=1))

    text = report.markdown(results, machine)
    print(text)
    if options.markdown:
        options.markdown.write_text(text, encoding="utf-8")
    if options.chart:
        report.draw_chart(results, options.chart)
    return 1 if report.faults(results) else 0


if __name__ == "__main__":
    sys.exit(main())
