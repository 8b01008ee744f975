"""With an LSTM, where every episode is cut after a step or two."""

import gymnasium as gym
import numpy as np
import pytest

import tf_a3c
from tests import toys
from tests.helpers import plan, random_snapshot
from tf_a3c.algorithms import rollout_spec
from tf_a3c.models.backend import tf
from tf_a3c.models.local_networks import LocalNetworks


class Cut(toys.TwoStates):
    def begin(self):
        super().begin()
        self.length = self.longest


@pytest.mark.long
@pytest.mark.parametrize("length", [1, 2])
@pytest.mark.parametrize(("algo", "steps"), [("a3c", 40_000), ("ppo", 6000)])
def test_values_converge(train, algo, steps, length):
    flags = {"lstm": True, "lstm_size": 8, "hidden_sizes": 16, "gamma": 0.8, "t_max": 8, "deterministic": True}
    policy = tf_a3c.load_policy(train(Cut, env_kwargs={"longest": length}, algo=algo, max_steps=steps, **flags).run_dir)
    for state in np.float32([[0], [1]]):
        policy.reset()
        for _ in range(length):
            assert policy.value(state) == pytest.approx(5 * state[0], abs=0.25)  # 1 / (1 − γ)
            policy.act(state)


class Pictured(toys.Toy):
    observation_space = gym.spaces.Box(0, 1, (7, 7, 1))

    def see(self):
        return np.zeros((7, 7, 1), np.float32)


@pytest.mark.parametrize("env", [toys.Toy, Pictured])
def test_a_cut_bootstraps_from_a_memory_that_is_trained(env):
    """Nothing ever changes, so features differ only by the age of the memory."""
    planned = plan(env, lstm=True, lstm_size=4, t_max=4, envs_per_worker=1)
    networks = planned.algorithm.networks(planned.config, planned.task)
    snapshot, blank = random_snapshot(networks, scale=0.1), rollout_spec(planned.config, networks)
    rollout = blank._replace(
        starts=np.array([[0], [1], [1], [0]], bool),
        truncated=np.array([[1], [1], [0], [1]], bool),
        recurrent_state=blank.recurrent_state + 0.5,
    )
    local = LocalNetworks(networks, tf.constant(snapshot.weights), tf.constant(snapshot.observation_scaling))
    features, following = (it.numpy() for it in local.unroll(tf.nest.map_structure(tf.constant, rollout)))
    np.testing.assert_allclose(following, features[[0, 1, 3, 3]], atol=1e-6)
    assert np.abs(features[2] - features[3]).max() > 1e-3
