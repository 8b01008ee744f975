import csv
import json
import threading
import time

import gymnasium as gym
import numpy as np
import pytest

import tf_a3c
from tests import toys
from tests.helpers import last_state, last_weights, long, long_except, rows, wait_until
from tf_a3c import RunError, UsageError
from tf_a3c.monitoring import plots

SMALL = {"envs_per_worker": 2, "t_max": 4, "step_cost": "fast"}


class Events(tf_a3c.Callback):
    def __init__(self):
        self.episodes, self.evaluations, self.order, self.threads = [], [], [], set()

    def on_start(self, run):
        self.order.append("start")

    def on_episode(self, run, episode):
        self.episodes.append(episode)
        self.threads.add(threading.current_thread())

    def on_evaluation(self, run, evaluation):
        self.evaluations.append(evaluation)
        self.threads.add(threading.current_thread())

    def on_end(self, run):
        self.order.append(("end", (run.run_dir / "export" / "actor.h5").exists()))
        self.threads.add(threading.current_thread())


class At(tf_a3c.Callback):
    """Does something at one episode."""

    def __init__(self, number, act):
        self.number, self.act = number, act

    def on_episode(self, run, episode):
        if episode.number == self.number:
            self.act(run)


@pytest.mark.parametrize(
    "flags",
    [
        {},
        long({"runtime": "processes"}),
        long({"algo": "ppo", "epochs": 1}),
        long({"algo": "dqn", "deterministic": True}),
    ],
    ids=str,
)
def test_every_row_of_the_tables_is_an_event_with_its_last_info(train, flags):
    events = Events()
    result = train(toys.Levels, callbacks=[events], max_steps=900, eval_episodes=2, info_keys="depth", **SMALL, **flags)
    episodes, evaluations = rows(result.run_dir), rows(result.run_dir, "eval.csv")
    assert len(episodes) == result.summary["episodes"] > 250 and events.order == ["start", ("end", True)]
    seen = [(it.number, it.worker, it.steps, it.length, it.total_reward, it.info["depth"]) for it in events.episodes]
    assert seen == [tuple(row[name] for name in row if name != "seconds") for row in episodes]
    assert {row["depth"] for row in episodes} == {3} and len(events.threads) == 1
    assert ("handle" in events.episodes[0].info) == ("runtime" not in flags)
    seen = [(it.steps, it.mean_return, it.success_rate, it.info_means) for it in events.evaluations]
    assert seen == [(row["steps"], 0, 0, {"depth": row["mean_depth"]}) for row in evaluations] != []


def test_the_success_rate_needs_no_flag_and_leaves_the_tables_alone(train, capsys):
    result = train(toys.Levels, eval_env_kwargs={"level": 2}, max_steps=300, eval_episodes=2, **SMALL)
    assert result.summary["success_rate"] == 1 and result.summary["best_eval_return"] == 6
    assert {row["return"] for row in rows(result.run_dir)} == {0}
    assert list(rows(result.run_dir)[0]) == ["episode", "worker", "steps", "seconds", "length", "return"]
    assert set(plots.Curves.read(result.run_dir).figures["eval/success_rate"]["value"]) == {1}
    assert tf_a3c.evaluate(result.run_dir, episodes=2)["success_rate"] == 0
    assert tf_a3c.evaluate(result.run_dir, episodes=2, env_kwargs={"level": 1})["success_rate"] == 1


@pytest.mark.parametrize(
    "mode", long_except(gym.vector.AutoresetMode, gym.vector.AutoresetMode.NEXT_STEP), ids=lambda mode: mode.name
)
def test_a_vectors_rows_have_infos_and_take_calls(train, mode):
    events = Events()
    train(
        lambda: gym.vector.SyncVectorEnv([toys.Levels] * 2, autoreset_mode=mode),
        callbacks=[events, At(5, lambda run: run.call_envs("set_level", level=2))],
        max_steps=200, deterministic=True, t_max=4,
    )  # fmt: skip
    assert {it.info["depth"] for it in events.episodes} == {3}
    assert [it.info["is_success"] for it in events.episodes] == [it.total_reward == 6 for it in events.episodes]
    assert (events.episodes[0].total_reward, events.episodes[-1].total_reward) == (0, 6)


def test_evaluation_needs_the_same_spaces(train):
    with pytest.raises(UsageError, match="evaluation's observations are .* Mend --eval_env"):
        train("CartPole-v1", eval_env="Acrobot-v1", eval_episodes=1)
    with pytest.raises(UsageError, match="--eval_env=Cartpole-v1 .* Use --eval_env=CartPole-v1"):
        train("CartPole-v1", eval_env="Cartpole-v1", eval_episodes=1)


