"""Small tasks of the kinds that users bring, on which a learner can go wrong without an error."""

import time
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

Info = dict[str, Any]
Step = tuple[Any, float, bool, bool, Info]


class Cue(gym.Env):
    """A base that trains well: name the cue, ten times. The best return is 10."""

    observation_space: gym.Space = spaces.Box(0, 1, (1,))
    action_space: gym.Space = spaces.Discrete(2)
    cues = 2

    def show(self) -> Any:
        return np.float32([self.cue])

    def pay(self, action: Any) -> float:
        return float(action == self.cue)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        super().reset(seed=seed)
        self.steps, self.cue = 0, int(self.np_random.integers(self.cues))
        return self.show(), {}

    def step(self, action: Any) -> Step:
        reward = self.pay(action)
        self.steps, self.cue = self.steps + 1, int(self.np_random.integers(self.cues))
        return self.show(), reward, self.steps == 10, False, {}


class Pair(ParallelEnv):
    """A base that trains well: the same task for two PettingZoo agents."""

    metadata, render_mode, possible_agents = {"name": "pair"}, None, ["left", "right"]
    _seen, _done, _rng = spaces.Box(0, 1, (1,)), spaces.Discrete(2), None

    def observation_space(self, agent: str) -> gym.Space:
        return self._seen

    def action_space(self, agent: str) -> gym.Space:
        return self._done

    def pay(self, right: bool) -> Any:
        return float(right)

    def finish(self) -> None:
        self.agents = []

    def _show(self) -> dict[str, np.ndarray]:
        self.cues = {name: int(self._rng.integers(2)) for name in self.possible_agents}
        return {name: np.float32([cue]) for name, cue in self.cues.items()}

    def reset(self, seed: int | None = None, options: Info | None = None) -> tuple[Info, Info]:
        if seed is not None or self._rng is None:
            self._rng = np.random.default_rng(seed)
        self.agents, self.steps = list(self.possible_agents), 0
        return self._show(), {name: {} for name in self.agents}

    def step(self, actions: dict[str, int]) -> tuple[Info, Info, Info, Info, Info]:
        rewards = {name: self.pay(action == self.cues[name]) for name, action in actions.items()}
        self.steps += 1
        if over := self.steps >= 10:
            self.finish()
        flags = dict.fromkeys(actions, over), dict.fromkeys(actions, False)
        return self._show(), rewards, *flags, {name: {} for name in actions}


class LuckyBest(gym.Env):
    """One noisy bet an episode. The right policy follows the sign of feature 0, and earns 0.239 on average."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (8,)), spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self.signs = self.np_random.normal(size=8).astype(np.float32)
        return self.signs, {}

    def step(self, action: int) -> Step:
        move = 0.3 * self.signs[0] + self.np_random.normal()
        return self.signs, float((2 * action - 1) * move), True, False, {}


class ConstantFeature(Cue):
    """Four features are a setting that never changes in training, and that has no effect on the task."""

    observation_space, action_space = spaces.Box(-20, 20, (5,)), spaces.Box(-1, 1, (1,))

    def __init__(self, gravity: float = 9.81) -> None:
        self.gravity = gravity

    def show(self) -> np.ndarray:
        return np.float32([self.cue, *[self.gravity] * 4])

    def pay(self, action: np.ndarray) -> float:
        return 1 - abs(float(action[0]) - (self.cue - 0.5))


class MixedScalePlanes(Cue):
    """Assets × days × (volume, price change). The change, ±0.01, is the cue; volumes are about a million."""

    observation_space = spaces.Box(-np.inf, np.inf, (7, 7, 2))

    def __init__(self, volume: float = 1e6) -> None:
        self.volume = volume

    def show(self) -> np.ndarray:
        cell = np.float32([self.volume * self.np_random.uniform(0.5, 1.5), 0.01 * (2 * self.cue - 1)])
        return np.tile(cell, (7, 7, 1))


class BitMask(Cue):
    """Four switches. The mask has one truth value for each: True if it may be turned on, as the manual words it."""

    observation_space, action_space = spaces.Box(0, 1, (8,)), spaces.MultiBinary(4)

    def show(self) -> np.ndarray:
        self.wanted, self.allowed = self.np_random.random(4) < 0.5, self.np_random.random(4) < 0.75
        return np.float32([*self.wanted, *self.allowed])

    def action_masks(self) -> np.ndarray:
        return self.allowed.copy()

    def pay(self, action: np.ndarray) -> float:
        return float(np.mean(action == (self.wanted & self.allowed)))


class AgentsStay(Pair):
    """Every agent is terminated at step 10, but `agents` is not emptied."""

    def finish(self) -> None:
        pass


class AliasedCorridor(gym.Env):
    """Three cells look alike, and the middle one swaps left and right. Only a random policy gets out: best, -11.7."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self.cell = self.steps = 0
        return np.float32([0]), {}

    def step(self, action: int) -> Step:
        forward = bool(action) != (self.cell == 1)
        self.cell, self.steps = max(0, self.cell + (1 if forward else -1)), self.steps + 1
        return np.float32([0]), -1.0, self.cell == 3, self.steps == 100, {}


