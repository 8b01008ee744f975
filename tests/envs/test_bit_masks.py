"""Masks with one value for each bit of a MultiBinary action."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tf_a3c
from tests import toys
from tests.helpers import long
from tf_a3c.envs.actions import ActionLayout

BITS = spaces.MultiBinary(3)
FREE, OFF, ON = [True, True], [True, False], [False, True]


@pytest.mark.parametrize(
    ("space", "mask", "allowed"),
    [
        (BITS, np.array([True, False, True]), [FREE, OFF, FREE]),
        (BITS, [True, False, True], [FREE, OFF, FREE]),
        (BITS, (np.False_,) * 3, [OFF] * 3),
        (BITS, np.int8([1, 0, 2]), [ON, OFF, FREE]),
        (BITS, np.int8([1, 0, 1]), [ON, OFF, ON]),
        (BITS, [ON, FREE, OFF], [ON, FREE, OFF]),
        (spaces.MultiBinary([2, 2]), np.array([[True, False], [False, False]]), [FREE, OFF, OFF, OFF]),
        (spaces.Tuple([spaces.Discrete(2), BITS]), (np.int8([0, 1]), [False, True, True]), [ON, OFF, FREE, FREE]),
        (spaces.Dict(a=spaces.Discrete(2), b=BITS), {"b": [False, True, True]}, [FREE, OFF, FREE, FREE]),
    ],
)
def test_booleans_allow_a_bit_and_integers_fix_it(space, mask, allowed):
    assert ActionLayout(space).encode_mask(mask).reshape(-1, 2).tolist() == allowed


class Switches(toys.Toy):
    """The middle switch must stay off."""

    action_space, length, mask = BITS, 4, np.array([True, False, True])

    def __init__(self, taken):
        self.taken = taken

    def pay(self, action):
        self.taken(tuple(action.tolist()))
        return 0.0


class InInfo(Switches):
    def info(self):
        return {"action_mask": self.mask}


class InMethod(Switches):
    def action_masks(self):
        return self.mask.tolist()


class InObservation(Switches):
    """A vector turns these booleans into the space's own int8."""

    observation_space = spaces.Dict(action_mask=BITS)

    def see(self):
        return {"action_mask": self.mask}


class InObservationAsIntegers(InObservation):
    mask = np.int8([1, 0, 1])


class AsInGymnasium(InObservation):
    observation_space, mask = spaces.Dict(action_mask=spaces.Box(0, 2, (3,), np.int8)), np.int8([2, 0, 2])


@pytest.mark.parametrize(
    ("kind", "vector"),
    [
        (InInfo, True),
        long(InMethod, False),
        long(InObservation, True),
        long(InObservationAsIntegers, False),
        long(AsInGymnasium, False),
    ],
)
def test_training_and_the_policy_take_every_allowed_action_and_no_other(train, kind, vector):
    taken, allowed = set(), set(itertools.product((0, 1), (0,), (0, 1)))

    def lone():
        return kind(taken.add)

    env = (lambda: gym.vector.SyncVectorEnv([lone] * 2)) if vector else lone
    run_dir = train(env, workers=1, deterministic=True, max_steps=200, hidden_sizes=4).run_dir
    assert taken == allowed
    taken.clear()
    tf_a3c.evaluate(run_dir, lone, episodes=20, sample=True)
    assert taken == allowed
