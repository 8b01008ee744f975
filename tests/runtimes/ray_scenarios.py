"""Run only by test_ray.py, inside its namespace."""

import os
import signal
import socket
import time
from pathlib import Path

import numpy as np
import pytest

import tf_a3c
from tests import toys
from tests.algorithms.test_own import assert_pushing_twice_learns
from tests.helpers import ENVIRONMENT, last_weights, python, rows
from tests.runtimes.test_supervision import SlowReset
from tests.saving.test_replay_files import saved_steps
from tf_a3c import sweep
from tf_a3c.config.settings import Config
from tf_a3c.runtimes import ray_cluster

pytestmark = pytest.mark.xla  # As in Ray's processes, whose weights must equal those of this one.
RAY = {"runtime": "ray", "envs_per_worker": 1, "t_max": 8}


@pytest.fixture(autouse=True, scope="module")
def no_route_out():
    with open("/proc/net/route") as routes:
        assert len(routes.readlines()) <= 1 and "eth0" not in dict(socket.if_nameindex()).values()


def test_train_starts_its_own_ray_counts_exactly_and_leaves_nothing(train, tmp_path):
    import ray

    handler = signal.getsignal(signal.SIGTERM)
    (logs := tmp_path / "logs").mkdir()
    summary = train("tests.toys:Counted", env_kwargs={"folder": str(logs)}, max_steps=300, **RAY).summary
    texts = [path.read_text() for path in logs.iterdir()]
    assert 300 <= sum(text.count(".") for text in texts) == summary["steps"] <= 300 + 2 * 8
    assert all(text.endswith("closed") for text in texts)
    assert not ray.is_initialized() and signal.getsignal(signal.SIGTERM) == handler


def test_no_process_of_a_ray_that_we_start_asks_for_cloud_metadata(tmp_path, monkeypatch):
    """Each Python process notes the hosts that it looks up, and refuses those before any request is made."""
    (tmp_path / "sitecustomize.py").write_text(f"""
import sys
def note(event, arguments):
    if event == "socket.getaddrinfo" and any(it in str(arguments[0]) for it in ("169.254.", "metadata")):
        print(arguments[0], file=open({str(tmp_path / "asked")!r}, "a"), flush=True)
        raise ConnectionRefusedError
sys.addaudithook(note)
""")
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", f"{tmp_path}:{ENVIRONMENT['PYTHONPATH']}")
    script = """
import time, ray
from ray._private.accelerators import TPUAcceleratorManager
from tf_a3c.config.settings import Config
from tf_a3c.runtimes import ray_cluster
TPUAcceleratorManager.get_current_node_num_accelerators = lambda: 4
with ray_cluster.connect(Config()):
    print(ray.get(ray.remote(lambda: 7).remote()))
    time.sleep(3)
"""
    result = python("-c", script)
    assert result.stdout == "7\n", result.stderr
    assert not (tmp_path / "asked").exists()


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster.connect(Config()):
        yield


def test_a_resumed_run_on_ray_equals_a_straight_one_on_threads(train, cluster):
    class InACell(toys.Drift):
        pass

    exact = {**RAY, "deterministic": True, "anneal_lr": False, "vtrace": True}
    straight = train(InACell, max_steps=400, **{**exact, "runtime": "threads"}).run_dir
    stopped = train(InACell, max_steps=170, **exact).run_dir
    tf_a3c.train(InACell, run_dir=stopped, resume=True, max_steps=400)
    np.testing.assert_array_equal(last_weights(stopped), last_weights(straight))


def test_callbacks_steer_as_on_threads(train, cluster):
    class Steer(tf_a3c.Callback):
        def on_start(self, run):
            run.call_envs("set_level", 1)

        def on_episode(self, run, episode):
            run.call_envs("set_level", episode.number % 4 + episode.info["depth"])
            run.set(entropy_beta=episode.number / 100)

    flags = {**RAY, "workers": 1, "deterministic": True, "max_steps": 100, "callbacks": [Steer()]}
    there, here = (train(toys.Levels, **{**flags, "runtime": runtime}).run_dir for runtime in ("ray", "threads"))
    assert rows(there)[0]["return"] == 3 and len({row["return"] for row in rows(there)}) > 2
    np.testing.assert_array_equal(last_weights(there), last_weights(here))


def test_others_go_on_while_one_resets(train, cluster, tmp_path):
    result = train(SlowReset, env_kwargs={"signal_file": str(tmp_path / "go")}, max_steps=1500, **RAY)
    assert {row["worker"] for row in rows(result.run_dir)[:300]} == {0}


