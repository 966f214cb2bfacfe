"""Tuning on many devices at once, through Dask distributed."""

from clpick.farm.tuning import tune_farm

__all__ = ["tune_farm"]
