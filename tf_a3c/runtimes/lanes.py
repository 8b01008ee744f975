"""How many workers should act at once. Nothing tells how much of a step frees the GIL, so both ways are timed."""

import math
import time
from collections.abc import Callable

_TURNS_A_WINDOW = 12
_FIRST_TRIALS = 3  # In these, every other window tries the other way.
_WINDOWS_A_TRIAL = 24
_MARGIN = math.log(1.08)  # Acting together makes gradients staler, so it has to be clearly faster.


class Lanes:
    """One, or `most`. The caller lets one thread in at a time."""

    def __init__(self, most: int, clock: Callable[[], float] = time.perf_counter) -> None:
        self.most, self.count, self._clock = most, 1, clock
        self._chosen, self._trials, self._windows_to_trial = 1, 0, 2  # The first window is still warming up.
        self._gain = 0.0  # The log of how much faster `most` is: a mean over recent trials.
        self._chosen_seconds = 0.0
        self.restart()

    def restart(self) -> None:
        """Drops the current window, as when an evaluation has taken part of it."""
        self._turns, self._started = 0, self._clock()

    def turn_ended(self) -> None:
        self._turns += 1
        if self._turns < _TURNS_A_WINDOW or self.most == 1:
            return
        seconds = max(self._clock() - self._started, 1e-9)
        if self.count != self._chosen:
            self._judge(seconds)
        else:
            self._chosen_seconds, self._windows_to_trial = seconds, self._windows_to_trial - 1
            if not self._windows_to_trial:
                self.count = self.most if self._chosen == 1 else 1
        self.restart()

    def _judge(self, trial_seconds: float) -> None:
        gain = math.log(self._chosen_seconds / trial_seconds) * (1 if self._chosen == 1 else -1)
        self._trials += 1
        self._gain += (min(max(gain, -0.7), 0.7) - self._gain) / min(self._trials, 5)  # A pause must not decide it.
        self.count = self._chosen = self.most if self._gain > _MARGIN else 1
        self._windows_to_trial = 1 if self._trials < _FIRST_TRIALS else _WINDOWS_A_TRIAL
