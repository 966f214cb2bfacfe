"""Text files: their lines, and errors that name one."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from clpick.errors import ProblemError, WorkloadError

MOST_LINES = 2_000_000


class LineError(WorkloadError):
    """`load_workload` adds the file."""

    def __init__(self, line: int, cause: object) -> None:
        super().__init__(f"line {line}: {cause}")


@contextmanager
def at_line(line: int) -> Iterator[None]:
    try:
        yield
    except (WorkloadError, ProblemError) as error:
        raise LineError(line, error) from error


def lines_of(content: bytes) -> list[str]:
    if max(map(content.count, b"\n\r")) > MOST_LINES:
        raise WorkloadError(f"a text file has at most {MOST_LINES} lines")
    try:
        return io.StringIO(content.decode("utf-8-sig"), newline=None).readlines()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise LineError(line, "is not UTF-8 text; save it as UTF-8. Models are named .onnx or .tflite") from error


def commands(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Each line's number and text as a shell reads it: without comments, and continued after a backslash."""
    pieces: list[str] = []
    for number, line in enumerate(lines, 1):
        text = re.split(r"(?:^|\s)#", line, maxsplit=1)[0].strip()
        pieces.append(text.removesuffix("\\"))
        if not text.endswith("\\") or number == len(lines):
            yield number - len(pieces) + 1, " ".join(pieces)
            pieces = []


def whole_number(name: str, text: str) -> int:
    if not re.fullmatch(r"[+-]?\d{1,18}", text):
        raise WorkloadError(f"{name} must be a whole number, not {text[:60]!r}")
    return int(text)
