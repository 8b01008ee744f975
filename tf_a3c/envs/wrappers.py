"""Wrappers that presets name."""

import gymnasium as gym
import numpy as np

from tf_a3c.envs import results


class HideVelocities(gym.ObservationWrapper):
    """Keeps every second observation. On CartPole those are the positions, so a policy needs memory."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        space = env.observation_space
        assert isinstance(space, gym.spaces.Box), "HideVelocities needs a Box of observations"
        self.observation_space = gym.spaces.Box(space.low[::2], space.high[::2])

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[::2]


class HoldActions(gym.Wrapper):
    """Holds each action for five steps. Muscles smooth away noise that changes faster than that."""

    STEPS = 5

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        if fps := env.metadata.get("render_fps"):  # A video gets a frame for each action.
            self.metadata = env.metadata | {"render_fps": fps / self.STEPS}

    def step(self, action: object) -> results.StepResult:
        total = 0.0
        for _ in range(self.STEPS):
            observation, reward, terminated, truncated, info = results.step(self.env, action)
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info
