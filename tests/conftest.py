import itertools
import json
import os
import tempfile
from pathlib import Path

import hypothesis
import pytest

import tf_a3c
from tf_a3c.models import backend
from tf_a3c.training.saver import Saver

# What runs remember as the user's own stays out of the real home. Child processes inherit it.
_STATE = tempfile.TemporaryDirectory(prefix="tf_a3c-state-")
os.environ["XDG_STATE_HOME"] = _STATE.name
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")
backend.size_thread_pools(1)
backend._MOST_XLA_FUNCTIONS = 10**6  # Tests come back to the same shapes.


@pytest.fixture
def train(tmp_path, monkeypatch):
    """`tf_a3c.train` into a new folder: small, seeded, and without the plots that other tests cover."""
    monkeypatch.setattr(Saver, "plot", lambda *args, **keywords: None)
    numbers = itertools.count()

    def run(env=None, **flags):
        small = {"workers": 2, "seed": 0, "eval_episodes": 0, "run_dir": tmp_path / f"run{next(numbers)}"}
        return tf_a3c.train(env, **{**small, **flags})

    return run


@pytest.fixture(scope="session")
def pendulum_run(tmp_path_factory):
    """A finished run of the main job's kind. Tests must not change it."""
    run_dir = tmp_path_factory.mktemp("pendulum") / "run"
    return tf_a3c.train(
        "Pendulum-v1", run_dir=run_dir, workers=2, max_steps=8000, seed=0, eval_episodes=2, eval_share=1,
        eval_sample=False,  # Tests compare its actions with greedy ones.
    )  # fmt: skip


@pytest.fixture(scope="session")
def vectors():
    path = Path(__file__).parents[2] / "shared" / "data" / "vectors.json"
    if not path.exists():
        pytest.skip("the third-party test vectors are not beside this checkout")
    return {case["name"]: case for case in json.loads(path.read_text())["cases"]}
