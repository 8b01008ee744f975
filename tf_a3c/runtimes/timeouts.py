"""--env_timeout inside one process: environments run on a helper thread that can be left behind."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym

from tf_a3c.config.waiting import Call
from tf_a3c.envs.task import Task
from tf_a3c.envs.vector import EnvFailure, LocalVectorEnv

POLL_SECONDS = 0.05


def timed_out(seconds: float) -> EnvFailure:
    return EnvFailure(f"took longer than --env_timeout={seconds:g} seconds")


class TimedThread:
    """Builds a LocalVectorEnv, and calls its methods, as a `Child` would."""

    def __init__(self, make_env: Callable[[int], gym.Env], task: Task, indices: Sequence[int], seconds: float) -> None:
        self._seconds = seconds
        self._requests: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        self._abandoned = False
        self._thread = threading.Thread(target=self._serve, name="environments", daemon=True)
        self._thread.start()
        try:
            self._envs = self._await(Call(LocalVectorEnv, make_env, task, indices, self._start_timer), timed=False)
        except EnvFailure:
            self.close()
            raise

    def call(self, method: str, *arguments: object) -> Any:
        return self._await(Call(getattr(self._envs, method), *arguments))

    def close(self) -> None:
        self._requests.put(None)  # If the hung call ever returns, its thread closes the environments.
        self._thread.join(0 if self._abandoned else max(self._seconds, 1))

    def abort(self) -> None:
        self._abandoned = True

    def _start_timer(self) -> None:
        self._started = time.monotonic()

    def _await(self, call: Call, timed: bool = True) -> Any:
        self._start_timer()
        self._requests.put(call)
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
