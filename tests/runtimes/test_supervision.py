"""Environments that break, hang or dawdle."""

import json
import subprocess
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest

import tf_a3c
from tests import toys
from tests.helpers import last_weights, long, python, rows, start_main, wait_until
from tf_a3c.runtimes.turns import Turns

ONE_EACH = {"envs_per_worker": 1, "t_max": 8}


@pytest.mark.parametrize(
    ("runtime", "fault", "cause"),
    [
        ("threads", "raise", "raised OSError: the simulator fell over"),
        long("threads", "nan_reward", "returned a reward of nan"),
        long("threads", "nan_observation", r"returned an observation of nan \(feature 0\)"),
        long("processes", "raise", "raised OSError: the simulator fell over"),
        long("processes", "exit", "ended its process with status 7"),
        long("processes", "hang_with_gil", "took longer than --env_timeout=2"),
        long("processes", "nan_reward", "returned a reward of nan"),
    ],
)
def test_a_fault_names_worker_step_and_cause_and_the_run_is_saved(train, tmp_path, runtime, fault, cause):
    flags = {"runtime": runtime, "max_restarts": 0, "env_timeout": 2 if "hang" in fault else None, **ONE_EACH}
    children = psutil.Process().children()
    with pytest.raises(tf_a3c.RunError, match=rf"worker 1, step [\d,]+: the environment {cause}.*last good checkpoint"):
        train(toys.Faulty, env_kwargs={"fault": fault}, run_dir=tmp_path, **flags)
    assert np.isfinite(last_weights(tmp_path)).all() and tf_a3c.load_policy(tmp_path).act([0]) in (0, 1)
    assert json.loads((tmp_path / "summary.json").read_text())["stopped_by"] == "error"
    assert fault != "raise" or "toys.py" in (tmp_path / "log.txt").read_text()
    assert psutil.Process().children() == children


@pytest.mark.parametrize(("runtime", "fault"), [("threads", "raise"), ("threads", "hang"), long("processes", "exit")])
def test_a_broken_environment_is_rebuilt(train, tmp_path, runtime, fault):
    env_kwargs = {"fault": fault, "where": 0, "once": str(tmp_path / "once")}
    flags = {"runtime": runtime, "workers": 1, "max_restarts": 1, "env_timeout": 2, **ONE_EACH}
    result = train(toys.Faulty, env_kwargs=env_kwargs, max_episodes=10, **flags)
    assert (result.run_dir / "log.txt").read_text().count("Rebuilding it (1 of 1)") == 1
    assert [row["length"] for row in rows(result.run_dir)] == [10] * 10


@pytest.mark.long
def test_a_hung_thread_cannot_block_exit(tmp_path):
    flags = [
        "--env=tests.toys:Faulty",
        '--env_kwargs={"fault": "hang"}',
        "--workers=2",
        "--envs_per_worker=1",
    ]
    result = python("-m", "tf_a3c.main", *flags, "--max_steps=3000", f"--run_dir={tmp_path}")
    assert result.returncode == 0 and "stopped waiting for worker 1" in result.stdout


class SlowReset(toys.Clock):
    """Environment 1 stays in its first reset until the others have done their work."""

    def __init__(self, signal_file, env_index):
        self.signal_file, self.index, self.steps = signal_file, env_index, 0

    def begin(self):
        self.steps += 3
        if self.index == 1:
            wait_until(Path(self.signal_file).exists)
        elif self.steps > 1000:
            Path(self.signal_file).touch()


@pytest.mark.parametrize("runtime", ["threads", long("processes")])
def test_others_go_on_while_one_resets(train, tmp_path, runtime):
    env_kwargs = {"signal_file": str(tmp_path / "go")}
    result = train(SlowReset, env_kwargs=env_kwargs, runtime=runtime, max_steps=2000, **ONE_EACH)
    assert {row["worker"] for row in rows(result.run_dir)[:300]} == {0}


def test_a_stuck_turn_delays_only_the_next():
    turns, waits = Turns(learners=1), []
    with turns.turn():
        for _ in range(3):
            waits.append(turns._recent[-1].not_over.locked())
            with turns.turn():
                pass
    assert waits == [True, False, False]


