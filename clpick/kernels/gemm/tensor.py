"""The product on NVIDIA's tensor cores, through inline PTX."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from clpick.device import Device
from clpick.errors import require
from clpick.kernels import retargeting
from clpick.kernels.codegen.arithmetic import Arithmetic
from clpick.kernels.codegen.indexing import Matrix
from clpick.kernels.codegen.operands import Product
from clpick.kernels.codegen.packing import Panels, once_local_size
from clpick.kernels.codegen.render import program
from clpick.kernels.codegen.zero_points import corrected_output
from clpick.kernels.config import SWITCH, Space, ceil_div, covering
from clpick.kernels.cost import Work, launch_seconds
from clpick.kernels.gemm import split_k
from clpick.kernels.gemm.engine import Job, footprint_bytes, job_of
from clpick.kernels.gemm.tensor_block import BLOCK_WORDS, PIECES_IN_A_STEP, Block
from clpick.kernels.gemm.tensor_forms import PIECE_BYTES, Form
from clpick.kernels.plan import Buffer, Launch, Plan
from clpick.problem import ITEM_BYTES

_MOST_SPILLED = 4


class TensorCores(NamedTuple):
    """An engine. It packs the right operand itself: once if that is `constant`."""

    instructions: str  # "mma" or "wgmma", which is also the device feature
    form: Form
    constant: bool = True

    def space(self, job: Job, device: Device) -> Space:
        _, m, n, _ = job.shape
        steps = self._steps(job)
        return {
            "warpgroups": covering((1, 2, 3, 4), ceil_div(m, 64)),
            "strips": covering((1, 2), ceil_div(m, 64)),
            "tile_n": covering((16, 32, 48, 64, 96, 128, 160, 192, 256), n),
            "stages": (2, 3, 4, 5, 6, 8),
            "cached": SWITCH if job.runs > 1 and not job.scalar_operand else (0,),
            "split_k": tuple(split for split in split_k.SPLITS if split == 1 or 2 * split <= steps),
        } | ({"persistent": SWITCH} if self.instructions == "wgmma" else {})

    def default(self, job: Job, device: Device) -> Mapping[str, int]:
        return _default(self, job, device)

    def panels(self, config: Mapping[str, int]) -> Panels:
        return Panels(1)

    def _steps(self, job: Job) -> int:
        return ceil_div(job.shape.k, PIECES_IN_A_STEP * self.form.piece)

    def block(self, job: Job, config: Mapping[str, int]) -> Block:
        steps = ceil_div(self._steps(job), config["split_k"])
        shape = config["warpgroups"], config["strips"], config["tile_n"], config["stages"]
        return Block(
            self.form,
            *shape,
            steps,
            ceil_div(self._steps(job), steps),
            not job.scalar_operand,
            self.instructions == "wgmma",
        )

    def fits(self, block: Block, device: Device) -> bool:
        registers = block.shared_out_registers[1]
        return block.local_bytes <= device.static_local_bytes and block.registers <= registers + _MOST_SPILLED

    def work(self, job: Job, block: Block, output_bytes: int, scattered_output: bool = False) -> Work:
        form, groups = self.form, _tiles(job, block) * block.split
        pieces, sums = 4 * block.strips * block.steps, block.strips * block.tile_n // 2
        loads = pieces * (form.piece if job.scalar_operand else 1)
        stores = sums if scattered_output else sums * output_bytes / PIECE_BYTES
        parts = sums / 2 if block.split > 1 else 0
        synchronous = self.instructions == "mma"
        return Work(
            tensor_multiply_adds=block.steps * form.registers * 16 * sums * (1.6 if synchronous else 1),
            loads=loads + stores + parts,
            local_loads=block.steps * block.stage_bytes / 512 * (1 if synchronous else block.strips / 4),
            other=loads * 4 + pieces * 2 * form.registers + 3 * sums,
            steps=block.steps / (block.stages - 1 if block.copies_left else 1)
            + 1
            + (3 + parts * block.split / 32 if parts else 0),
            barriers=block.steps * synchronous,
            registers=block.registers,
            local_bytes=block.local_bytes,
            stages_operands=True,
            traffic_bytes=groups * block.items * (pieces * PIECE_BYTES + sums * output_bytes + 16 * parts)
            + groups * block.steps * block.stage_bytes,
            footprint_bytes=footprint_bytes(job),
        )

    def add(self, plan: Plan, product: Product, math: Arithmetic, config: Mapping[str, int], device: Device) -> None:
        (left, right, _), job = product, job_of(product, math)
        whole = reads_whole_pieces(left, self.form)
        job = job._replace(scalar_operand=None if whole else "left")
        output = corrected_output(plan, product, self.constant, device)
        block = self.block(job, config)
        block = block._replace(width=_result_width(output.matrix, block), right_zero_point=right.zero_point)
        require(self.fits(block, device), f"a tile of {block.tile_m} x {block.tile_n} needs too much memory")
        self._pack(plan, right, block, device)
        tiles, left = _tiles(job, block), self.form.view(left)
        groups = _groups(job, block, config, device)
        source = program(
            "gemm/tensor.cl.j2",
            instructions=self.instructions,
            retargeting=retargeting,
            block=block,
            left=left,
            cached=config["cached"],
            right=right,
            output=output,
            tiles=tiles,
            groups=groups,
            tiles_m=ceil_div(job.shape.m, block.tile_m),
            tiles_n=ceil_div(job.shape.n, block.tile_n),
        )
        parts = split_k.add_buffers(plan, tiles, block.split, block.tile_m * block.tile_n, block.math, counted=True)
        padding = (
            [Buffer("padding", left.dtype, PIECE_BYTES, fill=left.zero_point)] if whole and left.zero_point else []
        )
        plan.buffers += padding
        arguments = (left.name, "packed", *(buffer.name for buffer in padding), *parts, *output.arguments)
        items = (groups * block.group_size, block.split, 1)
        work = self.work(job, block, ITEM_BYTES[output.matrix.dtype], output.matrix.columns.step != 1)
        plan.add(
            Launch("multiply_tensor", source, arguments, items, (block.group_size, 1, 1), work, fixed_local_size=True)
        )

    def _pack(self, plan: Plan, right: Matrix, block: Block, device: Device) -> None:
        target = block.packed(right)
        buffer = Buffer(target.name, target.dtype, target.elements * self.form.registers)
        plan.buffers.append(buffer)
        source = program("gemm/tensor_pack.cl.j2", source=right, target=target, form=self.form, block_words=BLOCK_WORDS)
        items = (target.columns.size, target.rows.size, target.batch.size)
        moved = 2 * buffer.nbytes
        work = Work(loads=self.form.piece + self.form.registers, traffic_bytes=moved, footprint_bytes=moved)
        local = once_local_size(device, 4, items[1])
        plan.add(Launch("pack_pieces", source, (right.name, target.name), items, local, work), self.constant)


def reads_whole_pieces(left: Matrix, form: Form) -> bool:
    aligned = left.run % form.piece == left.alignment(1, form.piece) % form.piece == 0
    return aligned and left.columns.step == 1 and ITEM_BYTES[left.dtype] == form.item_bytes


def _tiles(job: Job, block: Block) -> int:
    batches, m, n, _ = job.shape
    return batches * ceil_div(m, block.tile_m) * ceil_div(n, block.tile_n)


def _groups(job: Job, block: Block, config: Mapping[str, int], device: Device) -> int:
    """A persistent work-group stays on its compute unit and takes one tile after another."""
    stays = config.get("persistent") and block.split == 1
    return min(_tiles(job, block), device.compute_units) if stays else _tiles(job, block)


def _result_width(result: Matrix, block: Block) -> int:
    """As many columns as fill one store, unless they would straddle the matrix's edge."""
    widest = PIECE_BYTES // ITEM_BYTES[result.dtype] if result.columns.step == 1 else 4
    return next(
        width
        for width in (16, 8, 4)
        if width == 4 or (width <= widest and block.tile_n % (4 * width) == result.columns.size % width == 0)
    )


@lru_cache(maxsize=1024)
def _default(engine: TensorCores, job: Job, device: Device) -> Mapping[str, int]:
    choices = engine.space(job, device)

    def seconds(config: Mapping[str, int]) -> float:
        block = engine.block(job, config)
        if not engine.fits(block, device):
            return float("inf")
        work = engine.work(job, block, job.item_bytes)
        return launch_seconds(work, _tiles(job, block) * block.split * block.items, block.items, device)

    wanted = {"warpgroups": 2, "strips": 1, "tile_n": 64, "stages": 2, "cached": 0, "split_k": 1, "persistent": 1}
    best = {name: min(size, choices[name][-1]) for name, size in wanted.items() if name in choices}
    for name in ("tile_n", "warpgroups", "split_k", "stages"):
        best = min((best | {name: value} for value in choices[name]), key=seconds)
    return best
