"""Tells a regression from noise."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from clpick.selector.choice import Choice
from clpick.tuner.timing import Timing, summary

Verdict = Literal["ok", "faster", "regressed", "inconclusive", "new", "failed"]

MOST_NOISE = 0.5  # however scattered its reference, a layer cannot slow down without bound
_BUSY = 1.15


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
class Record:
    """One problem's timings so far."""

    choice: Choice
    reference: Timing | None
    tolerance: float
    sessions: list[list[float]] = field(default_factory=list)
    failure: str = ""
    contention: float = 1.0

    @property
    def _margin(self) -> float:
        return 1 + self.tolerance + (min(self.reference.spread, MOST_NOISE) if self.reference else 0)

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
