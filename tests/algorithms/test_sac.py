"""SAC on tiny environments whose true answers are known."""

import functools
import os
import threading

import numpy as np
import pytest
from gymnasium import spaces

import tf_a3c
from tests import toys
from tests.algorithms.test_value_learners import FarReach, TwoStatesSteered
from tests.helpers import last_weights, load_keras, plan, wait_until
from tf_a3c.algorithms import Worker, sac
from tf_a3c.envs.actions import ActionLayout
from tf_a3c.models import choosing
from tf_a3c.models.distributions import squashed_sample

SMALL = {"workers": 1, "hidden_sizes": 32, "batch_size": 64, "warmup_steps": 100, "updates_per_step": 1}
QUICK = {"tau": 0.1, "actor_lr": 3e-3, "critic_lr": 3e-3, "temperature_lr": 1e-2, "anneal_lr": True}


@pytest.fixture
def learn(train):
    return functools.partial(train, algo="sac", deterministic=True, **SMALL)


def test_the_squashed_density_integrates_to_one_and_acting_draws_from_it():
    layout, outputs = ActionLayout(spaces.Box(2, 6, (1,))), np.float32([[0.7, 0.3]])
    noise = np.linspace(-4.5, 4.5, 2001, dtype=np.float32)[:, None]
    actions, log_probs = (x.numpy().ravel() for x in squashed_sample(layout, outputs, noise))
    assert np.trapezoid(np.exp(log_probs), actions) == pytest.approx(1, abs=1e-3)
    drawn = choosing.sample_squashed(layout, np.random.default_rng(0), outputs.repeat(40_000, 0), None)
    assert drawn.mean() == pytest.approx(np.trapezoid(actions * np.exp(log_probs), actions), abs=0.01)
    assert np.isfinite(squashed_sample(layout, np.float32([[500, 0]]), noise)[1]).all()


@pytest.mark.parametrize(("pessimistic", "value"), [(True, 1), (False, 2)])
def test_the_twins_give_their_minimum_or_their_mean(pessimistic, value):
    class Twins:
        def value(self, features, actions, critic):
            return {"critic": 3.0, "twin_critic": 1.0}[critic]

    assert sac.twin_q(Twins(), None, None, pessimistic) == value


@pytest.mark.parametrize(
    ("terminates", "always", "expected"), [(True, False, True), (False, False, False), (False, True, True)]
)
def test_it_is_pessimistic_once_an_episode_has_terminated(learn, monkeypatch, terminates, always, expected):
    batches, update = [], Worker.update
    monkeypatch.setattr(Worker, "update", lambda self, batch, rows: batches.append(batch) or update(self, batch, rows))
    monkeypatch.setattr(TwoStatesSteered, "terminates", terminates)
    learn(TwoStatesSteered, always_pessimistic=always, max_steps=120)
    assert set(batches[-1].pessimistic) == {expected}


def test_flags_of_the_last_release_keep_the_minimum(tmp_path):
    (tmp_path / "config.flags").write_text("# tf_a3c flags, format 3\n--algo=sac\n--initial_temperature=0.2\n")
    assert plan(toys.Drift, flagfile=str(tmp_path / "config.flags")).config.always_pessimistic
    assert not plan(toys.Drift, algo="sac").config.always_pessimistic


@pytest.mark.xla
@pytest.mark.parametrize("abreast", [1, 2])
def test_a_time_limit_bootstraps_from_the_true_last_observation(learn, monkeypatch, abreast):
    """No action is better than another, so α falls to nothing and the soft values are the plain ones."""
    monkeypatch.setattr(sac.Flags, "updates_abreast", abreast)
    critic = load_keras(learn(TwoStatesSteered, gamma=0.9, max_steps=3000, **QUICK).run_dir, "critic")
    states = np.float32([[1], [0]])
    np.testing.assert_allclose(critic([states, 3 + 0 * states]), [[10], [0]], atol=0.4)


@pytest.mark.long
@pytest.mark.parametrize("infinite", [False, True])
def test_it_reaches_a_point_within_uneven_bounds_at_the_entropy_that_it_aims_for(learn, infinite):
    flags = {"hidden_sizes": "32,32", "max_steps": 4000, **QUICK}
    env, run_dir = FarReach(infinite), learn(FarReach, env_kwargs={"infinite": infinite}, **flags).run_dir
    action, policy = np.array(load_keras(run_dir)(np.float32([[1000]])))[0], tf_a3c.load_policy(run_dir)
    assert env.action_space.contains(action) and (np.abs(action - env.point) < 0.1 * env.ranges).all()
    np.testing.assert_allclose(policy.act([1000]), action, atol=1e-4)
    drawn = np.array([policy.act([1000], sample=True) for _ in range(2000)])
    assert all(env.action_space.contains(each) for each in drawn)
    stds = drawn.std(axis=0) / (1 if infinite else env.ranges / 2)
    assert np.mean(np.log(stds) + 0.5 * np.log(2 * np.pi * np.e)) == pytest.approx(-1, abs=0.3)


