"""Which of two policies is better. The highest of many noisy scores is mostly luck, so fresh episodes decide."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from tf_a3c.experience.records import Snapshot
from tf_a3c.monitoring.scoring import Scores

_SETTLED, _AHEAD = 3.0, 1.0  # In standard errors.
_MOST_BATCHES = 64


@dataclasses.dataclass
class Candidate:
    snapshot: Snapshot  # Its `sample` says how it acts.
    scores: Scores  # From the starts that every evaluation has.
    fresh_returns: list[float] = dataclasses.field(default_factory=list)

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.fresh_returns or self.scores.returns))


PlayFresh = Callable[[Sequence[Candidate], int], list[Scores]]  # That many episodes each, from the same new starts.


def lead(gaps: Sequence[float]) -> float:
    """The mean of paired differences, in standard errors. One alone tells nothing of the noise, and settles nothing."""
    if len(gaps) == 1:
        return 2.0 * float(np.sign(gaps[0]))
    mean, error = float(np.mean(gaps)), float(np.std(gaps)) / math.sqrt(len(gaps) - 1)
    return mean / error if error > 1e-9 * abs(mean) else math.copysign(math.inf, mean) if mean else 0.0


def better(favourite: Candidate, rival: Candidate, play: PlayFresh, steps: float) -> Candidate:
    """The rival has to be ahead beyond noise. Both play on until that is settled, for at most about `steps` steps."""
    gaps = np.subtract(rival.scores.returns, favourite.scores.returns).tolist()
    batch, cost = len(gaps), favourite.scores.steps + rival.scores.steps
    while any(gaps) and abs(lead(gaps)) < _SETTLED and cost <= steps and len(gaps) < _MOST_BATCHES * batch:
        batches = min(len(gaps) // batch, int(steps // cost))  # Doubling, since each look is a chance to be fooled.
        ours, theirs = play((favourite, rival), batches * batch)
        gaps += np.subtract(theirs.returns, ours.returns).tolist()
        favourite.fresh_returns += ours.returns
        rival.fresh_returns += theirs.returns
        steps -= ours.steps + theirs.steps
    return rival if lead(gaps) > _AHEAD else favourite
