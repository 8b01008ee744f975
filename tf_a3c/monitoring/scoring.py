"""Plays whole episodes, several at a time, for their raw returns."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tf_a3c.config.settings import Config
from tf_a3c.envs import groups
from tf_a3c.envs.results import Info
from tf_a3c.envs.task import Grouping, Task
from tf_a3c.envs.vector import VectorEnv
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
    for first in range(0, len(seeds), size):
        episodes = _Episodes(envs, policy, task, seeds[first : first + size], config)
        while episodes.playing:
            if stopping():
                return None
            on_step()
            episodes.step(scores, first)
    return scores


def score_group(
    envs: VectorEnv, policy: Behaviour, grouping: Grouping, seeds: list[int], config: Config,
    on_step: Callable[[], None], stopping: Callable[[], bool],
) -> Scores | None:  # fmt: skip
    """The same with one group. After each reset, only the first episode of each of its environments counts."""
    scores, units = Scores.blank(len(seeds)), 1 if grouping.agents else grouping.rows
    for first in range(0, len(seeds), units):
        standing, playing = envs.call(groups.reset, [seeds[first]]), set(range(min(units, len(seeds) - first)))
        state, totals = np.zeros((grouping.rows, policy.recurrent_size), np.float32), np.zeros(grouping.rows)
        for _ in range(config.eval_max_steps):
            if stopping():
                return None
            on_step()
            state[standing.starts] = 0
            actions, _, state = policy.act(standing.observations, standing.masks, state)
            moves, standing, finished = envs.call(groups.step, actions)
            scores.steps, totals = scores.steps + int(moves.live.sum()), totals + moves.rewards
            for unit, _, total, info in finished:
                if unit in playing:
                    scores.returns[first + unit], scores.infos[first + unit] = total, info
            if not (playing := playing - {episode.unit for episode in finished}):
                break
        for unit in playing:
            scores.returns[first + unit] = float(totals.mean() if grouping.agents else totals[unit])
        scores.cut += len(playing)
    return scores


class _Episodes:
    """Arrays have a row for each environment that is still playing."""

    def __init__(self, envs: VectorEnv, policy: Behaviour, task: Task, seeds: list[int], config: Config) -> None:
        self._envs, self._policy, self._config = envs, policy, config
        self.playing = list(range(len(seeds)))
        starts = [envs.reset(which, seed) for which, seed in enumerate(seeds)]
        everything = np.ones(task.actions.num_logits, bool)
        self._observations = np.array([observation for observation, _ in starts])
        self._masks: np.ndarray | None = np.array([everything if mask is None else mask for _, mask in starts])
        self._recurrent_state = np.zeros((len(seeds), policy.recurrent_size), np.float32)
        self._actions = np.full((len(seeds), task.actions.width), np.nan)
        self._totals, self._repeats = np.zeros(len(seeds)), np.zeros(len(seeds), int)
        self._length = 0

    def step(self, scores: Scores, first: int) -> None:
        """`first` is the place in `scores` of environment 0."""
        actions, _, self._recurrent_state = self._policy.act(self._observations, self._masks, self._recurrent_state)
        steps = self._envs.step(actions, self.playing)
        self._observations, self._masks = steps.observations, steps.masks
        self._totals += steps.rewards
        self._length += 1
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

    def _keep(self, rows: np.ndarray) -> None:
        self.playing = np.array(self.playing)[rows].tolist()
        self._observations, self._recurrent_state = self._observations[rows], self._recurrent_state[rows]
        self._totals, self._repeats, self._actions = (
            self._totals[rows],
            self._repeats[rows],
            self._actions[rows],
        )
        self._masks = None if self._masks is None else self._masks[rows]
