"""Wall-clock timing of whole plans, called back to back as users call them."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

MOST_PENDING_LAUNCHES = 192  # some drivers fail with over 256 in a queue
_BATCH_SECONDS = 0.002
_SEARCH_BATCHES = 3
_FINAL_ROUNDS = (3, 11)  # the fewest, for slow layers, and the most
_FINAL_SECONDS = 0.25
_COLD_SECONDS = 0.01  # a longer run hardly notices
_LEAST_GAIN = 0.01

Stopwatch = Callable[[int], float]
"""Runs a plan so many times, waits, and returns the seconds for each."""


class Timing(NamedTuple):
    seconds: float
    spread: float


def stopwatch(run: Callable[[], object], finish: Callable[[], object]) -> Stopwatch:
    def timed(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            run()
        finish()
        return (time.perf_counter() - start) / calls

    return timed


def summary(samples: Sequence[float]) -> Timing:
    """A clock that stood still or ran backwards gives no timing."""
    valid = [sample for sample in samples if sample > 0]
    if not valid:
        raise ValueError("the clock gave no positive duration")
    middle = statistics.median(valid)
    lower, _, upper = statistics.quantiles(valid, method="inclusive") if len(valid) > 1 else (middle,) * 3
    return Timing(middle, (upper - lower) / middle)


def _calls_in_a_batch(seconds: float, launches: int) -> int:
    return max(1, min(MOST_PENDING_LAUNCHES // launches, round(_BATCH_SECONDS / max(seconds, 1e-7))))


def measure(watch: Stopwatch, launches: int, best: float) -> Timing:
    """Spends less on a plan the further it is behind `best`."""
    samples = [watch(1)]
    if samples[0] > max(3 * best, _BATCH_SECONDS):
        return summary(samples)
    calls = _calls_in_a_batch(min(samples[0], watch(1)), launches)
    samples = [watch(calls)]
    while len(samples) < _SEARCH_BATCHES and min(samples) < 1.5 * best:
        samples.append(watch(calls))
    return summary(samples)


def interleave(watches: Sequence[Stopwatch], launches: int) -> list[list[float]]:
    """Each plan's timings, taken in turns and in alternating order so that a drifting clock favours none."""
    warm = [min(watch(1), watch(1)) for watch in watches]
    calls = _calls_in_a_batch(min(warm), launches)
    rounds = max(_FINAL_ROUNDS[0], min(_FINAL_ROUNDS[1], int(_FINAL_SECONDS / (calls * max(sum(warm), 1e-7)))))
    samples: list[list[float]] = [[] for _ in watches]
    for turn in range(rounds):
        for index in range(len(watches))[:: -1 if turn % 2 else 1]:
            if len(watches) > 1 and warm[index] < _COLD_SECONDS:
                watches[index](1)  # the others have pushed its data out of the caches
            samples[index].append(watches[index](calls))
    return samples


def standings(samples: Sequence[Sequence[float]]) -> list[int]:
    """Indices, best first. Index 0 is the incumbent, which leads unless it loses nearly every round."""

    def ratios(index: int) -> list[float]:
        return sorted(
            own / other for own, other in zip(samples[index], samples[0], strict=True) if min(own, other) > 0
        ) or [1.0]

    def beats_incumbent(index: int) -> bool:
        found = ratios(index)
        return found[len(found) * 3 // 4] < 1 and statistics.median(found) < 1 - _LEAST_GAIN

    challengers = sorted(range(1, len(samples)), key=lambda index: statistics.median(ratios(index)))
    ahead = [index for index in challengers if beats_incumbent(index)]
    return [*ahead, 0, *(index for index in challengers if index not in ahead)]
