import json
import shutil

import gymnasium as gym
import h5py
import keras
import numpy as np
import pytest

from tests.envs import awkward
from tests.helpers import ROOT, python
from tf_a3c import UsageError, export, load_policy, play

OBSERVATIONS = [[1, 0, 0.5], [-0.6, 0.8, -7]]


@pytest.fixture
def actor(pendulum_run, tmp_path):
    return shutil.copy(pendulum_run.run_dir / "best" / "actor.h5", tmp_path / "actor.h5")


@pytest.mark.long
def test_the_file_alone_acts_with_keras_alone(actor, pendulum_run):
    script = f"""
import sys; sys.modules["tf_a3c"] = None
import keras, numpy
print(keras.models.load_model("{actor}", compile=False)(numpy.array({OBSERVATIONS})).numpy().tolist())
"""
    expected = [load_policy(pendulum_run.run_dir).act(observation) for observation in OBSERVATIONS]
    np.testing.assert_allclose(json.loads(python("-c", script).stdout), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["actor.weights.h5", "actor.keras", "actor"])
def test_it_is_read_by_content(actor, pendulum_run, name):
    renamed = load_policy(actor.rename(actor.with_name(name)), env="Pendulum-v1")
    assert renamed.act(OBSERVATIONS[0]) == load_policy(pendulum_run.run_dir).act(OBSERVATIONS[0])


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_cut_off_file(actor, share):
    actor.write_bytes(actor.read_bytes()[: int(share * actor.stat().st_size)])
    with pytest.raises(UsageError, match="not a whole .h5 model"):
        load_policy(actor)


@pytest.mark.parametrize(("name", "cause"), [("critic.h5", "is the critic"), ("actor.weights.h5", "without a model")])
def test_the_wrong_file_of_the_right_run(pendulum_run, name, cause):
    with pytest.raises(UsageError, match=cause):
        load_policy(pendulum_run.run_dir / "best" / name)


def test_a_file_for_another_environment(actor):
    with pytest.raises(UsageError, match="is for Pendulum-v1, whose observations"):
        load_policy(actor, env="CartPole-v1")


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_an_observation_that_is_not_finite_is_named(value):
    policy = load_policy(ROOT / "tests/fixtures/run_v1_dqn")
    with pytest.raises(ValueError, match=rf"observation of {value} \(feature 2\)"):
        policy.act([0, 0, value, 0])


def test_each_export_format_keeps_its_preprocessing(tmp_path):
    """The fixture, in format 2, saw 16-pixel frames. The first preprocessing left such frames to be flattened."""
    fixture, env = ROOT / "tests/fixtures/export_v2/actor.h5", awkward.StackedFrames
    assert load_policy(fixture, env=env).make_env().observation_space.shape[-3:] == (16, 16, 4)
    with h5py.File(shutil.copy(fixture, tmp_path / "actor.h5"), "r+") as file:
        description = json.loads(file["tf_a3c"].attrs["description"]) | {"format_version": 1}
        del description["env_settings"]["preprocessing"]
        file["tf_a3c"].attrs["description"] = json.dumps(description)
    with pytest.raises(UsageError, match="whose observations are"):
        load_policy(tmp_path / "actor.h5", env=env)


def test_a_stored_export_of_format_3_acts_as_it_did(tmp_path):
    """It has a mask, a float64 clock, a constant and scaled actions, and it draws by default."""
    fixture = ROOT / "tests/fixtures/export_v3"
    expected, policy = json.loads((fixture / "expected.json").read_text()), load_policy(fixture)
    seen = expected["observations"]
    policy.reset(0)
    for sample, way in ((None, "drawn"), (False, "greedy")):
        actions = policy.act_batch(seen, sample=sample)
        np.testing.assert_allclose([[it["gear"], *it["push"]] for it in actions], expected[way], atol=1e-5)
    masks, sensors = np.array([it["action_mask"]["gear"] for it in seen]), np.array([it["sensors"] for it in seen])
    model = keras.models.load_model(fixture / "actor.h5", compile=False)
    outputs = model({"action_mask": {"gear": masks}, "sensors": sensors})
    np.testing.assert_allclose(np.c_[np.argmax(outputs["gear"], 1), outputs["push"]], expected["greedy"], atol=1e-5)
    assert export.main([f"--run_dir={fixture}", f"--out={tmp_path}/a.onnx", "--sample"]) == 0


class StuckOpen(gym.Wrapper):
    def close(self):
        raise OSError("still in use")


def test_a_close_that_raises_does_not_lose_the_score(capsys):
    flags = [f"--run_dir={ROOT}/tests/fixtures/run_v1_dqn", f"--wrappers={__name__}:StuckOpen", "--json"]
    assert play.main(flags) == 0
    out, error = capsys.readouterr()
    assert len(json.loads(out)["returns"]) == 10 and error.count("\n") == 1 and "still in use" in error


def newer(file):
    file["tf_a3c"].attrs["description"] = json.dumps({"format_version": 4})


def with_code(file):
    file.attrs["model_config"] = file.attrs["model_config"].replace('"Rescaling"', '"Lambda"')


def linked(file):
    file["elsewhere"] = h5py.ExternalLink("other.h5", "/")


def huge(file):
    file.create_dataset("huge", (10**6, 10**6), "f4", chunks=True)


def incomplete(file):
    del file["model_weights/actor"][file["model_weights/actor"].attrs["weight_names"][-1]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (newer, "format 4"),
        (with_code, "contains code"),
        (linked, "link"),
        (huge, "declares"),
        (incomplete, "whole"),
    ],
)
def test_nothing_is_loaded_from_a_file_that(actor, change, cause):
    with h5py.File(actor, "r+") as file:
        change(file)
    with pytest.raises(UsageError, match=cause):
        load_policy(actor)
