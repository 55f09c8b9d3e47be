"""Reads two columns of numbers from a text file, as people and spreadsheets save them."""

import codecs
import csv
import math
import re
from pathlib import Path

import numpy as np

DELIMITERS = "\t;,| "
# Spaces or apostrophes may group thousands, and so may the mark that is not the decimal one.
NUMBER = {
    mark: re.compile(
        rf"[+-]?(([0-9]+|[1-9][0-9]{{0,2}}([{other} '’][0-9]{{3}})+)([{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)([eEdD][+-]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
# What a damaged or missing value looks like, as opposed to a word of a title or a header.
NEARLY_A_NUMBER = re.compile(r"(?i).*\d.*|[-+]?(nan?|n/a|inf|null|none|#.*|\?|-)")


class DataFileError(Exception):
    """The file cannot be read as two columns. The message names the line and the cause."""


def read_columns(path: Path, decimal: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The two columns. `decimal` is "." or ","; left out, it is found from the numbers."""
    lines = {
        number: line
        for number, line in enumerate(re.split("\r\n|\r|\n", _text_of(path)), start=1)
        if not re.match(r'[\s"]*(#(?![A-Z/0]+[!?]|N/A)|%|//)', line)  # Comments, but not "#N/A".
    }
    rows = _data_rows(lines)
    for number, cells in rows.items():
        if len(cells) != 2:
            found = f"{len(cells)} in {lines[number].strip()[:60]!r}"
            raise DataFileError(f"line {number}: expected 2 values, x and y, but found {found}")
    mark = decimal or _decimal_mark(rows, lines)
    values = np.array([[_value(cell, mark, number) for cell in rows[number]] for number in rows])
    return values[:, 0].copy(), values[:, 1].copy()


def _text_of(path: Path) -> str:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise DataFileError(error.strerror) from error
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Only titles can hold other letters, so their encoding does not matter.
    try:
        text = raw.decode("utf-16" if wide else "utf-8")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    if "\0" in text:
        raise DataFileError("this is not a text file: save it as CSV, in UTF-8")
    return text.translate({0xFEFF: "", 0x1A: "", 0x2212: "-", 0xA0: " ", 0x202F: " "})


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = " ".join(line.split())
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        cells = [line]
    return [cell.strip() for cell in cells if cell.strip()]


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in NUMBER.values())


def _data_rows(lines: dict[int, str]) -> dict[int, list[str]]:
    """The cells of each line after the titles and the header, by line number."""
    last = [line for line in lines.values() if line.strip()][-200:]

    def merit(delimiter: str) -> tuple[int, int]:
        rows = [_cells(line, delimiter) for line in last]
        numeric = [row for row in rows if len(row) > 1 and all(map(_is_number, row))]
        return len(numeric), sum(len(row) > 1 for row in rows)

    delimiter = max(DELIMITERS, key=merit)
    rows: dict[int, list[str]] = {}
    for number, line in lines.items():
        cells = _cells(line, delimiter)
        if cells and (rows or _starts_the_data(cells)):
            rows[number] = cells
    if not rows:
        raise DataFileError("no line holds two numbers, x and y")
    return rows


def _starts_the_data(cells: list[str]) -> bool:
    """True of a damaged first row too, which must be reported and not taken for a title."""
    numbers = sum(map(_is_number, cells))
    if len(cells) > 2:
        return 2 * numbers > len(cells) or all(map(_is_number, cells[:2]))
    return _is_number(cells[0]) or (numbers > 0 and bool(NEARLY_A_NUMBER.fullmatch(cells[0])))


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
