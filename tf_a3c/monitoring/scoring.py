"""Plays whole episodes, several at a time, for their raw returns."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tf_a3c.config.settings import Config
from tf_a3c.envs import groups
from tf_a3c.envs.results import Info
from tf_a3c.envs.task import Task
from tf_a3c.envs.vector import Onward, VectorEnv
from tf_a3c.experience.collector import Behaviour


@dataclasses.dataclass
class Scores:
    returns: list[float]  # In the order of their seeds, so that two policies' can be compared in pairs.
    infos: list[Info]  # The last of each episode; empty if it was cut.
    steps: int = 0
    cut: int = 0  # Episodes that were stopped for being too long or stuck.

    @classmethod
    def blank(cls, episodes: int) -> "Scores":
        return cls([0.0] * episodes, [{}] * episodes)

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def standard_error(self) -> float:
        return float(np.std(self.returns)) / len(self.returns) ** 0.5


def score(
    envs: VectorEnv, size: int, policy: Behaviour, task: Task, seeds: list[int], config: Config,
    on_step: Callable[[], None], stopping: Callable[[], bool],
) -> Scores | None:  # fmt: skip
    """One episode for each seed, however long; taking the first to finish would favour short ones."""
    scores = Scores.blank(len(seeds))
    if task.grouping:  # `envs` is one group. After each reset, the first episode of each of its environments counts.
        size = 1 if task.grouping.agents else task.grouping.rows
    for first in range(0, len(seeds), size):
        episodes = _Episodes(envs, policy, task, seeds[first : first + size], config)
        while episodes.playing:
            if stopping():
                return None
            on_step()
            episodes.step(scores, first)
    return scores


class _Episodes:
    """Arrays have a row for each environment that is still playing, or for each of a group's."""

    def __init__(self, envs: VectorEnv, policy: Behaviour, task: Task, seeds: list[int], config: Config) -> None:
        self._envs, self._policy, self._config, self._grouping = envs, policy, config, task.grouping
        self.playing = list(range(len(seeds)))
        self._masks: np.ndarray | None
        if task.grouping:
            self._observations, self._masks, _ = envs.call(groups.reset, seeds[:1])
        else:
            starts = [envs.reset(which, seed) for which, seed in enumerate(seeds)]
            everything = np.ones(task.actions.num_logits, bool)
            self._observations = np.array([observation for observation, _ in starts])
            self._masks = np.array([everything if mask is None else mask for _, mask in starts])
        rows = len(self._observations)
        self._recurrent_state = np.zeros((rows, policy.recurrent_size), np.float32)
        self._actions = np.full((rows, task.actions.width), np.nan)
        self._totals, self._repeats = np.zeros(rows), np.zeros(rows, int)
        self._length = 0

    def step(self, scores: Scores, first: int) -> None:
        """`first` is the place in `scores` of environment 0."""
        actions, _, self._recurrent_state = self._policy.act(self._observations, self._masks, self._recurrent_state)
        steps = self._envs.call(groups.step, actions) if self._grouping else self._envs.step(actions, self.playing)
        self._totals += steps.rewards
        self._length += 1
        if steps.onward:
            self._follow(steps.onward, scores, first)
            return
        self._observations, self._masks = steps.observations, steps.masks
        scores.steps += len(self.playing)
        ended = np.logical_or(steps.terminated, steps.truncated)
        over = ended | (self._length >= self._config.eval_max_steps)
        if self._config.eval_stuck_steps:
            self._repeats = self._repeats * (actions == self._actions).all(axis=1) + 1
            self._actions = actions
            over |= self._repeats >= self._config.eval_stuck_steps
        if over.any():
            for row in np.flatnonzero(over).tolist():
                place = first + self.playing[row]
                scores.returns[place], scores.infos[place] = float(self._totals[row]), steps.last_infos.get(row, {})
            scores.cut += int((over & ~ended).sum())
            self._keep(~over)

    def _follow(self, onward: Onward, scores: Scores, first: int) -> None:
        """A group's rows all go on, and it says which episodes have ended."""
        self._observations, self._masks, starts = onward.standing
        self._recurrent_state[starts] = 0
        scores.steps += int(onward.live.sum())
        for unit, _, total, info in onward.finished:
            if unit in self.playing:
                self.playing.remove(unit)
                scores.returns[first + unit], scores.infos[first + unit] = total, info
        if self._length >= self._config.eval_max_steps:
            totals = [self._totals.mean()] if self._grouping and self._grouping.agents else self._totals
            for unit in self.playing:
                scores.returns[first + unit] = float(totals[unit])
            scores.cut, self.playing = scores.cut + len(self.playing), []

    def _keep(self, rows: np.ndarray) -> None:
        self.playing = np.array(self.playing)[rows].tolist()
        self._observations, self._recurrent_state = self._observations[rows], self._recurrent_state[rows]
        self._totals, self._repeats, self._actions = (
            self._totals[rows],
            self._repeats[rows],
            self._actions[rows],
        )
        self._masks = None if self._masks is None else self._masks[rows]
