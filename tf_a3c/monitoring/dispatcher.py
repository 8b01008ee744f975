"""Hands each event to the run's own recorder and then to the callbacks, and holds training back if they are slow."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tf_a3c.core.progress import Metrics
from tf_a3c.errors import UsageError
from tf_a3c.monitoring.callbacks import Callback, Evaluation, Run
from tf_a3c.runtimes.stop import Stop

_METHODS = [name for name in vars(Callback) if name.startswith("on_")]
_PATIENCE_SECONDS = 0.2  # So at most the episodes of this long, and of one of the supervisor's ticks, ever wait.
_POLL_SECONDS = 0.05


def checked(callbacks: Any) -> list[Callback]:
    """One callback or several. A misspelt method would otherwise never be called."""
    found = list(callbacks) if isinstance(callbacks, list | tuple) else [] if callbacks is None else [callbacks]
    for callback in found:
        if isinstance(callback, type):
            raise UsageError(f"callbacks has the class {callback.__name__}. Pass an instance: {callback.__name__}().")
        methods = [name for name in dir(callback) if name.startswith("on_") and callable(getattr(callback, name))]
        if not methods:
            raise UsageError(f"callbacks has a {type(callback).__name__}. Subclass tf_a3c.Callback.")
        if unknown := [name for name in methods if name not in _METHODS]:
            name = f"{type(callback).__name__}.{unknown[0]}"
            raise UsageError(f"{name} would never be called. The events are {', '.join(_METHODS)}.")
    return found


class Dispatcher:
    """Only `keep_pace` is for other threads than the supervisor."""

    def __init__(self, callbacks: Sequence[Callback], stop: Stop, waiting: Callable[[], bool] | None) -> None:
        """With `waiting`, which says whether any event is undelivered, training goes in step with the callbacks."""
        self._callbacks, self._stop, self._waiting = callbacks, stop, waiting
        self._delivered = threading.Condition()
        self._busy_since: float | None = None
        self.error: BaseException | None = None  # The first that a callback raised.
        self.hurried = False

    def start(self, run: Run) -> None:
        self._run = run
        self._tell("on_start")

    def episodes(self, metrics: Metrics) -> None:
        for episode in metrics.episodes if self._callbacks else ():
            self._tell("on_episode", episode)

    def evaluation(self, evaluation: Evaluation) -> None:
        self._tell("on_evaluation", evaluation)

    def end(self) -> None:
        self._tell("on_end")

    @contextlib.contextmanager
    def delivering(self) -> Iterator[None]:
        """Around both the taking of events and their delivery."""
        self._busy_since = time.monotonic()
        try:
            yield
        finally:
            with self._delivered:
                self._busy_since = None
                self._delivered.notify_all()

    def keep_pace(self) -> None:
        """Whoever makes events calls this between them."""
        while self._callbacks and self._is_behind() and not self._stop.is_set():
            with self._delivered:
                if self._is_behind():
                    self._stop.wake_supervisor()
                    self._delivered.wait(_POLL_SECONDS)

    def _is_behind(self) -> bool:
        if self._waiting:
            return self._waiting() or self._busy_since is not None
        return (since := self._busy_since) is not None and time.monotonic() - since > _PATIENCE_SECONDS

    def _tell(self, event: str, *arguments: object) -> None:
        for callback in self._callbacks:
            if self.hurried or (self.error and event != "on_end"):
                return
            try:
                getattr(callback, event, lambda *arguments: None)(self._run, *arguments)
            except BaseException as error:
                self.error = self.error or error
                self._stop.fail(error)
