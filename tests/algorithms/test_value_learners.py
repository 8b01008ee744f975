"""The Q-learners and DDPG on tiny environments whose true answers are known."""

import functools
import gc
import json
import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces

import tf_a3c
from tests import toys
from tests.helpers import (
    last_state,
    last_weights,
    load_keras,
    long,
    long_except,
    mean_return,
    plan,
    random_snapshot,
    rows,
)
from tf_a3c.core.parameter_server import ParameterServer
from tf_a3c.core.progress import Progress
from tf_a3c.core.worker import Worker
from tf_a3c.core.worker_factory import WorkerFactory
from tf_a3c.models.local_networks import LocalNetworks
from tf_a3c.runtimes.stop import Stop
from tf_a3c.saving import checkpoints, exports

ASYNC = {"target_steps": 500, "epsilon_steps": 5000, "max_steps": 40_000, "hidden_sizes": 32, "actor_lr": 5e-3}
REPLAY = {"workers": 1, "envs_per_worker": 4, "warmup_steps": 200, "hidden_sizes": 32, "actor_lr": 5e-3}
FLAGS = {
    **dict.fromkeys(("q1", "sarsa1", "qn"), ASYNC),
    "dqn": {**REPLAY, "t_max": 2, "target_steps": 100, "max_steps": 10_000},
    "ddpg": {**REPLAY, "critic_lr": 1e-2, "tau": 0.1, "max_steps": 6000},
}
Q_LEARNERS = ["q1", "sarsa1", "qn", "dqn"]


@pytest.fixture
def learn(train):
    return lambda env, algo, **flags: train(env, algo=algo, deterministic=True, **{**FLAGS[algo], **flags}).run_dir


class TwoStatesSteered(toys.TwoStates):
    action_space = spaces.Box(2, 6, (1,))


@pytest.mark.parametrize("algo", FLAGS)
def test_a_time_limit_bootstraps_from_the_true_last_observation(learn, algo):
    run_dir, states = (
        learn(TwoStatesSteered if algo == "ddpg" else toys.TwoStates, algo, gamma=0.9),
        np.float32([[1], [0]]),
    )
    values = load_keras(run_dir, "critic")([states, 3 + 0 * states]) if algo == "ddpg" else load_keras(run_dir)(states)
    assert np.abs(values - np.array([[10], [0]])).max() < 0.4
    assert (run_dir / "export" / "critic.h5").exists() == (algo == "ddpg")
    assert {row["length"] for row in rows(run_dir)} == {1}


class Awkward(toys.Match):
    """Rewards × 100 − 1000, observations near 1000, and actions −1, 0 and 1 of which one is always masked."""

    action_space = spaces.Discrete(3, start=-1)

    def __init__(self):
        super().__init__(length=3, offset=1000)

    def info(self):
        return {"action_mask": np.int8([1, 1, 0] if self.bit else [0, 1, 1])}

    def pay(self, action):
        assert action != (1 if self.bit else -1), "a masked action was sent"
        return 100.0 * (action == (-1 if self.bit else 0)) - 1000


@pytest.mark.long
@pytest.mark.parametrize("algo", Q_LEARNERS)
def test_scales_offsets_and_masks(train, algo):
    budget = 6000 if algo == "dqn" else 60_000
    result = train(Awkward, algo=algo, max_steps=budget, eval_episodes=5, eval_share=0.05, deterministic=True)
    assert mean_return(tf_a3c.load_policy(result.run_dir), Awkward()) == 3 * -900
    assert {row["length"] for row in rows(result.run_dir)} == {3}


class Tempting(toys.Toy):
    """Action 1 pays 10 at the first step, and is masked at the second, which looks the same but for a flag."""

    length = 2

    def see(self):
        return np.float32([self.time])

    def info(self):
        return {"action_mask": np.int8([1, self.time == 0])}

    def pay(self, action):
        return 10.0 * action


