"""Images among the parts of an observation."""

import numpy as np
import pytest
from gymnasium import spaces

import tf_a3c
from benchmarks.tasks import PictureAndCue
from tests.envs.test_adapters import Constant
from tests.helpers import collector_for, load_keras, plan
from tf_a3c import export
from tf_a3c.envs import pictures
from tf_a3c.experience import replay
from tf_a3c.experience.records import Snapshot


@pytest.mark.parametrize(
    ("shape", "dtype", "channels_first"),
    [
        ((7, 7, 3), np.uint8, False), ((3, 7, 7), np.float32, True), ((60, 80, 3), np.uint8, False),
        ((4, 60, 80), np.uint8, True), ((8, 8, 20), np.float32, False), ((12, 19, 19), np.float32, True),
        ((9, 9), np.float32, False), ((6, 6, 3), np.uint8, None), ((30, 8), np.float32, None),
    ],
)  # fmt: skip
def test_which_parts_are_pictures(shape, dtype, channels_first):
    found = pictures.find(("part",), spaces.Box(0, 1, shape, dtype))
    assert (found and found.channels_first) == channels_first


@pytest.mark.long
def test_an_answer_that_needs_a_picture_and_a_vector_is_learned_and_exported(train, tmp_path):
    env_kwargs = {"shape": (3, 8, 8), "floats": True}
    run_dir = train(PictureAndCue, env_kwargs=env_kwargs, max_steps=8000, deterministic=True).run_dir
    policy, env, seen, answers = tf_a3c.load_policy(run_dir), PictureAndCue(**env_kwargs), [], []
    for seed in range(200):
        seen.append(env.reset(seed=seed)[0])
        answers.append(env.step(1)[1])
    actions = np.array([policy.act(observation) for observation in seen])
    assert (actions == answers).mean() > 0.95
    batch = {name: np.array([observation[name] for observation in seen]) for name in seen[0]}
    actor = load_keras(run_dir)
    np.testing.assert_array_equal(np.argmax(actor(batch), axis=1), actions)
    for name, part in batch.items():
        blanked = np.argmax(actor({**batch, name: 0 * part + part.min()}), axis=1)
        assert (blanked == answers).mean() == pytest.approx(0.5, abs=0.12)
    assert export.main([f"--run_dir={run_dir}", f"--out={tmp_path}/actor.tflite"]) == 0


def test_replay_keeps_pictures_as_bytes_and_gives_them_back():
    the_plan = plan(PictureAndCue, algo="dqn", t_max=1, replay_size=1000)
    rollout = collector_for(the_plan, Constant()).collect(Snapshot(*[None] * 3, 0, 0))[0]
    buffer = replay.ReplayBuffer(the_plan.config, the_plan.task, np.random.default_rng(0))
    buffer.add(rollout)
    np.testing.assert_array_equal(buffer.sample(size=1)[1].observations, rollout.observations[0])
    assert replay.bytes_needed(the_plan.config, the_plan.task) < 1000 * (24 * 24 * 3 + 30)


def test_a_stored_runs_pictures_stay_flat():
    assert plan(PictureAndCue).task.observations.pictures
    assert not plan(PictureAndCue, preprocessing=1).task.observations.pictures
