"""What holds for a lone environment holds for a vector's rows and for agents: results, masks, images, time limits."""

import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import FrameStackObservation, TimeLimit

from tests import pitfalls, toys
from tests.envs.test_adapters import Constant, Masked
from tests.envs.test_groups import MODES, collect, native_cartpole, vector
from tests.experience import test_collector
from tests.helpers import plan
from tf_a3c import UsageError, evaluate, load_policy
from tf_a3c.envs import walks
from tf_a3c.envs.vector import LocalVectorEnv
from tf_a3c.monitoring.scoring import Player, score

NAMES = ("observation", "reward", "terminated", "truncated", "info")


def odd_pair(**changes):
    """Each agent's results have these changes."""

    class Odd(pitfalls.Pair):
        def step(self, actions):
            results = zip(NAMES, super().step(actions))
            return [dict.fromkeys(actions, changes[name]) if name in changes else usual for name, usual in results]

    return Odd


def scores(the_plan):
    envs, config = LocalVectorEnv(the_plan.make_env, the_plan.task, [0]), the_plan.config
    player = Player(test_collector.Constant().act, test_collector.Constant.recurrent_size, config.eval_max_steps)
    found = score(envs, 1, player, the_plan.task, [0, 1], lambda episodes: None)
    envs.close()
    return found


@pytest.mark.parametrize("reward", [2, [2.0], np.float32([2]), np.array([[2]])], ids=repr)
def test_an_agents_odd_result_with_one_meaning_is_accepted(reward):
    rollout, report = collect(plan(odd_pair(reward=reward, truncated=[False], info=None), t_max=10, envs_per_worker=2))
    assert rollout.live.all() and not rollout.truncated.any()
    assert [episode[:2] for episode in report.episodes] == [(10, 20)]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"reward": None}, "a reward of None; return one number"),
        ({"reward": "1"}, "a reward of '1'; return one number"),
        ({"reward": np.ones(2)}, "a reward of [1. 1.]; return one number"),
        ({"reward": [np.nan]}, "a reward of nan"),
        ({"terminated": "False"}, "terminated = 'False'; return True or False"),
        ({"info": "fine"}, "info = 'fine'; return a dict"),
    ],
    ids=str,
)
def test_any_other_is_named_as_a_lone_environments_is(changes, words):
    with pytest.raises(UsageError, match=re.escape(f"the environment returned {words}")):
        plan(odd_pair(**changes))


@pytest.mark.parametrize("change", [lambda it: it[:4], lambda it: (it[0], 1.0, *it[2:])], ids=["four", "one reward"])
def test_a_world_must_give_five_dicts(change):
    class Odd(pitfalls.Pair):
        def step(self, actions):
            return change(super().step(actions))

    with pytest.raises(UsageError, match="returned .* each a dict by agent"):
        plan(Odd)


def test_a_bad_last_observation_of_an_agent_gets_one_warning():
    class Ends(pitfalls.Pair):
        def step(self, actions):
            observations, *rest = super().step(actions)
            return observations if self.agents else dict.fromkeys(actions), *rest

    _, report = collect(plan(Ends, t_max=20, envs_per_worker=2))
    assert ["ended its episode, so it is ignored" in line for line, _ in report.warnings] == [True]


