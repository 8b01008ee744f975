"""What stands between an environment's rewards and a learner: an offset is taken off, and a glitch is doubted."""

import dataclasses

import numpy as np

from tf_a3c.envs.task import RewardOffset

LEAP = 100.0  # A reward counts as at most this many times the largest that is believed.


def offset_forgone(offset: RewardOffset, gamma: float, ages: np.ndarray, terminated: np.ndarray) -> np.ndarray:
    """What an episode loses, of the offset that its later steps would have paid, by terminating at this step.

    Rewards without the offset and less this are those of potential-based shaping (Ng et al. 1999), so the best policy
    stays the same even if episodes do end early. `ages` are the steps before this one in its episode.
    """
    left = np.maximum((offset.episode_steps or np.inf) - ages - 1, 0)
    later = gamma * (1 - gamma**left) / (1 - gamma) if gamma < 1 else left
    overdue = ages >= (offset.episode_steps or np.inf)  # These steps keep their offset.
    return offset.reward * (np.where(terminated, later, 0.0) - overdue)


def doubted(rewards: np.ndarray, believed: float) -> np.ndarray:
    """Cut off at LEAP times the size that is believed, or that is usual among these."""
    sizes = np.abs(rewards)
    if sizes.max() <= LEAP * believed:
        return rewards
    limit = LEAP * max(believed, np.quantile(sizes[sizes > 0], 0.5, method="lower"))
    return np.clip(rewards, -limit, limit)


@dataclasses.dataclass
class BelievedReward:
    """The size of the largest reward that was learned from. A jackpot that recurs is thus soon paid in full.

    A new record waits until every worker has had its turn, so that a glitch in all environments at once counts as one.
    """

    size: float = 0.0
    record: float = 0.0
    due_at: int = 0

    def note(self, size: float, steps: int, wait: int) -> None:
        if size > self.record:
            self.record, self.due_at = size, self.due_at if self.record > self.size else steps + wait
        if steps >= self.due_at:
            self.size = self.record
