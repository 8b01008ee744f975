"""Environments that step several rows at once and restart by themselves: a vector of them, or agents in one world.

A row that is idle for a step, such as an agent that has left, is not *live*, and nothing is learned from it.
To the code that looks at one environment, a group shows its first row.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tf_a3c.envs import adapters, pictures, results
from tf_a3c.envs.actions import ActionLayout, MaskError
from tf_a3c.envs.observations import ObservationLayout
from tf_a3c.envs.task import Grouping, Task


class Standing(NamedTuple):
    """What to act on next. Each array has a row for each of the group's."""

    observations: np.ndarray
    masks: np.ndarray
    starts: np.ndarray  # The row's episode begins here.


class Finished(NamedTuple):
    unit: int  # Which of the group's environments.
    length: int
    total_reward: float
    info: results.Info


class Moves(NamedTuple):
    observations: np.ndarray  # Where a row's episode ended, its true last one.
    masks: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    live: np.ndarray


Stepped = tuple[Moves, Standing, list[Finished]]


class Group(gym.Env):
    grouping: Grouping

    def __init__(self, env: Any, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.env, self.action_space = env, adapters.converted(action_space)
        self.observation_space, self.left_out = adapters.learnable(adapters.converted(observation_space))
        self.has_pictures = pictures.any_in(self.observation_space)
        self.metadata, self.render_mode = getattr(env, "metadata", {}), getattr(env, "render_mode", None)

    @functools.cached_property
    def task(self) -> Task:
        observations = ObservationLayout(self.observation_space, has_pictures=self.has_pictures)
        return Task(observations, ActionLayout(self.action_space), self.grouping)

    @property
    def unwrapped(self) -> gym.Env:
        return getattr(self.env, "unwrapped", self.env)

    def reset_rows(self, seed: int) -> Standing:
        raise NotImplementedError

    def step_rows(self, actions: np.ndarray) -> Stepped:
        raise NotImplementedError

    def close(self) -> None:
        self.env.close()

    def _observed(self, observation: object, terminated: bool) -> np.ndarray:
        layout = self.task.observations
        return layout.last(observation)[0] if terminated else layout.checked(observation)

    def _allowed(self, mask: object, ended: bool) -> np.ndarray:
        """No action follows an end, so a mask there may allow nothing."""
        with contextlib.suppress(*((MaskError,) if ended else ())):
            if mask is not None:
                return self.task.actions.encode_mask(mask)
        return np.ones(self.task.actions.num_logits, bool)


def require_finite_rewards(rewards: np.ndarray) -> np.ndarray:
    if not np.isfinite(rewards).all():
        raise results.BadResult(f"a reward of {rewards[~np.isfinite(rewards)][0]}; where a reward {results.NOT_FINITE}")
    return rewards


# These two are for `VectorEnv.call`, so they run where the groups are. Rows come group by group.


def reset(groups: Sequence[Group], seeds: Sequence[int]) -> Standing:
    return Standing(*map(np.concatenate, zip(*(group.reset_rows(seed) for group, seed in zip(groups, seeds)))))


def step(groups: Sequence[Group], actions: np.ndarray) -> Stepped:
    if not groups[1:]:
        return groups[0].step_rows(actions)
    moves, standing, finished = zip(
        *map(lambda group, rows: group.step_rows(rows), groups, np.split(actions, len(groups)))
    )
    return Moves(*map(np.concatenate, zip(*moves))), Standing(*map(np.concatenate, zip(*standing))), sum(finished, [])
