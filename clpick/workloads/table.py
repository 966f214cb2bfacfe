"""Layers from a CSV file, as spreadsheets and people save them."""

import csv
import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from clpick.errors import WorkloadError
from clpick.workloads.layer import KNOWN_NAMES, field_name, layer_from_text, unknown_name
from clpick.workloads.text import LineError, at_line
from clpick.workloads.workload import Found, Skipped, check_layer_count

_SEPARATORS = ",;\t|"
_LATEST_HEADER_LINE = 100
_LONGEST_HEADER = 100_000
_MOST_COLUMNS = 2**14  # a spreadsheet's
_SUMMARY_ROWS = ("total", "totals", "subtotal", "grand_total")
# Empty cells, a Markdown table's rule, a code fence, or a row of units.
_DECORATION = re.compile(r"[\s:=-]*|```\w*|\s*[(\[][^\d()\[\]]*[)\]]\s*")


class Header(NamedTuple):
    lines_above: int
    separator: str


def find_header(lines: Sequence[str]) -> Header | None:
    for number, line in enumerate(lines[:_LATEST_HEADER_LINE]):
        for separator in _SEPARATORS:
            cells = line[:_LONGEST_HEADER].split(separator)
            if sum(field_name(cell.strip(' "\n')) in KNOWN_NAMES for cell in cells) >= 3:
                return Header(number, separator)
    return None


def read_csv(lines: Sequence[str], header: Header, chosen: Mapping[str, Any]) -> Iterator[Found]:
    rows = _rows(lines, header)
    line, titles = next(rows)
    with at_line(line):
        columns = _columns(titles)
    body: list[tuple[int, list[str]]] = []
    for line, row in rows:
        first = field_name(row[0])
        if first.startswith("#") or first in _SUMMARY_ROWS or (first == columns[0] and _names(row) == columns):
            continue
        body.append((line, row))
        check_layer_count(len(body))
    if not body:
        raise WorkloadError("has a header but no layers")
    for number, (line, row) in enumerate(body, 1):
        with at_line(line):
            if "".join(row[len(columns) :]).strip() or KNOWN_NAMES.intersection(columns[len(row) :]):
                raise WorkloadError(f"has {len(row)} cells, but the header has {len(columns)}")
            cells = {name: cell for name, cell in zip(columns, row, strict=False) if name in KNOWN_NAMES}
            yield layer_from_text(cells, chosen, f"layer{number}")
    # Notes are ignored in silence, but whole numbers may be a stride or a batch under another name.
    for title, name, cell in zip(titles, columns, body[0][1], strict=False):
        if name and name not in KNOWN_NAMES and cell.strip().isdigit():
            yield Skipped(f"column {title.strip()}", "not a field of a layer")


def _rows(lines: Sequence[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    start, separator = header
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=separator != "\t")
    try:
        for row in reader:
            if not all(map(_DECORATION.fullmatch, row)):
                yield start + reader.line_num, row
    except csv.Error as error:
        raise LineError(start + reader.line_num, error) from error


def _names(cells: list[str]) -> list[str]:
    return [field_name(cell) for cell in cells]


def _columns(titles: list[str]) -> list[str]:
    """Other columns are allowed, unless they look like a misspelt field."""
    if len(titles) > _MOST_COLUMNS:
        raise WorkloadError(f"a table has at most {_MOST_COLUMNS} columns")
    names = _names(titles)
    for name in names:
        if name in KNOWN_NAMES and names.count(name) > 1:
            raise WorkloadError(f"the column {name} appears twice")
        if name not in KNOWN_NAMES and difflib.get_close_matches(name, KNOWN_NAMES, 1, cutoff=0.75):
            raise unknown_name(name)
    return names
