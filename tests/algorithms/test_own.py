"""Algorithms from outside the package."""

import dataclasses
import json
import re
import shlex
import sys

import numpy as np
import pytest

import tf_a3c
from tests import toys
from tests.helpers import ROOT, last_state, last_weights, long, mean_return, plan, rows
from tf_a3c import export, main, play, sweep
from tf_a3c.algorithms import Polyak, a3c, ddpg, option, real, transitions_spec


@dataclasses.dataclass(frozen=True)
class Flags(a3c.Flags):
    patience: float = option(1.0, real(0, 5), "A flag of its own.")


def push_twice(worker):
    first = worker.pull()
    rollout = worker.collect(first)
    second = worker.push(gradient := worker.gradient(first, rollout))
    third = worker.push(worker.gradient(second, rollout))
    if gradient.flat is not None:
        assert first.version < second.version < third.version and (second.weights != third.weights).any()


TWICE = dataclasses.replace(a3c.A3C, name="twice", flags=Flags, step=push_twice)
NAME = f"{__name__}:TWICE"


def assert_pushing_twice_learns(train, **flags):
    result = train(toys.Match, algo=NAME, patience=2, workers=1, envs_per_worker=4, t_max=8, max_steps=1500, **flags)
    summary = tf_a3c.train(run_dir=result.run_dir, resume=True, max_steps=2000).summary
    assert summary["steps"] == pytest.approx(16 * summary["updates"], abs=100)
    assert [row["episode"] for row in rows(result.run_dir)] == list(range(1, summary["episodes"] + 1))
    assert "--patience=2.0" in (result.run_dir / "config.flags").read_text()
    assert export.main([f"--run_dir={result.run_dir}", f"--out={result.run_dir}/twice.keras"]) == 0
    assert mean_return(tf_a3c.load_policy(result.run_dir), toys.Match(), 20) == 5


@pytest.mark.parametrize("runtime", ["threads", long("processes")])
def test_every_push_is_applied_and_each_step_counted_once(train, runtime):
    assert_pushing_twice_learns(train, runtime=runtime)


@pytest.mark.long
def test_the_manuals_algorithm_learns_resumes_exports_and_plays(tmp_path, monkeypatch, capsys):
    code, commands = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.DOTALL)
    assert len(code.splitlines()) <= 60 and re.findall(r"tf_a3c[\w.]*", code) == ["tf_a3c.algorithms"]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "awr.py").write_text(code)
    for line in commands.splitlines():
        _, _, module, *flags = shlex.split(line)
        if module.endswith("play"):  # It needs nothing of the algorithm.
            (tmp_path / "awr.py").unlink()
            del sys.modules["awr"]
        assert {"main": main, "export": export, "play": play}[module.split(".")[1]].main(flags) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["mean_return"] > 150


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (f"--patience=9 --algo={NAME}", "--patience=9: must be at most 5"),
        ("--patience=1", "unknown flag --patience"),
        (f"--algo={NAME} --tau=0.1", "--tau would be ignored"),
        (f"--algo={__name__}:Flags", "name an Algorithm"),
        ("--algo=a4c", "choose from a3c"),
    ],
)
def test_its_flags_are_checked_like_any_others(tmp_path, capsys, flags, cause):
    assert main.main(["--env=CartPole-v1", f"--run_dir={tmp_path}/run", *flags.split()]) == 2
    assert cause in capsys.readouterr().err


def test_its_flags_work_in_help_flag_files_and_sweeps(tmp_path, capsys):
    (tmp_path / "a.flags").write_text(f"--patience=3\n--algo={NAME}\n")
    assert plan("CartPole-v1", flagfile=tmp_path / "a.flags").config.patience == 3
    assert main.main([f"--algo={NAME}", "--help"]) == 0 and "A flag of its own" in capsys.readouterr().out
    assert sweep.main([f"--algo={NAME}", '--vary={"patience": [1, 7]}', f"--run_dir={tmp_path}/sweep"]) == 2
    assert "at most 5" in capsys.readouterr().err


@pytest.mark.parametrize(("updates", "allowed", "abreast"), [(3, 1, 1), (4, 2, 2), (3, 2, 1)])
def test_one_compiled_call_equals_its_updates_one_by_one(train, monkeypatch, updates, allowed, abreast):
    monkeypatch.setattr(ddpg.DDPG.flags, "updates_abreast", allowed)
    rows = np.random.default_rng(0).integers(16, size=(updates, 16))

    def one_by_one(worker):
        worker.replay.add(worker.collect(worker.pull()))
        batch = worker.replay.sample(0)[1]
        for together in rows.reshape(-1, abreast, 16):
            snapshot = worker.pull(newest=True)
            for chosen in together:
                worker.push(worker.gradient(snapshot, type(batch)(*(x[chosen] if x.size else x for x in batch))))

    def at_once(worker):
        worker.replay.add(worker.collect(worker.pull()))
        worker.update(worker.replay.sample(0)[1], rows)

    plain = dataclasses.replace(ddpg.DDPG, step=one_by_one, batch_spec=transitions_spec, target=lambda _: Polyak(0.3))
    fused = dataclasses.replace(plain, step=at_once, minibatches=lambda flags: rows.shape)
    flags = {"workers": 1, "deterministic": True, "max_steps": 88, "t_max": 8, "batch_size": 16, "hidden_sizes": 8}
    flags |= {"normalize_observations": False, "normalize_returns": False, "anneal_lr": False}
    first, second = (train(toys.Drift, algo=algorithm, **flags) for algorithm in (plain, fused))
    assert first.summary["updates"] == second.summary["updates"] == 10 * updates
    np.testing.assert_allclose(last_weights(second.run_dir), last_weights(first.run_dir), atol=1e-5)
    np.testing.assert_allclose(*(last_state(run.run_dir)["store"]["target"][0] for run in (first, second)), atol=1e-5)


def test_with_eager_a_breakpoint_in_the_loss_has_values_to_look_at(train, monkeypatch):
    seen, loss = [], a3c.policy_gradient_loss

    def with_breakpoint(log_probs, advantages):
        breakpoint()
        return loss(log_probs, advantages)

    monkeypatch.setattr(a3c, "policy_gradient_loss", with_breakpoint)
    monkeypatch.setattr(sys, "breakpointhook", lambda: seen.append(sys._getframe(1).f_locals["advantages"].numpy()))
    result = train(toys.Match, eager=True, max_steps=600)
    assert len(seen) == result.summary["updates"] > 1 and all(advantages.std() > 0.1 for advantages in seen)
    assert "eager" not in (result.run_dir / "config.flags").read_text()
