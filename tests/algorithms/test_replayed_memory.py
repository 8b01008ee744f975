"""`sac` and `dqn` with an LSTM, in episodes that are much longer than the replayed window."""

import functools
import shutil

import numpy as np
import pytest
from gymnasium import spaces

import tf_a3c
from tests import toys
from tests.algorithms.test_short_episodes import Cut
from tests.helpers import ROOT, collector_for, last_weights, load_keras, long_except, mean_return, plan, random_snapshot
from tf_a3c import export, play
from tf_a3c.experience.replay import ReplayBuffer
from tf_a3c.models.acting import ActorFactory
from tf_a3c.models.backend import tf
from tf_a3c.models.local_networks import LocalNetworks


class Echo(toys.Toy):
    """Shows a new sign at each step, and pays for that of two steps before: 30 in all, or 15 by guessing."""

    action_space, length, terminates = spaces.Discrete(3), 32, False

    def begin(self):
        self.signs = [0, 0]

    def see(self):
        self.signs.append(self.np_random.choice([-1, 1]))
        return np.float32(self.signs[-1:])

    def info(self):
        return {"action_mask": np.int8([1, 0, 1])}

    def pay(self, action):
        assert action != 1, "a masked action was sent"
        return float(action - 1 == self.signs[-3])


class SteeredEcho(Echo):
    action_space, info = spaces.Box(-1, 1, (1,)), toys.Toy.info

    def pay(self, action):
        return float(action[0] * self.signs[-3] > 0)


ENVS = {"dqn": Echo, "sac": SteeredEcho}
MEMORY = {"lstm": True, "lstm_size": 16, "lstm_window": 4}
SMALL = {"workers": 1, "hidden_sizes": 32, "batch_size": 32, "warmup_steps": 100, "actor_lr": 5e-3, "gamma": 0.5}
FLAGS = {
    "dqn": {"prioritized": True, "double_q": True, "dueling": True, "target_steps": 100, "epsilon_steps": 1000},
    "sac": {"updates_per_step": 0.5, "critic_lr": 5e-3, "tau": 0.1},
}


@pytest.fixture
def learn(train):
    def run(algo, env=None, **flags):
        return train(env or ENVS[algo], algo=algo, deterministic=True, **SMALL | FLAGS[algo] | flags).run_dir

    return run


@pytest.mark.parametrize("algo", long_except(ENVS, "dqn"))
def test_with_an_lstm_it_recalls_and_so_do_its_exports(learn, algo):
    run_dir = learn(algo, max_steps=3000, **MEMORY)
    policy, actor = tf_a3c.load_policy(run_dir), load_keras(run_dir)
    assert mean_return(policy, ENVS[algo](), 20) > 29
    policy.reset()
    state, mask = [np.zeros((1, 16), np.float32)] * 2, np.int8([1, 0, 1]) if algo == "dqn" else None
    for seen in np.float32([[1], [-1], [-1], [1], [1]]):
        value, action = policy.value(seen, mask), policy.act(seen, mask)
        outputs, *following = map(np.array, actor([seen[None], *state]))
        if algo == "sac":
            np.testing.assert_allclose(outputs[0], action, atol=1e-4)
            outputs = load_keras(run_dir, "critic")([seen[None], *state, action[None]])[0]
        assert value == pytest.approx(float(outputs[0, action if algo == "dqn" else 0]), abs=1e-3)
        state = following
    assert play.main([f"--run_dir={run_dir}", f"--env={__name__}:{ENVS[algo].__name__}", "--json"]) == 0


@pytest.mark.long
@pytest.mark.parametrize("algo", ENVS)
def test_without_one_it_can_only_guess(learn, algo):
    assert mean_return(tf_a3c.load_policy(learn(algo, max_steps=3000)), ENVS[algo](), 20) < 18


@pytest.mark.parametrize("algo", ENVS)
def test_a_replayed_window_gives_the_outputs_that_acted(algo):
    planned = plan(ENVS[algo], algo=algo, t_max=50, n_step=2, **MEMORY)
    networks, rng = planned.algorithm.networks(planned.config, planned.task), np.random.default_rng(0)
    snapshot, buffer = random_snapshot(networks, scale=0.5), ReplayBuffer(planned.config, planned.task, rng)
    rollout, _ = collector_for(planned, ActorFactory(networks).actor(rng)).collect(snapshot)
    buffer.add(rollout)
    rows, batch = buffer.sample(size=200)
    times = rows - 1 - (rows > 32)  # Each reset takes a row.
    local = LocalNetworks(networks, tf.constant(snapshot.weights), tf.constant(snapshot.observation_scaling))
    here, ahead = (local.actor(local.recall(batch, following)).numpy() for following in (False, True))
    np.testing.assert_allclose(here, rollout.outputs[times, 0], atol=1e-4)
    inside = (times < 48) & ~np.isin(times, [30, 31])
    np.testing.assert_allclose(ahead[inside], rollout.outputs[times[inside] + 2, 0], atol=1e-4)


@pytest.mark.long
def test_values_converge_where_every_episode_is_cut(learn):
    policy = tf_a3c.load_policy(learn("dqn", Cut, gamma=0.8, target_steps=50, max_steps=3000, **MEMORY))
    assert [policy.value([state]) for state in (0, 1)] == pytest.approx([0, 5], abs=0.25)  # 1 / (1 − γ)


@pytest.mark.long
@pytest.mark.parametrize(("algo", "flags"), [("dqn", {"priority_beta": 1}), ("sac", {})])
def test_a_resume_in_mid_episode_equals_a_straight_run(learn, algo, flags):
    run = functools.partial(learn, algo, replay_size=150, anneal_lr=False, eval_episodes=1, **MEMORY, **flags)
    straight, stopped = run(max_steps=400), run(max_steps=250)
    tf_a3c.train(ENVS[algo], run_dir=stopped, resume=True, max_steps=400)
    np.testing.assert_array_equal(last_weights(stopped), last_weights(straight))


@pytest.mark.long
@pytest.mark.parametrize("algo", ENVS)
def test_other_formats_agree_with_the_policy(learn, algo, tmp_path):
    """`export` compares what it has written with the policy, over an episode."""
    run_dir = learn(algo, max_steps=50, **MEMORY)
    for name, *flags in (["a.keras"], ["a.tflite"], ["old.h5", "--format=keras2"]):
        assert export.main([f"--run_dir={run_dir}", f"--out={tmp_path / name}", *flags]) == 0


def test_a_stored_run_cannot_gain_an_lstm(tmp_path):
    run_dir = shutil.copytree(ROOT / "tests" / "fixtures" / "run_v4_dqn_replay_files", tmp_path / "run")
    with pytest.raises(tf_a3c.UsageError, match="Keep --lstm=false"):
        tf_a3c.train(run_dir=run_dir, resume=True, trust=True, lstm=True)
