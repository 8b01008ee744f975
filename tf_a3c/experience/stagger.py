"""--stagger. Episodes that start together and last equally long show the learner one stage of the task at a time.

It then forgets the other stages. One episode of a random length in each environment ends that for good.
"""

from collections.abc import Iterable

import numpy as np

from tf_a3c.envs.vector import Steps

_WATCHED = -1  # A first episode, which tells whether there is a limit, and how long it is.


class Stagger:
    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self._size, self._rng = size, rng
        self._cut_at: dict[int, int] = {}  # By environment: the length at which its episode will be cut.

    def begin(self, which: int) -> None:
        self._cut_at[which] = _WATCHED

    def ended(self, which: int, length: int, timed_out: bool) -> None:
        if self._cut_at.pop(which, None) == _WATCHED and timed_out:
            self._cut_at[which] = 1 + int(self._rng.integers(length))

    def cut(self, steps: Steps, lengths: np.ndarray) -> list[int]:
        """Truncates the episodes that are due and have not just ended by themselves, and says which."""
        if not self._cut_at:
            return []
        due = [which for which, length in self._cut_at.items() if lengths[which] == length]
        cut = [which for which in due if not (steps.terminated[which] or steps.truncated[which])]
        for which in cut:
            steps.truncated[which] = True
        return cut

    def get_state(self) -> np.ndarray:
        return np.array([self._cut_at.get(which, 0) for which in range(self._size)])

    def set_state(self, state: Iterable[int]) -> None:
        self._cut_at = {which: int(length) for which, length in enumerate(state) if length}
