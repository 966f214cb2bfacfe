"""The direct kernel whose vectors run along the output channels."""

from collections.abc import Mapping
from math import gcd
from typing import NamedTuple

from clpick.device import Device
from clpick.errors import require
from clpick.kernels.codegen.arithmetic import fastest
from clpick.kernels.codegen.fragments import Tile, lane
from clpick.kernels.codegen.operands import as_product, conv_output, input_tensor
from clpick.kernels.codegen.render import program
from clpick.kernels.config import ceil_div, local_size, swapped_if
from clpick.kernels.cost import Work, aliasing, tensor_bytes
from clpick.kernels.direct.sliding import SHARED_LOAD_SAVING, sweep_of
from clpick.kernels.gemm.blocked import vector_width, widest_load
from clpick.kernels.plan import Launch, Plan
from clpick.problem import ITEM_BYTES, Conv2d


class Lanes(NamedTuple):
    """Which input channel each lane of an output vector takes."""

    channels: int  # in a group
    features: int  # in a group
    width: int
    span: int  # input channels in one load
    k0: int
    aligned: bool
    own_groups: bool  # whether a block's lanes may belong to different groups

    @property
    def chunks(self) -> list[range]:
        """The channels of a step, grouped by the load that serves them."""
        served = self.k0 if self.own_groups else self.span
        return [range(first, first + served) for first in range(0, self.k0, served)]

    def pick(self, vector: str, channel: int) -> str:
        if not self.own_groups or self.width <= self.features:
            return lane(vector, self.span, channel)
        indices = [index // self.features * self.channels + channel for index in range(self.width)]
        return vector if indices == [*range(self.span)] else f"{vector}.s{''.join(f'{i:x}' for i in indices)}"


def _lanes(conv: Conv2d, device: Device, width: int, k0: int, own_groups: bool) -> Lanes:
    channels, features, pixels = conv.weights_shape[1], conv.product.n, input_tensor(conv)
    adjacent = pixels.strides[1] == 1
    if own_groups:
        width = gcd(width, conv.out_channels)
        width = width if width % features == 0 else gcd(width, features)
        span = max(1, width // features) * channels
        require(span in (1, 2, 4, 8, 16), f"the {span} input channels of {width} outputs are not one vector")
        require(adjacent or span == 1, "the input's channels must be adjacent")
    else:
        span = gcd(k0, widest_load(as_product(conv).left, device, broadcast=True)) if adjacent else 1
    aligned = gcd(pixels.start, pixels.strides[0], *pixels.strides[2:]) % span == 0
    return Lanes(channels, features, width, span, k0, aligned, own_groups)


def plan_channel_block(conv: Conv2d, device: Device, config: Mapping[str, int], own_groups: bool) -> Plan:
    plan, math = Plan(), fastest(conv, device)
    rows, columns, features = config["rows"], config["columns"], config["features"]
    k0 = config.get("k0", conv.weights_shape[1])
    require(conv.weights_shape[1] % k0 == 0, "k0 must divide the channels of a group")
    lanes = _lanes(conv, device, vector_width(features, device, math.sums_per_register), k0, own_groups)
    sweep, tile = sweep_of(conv, config, columns, k0), Tile(rows * columns, features, lanes.width)
    sweep.check_size(tile.vectors)
    groups = 1 if own_groups else conv.groups
    weights = sweep.pack_weights(plan, features, groups, device, broadcast=False)

    down, across = conv.windows
    blocks_down, blocks_across = ceil_div(down.outputs, rows), ceil_div(across.outputs, columns)
    blocks, per_group = conv.batch * blocks_down * blocks_across, conv.out_channels // groups
    output = conv_output(
        conv,
        ((rows, "h", 1), (columns, "w", 1)),
        ((groups, "c", per_group), (conv.batch, "n", 1), (blocks_down, "h", rows), (blocks_across, "w", columns)),
        ((per_group, "c", 1),),
    )
    pixels = as_product(conv).left
    # A CPU gains from a second copy of the loop without tests. On a GPU, warps would run both.
    checks = "never" if not (pixels.bounds or output.matrix.bounds) else "near edges" if device.is_cpu else "always"
    patch = ((rows - 1) * down.stride + down.reach, (columns - 1) * across.stride + across.reach)

    width = lanes.width if device.traits.simd > 1 else 1
    sums, pixels_first = tile.rows * features // width, config["pixels_first"]
    reads = sweep.steps * sweep.inputs * (tile.vectors if own_groups else k0 // lanes.span)
    edge_share = {"never": 0.0, "always": 1.0}.get(checks, min(1.0, 2 / blocks_down + 2 / blocks_across))
    items = swapped_if(pixels_first, ceil_div(per_group, features), blocks)
    count, item_bytes = items[0] * items[1] * groups, ITEM_BYTES[conv.dtype]
    sharing_input, sharing_weights = swapped_if(pixels_first, *local_size(config)[:2])
    # The share of a GPU's input loads that touch a cache line of their own.
    apart = 0 if device.is_cpu else 1 / sharing_input if conv.layout == "nhwc" else min(1, columns * across.stride / 16)
    saving = SHARED_LOAD_SAVING if device.traits.fast_local_memory and sharing_weights >= 8 else 1
    live_weights = sweep.taps * features * (1 if device.is_cpu else len(lanes.chunks[0]))
    work = Work(
        multiply_adds=conv.product.k * sums / max(1.0, math.sums_per_register),
        loads=reads
        + conv.product.k
        * features
        / (width if device.is_cpu else min(weights.widest, features * sweep.taps * k0) * saving)
        + sums,
        scattered=tile.rows
        * features
        * (not output.matrix.is_contiguous(lanes.width))
        * aliasing(4 * output.matrix.columns.step, device)
        + reads * apart,
        other=2 * reads * edge_share
        + 6 * sums
        + 4 * sweep.steps
        + conv.product.k * sums * (own_groups and k0 > 1) / sweep.taps,
        width=width,
        steps=sweep.steps,
        chains=sums,
        registers=int(
            (tile.rows * features + live_weights / (1 if device.is_cpu else 2))
            * (device.traits.simd / width)
            / math.sums_per_register
        )
        + 12,
        traffic_bytes=tensor_bytes(conv)
        if device.is_cpu
        else count
        * item_bytes
        * (reads * lanes.span / (1 if own_groups else sharing_input) + conv.product.k * features / sharing_weights),
        footprint_bytes=tensor_bytes(conv),
    )
    require(
        tile.rows * features <= 1.5 * device.traits.registers * math.sums_per_register,
        "the block is far beyond the registers",
    )
    source = program(
        "direct/channel_block.cl.j2",
        sweep=sweep,
        lanes=lanes,
        tile=tile,
        math=math,
        input=input_tensor(conv),
        pixels=pixels,
        weights=weights,
        output=output,
        blocks=blocks,
        blocks_down=blocks_down,
        blocks_across=blocks_across,
        checks=checks,
        patch=patch,
        pixels_first=pixels_first,
    )
    arguments = ("input", weights.matrix.name, *output.arguments)
    plan.add(Launch("direct_block", source, arguments, (items[0], items[1], groups), local_size(config), work))
    return plan
