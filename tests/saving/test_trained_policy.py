import pickle
import shutil

import keras
import numpy as np
import pytest

import tf_a3c
from tests import toys
from tests.helpers import last_state, long, python
from tf_a3c import UsageError, play

SMALL = {"envs_per_worker": 4, "t_max": 4, "deterministic": True}


def test_a_batch_acts_as_its_rows_do(pendulum_run, nested_run):
    policy = tf_a3c.load_policy(pendulum_run.run_dir)
    seen = np.random.default_rng(0).normal(size=(5, 3))
    np.testing.assert_allclose(policy.act_batch(seen), [policy.act(row) for row in seen], atol=1e-5)
    assert len(np.unique(policy.act_batch(seen[[0] * 9], sample=True))) > 1
    with pytest.raises(UsageError, match="continuous"):
        policy.probabilities(seen[0])

    nested = tf_a3c.load_policy(nested_run.run_dir)
    seen = [toys.Nested().reset(seed=seed)[0] for seed in range(4)]
    columns = {
        "cue": np.array([it["cue"] for it in seen]),
        "rest": tuple(map(np.array, zip(*(it["rest"] for it in seen)))),
    }
    for actions in (nested.act_batch(seen), nested.act_batch(columns)):
        for action, observation in zip(actions, seen, strict=True):
            for name, part in nested.act(observation).items():
                np.testing.assert_allclose(action[name], part, atol=1e-5)
    assert [len(it) for it in nested.probabilities(seen[0])] == [2, 2, 3, 2, 3] and np.isfinite(nested.value(seen[0]))


def test_each_row_has_its_own_mask_and_recurrent_state(train):
    run_dir = train(toys.Recall, env_kwargs={"masked": True}, lstm=True, max_steps=6000, **SMALL).run_dir
    policy, masks = tf_a3c.load_policy(run_dir), np.array([[1, 1, 0, 0], [0, 0, 1, 1]])
    for cues, answers in (([1, -1], [1, 2]), ([-1, 1], [0, 3])):
        policy.act_batch([[cue, 0] for cue in cues], masks, starts=[True, True])
        for _ in range(3):
            policy.act_batch(np.zeros((2, 2)), masks)
        assert policy.act_batch([[0, 1], [0, 1]], masks).tolist() == answers
    with pytest.raises(UsageError, match=r"3 observations, but 2 recurrent states. Call reset\(\)"):
        policy.act_batch(np.zeros((3, 2)))
    for observation in ([1, 0], [0, 0], [0, 0], [0, 0]):
        policy.act(observation)
    for _ in range(2):  # Looking does not move the state.
        assert policy.probabilities([0, 1], masks[0]) == pytest.approx([0, 1, 0, 0], abs=0.2)
        assert policy.value([0, 1]) == pytest.approx(1, abs=0.25)


@pytest.mark.long
def test_values_are_in_reward_units(train):
    flags = {"gamma": 0.5, "reward_scale": 10, "max_steps": 3000, **SMALL}
    policy = tf_a3c.load_policy(train(toys.Clock, **flags).run_dir)
    assert [policy.value([time]) for time in range(3)] == pytest.approx([1.75, 1.5, 1], abs=0.05)

    quick = {"warmup_steps": 0, "hidden_sizes": (16,), "max_steps": 3000, "actor_lr": 0.01, **SMALL}
    learner = tf_a3c.load_policy(
        train(toys.Bandit, env_kwargs={"prize": 3}, algo="dqn", eval_epsilon=0.2, **quick).run_dir
    )
    assert [learner.value([0]), learner.value([0], mask=[0, 1])] == pytest.approx([3, 0], abs=0.2)
    assert learner.probabilities([0]) == pytest.approx([0.9, 0.1]) and learner.critic is None

    actions = tf_a3c.load_policy(train(toys.Drift, algo="ddpg", **quick | {"max_steps": 100}).run_dir)
    expected = actions.critic([np.float32([[0.5]]), actions.act([0.5])[None]])
    assert actions.value([0.5]) == pytest.approx(float(expected[0, 0]))


