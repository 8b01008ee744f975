import gc
import itertools
import json
import os
import pickle
import tempfile
from pathlib import Path

import filelock
import hypothesis
import pytest

import tf_a3c
from tests import toys
from tf_a3c.config import notices
from tf_a3c.models import backend
from tf_a3c.training.saver import Saver

# What runs remember as the user's own stays out of the real home. Workers and child processes inherit it.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _SCRATCH = tempfile.TemporaryDirectory(prefix="tf_a3c-state-")
    os.environ["XDG_STATE_HOME"] = _SCRATCH.name
_SHARED_RUNS = Path(os.environ["XDG_STATE_HOME"], "shared_runs")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")
backend._MOST_XLA_FUNCTIONS = 10**6  # Tests come back to the same shapes.


def pytest_configure(config):
    if not config.option.numprocesses:  # The process that only hands out tests need not load TensorFlow.
        with notices.as_command():  # Which keeps its start-up chatter out of the report.
            backend.size_thread_pools(1)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with backend.without_collections():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Cuts the two largest costs of a small run, for the test and for its fixtures."""
    # Each run starts with a collection, which would walk all of TensorFlow and what earlier tests have left.
    gc.collect()
    gc.freeze()
    construct = backend.Compiled.__init__

    def without_xla(self, function, specs, large, xla, *others, **keywords):
        construct(self, function, specs, large, False, *others, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        # XLA takes seconds over each new shape. Without it the same graphs run, as those of large networks do.
        if not (item.get_closest_marker("xla") or item.get_closest_marker("long")):
            patch.setattr(backend.Compiled, "__init__", without_xla)
        return (yield)


@pytest.fixture
def train(tmp_path, monkeypatch):
    """`tf_a3c.train` into a new folder: small, seeded, and without the plots that other tests cover."""
    monkeypatch.setattr(Saver, "plot", lambda *args, **keywords: None)
    numbers = itertools.count()

    def run(env=None, **flags):
        small = {"workers": 2, "seed": 0, "eval_episodes": 0, "run_dir": tmp_path / f"run{next(numbers)}"}
        return tf_a3c.train(env, **{**small, **flags})

    return run


def _train_once(name, env, **flags):
    """A finished run for all of xdist's workers, trained by the first that asks. Tests must not change it."""
    result = _SHARED_RUNS / f"{name}.pickle"
    with filelock.FileLock(result.with_suffix(".lock")):
        if not result.exists():
            flags = {"workers": 2, "seed": 0, "eval_episodes": 0, "run_dir": _SHARED_RUNS / name / "run", **flags}
            result.write_bytes(pickle.dumps(tf_a3c.train(env, **flags)))
    return pickle.loads(result.read_bytes())


@pytest.fixture(scope="session")
def pendulum_run():
    """Of the main job's kind. It never samples, since tests compare its actions with greedy ones."""
    return _train_once("pendulum", "Pendulum-v1", max_steps=8000, eval_episodes=2, eval_share=1, eval_sample=False)


@pytest.fixture(scope="session")
def recurrent_run():
    return _train_once("recurrent", "Pendulum-v1", lstm=True, lstm_size=8, max_steps=2000, actor_lr=0.01)


@pytest.fixture(scope="session")
def nested_run():
    return _train_once("nested", toys.Nested, max_steps=1000, actor_lr=0.01)


@pytest.fixture(scope="session")
def match_run():
    """Barely trained, with layers and observations that are not the default ones."""
    small = {"hidden_sizes": (8,), "activation": "tanh", "envs_per_worker": 4, "t_max": 4, "deterministic": True}
    return _train_once("match", toys.Match, env_kwargs={"offset": 3}, max_steps=50, **small)


@pytest.fixture(scope="session")
def vectors():
    path = Path(__file__).parents[2] / "shared" / "data" / "vectors.json"
    if not path.exists():
        pytest.skip("the third-party test vectors are not beside this checkout")
    return {case["name"]: case for case in json.loads(path.read_text())["cases"]}
