"""PPO on tiny environments whose true answers are known."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tf_a3c
from tests import toys
from tests.helpers import last_weights, load_keras, long, mean_return, plan, random_snapshot
from tf_a3c.algorithms import ppo
from tf_a3c.models.local_networks import LocalNetworks

SMALL = {"t_max": 32, "envs_per_worker": 4, "batch_size": 64, "epochs": 4, "actor_lr": 3e-3, "critic_lr": 1e-2}


@pytest.fixture
def learn(train):
    return functools.partial(train, algo="ppo", deterministic=True, hidden_sizes=16, **SMALL)


def test_the_clip_stops_only_the_gradient_that_leads_further_out():
    ratios, advantages = tf.Variable([1.5, 1.5, 0.5, 0.5, 1.1]), np.float32([2, -2, 2, -2, 2])
    with tf.GradientTape() as tape:
        loss = ppo.clipped_loss(ratios, advantages, 0.2)
    np.testing.assert_allclose(loss, [-2.4, 3, -1, 1.6, -2.2], rtol=1e-6)
    np.testing.assert_allclose(tape.gradient(loss, ratios), [0, 2, -2, 0, -2])


def test_sequences_start_from_the_state_that_acted_and_stale_steps_are_weighed():
    the_plan = plan(
        toys.Match, algo="ppo", lstm=True, lstm_size=3, t_max=32, envs_per_worker=2, normalize_advantages=False
    )
    flags, networks = the_plan.config, the_plan.algorithm.networks(the_plan.config, the_plan.task)
    snapshot, rng = random_snapshot(networks), np.random.default_rng(0)
    local = LocalNetworks(networks, snapshot.weights, snapshot.observation_scaling, snapshot.return_scaling)
    local.initial = local
    blank = the_plan.algorithm.batch_spec(flags, networks)
    rollout = blank._replace(
        observations=rng.normal(size=(32, 2, 1)).astype(np.float32), starts=rng.random((32, 2)) < 0.1,
        recurrent_state=rng.normal(size=(2, 6)).astype(np.float32),
    )  # fmt: skip
    outputs = local.actor(local.unroll(rollout)[0]).numpy()
    fresh = ppo.prepare(flags, local, rollout._replace(outputs=outputs))
    with np.errstate(all="ignore"):
        logged = ppo.gradient(flags, local, fresh).statistics
    assert fresh.actions.shape == (4, 16, 1) and abs(logged["kl"]) < 1e-6 and logged["clip_fraction"] == 0

    uniform = ppo.prepare(flags, local, rollout)  # Its outputs are zeros: a behaviour of ½ for each action.
    np.testing.assert_allclose(uniform.advantages, fresh.advantages * np.exp(fresh.log_probs) / 0.5, rtol=1e-4)


@pytest.mark.parametrize(("refresh", "values"), [(True, [3, 2, 1]), long(False, [1, 1, 1])])
def test_refreshed_targets_carry_values_back_within_one_rollout(learn, refresh, values):
    """With λ = 0, each computation of the targets reaches one step further."""
    raw = {"normalize_returns": False, "normalize_observations": False, "anneal_lr": False}
    one_rollout = {"workers": 1, "max_steps": 10, "epochs": 500, "gamma": 1, "gae_lambda": 0}
    critic = load_keras(learn(toys.Clock, refresh_advantages=refresh, **one_rollout, **raw).run_dir, "critic")
    np.testing.assert_allclose(np.ravel(critic(np.float32([[0], [1], [2]]))), values, atol=0.4)


@pytest.mark.xla
def test_a_time_limit_bootstraps_from_the_true_last_observation(learn):
    critic = load_keras(learn(toys.TwoStates, gamma=0.9, max_steps=20_000).run_dir, "critic")
    np.testing.assert_allclose(critic(np.float32([[1], [0]])), [[10], [0]], atol=0.3)


@pytest.mark.long
def test_the_entropy_bonus_has_its_textbook_weight(learn):
    flags = {"entropy_beta": 1, "normalize_returns": False, "normalize_advantages": False}
    scores = np.array(load_keras(learn(toys.Bandit, max_steps=15_000, **flags).run_dir)(np.zeros((1, 1))))[0]
    assert 1 / (1 + np.exp(scores[1] - scores[0])) == pytest.approx(np.e / (1 + np.e), abs=0.03)


@pytest.mark.long
def test_the_defaults_learn_whatever_the_scale_and_offset(train):
    env = functools.partial(toys.Match, scale=100, shift=-1000, offset=1000)
    assert mean_return(tf_a3c.load_policy(train(env, algo="ppo", max_steps=20_000).run_dir), env(), 20) == 5 * -900


@pytest.mark.long
def test_nested_and_offset_spaces_learn(learn):
    assert mean_return(tf_a3c.load_policy(learn(toys.Nested, max_steps=15_000).run_dir), toys.Nested()) > 4.8


@pytest.mark.long
def test_an_lstm_recalls_a_bit_under_masks(learn):
    """The environment itself raises on a masked action."""
    run_dir = learn(toys.Recall, env_kwargs={"masked": True}, lstm=True, lstm_size=16, max_steps=25_000).run_dir
    assert mean_return(tf_a3c.load_policy(run_dir), toys.Recall(masked=True)) > 0.95


@pytest.mark.long
def test_pictures_learn(learn):
    run_dir = learn(toys.Pictures, network="small", frame_size=24, gamma=0.5, actor_lr=1e-3, max_steps=1000).run_dir
    policy = tf_a3c.load_policy(run_dir)
    assert mean_return(policy, policy.make_env(), 2) == 6


@pytest.mark.long
def test_a_resume_on_processes_equals_a_straight_run(learn):
    run = functools.partial(learn, toys.Drift, anneal_lr=False, gamma=0.9)
    straight, stopped = run(max_steps=1000).run_dir, run(max_steps=400).run_dir
    tf_a3c.train(run_dir=stopped, resume=True, max_steps=1000, runtime="processes", env_kwargs={"messy": True})
    np.testing.assert_array_equal(last_weights(stopped), last_weights(straight))
