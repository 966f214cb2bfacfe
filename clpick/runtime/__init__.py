"""Builds plans and launches them. With device discovery, the only code that imports pyopencl."""
