import csv
import errno
import fcntl
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tf_a3c
from tests import toys
from tests.helpers import ROOT, last_state, rows
from tf_a3c import UsageError, plot
from tf_a3c.monitoring.plots import Curves
from tf_a3c.saving import tables
from tf_a3c.saving.run_folder import RunFolder
from tf_a3c.saving.table_writer import TableWriter
from tf_a3c.training import planning

STORED = ROOT / "tests" / "fixtures" / "run_v2_a3c"
RECORDED = ROOT / "tests" / "fixtures" / "run_v5_table_records"
NAMES = ("episodes.csv", "eval.csv")


def joined(table, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(table)
    return text.getvalue().encode()


SAVES = {
    "CRLF and a BOM": lambda table: b"\xef\xbb\xbf" + joined(table),
    "semicolons": lambda table: joined(table, delimiter=";"),
    "decimal commas": lambda table: joined(table, delimiter=";").replace(b".", b","),
    "quoted decimal commas": lambda table: joined(table, quoting=csv.QUOTE_ALL).replace(b".", b","),
    "tabs": lambda table: joined(table, delimiter="\t"),
    "UTF-16": lambda table: joined(table, delimiter="\t").decode().encode("utf-16"),
    "sorted": lambda table: joined([table[0], *sorted(table[1:], key=lambda row: float(row[-1]))]),
    "reversed columns": lambda table: joined(row[::-1] for row in table),
    "capitals": lambda table: joined([[name.upper().replace("_", " ") for name in table[0]], *table[1:]]),
    "a note in Windows-1252": lambda table: joined(["a; b, ?", *row] for row in table).replace(b"?", b"\xe9"),
    "no last line end": lambda table: joined(table).rstrip(),
    "empty rows": lambda table: joined([*table, [], [""] * len(table[0])]),
}
# Where there is no record to read instead.
UNREADABLE = {
    "semicolons": "first row must name 'episode' once, but is 'episode;worker;",
    "decimal commas": "first row must name 'episode' once, but is 'episode;worker;",
    "quoted decimal commas": "line 2: seconds is '0,",
    "tabs": "first row must name 'episode' once, but is 'episode\\tworker",
    "UTF-16": "it is not UTF-8",
    "capitals": "first row must name 'episode' once, but is 'EPISODE,",
    "a note in Windows-1252": "it is not UTF-8",
}


def save_again(path, how):
    """As editors do it: a new file takes the old one's place."""
    table = list(csv.reader(path.read_text().splitlines()))
    path.with_suffix(".new").write_bytes(SAVES[how](table))
    os.replace(path.with_suffix(".new"), path)


def values(run_dir):
    curves = Curves.read(run_dir)
    return [np.array(list(table.values())).T.tolist() for table in (curves.episodes, curves.evaluations)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.fixture
def stored(tmp_path):
    """Its checkpoint knows the tables only by their sizes in bytes."""
    return shutil.copytree(STORED, tmp_path / "stored")


@pytest.mark.parametrize(
    ("fixture", "how"),
    [(RECORDED, how) for how in SAVES] + [(STORED, how) for how in SAVES if how not in UNREADABLE],
    ids=lambda it: getattr(it, "name", it),
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, fixture, how):
    run_dir = shutil.copytree(fixture, tmp_path / "run")
    for name in NAMES:
        save_again(run_dir / name, how)
    assert values(run_dir) == [[list(row.values()) for row in rows(fixture, name)] for name in NAMES]


@pytest.mark.parametrize("how", UNREADABLE)
def test_an_older_table_that_is_no_plain_csv_is_refused_untouched_until_it_is_moved_away(stored, how):
    save_again(stored / "episodes.csv", how)
    before = contents(stored)
    with pytest.raises(UsageError, match="episodes.csv.*Save it as UTF-8 CSV.*or move it away") as raised:
        tf_a3c.train(run_dir=stored, resume=True, trust=True)
    assert UNREADABLE[how] in str(raised.value) and contents(stored) == before
    (stored / "episodes.csv").unlink()
    assert "lacks 10 of its earlier rows" in "".join(planning.make_plan({"trust": True}, stored, True).warnings)


def test_the_stored_record_has_what_a_callback_recorded():
    assert Curves.read(RECORDED).figures["=length, so far"]["value"].tolist() == [it["length"] for it in rows(RECORDED)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must name 'episode' once, but is ''"),
        ("episode,worker,steps,seconds,length\n", "must name 'return' once"),
        ("HEADER,return\n", "must name 'return' once"),
        ("HEADER\n1,0,9,n/a,9,1\n", "line 2: seconds is 'n/a'"),
        ("HEADER\n1,0,9,0.1,9\n2,0,18,0.2,9,1\n", "line 2: return is ''"),
        ("HEADER\n1,0,9,0,1,9,1,5\n", "line 2: it has more cells"),
        ('HEADER\n1,0,"1,000",1,9,1\n', "line 2: steps is '1,000'"),
        ('HEADER\n1,0,9,0.1,9,"1,234"\n', "line 2: return is '1,234'"),
    ],
)
def test_what_is_unclear_is_refused_by_line_and_value(stored, capsys, text, cause):
    (stored / "episodes.csv").write_text(text.replace("HEADER", "episode,worker,steps,seconds,length,return"))
    assert plot.main([str(stored)]) == 2 and cause in capsys.readouterr().err


@pytest.mark.parametrize("part", ["11,0,2", "11,0,221,0.06,20,-", "11,0,221,0.06,20,1e-", "11,0,2\0\0\0"])
def test_part_of_a_last_row_is_left_out(stored, part):
    with open(stored / "episodes.csv", "a") as file:
        file.write(part)
    assert values(stored) == values(STORED)


def test_a_mistyped_summary_does_not_stop_a_plot(stored, tmp_path, capsys):
    runs = [shutil.copytree(STORED, tmp_path / str(number)) for number in range(3)]
    for run, text in zip(runs, ['{"protocol": 5, "env": null}', '{"protocol": {"frame_skip": [4]}}', "[1]"]):
        (run / "summary.json").write_text(text)
    assert plot.main([*map(str, runs), f"--out={tmp_path / 'all.png'}"]) == 0 and capsys.readouterr().err == ""


def test_tables_that_were_saved_again_resume_whole(train, stored):
    """First from byte sizes, with rows from after the checkpoint; then from a checkpoint of today."""
    before = values(stored)
    for name, row in zip(NAMES, ["11,0,221,0.06,20,7\n", "221,0.06,7,0,7\n"]):
        with open(stored / name, "a") as file:
            file.write(row)
    for steps, hows in (400, ["sorted", "CRLF and a BOM"]), (600, ["decimal commas", "UTF-16"]):
        for name, how in zip(NAMES, hows):
            save_again(stored / name, how)
        edited = {(stored / name).read_bytes() for name in NAMES}
        summary = train(run_dir=stored, resume=True, max_steps=steps, workers=None, eval_episodes=None).summary
        after = values(stored)
        assert [new[: len(old)] for new, old in zip(after, before)] == before
        assert [row["episode"] for row in rows(stored)] == list(range(1, summary["episodes"] + 1))
        assert 7 not in [row[-1] for table in after for row in table]
        assert edited <= {path.read_bytes() for path in stored.glob("*_?.csv")}
        before = after
    (stored / "episodes.csv").unlink()
    train(run_dir=stored, resume=True, workers=None, eval_episodes=None)
    assert [[list(row.values()) for row in rows(stored, name)] for name in NAMES] == before
    assert len(list(stored.glob("*_?.csv"))) == (stored / "log.txt").read_text().count("so it is kept as") == 4


def test_every_row_arrives_after_an_editor_saves_in_mid_run(train, tmp_path):
    table = tmp_path / "edited" / "episodes.csv"

    class Edited(toys.Drift):
        saved = False

        def step(self, action):
            if not Edited.saved and table.exists() and table.read_text().count("\n") > 3:
                save_again(table, "decimal commas")
                Edited.saved = True
            return super().step(action)

    def stop_soon(run_dir, finished):
        if Edited.saved and not finished:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(Edited, run_dir=table.parent, workers=1, max_steps=1e9, on_progress=stop_soon)
    counted = last_state(table.parent)["store"]["ledger"]["episodes"]
    assert [row["episode"] for row in rows(table.parent)] == list(range(1, counted + 1))


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_folder_that_cannot_be_locked_is_used_with_one_warning(tmp_path, monkeypatch, capsys, number):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", refuse)
    RunFolder(str(tmp_path / "run"), "", resume=False).close()
    assert capsys.readouterr().err.count("warning: ") == 1 and not list(tmp_path.iterdir())


def episodes(first, last):
    return [(n, 0, 1000 * n, n / 8, 1000, -n % 7 + 0.25) for n in range(first, last + 1)]


def written(path):
    return [tuple(row.values()) for row in rows(path.parent, path.name)]


def writer(path, count=0, say=pytest.fail):
    (table := TableWriter(path, count, (), say)).write()
    return table


def add(table, first, last):
    for row in episodes(first, last):
        table.append(row)
    table.write()


@given(st.integers(0, 9), st.integers(0, 3), st.sampled_from(sorted(SAVES)), st.none() | st.floats(0, 1))
def test_a_damaged_csv_goes_on_whole(tmp_path_factory, counted, later, how, kept):
    path = tmp_path_factory.mktemp("run") / "episodes.csv"
    add(writer(path), 1, counted + later)
    save_again(path, how)
    if kept is not None:
        os.truncate(path, int(kept * path.stat().st_size))
    add(writer(path, counted, lambda line: None), counted + 1, counted + 2)
    assert written(path) == episodes(1, counted + 2)


@given(st.integers(0, 9), st.floats(0, 1))
def test_the_csv_stands_in_for_a_record_that_is_cut_short(tmp_path_factory, counted, kept):
    path = tmp_path_factory.mktemp("run") / "episodes.csv"
    add(writer(path), 1, counted)
    os.truncate(record := tables.record_of(path), int(kept * record.stat().st_size))
    add(writer(path, counted), counted + 1, counted + 2)
    assert written(path) == list(zip(*tables.read_table(path).values())) == episodes(1, counted + 2)


def test_rows_after_the_checkpoint_go_and_leave_no_copy(tmp_path):
    add(writer(path := tmp_path / "episodes.csv"), 1, 8)
    writer(path, 5).close()
    assert written(path) == episodes(1, 5) and list(tmp_path.glob("*.csv")) == [path]


def test_a_checkpoint_of_byte_sizes_misses_a_row_that_it_counted(stored):
    (stored / "episodes.csv").write_text("".join((STORED / "episodes.csv").read_text().splitlines(True)[:-2]))
    assert "lacks 2 of its earlier rows" in "".join(planning.make_plan({"trust": True}, stored, True).warnings)


def test_an_editor_s_stale_copy_loses_no_row_and_is_kept_with_its_notes(tmp_path):
    table = writer(path := tmp_path / "episodes.csv", say=(said := []).append)
    add(table, 1, 2)
    stale = path.read_text().replace("return\n", "return,note\n").replace("6.25\n", '6.25,"good, this"\n')
    add(table, 3, 4)
    path.write_text(stale)
    add(table, 5, 5)
    add(table, 6, 6)
    assert written(path) == episodes(1, 6) and (tmp_path / "episodes_1.csv").read_text() == stale
    assert len(said) == 1 and "episodes_1.csv" in said[0]


def test_an_edit_that_keeps_the_size_is_found_at_the_end(tmp_path):
    add(table := writer(path := tmp_path / "episodes.csv", say=lambda line: None), 1, 4)
    path.write_text(path.read_text().replace(",", ";"))
    add(table, 5, 6)
    table.close()
    assert written(path) == episodes(1, 6) and (tmp_path / "episodes_1.csv").exists()


def test_a_table_that_is_busy_in_mid_run_catches_up(tmp_path, monkeypatch):
    def busy(self, *arguments, real=Path.open):
        if self == path:
            raise PermissionError(errno.EACCES, "in use")
        return real(self, *arguments)

    add(table := writer(path := tmp_path / "episodes.csv"), 1, 2)
    with monkeypatch.context() as patch, pytest.raises(PermissionError):
        patch.setattr(Path, "open", busy)
        add(table, 3, 8)
    assert len(tables.read_table(path)["episode"]) == 8
    add(table, 9, 9)
    assert written(path) == episodes(1, 9)
