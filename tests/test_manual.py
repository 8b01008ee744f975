import re
import shlex

import pytest

from docs import write_flags
from tests.helpers import ROOT, long, python
from tf_a3c import load_policy

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("pretrained/*/README.md")]
OTHER_PROGRAMS_FLAGS = {
    "openGymPort",
    "simSeed",
    "transport_prot",
    "snapshot",
    "num_workers",
    "load_model",
    "sbx",
    "sharpness",
    "curiosity",
    "no",
}


@pytest.mark.long
def test_the_page_on_your_own_environment_runs(tmp_path):
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs" / "environments.md").read_text(), re.DOTALL)
    environment, commands, deployment = blocks
    (tmp_path / "thermostat.py").write_text(environment)
    for arguments in [*(shlex.split(line)[1:] for line in commands.splitlines()), ["-c", deployment]]:
        result = python(*arguments, cwd=tmp_path)
        assert result.returncode == 0, result.stderr


@pytest.mark.long
def test_the_page_on_python_runs(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "page.py").write_text("\n".join(blocks), "utf-8")
    result = python("page.py", cwd=tmp_path, timeout=600)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_flags_and_links_exist(page):
    known = {"help", "preset", "flagfile", *(name for options in write_flags.COMMANDS.values() for name in options)}
    known |= OTHER_PROGRAMS_FLAGS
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
    "space_invaders": 300,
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
