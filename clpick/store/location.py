"""Where databases are, and whether they have changed."""

import os
import time
from pathlib import Path
from typing import TypeAlias

import platformdirs

DatabasePath: TypeAlias = "str | os.PathLike[str] | None"

SHIPPED = Path(__file__).parent.parent / "tuning.db"
_CLOCK_STEP_SECONDS = 2  # the coarsest file time in use

writes = 0
"""Rises with each commit of this process, so that remembered selections expire at once."""


def note_write() -> None:
    global writes
    writes += 1


def user_path(db: DatabasePath = None) -> Path:
    chosen = db or os.environ.get("CLPICK_DB")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("clpick") / "tuning.db"


def search_paths(db: DatabasePath = None) -> list[Path]:
    return [user_path(db)] + ([] if os.environ.get("CLPICK_SHIPPED") == "0" else [SHIPPED])


def stamp(path: Path) -> object:
    """Equal stamps mean an unchanged file, and None means no file."""
    try:
        status = path.stat()
    except OSError:
        return None
    if 0 <= time.time() - status.st_mtime < _CLOCK_STEP_SECONDS:
        return object()  # another write could still get the same time
    return status.st_ino, status.st_size, status.st_mtime_ns
