"""The runner as a learner should see it: from the pelvis, and with whichever leg is ahead named first."""

import gymnasium as gym
import numpy as np

from tf_a3c.envs import results

# Places in the runner's observation. Legs are right, then left, as its muscles are.
_PELVIS_X = 1
_TRUNK = [0, 2, 3, 4, 5, 19, 33, 34, 35]  # The pelvis; the head's height; the centre of mass's, and its velocity.
_TRUNK_X = [18, 32]
_LEGS = [[8, 9, 12, 13, 16, 17, 27, 31], [6, 7, 10, 11, 14, 15, 25, 29]]  # Joints; the heights of toes and ankle.
_LEGS_X = [[26, 30], [24, 28]]
_MUSCLES = 9  # In a leg.
_LEAST_EXCITATION = 0.05  # A slack muscle's equations are stiff, and hard on a loose integrator.


class Gait(gym.Wrapper):
    """A state and its mirror image look the same, so each transition teaches both legs.

    Observations: the trunk (11 numbers), then the leading leg and the trailing one (19 each, ending in its last
    excitations, which stand in for the muscles' hidden state). Actions: the leading leg's muscles, then the other's.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        size = len(_TRUNK + _TRUNK_X) + 2 * (len(_LEGS[0] + _LEGS_X[0]) + _MUSCLES)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,))
        self.action_space = gym.spaces.Box(_LEAST_EXCITATION, 1, (2 * _MUSCLES,))
        self._order = [0, 1]  # Its own inverse.

    def reset(self, *, seed: int | None = None, options: results.Info | None = None) -> tuple[np.ndarray, results.Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._view(observation, np.zeros((2, _MUSCLES), np.float32)), info

    def step(self, action: np.ndarray) -> results.StepResult:
        excitations = np.asarray(action, np.float32).reshape(2, _MUSCLES)[self._order]
        observation, reward, terminated, truncated, info = results.step(self.env, excitations.ravel())
        return self._view(np.asarray(observation), excitations), reward, terminated, truncated, info

    def _view(self, observation: np.ndarray, excitations: np.ndarray) -> np.ndarray:
        ahead = observation - observation[_PELVIS_X]
        feet = ahead[_LEGS_X]  # [2 legs, toes and ankle]
        self._order = [0, 1] if feet[0, 1] >= feet[1, 1] else [1, 0]
        legs = np.hstack([observation[_LEGS], feet, excitations])[self._order]
        return np.concatenate([observation[_TRUNK], ahead[_TRUNK_X], legs.ravel()])
