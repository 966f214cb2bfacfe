"""Kills tuners at random moments while eight write one database, and watches memory over 1,000 layers. Needs psutil."""

import contextlib
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click
import psutil

import clpick

_WRITERS = 8
_TUNER = """
import os, sys, clpick
def committed(progress):
    os.write(1, f"{progress.latest.plan_hash}\\n".encode())
gemm = clpick.Gemm(40, 48, int(sys.argv[2]))
clpick.tune(gemm, db=sys.argv[1], budget=600, effort="exhaustive", workers=1, progress=committed)
"""


def killed_tuner(db: Path, number: int) -> list[str]:
    """The plans that it reported as committed."""
    with subprocess.Popen([sys.executable, "-c", _TUNER, db, str(16 + number)], stdout=subprocess.PIPE) as tuner:
        first = tuner.stdout.readline()
        time.sleep(random.Random(number).uniform(0, 4))
        tuner.kill()
        return (first + tuner.stdout.read()).decode().split()


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--count", default=50, show_default=True)
def kills(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(_WRITERS) as threads:
        db = Path(folder, "shared.db")
        reported = {plan for plans in threads.map(partial(killed_tuner, db), range(count)) for plan in plans}
        lost = reported - {trial.plan_hash for trial in clpick.Database(db).trials()}
        faults = clpick.Database(db).check()
        click.echo(f"{count} kills: {len(lost)} of {len(reported)} committed trials lost; {len(faults)} faults")


@main.command()
@click.option("--layers", "count", default=1000, show_default=True)
@click.option("--budget", default=1200.0, show_default=True)
def memory(count: int, budget: float) -> None:
    problems = [clpick.Conv2d(1, 32, 14 + i // 40, 14 + i % 40, 32, 3 if i % 4 == 0 else 1) for i in range(count)]
    tuner, peak, shown = psutil.Process(), 0, 0

    def watch(progress) -> None:
        nonlocal peak, shown
        for worker in tuner.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, worker.memory_info().rss)
        if progress.measured_layers >= shown + count / 10:
            own = tuner.memory_info().rss >> 20
            click.echo(f"{progress.measured_layers} layers: tuner {own} MiB, largest worker {peak >> 20} MiB")
            peak, shown = 0, progress.measured_layers
        if progress.measured_layers == count:
            raise SystemExit

    with tempfile.TemporaryDirectory() as folder:
        clpick.tune(problems, db=Path(folder, "tuning.db"), budget=budget, progress=watch)


if __name__ == "__main__":
    main()
