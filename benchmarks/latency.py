"""How long selecting takes, through the library and the commands."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

import clpick

TARGET = clpick.Device.from_name("Mali-G52")
HOPPER = replace(
    clpick.Device.from_name("nvidia"),
    name="NVIDIA Hopper",
    compute_capability=90,
    compute_units=132,
    max_group_size=1024,
    max_item_sizes=(1024, 1024, 64),
)
_TRIALS_OF_A_LAYER = 100


def median(calls: Iterable[Callable[[], object]]) -> float:
    return statistics.median(timeit.timeit(call, number=1) for call in calls)


def new_shapes(device: clpick.Device, db: Path, offset: int) -> float:
    layers = [layer.problem for name in ("resnet50", "inception_v3") for layer in clpick.load_workload(name)]
    return median(partial(clpick.select, replace(problem, batch=offset), device, db) for problem in layers)


def fill(db: Path, trials: int) -> None:
    """Made-up timings of real configs, in a file that is thrown away."""
    layers = [layer.problem for name in ("resnet50", "inception_v3") for layer in clpick.load_workload(name)]
    ranked = {problem: clpick.rank(problem, TARGET, db) for problem in layers}
    database = clpick.Database(db, writable=True)
    for batch in range(1, 1 + -(-trials // (_TRIALS_OF_A_LAYER * len(layers)))):
        database.add(
            clpick.Trial(
                TARGET,
                batched,
                choice.kernel,
                dict(choice.config),
                "",
                seconds=batch * choice.seconds * (1 + number / 100),
            )
            for problem, choices in ranked.items()
            for batched in [replace(problem, batch=2 * batch)]
            for number in range(_TRIALS_OF_A_LAYER)
            for choice in [choices[number % len(choices)]]
        )


def command(*arguments: str) -> float:
    return median(
        [partial(subprocess.run, [sys.executable, "-m", "clpick", *arguments], capture_output=True, check=True)] * 7
    )


@click.command(help=__doc__)
@click.option("--trials", default=10**6, show_default=True, help="In the large database.")
def main(trials: int) -> None:
    def report(label: str, seconds: float) -> None:
        click.echo(f"{label:62}{seconds * 1e3:10.4f} ms")

    del os.environ["CLPICK_SHIPPED"]  # as users run it
    with tempfile.TemporaryDirectory() as folder:
        empty, large = Path(folder, "empty.db"), Path(folder, "large.db")
        repeat = partial(clpick.select, clpick.Conv2d(1, 64, 56, 56, 64, 3), TARGET, empty)
        repeat()
        report("select, repeated", timeit.timeit(repeat, number=100_000) / 100_000)
        for device in (TARGET, clpick.Device.from_name("cpu"), HOPPER):
            report(f"select, a new shape, {device.name}", new_shapes(device, empty, 3))
        report("clpick --help", command("--help"))
        report(
            "clpick select resnet50 --target Mali-G52",
            command("select", "resnet50", "--target", "Mali-G52", "--db", str(empty)),
        )
        fill(large, trials)
        time.sleep(2)  # a file written moments ago is read afresh twice a second
        report(f"select, a new shape, {trials} trials stored", new_shapes(TARGET, large, 33))
        report(
            "clpick select resnet50 --target Mali-G52, the same",
            command("select", "resnet50", "--target", "Mali-G52", "--db", str(large)),
        )


if __name__ == "__main__":
    main()
