"""A replay buffer comes back from its files as it was, and they hold little else."""

import shutil
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import toys
from tests.experience.test_collector import SNAPSHOT, Constant
from tests.experience.test_replay import Numbered
from tests.helpers import ROOT, collector_for, last_state, long, plan
from tf_a3c.experience import replay
from tf_a3c.experience.replay import ReplayBuffer
from tf_a3c.saving import checkpoints, replay_files
from tf_a3c.training import planning

PICTURES = {"frame_size": 16, "frame_stack": 3, "envs_per_worker": 2, "t_max": 4, "network": "mlp"}


class Rewriting(ReplayBuffer):
    """Changes an episode's earlier rows at its end, as hindsight does."""

    def _stepped(self, row, ended):
        if ended:
            length = min(int(self._data["ages"][row]), self._ring - 1)
            self._data["rewards"][self._moved(row, np.arange(1 - length, 1))] += 1000


class Saved:
    """A buffer that is filled, saved and read back as a run's is."""

    def __init__(self, folder, env=Numbered, kind=ReplayBuffer, **flags):
        self.folder, self.kind, self.saves = folder, kind, 0
        self.plan = plan(env, algo="dqn", normalize_observations=False, **flags)  # The snapshot has no moments.
        self.collector = collector_for(self.plan, Constant())
        if kind is Rewriting:
            object.__setattr__(self.plan.config, "her", True)
        self.buffer, self.files = self.open({})

    def open(self, state):
        config = self.plan.config
        buffer = self.kind(config, self.plan.task, np.random.default_rng(0))
        (files,) = checkpoints.replays(self.folder, state, 1, config.envs_per_worker)
        files.rows_since = buffer.rows_since
        buffer.set_state(state.get("buffer", {}))
        buffer.restore(files.read())
        return buffer, files

    def fill(self, rollouts):
        for _ in range(rollouts):
            self.buffer.add(self.collector.collect(SNAPSHOT)[0])

    def save(self):
        self.saves += 1
        state = {"replays": [self.files.get_state()], "buffer": self.buffer.get_state()}
        checkpoints.save(self.folder, self.saves, state, 2, [self.files])

    def load(self, warn=pytest.fail):
        return self.open(checkpoints.load_latest(self.folder, warn)[1])

    def on_disk(self):
        return {path: path.stat().st_size for path in (self.folder / "replay").iterdir()}


def saved_steps(run_dir):
    """In the replay buffer of a run with one environment."""
    (files,) = checkpoints.replays(run_dir / "checkpoints", last_state(run_dir), 1, 1)
    return sum(int(rows.data["drawable"].sum()) for rows in files.read())


def contents(buffer):
    return buffer._data, buffer._written, buffer.get_state()


@pytest.fixture
def no_merging(monkeypatch):
    monkeypatch.setattr(replay_files, "_SMALL_BYTES", 0)


@given(
    st.lists(st.tuples(st.integers(0, 7), st.sampled_from(["save", "resume", "fetch"])), min_size=1, max_size=8),
    st.sampled_from([1, 3000, 10**6]),
    st.sampled_from([0, 5000, 10**6]),
    st.sampled_from([ReplayBuffer, Rewriting]),
)
def test_it_comes_back_as_it_was_however_it_was_saved(tmp_path_factory, events, piece, small, kind):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(replay, "PIECE_BYTES", piece)
        patch.setattr(replay_files, "_SMALL_BYTES", small)
        patch.setattr("os.fsync", lambda descriptor: None)
        saved = Saved(tmp_path_factory.mktemp("rows"), kind=kind, replay_size=40, prioritized=True, **PICTURES)
        for rollouts, event in [*events, (1, "resume")]:
            saved.fill(rollouts)
            saved.files.catch_up() if event == "fetch" else saved.save()
            if event == "resume":
                before, (saved.buffer, saved.files) = saved.buffer, saved.load()
                np.testing.assert_equal(contents(saved.buffer), contents(before))


def test_a_save_writes_only_the_new_rows_and_the_disk_does_not_fill(tmp_path, no_merging):
    saved = Saved(tmp_path, replay_size=2000, **PICTURES)
    saved.fill(220)
    saved.save()
    full = sum(saved.on_disk().values())
    written = []
    for _ in range(30):  # Three times round the rings.
        before = saved.on_disk()
        saved.fill(20)
        saved.save()
        written.append(sum(size for path, size in saved.on_disk().items() if path not in before))
    assert np.median(written) < full / 7 and sum(written) < 4 * full
    assert sum(saved.on_disk().values()) < 1.5 * full


