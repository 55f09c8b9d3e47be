"""Reads x and y from the columns of a text file, as people and spreadsheets save them."""

import csv
import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

DELIMITERS = "\t;,| "
COMMENT = re.compile(r'[\s"]*(#(?![A-Z/0]+[!?]|N/A)|%|//)+(\s*\w+:)?')  # But not "#N/A".
# A quoted note may go on over further lines. Not over data, which a stray quote would swallow.
LINE = re.compile(r'(?:(?<=[\t;,|])"(?:[^"\n]|""|\n(?!.*\d.*[\t;,| ].*\d))*"|.)*\n')
# Typographic minus signs and spaces, and the end-of-file mark of DOS.
PLAIN = {0x2212: "-", 0xA0: " ", 0x202F: " ", 0x1A: ""}
# Spaces or apostrophes may group thousands, and so may the mark that is not the decimal one.
NUMBER = {
    mark: re.compile(
        rf"[+-]?(([0-9]+|[1-9][0-9]{{0,2}}([{other} '’][0-9]{{3}})+)([{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)([eEdD][+-]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
# What a damaged or missing value looks like, as opposed to a word of a title or a header.
NEARLY_A_NUMBER = re.compile(r"(?i).*\d.*|[-+]?(nan?|n/a|inf|null|none|#.*|\?|-|)")
# Headings such as "Y", "y_mean", "ydata", "y (mV)" and "signal (y)".
AXIS = re.compile(r"(?i)^\W*([xy])(?:s|data|obs|val[a-z]*)?(?![a-z])| [(\[]([xy])[)\]]$")


class DataFileError(Exception):
    """The file cannot be read as x and y. The message names the line and the cause."""


class Data(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    #: The columns that they came from, counted from 1.
    columns: tuple[int, int]


def read_columns(
    path: Path,
    decimal: str | None = None,
    columns: Sequence[int] | None = None,
    encoding: str = "utf-8-sig",
) -> Data:
    """`decimal` is "." or ",", and `columns` counts from 1. Left out, the file decides them."""
    try:
        # Titles and notes may be in any encoding: a replaced letter can be no part of a number.
        text = path.read_text(encoding, errors="replace")
    except (OSError, LookupError, UnicodeError) as error:
        raise DataFileError(getattr(error, "strerror", error)) from error
    lines = _lines(text.translate(PLAIN))
    delimiter, rows = _table(lines)
    numeric = _numeric_columns(rows)
    start = next(number for number, cells in rows.items() if _starts_the_data(cells, numeric))
    rows = {number: cells for number, cells in rows.items() if number >= start}
    above = [line for number, line in reversed(lines.items()) if number < start]
    header = _header(above, delimiter, numeric)
    chosen = [k - 1 for k in columns] if columns else _x_and_y(header, numeric, start)

    for number, cells in rows.items():
        # A number without a column of its own may be the rest of one that the delimiter has cut.
        end = max(len(header), numeric[-1] + 1)
        if _is_number(_cell(cells, end)) or not all(_cell(cells, k) for k in chosen):
            raise DataFileError(
                f"line {number}: expected x in column {chosen[0] + 1} and y in column "
                f"{chosen[1] + 1}, but found {lines[number].strip()[:60]!r}. "
                "Correct or remove that line"
            )
    pairs = {number: [cells[k] for k in chosen] for number, cells in rows.items()}
    mark = decimal or _decimal_mark(pairs, lines)
    values = np.array([[_value(cell, mark, number) for cell in pairs[number]] for number in pairs])
    xs, ys = values.T.copy()
    is_named = columns or any(_axes(header, numeric).values())
    if not is_named and len(xs) > 5 and _is_sorted(ys) and not _is_sorted(xs):
        a, b = (k + 1 for k in chosen)
        raise DataFileError(
            f"column {b} is in order and column {a} is not, so x may be the second. "
            f"Head them x and y, or name them with --columns {b} {a} or --columns {a} {b}"
        )
    return Data(xs, ys, (chosen[0] + 1, chosen[1] + 1))


def _is_sorted(values: np.ndarray) -> bool:
    return bool(np.all(np.diff(values) > 0) or np.all(np.diff(values) < 0))


def _lines(text: str) -> dict[int, str]:
    lines, number = {}, 1
    for line in LINE.findall(text + "\n"):
        lines[number] = line.replace("\n", " ")
        number += line.count("\n")
    return lines


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = " ".join(line.split())
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        cells = [line]
    return [cell.strip() for cell in cells]


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if 0 <= column < len(cells) else ""


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in NUMBER.values())


def _table(lines: dict[int, str]) -> tuple[str, dict[int, list[str]]]:
    """The delimiter, and by line number the cells of each line that is no comment and not empty."""
    lines = {k: line for k, line in lines.items() if line.strip() and not COMMENT.match(line)}
    last = list(lines.values())[-200:]

    def merit(delimiter: str) -> list[int]:
        rows = [list(map(_is_number, _cells(line, delimiter))) for line in last]
        # Cutting at decimal commas leaves two numbers too, but not side by side.
        return [
            sum(any(a and b for a, b in pairwise(row)) for row in rows),
            sum(sum(row) > 1 for row in rows),
        ]

    delimiter = max(DELIMITERS, key=merit)
    rows = {number: _cells(line, delimiter) for number, line in lines.items()}
    return delimiter, {number: cells for number, cells in rows.items() if any(cells)}


def _numeric_columns(rows: dict[int, list[str]]) -> list[int]:
    """Those that hold a number in most lines of data. The others are labels and notes."""
    found = [[k for k, cell in enumerate(cells) if _is_number(cell)] for cells in rows.values()]
    found = [row for row in found if len(row) > 1]
    if not found:
        raise DataFileError(
            "no line holds two numbers, x and y. The file must be text, such as CSV. "
            "If it is not in UTF-8, name its encoding, as in --encoding utf-16"
        )
    counts = Counter(k for row in found[::-1] for k in row).most_common()
    return sorted(k for rank, (k, count) in enumerate(counts) if rank < 2 or 2 * count > len(found))


def _starts_the_data(cells: list[str], numeric: list[int]) -> bool:
    """True of a damaged first row too, which must be reported and not taken for a title."""
    own, filled = [_cell(cells, k) for k in numeric], list(filter(None, cells))
    return (
        2 * sum(map(_is_number, filled)) > len(filled)
        or (len(filled) == 2 and _is_number(own[0]))
        or sum(map(_is_number, own)) > 1
        or (any(map(_is_number, own)) and all(map(NEARLY_A_NUMBER.fullmatch, own)))
    )


def _axes(header: list[str], numeric: list[int]) -> dict[str, list[int]]:
    """The columns of numbers that are headed x, and those that are headed y."""
    found = {k: match for k in numeric if (match := AXIS.search(_cell(header, k)))}
    return {a: [k for k, m in found.items() if (m[1] or m[2]).lower() == a] for a in "xy"}


def _header(above: list[str], delimiter: str, numeric: list[int]) -> list[str]:
    """The headings, from the lines above the data, the nearest first. A comment may hold them."""
    fitting = []
    for line in above:
        marker = COMMENT.match(line)
        line = line[marker.end() :] if marker else line
        for mark in delimiter + DELIMITERS if marker else delimiter:
            # Where spaces divide the columns, a unit in brackets is still part of its heading.
            cells = _cells(re.sub(r"\s[(\[].*?[)\]]", "", line) if mark == " " else line, mark)
            # In a sentence such as "y versus x", the two are not over columns of numbers.
            named = [k for k, cell in enumerate(cells) if cell.lower() in ("x", "y")]
            if len(cells) > numeric[-1] and (mark != " " or set(named) <= set(numeric)):
                fitting.append(cells)
    named = (cells for cells in fitting if any(_axes(cells, numeric).values()))
    return next(named, fitting[0] if fitting else [])


def _x_and_y(header: list[str], numeric: list[int], start: int) -> list[int]:
    xs, ys = _axes(header, numeric).values()
    if len(xs) == len(ys) == 1:
        return xs + ys
    if len(numeric) == 2 and numeric[0] not in ys and numeric[1] not in xs:
        return numeric
    listed = ", ".join(f"{k + 1} ({header[k]!r})" if header else str(k + 1) for k in numeric[:9])
    raise DataFileError(
        f"line {start}: columns {listed} hold numbers, and it is not clear which are x and y."
        f" Head them x and y, or name them, as in --columns {numeric[0] + 1} {numeric[1] + 1}"
    )


def _decimal_mark(rows: dict[int, list[str]], lines: dict[int, str]) -> str:
    cells = [(number, cell) for number in rows for cell in rows[number]]
    points, commas = (sum(bool(NUMBER[mark].fullmatch(c)) for _, c in cells) for mark in ".,")
    if points != commas:
        return "." if points > commas else ","
    for number, cell in cells:
        # Semicolons are the sign of a country where a point may group thousands.
        doubtful = "," in cell or ("." in cell and ";" in lines[number])
        if doubtful and all(pattern.fullmatch(cell) for pattern in NUMBER.values()):
            raise DataFileError(
                f"line {number}: the mark in {cell!r} may be decimal or may group thousands."
                " Name the decimal mark with --decimal . or --decimal ,"
            )
    return "."


def _value(cell: str, mark: str, line: int) -> float:
    if not NUMBER[mark].fullmatch(cell):
        cause = (
            f"does not have the decimal mark {mark!r}" if _is_number(cell) else "is not a number"
        )
        raise DataFileError(f"line {line}: {cell[:60]!r} {cause}. Correct or remove that line")
    plain = re.sub(rf"[^-+0-9eE{mark}]", "", re.sub("[dD]", "e", cell))
    value = float(plain.replace(",", "."))
    if not math.isfinite(value):
        raise DataFileError(f"line {line}: {cell[:60]!r} is too large for a float")
    return value
