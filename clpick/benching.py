"""The library call `bench`: times the current choices again, and tells a regression from noise."""

from __future__ import annotations

import hashlib
import json
import math
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from typing_extensions import Unpack

from clpick.device import Device, DeviceLike
from clpick.device.lookup import find_attached
from clpick.errors import ArgumentError, ClpickWarning
from clpick.problem import Problem
from clpick.selector import selection
from clpick.selector.choice import Choice
from clpick.selector.evidence import Sources
from clpick.store import location
from clpick.store.location import DatabasePath
from clpick.tuner.campaign import default_workers
from clpick.tuner.process import StepFailed
from clpick.tuner.runner import Attempt, Runner
from clpick.tuner.timing import Timing, summary
from clpick.tuner.turns import Turns
from clpick.workloads.layer import Layer, as_layers

File: TypeAlias = "str | os.PathLike[str]"
Verdict = Literal["ok", "faster", "regressed", "inconclusive", "new", "failed"]

_SESSIONS = 3  # each in a new process, since one process's memory layout can be unlucky throughout
_SECOND_LOOK_SECONDS = 0.5  # for each suspect layer in each later session
_PAUSE_SECONDS = 1.0
_PATIENCE_SECONDS = 120.0
_MOST_NOISE = 0.5  # however scattered its reference, a layer cannot slow down without bound
_PROBE_SECONDS = 0.2
_BUSY = 1.15
_LARGEST_BASELINE_BYTES = 2**26


@dataclass(frozen=True)
class BenchResult:
    choice: Choice
    verdict: Verdict
    seconds: float | None  # the median of the best session; None if the choice failed
    spread: float | None
    reference_seconds: float | None
    message: str = ""

    def to_dict(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "choice"}
        chosen, device = self.choice.to_dict(), self.choice.device
        identity = {name: chosen[name] for name in ("problem", "kernel", "config", "origin", "device")}
        return identity | {"product": device.product, "fingerprint": device.fingerprint} | own


@dataclass
class _Record:
    """One problem's timings so far."""

    choice: Choice
    reference: Timing | None
    tolerance: float
    sessions: list[list[float]] = field(default_factory=list)
    failure: str = ""
    contention: float = 1.0

    @property
    def _margin(self) -> float:
        return 1 + self.tolerance + (min(self.reference.spread, _MOST_NOISE) if self.reference else 0)

    @property
    def _excess(self) -> float:
        """Noise only adds time, so the fastest batch is the one that has to be too slow."""
        fastest = min(sample for samples in self.sessions for sample in samples if sample > 0)
        return fastest / (self.reference.seconds * self._margin) if self.reference else 0.0

    @property
    def is_suspect(self) -> bool:
        return not self.failure and self._excess > 1

    def result(self) -> BenchResult:
        before = self.reference.seconds if self.reference else None
        if self.failure:
            return BenchResult(self.choice, "failed", None, None, before, self.failure)
        seconds, spread = min(map(summary, self.sessions))
        # Threads that wait for each other lose more than their share of the processor.
        if self.is_suspect and self.contention > _BUSY and self._excess < self.contention**2:
            message = f"other programs left only {1 / self.contention:.0%} of the processor"
            return BenchResult(self.choice, "inconclusive", seconds, spread, before, message)
        if before is None or self.is_suspect:
            return BenchResult(self.choice, "regressed" if before else "new", seconds, spread, before)
        if seconds > before * self._margin:
            return BenchResult(self.choice, "ok", seconds, spread, before, "noisy: its fastest batch was in time")
        return BenchResult(self.choice, "faster" if seconds * self._margin < before else "ok", seconds, spread, before)


def bench(
    problems: Iterable[Problem | Layer] | Problem,
    device: DeviceLike = None,
    db: DatabasePath = None,
    *,
    baseline: File | None = None,
    save: File | None = None,
    tolerance: float = 0.1,
    progress: Callable[[Layer], None] | None = None,
    **options: Unpack[selection.Options],
) -> list[BenchResult]:
    """Checks and times what `select` answers for each entry. Never writes the database.

    The reference is the stored time, or else the one in `baseline`, a file that `save` wrote. A layer has regressed
    if it stays slower by more than `tolerance`, a share of the reference, and the noise.
    """
    if not 0 <= tolerance < math.inf:
        raise ArgumentError(f"the tolerance is a share of the reference time, from 0 up, not {tolerance}")
    layers = as_layers(problems)
    attached = find_attached(device).device
    if save is not None:
        _check_destination(Path(save).expanduser())
    choices = {layer.problem: selection.select(layer.problem, attached, db, **options) for layer in layers}
    if baseline is None:
        references = _stored_times(choices.values(), db, selection.restrictions(**options) != selection.restrictions())
    else:
        references = _baseline_times(Path(baseline).expanduser(), attached)
    records = {problem: _Record(choice, references.get(problem), tolerance) for problem, choice in choices.items()}
    named = {layer.problem: layer for layer in layers}
    _measure(list(records.values()), attached, lambda problem: progress and progress(named[problem]))
    results = [records[layer.problem].result() for layer in layers]
    if save is not None:
        _save(Path(save).expanduser(), layers, results)
    return results


