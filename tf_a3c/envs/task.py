"""What the rest of the package knows about an environment."""

import dataclasses

from tf_a3c.envs.actions import ActionLayout
from tf_a3c.envs.observations import ObservationLayout


@dataclasses.dataclass(frozen=True)
class Task:
    observations: ObservationLayout
    actions: ActionLayout
