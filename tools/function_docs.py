"""Writes the tables of docs/functions.md from the code.

python -m tools.function_docs            # the names
python -m tools.function_docs --errors   # and the errors against mpmath: a few minutes
"""

import argparse
import re
from collections import defaultdict
from pathlib import Path

from symgrad.functions import FUNCTIONS
from symgrad.functions.table import ALIASES

PAGE = Path(__file__).parents[1] / "docs" / "functions.md"
#: Points for an elementary function, a special one, and a special one of several arguments.
POINTS = 1000, 100, 12
#: SciPy's ufuncs that are reached through a wrapper.
WRAPPED = {"_zeta": "zeta", "_riemann_zeta": "zeta", "_lambertw": "lambertw"}


def names_table():
    found = defaultdict(set)
    for spelling in [*FUNCTIONS.values(), *ALIASES.values()]:
        found["SymPy"].update(spelling.classes)
        for path in spelling.ufuncs:
            name = path.rpartition(".")[2]
            library = "NumPy" if path.startswith("numpy") else "`scipy.special`"
            found[library].add(WRAPPED.get(name, name))
    rows = [
        f"| {library} | " + " ".join(f"`{name}`" for name in sorted(names, key=by_letter)) + " |"
        for library, names in sorted(
            found.items(), key=lambda item: item[0] != "SymPy" and item[0] != "NumPy"
        )
    ]
    return "\n".join(["| library | functions |", "| --- | --- |", *rows])


def by_letter(name):
    return name.lower(), name


def errors_table():
    from tests.functions.sweep import CASES, compiled, worst_errors

    rows = [
        "| function and range | value | slope | second derivative |",
        "| --- | --- | --- | --- |",
    ]
    for case in CASES:
        arguments = case.sample(POINTS[0 if case.elementary else 1 + (len(case.paths) > 3)])
        [results] = compiled([case])([arguments])
        errors = [f"{error:.0e}" for error, _ in worst_errors(case, arguments, results)]
        rows.append(f"| `{case}` | {' | '.join(errors)} |")
    return "\n".join(rows)


def with_table(page, label, table):
    """The page with the table between the two comments that carry its label."""
    between = rf"(?<=<!-- {label} -->\n).*?(?=<!-- end of {label} -->)"
    return re.sub(between, lambda _: table + "\n", page, flags=re.DOTALL)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--errors", action="store_true", help="measure the errors again")
    errors = errors_table() if parser.parse_args().errors else None
    page = with_table(PAGE.read_text(encoding="utf-8"), "names", names_table())
    PAGE.write_text(with_table(page, "errors", errors) if errors else page, encoding="utf-8")


if __name__ == "__main__":
    main()
