"""Lists of layers: built-in networks, files, and layers typed inline."""

from clpick.workloads.layer import Layer
from clpick.workloads.loading import load_workload

__all__ = ["Layer", "load_workload"]
