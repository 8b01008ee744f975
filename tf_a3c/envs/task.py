"""What the rest of the package knows about an environment."""

import dataclasses
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from tf_a3c.envs import spaces
from tf_a3c.envs.actions import ActionLayout
from tf_a3c.envs.observations import ObservationLayout


class Grouping(NamedTuple):
    """Of an environment that steps several rows at once."""

    rows: int
    agents: bool  # They share one episode. Otherwise each is an environment of a vector.


@dataclasses.dataclass(frozen=True)
class Task:
    observations: ObservationLayout
    actions: ActionLayout
    grouping: Grouping | None = None

    def difference(self, other: "Task") -> tuple[str, str, str] | None:
        """What would change a weight's meaning, and how it is in each. Bounds of observations may differ."""
        if not np.array_equal(self.observations.measured, other.observations.measured):
            return "observations", _brief(self.observations.space), _brief(other.observations.space)
        if spaces.to_json(self.actions.space) != spaces.to_json(other.actions.space):
            return "actions", _brief(self.actions.space), _brief(other.actions.space)
        return None


def _brief(space: gym.Space) -> str:
    whole = " ".join(str(space).split())
    return whole if len(whole) < 80 else f"{type(space).__name__}{space.shape or ''}"
