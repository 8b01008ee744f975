"""Every cell of an image reaches the features."""

import numpy as np
import pytest
from gymnasium import spaces

import tf_a3c
from tests import toys
from tf_a3c.config.settings import Config
from tf_a3c.envs.observations import ObservationLayout
from tf_a3c.models import trunks
from tf_a3c.models.backend import keras, tf


def trunk_for(layout, network="mlp"):
    """Its weights are positive, so that no ReLU hides a cell."""
    positive = keras.initializers.RandomUniform(0.005, 0.015, seed=0)
    return trunks.build(Config(network=network), layout, lambda gain: positive)


def for_picture(shape, preprocessing=3):
    return trunk_for(ObservationLayout(spaces.Box(0, 1, shape), False, True, preprocessing))


def for_frames(network, shape, preprocessing=3):
    return trunk_for(ObservationLayout(spaces.Box(0, 255, shape, np.uint8), True, False, preprocessing), network)


def unseen(trunk):
    cells = tf.ones((1, *trunk.input_shape[1:]))
    with tf.GradientTape() as tape:
        tape.watch(cells)
        features = trunk(cells)
    return int((tape.gradient(features, cells).numpy() == 0).sum())


def shapes(trunk):
    return [tuple(weight.shape) for weight in trunk.weights]


@pytest.mark.long
def test_every_side_of_a_picture():
    assert [side for side in range(7, 129) if unseen(for_picture((side, side, 1)))] == []


@pytest.mark.parametrize("shape", [(13, 30, 2), (97, 14, 2), (3, 67, 70)])
def test_oblong_pictures(shape):
    assert unseen(for_picture(shape)) == 0 < unseen(for_picture(shape, preprocessing=2))


@pytest.mark.parametrize("network", trunks.CONVOLUTIONS)
@pytest.mark.parametrize("shape", [(2, 64, 64), (2, 45, 45, 3)])
def test_frames(network, shape):
    assert unseen(for_frames(network, shape)) == 0 < unseen(for_frames(network, shape, preprocessing=2))


@pytest.mark.parametrize("network", trunks.CONVOLUTIONS)
def test_the_bfloat16_twin_gives_features_in_float32(network):
    assert trunks.in_bfloat16(for_frames(network, (2, 64, 64))).outputs[0].dtype == "float32"


def test_preprocessing_2_keeps_the_layout_of_stored_weights():
    assert shapes(for_picture((15, 15, 1), 2))[::2] == [(4, 4, 1, 16), (3, 3, 16, 32), (4 * 4 * 32, 128)]
    assert shapes(for_picture((15, 15, 1)))[4] == (5 * 5 * 32, 128)
    assert shapes(for_frames("nips", (4, 64, 64), 2))[4] == (6 * 6 * 32, 256)
    assert shapes(for_frames("nature", (4, 64, 64), 2))[6] == (4 * 4 * 64, 512)


@pytest.mark.parametrize(("network", "side"), [("nips", 84), ("nature", 84), ("small", 42)])
def test_a_network_at_the_size_that_it_was_made_for_is_unchanged(network, side):
    old, new = (for_frames(network, (4, side, side), preprocessing) for preprocessing in (2, 3))
    assert shapes(old) == shapes(new) and len(old.layers) == len(new.layers)


class Grid(toys.Toy):
    observation_space = spaces.Box(0, 1, (15, 15, 1))

    def see(self):
        return self.np_random.random((15, 15, 1), np.float32)


@pytest.mark.long
@pytest.mark.parametrize(("flags", "sees_corner"), [({}, True), ({"preprocessing": 2}, False)])
def test_a_saved_policy_and_a_run_that_starts_from_it_keep_their_layout(train, flags, sees_corner):
    first = train(Grid, workers=1, deterministic=True, max_steps=100, **flags).run_dir
    policy = tf_a3c.load_policy(train(Grid, workers=1, deterministic=True, max_steps=100, init_from=first).run_dir)
    grey = np.full((15, 15, 1), 0.5, np.float32)
    marked = grey.copy()
    marked[-1, -1] = 1
    assert (policy.probabilities(grey) != policy.probabilities(marked)).any() == sees_corner
