"""Layers from a CSV file, as spreadsheets and people save them."""

import csv
import difflib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from clpick.errors import ProblemError, WorkloadError
from clpick.workloads.layer import KNOWN_NAMES, Layer, field_name, layer_from_text, unknown_name

LARGEST_FILE_BYTES = 2**24
MOST_LAYERS = 100_000
_SEPARATORS = ",;\t|"
_LATEST_HEADER_LINE = 100
_SUMMARY_ROWS = ("total", "totals", "subtotal", "grand_total")


def read_csv(path: Path, chosen: Mapping[str, Any]) -> list[Layer]:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE_BYTES + 1)
        if len(content) > LARGEST_FILE_BYTES:
            raise WorkloadError(f"{path}: a workload file is at most {LARGEST_FILE_BYTES >> 20} MiB")
        lines = io.StringIO(content.decode("utf-8-sig"), newline=None).readlines()
    except OSError as error:
        raise WorkloadError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise WorkloadError(f"{path}: is not UTF-8 text; save it as CSV in UTF-8") from error
    start, separator = _find_header(path, lines)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=separator != "\t")
    layers: list[Layer] = []
    try:
        header = _header(next(reader))
        for row in reader:
            if not "".join(row).strip() or row[0].startswith("#") or list(map(field_name, row)) == header:
                continue
            if field_name(row[0]) in _SUMMARY_ROWS:
                continue
            if len(layers) == MOST_LAYERS:
                raise WorkloadError(f"a workload has at most {MOST_LAYERS} layers")
            if "".join(row[len(header) :]).strip() or KNOWN_NAMES.intersection(header[len(row) :]):
                raise WorkloadError(f"has {len(row)} cells, but the header has {len(header)}")
            cells = {name: cell for name, cell in zip(header, row, strict=False) if name in KNOWN_NAMES}
            layers.append(layer_from_text(cells, chosen, f"layer{len(layers) + 1}"))
    except (WorkloadError, ProblemError, csv.Error) as error:
        raise WorkloadError(f"{path}, line {start + reader.line_num}: {error}") from error
    if not layers:
        raise WorkloadError(f"{path}: has a header but no layers")
    return layers


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    for number, line in enumerate(lines[:_LATEST_HEADER_LINE]):
        for separator in _SEPARATORS:
            if sum(field_name(cell.strip(' "\n')) in KNOWN_NAMES for cell in line.split(separator)) >= 3:
                return number, separator
    raise WorkloadError(
        f"{path}: has no header row. A CSV needs the columns in_channels, height, width, out_channels "
        "and kernel_size, or m, n and k"
    )


def _header(cells: list[str]) -> list[str]:
    """Other columns, such as notes, are ignored, unless they look like a misspelt field."""
    names = [field_name(cell) for cell in cells]
    for name in names:
        if name in KNOWN_NAMES and names.count(name) > 1:
            raise WorkloadError(f"the column {name} appears twice")
        if name not in KNOWN_NAMES and difflib.get_close_matches(name, KNOWN_NAMES, 1, cutoff=0.75):
            raise unknown_name(name)
    return names
