"""Compiles the untuned choices for Mali with Mesa, and compares their inner loops with a plain GEMM's.

COMPILER is a command that takes a GPU's name and a .cl file, prints Panfrost's shader-db line for each kernel
after the kernel's name, and writes the disassembly to stderr when MALI_COMPILE_DUMP is set. Nothing is run.
Delete build/mali after changing the compiler.
"""

import re

import click

import clpick
from benchmarks.mali_compiler import compile_all
from benchmarks.mali_defaults import HERE, named_problems, selection_options, untuned, with_khronos_dot
from benchmarks.mali_loops import cycles_per_multiply_add

Block = tuple[int, int, int]

_TYPES = {"float32": ("float", "float"), "float16": ("half", "half"), "int8": ("char", "int")}
# Arm Compute Library's blocks (m0, n0, k0). The yardstick is the best of those that it uses on each GPU.
_PLAIN_BLOCKS = {
    "T860": {"float32": [(5, 4, 4)], "float16": [(4, 8, 4)], "int8": [(4, 4, 2)]},
    "G72": {"float32": [(4, 4, 4), (5, 4, 4)], "float16": [(4, 4, 4), (4, 8, 4)], "int8": [(6, 4, 4)]},
    "G52": {"float32": [(4, 4, 4)], "float16": [(4, 4, 4)], "int8": [(6, 4, 4)]},
    "G76": {"float32": [(4, 4, 4)], "float16": [(4, 8, 4)], "int8": [(6, 4, 4)]},
    "G610": {"float32": [(4, 4, 4)], "float16": [(4, 4, 8), (4, 8, 4)], "int8": [(4, 4, 16)]},
}
# For a matrix times a vector it is the best of the blocks for M = 1, whichever GPU they are meant for.
_VECTOR_BLOCKS = [(1, 2, 16), (1, 4, 4), (1, 4, 8), (1, 4, 16)]


def plain_source(dtype: str, block: Block) -> str:
    values = dict(zip(("TYPE", "SUM", "M0", "N0", "K0"), (*_TYPES[dtype], *block), strict=True))
    return re.sub(rf"\b({'|'.join(values)})\b", lambda name: str(values[name[0]]), (HERE / "plain_gemm.cl").read_text())


def yardstick(compiler: str, gpu: str, choice: clpick.Choice) -> float:
    """Winograd multiplies in float32 whatever the layer's type."""
    dtype = "float32" if choice.kernel.startswith("winograd") else choice.problem.dtype
    blocks = _VECTOR_BLOCKS if 1 in choice.problem.product[1:3] else _PLAIN_BLOCKS[gpu][dtype]
    compiled = compile_all(compiler, gpu, [plain_source(dtype, block) for block in blocks], disassemble=True)
    return min(filter(None, (cycles_per_multiply_add(gpu, one.listing) for one in compiled.values())))


@click.command(help=__doc__)
@click.argument("compiler")
@click.option("--skip", "skipped", multiple=True, help="Launches whose name starts so. 'transform' takes most time.")
@selection_options
def main(
    compiler: str,
    skipped: tuple[str, ...],
    gpus: list[str],
    dtypes: list[str],
    layouts: list[str],
    workloads: list[str],
) -> None:
    for gpu in gpus:
        device = with_khronos_dot(clpick.Device.from_name(f"Mali-{gpu}"))
        for dtype in dtypes:
            names = named_problems(dtype, layouts, workloads)
            choices = [untuned(problem, device) for problem in names]
            launches = [
                (choice, launch)
                for choice in choices
                for launch in choice.plan().launches
                if not launch.kernel.startswith(skipped)
            ]
            compiled = {}
            for multiplies in (True, False):
                sources = [launch.source for _, launch in launches if bool(launch.work.multiply_adds) == multiplies]
                compiled |= compile_all(compiler, gpu, sources, disassemble=multiplies)
            for choice, launch in launches:
                one, loop = compiled[launch.source], ""
                state = "NOT COMPILED" if not one.statistics else "SPILLS" if one.spills else "fits"
                if one.statistics and launch.work.multiply_adds:
                    cycles, plain = cycles_per_multiply_add(gpu, one.listing), yardstick(compiler, gpu, choice)
                    loop = f"{cycles:.4f} cycles, {cycles / plain:.2f} of {plain:.4f}" if cycles else "NO LOOP FOUND"
                click.echo(
                    f"{gpu:5}{dtype:8}{names[choice.problem]:24}{choice.kernel:25}{launch.kernel:17}{state:13}{loop}"
                )


if __name__ == "__main__":
    main()
