"""Compiled programs: kept in memory for each context, and on disk once the tuner has picked them."""

import hashlib
import os
import tempfile
import warnings
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import platformdirs
import pyopencl as cl

from clpick.device.discovery import describe
from clpick.errors import BuildError
from clpick.kernels import retargeting

_CHECKSUM_BYTES = 32
_LARGEST_CACHE_BYTES = 2**29


def cache_folder() -> Path:
    return Path(os.environ.get("CLPICK_CACHE") or platformdirs.user_cache_path("clpick")) / "programs"


def _cache_file(device: cl.Device, source: str, options: str = "") -> Path:
    return cache_folder() / hashlib.sha256((describe(device).fingerprint + options + source).encode()).hexdigest()[:32]


def _checksum(file: Path, binary: bytes) -> bytes:
    return hashlib.sha256(file.name.encode() + binary).digest()


def _saved_binary(device: cl.Device, source: str, options: str = "") -> bytes | None:
    """Drivers crash on damaged binaries, so only one that matches its checksum is returned."""
    file = _cache_file(device, source, options)
    try:
        stored = file.read_bytes()
    except OSError:
        return None
    binary = stored[_CHECKSUM_BYTES:]
    return binary if stored[:_CHECKSUM_BYTES] == _checksum(file, binary) else None


def _binary(program: cl.Program, device: cl.Device) -> bytes:
    return bytes(program.binaries[program.devices.index(device)])


@lru_cache(maxsize=128)
def compiled(context: cl.Context, device: cl.Device, source: str, options: str = "") -> cl.Program:
    def built(program: cl.Program) -> cl.Program:
        program.build(options, [device])
        return program

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)  # most drivers log something on success
        if binary := _saved_binary(device, source, options):
            with suppress(cl.Error):
                return built(cl.Program(context, [device], [binary]))
        try:
            program = built(cl.Program(context, source))
            if not (edits := retargeting.edits(source)):
                return program
            binary = _binary(program, device)
            for old, new in edits:
                binary = binary.replace(old.encode(), new.encode())
            return built(cl.Program(context, [device], [binary]))
        except cl.Error as error:
            raise BuildError(str(error)) from error


def save(context: cl.Context, device: cl.Device, source: str, options: str = "") -> None:
    """Lets later processes start without compiling. A cache that cannot be written is only slower."""
    if _saved_binary(device, source, options):
        return
    program, file = compiled(context, device, source, options), _cache_file(device, source, options)
    binary = _binary(program, device)
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as partial:
            partial.write(_checksum(file, binary) + binary)
        Path(partial.name).replace(file)


def trim_cache() -> None:
    """Drops the oldest binaries beyond the cache's size."""
    with suppress(OSError):
        total = 0
        for status, file in sorted(((f.stat(), f) for f in cache_folder().iterdir()), key=lambda e: -e[0].st_mtime):
            total += status.st_size
            if total > _LARGEST_CACHE_BYTES:
                file.unlink()
