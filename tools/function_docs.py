"""Writes the lists of docs/functions.md from the code's own tables.

python -m tools.function_docs            # the lists
python -m tools.function_docs --errors   # prints each error against mpmath instead: some minutes
"""

import argparse
import importlib
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from symgrad.frontend import dispatch
from symgrad.frontend.numpy.elementwise import FORMULAS
from symgrad.frontend.python import library, substitutes
from symgrad.functions import FUNCTIONS
from symgrad.functions.table import ALIASES

PAGE = Path(__file__).parents[1] / "docs" / "functions.md"
#: Points for an elementary function, a special one, and a special one of several arguments.
POINTS = 1000, 100, 12
#: SciPy's ufuncs that are reached through a wrapper.
WRAPPED = {"_zeta": "zeta", "_riemann_zeta": "zeta", "_lambertw": "lambertw"}
#: The public modules whose functions are listed. A longer name comes before its prefix.
MODULE = re.compile(
    r"(sympy|numpy(\.linalg|\.fft)?|c?math|statistics|bisect|itertools"
    r"|scipy\.(sparse\.linalg|spatial\.distance|(?!stats)[a-z]+))\.(?P<name>.+)"
)


def full_name(function):
    if function is np.ufunc or not hasattr(function, "__name__"):
        return ""
    return re.sub(r"^np\.", "numpy.", dispatch.numpy_name(function))


def by_module(paths):
    """Leaves out what users do not call by such a name: private functions, and classes' methods."""
    found = defaultdict(set)
    for match in filter(None, map(MODULE.fullmatch, paths)):
        name = WRAPPED.get(match["name"].rpartition(".")[2], match["name"])
        if re.fullmatch(r"(lib\.stride_tricks\.)?(?!_)\w+(\.reduce|\.accumulate)?", name):
            found[match[1]].add(name)
    return found


def lists():
    """By the label of a list in the page, the names of each module."""
    for package in substitutes._LATER:
        importlib.import_module(f"{substitutes.__package__}.{package}")
    rules = set(map(full_name, [*dispatch.RULES, *FORMULAS]))
    # Only NumPy hands its calls to an Array.
    anywhere = {path for path in rules if path.startswith("numpy.")}
    for spelling in [*FUNCTIONS.values(), *ALIASES.values()]:
        anywhere.update(spelling.ufuncs, (f"sympy.{name}" for name in spelling.classes))
    anywhere.update(f"scipy.special.{name}" for name in dispatch.THROUGH_COMPLEX)
    read = rules | set(map(full_name, library.RULES))
    for name, holders in substitutes._SUBSTITUTES.items():
        read.update(f"{holder}.{name}" for holder, _ in holders)
    first = by_module(anywhere)
    second = {module: names - first[module] for module, names in by_module(read).items()}
    return {"names": first, "read": second}


def text_of(modules):
    return "".join(
        f"- **{module}:** `{'` `'.join(sorted(sorted(names), key=str.lower))}`\n"
        for module, names in sorted(modules.items())
        if names
    )


def between(label):
    return re.compile(rf"(?<=<!-- {label} -->\n).*?(?=<!-- end of {label} -->)", re.DOTALL)


def print_errors():
    from tests.functions.sweep import CASES, compiled, worst_errors

    print(f"{'function and range':50} value slope second")
    for case in CASES:
        arguments = case.sample(POINTS[0 if case.elementary else 1 + (len(case.paths) > 3)])
        [results] = compiled([case])([arguments])
        errors = [f"{error:.0e}" for error, _ in worst_errors(case, arguments, results)]
        print(f"{case!s:50}", *errors, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--errors", action="store_true", help="measure each function's errors")
    if parser.parse_args().errors:
        return print_errors()
    page = PAGE.read_text(encoding="utf-8")
    for label, modules in lists().items():
        page = between(label).sub(text_of(modules), page)
    PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
