"""Tunes the core layers, checks every output, and times clpick beside the peers that are installed."""

import json
import statistics
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import click
import numpy as np
import pyopencl as cl
from pyopencl.array import to_device

import clpick
from benchmarks.peers import Peer
from benchmarks.timing import median_seconds
from clpick.device.lookup import find_attached
from clpick.runtime.queues import queue_for
from clpick.tuner.reference import deviation, error_limit
from clpick.tuner.samples import Sample, make_sample

HERE = Path(__file__).parent
sample_of = cache(make_sample)


def layouts(problem: clpick.Problem) -> list[clpick.Problem]:
    return [problem, replace(problem, layout="nhwc")] if isinstance(problem, clpick.Conv2d) else [problem]


def equally_weighted(problems: list[clpick.Problem], device: clpick.Device) -> list[clpick.Layer]:
    """Every layer counts the same in a geometric mean, so quick ones are repeated until they weigh as much."""
    return [clpick.Layer("", problem, 1 + int(1 / clpick.select(problem, device).seconds)) for problem in problems]


def time_choice(choice: clpick.Choice, sample: Sample, queue: cl.CommandQueue) -> float:
    """`sample` is NCHW, as the peers take it."""
    order = (0, 2, 3, 1) if getattr(choice.problem, "layout", "") == "nhwc" else range(sample.expected.ndim)
    op = clpick.build(choice, queue, sample.tensors.weights)
    x = to_device(queue, np.ascontiguousarray(sample.tensors.input.transpose(order)))
    y = to_device(queue, np.full(choice.problem.output_shape, np.nan, np.float32))
    seconds = median_seconds(partial(op, x, out=y), queue.finish)
    found = deviation(y.get(), sample.expected.transpose(order))
    if found.exceeds(error_limit(choice.problem)):
        raise click.ClickException(f"{choice.kernel} is wrong on {choice.problem}: {found}")
    return seconds


def find_peers(device: clpick.Device, queue: cl.CommandQueue, problems: list[clpick.Problem]) -> dict[str, Peer]:
    peers: dict[str, Peer] = {}
    if device.is_cpu:
        if find_spec("onnxruntime"):
            from benchmarks.peers.cpu import runtime

            peers["onnxruntime"] = partial(runtime, threads=device.compute_units)
        return peers
    from benchmarks.peers.clblast import CLBlast

    try:
        clblast = peers["CLBlast"] = CLBlast(queue)
    except OSError as error:
        click.echo(f"CLBlast is left out: {error}", err=True)
    else:
        for problem in problems:
            clblast.defaults_first(problem, sample_of(problem))
    if device.architecture == "nvidia" and find_spec("torch"):
        from benchmarks.peers.cuda import cuda

        peers["cuDNN/cuBLAS"] = cuda
    return peers


def print_report(rows: list[dict], peers: list[str]) -> None:
    peer_columns = "".join(f" {name}, us | Ratio |" for name in peers)
    click.echo(f"| Layer | Batch | Kernel | Layout | clpick, us | GFLOP/s |{peer_columns}")
    click.echo("|---" * (6 + 2 * len(peers)) + "|")
    for row in rows:
        own = "{name} | {batch} | {kernel} | {layout} | {0:.1f} | {gflops:.0f}".format(row["seconds"] * 1e6, **row)
        others = (
            f" {row[name] * 1e6:.1f} | {row[name] / row['seconds']:.2f} |" if row[name] else " - | - |"
            for name in peers
        )
        click.echo(f"| {own} |{''.join(others)}")
    groups = {f"{row['kind']}, batch {row['batch']}": [] for row in rows} | {f"{row['kind']}, all": [] for row in rows}
    for row in rows:
        for group in (f"{row['kind']}, batch {row['batch']}", f"{row['kind']}, all"):
            groups[group].append(row)
    for group, members in groups.items():
        ratios = {name: [row[name] / row["seconds"] for row in members if row[name]] for name in peers}
        means = (
            f"{statistics.geometric_mean(found):.2f}x {name} ({len(found)} layers)"
            for name, found in ratios.items()
            if found
        )
        click.echo(f"Geometric mean, {group}: {', '.join(means)}")


@click.command()
@click.argument("workloads", nargs=-1)
@click.option("--device")
@click.option("--db", default="build/benchmark.db", show_default=True)
@click.option("--budget", default=300.0, show_default=True, help="Seconds of tuning; 0 times what the database holds.")
@click.option("--batch", "batches", type=int, multiple=True, help="Of convolutions. [default: 1 and 32; 1 on a CPU]")
@click.option("--json", "json_file", type=click.Path(path_type=Path), help="Also write the rows to this file.")
def main(
    workloads: tuple[str, ...],
    device: str | None,
    db: str,
    budget: float,
    batches: tuple[int, ...],
    json_file: Path | None,
) -> None:
    described, handle = find_attached(device)
    click.echo(f"Device: {described}")
    listed = [
        layer
        for source in workloads or (HERE / "core.csv", HERE / "core-gemm.csv")
        for layer in clpick.load_workload(source)
    ]
    batches = batches or ((1,) if described.is_cpu else (1, 32))
    layers = [
        replace(one, problem=replace(one.problem, batch=batch))
        for batch in batches
        for one in listed
        if one.problem.kind == "conv2d"
    ]
    layers += [one for one in listed if one.problem.kind == "gemm"]
    if budget:
        variants = [variant for layer in layers for variant in layouts(layer.problem)]
        tuned = clpick.tune(equally_weighted(variants, described), described, db, budget)
        click.echo(
            f"{sum(one.trials for one in tuned)} trials in {budget:g} s, {sum(one.failures for one in tuned)} failed"
        )

    queue = queue_for(handle)
    peers, rows = find_peers(described, queue, [layer.problem for layer in layers]), []
    for layer in layers:
        problem, sample = layer.problem, sample_of(layer.problem)
        choices = [clpick.select(variant, described, db) for variant in layouts(problem)]
        timings = [time_choice(choice, sample, queue) for choice in choices]
        seconds, choice = min(zip(timings, choices, strict=True), key=lambda timed: timed[0])
        row = {
            "name": layer.name,
            "kind": problem.kind,
            "batch": problem.batch,
            "kernel": choice.kernel,
            "seconds": seconds,
        }
        row |= {
            "layout": getattr(choice.problem, "layout", "-"),
            "gflops": problem.flops / seconds / 1e9,
            "by_layout": timings,
        }
        rows.append(row | {name: peer(problem, sample) for name, peer in peers.items()})
    print_report(rows, list(peers))
    if json_file:
        json_file.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
