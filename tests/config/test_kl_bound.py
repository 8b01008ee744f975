"""--actor_lr changes only the rate. Files from when it also turned the KL bound off keep their meaning."""

import pytest

from tests.helpers import ROOT, plan
from tf_a3c.algorithms import registry
from tf_a3c.config import flag_files
from tf_a3c.config.defaults import TaskTraits

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.mark.parametrize("algo", registry.ALGORITHMS)
def test_actor_lr_changes_no_other_setting(algo):
    traits = TaskTraits(continuous_dims=2) if algo in ("sac", "ddpg") else TaskTraits(discrete_dims=1)
    usual, given = (registry.resolve({"algo": algo, "seed": 0} | it, traits)[1] for it in ({}, {"actor_lr": 0.05}))
    assert vars(given) == vars(usual) | {"actor_lr": 0.05}


def test_the_bound_stays_on_until_it_is_named():
    assert plan("CartPole-v1", actor_lr=0.05).config.max_kl == 0.008
    assert plan("CartPole-v1", actor_lr=0.05, max_kl=0).config.max_kl == 0


@pytest.mark.parametrize("name", flag_files.presets())
def test_a_preset_with_its_own_rate_was_measured_without_the_bound(name):
    given = flag_files.read([("preset", name)], registry.OPTIONS)
    traits = TaskTraits(discrete_dims=1, images=True, atari=True)
    if "atari" not in name and "pong" not in name:
        traits = TaskTraits(continuous_dims=1)
    bound = getattr(registry.resolve({}, traits, given)[1], "max_kl", 0)
    assert bound == 0 or "actor_lr" not in given


@pytest.mark.parametrize(
    ("path", "bound"),
    [
        ("run_v1_a3c/config.flags", 0),
        ("run_v2_a3c/config.flags", 0),
        ("search_v1/best.flags", 0),
        ("run_v3_a3c/config.flags", 0.01),
    ],
)
def test_a_stored_flag_file_has_the_bound_that_its_run_had(path, bound):
    assert plan("CartPole-v1" if "search" in path else None, flagfile=str(FIXTURES / path)).config.max_kl == bound


def test_a_stored_flag_file_of_another_algorithm_gains_no_such_flag():
    assert plan(None, flagfile=str(FIXTURES / "run_v1_dqn" / "config.flags")).config.algo == "dqn"
