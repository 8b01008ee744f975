"""Hindsight keeps GoalEnv's contract. A walker stands at 1, 2, 3 and 4 in turn, so every label is known."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from tests.helpers import collector_for, plan
from tf_a3c.envs import goals
from tf_a3c.experience.hindsight import HindsightBuffer
from tf_a3c.experience.records import Snapshot

GAMMA, FAR = 0.5, 7
PLACE = spaces.Box(0, FAR, (2,))
# Each kind of goal: its space, a place as such a goal, and one goal or a batch as places.
KINDS = {
    "Box": (PLACE, lambda n: np.float32([n, 1]), lambda goal: goal[..., 0]),
    "Discrete": (spaces.Discrete(8, start=10), lambda n: n + 10, lambda goal: goal - 10),
    "MultiBinary": (spaces.MultiBinary(3), lambda n: np.int8(n >> np.arange(3) & 1), lambda goal: goal @ [1, 2, 4]),
    "Dict": (
        spaces.Dict([("half", spaces.Discrete(4)), ("odd", spaces.Box(0, 1, (1,)))]),
        lambda n: {"half": n // 2, "odd": np.float32([n % 2])},
        lambda goal: 2 * goal["half"] + goal["odd"][..., 0],
    ),
}


class Walk(gym.Env):
    """Pays minus the distance to its goal."""

    action_space = spaces.Discrete(2)

    def __init__(self, kind="Box", goal=FAR):
        (space, self.as_goal, self.as_place), self.goal, self.episode = KINDS[kind], goal, 0
        parts = {"achieved_goal": space, "desired_goal": space, "observation": spaces.Box(0, np.inf, (2,))}
        self.observation_space = spaces.Dict(parts)

    def distance(self, achieved, desired):
        return np.abs(self.as_place(achieved) - self.as_place(desired))

    def compute_reward(self, achieved, desired, info):
        return -self.distance(achieved, desired)

    def see(self):
        where = np.float32([self.place, self.episode])
        return {
            "achieved_goal": self.as_goal(self.place),
            "desired_goal": self.as_goal(self.goal),
            "observation": where,
        }

    def pay(self):
        return -float(abs(self.goal - self.place))

    def over(self):
        return False

    def reset(self, *, seed=None, options=None):
        self.place, self.episode, self.info = 0, self.episode + 1, {}
        return self.see(), {}

    def step(self, action):
        self.place += 1
        self.info["toll"] = self.place / 10  # One dict for the whole episode.
        return self.see(), self.pay(), self.over(), self.place == 4, self.info


class Forward:
    recurrent_size, noise = 0, np.zeros(0, np.float32)

    def sync(self, snapshot):
        pass

    def act(self, observations, masks, state):
        return np.zeros((len(observations), 1), np.float32), state, state


class Replayed:
    """What replay gives after several episodes in one rollout."""

    def __init__(self, env):
        the_plan = plan(env, algo="dqn", her=True, gamma=GAMMA, envs_per_worker=2, t_max=24, replay_size=200)
        collector, layout, self.warnings = collector_for(the_plan, Forward()), the_plan.task.observations, set()
        replay = HindsightBuffer(
            the_plan.config, the_plan.task, np.random.default_rng(0), collector.call,
            lambda topic, line: self.warnings.add(line),
        )  # fmt: skip
        replay.add(collector.collect(Snapshot(None, None, None, 0, 0))[0])
        batch, walker = replay.sample(size=3000)[1], env().unwrapped
        walker.reset()
        desired, codes = goals.find(layout).desired, []
        for walker.goal in range(FAR + 1):
            codes.append(layout.encode(walker.see())[desired])
        matches = (batch.observations[:, None, desired] == codes).all(axis=2)
        assert matches.any(axis=1).all()
        place, self.episode = batch.observations[:, layout.spans["observation",]].T
        self.place, self.goal = place + 1, matches.argmax(axis=1)
        self.rewards, self.ended = batch.rewards, batch.discounts == 0
        self.distance = np.abs(self.goal - self.place)
        self.pairs = set(zip(self.place.tolist(), self.goal.tolist()))


EVERY_PAIR = {(place, goal) for place in range(1, 5) for goal in (*range(place, 5), FAR)}


class PairsOnly(Walk):
    """It would read a batch as one pair, with no error."""

    def compute_reward(self, achieved, desired, info):
        return -float(np.linalg.norm(self.distance(achieved, desired)))


class BatchesOnly(Walk):
    def compute_reward(self, achieved, desired, infos):
        return -self.distance(achieved, desired).reshape(infos.shape[0])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("env", [PairsOnly, BatchesOnly])
def test_any_goal_space_is_paid_for_by_pairs_or_by_batches(env, kind):
    found = Replayed(lambda: env(kind))
    assert found.pairs == EVERY_PAIR and not found.warnings and not found.ended.any()
    np.testing.assert_array_equal(found.rewards, -found.distance)


def test_the_two_goals_may_list_their_parts_in_different_orders():
    def env():
        walk = Walk("Dict")
        walk.observation_space["achieved_goal"] = spaces.Dict([*KINDS["Dict"][0].items()][::-1])
        return walk

    found = Replayed(env)
    assert found.pairs == EVERY_PAIR
    np.testing.assert_array_equal(found.rewards, -found.distance)


class Toll(Walk):
    def compute_reward(self, achieved, desired, info):
        return -self.distance(achieved, desired) * info["toll"]

    def pay(self):
        return super().pay() * self.place / 10


class BatchedToll(Toll):
    def compute_reward(self, achieved, desired, infos):
        return -self.distance(achieved, desired) * [info["toll"] for info in infos]


@pytest.mark.parametrize("env", [Toll, BatchedToll])
def test_each_step_has_its_own_info(env):
    found = Replayed(env)
    np.testing.assert_allclose(found.rewards, -found.distance * found.place / 10, atol=1e-6)
    assert found.pairs == EVERY_PAIR and not found.warnings


class Arrives(Walk):
    def over(self):
        return self.place == self.goal


class SaysSo(Arrives):
    def compute_terminated(self, achieved, desired, info):
        return self.distance(achieved, desired) == 0


class SaysSoInBatches(Arrives):
    def compute_terminated(self, achieved, desired, infos):
        return self.distance(achieved, desired).reshape(infos.shape[0]) == 0


@pytest.mark.parametrize("env", [SaysSo, SaysSoInBatches])
@pytest.mark.parametrize("goal", [3, FAR])
def test_a_step_ends_its_episode_just_where_it_meets_the_new_goal(env, goal):
    found = Replayed(lambda: env(goal=goal))
    assert (1, 1) in found.pairs
    np.testing.assert_array_equal(found.ended, found.distance == 0)


class Falls(SaysSo):
    def over(self):
        return self.place == 3


class Overshoots(Walk):
    """Only a goal that is passed ends the episode, so the last step's own place would not have."""

    def over(self):
        return self.place > self.goal

    def compute_terminated(self, achieved, desired, info):
        return self.as_place(achieved) > self.as_place(desired)


