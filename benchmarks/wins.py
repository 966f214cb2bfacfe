"""How often each kernel wins, and how near it comes otherwise, over the layers in a database."""

from collections import defaultdict

import click

import clpick


@click.command(help=__doc__)
@click.argument("db")
def main(db: str) -> None:
    database, behind = clpick.Database(db), defaultdict(list)
    wins: dict[str, int] = defaultdict(int)
    for winner in database.winners():
        wins[winner.kernel] += 1
        best: dict[str, float] = {}
        for trial in database.trials(winner.problem, winner.device):
            if trial.seconds:
                best[trial.kernel] = min(trial.seconds, best.get(trial.kernel, trial.seconds))
        for kernel, seconds in best.items():
            behind[kernel].append(seconds / min(best.values()))
    click.echo("| Kernel | Layers tried | Wins | Within 10% | Nearest |\n|---|---|---|---|---|")
    for kernel, ratios in sorted(behind.items(), key=lambda entry: -wins[entry[0]]):
        near = sum(ratio <= 1.1 for ratio in ratios)
        click.echo(f"| {kernel} | {len(ratios)} | {wins[kernel]} | {near} | {min(ratios):.2f}x |")


if __name__ == "__main__":
    main()
