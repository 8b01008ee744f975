import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import toys
from tests.experience.test_collector import SNAPSHOT, Constant
from tests.helpers import assert_matches, collector_for, plan
from tf_a3c import UsageError
from tf_a3c.algorithms import q_learning
from tf_a3c.envs.actions import ActionLayout
from tf_a3c.experience import exploration, replay
from tf_a3c.experience.priorities import Priorities, SumTree
from tf_a3c.experience.replay import ReplayBuffer


class Numbered(toys.Toy):
    """Episodes of random length and ending. Each picture shows, and each step pays, a new number."""

    observation_space, number = spaces.Box(0, 255, (32, 32), np.uint8), 0

    def __init__(self, env_index=0):
        self.number = 120 * env_index

    def begin(self):
        self.length, self.terminates = self.np_random.integers(1, 7), self.np_random.random() < 0.5

    def see(self):
        self.number += 1
        return np.full((32, 32), self.number % 256, np.uint8)

    def pay(self, action):
        return self.number + 1.0


@given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 14), st.booleans())
def test_samples_are_those_of_a_plain_list_however_the_rings_wrap(n_step, stack, rollouts, prioritized):
    flags = {"frame_size": 16, "frame_stack": stack, "envs_per_worker": 2, "t_max": 4, "network": "mlp"}
    the_plan = plan(Numbered, algo="dqn", replay_size=40, n_step=n_step, gamma=0.5, prioritized=prioritized, **flags)
    recurrent_state, collector = (
        ReplayBuffer(the_plan.config, the_plan.task, np.random.default_rng(0)),
        collector_for(the_plan, Constant()),
    )
    steps = {}  # By the number of the picture that each step began with.
    for _ in range(rollouts):
        recurrent_state.add(rollout := collector.collect(SNAPSHOT)[0])
        for at in np.ndindex(4, 2):
            fields = ("observations", "rewards", "terminated", "truncated", "next_observations")
            steps[int(rollout.observations[at][-1, 0, 0])] = [getattr(rollout, field)[at] for field in fields]

    _, batch = recurrent_state.sample(progress=0)
    for seen, reward, discount, then in zip(
        batch.observations, batch.rewards, batch.discounts, batch.next_observations
    ):
        number, expected_reward, expected_discount = int(seen[-1, 0, 0]), 0.0, 1.0
        np.testing.assert_array_equal(seen, steps[number][0])
        for ahead in range(n_step):
            _, paid, terminated, truncated, last = steps[number + ahead]
            expected_reward, expected_discount = (
                expected_reward + expected_discount * paid,
                expected_discount * 0.5 * ~terminated,
            )
            if terminated or truncated or number + ahead + 1 not in steps:
                break
        assert (reward, discount) == (expected_reward, expected_discount)
        np.testing.assert_array_equal(then, last)


class Remembering(Constant):
    """Its recurrent state is the numbers of the last two pictures."""

    recurrent_size = 2

    def act(self, observations, masks, recurrent_state):
        following = np.stack([recurrent_state[:, 1], observations[:, -1, 0, 0]], axis=1)
        return super().act(observations, masks, following)


@given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 14), st.integers(2, 5), st.booleans())
def test_windows_are_those_of_a_plain_list_however_the_rings_wrap(n_step, stack, rollouts, window, prioritized):
    flags = {"frame_size": 16, "frame_stack": stack, "envs_per_worker": 2, "t_max": 4, "network": "mlp"}
    flags |= {"lstm": True, "lstm_size": 1, "lstm_window": window, "prioritized": prioritized}
    the_plan = plan(Numbered, algo="dqn", replay_size=40, n_step=n_step, **flags)
    buffer = ReplayBuffer(the_plan.config, the_plan.task, np.random.default_rng(0))
    collector, pictures, cuts = collector_for(the_plan, Remembering()), [[], []], set()
    histories = {}  # For each picture's number: its episode so far.
    for _ in range(rollouts):
        buffer.add(rollout := collector.collect(SNAPSHOT)[0])
        for t, b in np.ndindex(4, 2):
            seen, then = rollout.observations[t, b], rollout.next_observations[t, b]
            if rollout.starts[t, b]:
                histories[number_of(seen)] = [seen]
                pictures[b].append(number_of(seen))
            histories[number_of(then)] = [*histories[number_of(seen)], then]
            pictures[b].append(number_of(then))
            cuts |= {number_of(then)} if rollout.truncated[t, b] else set()
    whole = {number for ring in pictures for number in (ring[stack - 21 :] if len(ring) > 20 else ring)}

    _, batch = buffer.sample(size=200)
    for side, windows in enumerate([batch.observations, batch.next_observations]):
        for seen, state, length in zip(windows, batch.first_states[:, side], batch.lengths[:, side], strict=True):
            *before, last = histories[number_of(seen[length - 1])]
            before = before[:-1] if number_of(last) in cuts else before
            expected = [*[it for it in before if number_of(it) in whole][1 - window :], last]
            np.testing.assert_array_equal(seen[:length], expected)
            assert state.tolist() == [0, 0, *map(number_of, before[: len(before) + 1 - length])][-2:]


