import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

from tests.envs import awkward
from tests.helpers import long, mean_return, plan
from tf_a3c import check, load_policy


def showing(space, *images):
    """An environment that shows these images in turn."""

    class Slides(awkward.Cue):
        observation_space = space

        def show(self):
            return images[self.steps % len(images)]

    return Slides


@pytest.mark.parametrize(
    ("space", "value", "shape", "dtype", "brightest"),
    [
        (Box(0, 1, (40, 40, 3), np.uint8), 1, (4, 84, 84, 3), np.uint8, 255),
        (Box(0, 5, (40, 40, 7), np.int64), 1, (4, 84, 84, 7), np.uint8, 51),
        (Box(0, 1, (168, 168), bool), 1, (4, 84, 84), np.uint8, 64),
        (Box(0, 255, (4, 84, 84), np.uint8), 1, (1, 84, 84, 4), np.uint8, 1),
        (Box(0, 255, (2, 42, 42, 3), np.uint8), 1, (2, 84, 84, 6), np.uint8, 1),
        (Box(0, 1, (3, 64, 64)), 1e-4, (4, 84, 84, 3), np.float32, 0.0255),
        (Box(0, 65535, (84, 84), np.uint16), 1, (4, 84, 84), np.float32, 1 / 257),
        (Box(-np.inf, np.inf, (84, 84, 1)), 2, (4, 84, 84), np.float32, 510),
    ],
    ids=str,
)
def test_any_image_gets_convolutions_and_keeps_its_faintest_cell(space, value, shape, dtype, brightest):
    image = np.zeros(space.shape, space.dtype)
    image.flat[-1] = value
    the_plan = plan(showing(space, image))
    stack = the_plan.task.observations.encode(the_plan.make_env().reset()[0])
    assert (the_plan.config.network, stack.shape, stack.dtype) == ("nature", shape, dtype)
    assert stack.flat[-1] == pytest.approx(brightest) and stack.flat[0] == 0


def test_three_stacked_frames_are_not_taken_for_colours():
    grey = showing(Box(0, 255, (84, 84), np.uint8), *(np.full((84, 84), value, np.uint8) for value in (1, 2)))
    env = plan(lambda: gym.wrappers.FrameStackObservation(grey(), 3)).make_env()
    env.reset()
    assert env.step(0)[0][-1, 0, 0].tolist() == [1, 1, 2]


@pytest.mark.parametrize("space", [Box(-np.inf, np.inf, (50, 40)), Box(0, 1, (31, 31, 3)), Box(0, 1, (40, 2, 40))])
def test_tables_and_small_grids_stay_vectors(space):
    assert plan(showing(space, np.zeros(space.shape))).task.observations.shape == (np.prod(space.shape),)


def test_the_first_preprocessing_is_kept():
    planes, stacked = (plan(env, preprocessing=1) for env in (awkward.OccupancyPlanes, awkward.StackedFrames))
    assert (planes.task.observations.shape, stacked.task.observations.shape) == ((4, 84, 84), (4 * 84 * 84,))


def test_check_warns_when_resizing_erases_a_difference(capsys, monkeypatch, tmp_path):
    stripes = np.indices((64, 64, 5))[0] % 2
    slides = showing(Box(0, 1, (64, 64, 5)), stripes, 1 - stripes)
    monkeypatch.setitem(gym.registry, "Slides-v0", gym.envs.registration.EnvSpec("Slides-v0", slides))
    for size in (32, 64):
        flags = ["--env=Slides-v0", f"--frame_size={size}", "--seconds=0.1", f"--picture={tmp_path}/a.png"]
        assert check.main(flags) == 0
        assert ("Raise --frame_size" in capsys.readouterr().out) == (size == 32)


@pytest.mark.parametrize(
    ("env", "network"),
    [
        (awkward.OccupancyPlanes, "mlp"),
        long(awkward.FloatFrames, "mlp"),
        long(awkward.StackedFrames, "small"),
        long(awkward.FloatGrid, "mlp"),
    ],
)
def test_awkward_images_are_learned_and_played(train, env, network):
    flags = {"frame_size": 24, "frame_stack": 1, "network": network, "gamma": 0, "bfloat16": False, "workers": 1}
    policy = load_policy(train(env, max_steps=600, deterministic=True, **flags).run_dir, env)
    assert mean_return(policy, policy.make_env(), episodes=2) == 10
