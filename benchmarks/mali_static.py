"""Compiles the untuned choices for Mali with Mesa, and compares their inner loops with a plain GEMM's.

COMPILER is a command that takes a GPU's name and a .cl file, prints Panfrost's shader-db line for each kernel
after the kernel's name, and writes the disassembly to stderr when MALI_COMPILE_DUMP is set. Nothing is run.
"""

import os
import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click

import clpick
from benchmarks.mali_loops import cycles_per_multiply_add, split_kernels

HERE = Path(__file__).parent
_KERNELS_IN_A_FILE = 10
_TYPES = {"float32": ("float", "float"), "float16": ("half", "half"), "int8": ("char", "int")}
# Arm Compute Library's blocks (m0, n0, k0). The yardstick is the best of those that it uses on each GPU.
_PLAIN_BLOCKS = {
    "T860": {"float32": [(5, 4, 4)], "float16": [(4, 8, 4)], "int8": [(4, 4, 2)]},
    "G72": {"float32": [(4, 4, 4), (5, 4, 4)], "float16": [(4, 4, 4), (4, 8, 4)], "int8": [(6, 4, 4)]},
    "G52": {"float32": [(4, 4, 4)], "float16": [(4, 4, 4)], "int8": [(6, 4, 4)]},
    "G76": {"float32": [(4, 4, 4)], "float16": [(4, 8, 4)], "int8": [(6, 4, 4)]},
    "G610": {"float32": [(4, 4, 4)], "float16": [(4, 4, 8), (4, 8, 4)], "int8": [(4, 4, 16)]},
}


class Compiled(NamedTuple):
    spills: bool
    cycles: float | None


def compile_all(compiler: str, gpu: str, sources: list[str], loops: bool = True) -> dict[str, Compiled]:
    """Leaves out what the compiler gave up on. Disassembling for the `loops` is the slow part."""
    found: dict[str, Compiled] = {}
    if len(sources) <= _KERNELS_IN_A_FILE:
        found = _compile_together(compiler, gpu, sources, loops)
    if len(found) < len(sources) > 1:
        half = len(sources) // 2
        return compile_all(compiler, gpu, sources[:half], loops) | compile_all(compiler, gpu, sources[half:], loops)
    return found


def _compile_together(compiler: str, gpu: str, sources: list[str], loops: bool) -> dict[str, Compiled]:
    """In one file, since the compiler takes seconds to start."""
    if not sources:
        return {}
    with tempfile.NamedTemporaryFile("w", suffix=".cl") as file:
        for number, source in enumerate(sources):
            functions = set(re.findall(r"^(?:INLINE|static|kernel|void).*? (\w+)\((?!\()", source, re.MULTILINE))
            print(re.sub(rf"\b({'|'.join(functions)})\(", rf"\1_{number}(", source), file=file, flush=True)
        environment = os.environ | {"MALI_COMPILE_DUMP": "1" if loops else ""}
        done = subprocess.run([compiler, gpu, file.name], capture_output=True, text=True, env=environment)
    lines = re.findall(r"^\w+_(\d+): (.*)", done.stdout, re.MULTILINE)
    listings = split_kernels(done.stderr) if loops else [""] * len(lines)
    return {
        sources[int(number)]: Compiled(
            bool(re.search(r"[1-9]\d*(:\d+ spills| spill cost)", line)), cycles_per_multiply_add(gpu, listing)
        )
        for (number, line), listing in zip(lines, listings, strict=False)
    }


def plain_source(dtype: str, block: tuple[int, int, int]) -> str:
    values = dict(zip(("TYPE", "SUM", "M0", "N0", "K0"), (*_TYPES[dtype], *block), strict=True))
    return re.sub(rf"\b({'|'.join(values)})\b", lambda name: str(values[name[0]]), (HERE / "plain_gemm.cl").read_text())


def device_for(gpu: str) -> clpick.Device:
    """Mesa has the dot product under its Khronos name."""
    device = clpick.Device.from_name(f"Mali-{gpu}")
    if "arm_dot" in device.features:
        return replace(device, extensions=("cl_khr_fp16", "cl_khr_integer_dot_product"), device_version="OpenCL 3.0")
    return device


@click.command(help=__doc__)
@click.argument("compiler")
@click.option("--gpu", "gpus", multiple=True, default=list(_PLAIN_BLOCKS), type=click.Choice(list(_PLAIN_BLOCKS)))
@click.option("--dtype", "dtypes", multiple=True, default=list(_TYPES), type=click.Choice(list(_TYPES)))
@click.option("--layout", "layouts", multiple=True, default=["nhwc", "nchw"])
@click.option("--workload", "workloads", multiple=True, default=[str(HERE / "core.csv"), str(HERE / "core-gemm.csv")])
def main(compiler: str, gpus: list[str], dtypes: list[str], layouts: list[str], workloads: list[str]) -> None:
    for gpu in gpus:
        plain = {
            dtype: [plain_source(dtype, block) for block in blocks] for dtype, blocks in _PLAIN_BLOCKS[gpu].items()
        }
        compiled = compile_all(compiler, gpu, [source for sources in plain.values() for source in sources])
        yardstick = {dtype: min(compiled[source].cycles for source in sources) for dtype, sources in plain.items()}
        click.echo(f"{gpu}: plain GEMM, cycles for a multiply-add: {yardstick}")
        for dtype in dtypes:
            layers = {
                layer.problem: f"{layer.name} {getattr(layer.problem, 'layout', '-')}"
                for layout in layouts
                for workload in workloads
                for layer in clpick.load_workload(workload, dtype=dtype, layout=layout)
            }
            choices = [clpick.select(problem, device_for(gpu), os.devnull + "/none") for problem in layers]
            launches = [(choice, launch) for choice in choices for launch in choice.plan().launches]
            for loops in (True, False):
                sources = {launch.source: None for _, launch in launches if bool(launch.work.multiply_adds) == loops}
                compiled |= compile_all(compiler, gpu, [source for source in sources if source not in compiled], loops)
            for choice, launch in launches:
                one = compiled.get(launch.source)
                # Winograd multiplies in float32 whatever the layer's type.
                bar = yardstick["float32" if choice.kernel.startswith("winograd") else dtype]
                state = "not compiled" if one is None else "SPILLS" if one.spills else "fits"
                loop = f"{one.cycles:.4f} cycles, {one.cycles / bar:.2f} of plain" if one and one.cycles else ""
                click.echo(
                    f"{gpu:5}{dtype:8}{layers[choice.problem]:24}{choice.kernel:25}{launch.kernel:17}{state:13}{loop}"
                )


if __name__ == "__main__":
    main()
