import os

import pytest

from tf_a3c import main


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "no environment"),
        ("--env", "Missing value"),
        ("--env=CartPole-v1 --lstm true", "unexpected argument"),
        ("--env=CartPole-v1 --worker=3", "Did you mean --workers"),
        ("--env=CartPole-v1 --gamma=1.5", "at most 1"),
        ("--env=CartPole-v1 --actor_lr=nan", "finite"),
        ("--env=CartPole-v1 --max_steps=1.5", "whole number"),
        ("--env=CartPole-v1 --workers=1e9", "limit is 1,024"),
        ("--env=CartPole-v1 --workers=1000 --envs_per_worker=1000", "limit of 16,384"),
        ("--env=CartPole-v1 --t_max=10000 --envs_per_worker=1000 --workers=1", "limit of 1,000,000"),
        ("--env=CartPole-v1 --env_kwargs={g:1}", "JSON object"),
        ('--env=CartPole-v1 --env_kwargs={"colour":1}', "cannot be built"),
        ("--env=CartPole-v1 --preset=nothing", "textbook"),
        ("--env=CartPole-v1 --lstm_size=8", "only for --lstm"),
        ("--env=CartPole-v1 --noisy --entropy_beta=0.1", "without --noisy"),
        ("--env=CartPole-v1 --sticky_actions=0", "only for Atari"),
        ("--env=CartPole-v1 --network=nature", "is for images"),
        ("--env=CartPole-v1 --network=natur", "choose from"),
        ("--env=CartPole-v1 --target_return=5 --eval_episodes=0", "--eval_episodes"),
        ("--env=CartPole-v1 --resume", "--run_dir"),
        ("--env=CartPole-v1 --init_from=absent.h5", "does not exist"),
        ("--env=CartPole-v1 --run_dir=/dev/null/run", "cannot write"),
        ("--env=CartPole-v1 --run_dir=/proc", "cannot write"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(tmp_path, monkeypatch, capsys, flags, cause):
    monkeypatch.chdir(tmp_path)
    assert main.main(flags.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ") and cause in line
    assert os.listdir() == []


@pytest.mark.parametrize(("name", "flags"), [("config.flags", []), ("log.txt", []), ("log.txt", ["--resume"])])
def test_a_folder_in_use_is_left_alone(tmp_path, name, flags):
    (tmp_path / name).write_text("mine")
    assert main.main(["--env=CartPole-v1", f"--run_dir={tmp_path}", *flags]) == 2
    assert (tmp_path / name).read_text() == "mine"


def test_a_failed_run_exits_with_1(tmp_path, capsys):
    flags = ["--env=tests.toys:Faulty", '--env_kwargs={"fault": "raise"}', f"--run_dir={tmp_path}"]
    assert main.main(flags) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: worker 0, step ")
