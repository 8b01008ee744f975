"""A run as a whole: its folder, its counts, and what it leaves behind."""

import json
import logging
import os
import signal
import threading

import gymnasium as gym
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tf_a3c
from tests import toys
from tests.helpers import last_weights, load_keras, mean_return, rows

RUNTIMES = ["threads", "processes"]


def test_the_run_folder_holds_what_the_manual_says(pendulum_run):
    folder = pendulum_run.run_dir
    exported = ["actor.h5", "actor.weights.h5", "critic.h5", "critic.weights.h5", "policy.json"]
    assert sorted(os.listdir(folder / "best")) == sorted(os.listdir(folder / "export")) == exported
    assert sorted(os.listdir(folder / "plots")) == ["steps.png", "time.png"]
    assert list(rows(folder)[0]) == ["episode", "worker", "steps", "seconds", "length", "return"]
    assert list(rows(folder, "eval.csv")[0]) == [
        "steps",
        "seconds",
        "mean_return",
        "std_return",
        "best_return",
    ]
    assert "best/actor.h5" in (folder / "log.txt").read_text()
    summary = json.loads((folder / "summary.json").read_text())
    assert summary == pendulum_run.summary
    assert (summary["format_version"], summary["env"], summary["stopped_by"]) == (
        1,
        "Pendulum-v1",
        "max_steps",
    )
    assert summary["episodes"] == len(rows(folder)) > 0


def test_tensorboard_reads_the_events(pendulum_run):
    events = EventAccumulator(str(pendulum_run.run_dir / "tensorboard")).Reload()
    names = ("policy_loss", "value_loss", "entropy", "gradient_norm", "staleness", "steps_per_second")
    assert {"episodes/return", "eval/mean_return", *(f"train/{n}" for n in names)} <= set(events.Tags()["scalars"])
    assert events.Scalars("episodes/return")[0].value < -500


def test_the_best_policy_is_kept_though_returns_are_negative(pendulum_run):
    scores = {row["steps"]: row["mean_return"] for row in rows(pendulum_run.run_dir, "eval.csv")}
    description = json.loads((pendulum_run.run_dir / "best" / "policy.json").read_text())
    assert scores[description["steps"]] < 0
    assert description["eval_return"] == pytest.approx(pendulum_run.summary["best_eval_return"])
    assert -2000 < description["eval_return"] < 0


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_steps_are_counted_exactly_and_every_environment_is_closed(train, tmp_path, runtime):
    (logs := tmp_path / "logs").mkdir()
    flags = {"workers": 3, "envs_per_worker": 2, "t_max": 5, "runtime": runtime}
    summary = train(toys.Counted, env_kwargs={"folder": str(logs)}, max_steps=1000, **flags).summary
    texts = [path.read_text() for path in logs.iterdir()]
    assert sum(text.count(".") for text in texts) == summary["steps"]
    assert 1000 <= summary["steps"] <= 1000 + 3 * 2 * 5
    assert all(text.endswith("closed") for text in texts)
    assert {path.name.split("-")[0] for path in logs.iterdir()} == set("012345")


def test_max_episodes_is_exact_and_each_is_logged_whole(train, capsys):
    result = train(toys.Clock, workers=4, max_episodes=501, print_episodes=True)
    logged = rows(result.run_dir)
    assert [row["episode"] for row in logged] == list(range(1, 502)) and result.summary["episodes"] == 501
    assert {(row["length"], row["return"]) for row in logged} == {(3, 3)}
    assert capsys.readouterr().out.count("steps 3  return 3\n") == 501


class Lucky(toys.Toy):
    """An evaluator's environment pays only in its first episode."""

    episodes = 0

    def pay(self, action):
        self.episodes += 1
        return float(self.episodes == 1)


def test_one_lucky_evaluation_does_not_meet_the_target(train):
    result = train(Lucky, eval_episodes=3, target_return=0.9, max_steps=5000, deterministic=True)
    assert rows(result.run_dir, "eval.csv")[0]["mean_return"] == 1
    assert result.summary["stopped_by"] == "max_steps"


def test_a_real_one_does(train):
    result = train(toys.Match, eval_episodes=10, target_return=5, max_steps=1e6)
    assert (result.summary["stopped_by"], result.summary["best_eval_return"]) == ("target_return", 5)


