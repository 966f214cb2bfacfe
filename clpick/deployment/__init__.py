"""Kernels for programs and devices that have no Python: folders of C go out, and measured trials come back."""

from clpick.deployment.emitting import emit
from clpick.deployment.importing import import_trials

__all__ = ["emit", "import_trials"]
