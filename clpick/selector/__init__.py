"""Chooses a kernel from what is known: keys, validity checks, stored trials and the cost model."""
