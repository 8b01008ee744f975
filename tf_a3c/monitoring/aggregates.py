"""Summaries over seeds, as Agarwal et al. (2021), arXiv:2108.13264, advise for few runs."""

import numpy as np

_RESAMPLES = 2000


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """[seeds, ...] -> [...]: the mean without the lowest and highest quarter, rounded down."""
    dropped = len(scores) // 4
    return np.sort(scores, axis=0)[dropped : len(scores) - dropped].mean(axis=0)


def bootstrap_interval(scores: np.ndarray) -> np.ndarray:
    """[seeds, ...] -> [2, ...]: the middle 95% of the interquartile means of seeds drawn with replacement."""
    draws = np.random.default_rng(0).integers(len(scores), size=(_RESAMPLES, len(scores)))
    return np.percentile([interquartile_mean(scores[drawn]) for drawn in draws], [2.5, 97.5], axis=0)
