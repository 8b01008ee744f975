import gymnasium as gym
import numpy as np
import pytest

from tests import toys
from tests.helpers import plan
from tf_a3c import UsageError


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("Pendulum-v0", "no longer in Gymnasium. Use --env=Pendulum-v1"),
        ("pendulum-v1", "Use --env=Pendulum-v1"),
        ("CartPole", "Use --env=CartPole-v1"),
        ("Pendulm-v1", "Did you mean --env=Pendulum-v1"),
        ("PongDeterministic-v4", "Use --env=ALE/Pong-v5 --sticky_actions=0"),
        ("pong", "Use --env=ALE/Pong-v5"),
        ("Pong", "Use --env=ALE/Pong-v5"),
        ("no_such_module:Thing-v0", "cannot import no_such_module"),
        ("zzzzzz", "module:Id"),
    ],
)
def test_a_wrong_id_names_the_right_one(name, advice):
    with pytest.raises(UsageError, match=advice):
        plan(name)


@pytest.mark.parametrize("name", ["{}:Mine-v0", "{}:make", "{}.py:make"])
def test_a_module_in_the_working_folder(tmp_path, monkeypatch, name):
    module = f"mine_{len(name)}{name[-1]}"
    (tmp_path / f"{module}.py").write_text(
        "import gymnasium, tests.toys\nmake = tests.toys.Match\ngymnasium.register('Mine-v0', make)"
    )
    monkeypatch.chdir(tmp_path)
    gym.registry.pop("Mine-v0", None)
    assert plan(name.format(module), env_kwargs='{"length": 17}').make_env().unwrapped.length == 17


@pytest.mark.parametrize("env", ["Pendulum-v1", lambda: gym.make("Pendulum-v1")])
@pytest.mark.parametrize("limit", [7, 300])
def test_the_time_limit_can_be_shortened_and_lengthened(env, limit):
    made = plan(env, max_episode_steps=limit).make_env()
    made.reset()
    assert [made.step(np.zeros(1))[3] for _ in range(limit)] == [False] * (limit - 1) + [True]


def test_wrappers_by_import_path():
    wrappers = "gymnasium.wrappers:TimeAwareObservation,gymnasium.wrappers.RecordEpisodeStatistics"
    assert plan("CartPole-v1", wrappers=wrappers).task.observations.shape == (5,)


def test_pictures_are_stacked_oldest_first_and_a_reset_refills_the_stack():
    env = plan(toys.Pictures, frame_size=32, frame_stack=3, grayscale=True).make_env()
    stacks = [env.reset()[0], *(env.step(0)[0] for _ in range(3)), env.reset()[0]]
    assert [stack[:, 0, 0].tolist() for stack in stacks] == [
        [10, 10, 10], [10, 10, 20], [10, 20, 30], [20, 30, 40], [10, 10, 10],
    ]  # fmt: skip
    assert (stacks[0].shape, stacks[0].dtype, stacks[0][:, :, 16:].max()) == ((3, 32, 32), np.uint8, 0)