def test_info_keys_may_change_at_a_resume_and_a_missing_one_is_named(train):
    run_dir = train(toys.Levels, max_steps=100, info_keys="depth", **SMALL).run_dir
    before = len(rows(run_dir))
    train(run_dir=run_dir, resume=True, max_steps=200, info_keys="is_success,dpeth")
    with open(run_dir / "episodes.csv") as file:
        cells = [(row["is_success"], row["dpeth"], row["depth"]) for row in csv.DictReader(file)]
    assert set(cells[:before]) == {("", "", "3")} and set(cells[before:]) == {("0", "", "")}
    assert (run_dir / "log.txt").read_text().count("no number 'dpeth'") == 1
    for keys in ("return", "=1+1", "a,A"):
        with pytest.raises(UsageError, match="--info_keys"):
            train(toys.Levels, info_keys=keys)


@pytest.mark.long
@pytest.mark.parametrize("runtime", ["threads", "processes"])
def test_calls_and_state_reach_the_environments_of_a_resumed_run(train, runtime):
    def promote(run):
        run.state["level"] = np.array([2])
        run.state["lock"] = threading.Lock()
        run.call_envs("set_level", 2)

    class UntilPromoted(tf_a3c.Callback):
        def __init__(self):
            self.workers = set()

        def on_episode(self, run, episode):
            self.workers |= {episode.worker} if episode.total_reward == 6 else set()
            self.state = run.state
            if len(self.workers) == 2:
                run.stop()

    first = train(toys.Levels, callbacks=[At(5, promote), UntilPromoted()], runtime=runtime, **SMALL)
    assert first.summary["stopped_by"] == "callback" and rows(first.run_dir)[0]["return"] == 0
    assert "run.state['lock'] holds more than" in (first.run_dir / "log.txt").read_text()
    train(run_dir=first.run_dir, resume=True, callbacks=(again := UntilPromoted()))
    assert {row["return"] for row in rows(first.run_dir)[first.summary["episodes"] :]} == {6}
    assert again.state.keys() == {"level"} and again.state["level"].tolist() == [2]


def test_a_steered_deterministic_run_resumes_exactly(train):
    class Steer(tf_a3c.Callback):
        def on_start(self, run):
            if not run.state:
                run.call_envs("set_level", 1)

        def on_episode(self, run, episode):
            run.state["seen"] = run.state.get("seen", 0) + 1
            if run.state["seen"] % 3 == 0:
                run.call_envs("set_level", run.state["seen"] % 5)
                run.set(entropy_beta=run.state["seen"] / 100)
                run.record("=seen, so far", run.state["seen"])

    flags = {"callbacks": [Steer()], "deterministic": True, "anneal_lr": False, **SMALL}
    whole = train(toys.Levels, max_steps=400, **flags).run_dir
    parted = train(toys.Levels, max_steps=210, **flags).run_dir
    with open(parted / "metrics.csv", "a") as file:
        file.write("999,999,after the checkpoint,1\n")
    train(run_dir=parted, resume=True, max_steps=400, callbacks=[Steer()])
    np.testing.assert_array_equal(last_weights(whole), last_weights(parted))
    assert [row["return"] for row in rows(whole)] == [row["return"] for row in rows(parted)]
    assert rows(whole)[0]["return"] == 3 and "not exact" not in (parted / "log.txt").read_text()
    with open(parted / "metrics.csv") as file:
        recorded = [(row["name"], float(row["value"])) for row in csv.DictReader(file)]
    assert recorded == [("'=seen, so far", n) for n in range(3, len(rows(whole)) + 1, 3)]


@pytest.mark.long
@pytest.mark.parametrize(
    ("algo", "changes"),
    [("a3c", {"entropy_beta": 0.5, "actor_lr": 0.01}), ("ppo", {"clip_range": 0.001, "critic_lr": 0.01})],
)
def test_setting_a_flag_is_as_giving_it_until_it_is_given_anew(train, algo, changes):
    class Set(tf_a3c.Callback):
        def on_start(self, run):
            run.set(**changes)

    flags = {"algo": algo, "deterministic": True, "max_steps": 100, "max_kl": 0, **SMALL}
    given, plain = (train(toys.Match, **flags, **more).run_dir for more in (changes, {}))
    steered = train(toys.Match, callbacks=[Set()], **flags).run_dir
    np.testing.assert_array_equal(last_weights(given), last_weights(steered))
    assert not np.array_equal(last_weights(given), last_weights(plain))
    kept, dropped = changes
    train(run_dir=steered, resume=True, max_steps=120, **{dropped: 0.002})
    assert list(last_state(steered)["store"]["steering"]["flags"]) == [kept]


def test_its_own_exception_reaches_the_caller_once_the_run_is_saved(train, tmp_path):
    class Mine(Exception):
        pass

    def fail(run):
        raise Mine

    with pytest.raises(Mine):
        train(toys.Levels, run_dir=tmp_path / "run", callbacks=[At(20, fail), events := Events()], **SMALL)
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["stopped_by"] == "error" and events.order[-1] == ("end", True)
    assert last_state(tmp_path / "run")["store"]["ledger"]["episodes"] == len(rows(tmp_path / "run")) >= 20


