"""The context and queue that the library uses where the caller gives none."""

from functools import cache

import pyopencl as cl


@cache
def context_for(device: cl.Device) -> cl.Context:
    """Kept for good: Intel's runtime invalidates a released context although its queues live on."""
    return cl.Context([device])


@cache
def queue_for(device: cl.Device) -> cl.CommandQueue:
    return cl.CommandQueue(context_for(device))
