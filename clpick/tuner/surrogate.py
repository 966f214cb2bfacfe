"""Predicts how far the cost model is off for untried configs, with an uncertainty. All times are logarithms."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from clpick.kernels.config import Config, is_local_size

_KERNEL_DEVIATION = 0.25  # of a kernel as a whole, on one layer
_PARAMETER_DEVIATION = 0.15  # of the parameters' separate effects together
_INTERACTION_DEVIATION = 0.2
_NOISE = 0.04
_DECAY_PER_DOUBLING = 0.3
_PRIOR_TRIALS = 4  # an effect seen fewer times than this is mostly discounted
_MOST_OBSERVATIONS = 120


class Lessons:
    """What each kernel, and each of its parameter values, did to the model's error on all layers so far."""

    def __init__(self) -> None:
        self._effects: dict[tuple[object, ...], list[float]] = defaultdict(lambda: [0.0, 0.0])

    def _keys(self, kernel: str, config: Mapping[str, int]) -> list[tuple[object, ...]]:
        return [(kernel, name, value) for name, value in config.items()]

    def expected(self, kernel: str, config: Mapping[str, int]) -> float:
        effects = self._effects
        return sum(effects[key][0] for key in self._keys(kernel, config) if key in effects)

    def learn(self, kernel: str, config: Mapping[str, int], surprise: float) -> None:
        keys = self._keys(kernel, config)
        unexplained = max(-0.5, min(0.5, surprise - self.expected(kernel, config)))
        for key in keys:
            effect = self._effects[key]
            effect[1] += 1
            effect[0] += unexplained / len(keys) / math.sqrt(effect[1] + _PRIOR_TRIALS) * 1.5


def coordinates(configs: Sequence[Config], names: Sequence[str]) -> np.ndarray:
    """Doubling a block moves one unit. Local sizes matter less, so they move half as far."""
    values = np.array([[config[name] for name in names] for config in configs], np.float64).reshape(
        len(configs), len(names)
    )
    scale = np.array([0.5 if is_local_size(name) else 1.0 for name in names])
    return np.asarray(np.where(values > 0, np.log2(np.maximum(values, 1)), -1.0) * scale)


def _covariance(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    apart = np.abs(one[:, None, :] - other[None, :, :])
    separate = np.exp(-apart).sum(axis=2) / max(1, apart.shape[2])
    together = np.exp(-_DECAY_PER_DOUBLING * apart.sum(axis=2))
    return np.asarray(_KERNEL_DEVIATION**2 + _PARAMETER_DEVIATION**2 * separate + _INTERACTION_DEVIATION**2 * together)


def posterior(
    seen: np.ndarray, residuals: np.ndarray, pending: np.ndarray, unseen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian process's mean and deviation at `unseen`. Pending trials already lower the deviation near them."""
    seen, residuals = seen[-_MOST_OBSERVATIONS:], residuals[-_MOST_OBSERVATIONS:]
    known = np.concatenate([seen, pending])
    prior = _KERNEL_DEVIATION**2 + _PARAMETER_DEVIATION**2 + _INTERACTION_DEVIATION**2
    if not len(known):
        return np.zeros(len(unseen)), np.full(len(unseen), math.sqrt(prior))
    among, towards = _covariance(known, known) + _NOISE**2 * np.eye(len(known)), _covariance(known, unseen)
    count = len(seen)
    mean = towards[:count].T @ np.linalg.solve(among[:count, :count], residuals)
    variance = prior - (towards * np.linalg.solve(among, towards)).sum(axis=0)
    return mean, np.sqrt(np.maximum(variance, 1e-6))


def expected_gain(mean: np.ndarray, deviation: np.ndarray, best: float) -> np.ndarray:
    """The expected fall in log time below `best`, with a logistic curve for the normal one."""
    scale = deviation / 1.7
    return np.asarray(scale * np.logaddexp(0, (best - mean) / scale))
