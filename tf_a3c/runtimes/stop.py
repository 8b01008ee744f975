"""The signal that ends a run, which any thread may give."""

import threading


class Stop:
    """Why the run is ending. The first reason stands; an error is kept even if it comes second."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self.error: BaseException | None = None
        self._event, self._woken = threading.Event(), threading.Event()
        self.is_set, self.wait = self._event.is_set, self._event.wait
        self.wake_supervisor = self._woken.set

    def request(self, reason: str) -> None:
        self.reason = self.reason or reason
        self._event.set()
        self._woken.set()

    def doze(self, seconds: float) -> bool:
        """The supervisor's `wait`, which `wake_supervisor` also ends."""
        self._woken.wait(0 if self.is_set() else seconds)
        self._woken.clear()
        return self.is_set()

    def fail(self, error: BaseException) -> None:
        self.error = self.error or error
        self.request("error")