@pytest.mark.parametrize(("fault", "timeout", "said"), [("exit", None, "was lost"), ("hang_with_gil", 2, "longer")])
def test_a_lost_or_hung_worker_is_replaced(train, cluster, tmp_path, fault, timeout, said):
    env_kwargs = {"fault": fault, "where": 0, "once": str(tmp_path / "once")}
    result = train(toys.Faulty, env_kwargs=env_kwargs, workers=1, env_timeout=timeout, max_episodes=10, **RAY)
    assert said in (result.run_dir / "log.txt").read_text() and result.summary["episodes"] == 10


class Breaking(toys.Drift):
    """Its process ends, or hangs, in its 201st step, unless the marker says that one already has."""

    def __init__(self, marker, hangs=False):
        super().__init__()
        self.marker, self.hangs, self.steps = Path(marker), hangs, 0

    def pay(self, action):
        self.steps += 1
        if self.steps == 201 and not self.marker.exists():
            self.marker.touch()
            time.sleep(3600) if self.hangs else os._exit(7)
        return super().pay(action)


SAC = {**RAY, "algo": "sac", "workers": 1, "hidden_sizes": 4, "warmup_steps": 100}


def test_a_replaced_worker_gets_its_replay_back(train, cluster, tmp_path):
    result = train(Breaking, env_kwargs={"marker": str(tmp_path / "lost")}, max_steps=320, deterministic=True, **SAC)
    assert result.summary["restarts"] == 1 and saved_steps(result.run_dir) >= 310


def test_the_replay_of_a_worker_that_hangs_is_saved(train, cluster, tmp_path):
    def interrupt_once_stuck(run_dir, finished):
        if (tmp_path / "stuck").exists():
            raise InterruptedError

    env_kwargs = {"marker": str(tmp_path / "stuck"), "hangs": True}
    with pytest.raises(InterruptedError):
        train(Breaking, env_kwargs=env_kwargs, run_dir=tmp_path / "run", on_progress=interrupt_once_stuck, **SAC)
    assert saved_steps(tmp_path / "run") == 200


def test_a_resumed_replay_on_ray_equals_a_straight_one_on_threads(train, cluster):
    exact = {**SAC, "algo": "dqn", "prioritized": True, "priority_beta": 1, "replay_size": 150}
    exact |= {"deterministic": True, "anneal_lr": False, "epsilon_steps": 100}
    straight = train(toys.Match, max_steps=400, **{**exact, "runtime": "threads"}).run_dir
    stopped = train(toys.Match, max_steps=200, checkpoint_seconds=0.2, **exact).run_dir
    tf_a3c.train(toys.Match, run_dir=stopped, resume=True, max_steps=400)
    np.testing.assert_array_equal(last_weights(stopped), last_weights(straight))


def test_a_nan_ends_the_run_in_one_line(train, cluster):
    with pytest.raises(tf_a3c.RunError, match=r"^worker 0, step \d+: the environment returned a reward of nan"):
        train(toys.Faulty, env_kwargs={"fault": "nan_reward", "where": 0}, workers=1, **RAY)


def test_one_instance_a_process(train, cluster):
    assert train(toys.Solitary, workers=1, eval_episodes=2, max_steps=50, **RAY).summary["best_eval_return"] == 1


@pytest.mark.parametrize("algo", ["q1", "sarsa1", "qn", "dqn", "ddpg", "ppo", "sac"])
def test_each_algorithm_gives_the_weights_that_it_gives_on_threads(train, cluster, algo):
    env, flags = (
        toys.Drift if algo in ("ddpg", "sac") else toys.Match,
        {**RAY, "algo": algo, "workers": 1, "deterministic": True},
    )
    flags |= {"warmup_steps": 50} if algo in ("dqn", "ddpg", "sac") else {}
    there, here = (train(env, max_steps=200, **{**flags, "runtime": runtime}) for runtime in ("ray", "threads"))
    assert there.summary["updates"] > 10
    np.testing.assert_array_equal(last_weights(there.run_dir), last_weights(here.run_dir))


def test_every_push_returns_new_weights(train, cluster):
    assert_pushing_twice_learns(train, runtime="ray")


def test_a_sweep_runs_its_jobs_on_ray(cluster, tmp_path):
    flags = ["--env=CartPole-v1", "--workers=2", "--max_steps=3000", "--eval_episodes=2", "--jobs_on=ray", "--jobs=2"]
    assert sweep.main([*flags, "--seeds=2", f"--run_dir={tmp_path}"]) == 0
    assert (tmp_path / "results.csv").read_text().splitlines()[1].startswith("all,2,0,")
    assert tf_a3c.load_policy(tmp_path / "0_all" / "seed_1").act([0, 0, 0, 0]) in (0, 1)
