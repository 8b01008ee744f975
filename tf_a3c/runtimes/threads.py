"""Threads whose failure stops the run, and what they run."""

import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

from tf_a3c.ledger import Stop


class Runnable(Protocol):
    def open(self) -> None: ...

    def step(self) -> None: ...

    def close(self) -> None: ...

    def abort(self) -> None:
        """Called from another thread, when `step` will not return."""

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: dict[str, Any]) -> None: ...


class Threads:
    """Whatever a thread raises stops the run. They are daemons, so that a hung one cannot block exit."""

    def __init__(self, stop: Stop) -> None:
        self._stop = stop
        self._threads: list[tuple[threading.Thread, Callable[[], None]]] = []

    def start(self, name: str, function: Callable[[], None], abort: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                function()
            except BaseException as error:
                self._stop.fail(error)

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        self._threads.append((thread, abort))

    def wait(self, seconds: float) -> bool:
        """Whether all have finished within this time."""
        deadline = time.monotonic() + seconds
        for thread, _ in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))
        return not any(thread.is_alive() for thread, _ in self._threads)

    def join(self, seconds: float) -> list[str]:
        """Waits, aborts what is still running, and returns the names of those threads."""
        self.wait(seconds)
        stuck = [(thread, abort) for thread, abort in self._threads if thread.is_alive()]
        for _, abort in stuck:
            abort()
        self.wait(1)
        return [thread.name for thread, _ in stuck]