def document(layers: Sequence[Layer], results: Sequence[BenchResult]) -> list[dict[str, Any]]:
    """What a baseline holds, and what `clpick bench --json` prints."""
    return [
        {"name": layer.name, "count": layer.count, **one.to_dict()} for layer, one in zip(layers, results, strict=True)
    ]


def _measure(records: list[_Record], device: Device, announce: Callable[[Problem], object]) -> None:
    turns = Turns(device, lambda: False)
    with tempfile.TemporaryDirectory(prefix="clpick-") as scratch:
        timer = Runner(device, turns, Path(scratch), _PATIENCE_SECONDS, 0, lambda: False)
        try:
            for session in range(_SESSIONS):
                time.sleep(_PAUSE_SECONDS if session and records else 0)
                for record in records:
                    announce(record.choice.problem)
                    try:
                        record.sessions.append(
                            timer.samples(Attempt.of(record.choice), _SECOND_LOOK_SECONDS if session else 0)
                        )
                    except StepFailed as failure:
                        record.failure = f"{failure.status}: {failure}"
                        timer.stop()
                    if session and record.is_suspect and device.is_cpu:
                        with turns.timing():
                            record.contention = max(record.contention, _contention(default_workers(device)))
                timer.stop()
                records = [record for record in records if record.is_suspect]
        finally:
            timer.stop()


def _contention(cores: int) -> float:
    """Wall time over processor time, with a thread on each core: 1 on an idle machine."""
    block = bytes(2**20)  # hashing this much releases the interpreter's lock

    def spin(_: int) -> float:
        started, used = time.perf_counter(), time.thread_time()
        while time.perf_counter() < started + _PROBE_SECONDS:
            hashlib.sha256(block)
        return (time.perf_counter() - started) / (time.thread_time() - used)

    with ThreadPoolExecutor(cores) as threads:
        return max(threads.map(spin, range(cores)))


def _stored_times(choices: Iterable[Choice], db: DatabasePath, restricted: bool) -> dict[Problem, Timing]:
    """A stale winner counts too, since a new version's choice should be no slower than the old one's."""
    sources = Sources([path for path in location.search_paths(db) if location.stamp(path)])
    times = {}
    for choice in choices:
        leaders = sources.about(choice.problem, choice.device).own
        if choice.origin == "measured":
            leaders = [one for one in leaders if (one.kernel, one.seconds) == (choice.kernel, choice.seconds)]
        elif restricted:
            leaders = [one for one in leaders if one.kernel == choice.kernel]
        if leaders and leaders[0].seconds:
            times[choice.problem] = Timing(leaders[0].seconds, leaders[0].spread or 0.0)
    return times


class _Saved(NamedTuple):
    product: str
    fingerprint: str
    problem: Problem
    timing: Timing


def _saved(row: dict[str, Any]) -> _Saved:
    timing = Timing(row["seconds"], row["spread"])
    if not (0 < timing.seconds < math.inf and timing.spread >= 0):
        raise ValueError(f"{timing.seconds} s with a spread of {timing.spread} is no measurement")
    return _Saved(row["product"], row["fingerprint"], Problem.from_dict(row["problem"]), timing)


def _read_baseline(path: Path) -> list[_Saved]:
    try:
        if path.stat().st_size > _LARGEST_BASELINE_BYTES:
            raise ValueError(f"it is over {_LARGEST_BASELINE_BYTES >> 20} MiB")
        rows = json.loads(path.read_bytes())
        if not isinstance(rows, list):
            raise ValueError("it is not a list of layers")
        return [_saved(row) for row in rows if row["verdict"] != "failed"]
    except OSError as error:
        raise ArgumentError(f"{path}: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ArgumentError(f"{path}: is not a baseline that `clpick bench` saved ({error})") from error


def _baseline_times(path: Path, device: Device) -> dict[Problem, Timing]:
    rows = _read_baseline(path)
    if others := [row.product for row in rows if row.product != device.product]:
        raise ArgumentError(f"{path}: was measured on {others[0]}, not on {device.product}")
    if any(row.fingerprint != device.fingerprint for row in rows):
        warnings.warn(f"{path} was measured with another driver or core count", ClpickWarning, stacklevel=3)
    return {row.problem: row.timing for row in rows}


def _save(path: Path, layers: Sequence[Layer], results: Sequence[BenchResult]) -> None:
    try:
        path.write_text(json.dumps(document(layers, results), indent=1) + "\n")
    except OSError as error:
        raise ArgumentError(f"{path}: {error.strerror}") from error
    if any(one.verdict == "inconclusive" or (one.spread or 0) > _MOST_NOISE for one in results):
        message = f"{path} holds noisy times, which would let regressions pass; save it again on an idle machine"
        warnings.warn(message, ClpickWarning, stacklevel=3)


def _check_destination(path: Path) -> None:
    """Before anything is measured. Only a baseline is ever replaced."""
    if not os.path.isdir(path.parent) or os.path.isdir(path):  # noqa: PTH112 (takes any length)
        raise ArgumentError(f"{path}: a baseline is saved to a file, in a folder that exists")
    if os.path.isfile(path) and path.stat().st_size:  # noqa: PTH113
        try:
            _read_baseline(path)
        except ArgumentError:
            raise ArgumentError(f"{path}: is not a baseline, so it is left as it is. Name another file.") from None
