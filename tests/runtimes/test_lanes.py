"""Whether workers act one at a time or together."""

import concurrent.futures
import threading

import pytest

from tf_a3c.runtimes import turns
from tf_a3c.runtimes.lanes import Lanes


class Machine:
    """Turns against a made-up clock."""

    def __init__(self, most=2):
        self.now = 0.0
        self.lanes = Lanes(most, lambda: self.now)

    def share_together(self, gain, count=3000):
        """Of that many turns, where acting together is `gain` times as fast."""
        together = 0
        for _ in range(count):
            together += self.lanes.count > 1
            self.now += 1 / gain if self.lanes.count > 1 else 1
            self.lanes.turn_ended()
        return together / count


@pytest.mark.parametrize(("gain", "share"), [(0.6, 0), (1.03, 0), (1.2, 1), (1.9, 1)])
def test_workers_act_together_only_if_that_is_clearly_faster(gain, share):
    assert Machine().share_together(gain) == pytest.approx(share, abs=0.06)


def test_the_choice_follows_a_simulator_that_changes():
    machine = Machine()
    machine.share_together(1.9), machine.share_together(0.6)
    assert machine.share_together(0.6) < 0.06


def test_one_long_pause_does_not_change_the_choice():
    for when in range(0, 300, 6):
        machine = Machine()
        machine.share_together(0.7, 3000 + when)
        machine.now += 1e6
        assert machine.share_together(0.7, 600) < 0.06


def test_one_core_never_tries_a_second_lane():
    assert Machine(most=1).share_together(1.9) == 0


@pytest.mark.parametrize("lanes", [1, 2, 3, None])
def test_as_many_act_at_once_as_there_are_lanes_and_none_hangs_while_they_change(monkeypatch, lanes):
    monkeypatch.setattr(turns, "LEASE_SECONDS", 60)  # So that no wait ends by lapsing.
    queue, acting, seen = turns.Turns(learners=1, most_lanes=3), set(), []
    if lanes:
        queue._lanes.most, queue._lanes.count = 1, lanes
    together = threading.Barrier(lanes or 1, timeout=30)
    left = iter(range(300))

    def work(worker):
        for _ in left:
            with queue.turn():
                acting.add(worker)
                together.wait()
                seen.append(len(acting))
                acting.remove(worker)
            queue.learned()

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6), timeout=50))
    assert len(seen) == 300 and (max(seen) == lanes if lanes else max(seen) <= 3)
