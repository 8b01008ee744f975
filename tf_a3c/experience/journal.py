"""The seed and actions of each unfinished episode: an environment's state, without pickling it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

MAX_STEPS = 100_000  # A longer episode is forgotten, so that memory stays flat.


class Journal:
    def __init__(self, size: int) -> None:
        self._episodes: list[tuple[int, list[np.ndarray]] | None] = [None] * size

    def begin(self, which: int, seed: int, actions: Iterable[np.ndarray] = ()) -> None:
        self._episodes[which] = (seed, list(actions))

    def record(self, actions: np.ndarray) -> None:
        """One row for each environment."""
        for which, episode in enumerate(self._episodes):
            if episode and len(episode[1]) < MAX_STEPS:
                episode[1].append(actions[which])
            else:
                self._episodes[which] = None

    def get_state(self) -> list[dict[str, Any] | None]:
        return [
            {"seed": episode[0], "actions": np.array(episode[1])} if episode else None for episode in self._episodes
        ]
