"""Against files that real Keras 2 writes."""

import json

import gymnasium as gym
import h5py
import numpy as np
import pytest
import tf_keras

from tests import pitfalls
from tests.helpers import load_keras, plan
from tf_a3c import UsageError, export, load_policy, play

SEEN = np.float32([[1, 0, 0.5], [-0.6, 0.8, -7], [0, 1, 30]])  # The last is past any clipping.


class Textbook(tf_keras.Model):
    """Hidden layers, then one layer for each of `heads`, all on the last hidden one."""

    def __init__(self, heads, outputs=1, inputs=3, activation="relu", sizes=(64, 32, 16)):
        super().__init__()

        def dense(units, activation, seed):
            starts = (tf_keras.initializers.RandomUniform(-0.15, 0.15, seed=100 * seed + i) for i in (1, 2))
            return tf_keras.layers.Dense(units, activation, True, *starts)

        self.hidden = [dense(units, activation, units) for units in sizes]
        self.heads = [dense(outputs, head, number) for number, head in enumerate(heads)]
        self.scale = tf_keras.layers.Lambda(lambda x: x * 2)
        self(np.zeros((1, inputs), np.float32))

    def call(self, x):
        for layer in self.hidden:
            x = layer(x)
        return [head(x) for head in self.heads]

    def saved_as(self, path):
        self.save_weights(str(path), save_format="h5")
        return path


@pytest.fixture
def actor():
    return Textbook(["tanh", "softplus"])


def actions(policy, **keywords):
    return np.array([policy.act(observation, **keywords) for observation in SEEN])


def test_training_keeps_their_scale_of_actions_however_wide_the_bounds(tmp_path):
    path = Textbook(["tanh", "softplus"], outputs=2, inputs=1).saved_as(tmp_path / "actor.h5")
    assert plan(pitfalls.WideBounds).task.actions.scale
    assert plan(pitfalls.WideBounds, init_from=path).task.actions.scale is None


@pytest.mark.parametrize("name", ["pendulum_actor.h5", "misleading.weights.h5"])
def test_a_gaussian_actor_acts_and_samples_alike(actor, tmp_path, capsys, name):
    policy = load_policy(actor.saved_as(tmp_path / "a.h5").rename(tmp_path / name), env="Pendulum-v1")
    assert "relu layers of 64,32,16, and a tanh mean scaled to the bounds, then a softplus σ" in capsys.readouterr().err
    means, stds = actor(SEEN)
    np.testing.assert_allclose(actions(policy), 2 * means, atol=1e-5)
    policy.reset(0)
    assert np.std([policy.act(SEEN[0], sample=True) for _ in range(3000)]) == pytest.approx(float(stds[0, 0]), rel=0.05)


@pytest.mark.parametrize(
    "heads, keywords, to_action",
    [
        (["softplus", "tanh"], {"old_heads": "std,mean"}, lambda outputs: 2 * outputs[1]),
        (["tanh"], {"old_heads": "mean", "activation": "elu"}, lambda outputs: 2 * outputs[0]),
        (["sigmoid", "softplus"], {"old_mean": "sigmoid"}, lambda outputs: 4 * outputs[0] - 2),
        (["linear", "softplus"], {"old_mean": "linear"}, lambda outputs: np.clip(outputs[0], -2, 2)),
    ],
)
def test_flags_override_the_conventions(tmp_path, heads, keywords, to_action):
    model = Textbook(heads, activation=keywords.get("activation", "relu"))
    policy = load_policy(model.saved_as(tmp_path / "a.h5"), env="Pendulum-v1", **keywords)
    np.testing.assert_allclose(actions(policy), to_action(model(SEEN)), atol=1e-5)


def test_play_with_logits(tmp_path, capsys):
    model, env = Textbook(["softmax"], outputs=2, inputs=4, sizes=(8,)), gym.make("CartPole-v1")
    flags = [f"--weights={model.saved_as(tmp_path / 'a.h5')}", "--json", "--episodes=1"]
    assert play.main(flags) == 2 and "Add --env" in capsys.readouterr().err
    assert play.main([*flags, "--env=CartPole-v1"]) == 0
    observation, length, over = env.reset(seed=0)[0], 0, False
    while not over:
        observation, _, over, *_ = env.step(int(np.argmax(model(observation[None])[0])))
        length += 1
    assert json.loads(capsys.readouterr().out)["lengths"] == [length]


def test_keras_1_weights(tmp_path):
    model = Textbook(["tanh", "softplus"])
    with h5py.File(tmp_path / "a.h5", "w") as file:  # As Keras 1.1 lays them out.
        layers = {"input_1": [], **{f"dense_{i}": x.get_weights() for i, x in enumerate(model.hidden + model.heads)}}
        file.attrs["layer_names"] = np.array(list(layers), "S")
        for layer, arrays in layers.items():
            group, names = file.create_group(layer), [f"{layer}_W:0", f"{layer}_b:0"][: len(arrays)]
            group.attrs["weight_names"] = [np.bytes_(name) for name in names]
            group.update(zip(names, arrays))
    np.testing.assert_allclose(
        actions(load_policy(tmp_path / "a.h5", env="Pendulum-v1")), 2 * model(SEEN)[0], atol=1e-5
    )


@pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
def test_a_whole_saved_model_gives_its_own_activations(tmp_path):
    layers, path = tf_keras.layers, str(tmp_path / "a.h5")
    tf_keras.utils.set_random_seed(0)
    seen = tf_keras.Input((3,))
    x = layers.Activation("tanh")(layers.Dense(4)(layers.Dropout(0.5)(layers.Dense(8, "tanh")(seen))))
    std, mean = layers.Dense(1)(x), layers.Dense(1)(x)
    model = tf_keras.Model(seen, [layers.Activation("softplus")(std), layers.Activation("sigmoid")(mean)])
    model.save(path)
    np.testing.assert_allclose(actions(load_policy(path, env="Pendulum-v1")), 4 * model(SEEN)[1] - 2, atol=1e-5)
    assert plan("Pendulum-v1", init_from=path).config.activation == "tanh"

    hidden = [layers.Dense(8, "elu"), layers.Dense(4), layers.ReLU()]
    model = tf_keras.Sequential([seen, *hidden, layers.Dense(1, "tanh"), layers.Lambda(lambda x: 2 * x)])
    model.save(path)
    np.testing.assert_allclose(actions(load_policy(path, env="Pendulum-v1")), model(SEEN), atol=1e-5)
    with pytest.raises(UsageError, match="only for play"):
        plan("Pendulum-v1", init_from=path)

    for odd, words in (
        ([layers.Dense(4), layers.LeakyReLU()], "LeakyReLU"),
        ([layers.Rescaling(2)], "more than Dense"),
    ):
        tf_keras.Sequential([seen, *odd, layers.Dense(1, "tanh")]).save(path)
        with pytest.raises(UsageError, match=words):
            load_policy(path, env="Pendulum-v1")


def test_files_that_do_not_fit(actor, tmp_path):
    normalised = tf_keras.Sequential([tf_keras.layers.BatchNormalization(input_shape=(3,)), tf_keras.layers.Dense(1)])
    normalised.save_weights(str(tmp_path / "other.h5"))
    for path, env, words in (
        (actor.saved_as(tmp_path / "a.h5"), "MountainCarContinuous-v0", "3×64, .* from 2 inputs"),
        (Textbook(["linear"]).saved_as(tmp_path / "critic.h5"), "Pendulum-v1", "Give the actor"),
        (tmp_path / "other.h5", "Pendulum-v1", "more than Dense layers"),
    ):
        with pytest.raises(UsageError, match=words):
            load_policy(path, env=env)


def test_training_starts_from_them_and_can_go_back(actor, train, tmp_path):
    critic = Textbook(["linear"])
    critic.saved_as(tmp_path / "pendulum_critic.h5")
    flags = {"init_from": actor.saved_as(tmp_path / "pendulum_actor.h5"), "actor_lr": 1e-12, "critic_lr": 1e-12}
    run_dir = train("Pendulum-v1", max_steps=500, normalize_returns=False, **flags).run_dir
    assert "Assuming raw observations" in (run_dir / "log.txt").read_text()
    np.testing.assert_allclose(actions(load_policy(run_dir)), 2 * actor(SEEN)[0], atol=1e-5)
    np.testing.assert_allclose(load_keras(run_dir)(SEEN), 2 * actor(SEEN)[0], atol=1e-5)
    np.testing.assert_allclose(load_keras(run_dir, "critic")(SEEN), critic(SEEN)[0], atol=1e-5)

    assert export.main([f"--run_dir={run_dir}", f"--out={tmp_path / 'back.h5'}", "--format=keras2"]) == 0
    returned = Textbook(["tanh", "softplus"])
    returned.set_weights([0 * array for array in returned.get_weights()])
    returned.load_weights(str(tmp_path / "back.h5"))
    np.testing.assert_allclose(returned(SEEN), actor(SEEN), atol=1e-5)


@pytest.mark.long
def test_damaged_files_get_one_line(actor, pendulum_run, tmp_path, capfd):
    """Ours have a digest, so all damage shows. In Keras 2's it can hit a weight, or a byte that means nothing."""
    rng, path = np.random.default_rng(0), tmp_path / "damaged.h5"
    ours, theirs = (pendulum_run.run_dir / "best" / "actor.h5").read_bytes(), actor.saved_as(path).read_bytes()
    heap = theirs.index(b"GCOL")
    cases = [(theirs[: heap + 16] + bytes(16) + theirs[heap + 32 :], {2})]  # HDF5 itself never returns from this.
    for whole, count, allowed in ((ours, 40, {2}), (theirs, 15, {0, 2})):
        for _ in range(count):
            data = np.frombuffer(whole, np.uint8).copy()
            data[rng.integers(min(len(data), 8000), size=12)] ^= rng.integers(1, 256, 12, np.uint8)
            cases.append((data.tobytes(), allowed))
        cases.append((whole[: rng.integers(len(whole) - 100)], {2}))
    for data, allowed in cases:
        path.write_bytes(data)
        status = play.main([f"--weights={path}", "--env=Pendulum-v1", "--episodes=1"])
        error = capfd.readouterr().err
        assert status in allowed and error.count("\n") == 1 and error.startswith("error: ") == (status == 2)
