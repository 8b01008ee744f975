"""--env_timeout inside one process: environments run on a helper thread that can be left behind."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import gymnasium as gym
import numpy as np

from tf_a3c.config.waiting import Call
from tf_a3c.envs.task import Task
from tf_a3c.envs.vector import EnvFailure, LocalVectorEnv, Result, Steps

POLL_SECONDS = 0.05
T = TypeVar("T")


def timed_out(seconds: float) -> EnvFailure:
    return EnvFailure(f"took longer than --env_timeout={seconds:g} seconds")


class TimedVectorEnv:
    def __init__(self, make_env: Callable[[int], gym.Env], task: Task, indices: Sequence[int], seconds: float) -> None:
        self._seconds = seconds
        self._requests: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        self._abandoned = False
        self._thread = threading.Thread(target=self._serve, name="environments", daemon=True)
        self._thread.start()
        try:
            self._envs = self._call(lambda: LocalVectorEnv(make_env, task, indices, self._restart_timer), timed=False)
        except EnvFailure:
            self.close()
            raise

    def reset(self, which: int, seed: int | None) -> tuple[np.ndarray, np.ndarray | None]:
        return self._call(lambda: self._envs.reset(which, seed))

    def step(self, actions: np.ndarray, which: Sequence[int] | None = None) -> Steps:
        return self._call(lambda: self._envs.step(actions, which))

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        return self._call(lambda: self._envs.call(function, *arguments))

    def close(self) -> None:
        self._requests.put(None)  # If the hung call ever returns, its thread closes the environments.
        self._thread.join(0 if self._abandoned else max(self._seconds, 1))

    def abort(self) -> None:
        self._abandoned = True

    def _restart_timer(self) -> None:
        self._started = time.monotonic()

    def _call(self, request: Callable[[], T], timed: bool = True) -> T:
        self._restart_timer()
        self._requests.put(call := Call(request))
        while not call.wait(POLL_SECONDS):
            if self._abandoned or (timed and time.monotonic() - self._started > self._seconds):
                self._abandoned = True
                raise timed_out(self._seconds)
        return call.result()

    def _serve(self) -> None:
        while call := self._requests.get():
            call.run()
        if hasattr(self, "_envs"):  # Building may have failed.
            self._envs.close()
