"""A collector and its NumPy actor in a child process, which has a GIL of its own: one message each way a rollout."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from tf_a3c.config.settings import Config
from tf_a3c.envs.calls import EnvCall
from tf_a3c.envs.making import EnvMaker
from tf_a3c.envs.task import Task
from tf_a3c.envs.vector import EnvFailure, LocalVectorEnv
from tf_a3c.experience.collector import Collector
from tf_a3c.experience.records import Report, Snapshot
from tf_a3c.experience.source import Attempt, Source
from tf_a3c.models.acting import ActorFactory
from tf_a3c.runtimes import child
from tf_a3c.runtimes.processes import Child


class ChildSource(Source):
    def __init__(
        self, worker: int, config: Config, task: Task, make_env: EnvMaker, actors: ActorFactory,
        rng: np.random.Generator, stopping: Callable[[], bool], env_calls: Callable[[int, int], list[EnvCall]],
    ) -> None:  # fmt: skip
        super().__init__(worker, config.max_restarts)
        # These may hold Python objects that cannot be sent, and a collector has no use for them.
        config = dataclasses.replace(config, algo="", network="mlp", eval_env=None, eval_env_kwargs=None)
        self._arguments = worker, config, task, make_env, actors
        self._rng, self._stopping, self._env_calls = rng, stopping, env_calls
        self._child: Child | None = None
        self._failure: EnvFailure | None = None
        self._last_call = 0

    def open(self, last_call: int = 0) -> None:
        try:
            self._child = Child(None, _InChild, *self._arguments, self._rng.spawn(1)[0])
            self._child.call("open", last_call, self._calls_until(last_call))
        except EnvFailure as failure:
            self._failure = failure

    def attempt(self, snapshot: Snapshot) -> Attempt:
        if not (self._child or self._failure):
            self.open(snapshot.last_call)
        failure, self._failure = self._failure, None
        if self._child and not failure and not self._stopping():
            calls = self._calls_until(snapshot.last_call)
            try:
                return self._child.call("attempt", snapshot._replace(target=None), calls, hurry=self._stopping)
            except EnvFailure as death:
                failure = death
        return Attempt(None, Report(self._worker, snapshot.version), failure)

    def close(self) -> None:
        process, self._child, self._last_call = self._child, None, 0
        if process:
            process.close()

    def abort(self) -> None:
        if process := self._child:
            process.abort()

    def _calls_until(self, last_call: int) -> list[EnvCall]:
        """Of the callbacks' calls, those that the child has not had."""
        after, self._last_call = self._last_call, max(self._last_call, last_call)
        return self._env_calls(after, last_call) if last_call > after else []


class _InChild:
    def __init__(
        self, worker: int, config: Config, task: Task, make_env: EnvMaker, actors: ActorFactory,
        rng: np.random.Generator,
    ) -> None:  # fmt: skip
        self._calls: list[EnvCall] = []
        open_envs, actor = functools.partial(LocalVectorEnv, make_env, task), actors.actor(rng, exploring=True)
        self._collector = Collector(
            worker, config, task, open_envs, actor, rng, child.is_hurried, lambda after, until: self._calls
        )
        self.close = self._collector.close

    def open(self, last_call: int, calls: list[EnvCall]) -> None:
        self._calls = calls
        self._collector.open(last_call)

    def attempt(self, snapshot: Snapshot, calls: list[EnvCall]) -> Attempt:
        self._calls = calls
        return self._collector.attempt(snapshot)
