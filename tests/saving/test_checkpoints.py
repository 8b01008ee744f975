import errno
import json
import shutil
import signal
import subprocess

import numpy as np
import pytest

import tf_a3c
from tests import toys
from tests.helpers import ROOT, last_state, last_weights, long_except, plan, python, rows, start_main, wait_until
from tf_a3c import plot
from tf_a3c.saving import checkpoints
from tf_a3c.saving.run_folder import RunFolder

EXACT = {"deterministic": True, "anneal_lr": False, "workers": 3, "envs_per_worker": 2, "t_max": 5}


def without_time(run_dir):
    return [{**row, "seconds": 0} for row in rows(run_dir)]


@pytest.fixture
def copied_run(pendulum_run, tmp_path):
    return shutil.copytree(pendulum_run.run_dir, tmp_path / "copy")


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "flags"),
    [
        (toys.Drift, {"lstm": True, "noisy": True}),
        (toys.Recall, {"env_kwargs": {"masked": True}, "runtime": "processes"}),
        (toys.Drift, {"algo": "sac", "replay_size": 300, "warmup_steps": 100, "hidden_sizes": 8, "batch_size": 8}),
    ],
)
def test_a_resumed_run_equals_a_straight_one(train, env, flags):
    straight = train(env, max_steps=1000, **EXACT, **flags).run_dir
    stopped = train(env, max_steps=430, resume=True, **EXACT, **flags).run_dir
    tf_a3c.train(run_dir=stopped, resume=True, max_steps=1000)
    np.testing.assert_array_equal(last_weights(stopped), last_weights(straight))
    assert without_time(stopped) == without_time(straight)
    assert "not exact" not in (stopped / "log.txt").read_text()


def test_it_says_so_when_the_environment_ignores_its_seed(train):
    run_dir = train(toys.Unseeded, max_steps=200, **EXACT).run_dir
    tf_a3c.train(run_dir=run_dir, resume=True, max_steps=400)
    assert "this resume is not exact" in (run_dir / "log.txt").read_text()


@pytest.mark.long
def test_a_kill_during_a_save_loses_nothing_and_schedules_carry_on(train, tmp_path):
    flags = {"max_steps": 30_000, "deterministic": True, "workers": 2, "seed": 0, "eval_episodes": 0}
    straight, run_dir = train(toys.Drift, **flags).run_dir, tmp_path / "killed"
    script = f"""
import os, numpy, tf_a3c
saves, savez = [], numpy.savez
def save(path, **arrays):
    savez(path, **arrays)
    saves.append(path)
    if len(saves) == 2:
        os.truncate(path, 1000)
        os.kill(os.getpid(), 9)
numpy.savez = save
tf_a3c.train("tests.toys:Drift", env_kwargs={{"naps": True}}, run_dir="{run_dir}", checkpoint_seconds=0.3, **{flags})
"""
    assert python("-c", script).returncode == -9
    assert len(rows(run_dir)) > last_state(run_dir)["store"]["ledger"]["episodes"]
    tf_a3c.train(run_dir=run_dir, resume=True, env_kwargs={})
    np.testing.assert_array_equal(last_weights(run_dir), last_weights(straight))
    assert without_time(run_dir) == without_time(straight)
    assert (np.diff([row["seconds"] for row in rows(run_dir)]) >= 0).all()
    assert not list(run_dir.glob("*/.partial*"))


@pytest.mark.long
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_and_exits(tmp_path, number, status):
    flags = ["--env=CartPole-v1", "--max_steps=1e9", f"--run_dir={tmp_path}"]
    with start_main(*flags, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(
                lambda: (tmp_path / "episodes.csv").exists() and (tmp_path / "episodes.csv").stat().st_size > 999
            )
            process.send_signal(number)
            output, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, errors) == (status, "")  # Which shows that TensorFlow kept quiet, too.
    assert "\x1b" not in output and (tmp_path / "export" / "actor.h5").exists()
    assert last_state(tmp_path)["store"]["ledger"]["episodes"] == len(rows(tmp_path))


def test_a_damaged_checkpoint_gives_way_to_the_one_before(train, copied_run):
    good = max(copied_run.glob("checkpoints/*.npz"), key=lambda path: int(path.stem))
    data = bytearray(good.read_bytes())
    data[data.index(last_weights(copied_run).tobytes()) + 50] ^= 1
    good.with_name("999999.npz").write_bytes(data)
    result = train(run_dir=copied_run, resume=True, max_steps=9000, eval_episodes=None)
    log = (copied_run / "log.txt").read_text()
    assert "999999.npz is damaged" in log and f"resuming from {good}" in log
    assert [row["episode"] for row in rows(copied_run)] == list(range(1, result.summary["episodes"] + 1))


