"""Awkward environments through a whole plan or run, and the stored runs whose preprocessing must not change."""

import gymnasium as gym
import numpy as np
import pytest

from tests.envs import awkward
from tests.helpers import ROOT, long, mean_return, plan
from tf_a3c import UsageError, load_policy

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper], ids=["bare", "wrapped"])
@pytest.mark.parametrize("more", [{"workers": 2}, {"envs_per_worker": 2}, {"eval_episodes": 1}], ids=str)
def test_one_instance_is_refused_only_where_two_would_step_it(wrap, more):
    one, alone = awkward.Cue(), {"workers": 1, "envs_per_worker": 1, "eval_episodes": 0}
    assert plan(lambda: wrap(one), **alone).make_env().unwrapped is one
    with pytest.raises(UsageError, match="Build a new one inside the function"):
        plan(lambda: wrap(one), **alone | more)


def test_deterministic_warns_if_the_seed_is_ignored():
    np.random.seed(0)
    ignoring, honouring = (plan(env, deterministic=True).warnings for env in (awkward.GlobalRandom, awkward.Cue))
    assert ["ignores its seed" in line for line in ignoring] == [True] and not honouring


def test_a_close_that_raises_is_one_warning():
    assert ["close() raised OSError: the port is gone" in line for line in plan(awkward.BadClose).warnings] == [True]


def test_colours_are_kept_where_grey_would_erase_them():
    free, grey = plan(awkward.LooselyBoundedPlanes), plan(awkward.LooselyBoundedPlanes, grayscale=True)
    assert free.task.observations.shape == (4, 84, 84, 3) and not free.warnings
    assert "--nograyscale" in grey.warnings[0]


@pytest.mark.parametrize(("env", "warnings"), [long(awkward.ListReward, 0), (awkward.EndsOffTheEdge, 1)])
def test_awkward_vectors_are_learned_and_played(train, env, warnings):
    run_dir = train(env, max_steps=3000, gamma=0, deterministic=True).run_dir
    policy = load_policy(run_dir, env)
    assert mean_return(policy, (awkward.Cue if env is awkward.ListReward else env)(), episodes=2) == 10
    assert (run_dir / "log.txt").read_text().count("warning") == warnings


def test_a_stored_run_that_flattened_its_images_still_does():
    run_dir, env = FIXTURES / "run_v2_flattened", awkward.FloatGrid
    assert load_policy(run_dir, trust=True).make_env().reset()[0].shape == (32, 32)
    for again in (plan(env, init_from=run_dir, hidden_sizes=2), plan(env, flagfile=run_dir / "config.flags")):
        assert (again.config.network, again.task.observations.shape) == ("mlp", (1024,))
    assert (plan(env).config.network, plan(env).task.observations.shape) == ("nature", (4, 84, 84))
