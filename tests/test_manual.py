import re
import runpy
import shlex
import shutil
import subprocess

import pandas as pd
import pytest

from docs import write_flags
from tests.helpers import ROOT, long, python
from tf_a3c import evaluate, load_policy

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("pretrained/*/README.md")]
OTHER_PROGRAMS_FLAGS = {
    "openGymPort",
    "simSeed",
    "transport_prot",
    "snapshot",
    "num_workers",
    "load_model",
    "logdir",
    "sbx",
    "sharpness",
    "curiosity",
    "no",
}


def blocks_of(page):
    return re.findall(r"```\w+\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


def output_of(*arguments, cwd):
    result = python(*arguments, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stdout


def outputs_of(commands, cwd):
    return [output_of(*shlex.split(line)[1:], cwd=cwd) for line in commands.splitlines()]


@pytest.mark.long
def test_the_page_on_your_own_environment_runs(tmp_path):
    environment, commands, deployment = blocks_of("environments.md")
    (tmp_path / "thermostat.py").write_text(environment)
    outputs_of(commands, tmp_path)
    output_of("-c", deployment, cwd=tmp_path)


@pytest.mark.long
def test_the_page_on_logs_goes_from_a_csv_to_c_and_beats_the_log(tmp_path):
    plant, logger, *commands, program, build = blocks_of("logs.md")
    (tmp_path / "room.py").write_text(plant)
    output_of("-c", logger, cwd=tmp_path)
    print(*outputs_of("".join(commands), tmp_path))
    logged = pd.read_csv(tmp_path / "log.csv").groupby("episode")["reward"].sum()
    room = runpy.run_path(str(tmp_path / "room.py"))["Room"]
    assert evaluate(tmp_path / "runs" / "room", room, len(logged))["mean_return"] > logged.mean() + 3
    assert "obs_degrees" in (tmp_path / "policy.h").read_text() and (tmp_path / "report.html").exists()
    if shutil.which("cc"):
        (tmp_path / "main.c").write_text(program)
        power = float(subprocess.check_output(build, shell=True, cwd=tmp_path).split()[0])
        assert power == pytest.approx(load_policy(tmp_path / "runs" / "room").act([20], sample=False)[0], abs=0.01)


@pytest.mark.long
def test_the_page_on_limits_runs(tmp_path):
    (example,) = blocks_of("limits.md")
    output = output_of("-c", re.sub(r"max_steps=\w+", "max_steps=5000", example), cwd=tmp_path)
    assert re.fullmatch(r"[\d.]+ (True|False)", output.splitlines()[-1])


@pytest.mark.long
def test_the_page_on_games_runs(tmp_path):
    commands, *_ = blocks_of("games.md")
    _, played = outputs_of(re.sub(r"--max_seconds=\d+", "--max_steps=10000", commands), tmp_path)
    assert sum(map(int, re.search(r"won (\d+), drew (\d+) and lost (\d+)", played).groups())) == 100


@pytest.mark.long
def test_the_game_on_the_page_on_games_is_mastered(tmp_path):
    _, game, commands, program = blocks_of("games.md")
    (tmp_path / "nim.py").write_text(game)
    checked, _, first, second = outputs_of(commands, tmp_path)
    assert "the agents compete" in checked and "warning" not in checked
    assert "won 10," in first and "lost 10" in second
    assert output_of("-c", program, cwd=tmp_path) == "{'first': 1, 'second': -1}\n10\n"


@pytest.mark.long
def test_the_page_on_python_runs(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text("utf-8"), re.DOTALL)
    blocks = [it for it in blocks if not it.startswith(("import mlflow", "import wandb"))]  # In test_manual_howto.py.
    (tmp_path / "page.py").write_text("\n".join(blocks), "utf-8")
    result = python("page.py", cwd=tmp_path, timeout=600)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_flags_and_links_exist(page):
    known = {"help", "preset", "flagfile", *(name for options in write_flags.COMMANDS.values() for name in options)}
    known |= {"helpfull", "strict", "longest", "allowance", *OTHER_PROGRAMS_FLAGS}
    text = page.read_text()
    assert [
        flag for flag in re.findall(r"--([a-z]\w*+)(?!-)", text) if not {flag, flag.removeprefix("no")} & known
    ] == []
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []


EARLY_SCORES = {
    "pong": 4,
    "pong_ppo": 1,
    "breakout": 15,
    "breakout_a3c": 15,
    "qbert": 2000,
    "space_invaders": 400,
    "beam_rider": 500,
}


@pytest.mark.parametrize(("game", "least"), [it if it[0] == "pong" else long(*it) for it in EARLY_SCORES.items()])
def test_the_shipped_players_score_early(game, least):
    policy = load_policy(ROOT / "pretrained" / game)
    env = policy.make_env()
    observation, total = env.reset(seed=0)[0], 0
    for _ in range(800):
        observation, reward, over, *_ = env.step(policy.act(observation))
        total += reward
        if over:
            break
    assert total >= least


def test_the_flag_reference_is_current():
    assert (ROOT / "docs" / "flags.md").read_text("utf-8") == write_flags.page()
