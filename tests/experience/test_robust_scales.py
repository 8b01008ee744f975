"""Moments that withstand outliers, and what is done to rewards before a learner sees them."""

import numpy as np
import pytest

from tests import pitfalls
from tests.experience.test_collector import SNAPSHOT, Constant
from tests.helpers import collector_for, plan
from tf_a3c.envs.task import RewardOffset
from tf_a3c.experience.moments import Moments, merge_observations
from tf_a3c.experience.replay import ReplayBuffer
from tf_a3c.experience.rewards import BelievedReward, doubted, offset_forgone


def test_an_outlier_counts_as_ten_standard_deviations():
    merged = merge_observations(Moments(99, np.zeros(1), np.ones(1)), np.array([[1e6]]))
    assert (merged.mean.item(), merged.variance.item()) == pytest.approx((0.1, 0.99 + 1 - 0.01))


def test_an_outlier_among_the_very_first_samples_is_tamed_too():
    samples = np.random.default_rng(0).normal(size=(128, 1))
    samples[5] = 1e6
    assert merge_observations(Moments(0, np.zeros(1), np.zeros(1)), samples).variance < 2


def test_a_real_change_of_scale_is_followed():
    rng, moments = np.random.default_rng(0), Moments(10_000, np.zeros(1), np.ones(1))
    for _ in range(300):
        moments = merge_observations(moments, rng.normal(0, 1e4, (100, 1)))
    assert 0.75e4 < moments.variance.item() ** 0.5 < 1e4  # A quarter of all samples had σ = 1.


@pytest.mark.parametrize("length", [1, 4, 10, 13])
def test_without_its_offset_every_episode_loses_the_same(length):
    """So the best policy is the same, however early or late an episode terminates."""
    offset, gamma, ages = RewardOffset(100.0, 10), 0.9, np.arange(length)
    lost = offset.reward + offset_forgone(offset, gamma, ages, ages == length - 1)
    assert lost @ gamma**ages == pytest.approx(100 * (1 - 0.9**10) / 0.1)


def test_a_lone_jackpot_is_cut_off_and_one_that_recurs_is_paid_in_full():
    believed, paid = BelievedReward(1.0, 1.0), []
    for steps in range(0, 700, 100):
        paid.append(doubted(np.array([0, 1, 1, 1e6]), believed.size).max())
        believed.note(paid[-1], steps, wait=100)
    assert paid == [1e2, 1e2, 1e4, 1e4, 1e6, 1e6, 1e6]


def test_the_rows_of_a_long_silence_do_not_drown_the_first_rewards():
    the_plan = plan(lambda: pitfalls.LateReward(silence=9000), algo="sac", t_max=100, n_step=1, envs_per_worker=1)
    collector, rng = collector_for(the_plan, Constant()), np.random.default_rng(0)
    replay = ReplayBuffer(the_plan.config, the_plan.task, rng)
    for _ in range(101):
        replay.add(collector.collect(SNAPSHOT)[0])
    # 1,100 of 10,100 steps paid. A row is a step or a reset, so the window holds about 800 steps that did not.
    assert np.mean(replay.sample(size=5000)[1].rewards != 0) == pytest.approx(1100 / 1900, abs=0.04)
    replay.set_state({"silence": 0})
    assert np.mean(replay.sample(size=5000)[1].rewards != 0) == pytest.approx(1100 / 10_100, abs=0.02)
