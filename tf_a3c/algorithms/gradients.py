"""Compiles an algorithm's gradient once, and carries NumPy rollouts into it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tf_a3c.experience.moments import UNSCALED, Moments, guess_returns
from tf_a3c.experience.records import Report, Rollout, Snapshot
from tf_a3c.models.backend import Compiled, Tensor, specs_like, tf
from tf_a3c.models.local_copy import LocalCopy
from tf_a3c.models.networks import Networks

GradientFunction = Callable[[LocalCopy, Rollout, Tensor], tuple[Tensor, Tensor, dict[str, Tensor]]]


class RolloutGradient:
    """Holds no state between calls, so all the workers of a process share one."""

    def __init__(self, networks: Networks, function: GradientFunction) -> None:
        self._networks, self._function = networks, function
        self._names: list[str] = []
        scaling = np.ones((2, *networks.task.observations.shape), np.float32)
        example = [networks.get_weights(), scaling, np.ones(2, np.float32), *blank_rollout(networks)]
        # XLA fuses a small network's many tiny operations, but its convolutions are slower on a CPU.
        self.compiled = Compiled(self._trace, specs_like(*example), networks.large, xla=networks.plain)
        self.compiled(*example)

    def __call__(self, snapshot: Snapshot, rollout: Rollout, report: Report) -> np.ndarray | None:
        """The flat gradient. Losses and the returns' moments go into `report`."""
        config = self._networks.config
        if config.normalize_returns and snapshot.return_scaling.tolist() == UNSCALED:
            report.return_moments = guess_returns(rollout.rewards, rollout.terminated, config.gamma)
            return None  # A run's first rollouts only set the scales.
        gradient, figures = self.compiled(
            snapshot.weights, snapshot.observation_scaling, snapshot.return_scaling, *rollout
        )
        mean, variance, *statistics = figures.tolist()
        report.statistics = dict(zip(self._names, statistics))
        if config.normalize_returns:
            shift, scale = snapshot.return_scaling.tolist()
            report.return_moments = Moments(rollout.rewards.size, shift + scale * mean, scale**2 * variance)
        return gradient

    def _trace(self, weights: Tensor, scaling: Tensor, return_scaling: Tensor, *rollout: Tensor) -> Any:
        local = LocalCopy(self._networks, weights, scaling)
        gradient, targets, statistics = self._function(local, Rollout(*rollout), return_scaling)
        self._names = list(statistics)
        mean, variance = tf.nn.moments((tf.reshape(targets, [-1]) - return_scaling[0]) / return_scaling[1], 0)
        return gradient, tf.stack([mean, variance, *statistics.values()])


def blank_rollout(networks: Networks) -> Rollout:
    """Zeros in the shapes and types that a collector gives."""
    config, task = networks.config, networks.task

    def rows(*shape: int, dtype: Any = np.float32) -> np.ndarray:
        return np.zeros((config.t_max, config.envs_per_worker, *shape), dtype)

    observations = rows(*task.observations.shape, dtype=task.observations.dtype)
    masks, flags = ~rows(task.actions.options, dtype=bool), rows(dtype=bool)
    return Rollout(
        observations=observations, masks=masks, actions=rows(task.actions.width),
        outputs=rows(networks.output_size), rewards=rows(), terminated=flags, truncated=flags,
        next_observations=observations, next_masks=masks, starts=flags,
        memory=np.zeros((config.envs_per_worker, networks.memory_size), np.float32),
        noise=np.zeros(networks.noise_size, np.float32),
    )  # fmt: skip
