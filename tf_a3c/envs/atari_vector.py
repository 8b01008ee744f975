"""A worker's Atari games in one native vector environment: one hand-over between threads a step, not one a game."""

from collections.abc import Sequence

import numpy as np

from tf_a3c.envs.atari import Emulators
from tf_a3c.envs.vector import Steps, VectorEnv, failures


class NativeAtari(VectorEnv):
    def __init__(self, emulators: Emulators) -> None:
        self._emulators = emulators

    def reset(self, which: int, seed: int | None) -> tuple[np.ndarray, None]:
        with failures():
            return self._emulators.reset(which, seed), None

    def step(self, actions: np.ndarray, which: Sequence[int] | None = None) -> Steps:
        assert which is None, "the native environment steps all of its games or none"
        with failures():
            stacks, *columns = self._emulators.step(actions[:, 0].astype(np.int64))
        rewards, terminated, truncated, life_lost = (column.tolist() for column in columns)
        return Steps(stacks, rewards, terminated, truncated, life_lost, None)