class SameStep(pitfalls.SelfResettingVector):
    """It gives no final_obs."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}

    def __init__(self, change=lambda *results: results):
        self.change = change

    def step(self, actions):
        *results, _ = super().step(actions)
        return self.change(*results, {"success": np.ones(8, bool)})


def test_only_a_truncated_row_needs_final_obs():
    rollout, report = collect(plan(SameStep, t_max=20))
    assert rollout.terminated.sum() == 16 and rollout.starts[10].all() and not report.warnings
    assert [(episode.length, episode.info) for episode in report.episodes] == [(10, {"success": True})] * 16
    with pytest.raises(UsageError, match=r'returned a truncated row .* info\["final_obs"\]'):
        plan(lambda: SameStep(lambda seen, paid, ended, never, info: (seen, paid, never, ended, info)))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda seen, paid, *rest: (seen, paid.sum(), *rest), "1 rewards for 8 rows"),
        (lambda seen, paid, *rest: (seen, [None] * 8, *rest), "a reward of None"),
        (lambda seen, *rest: (seen[1:], *rest), "7 observations for 8 rows"),
        (lambda seen, *rest: (seen.repeat(2, 1), *rest), "an observation of shape (2,)"),
        (lambda *results: (*results[:4], [{}] * 8), "info = [{}, {}"),
    ],
)
def test_a_vectors_bad_result_is_named(change, words):
    with pytest.raises(UsageError, match=re.escape(f"the environment returned {words}")):
        plan(lambda: SameStep(change))


def test_a_vector_with_only_one_rows_spaces_as_in_supersuit_gets_the_remedy():
    class Markov(gym.vector.VectorEnv):
        num_envs, observation_space, action_space = 2, toys.Toy.observation_space, toys.Toy.action_space

    with pytest.raises(UsageError, match="single_observation_space.* SuperSuit.* parallel_env"):
        plan(Markov)


@pytest.mark.parametrize(
    ("env", "limit"),
    [
        (lambda: gym.make_vec("Pendulum-v1", 2, max_episode_steps=300), 300),
        (lambda: gym.make_vec("Pendulum-v1", 2, "async", max_episode_steps=300), 300),
        (lambda: SyncVectorEnv([lambda n=n: TimeLimit(gym.make("Pendulum-v1"), n) for n in (7, 999)]), 200),
    ],
    ids=["sync", "async", "unlike rows"],
)
def test_a_vectors_own_time_limit_is_found(env, limit):
    the_plan = plan(env, max_steps=100)
    assert the_plan.traits.time_limit == limit and not scores(the_plan).cut


class Endless(toys.Clock):
    length = 10**6


class Batch(gym.vector.VectorWrapper):
    """As a native vector is, with no environments inside to be seen."""

    unwrapped = property(lambda self: self)


def limited():
    return TimeLimit(Endless(), 4)


@pytest.mark.parametrize("limit", [3, 6])
@pytest.mark.parametrize(
    "env",
    [
        *(pytest.param(vector(limited, mode, 2), id=f"sync {mode}") for mode in MODES),
        pytest.param(lambda: AsyncVectorEnv([limited] * 2), id="async"),
        pytest.param(lambda: AsyncVectorEnv([Endless] * 2, autoreset_mode="SameStep"), id="async without a limit"),
        pytest.param(lambda: Batch(vector(Endless, "Disabled", 2)()), id="native"),
    ],
)
def test_max_episode_steps_cuts_a_vectors_rows(env, limit):
    the_plan = plan(env, max_episode_steps=limit, t_max=14, max_steps=100)
    rollout, report = collect(the_plan)
    cut = rollout.truncated & rollout.live
    assert {episode.length for episode in report.episodes} == {limit} and cut.sum() == len(report.episodes) >= 4
    assert (rollout.next_observations[cut] == limit).all() and (rollout.observations[rollout.starts] == 0).all()
    assert scores(the_plan).returns == [limit] * 2
    assert [seen.ended for seen in walks.wander(the_plan.make_env(), the_plan.task, limit)].index(True) == limit


def test_max_episode_steps_sets_a_native_vectors_own():
    _, report = collect(plan(native_cartpole, max_episode_steps=4, t_max=10))
    assert [episode.length for episode in report.episodes] == [4] * 32


def test_a_limit_that_a_vector_cannot_keep_is_refused():
    with pytest.raises(UsageError, match="--max_episode_steps cannot .* own time limit"):
        plan(SameStep, max_episode_steps=4)
    deaf = type("Deaf", (SameStep,), {"max_episode_steps": 10})
    with pytest.raises(UsageError, match="returned an episode longer than --max_episode_steps"):
        plan(deaf, max_episode_steps=4)


@pytest.mark.parametrize("limit", [3, 6])
def test_max_episode_steps_cuts_a_world(limit):
    simple_spread_v4 = pytest.importorskip("mpe2.simple_spread_v4")
    the_plan = plan(lambda: simple_spread_v4.parallel_env(max_cycles=4), max_episode_steps=limit, t_max=6, max_steps=99)
    rollout, report = collect(the_plan)
    assert {episode.length for episode in report.episodes} == {limit} and not rollout.terminated.any()
    assert rollout.truncated[limit - 1].all() and the_plan.traits.time_limit == limit
    played = scores(the_plan)
    assert (played.lengths, played.cut) == ([limit] * 2, 0)


class NestedMask(toys.Toy):
    """Each of its two choices allows the one option that it shows."""

    length, terminates = 3, False

    def __init__(self, kind, where):
        self.where = where
        self.nest = {"tuple": tuple, "dict": lambda parts: dict(zip("ab", parts))}[kind]
        space_of = spaces.Tuple if kind == "tuple" else spaces.Dict
        self.action_space = space_of(self.nest([spaces.Discrete(2), spaces.Discrete(3)]))
        masks = {"action_mask": space_of(self.nest([spaces.MultiBinary(2), spaces.MultiBinary(3)]))}
        self.observation_space = spaces.Dict({"x": spaces.Box(0, 1, (5,))} | (masks if where == "observation" else {}))

    def see(self):
        parts = [np.eye(n, dtype=np.int8)[self.np_random.integers(n)] for n in (2, 3)]
        self.mask = {"action_mask": self.nest(parts)}
        return {"x": np.concatenate(parts, dtype=np.float32)} | (self.mask if self.where == "observation" else {})

    def info(self):
        return self.mask if self.where == "info" else {}


class BothFirst(Constant):
    def act(self, observations, masks, state):
        return np.zeros((len(observations), 2)), np.zeros((len(observations), 5)), state


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("where", ["info", "observation"])
@pytest.mark.parametrize("kind", ["tuple", "dict"])
def test_nested_masks_are_split_by_row(kind, where, mode):
    the_plan = plan(vector(lambda: NestedMask(kind, where), mode), t_max=8, max_steps=100)
    rollout, _ = collect(the_plan, BothFirst())
    shown, live = the_plan.task.observations.spans["x",], rollout.live
    np.testing.assert_array_equal(rollout.masks, rollout.observations[..., shown])
    np.testing.assert_array_equal(rollout.next_masks[live], rollout.next_observations[live][:, shown])


def test_a_native_vectors_tuple_of_masks_is_split_by_row():
    class Native(SameStep):
        single_action_space = spaces.MultiDiscrete([2, 3])

        def step(self, actions):
            masks = np.eye(2)[np.arange(8) % 2], np.eye(3)[np.arange(8) % 3]
            return *super().step(actions[:, 0])[:4], {"action_mask": masks}

    masks = collect(plan(Native, t_max=2), BothFirst())[0].masks[1]
    assert [np.flatnonzero(mask).tolist() for mask in masks] == [[row % 2, 2 + row % 3] for row in range(8)]


def test_the_first_row_keeps_its_mask_while_another_restarts():
    def masked(length):
        return TimeLimit(Masked("info"), length)

    the_plan = plan(lambda: SyncVectorEnv([lambda: masked(4), lambda: masked(1)], autoreset_mode="Disabled"))
    assert [seen.reward for seen in walks.steps_of(walks.wander(the_plan.make_env(), the_plan.task, 20))] == [1] * 20


@pytest.mark.parametrize("mode", MODES)
def test_integer_keys_in_info(mode):
    class Numbered(toys.Clock):
        def info(self):
            return {0: self.time, "by player": {1: 2.0}}

    _, report = collect(plan(vector(Numbered, mode, 2), t_max=3))
    assert [episode.info for episode in report.episodes] == [{0: 3, "by player": {1: 2.0}}] * 2


class Screen(toys.Toy):
    """Its brightness tells the time."""

    length, terminates = 3, False

    def __init__(self, shape=(40, 40)):
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def see(self):
        return np.full(self.observation_space.shape, 10 + 50 * self.time, np.uint8)


class Screens(pitfalls.Pair):
    _seen = Screen().observation_space

    def pay(self, right):
        return 1.0

    def _show(self):
        super()._show()
        return dict.fromkeys(self.possible_agents, np.full((40, 40), 10 + 50 * self.steps, np.uint8))


def assert_first_row_is(lone, group, **flags):
    flags |= {"frame_size": 36, "t_max": 8, "normalize_observations": False}
    alone, together = plan(lone, stagger=False, **flags), plan(group, **flags)
    assert together.config.network == alone.config.network != "mlp"
    (expected, _), (found, _) = collect(alone), collect(together)
    live = found.live[:, 0]
    for name in ("observations", "next_observations", "starts", "truncated"):
        np.testing.assert_array_equal(getattr(found, name)[live, 0], getattr(expected, name)[: live.sum(), 0])
    assert walks.same(*(walks.wander(it.make_env(), it.task, 5) for it in (alone, together)))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "lone",
    [Screen, lambda: Screen((40, 40, 3)), lambda: FrameStackObservation(Screen(), 3)],
    ids=["grey", "colour", "stack"],
)
def test_a_vectors_images_are_a_lone_environments(lone, mode):
    assert_first_row_is(lone, vector(lone, mode, 2))


def test_an_agents_images_are_a_lone_environments():
    assert_first_row_is(Screen, Screens, max_episode_steps=3)


def test_a_world_of_images_trains_with_replay_and_plays(train):
    flags = {"frame_size": 16, "network": "small", "warmup_steps": 40, "replay_size": 400, "batch_size": 4}
    run = train(Screens, algo="dqn", workers=1, max_steps=120, max_episode_steps=3, eval_episodes=1, **flags)
    policy = load_policy(run.run_dir, Screens)
    assert evaluate(policy, episodes=1)["lengths"] == [3] and run.summary["updates"]
    stack = policy.make_env().stacker.add(Screen().reset()[0], starts=True, row=1)
    assert stack.shape == (4, 16, 16) and policy.act(stack) in (0, 1)


def test_earlier_preprocessing_reads_a_vectors_images_as_it_did():
    grey, colour = (plan(vector(lambda s=s: Screen(s), "NextStep"), preprocessing=2) for s in ((40, 40), (40, 40, 3)))
    assert grey.task.observations.shape == (1600,) and not grey.traits.pictures
    assert colour.task.observations.shape == (4800,) and colour.traits.pictures