class OffsetReward(Cue):
    """Six cues. Each step pays 10,000 whatever happens, and 1 more for the right answer. Only time ends an episode."""

    observation_space, action_space, cues = spaces.Discrete(6), spaces.Discrete(6), 6

    def show(self) -> int:
        return self.cue

    def step(self, action: int) -> Step:
        observation, reward, over, _, info = super().step(action)
        return observation, 1e4 + reward, False, over, info


class WideBounds(Cue):
    """Actions may be ±100, a stand-in for "no limit", and the right ones are ±0.5. Doing nothing scores 5."""

    action_space = spaces.Box(-100, 100, (2,))

    def pay(self, action: np.ndarray) -> float:
        return 1 - float(np.sum((action - (self.cue - 0.5)) ** 2))


class BatchOnlyReward(gym.Env):
    """A goal environment whose `compute_reward` takes batches only, as Stable-Baselines3's replay calls it."""

    action_space = spaces.Box(-1, 1, (2,))
    observation_space = spaces.Dict(observation=action_space, achieved_goal=action_space, desired_goal=action_space)

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, infos: Any) -> np.ndarray:
        return -(np.linalg.norm(achieved - desired, axis=1) > 0.15).astype(np.float32)

    def _show(self) -> Info:
        return {"observation": self.place, "achieved_goal": self.place, "desired_goal": self.goal}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Info, Info]:
        super().reset(seed=seed)
        self.place, self.goal = np.zeros(2, np.float32), self.np_random.uniform(-1, 1, 2).astype(np.float32)
        self.steps = 0
        return self._show(), {}

    def step(self, action: np.ndarray) -> Step:
        self.place, self.steps = np.clip(self.place + 0.2 * action, -1, 1), self.steps + 1
        reward = self.compute_reward(self.place[None], self.goal[None], [{}])[0]
        return self._show(), float(reward), False, self.steps == 20, {}


class SelfResettingVector(gym.vector.VectorEnv):
    """A hand-written batch that restarts a row in the step that ends it, as before Gymnasium 1, and does not say so."""

    num_envs = 8
    single_observation_space, single_action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)
    observation_space, action_space = spaces.Box(0, 1, (8, 1)), spaces.MultiDiscrete([2] * 8)

    def _show(self) -> np.ndarray:
        self.cues = self.np_random.integers(2, size=8)
        return self.cues[:, None].astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self.steps = np.zeros(8, int)
        return self._show(), {}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        rewards, self.steps = (actions == self.cues).astype(float), (self.steps + 1) % 10
        return self._show(), rewards, self.steps == 0, np.zeros(8, bool), {}


class Glitch(Cue):
    """One reading in a whole run is 1e6, as after an unstable simulator step."""

    observation_space, action_space, cues = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(4), 4
    readings = 0

    def show(self) -> np.ndarray:
        self.readings += 1
        return np.float32([1e6 if self.readings == 100 else self.cue])


class CornerCue(Cue):
    """The cue is in the last cell of a 15×15 board."""

    observation_space = spaces.Box(0, 1, (15, 15, 2))

    def show(self) -> np.ndarray:
        board = np.zeros((15, 15, 2), np.float32)
        board[14, 14, self.cue] = 1
        return board


class SlowStart(Cue):
    """The first step takes 0.3 s, as when a simulator compiles or connects. The others take microseconds."""

    ready = False

    def step(self, action: int) -> Step:
        if not self.ready:
            self.ready = True
            time.sleep(0.3)
        return super().step(action)


class Seek(BatchOnlyReward):
    """The same goal task, whose `compute_reward` also takes one pair."""

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, infos: Any) -> np.ndarray:
        return -(np.linalg.norm(achieved - desired, axis=-1) > 0.15).astype(np.float32)


class LateReward(Cue):
    """Pays nothing at all for its first `silence` steps, and then for an action near the cue."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, silence: float = np.inf, size: float = 1.0) -> None:
        self.silence, self.size = silence, size

    def pay(self, action: np.ndarray) -> float:
        self.silence -= 1
        return self.size * (self.silence < 0) * (1 - abs(float(action[0]) - (self.cue - 0.5)))
