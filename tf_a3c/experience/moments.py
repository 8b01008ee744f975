"""Running means and variances, kept in float64, and the scalings that follow from them."""

import dataclasses
from typing import Any

import numpy as np

from tf_a3c.envs.observations import ObservationLayout

Statistic = Any  # A float, or an array with one for each feature.
OBSERVATION_CLIP = 10.0  # Standardised observations are cut off at this many σ.
UNSCALED = [0.0, 1.0]  # The returns' scaling while nothing is known of them.
_RETURN_MEMORY = 200  # Returns drift as the policy improves, so their moments follow the recent updates.
_SMALLEST_PIXEL_STD = 8.0
_SMALLEST_STD = 1e-25  # Dividing by less would leave float32 no room.


@dataclasses.dataclass(frozen=True)
class Moments:
    count: float
    mean: Statistic  # NaN for a feature whose first value is yet to be seen.
    variance: Statistic

    @classmethod
    def of(cls, samples: np.ndarray) -> "Moments":
        """Over the first axis. A constant comes out with exactly its value, and a variance of 0."""
        gaps = np.subtract(samples, samples[0], dtype=np.float64)
        mean_gap = gaps.sum(axis=0) / len(gaps)
        gaps -= mean_gap
        return cls(len(gaps), samples[0] + mean_gap, (gaps * gaps).sum(axis=0) / len(gaps))

    def merge(self, other: "Moments", memory: float = np.inf) -> "Moments":
        """The moments of both sets together, with this one weighing at most `memory` samples."""
        count = min(self.count, memory) + other.count
        share, gap = other.count / count, other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap * gap) + share * other.variance
        return Moments(count, self.mean + share * gap, variance)


def merge_observations(moments: Moments, samples: np.ndarray) -> Moments:
    """A sample counts as no further out than the networks would see it.

    So a glitch hardly moves the moments, while a real change of scale widens them geometrically.
    """
    if samples.dtype == np.uint8:
        return moments.merge(Moments.of(samples))
    std = np.sqrt(moments.variance)
    if not std.all():  # With no σ to go by, the samples' own typical distance serves.
        centre = moments.mean if moments.count else np.quantile(samples, 0.5, axis=0, method="lower")
        moments = Moments(moments.count, np.where(np.isnan(centre), samples[0], centre), moments.variance)
        stirring = (std == 0) & (samples != moments.mean).any(axis=0)
        if stirring.any():
            std[stirring] = _median_distance(samples[:, stirring] - moments.mean[stirring].astype(np.float64))
    reach = OBSERVATION_CLIP * std
    return moments.merge(Moments.of(np.minimum(np.maximum(samples, moments.mean - reach), moments.mean + reach)))


