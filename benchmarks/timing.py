"""The one way in which everything that runs asynchronously is timed."""

import statistics
from collections.abc import Callable

from clpick.tuner.timing import stopwatch

_BATCH_SECONDS = 0.015
_BATCHES = 9


def median_seconds(run: Callable[[], object], finish: Callable[[], object], batches: int = _BATCHES) -> float:
    """Wall clock for each of many back-to-back calls, after a warm-up."""
    watch = stopwatch(run, finish)
    watch(1)
    calls = max(1, min(500, int(_BATCH_SECONDS / watch(2))))
    # The first half is the warm-up: clocks rise, and a CPU's threads spread over its cores.
    return statistics.median([watch(calls) for _ in range(2 * batches)][batches:])
