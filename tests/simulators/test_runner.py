import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tests.helpers import plan, rows

RUNNER = "tf_a3c/LearningToRun-v0"


@pytest.fixture(autouse=True)
def opensim(needs):
    needs("opensim", "osim")


def test_stiff_muscles_fall_backwards_and_the_return_is_the_distance(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = gym.make(RUNNER, accuracy=0.001)
    assert (env.observation_space.shape, env.spec.max_episode_steps) == ((41,), 1000)
    assert env.action_space == gym.spaces.Box(0, 1, (18,))
    first, total, heights, fallen = env.reset(seed=0)[0], 0.0, [], False
    while not fallen:
        observation, reward, fallen, truncated, _ = env.step(np.full(18, 0.5, np.float32))
        total += reward
        heights.append(observation[2])
        assert not truncated
    assert heights[-1] < 0.6 <= min(heights[:-1])
    assert total == pytest.approx(observation[1] - first[1], abs=1e-5) and -0.9 < total < -0.8
    np.testing.assert_allclose(env.reset()[0], first, atol=1e-6)
    assert list(tmp_path.iterdir()) == []  # OpenSim likes to leave a log.


def test_each_action_reaches_its_muscle():
    env, knees = gym.make(RUNNER, accuracy=0.001), []
    for muscle in (5, 14):  # The right vasti, and the left.
        env.reset()
        for _ in range(10):
            observation = env.step(np.eye(18, dtype=np.float32)[muscle])[0]
        knees.append(observation[[10, 12]])
    assert knees[0][1] > knees[0][0] and knees[1][0] > knees[1][1]


@pytest.mark.filterwarnings("ignore")
def test_gymnasiums_checker_passes():
    check_env(gym.make(RUNNER, accuracy=0.001).unwrapped)


def test_it_picks_processes_unless_told():
    assert plan(RUNNER).config.runtime == "processes"
    assert plan(RUNNER, runtime="threads").config.runtime == "threads"


def test_a_preset_trains(train):
    result = train(preset="learning_to_run_fast", max_episodes=2, lstm=True, noisy=True)
    assert result.summary["updates"] > 0 and all(-1.5 < row["return"] < 3 for row in rows(result.run_dir))
