"""Lets one worker at a time step its environments, while the others compute and apply gradients.

Python code cannot run in parallel anyway. Left alone, threads pass the GIL at every NumPy call, which
costs more than the calls, and each rollout lasts as long as all of them, which makes it stale.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator

LEASE_SECONDS = 0.02  # A worker that takes longer carries on, but the next stops waiting for it.


class _Ticket:
    def __init__(self) -> None:
        # Bare locks, held until the event happens: threading.Event is written in Python and is slower.
        self.not_begun, self.not_over = threading.Lock(), threading.Lock()
        self.not_begun.acquire()
        self.not_over.acquire()
        self.renewals = 0

    def renew(self) -> None:
        self.renewals += 1


class Turns:
    """First come, first served."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: _Ticket | None = None

    @contextlib.contextmanager
    def turn(self) -> Iterator[Callable[[], None]]:
        """Gives a function that renews the lease, for one who is busy and not stuck."""
        mine = _Ticket()
        with self._lock:
            ahead, self._last = self._last, mine
        if ahead:
            ahead.not_begun.acquire()
            seen = -1
            while seen != (seen := ahead.renewals) and not ahead.not_over.acquire(timeout=LEASE_SECONDS):
                pass
        mine.not_begun.release()
        try:
            yield mine.renew
        finally:
            mine.not_over.release()


def any_time() -> contextlib.nullcontext[Callable[[], None]]:
    """In place of `Turns.turn`, where nobody waits."""
    return contextlib.nullcontext(lambda: None)
