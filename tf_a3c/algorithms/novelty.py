"""--novelty: advantages that lead the policy towards the states which its rollout visited least.

Random grids cut the observations into cells. A step earns 1/√(visits to the cell that it enters), and the rollout's own
moves between cells give each cell a value, as in a table. Nothing is learned or kept from one rollout to the next.
So the policy spreads its visits evenly, as in maximum-entropy exploration (Hazan et al. 2019, arXiv:1812.02690).
"""

import numpy as np

from tf_a3c.experience.records import Rollout
from tf_a3c.models.backend import Tensor, tf

CELL_WIDTHS = (0.8, 0.4, 0.2, 0.1)  # One grid for each, in σ of the rollout's observations.
AXES = 3  # Of a grid: random directions among the observations.
DISCOUNT, LAMBDA, SWEEPS = 0.95, 0.5, 10


def weight(first: float, progress: float, rollout: Rollout) -> float:
    """A tenth as much after each fifth of the budget, so that a run ends on the task's rewards alone.

    It fades five times as slowly in a rollout that has nothing else to teach: its steps all paid the same, and no
    termination put an end to a cost or a gain.
    """
    teaches = np.ptp(rollout.rewards) or rollout.rewards[rollout.terminated].any()
    return first * 0.1 ** (progress * (5 if teaches else 1))


def mixed(own: Tensor, weighted: Tensor, return_std: Tensor) -> Tensor:
    """Of about unit size. Until the task has paid something its `own` advantages are noise, and count for nothing."""
    paid = tf.cast(return_std > 1e-20, tf.float32)
    return (paid * own + weighted) * tf.math.rsqrt(paid + tf.reduce_mean(tf.square(weighted)) + 1e-20)


def advantages(rollout: Rollout, scale: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[T, B], standardised. `scale` is that of the observations' normaliser."""
    here, there = cells(np.stack([rollout.observations, rollout.next_observations]), scale, rng)  # [T, B, grids]
    bonus = (np.bincount(there.ravel())[there] ** -0.5).mean(axis=2)
    # An episode's end is worth what an average step is, so that the policy neither seeks nor avoids it.
    bonus, discounts = (bonus - bonus.mean()) * ~rollout.terminated, DISCOUNT * ~rollout.terminated
    visits = np.bincount(here.ravel(), minlength=there.max() + 1)
    targets = bonus
    for _ in range(SWEEPS):
        values = np.bincount(here.ravel(), targets.repeat(len(CELL_WIDTHS)), len(visits)) / np.maximum(visits, 1)
        targets = bonus + discounts * values[there].mean(axis=2)
    found, traces = targets - values[here].mean(axis=2), LAMBDA * discounts * ~rollout.truncated
    for t in reversed(range(len(found) - 1)):
        found[t] += traces[t] * found[t + 1]
    return ((found - found.mean()) / (found.std() + 1e-6)).astype(np.float32)


def cells(observations: np.ndarray, scale: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[2, T, B, ...] -> [2, T, B, grids]: the number of each observation's cell, in each grid."""
    flat, widths = observations.reshape(-1, scale.size), np.repeat(CELL_WIDTHS, AXES)
    along = flat @ (scale.reshape(-1, 1) * rng.standard_normal((scale.size, len(widths)), np.float32))
    along -= along.mean(axis=0)
    places = np.floor(along / (widths * along.std(axis=0) + 1e-12) + rng.random(len(widths))).astype(np.int64)
    hashes = (places.reshape(len(flat), -1, AXES) * rng.integers(2**40, size=AXES)).sum(axis=2)
    numbers = np.unique(hashes + np.arange(len(CELL_WIDTHS)), return_inverse=True)[1]
    return numbers.reshape(*observations.shape[:3], -1)