def _median_distance(gaps: np.ndarray) -> np.ndarray:
    """[N, F] -> [F], of the gaps that are not 0: a feature may be at rest for most of the time."""
    ordered = np.sort(np.abs(gaps), axis=0)
    return ordered[len(gaps) - 1 - np.count_nonzero(gaps, axis=0) // 2, np.arange(gaps.shape[1])]


def representative(samples: np.ndarray, scaling: np.ndarray, count: int) -> np.ndarray:
    """Pixels are many, so `count` rows stand for all; and as many again of those in which a constant first moves."""
    constant = scaling[1] == 0
    moved = np.flatnonzero((samples[:, constant] != scaling[0][constant]).any(axis=1))
    return samples[np.union1d(np.linspace(0, len(samples) - 1, count, dtype=int), moved[:count])]


def observation_scaling(moments: Moments, layout: ObservationLayout) -> np.ndarray:
    """[2, ...]: the networks read (observation − row 0) × row 1. Row 1 is 0 for a feature that has never varied."""
    scaling = np.empty((2, *moments.mean.shape), layout.scaling_dtype)
    if not moments.count:
        scaling[0], scaling[1] = 0, 1 / 255 if layout.images else 1
    elif layout.preprocessing < 3:
        scaling[:] = _shared_scaling(moments, layout)
    elif layout.images:
        variance = _pooled(moments.variance, channel_axis=3)
        floor = _SMALLEST_PIXEL_STD**2 if layout.dtype == np.uint8 else 0.0
        scaling[0], scaling[1] = np.nan_to_num(moments.mean), _inverse_root(np.maximum(variance, floor))
    else:
        mean = moments.mean if moments.variance.all() else np.nan_to_num(moments.mean)
        rounding = np.square(2 * np.finfo(layout.scaling_dtype).eps * mean)
        variance = np.where(moments.variance > rounding, moments.variance, 0.0)
        for picture in layout.pictures:
            planes = variance[picture.span].reshape(picture.shape)
            variance[picture.span] = _pooled(planes, 0 if picture.channels_first else 2).ravel()
        as_is = ~layout.measured & (variance > 0)
        scaling[0], scaling[1] = np.where(as_is, 0, mean), np.where(as_is, 1, _inverse_root(variance))
    return scaling


def _pooled(variance: np.ndarray, channel_axis: int) -> np.ndarray:
    """One for each channel: a pixel that seldom changes is not thereby important."""
    others = tuple(axis for axis in range(variance.ndim) if axis != channel_axis)
    return np.broadcast_to(variance.mean(axis=others, keepdims=True), variance.shape)


def _inverse_root(variance: np.ndarray) -> np.ndarray:
    return (variance > 0) / np.sqrt(variance + _SMALLEST_STD**2)


def _shared_scaling(moments: Moments, layout: ObservationLayout) -> np.ndarray:
    """Of --preprocessing=1 and 2, whose weights expect one σ for all channels, and constants that are magnified."""
    mean, variance = moments.mean, moments.variance
    if layout.images:
        return np.stack([mean, np.full(mean.shape, 1 / max(variance.mean() ** 0.5, _SMALLEST_PIXEL_STD))])
    floor = 1e-12 * (mean**2 + (variance == 0)) + _SMALLEST_STD**2
    scale = np.where(layout.measured, (variance + floor) ** -0.5, 1)
    for picture in layout.pictures:
        scale[picture.span] = (variance[picture.span].mean() + floor[picture.span].min()) ** -0.5
    return np.stack([mean * layout.measured, scale])


def moments_behind(scaling: np.ndarray, count: float) -> Moments:
    """For a new run from a saved scaling. A feature that never varied may now rest at another value."""
    shift, scale = scaling.astype(np.float64)
    return Moments(count, np.where(scale > 0, shift, np.nan), np.where(scale > 0, scale, np.inf) ** -2)


def ever_varied(shift: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Which features of that scaling are more than a constant, in float32."""
    return (scale > 0) & (scale * np.abs(shift) < 5e5) & ~np.isclose(scale * np.hypot(1, shift), 1e6, rtol=1e-3)


def merge_returns(moments: Moments, new: Moments, updates: int = 1) -> Moments:
    """`new` comes from that many updates."""
    return moments.merge(new, _RETURN_MEMORY * new.count / updates)


def rescaling(old_scaling: np.ndarray, new_scaling: np.ndarray) -> tuple[float, float]:
    """(a, b) such that a·output + b means under the new return scaling what the output meant under the old."""
    (old_mean, old_std), (mean, std) = old_scaling.tolist(), new_scaling.tolist()
    return old_std / std, (old_mean - mean) / std


def guess_returns(rewards: np.ndarray, discounts: np.ndarray) -> Moments:
    """The returns' moments if such steps went on: a start for values that is already about right.

    A critic that has to climb there from 0 does it fastest where its inputs are large, and the actor
    would take that slope for a preference.
    """
    survival, rewards = float(discounts.mean()), rewards.astype(np.float64)
    mean = rewards.mean() / max(1 - survival, 1e-3)
    return Moments(rewards.size, float(mean), float(np.square(rewards).mean() / max(1 - survival**2, 1e-3)))


def return_scaling(moments: Moments) -> np.ndarray:
    """[2]: a value is item 0 + item 1 × the network's output."""
    if not moments.count:
        return np.array(UNSCALED, np.float32)
    std = (moments.variance + 1e-6 * moments.mean**2 + _SMALLEST_STD**2) ** 0.5
    return np.array([moments.mean, std], np.float32)


def widened(scaling: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """A return scaling in which these rewards cannot overflow, as the first after a long silence would."""
    smallest = 1e-6 * float(np.abs(rewards).max())
    return scaling if scaling[1] >= smallest else np.array([scaling[0], smallest], np.float32)