def test_resuming_a_finished_run_adds_no_row(train, copied_run):
    before = rows(copied_run), rows(copied_run, "eval.csv")
    train(run_dir=copied_run, resume=True, eval_episodes=None)
    assert (rows(copied_run), rows(copied_run, "eval.csv")) == before


def test_only_the_last_few_are_kept_and_a_pickle_is_never_loaded(tmp_path):
    for steps in (5, 40, 300, 2000):
        checkpoints.save(tmp_path, steps, {"x": np.arange(steps)}, keep=3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["2000.npz", "300.npz", "40.npz"]
    checkpoints.save(tmp_path, 3000, {"x": np.array([{}], object)}, keep=3)
    said = []
    assert len(checkpoints.load_latest(tmp_path, said.append)[1]["x"]) == 2000 and "pickle" in said[0]


def test_a_newer_format_is_refused_by_name(tmp_path):
    checkpoints.save(tmp_path, 1, {"format_version": 99}, keep=3)
    with pytest.raises(tf_a3c.UsageError, match="checkpoint format 99.*Upgrade"):
        checkpoints.load_latest(tmp_path, print)


def test_a_full_disk_loses_no_earlier_checkpoint(train, copied_run):
    before = last_weights(copied_run)
    for steps in range(8000, 8700):  # Whichever step the run stops at, its write hits the kernel's ENOSPC.
        (copied_run / "checkpoints" / f".partial-{steps}.npz").symlink_to("/dev/full")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RunFolder, "remove_partial_files", lambda self: None)
        patch.setattr("tf_a3c.training.run._GRACE_SECONDS", 60)
        with pytest.raises(tf_a3c.RunError, match="No space left.*last good checkpoint") as raised:
            train(run_dir=copied_run, resume=True, max_steps=8400)
    assert raised.value.__cause__.errno == errno.ENOSPC
    np.testing.assert_array_equal(last_weights(copied_run), before)


@pytest.mark.parametrize(
    "flags",
    [
        {"hidden_sizes": 32},
        {"lstm": True},
        {"normalize_critic": False},
        {"optimizer": "rmsprop"},
        {"env": "Acrobot-v1"},
    ],
)
def test_a_flag_that_would_change_a_shape_is_refused(copied_run, flags):
    before = (copied_run / "config.flags").read_text()
    with pytest.raises(tf_a3c.UsageError, match="[Ss]tart a new run"):
        tf_a3c.train(run_dir=copied_run, resume=True, **flags)
    assert (copied_run / "config.flags").read_text() == before


def test_two_runs_cannot_share_a_folder(copied_run):
    held = RunFolder(str(copied_run), "", resume=True)
    result = python("-m", "tf_a3c.main", f"--run_dir={copied_run}", "--resume")
    held.close()
    assert result.returncode == 2 and "another run is writing" in result.stderr


STORED = sorted(path.name for path in (ROOT / "tests" / "fixtures").glob("run_v*"))
ONE_OF_EACH_FORMAT = {name.split("_")[1]: name for name in STORED}.values()


@pytest.mark.parametrize("name", long_except(STORED, *ONE_OF_EACH_FORMAT))
def test_a_stored_run_of_each_format_plays_plots_and_resumes(train, tmp_path, name):
    fixture = ROOT / "tests" / "fixtures" / name
    run_dir, expected = (
        shutil.copytree(fixture, tmp_path / "run"),
        json.loads((fixture / "expected.json").read_text()),
    )
    policy = tf_a3c.load_policy(run_dir, trust=True)
    np.testing.assert_allclose([policy.act(seen) for seen in expected["observations"]], expected["actions"], atol=1e-5)
    assert plot.main([str(run_dir)]) == 0
    before = rows(run_dir)
    resumed = train(run_dir=run_dir, resume=True, trust=True, max_steps=400, workers=None, eval_episodes=None)
    assert resumed.summary["steps"] >= 400
    assert rows(run_dir)[: len(before)] == before and len(rows(run_dir)) > len(before)
    assert "warning" not in (run_dir / "log.txt").read_text() and not (run_dir / "best_1").exists()


def test_a_warm_start_keeps_the_kind_of_critic_that_was_saved():
    kinds = [
        plan("Pendulum-v1", init_from=str(ROOT / "tests" / "fixtures" / name)) for name in ("run_v1_a3c", "run_v2_a3c")
    ]
    assert [kind.config.normalize_critic for kind in kinds] == [False, True]
