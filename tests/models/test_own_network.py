import functools
import pickle

import keras
import numpy as np
import pytest

import tf_a3c
from tests import networks, toys
from tests.helpers import last_weights, load_keras, long, plan, random_snapshot
from tf_a3c import UsageError, export
from tf_a3c.models.local_networks import LocalNetworks

SMALL = {"envs_per_worker": 4, "t_max": 4, "deterministic": True, "anneal_lr": False}
CUSTOM = {"Gate": networks.Gate, "wiggle": networks.wiggle}
SEEN = np.float32([[0], [1]])


@pytest.mark.long
def test_a_custom_layer_a_sum_and_a_regulariser_train_resume_and_export(train, tmp_path, capsys, monkeypatch):
    flags = {"network": "tests.networks:gated", **SMALL}
    whole, parted = (train(toys.Match, max_steps=steps, **flags).run_dir for steps in (3000, 1000))
    train(run_dir=parted, resume=True, max_steps=3000)
    np.testing.assert_array_equal(last_weights(whole), last_weights(parted))

    actor = keras.models.load_model(parted / "export" / "actor.h5", CUSTOM, compile=False)
    assert np.argmax(actor(SEEN), axis=1).tolist() == [0, 1]
    assert tf_a3c.load_policy(parted).act([1]) == 1  # The user's own run needs no flag.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "someone else"))
    for partial in ({}, {"Gate": networks.Gate}):
        with pytest.raises(UsageError, match=r"contains code .*--trust.*custom_objects"):
            tf_a3c.load_policy(parted, custom_objects=partial)
    for consent in ({"trust": True}, {"custom_objects": CUSTOM}):
        policy = pickle.loads(pickle.dumps(tf_a3c.load_policy(parted, **consent)))
        np.testing.assert_allclose(policy.probabilities([1]), keras.ops.softmax(actor(SEEN))[1], atol=1e-6)
    assert export.main([f"--run_dir={parted}", f"--out={tmp_path}/a.keras"]) == 2
    for name in ("a.keras", "a.h5", "a.weights.h5", "a.onnx"):
        assert export.main([f"--run_dir={parted}", f"--out={tmp_path / name}", "--trust"]) == 0, capsys.readouterr()
    started = train(toys.Match, init_from=tmp_path / "a.keras", custom_objects=CUSTOM, max_steps=1, **flags)
    assert tf_a3c.evaluate(tf_a3c.load_policy(started.run_dir, trust=True), episodes=3)["mean_return"] == 5


@pytest.mark.long
@pytest.mark.parametrize("flags", [{}, {"algo": "ppo", "epochs": 2}, {"algo": "dqn", "warmup_steps": 0}], ids=str)
def test_a_regulariser_shrinks_the_weights(train, flags):
    def sizes(strength):
        network = functools.partial(networks.gated, strength=strength)
        run_dir = train(toys.Match, network=network, max_steps=1500, actor_lr=0.01, **SMALL, **flags).run_dir
        trunk = tf_a3c.load_policy(run_dir, trust=True).actor.get_layer("trunk")
        return np.array([np.linalg.norm(trunk.get_layer(name).get_weights()[0]) for name in ("penalised", "gate")])

    assert (sizes(1.0) < 0.5 * sizes(0.0)).all()


@pytest.mark.parametrize("network", [long(networks.attending), networks.subclassed, long(networks.with_lambda)])
def test_other_kinds_learn_and_frozen_parts_stay(train, network):
    run_dir = train(toys.Match, network=network, max_steps=3000, actor_lr=0.005, **SMALL).run_dir
    policy = tf_a3c.load_policy(run_dir, trust=network is not networks.attending)
    assert policy.act_batch(SEEN).tolist() == [0, 1]
    if network is networks.attending:
        np.testing.assert_array_equal(load_keras(run_dir)(SEEN), policy.actor(SEEN))
        started = train(toys.Match, network=network, init_from=run_dir, seed=1, max_steps=200, **SMALL).run_dir
        before, after = (load_keras(it).get_layer("trunk").get_layer("frozen") for it in (run_dir, started))
        np.testing.assert_array_equal(before.get_weights()[0], after.get_weights()[0])


@pytest.mark.parametrize("flags", [{}, long({"algo": "ppo", "epochs": 2}), long({"training_mode": False})], ids=str)
def test_batch_statistics_follow_the_data(train, flags):
    raw = {"env_kwargs": {"offset": 10}, "normalize_observations": False}
    run_dir = train(toys.Match, network=networks.normalising, max_steps=3000, **raw, **SMALL, **flags).run_dir
    *_, mean, variance = load_keras(run_dir).get_layer("trunk").get_layer("statistics").get_weights()
    if "training_mode" in flags:
        assert (mean, variance) == (0, 1)
    else:
        assert mean == pytest.approx(10.5, abs=0.1) and variance == pytest.approx(0.24, abs=0.05)
        assert tf_a3c.load_policy(run_dir).act_batch(SEEN + 10).tolist() == [0, 1]


def test_dropout_acts_in_the_loss_alone_with_a_mask_for_each_update():
    made = plan(toys.Match, network=networks.dropping)
    built = made.algorithm.networks(made.config, made.task)
    snapshot = random_snapshot(built)

    def dropped(seed, training=True):
        local = LocalNetworks(built, snapshot.weights, snapshot.observation_scaling, seed=seed)
        return local.see(SEEN, training).numpy() == 0

    assert not dropped(0, training=False).any() and 0.3 < dropped(0).mean() < 0.7
    assert (dropped(0) == dropped(0)).all() and (dropped(0) != dropped(1)).mean() > 0.3


def test_a_network_that_could_not_be_exported_is_refused_before_training(train):
    class Odd(keras.layers.Layer):
        def __init__(self, table):
            super().__init__()

        def call(self, x):
            return x

    with pytest.raises(UsageError, match="could not be exported.*get_config"):
        train(toys.Match, network=lambda shape: keras.Sequential([keras.Input(shape), Odd(object())]))
