"""A3C on tiny environments whose true answers are known."""

import functools

import numpy as np
import pytest
from gymnasium import spaces
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tf_a3c
from tests import toys
from tests.helpers import last_state, last_weights, load_keras, long, mean_return, plan, rows
from tf_a3c.algorithms import actor_critic
from tf_a3c.envs.actions import ActionLayout
from tf_a3c.models import choosing


@pytest.fixture
def learn(train):
    return functools.partial(train, deterministic=True)


# An LSTM's memory after step n is trained only by episodes longer than n, so those episodes vary.
RECURRENT = {"lstm": True, "vtrace": True, "reward_shift": 2, "reward_scale": 0.5, "env_kwargs": {"longest": 30}}


@pytest.mark.xla
@pytest.mark.parametrize("flags", [{}, long(RECURRENT)])
def test_a_time_limit_bootstraps_from_the_true_last_observation(learn, flags):
    critic = load_keras(learn(toys.TwoStates, gamma=0.9, max_steps=50_000, **flags).run_dir, "critic")
    states, recurrent_state = np.float32([[1], [0]]), np.zeros((2, 64), np.float32)
    values = critic([states, recurrent_state, recurrent_state])[0] if flags else critic(states)
    np.testing.assert_allclose(values, [[10], [0]], atol=0.3)


def test_the_entropy_bonus_has_its_textbook_weight(learn):
    flags = {"entropy_beta": 1, "normalize_returns": False, "normalize_advantages": False}
    scores = np.array(load_keras(learn(toys.Bandit, max_steps=40_000, **flags).run_dir)(np.zeros((1, 1))))[0]
    assert 1 / (1 + np.exp(scores[1] - scores[0])) == pytest.approx(np.e / (1 + np.e), abs=0.03)


@pytest.mark.long
def test_scale_and_offset_do_not_matter(learn):
    env = functools.partial(toys.Match, scale=100, shift=-1000, offset=1000)
    assert mean_return(tf_a3c.load_policy(learn(env, max_steps=30_000).run_dir), env()) == 5 * -900


@pytest.mark.long
def test_a_huge_reward_keeps_everything_finite(learn):
    run_dir = learn(toys.Bandit, env_kwargs={"prize": 1e6}, entropy_beta=0, max_steps=30_000).run_dir
    assert np.isfinite(last_weights(run_dir)).all()
    assert float(load_keras(run_dir, "critic")(np.zeros((1, 1)))[0, 0]) == pytest.approx(1e6, rel=0.05)


@pytest.mark.long
@pytest.mark.parametrize(("length", "optimizer"), [(1, "adam"), (9, "rmsprop")])
def test_episodes_of_one_step_and_of_one_more_than_a_rollout(learn, length, optimizer):
    run_dir = learn(toys.Match, env_kwargs={"length": length}, t_max=8, optimizer=optimizer, max_steps=20_000).run_dir
    assert mean_return(tf_a3c.load_policy(run_dir), toys.Match(length)) == length


@pytest.mark.parametrize(("workers", "stale"), [long(1, False), (16, True)])
def test_vtrace_discounts_stale_experience_and_only_that(learn, workers, stale):
    run_dir = learn(toys.Match, vtrace=True, workers=workers, actor_lr=3e-3, max_steps=10_000).run_dir
    weight = EventAccumulator(str(run_dir / "tensorboard")).Reload().Scalars("train/vtrace_weight")[0].value
    assert weight < 0.98 if stale else weight == pytest.approx(1, abs=1e-4)
    assert mean_return(tf_a3c.load_policy(run_dir), toys.Match()) == 5


def test_hogwild_learns(train):
    run_dir = train("tests.toys:Match-v0", hogwild=True, workers=4, max_steps=30_000).run_dir
    assert mean_return(tf_a3c.load_policy(run_dir), toys.Match()) == 5


def test_reused_buffers_and_scribbled_actions_change_nothing(learn):
    tidy, messy = (learn(toys.Drift, env_kwargs={"messy": m}, max_steps=2000).run_dir for m in (False, True))
    np.testing.assert_array_equal(last_weights(tidy), last_weights(messy))


