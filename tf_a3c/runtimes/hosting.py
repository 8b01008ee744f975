"""Where environments are hosted: in the caller's thread, in a timed one, or in a child process."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from tf_a3c.config.settings import Config
from tf_a3c.envs.atari_vector import NativeAtari
from tf_a3c.envs.making import EnvMaker
from tf_a3c.envs.task import Task
from tf_a3c.envs.vector import SHARED, EnvFailure, LocalVectorEnv, Steps, VectorEnv, failures
from tf_a3c.errors import UsageError
from tf_a3c.runtimes import child
from tf_a3c.runtimes.processes import Child
from tf_a3c.runtimes.timeouts import TimedThread

T = TypeVar("T")


class _Hosted(VectorEnv):
    """Environments on another thread, or in another process."""

    def __init__(self, host: Child | TimedThread) -> None:
        self._host = host

    def reset(self, which: int, seed: int | None) -> tuple[np.ndarray, np.ndarray | None]:
        return self._host.call("reset", which, seed)

    def step(self, actions: np.ndarray, which: Sequence[int] | None = None) -> Steps:
        return self._host.call("step", actions, which)

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        return self._host.call("call", function, *arguments)

    def close(self) -> None:
        self._host.close()

    def abort(self) -> None:
        self._host.abort()


def open_envs(
    config: Config, make_env: EnvMaker, task: Task, remote: bool, indices: Sequence[int], in_step: bool = False
) -> VectorEnv:
    """`in_step` promises that every step will be of all the environments."""
    # A remote worker is a process that may crash already, but only another process can time it.
    if config.runtime != "threads" and (not remote or config.env_timeout):
        return _Hosted(Child(config.env_timeout, child.open_envs, make_env, task, indices))
    if config.env_timeout:
        return _Hosted(TimedThread(make_env, task, indices, config.env_timeout))
    with failures():
        emulators = make_env.emulators(len(indices)) if in_step else None
    return NativeAtari(emulators) if emulators else LocalVectorEnv(make_env, task, indices)


def refuse_sharing(config: Config) -> None:
    """For a function that always returns the same environment, which is fine while only one is in use."""
    if config.workers * config.envs_per_worker > 1 or config.eval_episodes:
        raise UsageError(f"the environment {SHARED}.")


def call_in_child(timeout: float | None, function: Callable[..., T], *arguments: object) -> T:
    """For a first look at an environment that may crash, hang, or allow one instance a process."""
    try:
        with contextlib.closing(Child(timeout, functools.partial, function, *arguments)) as child:
            return child.call("__call__")
    except EnvFailure as failure:
        raise UsageError(f"on its first steps the environment {failure.cause}. Mend it, then train.") from None
