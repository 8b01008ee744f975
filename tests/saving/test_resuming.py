"""--resume continues the record whole, or refuses and touches nothing."""

import itertools
import json
import random
import shutil

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import tf_a3c
from tests import toys
from tests.helpers import last_state, last_weights, plan, rows, wait_until
from tf_a3c.saving import checkpoints
from tf_a3c.saving.resuming import scoring
from tf_a3c.training import planning

TINY = {"workers": 1, "envs_per_worker": 1, "t_max": 5, "hidden_sizes": 4, "seed": 0, "eval_episodes": 1, "quiet": True}
EXACT = {"deterministic": True, "anneal_lr": False, "eval_share": 1}
SAVES = {
    "crlf and bom": lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
    "semicolons": lambda data: data.replace(b",", b";"),
    "decimal commas": lambda data: data.replace(b",", b";").replace(b".", b","),
    "tabs": lambda data: data.replace(b",", b"\t"),
    "utf-16": lambda data: data.decode("latin-1").encode("utf-16"),
    "no last newline": lambda data: data.rstrip(b"\n"),
    "sorted": lambda data: b"\n".join([*data.splitlines()[:1], *sorted(data.splitlines()[1:]), b""]),
}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def without_time(run_dir):
    return [{**row, "seconds": 0} for row in rows(run_dir)]


def resume(run_dir, **flags):
    return planning.make_plan(flags, run_dir, resuming=True)


@pytest.fixture
def copied_run(pendulum_run, tmp_path):
    return shutil.copytree(pendulum_run.run_dir, tmp_path / "copy")


class Watched(toys.Drift):
    """Calls `then` once `steps_left` have been taken in a worker's environment."""

    steps_left, then = -1, None

    def __init__(self, env_index):
        super().__init__()
        self.index = env_index

    def pay(self, action):
        Watched.steps_left -= self.index == 0
        if Watched.steps_left == 0 and self.index == 0:
            Watched.then()
        return super().pay(action)


@pytest.fixture(scope="module")
def stops(tmp_path_factory):
    """A finished run, and copies of it as stops and kills at random steps left it."""
    root = tmp_path_factory.mktemp("stops")
    run_dir, copies, rng, total = root / "run", [], np.random.default_rng(0), 0

    def keep():
        copies.append(shutil.copytree(run_dir, root / str(len(copies))))

    def kill():
        wait_until(lambda: len(rows(run_dir)) > logged)  # So that there are rows which no checkpoint counts.
        keep()

    for _ in range(2):
        logged, total = len(rows(run_dir)) if total else 0, total + int(rng.integers(100, 200))
        Watched.steps_left, Watched.then = int(rng.integers(30, 90)), kill
        tf_a3c.train(Watched, run_dir=run_dir, resume=True, max_steps=total, **TINY, **EXACT)
        keep()
    tf_a3c.train(Watched, run_dir=run_dir, resume=True, max_steps=total + 50)
    return run_dir, copies, total + 50


@pytest.mark.long
@hypothesis.settings(max_examples=4, suppress_health_check=list(hypothesis.HealthCheck))
@hypothesis.given(
    stop=st.integers(0, 3),
    kind=st.sampled_from(["", "episodes.csv", "eval.csv", "config.flags", ".npz", "best/actor.h5"]),
    harm=st.sampled_from(["truncate", "delete"]) | st.sampled_from(list(SAVES)),
    seed=st.integers(0, 2**32),
)
@hypothesis.example(stop=1, kind=".npz", harm="delete", seed=0)
@hypothesis.example(stop=2, kind="episodes.csv", harm="crlf and bom", seed=0)
def test_after_harm_to_any_file_the_record_goes_on_whole_or_nothing_is_touched(
    stops, train, tmp_path_factory, stop, kind, harm, seed
):
    (finished, copies, total), rng = stops, random.Random(seed)
    names = [name for name in sorted(contents(copies[stop])) if name.endswith(kind)]
    hypothesis.assume(names)
    run_dir = shutil.copytree(copies[stop], tmp_path_factory.mktemp("harmed") / "run")
    data = (path := run_dir / rng.choice(names)).read_bytes()
    best = (run_dir / "best").exists() and tf_a3c.load_policy(run_dir).description["steps"]
    if harm == "delete":
        path.unlink()
    else:
        path.write_bytes(data[: rng.randrange(len(data) + 1)] if harm == "truncate" else SAVES[harm](data))
    hypothesis.note(f"{harm}: {path}")
    before = contents(run_dir)
    # Before its first save, a run has only its command to go by.
    flags = TINY | EXACT if best is False else {}
    try:
        summary = tf_a3c.train(Watched, run_dir=run_dir, resume=True, max_steps=total, **flags).summary
    except tf_a3c.UsageError:
        hypothesis.event("refused")
        assert contents(run_dir) == before
        assert path.suffix in (".csv", ".flags", ".npz") and (harm != "crlf and bom" or path.suffix == ".npz")
        return
    assert without_time(run_dir) == without_time(finished)
    assert (
        best is False
        or "resuming from" in (run_dir / "log.txt").read_text(errors="replace").rpartition("writing to")[2]
    )
    np.testing.assert_array_equal(last_weights(run_dir), last_weights(finished))
    scores = rows(run_dir, "eval.csv")
    assert all(a["steps"] <= b["steps"] for a, b in itertools.pairwise(scores))
    assert tf_a3c.load_policy(run_dir).description["steps"] in [row["steps"] for row in scores]
    assert tf_a3c.load_policy(run_dir).description["eval_return"] == summary["best_eval_return"]
    if (run_dir / "best_1").exists() and not path.match("best/actor.h5"):
        assert contents(run_dir)["best_1/actor.h5"] == before["best/actor.h5"]


