"""Calling something on another thread, and waiting for it only so long."""

import functools
import threading
from collections.abc import Callable
from typing import Generic, Self, TypeVar

T = TypeVar("T")


class Call(Generic[T]):
    """One that hangs can be left behind, whereas Python would wait at exit for a ThreadPoolExecutor's."""

    def __init__(self, function: Callable[..., T], *arguments: object) -> None:
        self._function = functools.partial(function, *arguments)
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None
        self._done, self._pending = False, threading.Lock()  # Cheaper than an Event, and --env_timeout has one a step.
        self._pending.acquire()

    def start(self, name: str) -> Self:
        """Runs it on a thread of its own."""
        self._thread = threading.Thread(target=self.run, name=name, daemon=True)
        self._thread.start()
        return self

    def run(self) -> None:
        try:
            self._value = self._function()
        except BaseException as error:
            self._error = error
        self._done = True
        self._pending.release()

    def wait(self, seconds: float) -> bool:
        """Whether it is over. For one thread, which may call it again after an interrupt."""
        return self._done or self._pending.acquire(timeout=seconds)

    def result(self) -> T:
        """Once it is over: returns what it returned, or raises what it raised."""
        if self._thread:
            self._thread.join()
        if self._error is not None:
            raise self._error
        return self._value