def test_evaluation_keeps_to_its_share(train):
    flags = {"eval_episodes": 10, "eval_share": 0.1, "envs_per_worker": 2, "t_max": 8, "deterministic": True}
    result = train(toys.Match, max_steps=3500, eval_sample=False, **flags)
    gaps = np.diff([row["steps"] for row in rows(result.run_dir, "eval.csv")[:-1]])  # The last comes with the end.
    due, rollout = 10 * 5 // (0.7 * 0.1), 2 * 8  # The rest of the share is kept for close calls.
    assert len(gaps) >= 3 and due <= gaps.min() and gaps.max() < due + rollout
    assert "defaults" in (result.run_dir / "log.txt").read_text().splitlines()[1]


def test_config_flags_repeats_a_deterministic_run_despite_random_delays(train):
    first = train(toys.Drift, workers=3, deterministic=True, max_steps=1500)
    assert first.summary["mean_staleness"] > 1
    flagfile = first.run_dir / "config.flags"
    delayed = train(flagfile=flagfile, workers=None, seed=None, env_kwargs={"naps": True})
    elsewhere = train(flagfile=flagfile, workers=None, seed=None, runtime="processes")
    other_seed = train(flagfile=flagfile, workers=None, seed=1)
    for same in (delayed, elsewhere):
        np.testing.assert_array_equal(last_weights(same.run_dir), last_weights(first.run_dir))
    assert not np.array_equal(last_weights(other_seed.run_dir), last_weights(first.run_dir))
    returns = [row["return"] for row in rows(first.run_dir)]
    assert len(set(returns)) == len(returns)  # No two environments shared a seed.


def test_train_runs_on_any_thread_and_leaves_nothing_behind(train):
    def settings():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return handlers, set(threading.enumerate()), list(logging.root.handlers), len(os.listdir("/dev/fd"))

    before, results = settings(), []
    thread = threading.Thread(target=lambda: results.append(train(toys.Match, max_steps=500, eval_episodes=2)))
    thread.start()
    thread.join()
    assert results[0].summary["steps"] >= 500 and settings() == before


@pytest.mark.long
def test_a_collapse_is_named_once(train):
    result = train("CartPole-v1", max_steps=30_000, actor_lr=1, critic_lr=1, deterministic=True)
    assert (result.run_dir / "log.txt").read_text().count("warning: entropy collapse") == 1


@pytest.mark.long
def test_a_healthy_run_gives_no_warning_and_its_best_outlasts_a_collapse(train):
    run_dir = train("CartPole-v1", max_steps=100_000, eval_episodes=10, deterministic=True).run_dir
    assert "warning" not in (run_dir / "log.txt").read_text()
    summary = tf_a3c.train(run_dir=run_dir, resume=True, max_steps=105_000, actor_lr=1, anneal_lr=False).summary
    means = [row["mean_return"] for row in rows(run_dir, "eval.csv")]
    assert summary["best_eval_return"] == pytest.approx(max(means)) and means[-1] < 50
    policies = (tf_a3c.load_policy(run_dir, latest=latest) for latest in (False, True))
    best, last = (mean_return(policy, gym.make("CartPole-v1"), episodes=10) for policy in policies)
    assert best > 200 and last < 50


def test_init_from_starts_with_the_old_weights_and_normalisers(train, pendulum_run):
    tiny = {"actor_lr": 1e-12, "critic_lr": 1e-12, "max_steps": 100, "workers": 1}
    result = train("Pendulum-v1", init_from=pendulum_run.run_dir / "export" / "actor.h5", **tiny)
    # The critic's last layer, 65 weights, is rescaled with the returns' moments; its values stay.
    np.testing.assert_allclose(last_weights(result.run_dir)[:-65], last_weights(pendulum_run.run_dir)[:-65], atol=1e-8)
    values = [load_keras(run.run_dir, "critic")(np.float32([[0.6, 0.8, 3]])) for run in (pendulum_run, result)]
    np.testing.assert_allclose(*values, rtol=0.05)
    old, new = (tf_a3c.load_policy(run.run_dir, latest=True) for run in (pendulum_run, result))
    assert new.act([0.6, 0.8, 3]) == pytest.approx(old.act([0.6, 0.8, 3]), abs=0.05)
    with pytest.raises(tf_a3c.UsageError, match="--hidden_sizes"):
        train("Pendulum-v1", init_from=pendulum_run.run_dir, hidden_sizes=32)


def test_on_progress_sees_the_run_and_can_stop_it(train, tmp_path):
    calls = []
    result = train("CartPole-v1", max_steps=500, on_progress=lambda *arguments: calls.append(arguments))
    assert calls[-1] == (result.run_dir, True) and not any(finished for _, finished in calls[:-1])
    with pytest.raises(ZeroDivisionError):
        train("CartPole-v1", max_seconds=600, run_dir=tmp_path / "stopped", on_progress=lambda *_: 1 / 0)
    assert (tmp_path / "stopped" / "export" / "actor.h5").exists()
