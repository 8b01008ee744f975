import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import toys
from tests.helpers import collector_for, plan
from tf_a3c import RunError
from tf_a3c.experience.moments import Moments
from tf_a3c.experience.records import Snapshot

SNAPSHOT = Snapshot(None, None, None, version=0, steps=1000)


class Constant:
    recurrent_size, noise = 0, np.zeros(0)

    def __init__(self, action=0, options=2):
        self.action, self.options = action, options

    def sync(self, snapshot):
        pass

    def act(self, observations, masks, recurrent_state):
        return (
            np.full((len(observations), 1), self.action, np.float32),
            np.zeros((len(observations), self.options)),
            recurrent_state,
        )


@pytest.mark.parametrize("terminates", [True, False])
def test_no_transition_spans_a_reset_and_logs_stay_raw(terminates):
    flags = {"t_max": 4, "envs_per_worker": 2, "reward_shift": 8, "reward_scale": 0.5, "stagger": False}
    collector = collector_for(plan(toys.Clock, env_kwargs={"terminates": terminates}, **flags), Constant())
    rollouts, reports = zip(*(collector.collect(SNAPSHOT) for _ in range(3)))

    def joined(field):
        return np.concatenate([getattr(rollout, field)[:, 1] for rollout in rollouts]).ravel().tolist()

    assert joined("observations") == [0, 1, 2] * 4
    assert joined("next_observations") == [1, 2, 3] * 4
    assert joined("starts") == [True, False, False] * 4
    assert joined("terminated") == [False, False, terminates] * 4
    assert joined("truncated") == [False, False, not terminates] * 4
    assert joined("rewards") == [4.5] * 12
    assert [episode[:2] for report in reports for episode in report.episodes] == [(3, 3.0)] * 8


@pytest.mark.parametrize(("terminates", "second_lengths"), [(False, {1, 2, 3}), (True, {3})])
def test_stagger_cuts_one_episode_after_a_time_out_and_logs_only_whole_ones(terminates, second_lengths):
    flags = {"t_max": 15, "envs_per_worker": 16}
    collector = collector_for(plan(toys.Clock, env_kwargs={"terminates": terminates}, **flags), Constant())
    rollout, report = collector.collect(SNAPSHOT)
    ended, found = rollout.terminated | rollout.truncated, []
    for row in range(16):
        first, second, *later = np.diff(np.flatnonzero(ended[:, row]), prepend=-1).tolist()
        found.append(second)
        assert {first, *later} == {3}
        assert rollout.next_observations[2 + second, row] == second and rollout.observations[3 + second, row] == 0
    assert set(found) == second_lengths
    assert rollout.discounts.all() != terminates  # A cut is bootstrapped.
    whole = ended.sum() - sum(length < 3 for length in found)
    assert [episode[:2] for episode in report.episodes] == [(3, 3.0)] * whole


def test_a_cut_that_is_pending_at_a_checkpoint_is_made_after_it():
    the_plan = plan("Pendulum-v1", t_max=50, max_episode_steps=40, deterministic=True)
    whole, resumed = (collector_for(the_plan, Constant()) for _ in range(2))
    whole.collect(SNAPSHOT)
    resumed.set_state(whole.get_state())
    expected, found = (collector.collect(SNAPSHOT)[0].truncated for collector in (whole, resumed))
    assert expected[:29].any() and np.array_equal(found, expected)


class DeadEnd(toys.Toy):
    length = 50

    def info(self):
        return {"action_mask": np.int8([self.time < 20] * 2)}


def test_a_mask_that_allows_nothing_is_a_named_error():
    collector = collector_for(plan(DeadEnd, t_max=30, envs_per_worker=1, max_restarts=5), Constant())
    with pytest.raises(RunError, match="worker 0, step 1,019: .* action_mask that allows no action"):
        collector.collect(SNAPSHOT)


def test_but_not_at_the_end_of_an_episode():
    collector = collector_for(plan(DeadEnd, t_max=30, envs_per_worker=1, max_episode_steps=20), Constant())
    assert collector.collect(SNAPSHOT)[1].episodes[0].length == 20


def test_a_broken_rollout_is_dropped_and_the_next_starts_afresh():
    flags = {
        "env_kwargs": {"fault": "raise", "where": 0},
        "t_max": 17,
        "envs_per_worker": 1,
        "max_restarts": 1,
    }
    collector = collector_for(plan(toys.Faulty, **flags), Constant())
    (first, _), (broken, report), (fresh, _) = (collector.collect(SNAPSHOT) for _ in range(3))
    assert first is not None and broken is None and fresh.starts[0, 0]
    assert report.steps == 12 and "fell over" in report.warnings[0][0] and "Traceback" in report.warnings[0][1]
    with pytest.raises(RunError, match="--max_restarts"):
        collector.collect(SNAPSHOT)


def test_a_failure_that_ends_the_run_is_raised_before_anything_is_closed(monkeypatch):
    collector, closed = collector_for(plan(DeadEnd, t_max=30, envs_per_worker=1), Constant()), []
    monkeypatch.setattr(DeadEnd, "close", lambda self: closed.append(self))
    with pytest.raises(RunError):
        collector.collect(SNAPSHOT)
    assert not closed
    collector.close()
    assert len(closed) == 1


@given(st.lists(st.integers(1, 20), min_size=1, max_size=5))
def test_merged_moments_are_those_of_all_the_samples(sizes):
    chunks = [np.random.default_rng(i).normal(1000 + i, 0.1, (n, 2)).astype(np.float32) for i, n in enumerate(sizes)]
    merged = Moments(0, np.zeros(2), np.zeros(2))
    for chunk in chunks:
        merged = merged.merge(Moments.of(chunk))
    everything = np.concatenate(chunks).astype(np.float64)
    np.testing.assert_allclose([merged.mean, merged.variance], [everything.mean(0), everything.var(0)], atol=1e-9)
