"""Fits the cost model's rates to the trials in databases from devices of one architecture. Needs scipy."""

import math
from collections.abc import Iterator

import click
import numpy as np
from scipy.optimize import least_squares

import clpick
from clpick.device.architectures import Rates
from clpick.selector.estimate import estimate
from clpick.selector.evidence import plan_if_valid

_LAYER_OFFSET_FORGIVEN = 0.6  # ranking needs the differences within a layer more than its absolute time
_PULL_TO_START = 0.5


def observations(paths: tuple[str, ...]) -> Iterator[list[tuple[clpick.Trial, clpick.Plan]]]:
    for path in paths:
        database = clpick.Database(path)
        for winner in database.winners():
            timed = [trial for trial in database.trials(winner.problem, winner.device) if trial.seconds]
            plans = [
                plan_if_valid(trial.kernel, trial.problem, trial.device, clpick.Config(trial.config)) for trial in timed
            ]
            some = [*zip(timed, plans, strict=True)][:: 1 + len(timed) // 50]
            yield [(trial, plan) for trial, plan in some if plan and plan.digest == trial.plan_hash]


@click.command(help=__doc__)
@click.argument("databases", nargs=-1, required=True)
def main(databases: tuple[str, ...]) -> None:
    layers = [layer for layer in observations(databases) if layer]
    devices = {id(trial.device): trial.device for layer in layers for trial, _ in layer}.values()
    start = next(iter(devices)).traits.rates
    names = [name for name in Rates._fields if getattr(start, name) > 0]
    origin = np.log([getattr(start, name) for name in names])

    def errors(logs: np.ndarray) -> list[np.ndarray]:
        rates = start._replace(**dict(zip(names, map(math.exp, logs), strict=True)))
        for device in devices:
            vars(device)["traits"] = device.traits._replace(rates=rates)
        return [
            np.log([estimate(plan, trial.problem, trial.device) / trial.seconds for trial, plan in layer])
            for layer in layers
        ]

    def residuals(logs: np.ndarray) -> np.ndarray:
        centred = [error - _LAYER_OFFSET_FORGIVEN * np.median(error) for error in errors(logs)]
        return np.concatenate([*centred, _PULL_TO_START * (logs - origin)])

    fitted = least_squares(residuals, origin, loss="soft_l1", f_scale=0.2, max_nfev=20, ftol=1e-3).x
    for label, logs in (("before", origin), ("after", fitted)):
        found = errors(logs)
        picks = [
            layer[np.argmin(error + np.log([trial.seconds for trial, _ in layer]))][0].seconds
            for layer, error in zip(layers, found, strict=True)
        ]
        regret = np.log(
            [pick / min(trial.seconds for trial, _ in layer) for pick, layer in zip(picks, layers, strict=True)]
        )
        click.echo(
            f"{label}: median error {math.exp(np.median(np.abs(np.concatenate(found)))):.2f}x; "
            f"each layer's favourite is {math.exp(regret.mean()):.2f}x its best (worst {math.exp(regret.max()):.2f}x)"
        )
    click.echo(", ".join(f"{name}={math.exp(value):.3g}" for name, value in zip(names, fitted, strict=True)))


if __name__ == "__main__":
    main()
