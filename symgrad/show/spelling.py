"""The user's names in text and in LaTeX. Whatever they hold, they stay text."""

from __future__ import annotations

import re
from collections.abc import Sequence

from sympy.printing.latex import greek_letters_set

_GREEK = (greek_letters_set - {"omicron"}) | {"varepsilon", "vartheta", "varphi", "ell", "hbar"}
_GREEK |= {"Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega"}
_ACCENTS = frozenset(["hat", "bar", "tilde", "dot", "ddot", "vec", "mathbf", "mathcal", "mathrm"])
_ESCAPES = {c: "\\" + c for c in "{}_$%&# "}
_ESCAPES |= {"\\": r"\backslash ", "^": r"{\wedge}", "~": r"{\sim}"}
_ESCAPES |= {c: "{" + c + "}" for c in "<>'-"}

_WORD = r"(?:\\[A-Za-z]+(?:\{\\?[A-Za-z]+\})?|[A-Za-z])"
#: SymPy's users write names such as `\hat{x}_{0}` and mean the LaTeX.
_MEANT_AS_LATEX = re.compile(rf"({_WORD})(?:_(?:\{{([A-Za-z0-9, ]+)\}}|([A-Za-z0-9])))?")


def printable(name: str) -> str:
    """On one line, with control characters written as Python writes them."""
    return "".join([c if c.isprintable() else ascii(c)[1:-1] for c in name])


def latex_text(name: str) -> str:
    """Upright text that is safe in math mode."""
    return r"\mathrm{" + "".join([_ESCAPES.get(c, c) for c in printable(name)]) + "}"


def latex_name(name: str, indices: Sequence[str] = ()) -> str:
    """A name as a symbol, with its own subscript and then the indices."""
    base, below = _split(name)
    is_short = all(len(index) == 1 and index.isalpha() for index in indices)
    below += ["".join(indices)] if is_short and indices else indices
    return f"{base}_{{{','.join(below)}}}" if below else base


def _split(name: str) -> tuple[str, list[str]]:
    if match := re.fullmatch(r"([A-Za-z]+)([0-9]*)((?:_[A-Za-z0-9]+)*)", name):
        base, below = _word(match[1]), [part for part in (match[2], *match[3].split("_")) if part]
        if match[1].endswith(("hat", "bar")) and _word(match[1][:-3])[:7] != r"\mathrm":
            base, below = _word(match[1][:-3]), [*below, match[1][-3:]]
        if below and below[-1] in ("dot", "ddot", "hat", "bar", "tilde"):
            base = f"\\{below.pop()}{{{base}}}"
        return base, [part if part.isdigit() else _word(part) for part in below]
    if (match := _MEANT_AS_LATEX.fullmatch(name)) and _is_known(match[1]):
        return match[1], [part for part in match.groups()[1:] if part]
    return latex_text(name), []


def _is_known(word: str) -> bool:
    commands = re.findall(r"\\([A-Za-z]+)(\{?)", word)
    return all(command in (_ACCENTS if brace else _GREEK) for command, brace in commands)


def _word(word: str) -> str:
    word = {"eps": "varepsilon", "lamda": "lambda", "lam": "lambda"}.get(word, word)
    return word if len(word) == 1 else f"\\{word}" if word in _GREEK else latex_text(word)
