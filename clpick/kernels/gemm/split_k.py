"""Sharing a product's depth among work-groups."""

from clpick.kernels.codegen.arithmetic import Arithmetic
from clpick.kernels.plan import Buffer, Plan

SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)


def add_buffers(plan: Plan, tiles: int, split: int, tile_elements: int, math: Arithmetic, counted: bool) -> list[str]:
    """Room for each part's sums and, if `counted`, a count of each tile's arrivals. Returns their names."""
    if split == 1:
        return []
    buffers = [Buffer("partials", "int32" if math.sum == "int" else "float32", tiles * split * tile_elements)]
    if counted:
        buffers.append(Buffer("arrivals", "int32", tiles, fill=0))
    plan.buffers += buffers
    return [buffer.name for buffer in buffers]
