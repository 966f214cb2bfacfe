"""The library call `load_workload`."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from clpick.errors import ProblemError, WorkloadError
from clpick.problem import Problem
from clpick.workloads.layer import KNOWN_NAMES, Layer, describe, field_name, layer_from_text, unknown_name
from clpick.workloads.networks import NETWORKS, network
from clpick.workloads.table import read_csv


def load_workload(
    source: str | os.PathLike[str],
    *,
    dtype: str | None = None,
    layout: str | None = None,
    batch: int | None = None,
    fast_math: bool = False,
) -> list[Layer]:
    """The layers of a built-in network, a CSV file, or one layer typed inline. Equal layers are merged and counted.

    The keywords replace what the workload itself says.
    """
    options = {"dtype": dtype, "layout": layout, "batch": batch, "fast_math": fast_math or None}
    chosen = {name: value for name, value in options.items() if value is not None}
    text = os.fspath(source)
    if isinstance(source, str) and text.lower() in NETWORKS:
        layers = network(text.lower(), chosen)
    elif isinstance(source, str) and "=" in text and not os.path.exists(text):  # noqa: PTH110 (takes any length)
        layers = [_inline(text, chosen)]
    elif os.path.exists(path := Path(text).expanduser()):  # noqa: PTH110
        layers = read_csv(path, chosen)
    else:
        raise WorkloadError(
            f"{text[:200]!r} is not a file, a built-in network ({', '.join(NETWORKS)}) or a layer such as "
            "cin=64,h=56,w=56,cout=64,kernel=3,pad=1 or m=128,n=3072,k=768"
        )
    merged: dict[Problem, Layer] = {}
    for layer in layers:
        first = merged.get(layer.problem)
        merged[layer.problem] = replace(first, count=first.count + layer.count) if first else layer
    return list(merged.values())


def _inline(text: str, chosen: Mapping[str, Any]) -> Layer:
    """Fields as name=value, apart by commas or spaces, after an optional `conv:` or `gemm:`."""
    start, *pieces = re.split(
        r"[\s,;]*\b([A-Za-z_]+)\s*=", re.sub(r"(?i)^\s*(conv2d|conv|gemm)\b[:\s]*", "", text[:10_000])
    )
    names = [field_name(name) for name in pieces[::2]]
    try:
        if start.strip():
            raise WorkloadError(f"{start.strip()!r} is not name=value")
        for name in names:
            if name not in KNOWN_NAMES:
                raise unknown_name(name)
            if names.count(name) > 1:
                raise WorkloadError(f"{name} is given twice")
        layer = layer_from_text(
            dict(zip(names, (value.strip(" ,;") for value in pieces[1::2]), strict=True)), chosen, ""
        )
    except (WorkloadError, ProblemError) as error:
        raise WorkloadError(f"{text[:200]}: {error}") from error
    return layer if layer.name else replace(layer, name=describe(layer.problem))
