"""Trials needed to come within 5% of the optimum of recorded spaces: our search, and Kernel Tuner's strategies."""

import contextlib
import io
import json
import math
import random
import statistics
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import click
import kernel_tuner
import numpy as np
from kernel_tuner.runners.simulation import SimulationRunner

import clpick
from benchmarks.record_spaces import Narrowed, spaces
from clpick.selector.estimate import estimate
from clpick.tuner.search import Arm, Search
from clpick.tuner.surrogate import Lessons

_CLOSE = 1.05
_STRATEGIES = (
    "random_sample", "genetic_algorithm", "pso", "firefly_algorithm", "simulated_annealing", "dual_annealing",
    "diff_evo", "basinhopping", "mls", "greedy_mls", "ordered_greedy_mls", "greedy_ils", "bayes_opt",
)  # fmt: skip


class Arrived(BaseException):
    """Ends a strategy's run, whatever it catches."""


class Recording:
    def __init__(self, candidate: Narrowed, problem: clpick.Problem, trials: list[clpick.Trial]) -> None:
        device = trials[0].device
        timed = {trial.plan_hash: trial.seconds for trial in trials if not trial.comparison}
        plans = candidate.plans(problem, device)
        if missing := sum(plan.digest not in timed for plan in plans.values()):
            raise click.ClickException(f"{missing} of {len(plans)} configs of {candidate.name} are not recorded")
        self.seconds = {config: timed[plan.digest] for config, plan in plans.items() if timed[plan.digest]}
        self.modelled = {config: estimate(plans[config], problem, device) for config in self.seconds}
        self.space, self.first = candidate.space(problem, device), candidate.default(problem, device)
        self.good = {config for config, time in self.seconds.items() if time <= _CLOSE * min(self.seconds.values())}

    def ours(self, seed: int) -> float:
        """From an empty database, with nothing learnt from other layers. The arm's name seeds it."""
        name, lessons = str(seed), Lessons()
        search = Search({name: Arm(name, self.space, self.modelled.get, self.first, lessons)}, lessons)
        config, trials = self.first if self.first in self.seconds else search.proposal().config, 1
        while config not in self.good:
            search.record(name, config, self.seconds[config])
            if (proposal := search.proposal()) is None:
                return math.inf
            config, trials = proposal.config, trials + 1
        return trials

    def write_cache(self, file: Path) -> None:
        others = dict.fromkeys(("compile_time", "verification_time", "benchmark_time", "framework_time"), 0)
        cache = {
            ",".join(str(config[name]) for name in self.space): {**config, "time": seconds * 1e3, **others}
            for config, seconds in self.seconds.items()
        }
        header = {"device_name": "recorded", "kernel_name": "kernel", "problem_size": [1], "objective": "time"}
        parameters = {"tune_params_keys": list(self.space), "tune_params": self.space}
        file.write_text(json.dumps(header | parameters | {"cache": cache}))

    def theirs(self, strategy: str, seed: int, cache: Path) -> float:
        """Like ours, it is told which configs are valid, and pays for each only once."""
        valid, good = ({tuple(one[name] for name in self.space) for one in some} for some in (self.seconds, self.good))
        tried, run = set(), SimulationRunner.run

        def is_valid(config):
            return tuple(config[name] for name in self.space) in valid

        def counted(runner, configs, options):
            configs = list(configs)
            for config in filter(valid.__contains__, map(tuple, configs)):
                tried.add(config)
                if config in good:
                    raise Arrived
            return run(runner, configs, options)

        random.seed(seed)
        np.random.seed(seed)
        with mock.patch.object(SimulationRunner, "run", counted), contextlib.redirect_stdout(io.StringIO()):
            try:
                kernel_tuner.tune_kernel(
                    "kernel", "void kernel() {}", 1, [], {name: list(values) for name, values in self.space.items()},
                    restrictions=[is_valid],
                    lang="C", cache=str(cache), simulation_mode=True, quiet=True,
                    strategy=strategy, strategy_options={"max_fevals": len(valid)},
                )  # fmt: skip
            except Arrived:
                return len(tried)
        return math.inf


@click.command(help=__doc__)
@click.argument("databases", nargs=-1, required=True)
@click.option("--seeds", default=20, show_default=True)
@click.option("--strategy", "strategies", multiple=True, default=_STRATEGIES)
def main(databases: tuple[str, ...], seeds: int, strategies: tuple[str, ...]) -> None:
    warnings.simplefilter("ignore")
    medians: dict[str, list[float]] = {name: [] for name in ("clpick", *strategies)}
    for database in map(clpick.Database, databases):
        device = database.winners()[0].device
        for candidate, problem in spaces(device):
            recording = Recording(candidate, problem, database.trials(problem, device))
            click.echo(f"{device.name}, {candidate.name}: {len(recording.good)} of {len(recording.seconds)} are close")
            medians["clpick"].append(statistics.median(map(recording.ours, range(seeds))))
            with tempfile.TemporaryDirectory() as folder:
                recording.write_cache(cache := Path(folder, "cache.json"))
                for name in strategies:
                    medians[name].append(statistics.median(recording.theirs(name, s, cache) for s in range(seeds)))
    for name, found in sorted(medians.items(), key=lambda row: math.prod(row[1])):
        click.echo(f"| {name} | {' | '.join(f'{one:g}' for one in found)} | {statistics.geometric_mean(found):.1f} |")


if __name__ == "__main__":
    main()
