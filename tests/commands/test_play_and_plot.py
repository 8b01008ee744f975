import json
import shutil

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

from tests import toys
from tests.helpers import mean_return, python
from tf_a3c import load_policy, play, plot
from tf_a3c.saving.tables import record_of


def played(capsys, *flags):
    assert play.main([*flags, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_episode_i_is_reset_with_seed_plus_i(pendulum_run, capsys):
    run = f"--run_dir={pendulum_run.run_dir}"
    three, last = played(capsys, run, "--episodes=3"), played(capsys, run, "--episodes=1", "--seed=2")
    assert sorted(three) == ["info_means", "interval", "lengths", "mean_return", "returns", "worst"]
    assert three["lengths"] == [200] * 3
    assert three["returns"][2:] == last["returns"]
    expected = mean_return(load_policy(pendulum_run.run_dir), gym.make("Pendulum-v1"), 3)
    assert three["mean_return"] == pytest.approx(expected)


def test_sampling_and_env_kwargs_change_the_result(pendulum_run, capsys):
    flags = [f"--weights={pendulum_run.run_dir}/export/actor.h5", "--env=Pendulum-v1", "--episodes=1"]
    extras = [[], ["--sample"], ["--sample"], ['--env_kwargs={"g": 2}']]
    greedy, sampled, again, lighter = (played(capsys, *flags, *extra)["mean_return"] for extra in extras)
    assert sampled == again and len({greedy, sampled, lighter}) == 3


@pytest.mark.parametrize("name", ["a.gif", "-a b.mp4"])
def test_a_video_moves_without_a_display(pendulum_run, tmp_path, name):
    flags = [f"--run_dir={pendulum_run.run_dir}", f"--video={name}", "--max_episode_steps=10", "--json"]
    result = python("-m", "tf_a3c.play", *flags, cwd=tmp_path)
    assert (json.loads(result.stdout)["lengths"], result.stderr) == ([10], "")
    if name.endswith("gif"):
        with Image.open(tmp_path / name) as gif:
            frames = [np.array(frame.convert("RGB")).tobytes() for frame in ImageSequence.Iterator(gif)]
    else:
        frames = list(imageio_ffmpeg.read_frames(str(tmp_path / name)))[1:]
    assert len(frames) == 11 and len(set(frames)) > 5


class Blind(toys.Toy):
    observation_space, action_space = gym.spaces.Box(-9, 9, (3,)), gym.spaces.Box(-2, 2, (1,))


gym.register("Blind-v0", Blind)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--env=Blind-v0 --video=a.gif", "cannot render"),
        ("--render", "needs a display"),
        ("--video=a.avi", ".gif or"),
    ],
)
def test_what_cannot_be_shown_is_refused_at_once(pendulum_run, tmp_path, monkeypatch, capsys, flags, cause):
    monkeypatch.chdir(tmp_path)
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert play.main([f"--run_dir={pendulum_run.run_dir}", *flags.split()]) == 2
    assert cause in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_runs_are_compared_under_their_own_names(pendulum_run, tmp_path, capsys):
    other = shutil.copytree(pendulum_run.run_dir, tmp_path / r"_cost $\x$")
    table = other / "episodes.csv"
    table.write_bytes(b"\xef\xbb\xbf" + table.read_bytes().replace(b"\n", b"\r\n\r\n") + b"99,0,1")
    assert plot.main([str(pendulum_run.run_dir), str(other), f"--out={tmp_path}/both.svg", "--x=time"]) == 0
    assert "_cost" in (tmp_path / "both.svg").read_text() and capsys.readouterr().err == ""
    assert plot.main([str(tmp_path / "nowhere")]) == 2


def test_runs_that_were_never_evaluated_get_no_empty_panel_and_keep_their_names(pendulum_run, tmp_path):
    runs = [shutil.copytree(pendulum_run.run_dir, tmp_path / name) for name in ("first", "second")]
    for run, shown in zip(runs, (True, False)):
        table = record_of(run / "eval.csv")
        table.write_text(table.read_text().splitlines(keepends=True)[0])
        assert plot.main([*map(str, runs), f"--out={tmp_path}/both.svg"]) == 0
        picture = (tmp_path / "both.svg").read_text()
        assert ("<!-- evaluation -->" in picture) == shown and "<!-- second -->" in picture
