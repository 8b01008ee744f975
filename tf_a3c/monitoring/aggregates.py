"""Summaries over episodes; and over seeds, as Agarwal et al. (2021), arXiv:2108.13264, advise for few runs."""

import math
from collections.abc import Sequence

import numpy as np

_RESAMPLES = 2000


def mean_interval(returns: Sequence[float]) -> list[float] | None:
    """Student's 95% interval of the mean. One episode gives none."""
    if len(returns) < 2:
        return None
    t = _student_t(min(len(returns) - 1, 1000))  # It hardly falls after that, and its grid would be too coarse.
    mean, margin = np.mean(returns), t * np.std(returns, ddof=1) / math.sqrt(len(returns))
    return [float(mean - margin), float(mean + margin)]


def worst(returns: Sequence[float]) -> float:
    """The mean of the lowest 5%, rounded up to whole episodes."""
    return float(np.mean(sorted(returns)[: math.ceil(len(returns) / 20)]))


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """[seeds, ...] -> [...]: the mean without the lowest and highest quarter, rounded down."""
    dropped = len(scores) // 4
    return np.sort(scores, axis=0)[dropped : len(scores) - dropped].mean(axis=0)


def bootstrap_interval(scores: np.ndarray) -> np.ndarray:
    """[seeds, ...] -> [2, ...]: a 95% interval of the interquartile mean.

    The percentile bootstrap cannot reach past the seeds that were seen, so with three it misses one time in four.
    Student's interval is too narrow when some seeds learn and others do not. Each end is the farther of the two.
    """
    draws = np.random.default_rng(0).integers(len(scores), size=(_RESAMPLES, len(scores)))
    low, high = np.percentile([interquartile_mean(scores[drawn]) for drawn in draws], [2.5, 97.5], axis=0)
    middle, margin = interquartile_mean(scores), _student_margin(scores) if len(scores) > 1 else 0
    return np.array([np.minimum(low, middle - margin), np.maximum(high, middle + margin)])


def _student_margin(scores: np.ndarray) -> np.ndarray:
    """t s / √(h (h − 1)) for a mean of the middle h scores, where s² is the winsorised scores' sum of squares."""
    ordered, dropped = np.sort(scores, axis=0), len(scores) // 4
    kept, winsorised = len(scores) - 2 * dropped, np.clip(scores, ordered[dropped], ordered[-1 - dropped])
    return _student_t(kept - 1) * np.sqrt(len(scores) * winsorised.var(axis=0) / (kept * (kept - 1)))


def _student_t(degrees: int) -> float:
    """Its 97.5th percentile. With t = √ν tan θ, the density of θ is proportional to cos^(ν − 1) θ."""
    angles = np.linspace(0, np.pi / 2, 100_000)
    mass = np.cumsum(np.cos(angles) ** (degrees - 1))
    return float(np.sqrt(degrees) * np.tan(angles[np.searchsorted(mass, 0.95 * mass[-1])]))
