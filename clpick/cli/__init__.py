"""The commands. Each parses, calls the library and prints; imports wait until a command needs them."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import click

import clpick
from clpick.cli.database import db
from clpick.cli.options import (
    db_option,
    device_option,
    json_option,
    kernel_options,
    layers_of,
    print_json,
    with_options,
    workload_options,
)
from clpick.errors import ClpickError

if TYPE_CHECKING:
    from clpick.device import Device


def _name_device(device: Device, as_json: bool) -> None:
    click.echo(f"Device: {device}", err=as_json)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(ctx)
            except ClpickError as error:
                raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(clpick.__version__, prog_name="clpick")
def main() -> None:
    """Selects and tunes OpenCL convolution and GEMM kernels.

    A WORKLOAD is a built-in network (resnet50, vgg16, alexnet, inception_v3, mobilenet_v2), a CSV file, or one
    layer, such as cin=64,h=56,w=56,cout=64,kernel=3,pad=1 or m=128,n=3072,k=768.

    Example: clpick tune resnet50 && clpick select resnet50
    """


@main.command()
@json_option
def devices(as_json: bool) -> None:
    """List the OpenCL devices, the default first.

    Example: clpick devices --json > board.json
    """
    from clpick.cli import display
    from clpick.device import discovery

    found = [one.device for one in discovery.attached()]
    if as_json:
        print_json([device.to_dict() for device in found])
    elif found:
        display.devices(found)
    for hint in discovery.hints():
        click.echo(hint, err=True)
    if not found:
        raise SystemExit(1)


@main.command()
@json_option
def kernels(as_json: bool) -> None:
    """List the candidate kernels with their keys and limits.

    Example: clpick kernels --json
    """
    from clpick.cli import display
    from clpick.kernels import registry

    found = list(registry.candidates().values())
    if as_json:
        print_json(
            [{"name": one.name, "summary": one.summary, "key": sorted(one.key), "limits": one.limits} for one in found]
        )
    else:
        display.kernels(found)


@main.command()
@click.argument("workloads", metavar="[WORKLOAD]...", nargs=-1)
@click.option(
    "--budget", metavar="SECONDS", type=float, default=60.0, show_default=True, help="For all layers together."
)
@click.option("--effort", type=click.Choice(["rapid", "normal", "exhaustive"]), default="normal", show_default=True)
@click.option("--local-only", is_flag=True, help="Keep each layer's kernel and blocks; tune only local work sizes.")
@click.option("--workers", type=click.IntRange(1, 256), help="Processes that compile. [default: by cores and memory]")
@with_options(device_option, db_option, workload_options, kernel_options, json_option)
def tune(workloads: tuple[str, ...], device: str | None, as_json: bool, **options: Any) -> None:
    """Measure kernels and store the results.

    Without a WORKLOAD, tunes a short representative set. Stopping loses nothing, and the next run goes on from there.

    Example: clpick tune resnet50 --layout nhwc --budget 120
    """
    from clpick.cli import display
    from clpick.device import resolve_device

    layers, chosen = layers_of(workloads or ["representative"], options), resolve_device(device)
    _name_device(chosen, as_json)
    with display.tuning_progress(options["budget"]) as report:
        results = clpick.tune(layers, chosen, progress=report, **options)
    if as_json:
        print_json(
            [
                {"name": layer.name, "count": layer.count, **one.to_dict()}
                for layer, one in zip(layers, results, strict=True)
            ]
        )
    else:
        display.tuned(layers, results)


@main.command()
@click.argument("workloads", metavar="WORKLOAD...", nargs=-1, required=True)
@click.option("--target", metavar="NAME_OR_FILE", help="A device that is not attached: a name, or a saved profile.")
@click.option("--explain", is_flag=True, help="List every candidate, with its time or why it was rejected.")
@with_options(device_option, db_option, workload_options, kernel_options, json_option)
def select(
    workloads: tuple[str, ...], device: str | None, target: str | None, explain: bool, as_json: bool, **options: Any
) -> None:
    """Choose a kernel for each layer, without running anything.

    Example: clpick select mobilenet_v2 --target Mali-G52 --dtype float16
    """
    from clpick.device import profiles, resolve_device

    if device is not None and target is not None:
        raise click.UsageError("give --device or --target, not both")
    layers = layers_of(workloads, options)
    chosen = resolve_device(device) if target is None else profiles.target(target)
    _name_device(chosen, as_json)
    choices = [clpick.select(layer.problem, chosen, **options) for layer in layers]
    explanations = [clpick.explain(layer.problem, chosen, **options) for layer in layers] if explain else []
    if as_json:
        rows = [
            {"name": layer.name, "count": layer.count, **one.to_dict()}
            for layer, one in zip(layers, choices, strict=True)
        ]
        print_json([row | why.to_dict() for row, why in zip(rows, explanations, strict=True)] if explain else rows)
        return
    from clpick.cli import display

    for layer, explanation in zip(layers, explanations, strict=False):
        display.explained(layer, explanation)
    display.selected(layers, choices)


main.add_command(db)
