import csv
import errno
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import optuna
import psutil
import pytest

from tests import toys
from tests.helpers import ENVIRONMENT, ROOT, rows, wait_until
from tf_a3c import plot, sweep
from tf_a3c.monitoring import aggregates, plots
from tf_a3c.runtimes.subprocesses import Program
from tf_a3c.tuning import jobs, searching
from tf_a3c.tuning.campaign import Campaign
from tf_a3c.tuning.settings import Sweep

SMALL = ["--env=CartPole-v1", "--workers=2", "--max_steps=3000", "--eval_episodes=2"]


def table(path):
    with open(path) as file:
        return list(csv.DictReader(file))


def test_interquartile_means_and_intervals():
    assert aggregates.interquartile_mean(np.array([100, 1, 2, 3, 4, 5, 6, -50])) == 3.5
    assert aggregates.interquartile_mean(np.array([[1, 9], [2, 0], [6, 0]])).tolist() == [3, 3]
    assert aggregates.bootstrap_interval(np.array([-1.0, 1.0])) == pytest.approx([-12.706, 12.706], rel=1e-3)
    assert aggregates.bootstrap_interval(np.array([3.0])).tolist() == [3, 3]
    # For a normal, the interquartile mean's standard error is 1.09 σ/√n.
    low, high = aggregates.bootstrap_interval(np.random.default_rng(0).normal(size=900))
    assert high - low == pytest.approx(2 * 1.96 * 1.09 / 30, rel=0.2)


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_the_interval_holds_the_truth_95_times_in_100_with_few_seeds_too(seeds):
    low, high = aggregates.bootstrap_interval(np.random.default_rng(0).normal(size=(seeds, 2000)))
    assert 0.935 < np.mean((low < 0) & (high > 0)) < 0.985


def test_one_seed_that_failed_to_learn_widens_the_interval():
    assert aggregates.bootstrap_interval(np.array([500, 500, 500, 500, 20]))[0] < 400


@pytest.mark.long
def test_seeds_are_summarised_and_failures_counted(tmp_path, capsys):
    blocked = tmp_path / "1_t_max=16" / "seed_4"
    blocked.mkdir(parents=True)
    (blocked / "log.txt").write_text("mine")
    assert sweep.main([*SMALL, f"--run_dir={tmp_path}", "--seed=3", "--seeds=2", '--vary={"t_max": [8, 16]}']) == 0
    assert "t_max=16, seed 4: failed: " in capsys.readouterr().out
    last = [rows(tmp_path / "0_t_max=8" / f"seed_{seed}", "eval.csv")[-1]["mean_return"] for seed in (3, 4)]
    first, second = results = table(tmp_path / "results.csv")
    assert float(first["low"]) <= min(last) <= float(first["iqm"]) == np.mean(last) <= max(last) <= float(first["high"])
    assert (first["failed"], second["failed"], second["low"]) == ("0", "1", "")

    log = (tmp_path / "0_t_max=8" / "seed_3" / "log.txt").read_text()
    assert sweep.main([f"--run_dir={tmp_path}", "--resume"]) == 0 and table(tmp_path / "results.csv") == results
    assert (tmp_path / "0_t_max=8" / "seed_3" / "log.txt").read_text() == log
    assert sweep.main([f"--run_dir={tmp_path}", "--resume", "--gamma=0.5"]) == 2
    assert plot.main([str(tmp_path), f"--out={tmp_path / 'bands.svg'}"]) == 0
    assert "0_t_max=8 (2 seeds)" in (tmp_path / "bands.svg").read_text()


def finished_sweep(folder, gammas, names):
    """Its runs have ended already, so that none is trained here."""
    for name in names:
        shutil.copytree(ROOT / "tests" / "fixtures" / "run_v2_a3c", folder / name / "seed_0")
    return [*SMALL, f"--run_dir={folder}", "--resume", "--seeds=1", f"--vary={json.dumps({'gamma': gammas})}"]


