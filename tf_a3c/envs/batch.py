"""Several environments stepped in one call, in the policy's terms: encoded arrays in and out."""

import contextlib
import math
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from tf_a3c.envs.actions import MaskError
from tf_a3c.envs.task import Task
from tf_a3c.errors import one_line


class EnvFailure(Exception):
    """An environment broke. `cause` completes the sentence "the environment …"."""

    def __init__(self, cause: str, details: str = "", curable: bool = True) -> None:
        super().__init__(cause, details, curable)
        self.cause, self.details = cause, details
        self.curable = curable  # A crash may not recur in a new instance; a NaN is a bug.


class Steps(NamedTuple):
    observations: np.ndarray  # [B, ...]; where an episode ended, its true last observation
    rewards: list[float]
    terminated: list[bool]
    truncated: list[bool]
    life_lost: list[bool]
    masks: np.ndarray | None  # [B, options]; None if no environment gave one


class Batch(Protocol):
    """Never resets by itself. Whatever goes wrong is raised as EnvFailure."""

    def reset(self, which: int, seed: int | None) -> tuple[np.ndarray, np.ndarray | None]:
        """The first observation and mask of environment number `which`."""

    def step(self, actions: np.ndarray, which: Sequence[int] | None = None) -> Steps:
        """One row of `actions` for each environment, or for each one in `which`."""

    def close(self) -> None: ...

    def abort(self) -> None:
        """Gives up on a call that hangs. The only method that another thread may call."""


OpenBatch = Callable[[Sequence[int]], Batch]  # Builds the environments that have these indices.


def as_failure(error: BaseException) -> EnvFailure:
    if isinstance(error, EnvFailure):
        return error
    if isinstance(error, MaskError):
        return EnvFailure(f"returned {error}", curable=False)
    return EnvFailure(f"raised {one_line(error)}", "".join(traceback.format_exception(error)))


class LocalBatch:
    """Environments in the calling thread. `on_call` hears of each step or reset before it starts."""

    def __init__(
        self,
        make_env: Callable[[int], gym.Env],
        task: Task,
        indices: Sequence[int],
        on_call: Callable[[], None] | None = None,
    ) -> None:
        self._task, self._on_call = task, on_call
        self._envs: list[gym.Env] = []
        try:
            for index in indices:
                self._envs.append(make_env(index))
        except (Exception, SystemExit) as error:
            self.close()
            raise as_failure(error) from error

    def reset(self, which: int, seed: int | None) -> tuple[np.ndarray, np.ndarray | None]:
        try:
            observation, info = self._envs[which].reset(seed=seed)
            encoded, mask = self._task.observations.encode(observation), info.get("action_mask")
            _check_finite(encoded, ())
            return encoded, None if mask is None else self._task.actions.encode_mask(mask)
        except (Exception, SystemExit) as error:
            raise as_failure(error) from error

    def step(self, actions: np.ndarray, which: Sequence[int] | None = None) -> Steps:
        try:
            return self._step(self._envs if which is None else [self._envs[i] for i in which], actions)
        except (Exception, SystemExit) as error:
            raise as_failure(error) from error

    def close(self) -> None:
        while self._envs:
            with contextlib.suppress(Exception):  # One broken environment must not keep the others open.
                self._envs.pop().close()

    def abort(self) -> None:
        """A thread cannot be stopped from outside."""

    def _step(self, envs: list[gym.Env], actions: np.ndarray) -> Steps:
        encode, layout = self._task.observations.encode, self._task.actions
        results: list[Any] = []
        masks = None
        for env, action in zip(envs, layout.decode(actions)):
            if self._on_call:
                self._on_call()
            observation, reward, terminated, truncated, info = env.step(action)
            if info and not terminated and info.get("action_mask") is not None:
                masks = np.ones((len(envs), layout.options), bool) if masks is None else masks
                with contextlib.suppress(*((MaskError,) if truncated else ())):  # No action follows the end.
                    masks[len(results)] = layout.encode_mask(info["action_mask"])
            reward = reward.item() if isinstance(reward, np.ndarray) else reward
            life_lost = bool(info.get("life_lost"))
            results.append((encode(observation), float(reward), bool(terminated), bool(truncated), life_lost))
        observations, rewards, all_terminated, all_truncated, lives_lost = map(list, zip(*results))
        stacked = np.array(observations)
        _check_finite(stacked, rewards)
        return Steps(stacked, rewards, all_terminated, all_truncated, lives_lost, masks)


def _check_finite(observations: np.ndarray, rewards: Sequence[float]) -> None:
    if not math.isfinite(sum(rewards)):
        worst = next((reward for reward in rewards if not math.isfinite(reward)), math.inf)
        raise EnvFailure(f"returned a reward of {worst}", curable=False)
    if observations.dtype != np.uint8 and not np.isfinite(observations).all():
        place = tuple(np.argwhere(~np.isfinite(observations))[0])
        cause = f"returned an observation of {observations[place]} (feature {place[-1]})"
        raise EnvFailure(cause, curable=False)
