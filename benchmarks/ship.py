"""Tunes the built-in networks on this device and rewrites the shipped database with the winners.

OTHERS are databases from other devices. Shipped rows that nothing replaces stay, unless they are stale.
"""

import shutil
import tempfile
from pathlib import Path

import click

import clpick
from benchmarks.compare import equally_weighted
from clpick.device import resolve_device
from clpick.selector.evidence import staleness
from clpick.store.location import SHIPPED
from clpick.workloads.networks import NETWORKS


@click.command(help=__doc__)
@click.argument("others", nargs=-1, type=click.Path(exists=True))
@click.option("--db", default="build/shipping.db", show_default=True, help="Where to tune.")
@click.option("--budget", default=900.0, show_default=True, help="0 takes only what the databases hold.")
def main(others: tuple[str, ...], db: str, budget: float) -> None:
    problems = dict.fromkeys(layer.problem for name in NETWORKS for layer in clpick.load_workload(name))
    if budget:
        device = resolve_device(None)
        clpick.tune(equally_weighted(list(problems), device), device, db, budget)
    winners = {
        (winner.device, winner.problem): winner
        for path in (SHIPPED, *others, db)
        if Path(path).exists()
        for winner in clpick.Database(path).winners()
        if winner.problem in problems and not staleness(winner)
    }
    with tempfile.TemporaryDirectory() as folder:
        fresh = Path(folder, SHIPPED.name)
        clpick.Database(fresh, writable=True).add(winners.values())
        shutil.copyfile(fresh, SHIPPED)
    click.echo(f"{len(winners)} winners for {len(problems)} layers, {SHIPPED.stat().st_size} bytes")


if __name__ == "__main__":
    main()
