"""Turns the JSON of `benchmarks.compare` into the documentation's tables and chart."""

import json
from pathlib import Path

import click
from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.tables import Roofline, print_table, ratio

_ROWS = click.Path(exists=True, path_type=Path)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("rows", type=_ROWS)
@click.option("--roofline", type=float, nargs=3, required=True, metavar="TFLOP/S GB/S LAUNCH_US")
def table(rows: Path, roofline: tuple[float, float, float]) -> None:
    print_table(json.loads(rows.read_text()), Roofline(*roofline))


@main.command()
@click.option("--panel", "panels", type=(str, _ROWS), multiple=True, required=True, metavar="TITLE ROWS")
@click.option("--output", default="docs/speed.svg", show_default=True)
def chart(panels: tuple[tuple[str, Path], ...], output: str) -> None:
    """Each layer against its fastest peer."""
    runs = {title: json.loads(file.read_text()) for title, file in panels}
    names = list(dict.fromkeys(row["name"] for rows in runs.values() for row in rows))
    figure = Figure(figsize=(9, 5), layout="constrained")
    for axes, (title, rows) in zip(
        figure.subplots(1, len(runs), sharex=True, sharey=True, squeeze=False)[0], runs.items(), strict=True
    ):
        for batch in sorted({row["batch"] for row in rows}):
            own = [row for row in rows if row["batch"] == batch]
            ratios = [min(ratio(row, peer) for peer in row["peers"]) for row in own]
            axes.plot(ratios, [names.index(row["name"]) for row in own], "o", label=f"batch {batch}")
        axes.axvline(1, color="black", linewidth=1)
        axes.set_xscale("log")
        axes.set_xticks(ticks := (0.5, 1, 2, 4, 8), [f"{tick:g}x" for tick in ticks])
        axes.set_yticks(range(len(names)), names)
        axes.set(title=title, xlabel="Speed over the fastest peer", ylim=(len(names) - 0.5, -0.5))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "clpick"}):
        figure.savefig(output, metadata={"Creator": None, "Date": None} if output.endswith(".svg") else None)


if __name__ == "__main__":
    main()
