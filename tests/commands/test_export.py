import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from tests import toys
from tests.helpers import ROOT, python
from tf_a3c import export, load_policy
from tf_a3c.envs import spaces
from tf_a3c.envs.actions import ActionLayout
from tf_a3c.envs.observations import is_categorical
from tf_a3c.exporting import formats

OUTS = ["a.h5", "a.weights.h5", "a.keras", "a.tflite", "served", "old.h5 --format=keras2"]


def write(source, out, *flags):
    return export.main([f"--run_dir={source}", f"--out={out}", *flags])


@pytest.mark.long
def test_every_format_matches_the_trainer_without_tf_a3c(pendulum_run, recurrent_run, tmp_path, capfd):
    sources = {
        "continuous": pendulum_run.run_dir,
        "discrete": ROOT / "tests" / "fixtures" / "run_v1_dqn",
        "recurrent": recurrent_run.run_dir,
        "pixels": ROOT / "pretrained" / "pong",
    }
    expected = {}
    for kind, source in sources.items():
        folder, policy = tmp_path / "out" / kind, load_policy(source)
        for name, *flags in map(str.split, OUTS):
            assert write(source, folder / name, *flags) == 0, capfd.readouterr().err
        with policy.make_env() as env:
            seen, expected[kind] = [env.reset(seed=0)[0]], []
            for _ in range(40 if kind == "pixels" else 8):
                expected[kind].append(policy.act(seen[-1]))
                seen.append(env.step(expected[kind][-1])[0])
        np.savez(folder / "inputs.npz", seen=np.float32(seen[:-1]), size=policy.description["state_size"])
    assert capfd.readouterr().err == ""

    result = python(Path(__file__).with_name("load_exports.py"), tmp_path / "out")
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert len(set(expected["pixels"])) > 1 and np.ptp(expected["recurrent"]) > 0.01
    for kind, actions in expected.items():
        assert set(found[kind]) == set(formats.WRITERS) - {"onnx"}
        for name, outputs in found[kind].items():
            theirs = np.argmax(outputs, 1) if kind in ("discrete", "pixels") else outputs
            np.testing.assert_allclose(theirs, actions, atol=1e-4, err_msg=f"{kind} as {name}")


_ONNXRUNTIME_ALONE = """
import pickle, sys
sys.modules.update(tensorflow=None, keras=None, tf_a3c=None)
import numpy as np, onnxruntime
onnxruntime.disable_telemetry_events()
found = {}
for kind, (size, steps) in pickle.load(open("inputs", "rb")).items():
    session, found[kind] = onnxruntime.InferenceSession(f"{kind}.onnx"), []
    state = [np.zeros((2, size), np.float32)] * (2 if size else 0)
    for leaves in steps:
        results = session.run(None, dict(zip([it.name for it in session.get_inputs()], [*leaves, *state], strict=True)))
        state = results[len(results) - len(state):]
        found[kind].append(results[: len(results) - len(state)])
pickle.dump(found, open("outputs", "wb"))
"""


@pytest.mark.long
def test_onnxruntime_alone_acts_as_the_trainer_does(train, pendulum_run, nested_run, recurrent_run, tmp_path, capfd):
    """TF_A3C_ONNX_PYTHON may name a Python that has no TensorFlow at all."""
    sources = {
        "continuous": pendulum_run.run_dir,
        "discrete": train(toys.Match, max_steps=3000, deterministic=True).run_dir,
        "nested": nested_run.run_dir,
        "recurrent": recurrent_run.run_dir,
        "image": ROOT / "pretrained" / "pong",
    }
    inputs, expected, layouts = {}, {}, {}
    for kind, source in sources.items():
        assert write(source, tmp_path / f"{kind}.onnx") == 0, capfd.readouterr().err
        policy, steps, expected[kind] = load_policy(source), [], []
        with policy.make_env() as env:
            observation, layouts[kind] = env.reset(seed=0)[0], ActionLayout(env.action_space)
            for _ in range(40):
                leaves = [(spaces.pick(observation, path), leaf) for path, leaf in spaces.leaves(env.observation_space)]
                steps.append([np.array([x, x], np.int32 if is_categorical(leaf) else np.float32) for x, leaf in leaves])
                expected[kind].append(policy.act(observation))
                observation, _, *ends, _ = env.step(expected[kind][-1])
                observation = env.reset()[0] if any(ends) else observation
        inputs[kind] = policy.description["state_size"], steps
    assert capfd.readouterr().err == ""
    (tmp_path / "inputs").write_bytes(pickle.dumps(inputs))
    alone = os.environ.get("TF_A3C_ONNX_PYTHON", sys.executable)
    subprocess.run([alone, "-c", _ONNXRUNTIME_ALONE], cwd=tmp_path, check=True)
    for kind, steps in pickle.loads((tmp_path / "outputs").read_bytes()).items():
        assert len(set(map(repr, expected[kind]))) > 1
        for results, action in zip(steps, expected[kind], strict=True):
            for result, (path, leaf) in zip(results, layouts[kind].leaves, strict=True):
                theirs = result[1]
                if not isinstance(leaf, gym.spaces.Box):
                    counts, starts = spaces.categories(leaf)
                    theirs = starts + [scores.argmax() for scores in np.split(theirs, np.cumsum(counts)[:-1])]
                np.testing.assert_allclose(theirs, spaces.pick(action, path), atol=1e-4, err_msg=kind)


@pytest.mark.long
def test_nested_spaces(nested_run, tmp_path, capfd):
    run_dir = nested_run.run_dir
    assert [write(run_dir, tmp_path / name) for name in ("a.keras", "served", "a.tflite")] == [0] * 3
    assert write(run_dir, tmp_path / "a.h5", "--format=keras2") == 2
    assert "Choose another format" in capfd.readouterr().err


def test_our_keras_2_export_is_one_of_the_files_that_we_read(pendulum_run, tmp_path):
    assert write(pendulum_run.run_dir, tmp_path / "actor.h5", "--format=keras2") == 0
    policies = load_policy(pendulum_run.run_dir), load_policy(tmp_path / "actor.h5", env="Pendulum-v1")
    observation = gym.make("Pendulum-v1").reset(seed=0)[0]
    np.testing.assert_allclose(*(policy.act(observation) for policy in policies), atol=1e-5)


def test_a_file_that_acts_differently_is_not_kept(pendulum_run, tmp_path, monkeypatch, capfd):
    def careless(saved, model, path):
        last = model.get_layer("actor").layers[-1]
        last.bias.assign(last.bias + 0.01)
        return formats.keras3(saved, model, path)

    monkeypatch.setitem(formats.WRITERS, "keras", careless)
    assert write(pendulum_run.run_dir, tmp_path / "a.keras") == 1
    assert "acts differently" in capfd.readouterr().err and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "arguments, words",
    [
        ("kept.keras", "--overwrite"),
        ("a.pt", "no format ends in .pt"),
        ("a.keras --format=h5", "ends in .h5"),
        ("a.weights.h5 --format=keras2", "ends in .h5"),
        ("best --overwrite", "a folder of other files"),
        ("best/actor.h5 --overwrite", "the policy itself"),
        ("kept.keras/a.h5", "cannot write"),
    ],
)
def test_refusals_lose_nothing(pendulum_run, tmp_path, capfd, arguments, words):
    shutil.copytree(pendulum_run.run_dir / "best", tmp_path / "best")
    (tmp_path / "kept.keras").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    name, *flags = arguments.split()
    assert write(tmp_path, tmp_path / name, *flags) == 2
    assert words in (error := capfd.readouterr().err) and error.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before
