"""What an environment returns is read alike by `check`, at the start and in mid-run."""

import fractions
import re
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from tests.envs import awkward
from tests.experience.test_collector import SNAPSHOT, Constant
from tests.helpers import collector_for, plan
from tf_a3c import RunError, UsageError, check
from tf_a3c.envs import probe
from tf_a3c.envs.atari import Emulators
from tf_a3c.envs.observations import ObservationLayout
from tf_a3c.envs.vector import EnvFailure, LocalVectorEnv
from tf_a3c.runtimes import hosting

NAMES = ("observation", "reward", "terminated", "truncated", "info")
USUAL = dict(zip(NAMES, (np.float32([1]), 2.0, False, False, {})))


def odd(changes, after=0):
    """From step `after` on, its results have these changes, or are replaced by what is not a dict."""

    class Odd(awkward.Cue):
        taken = 0

        def step(self, action):
            self.taken += 1
            if self.taken <= after:
                return tuple(USUAL.values())
            return tuple((USUAL | changes).values()) if isinstance(changes, dict) else changes

    return Odd


def collect(env, **flags):
    return collector_for(plan(env, t_max=20, envs_per_worker=1, **flags), Constant()).collect(SNAPSHOT)


@pytest.mark.parametrize(
    "changes",
    [
        *({"reward": form} for form in ([2.0], (2,), [np.array([2.0])], [fractions.Fraction(2)])),
        *({"terminated": form, "truncated": form} for form in ([False], (0,))),
        *({"info": form} for form in (None, [])),
        *({"observation": form} for form in (1.0, [[1]])),
    ],
    ids=str,
)
def test_an_odd_form_with_one_meaning_is_accepted(changes):
    rollout, report = collect(odd(changes))
    assert rollout.rewards.tolist() == [[2]] * 20 and rollout.next_observations.tolist() == [[[1]]] * 20
    assert not report.episodes and not report.warnings


def test_reset_may_return_a_list_and_no_info():
    class Terse(awkward.Cue):
        def reset(self, *, seed=None, options=None):
            return [super().reset(seed=seed)[0], None]

    assert [episode.length for episode in collect(Terse)[1].episodes] == [10, 10]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"reward": None}, "a reward of None; return one number"),
        ({"reward": "1"}, "a reward of '1'; return one number"),
        ({"reward": np.ones(2)}, "a reward of [1. 1.]; return one number"),
        ({"reward": [np.inf]}, "a reward of inf"),
        ({"terminated": "False"}, "terminated = 'False'; return True or False"),
        ({"truncated": {"a": False}}, "truncated = {'a': False}; return True or False"),
        ({"info": "fine"}, "info = 'fine'; return a dict"),
        ({"observation": None}, "an observation of None, which does not fit"),
        ({"observation": [1, 2]}, "an observation of shape (2,), which does not fit"),
        ({"observation": {"x": 1}}, "an observation of {'x': 1}, which does not fit"),
        ({"observation": [np.nan], "truncated": True}, "an observation of nan (feature 0)"),
        ((0, 0.0, False), "3 results from step, where Gymnasium wants"),
        (None, "other than 5 results from step"),
    ],
    ids=str,
)
def test_any_other_is_named_in_the_same_words_everywhere(changes, words, capsys, monkeypatch):
    with pytest.raises(UsageError, match=re.escape(f"the environment returned {words}")) as at_start:
        plan(odd(changes), max_episode_steps=99)
    with pytest.raises(RunError) as in_mid_run:
        collect(odd(changes, after=15), max_restarts=3)
    assert str(in_mid_run.value) == f"worker 0, step 1,015: {at_start.value}"
    monkeypatch.setitem(gym.registry, "Odd-v0", gym.envs.registration.EnvSpec("Odd-v0", odd(changes, after=15)))
    assert check.main(["--env=Odd-v0"]) == 2
    assert capsys.readouterr().err == f"error: {at_start.value}\n"


@pytest.mark.parametrize(
    ("observation", "words"),
    [
        ({"place": [0, 0]}, r"without \['kind'\]"),
        ({"place": [0, 0], "kind": 0.5}, "0.5, which is outside its space"),
        ({"place": [0], "kind": 0}, r"shape \(1,\), which does not fit its space, a Box of shape \(2,\)"),
    ],
)
def test_the_part_of_a_nested_observation_is_named(observation, words):
    with pytest.raises(ValueError, match=words):
        ObservationLayout(Dict(place=Box(0, 1, (2,)), kind=Discrete(2))).encode(observation)


class EndsInNothing(awkward.FloatFrames):
    def show(self):
        return None if self.steps == 10 else super().show()


@pytest.mark.parametrize("env", [awkward.EndsOffTheEdge, EndsInNothing])
def test_a_bad_terminal_observation_gets_one_warning(env):
    rollout, report = collect(env)
    assert [episode.length for episode in report.episodes] == [10, 10] and not rollout.next_observations[9].any()
    assert ["so it is ignored" in line for line, _ in report.warnings] == [True]


def test_check_warns_of_that_and_of_a_close_that_raises(capsys):
    assert [
        check.main([f"--env=tests.envs.awkward:{name}", "--seconds=0.1"]) for name in ("EndsOffTheEdge", "BadClose")
    ] == [0, 0]
    out, err = capsys.readouterr()
    assert "so it is ignored" in out and err.count("\n") == 1 and "close() raised OSError: the port is gone" in err


def test_a_close_that_hangs_does_not_hold_up_the_first_look(monkeypatch):
    released = threading.Event()
    make_env = plan(awkward.Cue).make_env
    monkeypatch.setattr(probe, "CLOSE_SECONDS", 0.01)
    monkeypatch.setattr(awkward.Cue, "close", lambda self: released.wait())
    try:
        assert "close() took longer than" in probe.probe(make_env, 1).warnings[0]
    finally:
        released.set()


def test_two_batches_never_step_one_environment():
    one = awkward.Cue()
    the_plan = plan(lambda: gym.Wrapper(one), workers=1, envs_per_worker=1, eval_episodes=0)
    first = LocalVectorEnv(the_plan.make_env, the_plan.task, [0])
    with pytest.raises(EnvFailure, match="Build a new one inside the function") as refusal:
        LocalVectorEnv(the_plan.make_env, the_plan.task, [1])
    assert not refusal.value.curable
    first.close()
    assert LocalVectorEnv(the_plan.make_env, the_plan.task, [1]).reset(0, 0)[0].shape == (1,)


@pytest.mark.parametrize("method", ["__init__", "reset", "step"])
def test_a_native_atari_error_is_a_failure_that_restarts_can_cure(monkeypatch, method):
    def fall_over(*arguments):
        raise RuntimeError("the emulator fell over")

    the_plan = plan("ALE/Pong-v5")
    monkeypatch.setattr(Emulators, "__init__", lambda *arguments: None)
    monkeypatch.setattr(Emulators, method, fall_over)
    with pytest.raises(EnvFailure, match="the emulator fell over") as failure:
        batch = hosting.open_envs(the_plan.config, the_plan.make_env, the_plan.task, False, [0], in_step=True)
        batch.reset(0, 0) if method == "reset" else batch.step(np.zeros((1, 1)))
    assert failure.value.curable