def test_turns_do_not_overlap(monkeypatch):
    monkeypatch.setattr("tf_a3c.runtimes.turns.LEASE_SECONDS", 60)
    turns, events = Turns(learners=1), []

    def work():
        for _ in range(20):
            with turns.turn():
                events.append("in")
                time.sleep(0.0005)
                events.append("out")
            turns.learned()

    threads = [threading.Thread(target=work) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert events == ["in", "out"] * 80


@pytest.mark.long
def test_one_instance_a_process_and_each_knows_its_index(train):
    result = train(toys.Solitary, runtime="processes", workers=3, eval_episodes=2, deterministic=True, max_steps=600)
    assert {(row["worker"], row["return"]) for row in rows(result.run_dir)} == {(0, 0), (1, 1), (2, 2)}
    assert result.summary["best_eval_return"] == 3


@pytest.mark.long
def test_an_id_registered_only_in_this_process_reaches_the_children(train):
    class InACell(toys.Clock):
        length = 4

    gym.register("InACell-v0", InACell)
    result = train("InACell-v0", runtime="processes", max_episodes=20)
    assert {row["length"] for row in rows(result.run_dir)} == {4}


@pytest.mark.long
def test_a_script_that_used_tensorflow_trains_twice_on_each_runtime(tmp_path):
    (tmp_path / "script.py").write_text("""
import tensorflow as tf, tf_a3c, tests.toys
from absl import flags
flags.DEFINE_integer("seed", 0, "the user's own")
print("started", float(tf.reduce_sum(tf.ones((9, 9)) @ tf.ones((9, 9)))))
class Mine(tests.toys.Match):
    pass
envs = [Mine, lambda: Mine(3), "tests.toys:Match-v0", Mine]
for runtime, env in zip(["threads", "processes", "processes", "threads"], envs):
    print(tf_a3c.train(env, runtime=runtime, workers=2, max_steps=300, quiet=True).summary["stopped_by"])
""")
    result = python("script.py", cwd=tmp_path)
    assert result.stdout.split() == ["started", "729.0", *["max_steps"] * 4], result.stderr


@pytest.mark.long
def test_no_child_outlives_a_killed_parent(tmp_path):
    env_kwargs = json.dumps({"fault": "hang_with_gil", "once": str(tmp_path / "hanging")})
    flags = ["--env=tests.toys:Faulty", f"--env_kwargs={env_kwargs}", "--runtime=processes", "--workers=2"]
    process = start_main(*flags, f"--run_dir={tmp_path}/run", stdout=subprocess.DEVNULL)
    try:
        wait_until((tmp_path / "hanging").exists)
        children = psutil.Process(process.pid).children(recursive=True)
    finally:
        process.kill()
        process.wait()
    _, alive = psutil.wait_procs(children, timeout=10)
    alive = [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]
    [child.kill() for child in alive]
    assert len(children) >= 2 and not alive


def test_turns_bound_staleness_however_slow_the_learning(monkeypatch):
    monkeypatch.setattr("tf_a3c.runtimes.turns.LEASE_SECONDS", 60)
    turns, updates, staleness = Turns(learners=1), [], []

    def work():
        for _ in range(10):
            with turns.turn():
                version = len(updates)
            time.sleep(0.005)
            staleness.append(len(updates) - version)
            updates.append(None)
            turns.learned()

    threads = [threading.Thread(target=work) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(updates) == 60 and max(staleness) <= 2


def test_a_renewed_turn_outlasts_its_lease(monkeypatch):
    monkeypatch.setattr("tf_a3c.runtimes.turns.LEASE_SECONDS", 0.5)
    turns, events = Turns(learners=1), []

    def wait():
        with turns.turn():
            events.append("next")

    with turns.turn() as renew:
        (waiter := threading.Thread(target=wait)).start()
        for _ in range(120):
            time.sleep(0.01)
            renew()
        events.append("done")
    waiter.join()
    assert events == ["done", "next"]


def test_timed_environments_are_closed_too(train, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    train(toys.Counted, env_kwargs={"folder": str(logs)}, env_timeout=60, max_steps=100)
    assert {path.read_text().strip(".") for path in logs.iterdir()} == {"closed"}
