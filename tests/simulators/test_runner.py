import inspect

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tests.helpers import ROOT, long_unless_required, plan, rows
from tf_a3c import load_policy
from tf_a3c.envs.wrappers import HoldActions
from tf_a3c.errors import UsageError
from tf_a3c.simulators.gait import Gait
from tf_a3c.simulators.runner import Runner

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


@long_unless_required
def test_a_preset_trains(train):
    result = train(preset="learning_to_run_fast", max_episodes=2, lstm=True, noisy=True)
    assert result.summary["updates"] > 0 and all(-1.5 < row["return"] < 3 for row in rows(result.run_dir))


def test_a_gait_and_its_mirror_image_look_the_same():
    """The first action moves one leg or the other ahead. The same actions then move both bodies alike."""
    views, raw = [], []
    for hip_flexor in (3, 12):
        env = Gait(HoldActions(gym.make(RUNNER, accuracy=1e-4)))
        env.reset()
        for action in [np.eye(18)[hip_flexor], *np.eye(18)[[3, 3, 14]]]:
            observation = env.step(action.astype(np.float32))[0]
        views.append(observation)
        raw.append(env.env.step(np.zeros(18, np.float32))[0])
    np.testing.assert_allclose(*views, atol=0.02)
    assert raw[0][30] - raw[0][28] > 0.01 and raw[1][28] - raw[1][30] > 0.01  # The right ankle leads, then the left.
    assert views[0].shape == env.observation_space.shape and views[0][-9:].tolist() == np.eye(9)[5].tolist()


def test_a_gait_does_not_show_how_far_it_has_come():
    near = gym.make(RUNNER)
    along = np.isin(np.arange(41), [1, *range(18, 34, 2)])
    far = gym.wrappers.TransformObservation(near, lambda seen: seen + np.float32(7) * along, None)
    np.testing.assert_allclose(Gait(near).reset()[0], Gait(far).reset()[0], atol=1e-5)


def test_the_quick_integrator_stays_within_millimetres_of_the_standard_one():
    ends = []
    for arguments in ({}, {"integrator": "euler", "accuracy": 0.03}):
        env = HoldActions(gym.make(RUNNER, **arguments))
        env.reset()
        for action in np.random.default_rng(0).uniform(0.05, 1, (6, 18)).astype(np.float32):
            observation = env.step(action)[0]
        ends.append(observation[18:34])  # Where its bodies are.
    assert 1e-5 < np.abs(ends[0] - ends[1]).max() < 0.005


@pytest.mark.parametrize("integrator", ["Euler", ["euler"]])
def test_an_unknown_integrator_is_refused(integrator):
    with pytest.raises(UsageError, match="merson, euler"):
        Runner(integrator=integrator)


def test_a_push_varies_by_seed_and_a_fall_can_end_early():
    env = gym.make(RUNNER, integrator="euler", accuracy=0.03, push=1.2, fallen=0.85)
    speeds = [env.reset(seed=seed)[0][4] for seed in (0, 1, 0)]
    assert speeds[0] == speeds[2] != speeds[1] and all(0 < speed < 1.2 for speed in speeds)
    assert gym.make(RUNNER).reset(seed=0)[0][4] == 0
    fallen = False
    while not fallen:
        observation, _, fallen, *_ = env.step(np.full(18, 0.05, np.float32))
    assert 0.8 < observation[2] < 0.85


def test_it_is_drawn_upright_and_then_lower_in_real_time():
    env = HoldActions(gym.make(RUNNER, integrator="euler", accuracy=0.03, render_mode="rgb_array"))
    env.reset()
    frames = [env.render()]
    while not env.step(np.full(18, 0.05, np.float32))[2]:
        pass
    frames.append(env.render())
    standing, fallen = (np.flatnonzero((frame < 255).any(axis=(1, 2)))[0] for frame in frames)  # The top row of ink.
    assert standing < 45 and fallen > standing + 20 and env.metadata["render_fps"] == 20


def test_the_walking_preset_is_evaluated_as_the_challenge_is():
    found = plan(RUNNER, preset="learning_to_walk")
    defaults = {name: it.default for name, it in inspect.signature(Runner).parameters.items() if name != "render_mode"}
    assert found.make_eval_env.settings.env_kwargs == defaults != found.make_env.settings.env_kwargs


@long_unless_required
def test_the_shipped_runner_walks_off():
    policy = load_policy(ROOT / "pretrained" / "runner", env_kwargs={"push": 0})
    env = policy.make_env()
    observation, metres = env.reset(seed=0)[0], 0
    for _ in range(50):
        observation, reward, fallen, *_ = env.step(policy.act(observation))
        metres += reward
    assert metres > 2 and not fallen
