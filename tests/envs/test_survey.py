"""What --algo=auto finds out from random steps, on tasks whose nature is known."""

import numpy as np
import pytest
from gymnasium import spaces

import tf_a3c
from benchmarks.tasks import DeepSea, PictureAndCue
from tests import toys
from tests.helpers import load_keras, plan
from tf_a3c.envs.wrappers import HideVelocities


class Cue(toys.Toy):
    """The last step pays for repeating the first observation, which is hidden from then on unless it `stays`."""

    observation_space, length = spaces.Box(-1, 1, (2,)), 25

    def __init__(self, stays=False):
        self.stays = stays

    def begin(self):
        self.cue = int(self.np_random.integers(2))

    def see(self):
        return np.float32([(2 * self.cue - 1) * (self.stays or self.time == 0), self.time / self.length])

    def pay(self, action):
        return float(self.time == self.length - 1 and action == self.cue)


class Fuse(toys.Toy):
    """Each step costs its error, and a large action blows the fuse."""

    action_space, length = spaces.Box(-1, 1, (1,)), 100

    def see(self):
        self.wanted = self.np_random.uniform(-0.3, 0.3)
        return np.float32([self.wanted])

    def pay(self, action):
        if abs(action[0]) > 0.7:
            self.time = self.length
            return -10.0
        return -abs(float(action[0]) - self.wanted)


def chosen(env, **flags):
    config = plan(env, **{"algo": "auto", "step_cost": "fast"} | flags).config
    return config.novelty, config.lstm, config.initial_gamma


@pytest.mark.parametrize(
    ("env", "flags", "expected"),
    [
        ("Pendulum-v1", {}, (0, False, None)),
        ("CartPole-v1", {}, (0, False, None)),
        (toys.Match, {}, (0, False, None)),
        ("MountainCar-v0", {}, (1, False, None)),
        ("MountainCarContinuous-v0", {}, (10, False, None)),
        (DeepSea, {}, (10, False, None)),
        ("Pendulum-v1", {"wrappers": [HideVelocities]}, (0, True, None)),
        (Cue, {}, (1, True, None)),
        (Cue, {"env_kwargs": {"stays": True}}, (1, False, None)),
        (Fuse, {}, (0, False, 0.5)),
    ],
)
def test_auto_adds_what_the_task_needs_and_no_more(env, flags, expected):
    assert chosen(env, **flags) == expected


@pytest.mark.parametrize(("env", "gamma"), [("Pendulum-v1", 0.999), ("CartPole-v1", 0.995)])
def test_the_horizon_is_long_only_where_no_episode_terminates(env, gamma):
    assert plan(env, algo="auto", step_cost="fast", max_episode_steps=1000).config.gamma == gamma


def test_flags_that_are_given_win():
    assert chosen(Cue, lstm=False, novelty=0) == (0, False, None)
    assert chosen(Fuse, gamma=0.9) == (0, False, None)


def test_the_steps_are_counted_and_are_taken_only_by_auto_within_a_twentieth_of_the_budget():
    def steps(**flags):
        return plan(Cue, **{"algo": "auto", "step_cost": "fast"} | flags).probe_steps - 10

    assert (steps(), steps(max_steps=20_000)) == (4000, 1000)
    assert steps(algo="ppo") == steps(step_cost="slow") == steps(max_steps=5000) == 0


def test_one_line_tells_the_choice_and_config_flags_repeats_it(tmp_path):
    from tf_a3c.config import flag_files

    first = plan("MountainCarContinuous-v0", algo="auto", step_cost="fast")
    assert first.notes[0].startswith("--algo=auto chose --algo=ppo --novelty=10: ")
    (tmp_path / "config.flags").write_text(flag_files.write(first.settings))
    assert plan("MountainCarContinuous-v0", flagfile=str(tmp_path / "config.flags")).settings == first.settings


def test_a_small_picture_gets_one_dense_layer_which_plays_exports_and_starts_another_run(train):
    assert plan(PictureAndCue, algo="ppo").config.network == "mlp"
    flags = {"env_kwargs": {"shape": [10, 10, 3]}, "algo": "ppo", "t_max": 32, "max_steps": 600}
    run_dir = train(PictureAndCue, **flags).run_dir
    fresh, continued = plan(PictureAndCue, **flags).config, plan(PictureAndCue, init_from=str(run_dir), **flags).config
    assert (fresh.actor_lr, continued.actor_lr, continued.network) == (2e-3, 5e-4, "dense")
    seen, _ = PictureAndCue((10, 10, 3)).reset(seed=0)
    exported = load_keras(run_dir)({name: part[None] for name, part in seen.items()})
    assert np.argmax(exported) == tf_a3c.load_policy(run_dir).act(seen, sample=False)
