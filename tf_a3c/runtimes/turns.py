"""Lets one worker at a time step its environments, while the others compute and apply gradients.

Python code cannot run in parallel anyway. Left alone, threads pass the GIL at every NumPy call, which
costs more than the calls, and each rollout lasts as long as all of them, which makes it stale.
A simulator that frees the GIL for long, as MuJoCo does, is the exception: there several act at once (lanes.py).
"""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator

from tf_a3c.runtimes.lanes import Lanes

LEASE_SECONDS = 0.02  # A worker that takes longer carries on, but the next stops waiting for it.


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
    """Waits for at most a lease. When the lanes change, a second ticket may wait for the same event."""
    if happened := not_yet.acquire(timeout=LEASE_SECONDS):
        not_yet.release()
    return happened


class Turns:
    """First come, first served. At most `learners` others may still be learning when a turn begins.

    Otherwise those who act would keep the GIL from those who learn, whose gradients would grow stale.
    """

    def __init__(self, learners: int, most_lanes: int = 1) -> None:
        self._lock, self._mine = threading.Lock(), threading.local()
        self._learners, self._lanes = learners, Lanes(most_lanes)
        self._recent: collections.deque[_Ticket] = collections.deque(maxlen=learners + most_lanes)

    @contextlib.contextmanager
    def turn(self) -> Iterator[Callable[[], None]]:
        """Gives a function that renews the lease, for a long turn. Call `learned` afterwards."""
        self._mine.ticket = mine = _Ticket()
        with self._lock:
            ahead = list(self._recent)
            self._recent.append(mine)
        if ahead:
            ahead[-1].not_begun.acquire()
        lanes, seen = self._lanes.count, -1
        if len(ahead) >= lanes:
            while seen != (seen := ahead[-lanes].renewals) and not _happens(ahead[-lanes].not_over):
                pass
        if len(ahead) >= lanes + self._learners:
            _happens(ahead[-lanes - self._learners].not_learned)
        mine.not_begun.release()
        try:
            yield mine.renew
        finally:
            with self._lock:
                (self._lanes.restart if mine.renewals else self._lanes.turn_ended)()
            mine.not_over.release()

    def learned(self) -> None:
        """This thread has done all that follows from its last turn."""
        if ticket := vars(self._mine).pop("ticket", None):
            ticket.not_learned.release()


class NoTurns:
    def turn(self) -> contextlib.nullcontext[Callable[[], None]]:
        return contextlib.nullcontext(lambda: None)

    def learned(self) -> None:
        """Nobody is waiting for that."""
