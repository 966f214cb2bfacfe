"""Tunes a network three times from empty databases and once for five times as long, then times the results."""

import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import click

import clpick
from benchmarks.selector_quality import time_side_by_side
from clpick.device.lookup import find_attached
from clpick.runtime.queues import queue_for

_BUILD_ALL = """
import sys, time, numpy, pyopencl, clpick
from clpick.device.lookup import find_attached
queue = pyopencl.CommandQueue(pyopencl.Context([find_attached(None).handle]))
problems = [layer.problem for layer in clpick.load_workload(sys.argv[1])]
weights = [numpy.ones(problem.weights_shape, problem.dtype) for problem in problems]
started = time.perf_counter()
built = [clpick.build(clpick.select(problem, db=sys.argv[2]), queue, w) for problem, w in zip(problems, weights)]
print(f"{time.perf_counter() - started:.2f} s")
"""


@click.command(help=__doc__)
@click.argument("workload", default="resnet50")
@click.option("--budget", default=60.0, show_default=True)
@click.option("--folder", default="build/budgets", type=click.Path(path_type=Path), help="Its databases are reused.")
@click.option("--repeats", default=3, show_default=True)
def main(workload: str, budget: float, folder: Path, repeats: int) -> None:
    python = partial(subprocess.run, check=True, text=True, stdout=subprocess.PIPE)
    runs = {f"run{number + 1}": budget for number in range(repeats)} | {"long": 5 * budget}
    for name, seconds in runs.items():
        if not (db := folder / f"{name}.db").exists():
            started = time.monotonic()
            arguments = ["tune", workload, "--budget", str(seconds), "--db", db]
            python([sys.executable, "-m", "clpick", *arguments], stderr=subprocess.DEVNULL)
            took, trials = time.monotonic() - started, len(clpick.Database(db).trials())
            click.echo(f"{name}: {trials} trials in {took:.1f} s of {seconds:g}")
    built = python([sys.executable, "-c", _BUILD_ALL, workload, folder / "run1.db"]).stdout
    click.echo(f"Selecting and building every layer in a new process: {built}", nl=False)

    (device, handle), layers, names = find_attached(None), clpick.load_workload(workload), ["untuned", *runs]
    timings = [
        time_side_by_side([clpick.select(one.problem, device, folder / f"{n}.db") for n in names], queue_for(handle), 5)
        for one in layers
    ]
    for number, name in enumerate(names):
        total = sum(layer.count * own[number] for layer, own in zip(layers, timings, strict=True))
        ratios = [own[number] / own[0] for own in timings]
        click.echo(
            f"{name}: {total * 1e3:.4g} ms; over the untuned choice, the median layer takes "
            f"{statistics.median(ratios):.2f}x and the worst {max(ratios):.2f}x"
        )


if __name__ == "__main__":
    main()