def test_a_pickled_policy_needs_neither_its_files_nor_tensorflow(pendulum_run, tmp_path):
    policy = tf_a3c.load_policy(shutil.copytree(pendulum_run.run_dir / "export", tmp_path / "gone"))
    shutil.rmtree(tmp_path / "gone")
    (tmp_path / "policy").write_bytes(pickle.dumps(policy))
    script = (
        "import pickle, sys; print(pickle.load(open('policy', 'rb')).act([1, 0, 2])[0], 'tensorflow' in sys.modules)"
    )
    assert python("-c", script, cwd=tmp_path).stdout.split() == [str(policy.act([1, 0, 2])[0]), "False"]
    assert np.isfinite(policy.value([1, 0, 2]))


@pytest.mark.long
def test_one_observation_avoids_the_slow_convolution_of_cpus_without_avx_512():
    script = (
        "import os; os.environ.update(ONEDNN_MAX_CPU_ISA='AVX2', ONEDNN_VERBOSE='1'); import numpy, tf_a3c;"
        "tf_a3c.load_policy('pretrained/pong').act(numpy.zeros((4, 42, 42)))"
    )
    result = python("-c", script)
    assert result.returncode == 0 and "convolution,ref" not in result.stdout


def test_evaluate_is_what_play_prints(pendulum_run):
    printed = play.play({"run_dir": str(pendulum_run.run_dir), "episodes": 2, "seed": 3, "json": True})[1]
    assert tf_a3c.evaluate(tf_a3c.load_policy(pendulum_run.run_dir), "Pendulum-v1", episodes=2, seed=3) == printed


@pytest.mark.parametrize("way", [long("model"), long("policy"), "fitted.keras", long("fitted.h5")])
def test_a_fitted_actor_starts_a_run(train, match_run, tmp_path, way):
    tiny = {"env": toys.Match, "env_kwargs": {"offset": 3}}
    policy = tf_a3c.load_policy(match_run.run_dir)
    seen, contrary = np.float32([[3], [4]]), np.array([1, 0])
    policy.actor.compile(keras.optimizers.Adam(0.1), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    policy.actor.fit(seen.repeat(20, 0), contrary.repeat(20), batch_size=2, verbose=0)
    assert pickle.loads(pickle.dumps(policy)).act_batch(seen).tolist() == [1, 0]
    if "." in way:
        policy.actor.save(tmp_path / way)
    start = {"model": policy.actor, "policy": policy}.get(way, tmp_path / way)
    run_dir = train(**tiny, init_from=start, max_steps=100, actor_warmup=10**6, **SMALL).run_dir
    np.testing.assert_allclose(tf_a3c.load_policy(run_dir).actor(seen), policy.actor(seen), atol=1e-3)
    assert last_state(run_dir)["store"]["ledger"]["updates"] > 3
    with pytest.raises(UsageError, match="reads 1 numbers, but this environment shows 4"):
        train("CartPole-v1", init_from=start)


def test_only_an_actor_without_its_critic_warms_up(train, pendulum_run, tmp_path):
    alone = shutil.copy(pendulum_run.run_dir / "export" / "actor.h5", tmp_path)
    for start, steps in ((pendulum_run.run_dir, 0), (alone, 50)):
        run_dir = train("Pendulum-v1", init_from=start, max_steps=100).run_dir
        assert f"--actor_warmup={steps}\n" in (run_dir / "config.flags").read_text()


def test_a_foreign_model_and_its_code_are_refused(train, tmp_path):
    layers = [keras.Input((3,)), keras.layers.Dense(1)]
    keras.Sequential(layers).save(tmp_path / "plain.keras")
    keras.Sequential([*layers, keras.layers.Lambda(lambda x: x)]).save(tmp_path / "code.keras")
    for name, words in (("plain", "not an actor that tf_a3c exported"), ("code", "contains code")):
        with pytest.raises(UsageError, match=words):
            train("Pendulum-v1", init_from=tmp_path / f"{name}.keras")
