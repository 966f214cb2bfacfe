"""Hopper's own instructions, which NVIDIA's OpenCL compiler refuses but its PTX loader accepts.

Source hides them in PTX comments. The runtime builds it, edits the binary, which is PTX text, and builds that.
"""

HIDDEN = "//sm_90a: "
GUARD = "trap; // until retargeted"  # so that an unedited program fails, and gives no wrong result
_EDITS = ((HIDDEN, ""), (GUARD, ""), (".target sm_90", ".target sm_90a"), (".reqntid", ".minnctapersm 1 .reqntid"))


def edits(source: str) -> tuple[tuple[str, str], ...]:
    """What to replace, everywhere, in the binary of this source."""
    return _EDITS if GUARD in source else ()
