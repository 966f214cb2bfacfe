"""Lists of layers: built-in networks, files, and layers typed inline."""

from clpick.workloads.layer import Layer
from clpick.workloads.loading import load_workload
from clpick.workloads.workload import Skipped, Workload

__all__ = ["Layer", "Skipped", "Workload", "load_workload"]