@pytest.mark.long
@pytest.mark.parametrize(("algo", "flags"), [("q1", {}), ("dqn", {"n_step": 1, "double_q": True})])
def test_no_masked_action_enters_a_target(learn, algo, flags):
    values = load_keras(learn(Tempting, algo, **flags))(np.float32([[0], [1]]))
    np.testing.assert_allclose(values[0], [0, 10], atol=0.3)
    assert values[1, 1] > 1  # Had it been allowed, it would have been chosen.


class Walk(toys.Toy):
    """Four cells. A move slips one time in five; the ends pay 0.3 and 1, and end the episode."""

    observation_space = spaces.Discrete(4)

    def begin(self):
        self.cell, self.length = int(self.np_random.integers(4)), 10**9

    def see(self):
        return min(max(self.cell, 0), 3)

    def pay(self, action):
        self.cell += (2 * action - 1) * (self.np_random.random() > 0.2)
        self.length = self.length if 0 <= self.cell <= 3 else 0
        return {-1: 0.3, 4: 1.0}.get(self.cell, 0.0)


def value_iteration(gamma):
    q = np.zeros((4, 2))
    for _ in range(100):
        arriving = np.array([0.3, *(gamma * q.max(axis=1)), 1.0])
        q = 0.8 * np.stack([arriving[:-2], arriving[2:]], axis=1) + 0.2 * arriving[1:-1, None]
    return q


@pytest.mark.long
@pytest.mark.parametrize(
    ("algo", "flags"),
    [
        ("q1", {"final_epsilon": 1}),
        ("q1", {"final_epsilon": 1, "double_q": True, "dueling": True}),
        ("dqn", {"n_step": 1, "huber_delta": 0, "final_epsilon": 1}),
        ("dqn", {"n_step": 1, "huber_delta": 0, "final_epsilon": 1, "dueling": True, "prioritized": True}),
    ],
)
def test_q_values_match_value_iteration(learn, algo, flags):
    found = load_keras(learn(Walk, algo, gamma=0.7, **flags))(np.arange(4))
    np.testing.assert_allclose(found, value_iteration(0.7), atol=0.04)


class Cliff(toys.Toy):
    """From the start, action 0 is a safe way home for 0.5. Action 1 leads to an edge: there 0 pays 1, 1 falls."""

    observation_space = spaces.Discrete(2)

    def begin(self):
        self.length = 2

    def see(self):
        return min(self.time, 1)

    def pay(self, action):
        if self.time == 0:
            self.length = 1 + action
            return 0.5 * (action == 0)
        return -4.0 if action else 1.0


@pytest.mark.long
@pytest.mark.parametrize(("algo", "by_the_edge"), [("q1", 1.0), ("sarsa1", 0.8 * 1 - 0.2 * 4)])
def test_sarsa_counts_its_own_slips_and_q_learning_does_not(learn, algo, by_the_edge):
    values = np.array(load_keras(learn(Cliff, algo, gamma=1, final_epsilon=0.4))(np.arange(2)))
    np.testing.assert_allclose(values, [[0.5, by_the_edge], [1, -4]], atol=0.2)


def test_noisy_nets_and_ranks_learn(learn):
    run_dir = learn(toys.Match, "dqn", noisy=True, prioritized=True, priority_kind="rank", gamma=0.5, max_steps=4000)
    assert mean_return(tf_a3c.load_policy(run_dir), toys.Match()) == 5


class FarReach(toys.Reach):
    """Distances count in units of each range: a critic cannot resolve a range 40 times smaller than another."""

    def __init__(self, infinite):
        super().__init__(infinite)
        self.ranges = 3 if infinite else self.HIGH - self.LOW

    def see(self):
        return np.float32([1000])

    def pay(self, action):
        return -100 * float(np.square((action - self.point) / self.ranges).sum()) - 1000


