"""The advantages of rare states, against worked values and on tasks that chance does not solve."""

import types

import numpy as np
import pytest

import tf_a3c
from benchmarks.tasks import DeepSea
from tests.helpers import last_weights, mean_return
from tf_a3c.algorithms import novelty


def advantages(*paths, terminated=False):
    """Of paths of equal length through places 0 to 3, each a whole episode."""
    seen = np.eye(4, dtype=np.float32)[np.array(paths).T]
    last = np.zeros(seen[1:].shape[:2], bool)
    last[-1] = True
    rollout = types.SimpleNamespace(
        observations=seen[:-1], next_observations=seen[1:], terminated=last & terminated, truncated=last
    )
    return novelty.advantages(rollout, np.ones(4, np.float32), np.random.default_rng(0))


@pytest.fixture
def fine_cells(monkeypatch):
    monkeypatch.setattr(novelty, "CELL_WIDTHS", (1e-3,))


def test_one_step_in_five_to_a_place_is_two_deviations_better(fine_cells):
    np.testing.assert_allclose(advantages(*[[0, 1]] * 4, [0, 2]), [[-0.5] * 4 + [2]], rtol=1e-4)


def test_the_credit_goes_to_the_step_that_led_towards_a_rare_place(fine_cells):
    first, second = advantages(*[[0, 1, 1]] * 4, [0, 2, 3])
    assert first[4] > 2 and (first[:4] < 0).all()
    assert np.abs(second).max() < 0.2  # From neither place was there another way.


def test_a_rare_way_to_terminate_earns_nothing(fine_cells):
    assert not advantages(*[[0, 1]] * 4, [0, 2], terminated=True).any()


def test_identical_observations_give_no_advantage():
    np.testing.assert_allclose(advantages(*[[0, 0, 0]] * 3), 0, atol=1e-6)


def test_cells_do_not_depend_on_the_observations_units():
    seen, units = np.random.default_rng(0).normal(size=(2, 20, 4, 3)), np.array([1e-3, 1, 1e4])
    plain = novelty.cells(seen, np.ones(3), np.random.default_rng(1))
    np.testing.assert_equal(novelty.cells(seen * units + 1000, 1 / units, np.random.default_rng(1)), plain)


@pytest.mark.parametrize(
    ("rewards", "ends", "last"),
    [([0, 1], False, 1e-4), ([-1, -1], True, 1e-4), ([-1, -1], False, 1), ([0, 0], True, 1)],
)
def test_the_weight_fades_more_slowly_where_the_rewards_teach_nothing(rewards, ends, last):
    rollout = types.SimpleNamespace(rewards=np.array(rewards), terminated=np.array([False, ends]))
    assert [novelty.weight(10, progress, rollout) for progress in (0, 1)] == pytest.approx([10, last])


def test_a_task_that_has_paid_nothing_has_no_say():
    own, weighted = np.float32([1, 1]), np.float32([0.75, -0.75])
    np.testing.assert_allclose(novelty.mixed(own, weighted, 1.0), [1.4, 0.2], rtol=1e-6)
    np.testing.assert_allclose(novelty.mixed(own, weighted, 1e-25), [1, -1], rtol=1e-6)


def test_a_resume_equals_a_straight_run(train):
    flags = {"env_kwargs": {"depth": 4}, "algo": "ppo", "novelty": 1, "t_max": 8, "epochs": 1, "deterministic": True}
    straight = train(DeepSea, max_steps=640, **flags).run_dir

    class Stop(tf_a3c.Callback):
        def on_episode(self, run, episode):
            run.stop()

    halted = train(DeepSea, max_steps=640, callbacks=[Stop()], **flags).run_dir
    train(run_dir=halted, resume=True)
    np.testing.assert_array_equal(last_weights(halted), last_weights(straight))


@pytest.mark.long
@pytest.mark.parametrize(("algo", "best"), [("auto", 0.99), ("ppo", 0)])
def test_auto_finds_the_treasure_that_plain_ppo_gives_up_on(train, algo, best):
    run_dir = train(DeepSea, env_kwargs={"depth": 15}, algo=algo, deterministic=True, max_steps=200_000).run_dir
    assert mean_return(tf_a3c.load_policy(run_dir), DeepSea(15), 1) == pytest.approx(best, abs=0.01)
