"""Two Dicts with the same parts are one space, in whatever order they list them."""

import functools
import shutil

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tf_a3c
from tests import toys
from tests.helpers import last_weights, long, plan

NUMBER = spaces.Box(-9, 9, (1,))
SMALL = {"workers": 1, "envs_per_worker": 2, "t_max": 8, "hidden_sizes": 8, "deterministic": True, "seed": 0}


class Named(toys.Toy):
    """Swapped parts would fit every shape."""

    length = 5

    def __init__(self, backwards=False):
        def ordered(**parts):
            return spaces.Dict([*parts.items()][:: -1 if backwards else 1])

        self.observation_space = ordered(a=NUMBER, b=NUMBER, inner=spaces.Tuple([ordered(c=NUMBER, d=NUMBER)]))
        self.action_space = ordered(p=spaces.Discrete(3), q=spaces.Discrete(3, start=5), x=NUMBER, y=NUMBER)

    def see(self):
        a, b, c, d = np.float32(self.np_random.random((4, 1)) + [[0], [2], [4], [6]])
        return {"a": a, "b": b, "inner": ({"c": c, "d": d},)}

    def pay(self, action):
        return float(action["p"] - 2 * action["q"] + action["x"][0] - 3 * action["y"][0])


BACKWARDS = functools.partial(Named, backwards=True)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return tf_a3c.train(
        Named, run_dir=tmp_path_factory.mktemp("named"), max_steps=160, eval_episodes=0, **SMALL
    ).run_dir


def test_a_policy_scores_the_same_in_either(first):
    forwards, backwards = (tf_a3c.evaluate(first, env, 3)["mean_return"] for env in (Named, BACKWARDS))
    assert forwards == backwards == tf_a3c.evaluate(tf_a3c.load_policy(first, BACKWARDS), episodes=3)["mean_return"]


@pytest.mark.parametrize("how", ["export", long("vector"), long("keras")])
def test_init_from_trains_the_same_in_either(train, first, how):
    start = tf_a3c.load_policy(first).actor if how == "keras" else first
    weights = []
    for lone in (Named, BACKWARDS):
        env = (lambda lone=lone: gym.vector.SyncVectorEnv([lone] * 2)) if how == "vector" else lone
        weights.append(last_weights(train(env, init_from=start, max_steps=64, **SMALL).run_dir))
    np.testing.assert_array_equal(*weights)


def test_a_resume_trains_and_evaluates_the_same_in_either(first, tmp_path):
    weights, scores = [], []
    for name, env in (("forwards", Named), ("backwards", BACKWARDS)):
        run_dir = shutil.copytree(first, tmp_path / name)
        tf_a3c.train(env, run_dir=run_dir, resume=True, max_steps=240, trust=True)
        weights.append(last_weights(run_dir))
        scores.append(tf_a3c.evaluate(run_dir, Named, 3)["mean_return"])
    np.testing.assert_array_equal(*weights)
    assert scores[0] == scores[1] and (weights[0] != last_weights(first)).any()


def test_a_mask_is_matched_by_name_too(first):
    policy, (observation, _) = tf_a3c.load_policy(first, BACKWARDS), BACKWARDS().reset(seed=0)
    action = policy.act(observation, {"q": np.int8([0, 0, 1]), "p": np.int8([1, 0, 0])})
    assert (action["p"], action["q"]) == (0, 7)


@pytest.mark.long
def test_evaluation_may_have_the_other_order(train):
    flags = SMALL | {"max_steps": 64, "eval_episodes": 2}
    same, other = (train(Named, eval_env=env, **flags).run_dir for env in (Named, BACKWARDS))
    assert tf_a3c.load_policy(same).description["eval_return"] == tf_a3c.load_policy(other).description["eval_return"]


class Renamed(Named):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(
            [(key.replace("b", "z"), it) for key, it in self.observation_space.items()]
        )

    def see(self):
        return {key.replace("b", "z"): value for key, value in super().see().items()}


def test_a_part_of_another_name_is_refused(first):
    with pytest.raises(tf_a3c.UsageError, match="observations"):
        plan(Renamed, init_from=first)
    with pytest.raises(tf_a3c.UsageError, match="observations"):
        tf_a3c.load_policy(first, Renamed)
