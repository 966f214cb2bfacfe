"""clpick selects and tunes OpenCL convolution and GEMM kernels.

The names in `__init__.pyi` are imported on first use, so importing the package is quick and opens no device.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