@pytest.mark.long
@pytest.mark.parametrize("infinite", [False, True])
def test_ddpg_reaches_a_point_within_uneven_bounds(learn, infinite):
    flags = {"hidden_sizes": "64,64", "actor_lr": 1e-3, "critic_lr": 3e-3, "max_steps": 10_000, "envs_per_worker": 4}
    env, run_dir = FarReach(infinite), learn(FarReach, "ddpg", env_kwargs={"infinite": infinite}, **flags)
    action = np.array(load_keras(run_dir)(np.float32([[1000]])))[0]
    assert env.action_space.contains(action) and (np.abs(action - env.point) < 0.1 * env.ranges).all()
    np.testing.assert_allclose(tf_a3c.load_policy(run_dir).act([1000]), action, atol=1e-4)


class SteeredPictures(toys.Pictures):
    action_space = spaces.Box(0, 1, (1,))

    def pay(self, action):
        return float(action[0])


@pytest.mark.long
def test_ddpg_learns_from_pictures(learn):
    flags = {"network": "small", "frame_size": 24, "gamma": 0.5, "max_steps": 1500, "actor_lr": 1e-3, "critic_lr": 1e-3}
    policy = tf_a3c.load_policy(learn(SteeredPictures, "ddpg", prioritized=True, action_noise="ou", **flags))
    assert mean_return(policy, policy.make_env(), 1) > 5.5


class Picky(toys.Drift):
    action_space = spaces.Discrete(3)

    def pay(self, action):
        return super().pay(np.float32([action - 1]))


@pytest.mark.parametrize("algo", long_except(FLAGS, "dqn"))
def test_a_resume_on_processes_with_delays_equals_a_straight_run_on_threads(learn, algo):
    extras = {
        "dqn": {"prioritized": True, "priority_kind": "rank"},
        "ddpg": {"action_noise": "ou", "action_noise_decay": 0},
    }
    flags = {"workers": 2, "envs_per_worker": 2, "t_max": 4, "anneal_lr": False, **extras.get(algo, {})}
    flags |= {"priority_beta": 1, "replay_size": 300} if algo == "dqn" else {}
    run = functools.partial(learn, toys.Drift if algo == "ddpg" else Picky, algo, **flags)
    straight, stopped = run(max_steps=1200), run(max_steps=600)
    tf_a3c.train(run_dir=stopped, resume=True, max_steps=1200, runtime="processes", env_kwargs={"naps": True})
    np.testing.assert_array_equal(last_weights(stopped), last_weights(straight))


@pytest.mark.parametrize("saved", [True, long(False)])
def test_free_running_workers_save_their_replay_unless_told_not_to(train, saved):
    run_dir = train(toys.Match, algo="dqn", max_steps=1500, save_replay=saved, checkpoint_seconds=0.01).run_dir
    tf_a3c.train(run_dir=run_dir, resume=True, max_steps=1600, checkpoint_seconds=100)
    written = [replay["written"].sum() for replay in last_state(run_dir)["replays"]]
    assert sum(written) > 1600 if saved else written == []


@pytest.mark.parametrize(
    ("env", "flags", "remedy"),
    [
        *((toys.Drift, {"algo": algo}, "--algo=a3c or --algo=ddpg") for algo in Q_LEARNERS),
        *((toys.Nested, {"algo": algo}, r"--algo=a3c\.") for algo in ("dqn", "ddpg")),
        (toys.Match, {"algo": "ddpg"}, "--algo=dqn"),
        (toys.Match, {"algo": "dqn", "vtrace": True}, "--algo=a3c"),
        (toys.Drift, {"algo": "ddpg", "lstm": True}, "a3c, ppo, sac and dqn"),
        (toys.Match, {"algo": "dqn", "lstm_window": 4}, "only for --lstm"),
        (toys.Match, {"algo": "sarsa1", "double_q": True}, "q1, qn and dqn"),
        (toys.Match, {"prioritized": True}, "dqn and ddpg"),
        (toys.Match, {"algo": "qn", "gae_lambda": 0.5}, "--algo=a3c"),
    ],
)
def test_what_does_not_fit_is_refused_by_naming_what_does(env, flags, remedy):
    with pytest.raises(tf_a3c.UsageError, match=remedy):
        plan(env, **flags)


