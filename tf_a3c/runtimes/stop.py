"""The signal that ends a run, which any thread may give."""

import math
import threading
import time

_SAME_MOMENT_SECONDS = 1.0  # A signal can end a child process before Python has run this one's handler.


class Stop:
    """Why the run is ending. The first reason stands; an error is kept even if it comes second."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._errors: list[tuple[BaseException, float]] = []  # Each with the time until which an interrupt excuses it.
        self._interrupted_at = math.inf
        self._event, self._woken = threading.Event(), threading.Event()
        self.is_set, self.wait = self._event.is_set, self._event.wait
        self.wake_supervisor = self._woken.set

    @property
    def error(self) -> BaseException | None:
        return next((error for error, until in self._errors if until < self._interrupted_at), None)

    @property
    def excused(self) -> list[BaseException]:
        """Ctrl-C reaches every process of the terminal, so it breaks the environments that have their own."""
        return [error for error, until in self._errors if until >= self._interrupted_at]

    @property
    def interrupted(self) -> bool:
        return self._interrupted_at < math.inf

    def interrupt(self, reason: str) -> None:
        self._interrupted_at = min(self._interrupted_at, time.monotonic())
        if self.reason == "error" and not self.error:
            self.reason = reason
        self.request(reason)

    def request(self, reason: str) -> None:
        self.reason = self.reason or reason
        self._event.set()
        self._woken.set()

    def doze(self, seconds: float) -> bool:
        """The supervisor's `wait`, which `wake_supervisor` also ends."""
        self._woken.wait(0 if self.is_set() else seconds)
        self._woken.clear()
        return self.is_set()

    def fail(self, error: BaseException, excusable: bool = False) -> None:
        """It is `excusable` if an interrupt could have caused it."""
        self._errors.append((error, time.monotonic() + _SAME_MOMENT_SECONDS if excusable else -math.inf))
        self.request("error")