def test_close_values_get_labels_of_their_own_in_a_stored_sweep_too(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(plots, "draw", lambda groups, *others: drawn.extend(groups))
    assert sweep.main(finished_sweep(tmp_path, [0.99996, 0.99999, 1], [f"{n}_gamma=1" for n in range(3)])) == 0
    assert drawn == [row["setting"] for row in table(tmp_path / "results.csv")]
    assert drawn == ["gamma=0.99996", "gamma=0.99999", "gamma=1"] and len(list(tmp_path.glob("*/seed_0"))) == 3


@pytest.mark.parametrize("damage", [lambda text: "?\n", lambda text: "".join(text.splitlines(True)[:2])])
def test_a_finished_run_keeps_its_score_when_its_table_is_damaged(tmp_path, capsys, damage):
    flags, path = finished_sweep(tmp_path, [0.9], ["0_gamma=0.9"]), tmp_path / "0_gamma=0.9" / "seed_0" / "eval.csv"
    assert sweep.main(flags) == 0
    results = table(tmp_path / "results.csv")
    path.write_text(damage(path.read_text()))
    assert sweep.main(flags) == 0 and str(path) in capsys.readouterr().err
    assert table(tmp_path / "results.csv") == results and results[0]["iqm"] == "-142.8855385"
    path.write_text("?\n")
    path.with_name("score.json").unlink()
    assert sweep.main(flags) == 2 and str(path) in capsys.readouterr().err
    assert table(tmp_path / "results.csv") == results


def test_a_picture_that_is_open_does_not_fail_a_sweep(tmp_path, monkeypatch, capsys):
    def replace(source, target, real=os.replace):
        if str(target).endswith(".png"):
            raise PermissionError(errno.EACCES, "Access is denied")
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    assert sweep.main(finished_sweep(tmp_path, [0.9], ["0_gamma=0.9"])) == 0
    assert "bands.png: Access is denied" in capsys.readouterr().err


def test_a_program_needs_no_call_that_windows_lacks(monkeypatch):
    def start(command, pass_fds=(), real=subprocess.Popen, **options):
        assert not pass_fds
        return real(command, **options)

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(subprocess, "Popen", start)
        for name in ("killpg", "pread"):
            patch.delattr(os, name)
        program = Program([sys.executable, "-uc", "import time; print('ready'); time.sleep(600)"])
        wait_until(lambda: program.last_line() == "ready")
        program.end(patience=0)
    assert program.status() < 0


@pytest.mark.long
def test_a_search_that_is_killed_resumes_and_yields_flags_that_train(tmp_path, train):
    folder = tmp_path / "50%?"
    space = {"actor_lr": "1e-3..3e-3", "hidden_sizes": [[16], "32,32"]}
    flags = [
        *SMALL,
        "--max_steps=6e4",
        f"--run_dir={folder}",
        "--resume",
        "--trials=2",
        f"--search={json.dumps(space)}",
    ]
    with subprocess.Popen([sys.executable, "-m", "tf_a3c.sweep", *flags], env=ENVIRONMENT) as first:
        wait_until((folder / "trial_1" / "seed_0" / "config.flags").exists)
        runs = psutil.Process(first.pid).children(recursive=True)
        first.kill()
    wait_until(lambda: not any(run.is_running() and run.status() != psutil.STATUS_ZOMBIE for run in runs), 10)
    assert not (folder / "trial_1" / "seed_0" / "export").exists()
    cut_short = (folder / "trial_1" / "seed_0" / "config.flags").read_text()

    assert sweep.main(flags) == 0
    trials = table(folder / "trials.csv")
    assert [trial["state"] for trial in trials] == ["complete"] * 2
    assert (folder / "trial_1" / "seed_0" / "config.flags").read_text() == cut_short
    top = max(float(trial["score"]) for trial in trials)
    winners = [folder / f"trial_{trial['trial']}" / "seed_0" for trial in trials if float(trial["score"]) == top]
    result = train(flagfile=folder / "best.flags", eval_episodes=2)
    assert (result.run_dir / "config.flags").read_text() in [(run / "config.flags").read_text() for run in winners]
    assert result.summary["best_eval_return"] > 50


def test_poor_trials_are_pruned_and_tasks_are_scaled(tmp_path):
    """Runs are made up here: each scores its γ, times ten on task B."""
    looks = {}

    def job(settings, folder):
        score = settings["gamma"] * (10 if settings["env"] == "B" else 1)
        for tenth in range(1, 11):
            looks[folder] = tenth
            yield jobs.Standing(tenth / 10 + 1e-9, {"last": score})

    settings = Sweep(1, {"env": ["A", "B"]}, {"gamma": "0..1"}, 12, score_ranges={"A": [0, 1], "B": [0, 10]})
    searching.Search(Campaign(settings, {}, tmp_path, job)).run()
    trials = optuna.load_study(study_name="tf_a3c", storage=f"sqlite:///{tmp_path}/study.db").trials
    pruned = [trial for trial in trials if trial.state.name == "PRUNED"]
    assert pruned and {looks[tmp_path / f"trial_{trial.number}" / "0" / "seed_0"] for trial in pruned} == {3}
    assert [trial.value for trial in trials] == pytest.approx([trial.params["gamma"] for trial in trials])
    assert f"--gamma={max(trial.params['gamma'] for trial in trials)}\n" in (tmp_path / "best.flags").read_text()


def test_pruning_goes_by_the_best_score_so_far_and_the_winner_is_scored_on_new_seeds(tmp_path, capsys):
    """Three trials score 5 throughout. One dips from 9 and recovers, one stays at 4, and new seeds score 2."""
    curves = [[5] * 10] * 3 + [[9, 9, *[0] * 7, 8], [4] * 10]

    def job(settings, folder):
        for tenth, score in enumerate(curves[int(folder.parent.name[6:])] if settings["seed"] == 0 else [2] * 10, 1):
            yield jobs.Standing(tenth / 10 + 1e-9, {"last": score})

    searching.Search(Campaign(Sweep(1, {}, {"gamma": "0..1"}, 5), {"env": "A", "trust": True}, tmp_path, job)).run()
    assert [trial["state"] for trial in table(tmp_path / "trials.csv")] == ["complete"] * 4 + ["pruned"]
    out = capsys.readouterr().out
    assert "best: trial 3" in out and "On new seeds it scores 2" in out
    assert "trust" not in (tmp_path / "best.flags").read_text()


@pytest.mark.parametrize(
    "flag, words",
    [
        ('--vary={"gama": [1]}', "Did you mean --gamma"),
        ('--vary={"gamma": 0.9}', "needs a list"),
        ('--vary={"seed": [1]}', "use --seeds"),
        ('--vary={"algo": ["a3c", "ddpg"]}', "needs Box actions"),
        ('--search={"gamma": "0.9..0.1"}', "to a larger one"),
        ('--search={"gamma": "0.9..2"}', "at most 1"),
        ("--trials=3", "only for --search"),
        ("--eval_episodes=0", "above 0"),
    ],
)
def test_bad_sweeps_are_refused_before_any_run(tmp_path, capsys, flag, words):
    assert sweep.main([*SMALL, f"--run_dir={tmp_path / 'new'}", flag]) == 2
    assert words in capsys.readouterr().err and not (tmp_path / "new").exists()


def test_a_stored_search_of_each_format_opens(tmp_path):
    for fixture in (ROOT / "tests" / "fixtures").glob("search_v*"):
        folder = shutil.copytree(fixture, tmp_path / fixture.name, ignore=shutil.ignore_patterns("best.flags"))
        assert sweep.main([f"--run_dir={folder}", "--resume"]) == 0
        now, stored = ((place / "best.flags").read_text().splitlines()[1:] for place in (folder, fixture))
        assert now == stored  # All but the format's own line.
    assert (tmp_path / "search_v1").exists()


def test_success_rates_and_info_keys_reach_the_table_and_the_picture(train, tmp_path):
    for level in (0, 2):  # Here, which is quicker than in a process for each.
        flags = {"eval_env_kwargs": {"level": level}, "eval_episodes": 2, "info_keys": "depth", "max_steps": 300}
        train(toys.Levels, run_dir=tmp_path / f"{level // 2}_t_max={8 + level}" / "seed_0", **flags)
    assert sweep.main([*SMALL, f"--run_dir={tmp_path}", "--resume", "--seeds=1", '--vary={"t_max": [8, 10]}']) == 0
    found = [(float(row["success_rate"]), float(row["mean_depth"])) for row in table(tmp_path / "results.csv")]
    assert found == [(0, 3), (1, 3)]
    assert plot.main([str(tmp_path), f"--out={tmp_path / 'bands.svg'}"]) == 0
    assert all(name in (tmp_path / "bands.svg").read_text() for name in ("eval/success_rate", "eval/mean_depth"))
