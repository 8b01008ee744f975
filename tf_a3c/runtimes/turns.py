"""Lets one worker at a time step its environments, while the others compute and apply gradients.

Python code cannot run in parallel anyway. Left alone, threads pass the GIL at every NumPy call, which
costs more than the calls, and each rollout lasts as long as all of them, which makes it stale.
Workers that act in child processes share no GIL, and several of them go at once.
"""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator

LEASE_SECONDS = 0.02  # A worker that takes longer carries on, but the next stops waiting for it.
_LANE_SECONDS = 2.0  # Likewise, if no lane comes free for this long.


class _Ticket:
    def __init__(self) -> None:
        # Bare locks, held until the event happens: threading.Event is written in Python and is slower.
        self.not_begun, self.not_over, self.not_learned = locks = [threading.Lock() for _ in range(3)]
        for lock in locks:
            lock.acquire()
        self.renewals = 0

    def renew(self) -> None:
        self.renewals += 1


def _happens(not_yet: threading.Lock) -> bool:
    """Waits for at most a lease."""
    return not_yet.acquire(timeout=LEASE_SECONDS)


class Turns:
    """First come, first served. At most `learners` others may still be learning when a turn begins.

    Otherwise those who act would keep the GIL from those who learn, whose gradients would grow stale.
    """

    def __init__(self, learners: int) -> None:
        self._lock, self._mine = threading.Lock(), threading.local()
        self._learners = learners
        self._recent: collections.deque[_Ticket] = collections.deque(maxlen=learners + 1)

    @contextlib.contextmanager
    def turn(self) -> Iterator[Callable[[], None]]:
        """Gives a function that renews the lease, for a long turn. Call `learned` afterwards."""
        self._mine.ticket = mine = _Ticket()
        with self._lock:
            ahead = list(self._recent)
            self._recent.append(mine)
        if ahead:
            ahead[-1].not_begun.acquire()
            seen = -1
            while seen != (seen := ahead[-1].renewals) and not _happens(ahead[-1].not_over):
                pass
        if len(ahead) > self._learners:
            _happens(ahead[0].not_learned)
        mine.not_begun.release()
        try:
            yield mine.renew
        finally:
            mine.not_over.release()

    def learned(self) -> None:
        """This thread has done all that follows from its last turn."""
        if ticket := vars(self._mine).pop("ticket", None):
            ticket.not_learned.release()


class Lanes:
    """At most `count` workers are between pulling the weights and having learned, so no gradient is staler.

    First come, first served. A semaphore would go back to the worker that had just released it, and the rest never act.
    """

    def __init__(self, count: int) -> None:
        self._count, self._lock, self._mine = count, threading.Lock(), threading.local()
        self._queue: list[threading.Event] = []  # The first `count` have the lanes.

    def turn(self) -> contextlib.nullcontext[Callable[[], None]]:
        if not hasattr(self._mine, "ticket"):
            self._mine.ticket = ticket = threading.Event()
            with self._lock:
                self._queue.append(ticket)
                self._admit()
                ahead = self._queue[: self._count]
            while not ticket.wait(_LANE_SECONDS) and ahead != (ahead := self._queue[: self._count]):
                pass
        return contextlib.nullcontext(lambda: None)

    def learned(self) -> None:
        if ticket := vars(self._mine).pop("ticket", None):
            with self._lock:
                self._queue.remove(ticket)
                self._admit()

    def _admit(self) -> None:
        for ticket in self._queue[: self._count]:
            ticket.set()


class NoTurns:
    def turn(self) -> contextlib.nullcontext[Callable[[], None]]:
        return contextlib.nullcontext(lambda: None)

    def learned(self) -> None:
        """Nobody is waiting for that."""
