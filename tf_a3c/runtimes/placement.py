"""Which kind of batch the flags ask for."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

from tf_a3c.config.settings import Config
from tf_a3c.envs.atari_vector import NativeAtari
from tf_a3c.envs.making import EnvMaker
from tf_a3c.envs.task import Task
from tf_a3c.envs.vector import SHARED, EnvFailure, LocalVectorEnv, VectorEnv, failures
from tf_a3c.errors import UsageError
from tf_a3c.runtimes.processes import Child, ProcessVectorEnv
from tf_a3c.runtimes.timeouts import TimedVectorEnv

T = TypeVar("T")


def open_envs(
    config: Config, make_env: EnvMaker, task: Task, remote: bool, indices: Sequence[int], in_step: bool = False
) -> VectorEnv:
    """`in_step` promises that every step will be of all the environments."""
    # A remote worker is a process that may crash already, but only another process can time it.
    if config.runtime != "threads" and (not remote or config.env_timeout):
        return ProcessVectorEnv(make_env, task, indices, config.env_timeout)
    if config.env_timeout:
        return TimedVectorEnv(make_env, task, indices, config.env_timeout)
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
