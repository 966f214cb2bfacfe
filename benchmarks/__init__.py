"""Speed and memory measurements. Run them from the checkout with `python -m benchmarks.NAME`."""

import os

os.environ["CLPICK_SHIPPED"] = "0"  # an empty database must mean no stored results at all
os.environ.setdefault("POCL_AFFINITY", "1")  # onnxruntime's threads are pinned too
