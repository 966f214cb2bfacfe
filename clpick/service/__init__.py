"""The read-only HTTP service behind `clpick serve`. It opens no OpenCL driver."""

from clpick.errors import needs_extra

with needs_extra("serve"):
    from clpick.service.app import create_app
    from clpick.service.server import serve

__all__ = ["create_app", "serve"]