class NeverSays(Falls):
    def compute_terminated(self, achieved, desired, info):
        raise NotImplementedError


def test_an_ending_goes_with_the_goal_that_caused_it_and_any_other_stays():
    found = Replayed(lambda: Overshoots(goal=2))
    assert {(3, 2), (3, 3)} <= found.pairs
    np.testing.assert_array_equal(found.ended, found.place > found.goal)
    found = Replayed(Falls)
    np.testing.assert_array_equal(found.ended, (found.place == 3) | (found.distance == 0))


@pytest.mark.parametrize("env", [NeverSays, lambda: Arrives(goal=3)])
def test_without_compute_terminated_only_real_endings_end(env):
    found = Replayed(env)
    np.testing.assert_array_equal(found.ended, found.place == 3)


def test_a_bug_in_compute_terminated_is_not_taken_for_its_absence():
    class Misspelt(Walk):
        def compute_terminated(self, achieved, desired, info):
            return self.distanse(achieved, desired) == 0

    with pytest.raises(Exception, match="distanse"):
        Replayed(Misspelt)


def test_reward_wrappers_apply_to_new_goals_from_the_inside_out():
    def env():
        return gym.wrappers.ClipReward(gym.wrappers.TransformReward(Walk(), lambda reward: 2 * reward + 1), -4, 0)

    found = Replayed(env)
    np.testing.assert_array_equal(found.rewards, np.clip(1 - 2 * found.distance, -4, 0))
    assert not found.warnings and plan(env, algo="auto").config.her


def test_a_wrapper_with_its_own_compute_reward_is_not_applied_twice():
    class Doubled(gym.RewardWrapper):
        def reward(self, reward):
            return 2 * reward

        def compute_reward(self, *arguments):
            return 2 * self.env.compute_reward(*arguments)

    found = Replayed(lambda: Doubled(Walk()))
    np.testing.assert_array_equal(found.rewards, -2 * found.distance)


class Effort(Walk):
    def pay(self):
        return super().pay() - self.place / 4


def test_auto_takes_hindsight_only_where_steps_pay_what_compute_reward_does():
    assert all(plan(env, algo="auto").config.her for env in (Walk, BatchesOnly, Toll))
    planned = plan(Effort, algo="auto")
    assert not planned.config.her and any("compute_reward" in note for note in planned.notes)


def test_asked_for_anyway_it_keeps_the_difference_and_says_so():
    found = Replayed(Effort)
    np.testing.assert_array_equal(found.rewards, -found.distance - found.place / 4)
    assert len(found.warnings) == 1


def test_a_step_is_judged_by_the_goal_that_it_aimed_at():
    class Moves(Walk):
        def step(self, action):
            _, *rest = super().step(action)
            self.goal = 13 - self.goal
            return self.see(), *rest

    found = Replayed(Moves)
    np.testing.assert_array_equal(found.rewards, -found.distance)
    assert not found.warnings


@pytest.mark.parametrize("part", ["achieved_goal", "observation", None])
def test_a_bad_last_observation_gives_no_goal_and_spoils_no_other_episode(part):
    class Explodes(Walk):
        def step(self, action):
            observation, reward, _, truncated, info = super().step(action)
            if truncated and self.episode % 2 == 0:
                return part and observation | {part: np.full(2, np.nan)}, reward, True, False, info
            return observation, reward, False, truncated, info

    found = Replayed(Explodes)
    np.testing.assert_array_equal(found.rewards, -found.distance)
    assert set(found.episode[found.goal != FAR]) >= {1, 3, 5} and plan(Explodes, algo="auto").config.her
