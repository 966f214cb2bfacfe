"""Winograd convolution: fewer multiplications, paid for with transforms of the input and the output."""