@pytest.mark.parametrize(
    ("act", "error", "words"),
    [
        (lambda run: run.set(hidden_sizes=3), UsageError, "cannot change hidden_sizes .* actor_lr"),
        long(lambda run: run.set(actor_lr=-1), UsageError, "--actor_lr=-1: must be above 0"),
        long(lambda run: run.record("depth", "deep"), UsageError, "needs one number"),
        long(lambda run: run.call_envs("set_levle", 1), RunError, "no method 'set_levle'"),
    ],
)
def test_misuse_is_named(train, act, error, words):
    with pytest.raises(error, match=words):
        train(toys.Levels, callbacks=[At(1, act)], max_restarts=3, **SMALL)


def test_what_is_no_callback_is_refused_at_once(train):
    class Misspelt(tf_a3c.Callback):
        def on_episode_end(self, run, episode):
            pass

    for callbacks, words in ((Events, "instance"), (print, "Subclass"), (Misspelt(), "never be called")):
        with pytest.raises(UsageError, match=words):
            train(toys.Levels, callbacks=[callbacks])


def test_training_waits_for_a_slow_callback(train):
    counts, events = [], Events()

    def dawdle(run):
        # However slow the machine, the count comes to rest only if the workers are held.
        while len(counts) < 30 and not (len(counts) > 4 and len(set(counts[-4:])) == 1):
            counts.append(run.steps)
            time.sleep(0.2)
        run.stop()

    result = train(toys.Levels, callbacks=[At(1, dawdle), events], max_steps=10**9, **SMALL)
    assert len(counts) < 30 and len(events.episodes) == result.summary["episodes"]


@pytest.mark.parametrize(
    ("event", "flags"),
    [
        long("on_start", {}),
        ("on_episode", {}),
        long("on_episode", {"deterministic": True}),
        long("on_evaluation", {"eval_episodes": 1}),
        long("on_end", {"max_steps": 100}),
    ],
    ids=str,
)
def test_a_callback_that_never_returns_is_named_and_the_run_is_saved(train, tmp_path, monkeypatch, event, flags):
    monkeypatch.setattr("tf_a3c.training.run._GRACE_SECONDS", 0.3)
    over, log = threading.Event(), tmp_path / "log.txt"
    stuck = type("Upload", (), {event: lambda *arguments: over.wait()})()

    def interrupt_once_saved(run_dir, finished):
        saved = event == "on_start" or (tmp_path / "summary.json").exists()
        if saved and f"the callback Upload.{event} has not returned" in log.read_text():
            raise KeyboardInterrupt

    flags = {"max_steps": 10**9, "checkpoint_seconds": 0.5, "on_progress": interrupt_once_saved, **SMALL, **flags}
    try:
        with pytest.raises(KeyboardInterrupt):
            train(toys.Levels, run_dir=tmp_path, callbacks=[stuck], **flags)
    finally:
        over.set()
    assert f"stopped waiting for the callback Upload.{event}," in log.read_text()
    assert last_state(tmp_path)["store"]["ledger"]["episodes"] == len(rows(tmp_path)) >= (event != "on_start")
    wait_until(lambda: "callbacks" not in [thread.name for thread in threading.enumerate()])


def test_what_a_slow_callback_does_after_the_last_save_is_saved_too(train, tmp_path, monkeypatch):
    monkeypatch.setattr("tf_a3c.training.run._GRACE_SECONDS", 0.3)

    def outlast(run):
        run.stop()
        wait_until((tmp_path / "summary.json").exists)
        run.state["done"] = True

    train(toys.Levels, run_dir=tmp_path, callbacks=[At(1, outlast), events := Events()], **SMALL)
    assert last_state(tmp_path)["callbacks"] == {"done": True} and len(events.episodes) == len(rows(tmp_path))


def test_the_policy_of_a_run_is_its_weights_at_that_moment(train):
    kept = []

    def keep(run):
        kept.append(run.policy())
        run.stop()

    result = train(lambda: toys.Match(), callbacks=[At(200, keep)], deterministic=True, **SMALL)
    last = tf_a3c.load_policy(result.run_dir, latest=True)
    np.testing.assert_array_equal(kept[0].probabilities([1]), last.probabilities([1]))
    assert kept[0].value([1]) == last.value([1]) and tf_a3c.evaluate(kept[0], episodes=3)["mean_return"] == 5


def test_python_objects_reach_the_environment_and_are_asked_for_again(train):
    arguments = {"prize": np.array(7.0)}
    run_dir = train(toys.Bandit, env_kwargs=arguments, max_steps=50, **SMALL).run_dir
    assert {row["return"] for row in rows(run_dir)} == {0, 7}
    assert "Python objects (prize), which are not saved" in (run_dir / "log.txt").read_text()
    for use in (lambda: train(run_dir=run_dir, resume=True), lambda: tf_a3c.evaluate(run_dir)):
        with pytest.raises(UsageError, match=r"held Python objects \(prize\). Pass env_kwargs again"):
            use()
    assert train(run_dir=run_dir, resume=True, env_kwargs=arguments, max_steps=90).summary["steps"] >= 90
    assert tf_a3c.evaluate(run_dir, env_kwargs=arguments)["mean_return"] == 7
