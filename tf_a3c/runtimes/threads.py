"""Threads whose failure stops the run, and what they run."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable
from typing import Protocol

import numpy as np

from tf_a3c.experience.records import State
from tf_a3c.experience.replay import Rows
from tf_a3c.runtimes.stop import Stop

_POLL_SECONDS = 0.005
_ABORT_SECONDS = 1.0


class Runnable(Protocol):
    def open(self) -> None: ...

    def step(self) -> None: ...

    def close(self) -> None: ...

    def abort(self) -> None:
        """Called from another thread, when `step` or `close` will not return."""

    def rows_since(self, since: np.ndarray) -> Rows | None:
        """Of its replay buffer. Called from another thread, even in mid-step."""

    def get_state(self, at_rest: bool) -> State:
        """All else. Unless it is `at_rest` between steps, only what can be read while it steps or hangs."""

    def set_state(self, state: State) -> None: ...


@dataclasses.dataclass(frozen=True)
class _Job:
    thread: threading.Thread
    at_rest: threading.Event
    abort: Callable[[], None]


class Threads:
    """Each works, rests while the run is saved, and only then closes its environments, which may hang or crash.

    Whatever the work raises stops the run. They are daemons, so that a hung one cannot block exit.
    """

    def __init__(self, stop: Stop) -> None:
        self._stop = stop
        self._jobs: list[_Job] = []
        self._may_close = threading.Event()
        self.impatient = False  # Any thread may set it, which ends every wait.

    def start(
        self,
        name: str,
        work: Callable[[], None] | None,
        abort: Callable[[], None],
        close: Callable[[], None] = lambda: None,
    ) -> None:
        """A thread with no `work` only closes."""
        at_rest = threading.Event()
        if work is None:
            at_rest.set()

        def run() -> None:
            try:
                if work:
                    work()
            except BaseException as error:
                self._stop.fail(error, excusable=True)
            at_rest.set()
            self._may_close.wait()
            with contextlib.suppress(BaseException):  # The run is saved, and has its outcome.
                close()

        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        self._jobs.append(_Job(thread, at_rest, abort))

    def working(self) -> bool:
        return not all(job.at_rest.is_set() for job in self._jobs)

    def rest(self, seconds: float) -> list[str]:
        """Waits for the work to end, aborts what has not, and returns the names of those threads."""
        return self._wait(self._jobs, lambda job: not job.at_rest.is_set(), seconds)

    def close(self, seconds: float) -> list[str]:
        """The same for closing. A thread that is still at work closes if it ever gets there."""
        self._may_close.set()
        return self._wait(
            [job for job in self._jobs if job.at_rest.is_set()], lambda job: job.thread.is_alive(), seconds
        )

    def _wait(self, jobs: list[_Job], busy: Callable[[_Job], bool], seconds: float) -> list[str]:
        def busy_after(seconds: float) -> list[_Job]:
            deadline = time.monotonic() + seconds
            while any(map(busy, jobs)) and time.monotonic() < deadline and not self.impatient:
                time.sleep(_POLL_SECONDS)
            return list(filter(busy, jobs))

        stuck = busy_after(seconds)
        for job in stuck:
            job.abort()
        busy_after(_ABORT_SECONDS)
        return [job.thread.name for job in stuck]
