import json

import gymnasium as gym
import numpy as np
import pytest

import tf_a3c
from benchmarks.tasks import BitFlipping
from tests import toys
from tests.helpers import plan
from tf_a3c import check
from tf_a3c.envs import probe


@pytest.mark.parametrize(
    ("env", "flags", "algo", "her"),
    [
        (toys.Drift, {"step_cost": "fast"}, "ppo", False),
        (toys.Drift, {"step_cost": "slow"}, "sac", False),
        (toys.Drift, {"step_cost": "slow", "lstm": True}, "ppo", False),
        (toys.Nested, {"step_cost": "slow"}, "ppo", False),
        (BitFlipping, {}, "dqn", True),
    ],
)
def test_it_goes_by_traits_and_says_why(env, flags, algo, her):
    found = plan(env, algo="auto", **flags)
    assert (found.settings["algo"], found.config.her) == (algo, her)
    assert found.notes[0].startswith(f"--algo=auto chose --algo={algo}{' --her' * her}: ")


def test_a_default_run_names_only_what_is_clearly_better():
    assert plan(toys.Drift, step_cost="slow").notes[0].startswith("--algo=sac would")
    assert plan(toys.Drift, step_cost="fast").notes == plan(toys.Drift, step_cost="slow", algo="a3c").notes == []


def test_the_choice_is_recorded_and_kept_on_a_resume(train):
    run_dir = train(BitFlipping, algo="auto", workers=1, max_steps=100).run_dir
    tf_a3c.train(run_dir=run_dir, resume=True, algo="auto", lstm=False, max_steps=200)
    assert json.loads((run_dir / "summary.json").read_text())["algo"] == "dqn"
    assert {"--algo=dqn", "--her=true"} <= set((run_dir / "config.flags").read_text().split())


def test_check_names_it(capsys):
    assert check.main(["--env=benchmarks.tasks:BitFlipping", "--steps=20", "--seconds=0.1"]) == 0
    assert "--algo=dqn --her" in capsys.readouterr().out


@pytest.fixture
def dear_steps(monkeypatch):
    monkeypatch.setattr(probe, "WORTH_A_PROCESS_SECONDS", 0)
    monkeypatch.setattr(probe, "SLOW_STEP_SECONDS", 100)
    monkeypatch.setattr(probe, "usable_cores", lambda: 2)


@pytest.mark.parametrize(
    ("env", "flags", "runtime"),
    [
        ("CartPole-v1", {}, "processes"),
        ("tests.toys:Drift", {}, "threads"),  # The caller has imported its module, and may have set it up.
        ("CartPole-v1", {"wrappers": [gym.wrappers.OrderEnforcing]}, "threads"),
        (lambda: toys.Drift(), {}, "threads"),  # It may share objects with the caller.
        ("Pendulum-v1", {"env_kwargs": {"g": np.float32(9)}}, "threads"),
        ("CartPole-v1", {"deterministic": True}, "threads"),
        ("CartPole-v1", {"runtime": "threads"}, "threads"),
        ("CartPole-v1", {"envs_per_worker": 8}, "threads"),
    ],
)
def test_dear_steps_go_to_processes_with_rollouts_of_the_same_size(dear_steps, env, flags, runtime):
    config = plan(env, algo="auto", **flags).config
    assert (config.runtime, config.t_max * config.envs_per_worker, config.batch_size) == (runtime, 2048, 128)


@pytest.mark.parametrize(("name", "value"), [("WORTH_A_PROCESS_SECONDS", 100), ("usable_cores", lambda: 1)])
def test_cheap_steps_and_a_lone_core_stay_on_threads(dear_steps, monkeypatch, name, value):
    monkeypatch.setattr(probe, name, value)
    assert plan("CartPole-v1", algo="auto").config.runtime == "threads"


def test_a_run_that_went_to_processes_resumes_there(dear_steps, train):
    run_dir = train("CartPole-v1", algo="auto", workers=1, max_steps=2048).run_dir
    assert tf_a3c.train(run_dir=run_dir, resume=True, algo="auto", max_steps=5000).summary["steps"] >= 5000
    assert {"--runtime=processes", "--envs_per_worker=16"} <= set((run_dir / "config.flags").read_text().split())


def test_one_that_asks_for_processes_keeps_a_process_to_itself(dear_steps, monkeypatch):
    monkeypatch.setattr(toys.Drift, "metadata", {"render_modes": [], "runtime": "processes"})
    config = plan("tests.toys:Drift", algo="auto").config
    assert (config.runtime, config.envs_per_worker) == ("processes", 1)