@pytest.mark.long
@pytest.mark.parametrize("infinite", [False, True])
def test_every_mean_converges_within_uneven_bounds(learn, infinite):
    """The narrowest action hardly moves the reward. Unless its σ shrinks, the best mean is nearer the bound."""
    env, narrowing = toys.Reach(infinite), {"entropy_beta": 0, "std_speed": 10}
    steps = 50_000 if infinite else 200_000
    run_dir = learn(toys.Reach, env_kwargs={"infinite": infinite}, t_max=8, max_steps=steps, **narrowing).run_dir
    action = np.array(load_keras(run_dir)(np.zeros((1, 1))))[0]
    tolerance = 0.1 if infinite else 0.1 * (env.HIGH - env.LOW)
    assert env.action_space.contains(action) and (np.abs(action - env.point) < tolerance).all()


@pytest.mark.parametrize("t_max", [long(5), 7, long(20)])
def test_an_lstm_recalls_a_bit(learn, t_max):
    run_dir = learn(toys.Recall, lstm=True, lstm_size=16, t_max=t_max, max_steps=40_000).run_dir
    assert mean_return(tf_a3c.load_policy(run_dir), toys.Recall(), 200) > 0.95


@pytest.mark.long
@pytest.mark.parametrize(("lstm", "previous"), [(False, False), (False, True), (True, True)])
def test_nothing_is_recalled_without_an_lstm_or_across_a_reset(learn, lstm, previous):
    run_dir = learn(toys.Recall, env_kwargs={"previous": previous}, lstm=lstm, t_max=20, max_steps=40_000).run_dir
    assert np.mean([row["return"] for row in rows(run_dir)[-2000:]]) == pytest.approx(0.5, abs=0.05)


@pytest.mark.long
def test_masks_hold_in_training_evaluation_and_play(learn):
    """The environment itself raises on a masked action."""
    flags = {"lstm": True, "lstm_size": 16, "eval_episodes": 10, "max_steps": 60_000}
    result = learn(toys.Recall, env_kwargs={"masked": True}, **flags)
    policy = tf_a3c.load_policy(result.run_dir)
    assert result.summary["best_eval_return"] == 1
    assert mean_return(policy, toys.Recall(masked=True)) > 0.95
    assert mean_return(policy, toys.Recall(masked=True), sample=True) > 0.8


@pytest.mark.long
def test_nested_and_offset_spaces_learn(learn):
    run_dir = learn(toys.Nested, noisy=True, std_speed=10, t_max=8, max_steps=40_000).run_dir
    assert mean_return(tf_a3c.load_policy(run_dir), toys.Nested()) > 4.8


@pytest.mark.long
@pytest.mark.parametrize("network", ["tests.toys:narrow_network", toys.residual_network])
def test_a_network_of_the_users_own_learns_and_exports(learn, network):
    run_dir = learn(toys.Match, network=network, max_steps=10_000).run_dir
    assert mean_return(tf_a3c.load_policy(run_dir), toys.Match(), 20) == 5
    assert np.argmax(load_keras(run_dir)(np.float32([[0], [1]])), axis=1).tolist() == [0, 1]


def test_pictures_learn(learn):
    run_dir = learn(toys.Pictures, network="small", frame_size=24, grayscale=False, gamma=0.5, max_steps=3000).run_dir
    policy = tf_a3c.load_policy(run_dir)
    assert mean_return(policy, policy.make_env(), 2) == 6


@pytest.mark.long
def test_short_rollouts_learn_to_stay_alive(learn):
    """With --nonormalize_critic the values before a fall run away, and episodes stay under 100 steps."""
    flags = {"workers": 2, "t_max": 8, "gae_lambda": 0.8, "actor_lr": 1e-3, "critic_lr": 2e-3, "anneal_lr": False}
    run_dir = learn("CartPole-v1", envs_per_worker=8, max_steps=40_000, **flags).run_dir
    assert np.mean([row["length"] for row in rows(run_dir)[-30:]]) > 150


