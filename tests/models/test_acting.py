"""NumPy, compiled Keras, the tape and the exports must all be the same policy."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tests.helpers import collector_for, plan, random_snapshot
from tf_a3c import UsageError, load_policy
from tf_a3c.experience.records import Rollout
from tf_a3c.models import choosing
from tf_a3c.models.acting import Actor, ActorFactory
from tf_a3c.models.backend import Compiled, has_gpu, specs_like
from tf_a3c.models.local_networks import LocalNetworks
from tf_a3c.models.numpy_actor import NumpyActor
from tf_a3c.saving import exports

SMALL = {"hidden_sizes": "8,6", "t_max": 7, "envs_per_worker": 3}
LSTM = {"lstm": True, "lstm_size": 5}
CASES = {
    "plain": (toys.Drift, {}),
    "tanh": (toys.Drift, {"activation": "tanh", "state_dependent_std": True}),
    "lstm": (toys.Recall, {"activation": "elu", "max_episode_steps": 3, **LSTM}),
    "noisy": (toys.Nested, {"noisy": True, "noise_scale": 10}),
    "noisy lstm": (toys.Drift, {"noisy": True, "noise_kind": "factorised", **LSTM}),
    "own": (toys.Drift, {"network": toys.narrow_network}),
    "pictures": (toys.Pictures, {"network": "small", "frame_size": 24, "max_episode_steps": 4, **LSTM}),
    "slim": (toys.Pictures, {"network": "slim", "frame_size": 45, "grayscale": True, "max_episode_steps": 4}),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    env, flags = CASES[request.param]
    the_plan = plan(env, **SMALL, **flags)
    networks = the_plan.algorithm.networks(the_plan.config, the_plan.task)
    snapshot, rng = random_snapshot(networks, 0.05 if networks.large else 0.3), np.random.default_rng(0)
    policy = Actor(ActorFactory(networks), functools.partial(choosing.sample, the_plan.task.actions, rng), rng)
    collector = collector_for(the_plan, policy)
    # The second rollout begins in mid-episode, with a memory to carry.
    return the_plan, networks, snapshot, [collector.collect(snapshot)[0] for _ in range(2)]


def test_training_recomputes_the_outputs_that_acted(case):
    _, networks, snapshot, rollouts = case
    local = LocalNetworks(networks, tf.constant(snapshot.weights), snapshot.observation_scaling)
    for rollout in rollouts:
        features, _ = local.unroll(Rollout(*map(tf.constant, rollout)))
        np.testing.assert_allclose(local.actor(features, rollout.noise), rollout.outputs, atol=2e-5)
    if networks.noise_size:
        assert not np.allclose(local.actor(features), rollout.outputs, atol=1e-2)
        assert not np.allclose(rollouts[0].noise, rollouts[1].noise)


def test_next_features_use_the_memory_of_their_own_episode(case):
    _, networks, snapshot, (_, rollout) = case
    local = LocalNetworks(networks, tf.constant(snapshot.weights), snapshot.observation_scaling)
    _, next_features = local.unroll(Rollout(*map(tf.constant, rollout)))
    recurrent_state = rollout.recurrent_state
    for t in range(len(rollout.rewards)):
        before = recurrent_state * ~rollout.starts[t][:, None]
        _, recurrent_state = local.features(rollout.observations[t], before)
        trained_age = np.where(rollout.truncated[t][:, None], before, recurrent_state)
        expected, used = local.features(rollout.next_observations[t], trained_age)[0], ~rollout.terminated[t]
        np.testing.assert_allclose(next_features[t][used], expected[used], atol=2e-5)


def test_numpy_and_keras_act_alike(case):
    _, networks, snapshot, (_, rollout) = case
    fast, keras_only = ActorFactory(networks), ActorFactory(networks, use_numpy=False)
    assert (fast.compiled is None) == (not networks.large)
    arguments = 20 * rollout.observations[0], rollout.recurrent_state  # Large enough to be clipped.
    for ours, theirs in zip(*(actors.load(snapshot, rollout.noise)(*arguments) for actors in (fast, keras_only))):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_exports_act_as_the_trainer_does(case, tmp_path):
    the_plan, networks, snapshot, _ = case
    exports.write(tmp_path, networks, snapshot, the_plan.settings, None)
    actor, critic = (keras.models.load_model(tmp_path / f"{h}.h5", compile=False) for h in ("actor", "critic"))
    for model, head in ((actor, "actor"), (critic, "critic")):
        model.set_weights([0 * weight + 1 for weight in model.get_weights()])
        model.load_weights(tmp_path / f"{head}.weights.h5")
    loaded, env, task = load_policy(tmp_path / "actor.h5"), the_plan.make_env(), the_plan.task
    local = LocalNetworks(networks, tf.constant(snapshot.weights), snapshot.observation_scaling)
    observation, recurrent_state = env.reset(seed=0)[0], np.zeros((1, networks.recurrent_size), np.float32)
    state = np.split(recurrent_state, 2, axis=1)
    for _ in range(3):
        features, recurrent_state = local.features(task.observations.encode(observation)[None], recurrent_state)
        outputs = local.actor(features).numpy()
        expected = task.actions.decode(choosing.greedy(task.actions, outputs, None))[0]
        batch = keras.tree.map_structure(lambda leaf: np.asarray(leaf)[None], observation)
        if networks.lstm:
            value, (exported, *state) = critic([batch, *state])[0], actor([batch, *state])
            state = [np.array(part) for part in state]
        else:
            value, exported = critic(batch), actor(batch)

        np.testing.assert_allclose(value[0], -3 + 2 * local.value(features), atol=1e-4)
        for ours, theirs in zip(keras.tree.flatten(loaded.act(observation)), keras.tree.flatten(expected)):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)
        if isinstance(exported, dict):
            np.testing.assert_allclose(exported["amount"][0], expected["amount"], atol=1e-5)
            assert np.argmax(exported["choice"]) - 1 == expected["choice"]
        else:
            np.testing.assert_allclose(exported[0], expected if task.actions.continuous_dims else outputs[0], atol=1e-5)
        observation = env.step(expected)[0]


def test_a_loaded_policy_gives_the_same_outputs_in_numpy_and_in_keras(case, tmp_path):
    the_plan, networks, snapshot, (_, rollout) = case
    exports.write(tmp_path, networks, snapshot, the_plan.settings, None)
    loaded, arguments = load_policy(tmp_path / "actor.h5"), (rollout.observations[0], rollout.recurrent_state)
    assert isinstance(loaded._forward, NumpyActor)
    before = loaded._forward(*arguments)
    assert loaded.actor and not isinstance(loaded._forward, NumpyActor)
    for ours, theirs in zip(before, loaded._forward(*arguments), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


def test_a_network_must_give_one_vector():
    layer = keras.layers.Reshape((1, 1))
    the_plan = plan(toys.Match, network=lambda shape: keras.Sequential([keras.Input(shape), layer]))
    with pytest.raises(UsageError, match="one vector"):
        the_plan.algorithm.networks(the_plan.config, the_plan.task)


@pytest.mark.xla
def test_the_direct_call_is_in_use_and_equals_the_public_one():
    """A TensorFlow that lacks its private names still works, but more slowly, and this says so."""
    total = tf.Variable(1.0)
    compiled = Compiled(
        lambda x, n: [x * total.assign_add(1.0), ~n], specs_like(np.float32([0]), np.array([True])), False, True
    )
    assert bool(compiled._direct) != has_gpu()
    direct = compiled(np.float32([3]), np.array([True]))
    compiled._direct = None
    public = compiled(np.float32([3]), np.array([False]))
    assert [[array.tolist() for array in results] for results in (direct, public)] == [[[6], [False]], [[9], [True]]]