def test_without_checkpoints_nothing_is_overwritten(copied_run):
    shutil.rmtree(copied_run / "checkpoints")
    before = contents(copied_run)
    with pytest.raises(tf_a3c.UsageError, match="no checkpoint.*--init_from"):
        tf_a3c.train(run_dir=copied_run, resume=True)
    assert contents(copied_run) == before


def test_a_run_killed_before_its_first_save_starts_again_and_keeps_its_tables(stops, train, tmp_path):
    run_dir = shutil.copytree(stops[1][0], tmp_path / "run")
    before = contents(run_dir)
    summary = tf_a3c.train(Watched, run_dir=run_dir, resume=True, max_steps=20).summary
    kept = contents(run_dir / "attempt_1")
    assert rows(run_dir / "attempt_1") and kept == {
        name: data for name, data in before.items() if name not in ("config.flags", "log.txt")
    }
    assert (rows(run_dir)[0]["episode"], summary["resumes"]) == (1, 1)
    said = f"before its first checkpoint, so it starts again, and its tables are kept in {run_dir / 'attempt_1'}."
    assert said in (run_dir / "log.txt").read_text()


def test_a_cut_config_flags_is_refused(copied_run):
    text = (copied_run / "config.flags").read_text()
    (copied_run / "config.flags").write_text(text[: text.index("--max_steps")])
    with pytest.raises(tf_a3c.UsageError, match="cut short"):
        resume(copied_run)


def test_on_another_task_the_best_is_scored_again_and_the_old_one_kept(train):
    run_dir = train(toys.Match, max_steps=20, **TINY).run_dir
    old = contents(run_dir / "best")
    tf_a3c.train(run_dir=run_dir, resume=True, env_kwargs={"scale": 0, "shift": -1})
    assert json.loads((run_dir / "best" / "policy.json").read_text())["eval_return"] == -5
    assert contents(run_dir / "best_1") == old
    assert "the earlier best policy scores -5 " in (run_dir / "log.txt").read_text()


def test_a_longer_time_limit_is_another_task_and_evaluation_follows_it(pendulum_run):
    resumed = resume(pendulum_run.run_dir, max_episode_steps=300)
    assert resumed.config.eval_max_steps == 300 and resumed.checkpoint.scoring != scoring(resumed.settings)


def test_a_best_that_is_newer_than_the_checkpoint_is_kept(stops, train, tmp_path):
    run_dir = shutil.copytree(stops[1][1], tmp_path / "run")
    state, old = last_state(run_dir), contents(run_dir / "best")
    state["recorder"].update(best=None, best_return=None)
    checkpoints.save(run_dir / "checkpoints", state["store"]["ledger"]["steps"], state, keep=3)
    tf_a3c.train(Watched, run_dir=run_dir, resume=True)
    assert contents(run_dir / "best_1") == old


@pytest.mark.parametrize(
    ("saved", "given", "left"),
    [
        ("--max_seconds=0.001", {"max_steps": 9000}, {"max_steps"}),
        ("--max_seconds=1e6", {"max_steps": 9000}, {"max_steps", "max_seconds"}),
        ("--max_episodes=1", {"max_seconds": 1e6}, {"max_seconds"}),
        ("--max_seconds=0.001", {"max_steps": 9000, "max_seconds": 0.001}, {"max_steps", "max_seconds"}),
        ("--max_seconds=0.001\n--max_steps=9000", {"max_steps": 9000}, {"max_steps", "max_seconds"}),
        ("--target_return=-9999", {"max_steps": 9000}, {"max_steps"}),
    ],
)
def test_a_new_budget_lifts_only_the_saved_limits_that_are_reached(copied_run, saved, given, left):
    with (copied_run / "config.flags").open("a") as file:
        file.write(saved)
    (copied_run / "summary.json").write_text(json.dumps({"stopped_by": saved[2:].partition("=")[0]}))
    limits = {"max_steps", "max_episodes", "max_seconds", "target_return"}
    assert resume(copied_run, **given).settings.keys() & limits == left


def test_it_says_when_nothing_will_anneal():
    cases = ({}, {"max_steps": 9}, {"anneal_lr": False}, {"deterministic": False})
    plans = [plan(toys.Clock, **{"deterministic": True, "max_seconds": 9, **case}) for case in cases]
    assert ["Add --max_steps" in "".join(each.warnings) for each in plans] == [True, False, False, False]
