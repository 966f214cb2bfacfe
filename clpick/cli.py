"""The commands. Each parses, calls the library and prints; imports wait until a command needs them."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

import clpick
from clpick.errors import ClpickError

if TYPE_CHECKING:
    from clpick.device import Device
    from clpick.store.database import Database
    from clpick.workloads import Layer

Command = Callable[..., Any]


def _options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
db_option = click.option("--db", metavar="FILE", help="The database. [default: CLPICK_DB, or the user's data folder]")
device_option = click.option("--device", help="A number from `clpick devices`, gpu, cpu, or part of a name.")
shipped_option = click.option("--shipped", is_flag=True, help="Read the database that comes with clpick.")
workload_options = _options(
    click.option("--dtype", metavar="TYPE", help="float32 (the default), float16, int8 or uint8."),
    click.option("--layout", type=click.Choice(["nchw", "nhwc"], case_sensitive=False), help="[default: nchw]"),
    click.option("--batch", type=int, help="The batch size of every layer."),
    click.option("--fast-math", is_flag=True, help="Admit half-precision sums; errors up to 2e-2."),
)
kernel_options = _options(
    click.option("--kernel", metavar="NAME", help="Force one kernel."),
    click.option("--allow", metavar="NAME", multiple=True, help="Consider only these kernels or families."),
    click.option("--forbid", metavar="NAME", multiple=True, help="Leave out these kernels or families."),
    click.option("--max-scratch", metavar="BYTES", type=click.IntRange(0), help="Cap each layer's scratch memory."),
)


def _layers(workloads: Sequence[str], options: dict[str, Any]) -> list[Layer]:
    """Takes the workload options out of `options`."""
    chosen = {name: options.pop(name) for name in ("dtype", "layout", "batch", "fast_math")}
    options["allow"] = options.get("allow") or None
    return [layer for workload in workloads for layer in clpick.load_workload(workload, **chosen)]


def _print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=1))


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
    from clpick import display
    from clpick.device import discovery

    found = [one.device for one in discovery.attached()]
    if as_json:
        _print_json([device.to_dict() for device in found])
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
    from clpick import display
    from clpick.kernels import registry

    found = list(registry.candidates().values())
    if as_json:
        _print_json([{"name": one.name, "summary": one.summary, "key": sorted(one.key), "limits": one.limits} for one in found])
    else:
        display.kernels(found)


@main.command()
@click.argument("workloads", metavar="[WORKLOAD]...", nargs=-1)
@click.option("--budget", metavar="SECONDS", type=float, default=60.0, show_default=True, help="For all layers together.")
@click.option("--effort", type=click.Choice(["rapid", "normal", "exhaustive"]), default="normal", show_default=True)
@click.option("--local-only", is_flag=True, help="Keep each layer's kernel and blocks; tune only local work sizes.")
@click.option("--workers", type=click.IntRange(1, 256), help="Processes that compile. [default: by cores and memory]")
@_options(device_option, db_option, workload_options, kernel_options, json_option)
def tune(workloads: tuple[str, ...], device: str | None, as_json: bool, **options: Any) -> None:
    """Measure kernels and store the results.

    Without a WORKLOAD, tunes a short representative set. Stopping loses nothing, and the next run goes on from there.

    Example: clpick tune resnet50 --layout nhwc --budget 120
    """
    from clpick import display
    from clpick.device import resolve_device

    layers, chosen = _layers(workloads or ["representative"], options), resolve_device(device)
    _name_device(chosen, as_json)
    with display.tuning_progress(options["budget"]) as report:
        results = clpick.tune(layers, chosen, progress=report, **options)
    if as_json:
        _print_json([{"name": layer.name, "count": layer.count, **one.to_dict()} for layer, one in zip(layers, results, strict=True)])
    else:
        display.tuned(layers, results)


@main.command()
@click.argument("workloads", metavar="WORKLOAD...", nargs=-1, required=True)
@click.option("--target", metavar="NAME_OR_FILE", help="A device that is not attached: a name, or a saved profile.")
@click.option("--explain", is_flag=True, help="List every candidate, with its time or why it was rejected.")
@_options(device_option, db_option, workload_options, kernel_options, json_option)
def select(workloads: tuple[str, ...], device: str | None, target: str | None, explain: bool, as_json: bool, **options: Any) -> None:
    """Choose a kernel for each layer, without running anything.

    Example: clpick select mobilenet_v2 --target Mali-G52 --dtype float16
    """
    from clpick.device import profiles, resolve_device

    if device is not None and target is not None:
        raise click.UsageError("give --device or --target, not both")
    layers = _layers(workloads, options)
    chosen = resolve_device(device) if target is None else profiles.target(target)
    _name_device(chosen, as_json)
    choices = [clpick.select(layer.problem, chosen, **options) for layer in layers]
    explanations = [clpick.explain(layer.problem, chosen, **options) for layer in layers] if explain else []
    if as_json:
        rows = [{"name": layer.name, "count": layer.count, **one.to_dict()} for layer, one in zip(layers, choices, strict=True)]
        _print_json([row | why.to_dict() for row, why in zip(rows, explanations, strict=True)] if explain else rows)
        return
    from clpick import display

    for layer, explanation in zip(layers, explanations, strict=False):
        display.explained(layer, explanation)
    display.selected(layers, choices)


@main.group()
def db() -> None:
    """Query the tuning database.

    Example: clpick db list
    """


def _database(path: str | None, shipped: bool) -> Database | None:
    """None if nothing has been stored yet."""
    from clpick.store import location

    file = location.SHIPPED if shipped else location.user_path(path)
    return clpick.Database(file) if location.stamp(file) else None


def _on_device(device: Device, wanted: str | None) -> bool:
    return wanted is None or wanted.lower() in f"{device.name} {device.fingerprint} {device.architecture}".lower()


stored_device_option = click.option("--device", help="Part of a device's name, its fingerprint or its architecture.")


@db.command("list")
@click.argument("workloads", metavar="[WORKLOAD]...", nargs=-1)
@click.option("--kernel", metavar="NAME", help="Only winners whose kernel's name starts with this.")
@click.option("--stale/--fresh", default=None, help="Only winners whose kernel has, or has not, changed since.")
@_options(stored_device_option, db_option, shipped_option, workload_options, json_option)
def list_winners(workloads: tuple[str, ...], device: str | None, db: str | None, shipped: bool, as_json: bool, **options: Any) -> None:
    """List the winner of each tuned layer on each device.

    Example: clpick db list resnet50 --kernel winograd
    """
    from clpick import display
    from clpick.selector.evidence import staleness

    shape = {name: options[name] for name in ("dtype", "layout", "batch", "fast_math") if options[name] and not workloads}
    wanted = {layer.problem.without_epilogue() for layer in _layers(workloads, options)}
    database = _database(db, shipped)
    matching = [
        trial
        for trial in (database.winners() if database else [])
        if _on_device(trial.device, device)
        and trial.kernel.startswith(options["kernel"] or "")
        and (not wanted or trial.problem.without_epilogue() in wanted)
        and all(getattr(trial.problem, name, None) == value for name, value in shape.items())
    ]
    judged = [(trial, staleness(trial) is not None) for trial in matching]
    rows = [(trial, stale) for trial, stale in judged if options["stale"] in (None, stale)]
    if as_json:
        _print_json([trial.to_dict() | {"stale": stale} for trial, stale in rows])
    else:
        display.winners(rows)


@db.command()
@click.argument("workloads", metavar="WORKLOAD...", nargs=-1, required=True)
@_options(stored_device_option, db_option, shipped_option, workload_options, json_option)
def show(workloads: tuple[str, ...], device: str | None, db: str | None, shipped: bool, as_json: bool, **options: Any) -> None:
    """Show every trial of a layer, best first.

    Example: clpick db show cin=64,h=56,w=56,cout=64,kernel=3,pad=1
    """
    from clpick import display

    layers, database = _layers(workloads, options), _database(db, shipped)
    found = [[trial for trial in (database.trials(layer.problem) if database else []) if _on_device(trial.device, device)] for layer in layers]
    if as_json:
        _print_json([{"name": layer.name, **trial.to_dict()} for layer, trials in zip(layers, found, strict=True) for trial in trials])
        return
    for layer, trials in zip(layers, found, strict=True):
        display.trials(layer, trials)
