"""clpick selects and tunes OpenCL convolution and GEMM kernels.

Names are imported on first use, so importing the package is quick and opens no device.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_MODULES = {
    "errors": "ArgumentError BuildError ClpickError ClpickWarning DatabaseError DeviceError MissingExtraError "
    "ProblemError TuningError UnsupportedError WorkloadError require",
    "problem": "Conv2d Gemm Problem",
    "device": "Device",
    "device.lookup": "opencl_device",
    "kernels.candidate": "Candidate",
    "kernels.config": "Config",
    "kernels.cost": "Work",
    "kernels.key": "key",
    "kernels.plan": "Buffer Launch Plan",
    "kernels.registry": "register unregister",
    "selector.choice": "Choice Explanation",
    "selector.selection": "explain rank select",
    "store.database": "Database",
    "store.trial": "Trial",
    "tuner.tuning": "TunedChoice tune",
    "workloads": "Layer load_workload",
    "building": "build",
    "arrays": "conv2d matmul",
    "deployment": "emit import_trials",
    "reporting": "report",
    "benching": "bench",
    "farm": "tune_farm",
}
_HOME = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module 'clpick' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"clpick.{_HOME[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
