import importlib.util

import gymnasium as gym
import pytest

from tests.helpers import ROOT, plan
from tf_a3c import UsageError
from tf_a3c.algorithms.registry import OPTIONS
from tf_a3c.config import command_line, flag_files
from tf_a3c.simulators import ns3_build

CLEAN = '# réglage\n--gamma=0.9\n--lstm\n--noanneal_lr\n--env_kwargs={"a": "b #c"}\n--max_steps=1e6\n'
SETTINGS = {"gamma": 0.9, "lstm": True, "anneal_lr": False, "env_kwargs": {"a": "b #c"}, "max_steps": 10**6}


def read(path):
    return flag_files.read([("flagfile", str(path))], OPTIONS)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "cp1252")),
        CLEAN.replace("\n", "  \n\n\t").encode(),
        CLEAN.replace("=", " ").encode(),
        CLEAN.replace("=", " = ").encode(),
        CLEAN.replace("\n", "  # a note\n").encode(),
        CLEAN.replace("={", "='{").replace("}", "}'").replace("1e6", '"1_000_000"').encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, data):
    (tmp_path / "a").write_bytes(data)
    assert read(tmp_path / "a") == SETTINGS


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--gamma=0,9", "no comma"),
        ("--gama=0.9", "Did you mean --gamma"),
        ("--gamma", "needs a value"),
        ("--flagfile=a.flags", "includes itself"),
        ("--flagfile=absent", "cannot read"),
        (f"# tf_a3c flags, format {flag_files.FORMAT_VERSION + 1}", "newer"),
        ("{}", "expected --name=value"),
    ],
)
def test_a_mistake_gets_file_line_and_cause(tmp_path, line, cause):
    (tmp_path / "a.flags").write_text(f"--lstm\r\n\r\n{line}\r\n")
    with pytest.raises(UsageError, match=rf"a\.flags, line 3: .*{cause}"):
        read(tmp_path / "a.flags")


def test_size_depth_and_fan_out_are_limited(tmp_path):
    (tmp_path / "big").write_text("#" * (flag_files.MAX_BYTES + 1))
    for number in range(20):
        (tmp_path / f"deep{number}").write_text(f"--flagfile=deep{number + 1}")
        (tmp_path / f"wide{number}").write_text(f"--flagfile=wide{number + 1}\n" * 10 * (number < 9))
    for name in ("big", "deep0", "wide0"):
        with pytest.raises(UsageError, match="limit"):
            read(tmp_path / name)


def test_a_long_line_of_escaped_quotes_is_refused_in_linear_time(tmp_path):
    (tmp_path / "a").write_text("--gamma=" + '"\\' * 400_000)  # Scanning from each quote would take hours.
    with pytest.raises(UsageError, match="expected a number"):
        read(tmp_path / "a")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("name", ["é", "ÀÉÎõü", "größe/€"])
def test_letters_keep_their_meaning_in_each_encoding(tmp_path, encoding, name):
    (tmp_path / "a").write_text(f"--run_dir={name}\n", encoding)
    assert read(tmp_path / "a") == {"run_dir": name}


def test_a_runs_flags_before_format_3_keep_the_first_preprocessing():
    stored = ROOT / "tests" / "fixtures"
    assert [read(stored / name / "config.flags")["preprocessing"] for name in ("run_v1_a3c", "run_v2_a3c")] == [1, 1]


def test_the_command_line_beats_a_file_wherever_it_stands():
    given, _ = command_line.parse(["--gamma", "0.5", "--preset", "textbook"], OPTIONS)
    assert (given["gamma"], given["t_max"]) == (0.5, 4)


def test_written_settings_read_back(tmp_path):
    settings = {**plan("Pendulum-v1", hidden_sizes="").settings, "init_from": "my runs/ #1"}
    (tmp_path / "a").write_text(flag_files.write(settings))
    assert read(tmp_path / "a") == settings


@pytest.mark.parametrize("name", flag_files.presets())
def test_every_preset_resolves(name):
    settings = read(flag_files.presets()[name])
    source = getattr(gym.registry.get(settings["env"]), "entry_point", "")
    module = {"learning": "opensim", "myosuite": "myosuite", "ns3": "zmq"}.get(name.split("_")[0])
    module = next((needed for needed in ("Box2D", "mujoco") if needed.lower() in str(source)), module)
    if (module and not importlib.util.find_spec(module)) or (module == "zmq" and ns3_build.missing()):
        pytest.skip("its simulator is not installed")
    planned = plan(None, preset=name)
    # From the config, since `planned.settings` drops what a preset inherits and has no use for.
    assert {flag: getattr(planned.config, flag) for flag in settings} == settings
    assert not planned.config.stagger  # Their scores were measured without it.


def test_a_runs_flags_of_format_1_still_mean_what_they_did():
    old = plan("Pendulum-v1", flagfile=str(ROOT / "tests" / "fixtures" / "run_v1_a3c" / "config.flags")).config
    new = plan("Pendulum-v1").config
    assert (old.normalize_critic, old.std_speed) == (False, 4)
    assert new.normalize_critic and (old.optimizer, new.optimizer) == ("adam", "muon")
    assert new.stagger and not old.stagger
    assert (old.max_kl, old.discount(0, False)) == (0, old.gamma) and new.max_kl
