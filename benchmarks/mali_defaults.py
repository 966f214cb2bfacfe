"""The untuned choices for the core layers on Mali GPUs, for the benchmarks that compile them and that run them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import click

import clpick
from clpick.selector import selection

HERE = Path(__file__).parent
GPUS = ("T860", "G72", "G52", "G76", "G610")
_DTYPES = ("float32", "float16", "int8")
_WORKLOADS = [str(HERE / "core.csv"), str(HERE / "core-gemm.csv")]


def selection_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--workload", "workloads", multiple=True, default=_WORKLOADS),
        click.option("--layout", "layouts", multiple=True, default=["nhwc", "nchw"]),
        click.option("--dtype", "dtypes", multiple=True, default=_DTYPES, type=click.Choice(_DTYPES)),
        click.option("--gpu", "gpus", multiple=True, default=GPUS, type=click.Choice(GPUS)),
    ):
        command = option(command)
    return command


def named_problems(dtype: str, layouts: Iterable[str], workloads: Iterable[str]) -> dict[clpick.Problem, str]:
    return {
        layer.problem: f"{layer.name} {getattr(layer.problem, 'layout', '-')}"
        for layout in layouts
        for workload in workloads
        for layer in clpick.load_workload(workload, dtype=dtype, layout=layout)
    }


def untuned(problem: clpick.Problem, device: clpick.Device) -> clpick.Choice:
    return selection.untuned(problem, device, selection.restrictions())


def with_khronos_dot(device: clpick.Device) -> clpick.Device:
    """Only Arm's driver has the dot product under Arm's name."""
    if "arm_dot" in device.features:
        return replace(device, extensions=("cl_khr_fp16", "cl_khr_integer_dot_product"), device_version="OpenCL 3.0")
    return device