@pytest.mark.parametrize("algo", FLAGS)
def test_the_actor_file_alone_gives_the_trainers_actions(algo, tmp_path):
    the_plan = plan(toys.Drift if algo == "ddpg" else Picky, algo=algo, dueling=algo in ("qn", "dqn"))
    networks, layout = the_plan.algorithm.networks(the_plan.config, the_plan.task), the_plan.task.actions
    snapshot, seen = random_snapshot(networks), np.linspace(-4, 4, 9, dtype=np.float32)[:, None]
    exports.write(tmp_path / "export", networks, snapshot, the_plan.settings, None)
    local = LocalNetworks(networks, snapshot.weights, snapshot.observation_scaling, snapshot.return_scaling)
    expected = np.array((local.mean_actions if layout.continuous_dims else local.action_values)(local.see(seen)))
    np.testing.assert_allclose(load_keras(tmp_path)(seen), expected, atol=1e-4)
    policy = tf_a3c.load_policy((tmp_path / "export" / "actor.h5").rename(tmp_path / "alone.h5"))
    np.testing.assert_allclose(
        [policy.act(x) for x in seen], expected if layout.continuous_dims else expected.argmax(1), atol=1e-4
    )


@pytest.mark.parametrize("algo", long_except(FLAGS, "q1"))
def test_memory_is_flat_after_warm_up(algo):
    flags = {"replay_size": 200, "warmup_steps": 0} if algo in ("dqn", "ddpg") else {"envs_per_worker": 1}
    the_plan = plan(
        TwoStatesSteered if algo == "ddpg" else toys.TwoStates, algo=algo, env_kwargs={"longest": 40}, **flags
    )
    server = ParameterServer(
        the_plan.algorithm,
        the_plan.algorithm.networks(the_plan.config, the_plan.task),
        Progress(the_plan.config, Stop()),
    )
    worker, held = (
        Worker(WorkerFactory(server.algorithm, server.networks, the_plan.make_env, lambda: False), server, 0, 0),
        [],
    )
    tracemalloc.start()
    for _ in range(2):
        for _ in range(250):
            worker.step()
            server.take_metrics()
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert server.progress.updates > 400 and held[1] - held[0] < 50_000


def test_after_a_resume_without_replay_learning_waits_for_it_to_refill(learn):
    run_dir = learn(toys.Clock, "dqn", max_steps=404, save_replay=False)
    before = last_state(run_dir)["store"]["ledger"]["updates"]
    assert tf_a3c.train(run_dir=run_dir, resume=True, max_steps=520).summary["updates"] == before > 0
    tf_a3c.train(run_dir=run_dir, resume=True, max_steps=560, save_replay=True)
    state = last_state(run_dir)
    rings = len(state["replays"][0]["written"])
    (saved,) = checkpoints.replays(run_dir / "checkpoints", state, 1, rings)[0].read()
    first, second = (np.flatnonzero(saved.numbers // rings == count) for count in (0, 1))
    # It resumed in mid-episode. Each ring still begins with what was seen then, which cannot be drawn.
    assert len(first) == rings and not saved.data["drawable"][first].any()
    assert (saved.data["frames"][second] == saved.data["frames"][first] + 1).all()


@pytest.mark.parametrize("rate", [long(0.1), 1.5])
def test_updates_follow_the_steps_since_the_warm_up(learn, rate):
    summary = json.loads((learn(toys.Match, "dqn", updates_per_step=rate, max_steps=600) / "summary.json").read_text())
    assert summary["updates"] == pytest.approx(rate * (summary["steps"] - 10 - 200), abs=3)  # 10 are the first look's.
