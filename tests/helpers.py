import csv
import dataclasses
import functools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tf_a3c.algorithms.registry import options_for
from tf_a3c.config.command_line import parse_keywords
from tf_a3c.saving import checkpoints
from tf_a3c.training import planning

ROOT = Path(__file__).parents[1]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT), "DISPLAY": "", "WAYLAND_DISPLAY": ""}
# For the slow tests of Ray and the simulators, which .ci/run requires in a step that leaves out long tests.
long_unless_required = (lambda test: test) if os.environ.get("TF_A3C_REQUIRE_EXTRAS") else pytest.mark.long


def long(*values):
    """One case of a parametrised test."""
    return pytest.param(*values, marks=pytest.mark.long)


def long_except(cases, *quick):
    assert all(case in cases for case in quick)
    return [case if case in quick else long(case) for case in cases]


def python(*arguments, cwd=None, timeout=180):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=ENVIRONMENT, timeout=timeout)


def start_main(*flags, **options):
    command = [sys.executable, "-m", "tf_a3c.main", *map(str, flags)]
    return subprocess.Popen(command, env=options.pop("env", ENVIRONMENT), **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)
    return result


def plan(env, **flags):
    return planning.make_plan(parse_keywords({"env": env, "seed": 0, **flags}, options_for), Path(), resuming=False)


def random_snapshot(networks, scale=0.3):
    """Biases and normalisers too, which start at values that would hide a mistake."""
    from tf_a3c.experience.records import Snapshot

    rng, layout = np.random.default_rng(0), networks.task.observations
    scaling = np.stack([rng.normal(size=layout.shape), rng.uniform(0.5, 3, layout.shape)]).astype(np.float32)
    scaling[1] /= 255 if layout.images else 1
    weights = rng.normal(0, scale, networks.layout.size).astype(np.float32)
    return Snapshot(weights, scaling, np.array([-3, 2], np.float32), 0, 0)


def collector_for(the_plan, policy):
    from tf_a3c.envs.vector import LocalVectorEnv
    from tf_a3c.experience.collector import Collector

    open_envs = functools.partial(LocalVectorEnv, the_plan.make_env, the_plan.task)
    # Which pictures are sampled for the moments depends on a scaling, which these tests' snapshots lack.
    config = the_plan.config
    config = (
        dataclasses.replace(config, normalize_observations=False) if the_plan.task.observations.is_large else config
    )
    return Collector(0, config, the_plan.task, open_envs, policy, np.random.default_rng(0), lambda: False)


def rows(run_dir, name="episodes.csv"):
    with open(Path(run_dir, name)) as file:
        return [{column: float(value) for column, value in row.items()} for row in csv.DictReader(file)]


def last_state(run_dir):
    return checkpoints.load_latest(Path(run_dir, "checkpoints"), print)[1]


def last_weights(run_dir):
    return last_state(run_dir)["store"]["weights"]


def load_keras(run_dir, head="actor"):
    import keras

    return keras.models.load_model(Path(run_dir, "export", f"{head}.h5"), compile=False)


def mean_return(policy, env, episodes=100, sample=False):
    total = 0.0
    for seed in range(episodes):
        (observation, info), over = env.reset(seed=seed), False
        policy.reset(seed)
        while not over:
            observation, reward, *ends, info = env.step(policy.act(observation, info.get("action_mask"), sample))
            total, over = total + reward, any(ends)
    return total / episodes


def assert_matches(case, name, found, transposed=False):
    found = np.asarray(found)
    expected = case["expected"][name]
    np.testing.assert_allclose(found.T if transposed else found, expected, case["rtol"], case["atol"])
