import copy
import json
import tempfile
from pathlib import Path

import keras
import numpy as np
import pytest
from gymnasium import spaces as gym_spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import toys
from tests.helpers import plan, random_snapshot
from tf_a3c import UsageError, load_policy
from tf_a3c.envs import spaces
from tf_a3c.envs.actions import ActionLayout, MaskError
from tf_a3c.envs.observations import ObservationLayout
from tf_a3c.models import choosing
from tf_a3c.saving import exports


@st.composite
def boxes(draw, dtypes):
    shape, dtype = draw(st.sampled_from([(), (1,), (3,), (2, 2)])), draw(st.sampled_from(dtypes))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    low = rng.uniform(-20, 20, shape)
    high = low + rng.uniform(1, 9, shape)
    if dtype is not np.int32:
        low, high = (
            np.where(rng.random(shape) < 0.3, -np.inf, low),
            np.where(rng.random(shape) < 0.3, np.inf, high),
        )
    return gym_spaces.Box(np.array(low, dtype), np.array(high, dtype), shape, dtype)


def nested_spaces(dtypes=(np.float32, np.float64, np.int32)):
    leaves = st.one_of(
        boxes(dtypes),
        st.builds(gym_spaces.Discrete, st.integers(1, 4), start=st.integers(-3, 3)),
        st.sampled_from([gym_spaces.MultiBinary(3), gym_spaces.MultiBinary([2, 2])]),
        st.just(gym_spaces.MultiDiscrete([[2, 3], [1, 4]], start=[[-1, 0], [5, 2]])),
    )
    return st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner, min_size=1, max_size=3).map(gym_spaces.Tuple)
            | st.dictionaries(st.sampled_from(["z", "a b", "actor"]), inner, min_size=1).map(gym_spaces.Dict)
        ),
        max_leaves=5,
    )


@given(nested_spaces(), st.sampled_from([0.1, 3, 1000]))
@settings(max_examples=150)
def test_every_action_sent_is_legal(space, scale):
    layout, rng = ActionLayout(space), np.random.default_rng(0)
    outputs = rng.normal(0, scale, (5, layout.num_logits + 2 * layout.continuous_dims)).astype(np.float32)
    for actions in (choosing.greedy(layout, outputs, None), choosing.sample(layout, rng, outputs, None)):
        assert all(space.contains(action) for action in layout.decode(actions))


@given(nested_spaces())
def test_observations_are_flattened_as_gymnasium_does_it(space):
    space.seed(0)
    observation = space.sample()
    expected = gym_spaces.flatten(space, observation)
    np.testing.assert_allclose(ObservationLayout(space).encode(observation), expected, rtol=1e-6)


@given(nested_spaces())
def test_spaces_survive_json(space):
    assert spaces.from_json(json.loads(json.dumps(spaces.to_json(space), allow_nan=False))) == space


@pytest.mark.long
@given(nested_spaces(), nested_spaces([np.float32]), st.booleans(), st.sampled_from([0.3, 5]))
@settings(max_examples=15)
def test_exports_of_any_spaces_give_the_same_legal_actions(observation_space, action_space, lstm, scale):
    env = toys.Toy()
    env.observation_space, env.action_space, env.see = (
        observation_space,
        action_space,
        observation_space.sample,
    )
    observation_space.seed(0)
    the_plan = plan(lambda: copy.copy(env), hidden_sizes=4, **({"lstm": True, "lstm_size": 3} if lstm else {}))
    networks, observation = the_plan.algorithm.networks(the_plan.config, the_plan.task), observation_space.sample()
    with tempfile.TemporaryDirectory() as folder:
        exports.write(Path(folder), networks, random_snapshot(networks, scale), the_plan.settings, None)
        actor, action = (
            keras.models.load_model(f"{folder}/actor.h5", compile=False),
            load_policy(folder).act(observation),
        )
    parts = (np.asarray(spaces.pick(observation, path))[None] for path, _ in spaces.leaves(observation_space))
    batch = spaces.nest(observation_space, parts)
    outputs = actor([batch, np.zeros((1, 3)), np.zeros((1, 3))])[0] if lstm else actor(batch)

    assert action_space.contains(action)
    for path, leaf in spaces.leaves(action_space):
        output = np.array(
            spaces.pick(outputs, path) if len(spaces.leaves(action_space)) > 1 else keras.tree.flatten(outputs)[0]
        )[0, ...]
        if isinstance(leaf, gym_spaces.Box):
            assert leaf.contains(output)
        else:
            counts, starts = spaces.categories(leaf)
            output = starts + [scores.argmax() for scores in np.split(output, np.cumsum(counts)[:-1])]
        np.testing.assert_allclose(np.ravel(output), np.ravel(spaces.pick(action, path)), rtol=1e-3, atol=1e-2)


def test_masks_follow_gymnasiums_conventions():
    layout = ActionLayout(toys.Nested.action_space)
    mask = {"amount": None, "bits": np.int8([0, 2]), "pair": (np.int8([0, 1]), np.int8([1, 0, 1]))}
    assert layout.encode_mask(mask).tolist() == [1, 0, 1, 1] + [1, 1, 1] + [0, 1, 1, 0, 1]
    with pytest.raises(MaskError, match="allows no action"):
        layout.encode_mask({"choice": [0, 0, 0]})
    with pytest.raises(MaskError, match="does not fit"):
        layout.encode_mask({"choice": [1, 1]})


@pytest.mark.parametrize("space", [gym_spaces.Text(5), gym_spaces.Sequence(gym_spaces.Discrete(2))])
def test_other_spaces_are_refused_by_name(space):
    with pytest.raises(UsageError, match=f"{type(space).__name__} spaces are not supported"):
        ActionLayout(gym_spaces.Tuple([gym_spaces.Discrete(2), space]))