def number_of(stack):
    return int(stack[-1, 0, 0])


@pytest.mark.parametrize("name", ["nstep_fixed_n3", "nstep_fixed_n7"])
def test_n_step_vectors(vectors, name):
    inputs, found = vectors[name]["inputs"], []
    for rewards, discounts, next_values in zip(inputs["rewards"], inputs["discounts"], inputs["next_values"]):
        ahead = np.arange(5)[:, None] + np.arange(inputs["n"])
        at = np.minimum(ahead, 4)
        total, discount, taken = replay.n_step_sums(np.take(rewards, at), np.take(discounts, at), ahead < 5)
        found.append(total + discount * np.take(next_values, np.arange(5) + taken - 1))
    assert_matches(vectors[name], "returns", found)


@given(st.lists(st.floats(0.01, 100), min_size=2, max_size=80, unique=True), st.sampled_from(["proportional", "rank"]))
@settings(max_examples=25)
def test_sampling_frequencies_match_priorities(errors, kind):
    errors, rows = np.float32(errors), np.arange(len(errors)) * 37
    priorities, rng = Priorities(3000, kind, alpha=0.7), np.random.default_rng(0)
    priorities.admit(rows, np.ones(len(rows), bool))
    priorities.update(rows, -errors)
    ranks = len(errors) - np.argsort(np.argsort(errors + np.float32(1e-6), kind="stable"))
    masses = errors**0.7 if kind == "proportional" else ranks**-0.7
    drawn = np.concatenate([priorities.draw(50, 0.5, rng)[0] for _ in range(200)])
    np.testing.assert_allclose(np.bincount(drawn, minlength=3000)[rows] / 10_000, masses / masses.sum(), atol=0.01)
    assert set(drawn) <= set(rows)

    drawn, weights = priorities.draw(50, 0.5, rng)
    expected = (len(rows) * masses[drawn // 37] / masses.sum()) ** -0.5
    np.testing.assert_allclose(weights, expected / expected.max(), rtol=1e-3)


def test_a_row_with_no_mass_is_never_found_even_at_the_edges():
    tree = SumTree(5000)
    tree.set(np.array([70, 4000]), [0.1, 0.2])
    assert tree.find(np.array([0, 0.33, 0.34, 1])).tolist() == [70, 70, 4000, 4000]


def test_a_replay_too_big_for_the_machine_is_refused_with_its_size():
    with pytest.raises(UsageError, match=r"--replay_size=1000000000 needs 7,0\d\d\.\d GB"):
        plan("ALE/Pong-v5", algo="dqn", replay_size=1e9)


def test_each_worker_draws_its_final_epsilon_as_in_the_paper():
    finals = [q_learning.paper_final_epsilon(0, worker) for worker in range(3000)]
    assert [finals.count(e) / 3000 for e in (0.1, 0.01, 0.5)] == pytest.approx([0.4, 0.3, 0.3], abs=0.03)


@pytest.mark.parametrize(("steps", "epsilon"), [(0, 1), (500, 0.6), (5000, 0.2)])
def test_epsilon_follows_the_global_steps_and_explores_within_the_mask(steps, epsilon):
    policy = exploration.EpsilonGreedy(Constant(options=3), final=0.2, steps=1000, rng=np.random.default_rng(0))
    policy.sync(SNAPSHOT._replace(steps=steps))
    actions = policy.act(np.zeros((9000, 1)), np.tile([True, False, True], (9000, 1)), None)[0]
    assert np.bincount(actions[:, 0].astype(int)) / 9000 == pytest.approx([1 - epsilon / 2, 0, epsilon / 2], abs=0.02)


@pytest.mark.parametrize(("kind", "correlation"), [("gaussian", 0), ("ou", 0.85)])
def test_action_noise_has_its_correlation_and_decays(kind, correlation):
    policy = exploration.ActionNoise(
        Constant(), ActionLayout(spaces.Box(0, 9, (1,))), kind, 0.1, 0.5, 1000, np.random.default_rng(0)
    )
    policy.sync(SNAPSHOT._replace(progress=1.0))
    recurrent_state, actions = np.zeros((2000, 1), np.float32), []
    for _ in range(40):
        action, _, recurrent_state = policy.act(np.zeros((2000, 1)), None, recurrent_state)
        actions.append(action[:, 0])
    assert np.corrcoef(actions[-2:])[0, 1] == pytest.approx(correlation, abs=0.05)
    assert actions[-1].std() == pytest.approx(0.05 / np.sqrt(1 - correlation**2), rel=0.06)
