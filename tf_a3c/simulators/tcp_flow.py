"""One TCP flow as its agent sees it: features, utility, and the window that an action asks for."""

import collections
import math
from typing import NamedTuple

import numpy as np

from tf_a3c.simulators.ns3_messages import ProtocolError

ALPHA = 0.6  # The newest value's weight in a moving average.
LOSS_STEPS = 100
DELAY_WEIGHT, LOSS_WEIGHT = 0.25, 2.0
_LOSS_EVENT = 0
_PLAUSIBLE_MICROSECONDS = range(1, 10**9)  # Before its first sample, ns-3 reports 0 or its largest time.


class Sample(NamedTuple):
    """What happened since the flow's last step."""

    seconds: float  # On the simulation's clock.
    threshold: int  # Bytes.
    window: int
    segment: int
    delivered: int  # Segments.
    lost: int
    rtt: float  # Seconds; 0 if there is none.
    min_rtt: float


def read(values: list[int], before: Sample | None) -> Sample:
    """From ns3-gym's event-based layout (15 values), its time-based one (16), or ours (17)."""
    if len(values) == 15:
        lost = int(values[11] == _LOSS_EVENT)
        delivered, rtts = 0 if lost else values[7], values[9:11]
    elif len(values) in (16, 17):
        # The time-based layout does not count losses, but only a loss moves the threshold.
        lost = values[16] if values[16:] else int(before is not None and values[4] != before.threshold)
        delivered, rtts = values[9], values[11:13]
    else:
        raise ProtocolError(f"the simulator sent {len(values)} values, not TCP's 15 or 16. Use tf_a3c/Ns3Gym-v0")
    rtt, min_rtt = (value / 1e6 if value in _PLAUSIBLE_MICROSECONDS else 0.0 for value in rtts)
    return Sample(values[2] / 1e6, values[4], values[5], max(1, values[6]), delivered, lost, rtt, min_rtt)


class Flow:
    def __init__(self, values: list[int], bandwidth: float) -> None:
        """`bandwidth`, in Mbit/s, only scales the utility. The features never see it."""
        self.last = read(values, None)
        self._capacity = bandwidth * 1e6 / 8 / self.last.segment  # Segments a second.
        self._history = collections.deque([self.last], LOSS_STEPS + 1)
        self._by_event = len(values) == 15
        self.rtt = self._mean_rtt = self.last.rtt
        self.window = max(self.last.window, self.last.segment)  # What the agent last asked for.
        self._mean_window = float(self.window)
        self.throughput = self.utility = 0.0

    def observe(self, values: list[int]) -> None:
        self.last = sample = read(values, self.last)
        self._history.append(sample)
        self.rtt = sample.rtt or self.rtt  # A step without acknowledgements has no sample.
        self._mean_rtt = ALPHA * self.rtt + (1 - ALPHA) * (self._mean_rtt or self.rtt)
        self._mean_window = ALPHA * self.window + (1 - ALPHA) * self._mean_window
        # Events can be an instant apart, so their rates are taken over the whole history.
        start, *recent = self._history if self._by_event else (self._history[-2], sample)
        if (seconds := sample.seconds - start.seconds) > 0:
            delivered, lost = sum(s.delivered for s in recent) / seconds, sum(s.lost for s in recent) / seconds
            self.throughput = delivered * sample.segment * 8 / 1e6
            queueing = self._stretch(self.rtt) - 1
            self.utility = (delivered - LOSS_WEIGHT * lost) / self._capacity - DELAY_WEIGHT * queueing

    def features(self) -> np.ndarray:
        """Each levels off as links grow faster and longer, so that a policy carries over to those."""
        steps = list(self._history)[1:]
        lost = sum(sample.lost for sample in steps)
        features = [
            math.log(self._stretch(self._mean_rtt)),
            (self._mean_window / self.last.segment) ** -0.5,
            lost / max(1, lost + sum(sample.delivered for sample in steps)),
            math.log(self.window / self._mean_window),
        ]
        return np.array(features, np.float32)

    def change(self, factor: float, segments: float, ceiling: int) -> list[int]:
        """The action to send: the slow-start threshold, and the window."""
        segment = self.last.segment
        self.window = int(max(min(self.window * factor + segments * segment, ceiling), segment))
        threshold = max(self.window // 2, segment)
        return [threshold + (threshold == self.last.threshold), self.window]  # A byte more keeps a loss visible.

    def _stretch(self, rtt: float) -> float:
        return max(1.0, rtt / self.last.min_rtt) if self.last.min_rtt else 1.0
