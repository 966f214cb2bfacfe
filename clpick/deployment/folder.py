"""Writes a folder, replacing only what an earlier `emit` wrote there and nobody has changed since."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from clpick.errors import ArgumentError

MANIFEST = "manifest.json"
FORMAT = 1


def write_folder(folder: Path, files: Mapping[str, str], manifest: Mapping[str, Any]) -> None:
    """The manifest lists each file's checksum, by which the next `emit` knows its own."""
    contents = {name: text.encode() for name, text in files.items()}
    checksums = {name: _checksum(data) for name, data in contents.items()}
    document = {"clpick_manifest": FORMAT, **manifest, "files": checksums}
    try:
        ours = _unchanged_files(folder)
        for name, data in contents.items():
            if (file := folder / name) not in ours and file.exists() and file.read_bytes() != data:
                raise _in_the_way(file)
        for name, data in contents.items():
            _replace(folder / name, data)
        for file in ours - {folder / name for name in contents}:
            file.unlink()
        _replace(folder / MANIFEST, json.dumps(document, indent=1).encode() + b"\n")
    except OSError as error:
        raise ArgumentError(f"{error.filename or folder}: {error.strerror}. Name another folder.") from error


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _in_the_way(file: Path) -> ArgumentError:
    return ArgumentError(
        f"{file} is not clpick's, or has been edited, so nothing was written. Move it, or name another folder."
    )


def _unchanged_files(folder: Path) -> set[Path]:
    try:
        document = json.loads((folder / MANIFEST).read_bytes())
        listed = {folder / name: checksum for name, checksum in document["files"].items()}
        if document["clpick_manifest"] != FORMAT:
            raise _in_the_way(folder / MANIFEST)
    except FileNotFoundError:
        return set()
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise _in_the_way(folder / MANIFEST) from error
    present = {*folder.glob("*.[ch]"), *folder.glob("kernels/*.cl")}
    return {file for file in present & listed.keys() if _checksum(file.read_bytes()) == listed[file]}


def _replace(file: Path, data: bytes) -> None:
    """Whole or not at all, so that an interrupted `emit` can be repeated."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{file.name}.clpick-partial")
    partial.write_bytes(data)
    partial.replace(file)