def test_a_slow_run_leaves_few_files(tmp_path):
    saved = Saved(tmp_path, replay_size=2000, **PICTURES)
    for _ in range(10):
        saved.fill(1)
        saved.save()
    assert len(saved.on_disk()) == 2  # One for each checkpoint that is kept.


@pytest.mark.parametrize("harm", [lambda path: shutil.rmtree(path.parent), lambda path: path.write_bytes(b"PK")])
def test_rows_that_are_lost_while_the_run_goes_on_are_saved_again(tmp_path, harm):
    saved = Saved(tmp_path, replay_size=2000, **PICTURES)
    saved.fill(5)
    saved.save()
    harm(*saved.on_disk())
    saved.fill(1)
    saved.save()
    np.testing.assert_equal(contents(saved.load()[0]), contents(saved.buffer))


def test_damage_to_the_newest_rows_leaves_the_checkpoint_before_and_to_older_ones_the_rest(tmp_path, no_merging):
    saved, names, said = Saved(tmp_path, replay_size=2000, **PICTURES), [], []
    for _ in range(4):
        saved.fill(4)
        saved.save()
        names.append(tmp_path / "replay" / saved.files.names()[-1])
    newest = names[3].read_bytes()
    names[3].write_bytes(newest[:999] + bytes([newest[999] ^ 1]) + newest[1000:])
    assert checkpoints.load_latest(tmp_path, said.append)[0].stem == "3" and "4.npz is damaged" in said.pop()

    names[3].write_bytes(newest)
    names[1].unlink()
    buffer = saved.load(said.append)[0]
    assert said == [f"cannot read {names[1]}, so the replay buffer lacks those rows."]
    rows = np.flatnonzero(buffer._data["drawable"])
    assert 0.65 < len(rows) / saved.buffer._data["drawable"].sum() <= 0.75
    np.testing.assert_equal(*(it._transitions(rows, rows).observations for it in (buffer, saved.buffer)))


def test_rows_are_saved_while_an_environment_hangs_inside_add(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "_STUCK_SECONDS", 0.01)
    saved, inside, over = Saved(tmp_path, toys.Clock, t_max=3), threading.Event(), threading.Event()
    saved.fill(5)
    saved.buffer._stepped = lambda row, ended: (inside.set(), over.wait())
    threading.Thread(target=saved.fill, args=[1], daemon=True).start()
    inside.wait()
    saved.save()
    over.set()
    assert saved.load()[0]._data["drawable"].sum() == 16


@pytest.mark.parametrize("name", ["run_v1_dqn", long("run_v3_sac_her"), long("run_v3_wide_bounds")])
def test_a_replay_of_format_1_comes_back_whole_and_stays_so_in_format_2(train, tmp_path, name):
    run_dir = shutil.copytree(ROOT / "tests" / "fixtures" / name, tmp_path / "run")
    the_plan = planning.make_plan({"trust": True}, run_dir, resuming=True)
    worker = the_plan.checkpoint.state["schedule"]["workers"][0]
    stored = worker.get("worker", worker)["replay"]
    train(run_dir=run_dir, resume=True, trust=True, workers=None, eval_episodes=None)  # It has no steps left.
    state = checkpoints.load_latest(run_dir / "checkpoints", pytest.fail)[1]
    config = the_plan.config
    buffer = ReplayBuffer(config, the_plan.task, np.random.default_rng(0))
    buffer.restore(checkpoints.replays(run_dir / "checkpoints", state, 1, config.envs_per_worker)[0].read())
    assert state["format_version"] >= 2 and buffer._written.tolist() == stored["written"].tolist()
    for column, now in buffer._data.items():
        now = now.reshape(config.envs_per_worker, buffer._ring, *now.shape[1:])[:, : stored["data"]["ages"].shape[1]]
        np.testing.assert_array_equal(now, stored["data"].get(column, 0))


def test_a_stored_replay_of_format_2_is_whole_after_a_resume_has_added_to_it(train, tmp_path):
    def frames(run_dir):
        state = last_state(run_dir)
        assert state["format_version"] >= 2
        return {
            (worker, number): frame.tolist()
            for worker, files in enumerate(checkpoints.replays(run_dir / "checkpoints", state, 2, 2))
            for rows in files.read()
            for number, frame in zip(rows.numbers[rows.data["drawable"]], rows.data["frames"][rows.data["drawable"]])
        }

    run_dir = shutil.copytree(ROOT / "tests" / "fixtures" / "run_v4_dqn_replay_files", tmp_path / "run")
    stored = frames(run_dir)
    assert len(stored) == 200
    train(run_dir=run_dir, resume=True, trust=True, max_steps=400)
    assert frames(run_dir).items() > stored.items()
