"""The library call `tune_farm`."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from typing_extensions import Unpack

from clpick.device import Device
from clpick.errors import ArgumentError, needs_extra
from clpick.problem import Problem
from clpick.selector import selection
from clpick.store.database import Database
from clpick.store.location import DatabasePath
from clpick.tuner.campaign import EFFORTS, Progress
from clpick.tuner.tuning import TunedChoice, _as_layer
from clpick.workloads import Layer

if TYPE_CHECKING:
    from distributed import Client


def tune_farm(
    problems: Iterable[Problem | Layer] | Problem,
    scheduler: str | Client,
    db: DatabasePath = None,
    budget: float = 60.0,
    *,
    device: str | int | None = None,
    effort: str = "normal",
    local_only: bool = False,
    workers: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    **options: Unpack[selection.Options],
) -> dict[Device, list[TunedChoice]]:
    """`tune` on the workers of a Dask scheduler. Returns, for each kind of device, a choice for each entry.

    `budget` is the whole run's time by the clock. Each worker looks `device` up among its own.
    """
    with needs_extra("farm"):
        from clpick.farm.connection import connected
        from clpick.farm.coordinator import Coordinator, Request
    started = time.monotonic()
    layers = _checked(problems, budget, effort, workers)
    counts: Counter[Problem] = Counter()
    for layer in layers:
        counts[layer.problem] += layer.count
    limits = selection.restrictions(**options)._asdict()
    search = {"effort": effort, "local_only": local_only, "workers": workers}
    request = Request(counts, device, started, budget, limits, search, progress or (lambda _: None))
    with connected(scheduler) as client:
        database = Database(db, writable=True)
        coordinator = Coordinator(client, database, request)
        coordinator.run()

    def result(problem: Problem, kind: Device) -> TunedChoice:
        entry = coordinator.backlogs[kind].entries[problem]
        choice = selection.select(problem, kind, database.path, **limits)
        return TunedChoice(
            **vars(choice), untuned_seconds=entry.untuned_seconds, trials=entry.trials, failures=entry.failures
        )

    kinds = sorted(coordinator.backlogs, key=lambda kind: (kind.name, kind.fingerprint))
    return {kind: [result(layer.problem, kind) for layer in layers] for kind in kinds}


def _checked(
    problems: Iterable[Problem | Layer] | Problem, budget: float, effort: str, workers: int | None
) -> list[Layer]:
    """Mistakes are caught here, not on every worker."""
    if not budget > 0:
        raise ArgumentError(f"the budget is a positive number of seconds, not {budget}")
    if effort not in EFFORTS:
        raise ArgumentError(f"effort is one of {', '.join(EFFORTS)}, not {effort!r}")
    if workers is not None and workers < 1:
        raise ArgumentError(f"tuning needs at least one worker, not {workers}")
    return [_as_layer(entry) for entry in ([problems] if isinstance(problems, (Problem, Layer, str)) else problems)]