@pytest.mark.long
def test_a_resume_on_processes_equals_a_straight_run_with_its_share_of_updates(learn):
    run = functools.partial(learn, toys.Drift, workers=2, updates_per_step=0.3)
    straight, stopped = run(max_steps=600), run(max_steps=300).run_dir
    tf_a3c.train(run_dir=stopped, resume=True, max_steps=600, runtime="processes")
    np.testing.assert_array_equal(last_weights(stopped), last_weights(straight.run_dir))
    assert straight.summary["updates"] == pytest.approx(0.3 * 500, abs=2 * sac.UPDATES_A_CALL)


def test_updates_fill_a_simulators_wait_up_to_the_cap(train, monkeypatch):
    calls, learn, cap = [], sac.learn, 6

    def counted(worker, rate, *more):
        return learn(worker, rate, *more) and not calls.append(rate)

    class Patient(toys.Drift):
        """Its 150th step lasts until learning has caught up with the cap."""

        steps = 0

        def pay(self, action):
            self.steps += 1
            if self.steps == 150:
                wait_until(lambda: len(calls) == cap * (148 - 100) // sac.UPDATES_A_CALL, 60)
            return super().pay(action)

    monkeypatch.setattr(sac, "learn", counted)
    threads, flags = set(threading.enumerate()), {**SMALL, "updates_per_step": 0.3, "max_updates_per_step": cap}
    summary = train(Patient, algo="sac", step_cost="slow", max_steps=200, **flags).summary
    assert cap * 48 <= summary["updates"] <= cap * 104 and set(threading.enumerate()) == threads


def test_it_learns_while_it_acts_and_makes_no_more_updates_than_are_due(train, monkeypatch):
    learners, learn = [], sac.learn

    def noted(*arguments):
        return learn(*arguments) and not learners.append(threading.current_thread())

    class Watched(toys.Drift):
        """Its 110th step lasts until another thread has learned."""

        steps = 0

        def pay(self, action):
            self.steps += 1
            if self.steps == 110:
                wait_until(lambda: set(learners) - {threading.current_thread()}, 60)
            return super().pay(action)

    monkeypatch.setattr(sac, "learn", noted)
    summary = train(Watched, algo="sac", step_cost="fast", max_steps=400, eval_episodes=0, **SMALL).summary
    assert 300 - 3 * sac.UPDATES_A_CALL <= summary["updates"] <= 300


@pytest.mark.parametrize(("t_max", "rate", "updates"), [(4, 0.25, 8), (4, 5, 20), (64, 20, 64)])
def test_a_rollouts_due_updates_are_one_call_within_bounds(t_max, rate, updates):
    assert plan(toys.Drift, algo="sac", t_max=t_max, updates_per_step=rate).config.updates_a_call == updates


def test_only_a_long_run_of_narrow_networks_makes_the_most_updates_a_call():
    def updates(**flags):
        return plan(toys.Drift, algo="sac", **{"step_cost": "fast", "hidden_sizes": 64} | flags).config.updates_a_call

    assert updates() == 64
    assert updates(max_steps=2000) == updates(step_cost="slow") == updates(hidden_sizes=128) == 8
    assert updates(deterministic=True) == 8
    default = plan(toys.Drift, algo="sac", step_cost="fast").config
    assert (default.t_max, default.updates_a_call) == (4, 8)


@pytest.mark.parametrize(
    ("cores", "flags", "abreast"),
    [(2, {}, 2), (8, {}, 2), (1, {}, 1), (2, {"workers": 2}, 1), (2, {"deterministic": True}, 1),
     (2, {"hidden_sizes": 64}, 1), (2, {"algo": "ppo", "workers": 1}, 1)],
)  # fmt: skip
def test_two_updates_go_abreast_only_where_a_core_is_spare(monkeypatch, cores, flags, abreast):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
    assert plan(toys.Drift, **{"algo": "sac", "step_cost": "fast"} | flags).config.updates_abreast == abreast


def test_the_papers_critics_have_no_layer_normalisation():
    for normalized in (True, False):
        made = plan(toys.Drift, algo="sac", normalize_critic=normalized)
        models = made.algorithm.networks(made.config, made.task).models
        for name in sac.CRITICS:
            assert any(type(layer).__name__ == "LayerNormalization" for layer in models[name].layers) == normalized


def test_discrete_actions_are_refused_by_naming_what_fits():
    with pytest.raises(tf_a3c.UsageError, match="--algo=sac needs Box.*--algo=dqn"):
        plan(toys.Match, algo="sac")
