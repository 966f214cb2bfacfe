"""Devices that are not attached: built-in profiles, and profiles saved on a board."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from clpick.device import mali
from clpick.device.architectures import ARCHITECTURES
from clpick.device.description import Device
from clpick.errors import DeviceError

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)  # documents raise
LARGEST_PROFILE_BYTES = 2**22
_CPU_TYPE_BIT = 2
# The OpenCL query behind each field. Discovery asks the driver for these; clinfo prints them.
QUERIES = {
    "name": "NAME",
    "vendor": "VENDOR",
    "vendor_id": "VENDOR_ID",
    "device_version": "VERSION",
    "driver_version": "DRIVER_VERSION",
    "compute_units": "MAX_COMPUTE_UNITS",
    "clock_mhz": "MAX_CLOCK_FREQUENCY",
    "vector_width": "NATIVE_VECTOR_WIDTH_FLOAT",
    "max_group_size": "MAX_WORK_GROUP_SIZE",
    "max_item_sizes": "MAX_WORK_ITEM_SIZES",
    "local_bytes": "LOCAL_MEM_SIZE",
    "max_allocation": "MAX_MEM_ALLOC_SIZE",
}
DERIVED_QUERIES = ("TYPE", "EXTENSIONS", "IMAGE_SUPPORT", "IMAGE2D_MAX_WIDTH", "IMAGE2D_MAX_HEIGHT")
NVIDIA_QUERIES = ("COMPUTE_CAPABILITY_MAJOR_NV", "COMPUTE_CAPABILITY_MINOR_NV")


def from_queries(platform: str, answers: Mapping[str, Any]) -> Device:
    values = {field: answers[query] for field, query in QUERIES.items()}
    major, minor = (answers.get(query, 0) for query in NVIDIA_QUERIES)
    if answers["IMAGE_SUPPORT"]:
        values["max_image_size"] = (answers["IMAGE2D_MAX_WIDTH"], answers["IMAGE2D_MAX_HEIGHT"])
    values |= {
        "platform": platform,
        "is_cpu": bool(answers["TYPE"] & _CPU_TYPE_BIT),
        "extensions": sorted(answers["EXTENSIONS"].split()),
        "compute_capability": 10 * major + minor,
    }
    return from_dict(values)


def from_dict(values: Mapping[str, Any]) -> Device:
    """The inverse of `Device.to_dict`. Values are forced to their types, since files can hold anything."""
    typed: dict[str, Any] = {"name": str(values["name"]).strip()}
    for field in fields(Device)[1:]:
        value, kind = values.get(field.name, field.default), type(getattr(Device, field.name))
        if kind is tuple:
            typed[field.name] = tuple(map(str if field.name == "extensions" else int, value))
        else:
            typed[field.name] = str(value).strip() if kind is str else kind(value)
    device = Device(**typed)
    limits = (device.compute_units, device.max_group_size, device.max_allocation, *device.max_item_sizes)
    if min(limits) < 1 or len(device.max_item_sizes) < 3 or len(device.max_image_size) != 2:
        raise ValueError("its limits are impossible")
    return device


def built_in_profile(name: str) -> Device:
    name = name.strip()
    if not name:
        raise DeviceError("a target needs a name, such as Mali-G52")
    if re.search(rf"mali[- ]?({'|'.join(mali.UTGARD)})(?!\d)", name, re.IGNORECASE):
        raise DeviceError(f"{name} is a Utgard GPU, which has no OpenCL")
    product = mali.product_from_name(name)
    if product and not mali.is_mali_name(name):
        name = f"Mali-{name.upper()}"
    architecture = "cpu" if name.lower() == "cpu" else Device(name).architecture
    traits = ARCHITECTURES[architecture]
    if traits.is_mali:
        # Only what every driver seen for the architecture reports.
        dot = ("cl_arm_integer_dot_product_accumulate_int8", "cl_arm_integer_dot_product_int8")
        return Device(
            name,
            vendor="ARM",
            compute_units=mali.cores_in_name(name) or max(2, product.fewest_cores if product else 1),
            max_image_size=(32768, 32768),
            extensions=(*(dot if traits.warp == 16 else ()), "cl_khr_fp16"),
            built_in=True,
        )
    if traits.fast_local_memory:
        return Device(name, compute_units=24, max_allocation=2**30, built_in=True)
    return Device(name, is_cpu=architecture == "cpu", built_in=True)


def from_document(document: Any) -> Device:
    """The device that a saved list would use by default: its first, or clinfo's first GPU."""
    if isinstance(document, dict) and "platforms" in document:
        return min(_from_clinfo(document), key=lambda device: device.is_cpu)
    return from_dict(document[0] if isinstance(document, list) else document)


def read_profile(file: str | Path) -> Device:
    path = Path(file)
    try:
        if path.stat().st_size > LARGEST_PROFILE_BYTES:
            raise DeviceError(f"{path}: a device profile is at most {LARGEST_PROFILE_BYTES >> 20} MiB")
        return from_document(json.loads(path.read_bytes()))
    except OSError as error:
        raise DeviceError(f"{path}: {error.strerror}") from error
    except MALFORMED as error:
        raise DeviceError(
            f"{path}: holds no device as `clpick devices --json` or `clinfo --json` print them ({error})"
        ) from error


def _from_clinfo(document: Mapping[str, Any]) -> list[Device]:
    devices = []
    for platform, listed in zip(document["platforms"], document["devices"], strict=True):
        for entry in listed.get("online", ()):
            answers = {
                key.removeprefix("CL_").removeprefix("DEVICE_"): (
                    value.get("raw") if isinstance(value, dict) else value
                )
                for key, value in entry.items()
            }
            devices.append(from_queries(platform["CL_PLATFORM_NAME"], answers))
    return devices


def target(name_or_file: str) -> Device:
    """A mistyped path must not pass for the name of an unknown device."""
    looks_like_a_file = name_or_file.lower().endswith(".json") or "/" in name_or_file or os.path.isfile(name_or_file)  # noqa: PTH113
    return read_profile(name_or_file) if looks_like_a_file else built_in_profile(name_or_file)