class InUnits(toys.Match):
    def __init__(self, seen, paid):
        super().__init__(scale=paid)
        self.seen = np.float32(seen)

    def see(self):
        return super().see() * self.seen


@pytest.mark.long
@pytest.mark.parametrize("unit", [1e-12, 1e20])
def test_units_never_matter(learn, unit):
    run_dir = learn(InUnits, env_kwargs={"seen": unit, "paid": unit}, max_steps=10_000).run_dir
    assert mean_return(tf_a3c.load_policy(run_dir), InUnits(unit, 1), 20) == 5
    assert np.argmax(load_keras(run_dir)(np.float32([[0], [unit]])), axis=1).tolist() == [0, 1]


class LatePrize(toys.Match):
    steps = 0

    def pay(self, action):
        self.steps += 1
        return 1e15 * super().pay(action) * (self.steps > 100)


@pytest.mark.long
def test_a_first_reward_after_a_long_silence_is_learned_from(learn):
    assert mean_return(tf_a3c.load_policy(learn(LatePrize, max_steps=20_000).run_dir), toys.Match(), 20) == 5


def test_the_critics_noise_is_not_magnified_where_nothing_is_paid():
    noise = np.float32([1e-4, -1e-4])
    np.testing.assert_allclose(actor_critic.standardise(noise, 0 * noise), [0.01, -0.01])


def test_the_horizon_grows_geometrically_from_initial_gamma():
    flags = plan("Pendulum-v1", initial_gamma=0.9, gamma=0.999).config
    assert [flags.discount(progress, False) for progress in (0, 0.5, 1)] == pytest.approx([0.9, 0.99, 0.999])
    assert [flags.discount(progress, True) for progress in (0, 0.5, 1)] == pytest.approx([0.99, 0.999, 0.999])
    assert plan("Pendulum-v1", gamma=0.7).config.discount(0, True) == 0.7


def test_the_kl_between_two_policies():
    layout = ActionLayout(spaces.Tuple([spaces.Discrete(3), spaces.Box(-np.inf, np.inf, (1,))]))
    spread = choosing.spread_for(0.5 - choosing.SMALLEST_STD)
    old, new = np.array([[0, 0, 9, 1, spread]]), np.array([[np.log(3), 0, -9, 2, spread]])
    expected = 0.5 * np.log(0.5 / 0.75) + 0.5 * np.log(0.5 / 0.25) + 0.5 * (1 / 0.5) ** 2
    assert choosing.divergence(layout, old, new, np.array([[True, True, False]])) == pytest.approx(expected)


def test_a_bound_on_the_kl_tames_a_rate_that_is_far_too_high(learn):
    run_dir = learn(toys.Drift, actor_lr=0.05, max_kl=0.01, t_max=4, max_steps=20_000).run_dir
    assert last_state(run_dir)["store"]["actor_scale"] < 0.2


def test_lambda_follows_the_discount_if_asked_to():
    discounts = np.float32([[0, 0.96, 1]])  # A terminal step, a usual one, and an idle one.
    assert float(actor_critic.gae_lambda(plan(toys.Drift, fit_lambda=True).config, discounts)) == pytest.approx(0.8)
    assert actor_critic.gae_lambda(plan(toys.Drift, gae_lambda=0.3).config, discounts) == 0.3


@pytest.mark.parametrize("terminates", [True, long(False)])
def test_a_run_notes_terminations_and_a_new_gamma_ends_the_growth(train, terminates):
    run_dir = train(toys.Clock, env_kwargs={"terminates": terminates}, initial_gamma=0.9, max_steps=100).run_dir
    assert last_state(run_dir)["store"]["ledger"]["terminates"] == terminates
    assert "--initial_gamma" in (run_dir / "config.flags").read_text()
    train(run_dir=run_dir, resume=True, gamma=0.5)
    assert "--initial_gamma" not in (run_dir / "config.flags").read_text()
