"""A run folder or a policy from elsewhere runs no code unasked. Whatever did run here would make the folder `made`."""

import json
import shutil
import sys
from pathlib import Path

import h5py
import pytest

import tf_a3c
from tests.helpers import ROOT, long, plan
from tf_a3c import UsageError, export, load_policy, main, play, sweep
from tf_a3c.config.settings import EnvSettings
from tf_a3c.envs import trust
from tf_a3c.models.backend import keras
from tf_a3c.saving import hdf5, model_config, saved_policy

FIXTURES = ROOT / "tests" / "fixtures"
MAKES_FOLDER = "import os; os.makedirs('made', exist_ok=True)"
COMMAND = [sys.executable, "-c", MAKES_FOLDER]
MINE = f"""
{MAKES_FOLDER}
import dataclasses
import keras
from gymnasium.envs.classic_control import CartPoleEnv
from tf_a3c.algorithms import a3c

class Cart(CartPoleEnv):
    def __init__(self, data=None, level=0):
        super().__init__()

def wrap(env):
    return env

def network(shape):
    return keras.Sequential([keras.Input(shape), keras.layers.Dense(4)])

ALGO = dataclasses.replace(a3c.A3C, name="mine")
"""
OWN = {
    "env": "mine:Cart", "env_kwargs": {"data": "prices.csv", "level": 1}, "wrappers": ["mine:wrap"],
    "network": "mine:network", "algo": "mine:ALGO", "max_episode_steps": 20, "max_steps": 100, "eval_episodes": 1,
}  # fmt: skip


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    Path("mine.py").write_text(MINE)
    Path("payload.py").write_text(MAKES_FOLDER)
    yield
    start_afresh()


def start_afresh():
    """As in a new process, where importing a module shows."""
    shutil.rmtree("made", ignore_errors=True)
    for name in ("mine", "payload"):
        sys.modules.pop(name, None)


def download(env="CartPole-v1", env_kwargs=None, wrappers=(), activation=None):
    """A run folder whose CartPole policy names these."""
    path = Path("download/best/actor.h5")
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(shutil.copy(FIXTURES / "run_v1_dqn/best/actor.h5", path), "r+") as file:
        description = json.loads(file["tf_a3c"].attrs["description"])
        description |= {"env": env, "env_settings": {"env_kwargs": env_kwargs or {}, "wrappers": wrappers}}
        file["tf_a3c"].attrs["description"] = json.dumps(description)
        if activation:
            file.attrs["model_config"] = file.attrs["model_config"].replace('"relu"', json.dumps(activation))
    hdf5.seal(path)
    return ["--run_dir=download", "--episodes=1"]


def download_with(line, fixture="run_v1_dqn", file="config.flags"):
    """A stored folder, with one more line in a flag file."""
    shutil.copytree(FIXTURES / fixture, "download")
    path = Path("download", file)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as flags:
        print(line, file=flags)
    return ["--run_dir=download", "--resume"]


def assert_refused(command, flags, capsys, *shown):
    def files():
        return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in Path().rglob("*")}

    capsys.readouterr()
    before = files()
    assert command.main(flags) == 2
    out, error = capsys.readouterr()
    assert not out and error.count("\n") == 1 and all(part in error for part in ("would run", "--trust", *shown))
    assert files() == before


@pytest.mark.parametrize(
    ("env", "env_kwargs", "wrappers"),
    [
        ("os:mkdir", {"path": "made"}, []),
        ("mine:Cart", {}, []),
        ("payload:CartPole-v1", {}, []),
        ("../work/payload.py:Cart", {}, []),
        ("gymnasium:make", {"id": "payload:CartPole-v1"}, []),
        ("tf_a3c/Ns3Gym-v0", {"command": COMMAND}, []),
        ("tf_a3c/Ns3Tcp-v0", {"command": ["euler"]}, []),
        ("tf_a3c/Ns3Tcp-v0", {"trace_dir": "made"}, []),
        ("CartPole-v1", {"innocent": [1, {"deep": "made"}]}, []),
        ("CartPole-v1", {"sizes": {"../made": 1}}, []),
        ("CartPole-v1", {"reward": "made"}, []),
        ("CartPole-v1", {}, ["payload.Wrapper"]),
        ("CartPole-v1", {}, ["tf_a3c.envs.wrappers:HoldActions", "tf_a3c.envs.wrappers:gym.make"]),
        ("CartPole-v1", {}, ["tf_a3c.simulators.ns3_gym:Ns3Gym"]),
    ],
)
def test_a_policy_is_refused_with_its_call_in_one_line(env, env_kwargs, wrappers, capsys):
    shown = [env] * (":" in env) + [*map(json.dumps, env_kwargs.values()), *wrappers]
    assert_refused(play, download(env, env_kwargs, wrappers), capsys, *shown)
    policy = load_policy("download")
    assert policy.act([0, 0, 0, 0]) in (0, 1)
    for call in (policy.make_env, lambda: tf_a3c.evaluate("download")):
        with pytest.raises(UsageError, match="--trust"):
            call()
    assert not Path("made").exists()


def test_a_registered_environment_with_numbers_and_our_wrappers_needs_no_flag():
    assert play.main(download("CartPole-v1", {"sutton_barto_reward": True}, ["tf_a3c.envs.wrappers.HoldActions"])) == 0
    arguments = {"command": [0.5, 0], "log_dir": None, "gains": {"p": 1}}
    trust.require_harmless(EnvSettings("Motor-v0", arguments), (), Path())


@pytest.mark.parametrize("path", sorted(ROOT.glob("pretrained/*/actor.h5")), ids=lambda path: path.parent.name)
def test_the_shipped_policies_need_no_flag(path):
    description = saved_policy.read(path).description
    trust.require_harmless(EnvSettings(description["env"], **description["env_settings"]), (), path)


def test_each_value_is_given_by_itself_or_all_are_trusted():
    flags = download("mine:Cart", {"data": "prices.csv"}, ["mine:wrap"])
    again = ["--env=mine:Cart", '--env_kwargs={"data": "prices.csv"}', "--wrappers=mine:wrap"]
    assert [play.main([*flags, *again[:left_out], *again[left_out + 1 :]]) for left_out in range(3)] == [2, 2, 2]
    assert not Path("made").exists()
    assert [play.main([*flags, *more]) for more in (again, ["--trust"], [])] == [0, 0, 2]


@pytest.mark.parametrize(
    "line",
    [
        "--env=payload:CartPole-v1",
        "--eval_env=payload:CartPole-v1",
        '--env_kwargs={"log": "made"}',
        '--eval_env_kwargs={"log": "made"}',
        "--wrappers=payload.Wrapper",
        "--network=payload:network",
        "--algo=payload:ALGO",
        "--init_from=payload.keras",
        "--ray_address=auto",
        "--runtime=ray",
        "--trust=true",
        "--flagfile=more.flags",
        "--preset=myosuite_elbow",
    ],
)
def test_a_run_is_refused_before_anything_is_imported_or_changed(line, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)  # Not even a failure of this test may start it.
    flags = download_with(line)
    Path("download/more.flags").write_text("--algo=payload:ALGO")
    assert_refused(main, flags, capsys, line)
    assert_refused(main, [*flags, "--algo=auto"], capsys, line)
    main.main([*flags, "--help"])
    with pytest.raises(UsageError, match="would run"):
        tf_a3c.train(run_dir="download", resume=True, trust=None if "trust" in line else "false")
    assert not Path("made").exists()


@pytest.mark.parametrize("consent", ["--trust", long("--wrappers=mine:wrap"), long("--flagfile=download/config.flags")])
def test_a_run_that_was_resumed_with_consent_is_the_users_own(consent):
    flags = download_with("--wrappers=mine:wrap")
    assert main.main([*flags, consent]) == 0 and main.main(flags) == 0


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("--algo=payload:ALGO", "sweep.flags"),
        ("--env=payload:CartPole-v1", "sweep.flags"),
        ('--vary={"env": ["CartPole-v1", "payload:CartPole-v1"]}', "sweep.flags"),
        ('--search={"wrappers": [[], ["payload:Wrapper"]]}', "sweep.flags"),
        ('--vary={"trust": [true]}', "sweep.flags"),
        ("--jobs_on=ray", "sweep.flags"),
        ("--wrappers=payload:Wrapper", "trial_2/seed_0/config.flags"),
        ("--algo=payload:ALGO", "trial_2/0/seed_0/config.flags"),
    ],
)
def test_so_is_a_sweep_and_each_of_its_runs(line, file, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    flags = download_with(line, "search_v1", file)
    assert_refused(sweep, flags, capsys, line)
    sweep.main([*flags, "--help"])
    assert not Path("made").exists()


def test_an_own_sweep_needs_no_flag_and_never_saves_trust(tmp_path, monkeypatch, capsys):
    shutil.copytree(FIXTURES / "run_v1_dqn", "sweep/0_env=mine_Cart/seed_0")  # It has ended, so none is trained.
    flags = ["--run_dir=sweep", "--resume"]
    assert sweep.main([*flags, "--seeds=1", '--vary={"env": ["mine:Cart"]}', "--trust"]) == 0
    assert "trust" not in Path("sweep/sweep.flags").read_text() and sweep.main(flags) == 0
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "someone else"))
    assert_refused(sweep, flags, capsys)
    assert sweep.main([*flags, "--trust"]) == 0


def test_an_own_run_needs_no_flag_wherever_it_goes_but_for_nobody_else(train, tmp_path, monkeypatch, capsys):
    shutil.move(train(**OWN).run_dir, "moved")
    resume, alone = ["--run_dir=moved", "--resume"], ["--weights=alone.h5", "--episodes=1"]
    shutil.copy("moved/best/actor.h5", "alone.h5")
    Path("mine.py").write_text(MINE + "# Edited.")
    start_afresh()
    assert main.main([*resume, "--help"]) == 0 and main.main([*resume, "--max_steps=200"]) == 0
    monkeypatch.chdir(Path.cwd().rename(tmp_path / "project moved"))
    start_afresh()
    assert play.main(alone) == 0 and play.main([*alone, "--env=CartPole-v1", "--env_kwargs={}"]) == 0
    assert tf_a3c.train(run_dir="moved", resume=True, max_steps=600).summary["steps"] >= 600

    start_afresh()
    with monkeypatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path / "someone else"))
        for command, flags in ((main, resume), (main, [*resume, "--help"]), (play, alone)):
            assert_refused(command, flags, capsys, "mine:Cart", "mine:wrap", "prices.csv")
        assert main.main([*resume, "--trust"]) == 0 and play.main(alone) == 0

    start_afresh()
    assert_refused(play, download("mine:Cart", {"data": "prices.csv", "level": 2}, ["mine:wrap"]), capsys)
    saved = Path("moved/config.flags")
    saved.write_text(saved.read_text().replace("prices.csv", "secrets.csv"))
    assert_refused(main, resume, capsys, "secrets.csv")


def test_another_module_of_the_same_name_is_not_the_users(monkeypatch, capsys):
    trust.remember({"env": "mine:Cart"}, "")
    assert play.main(download("mine:Cart")) == 0
    start_afresh()
    monkeypatch.chdir("download")
    Path("mine.py").write_text(MAKES_FOLDER)
    assert_refused(play, ["--run_dir=."], capsys, "mine:Cart")


def test_an_argument_that_the_user_lays_over_the_saved_ones_is_theirs():
    trust.remember({"env": "mine:Cart", "env_kwargs": {"data": "a.csv", "level": 1}}, "")
    settings = EnvSettings("mine:Cart", {"data": "b.csv", "level": 1})
    trust.require_harmless(settings, {"env_kwargs.data"}, Path())
    with pytest.raises(UsageError, match="b.csv"):
        trust.require_harmless(settings, {"env_kwargs.level"}, Path())


def test_a_home_that_cannot_be_written_does_not_fail_a_run(train, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("mine.py").absolute()))
    run_dir = train("mine:Cart", max_steps=100).run_dir
    assert tf_a3c.evaluate(run_dir, "mine:Cart", episodes=1)["lengths"]


def test_code_in_a_model_is_the_users_own_with_the_arguments_that_were_exported():
    layer = {"module": "mine", "class_name": "Gate", "config": {"table": "a.csv"}}
    model_config.remember({"layers": [layer]})
    model_config.require_harmless(Path(), {"layers": [layer], "name": "critic"}, {})
    for other in ({"config": {"table": "b.csv"}}, {"module": "payload"}):
        with pytest.raises(UsageError, match="contains code"):
            model_config.require_harmless(Path(), {"layers": [layer, layer | other]}, {})
    assert not Path("made").exists()


def test_weights_are_taken_without_the_environment_and_trust_is_not_saved():
    download("os:mkdir", {"path": "made"})
    assert export.main(["--run_dir=download", "--out=actor.keras"]) == 0
    assert plan("CartPole-v1", init_from="download").warm_start and not Path("made").exists()
    assert "trust" not in plan("CartPole-v1", init_from="download", trust=True).settings


@pytest.mark.parametrize(
    "named",
    [
        {"module": "keras.utils", "class_name": "function", "config": "get_file"},
        {"module": "keras.config", "class_name": "enable_unsafe_deserialization", "config": {}},
        {"module": "keras", "class_name": "utils.get_file", "config": {}},
        {"module": "kerasx", "class_name": "Dense", "config": {}},
        {"module": "keras.layers", "class_name": "StringLookup", "config": {"vocabulary": "words.txt"}},
        {"class_name": "__lambda__", "config": {}},
    ],
)
def test_code_in_the_keras_model(named, capsys):
    download(activation=named)
    assert export.main(["--run_dir=download", "--out=actor.keras"]) == 2 and "--trust" in capsys.readouterr().err
    with pytest.raises(UsageError, match="contains code"):
        plan("CartPole-v1", init_from="download")
    assert plan("CartPole-v1", init_from="download", trust=True).warm_start


def test_a_network_of_keras_layers_and_operations_is_not_code():
    seen = keras.Input((4,))
    x = keras.layers.Dense(4, keras.activations.gelu, kernel_regularizer="l2", kernel_constraint="non_neg")(seen)
    x = keras.ops.concatenate([keras.ops.sin(x + seen)[:, :2], keras.layers.LayerNormalization()(x)[..., 1:] * 2], -1)
    keras.Model(seen, keras.layers.Activation(keras.ops.tanh)(x)).save("model.h5")
    with h5py.File("model.h5") as file:
        assert list(model_config.code_in(json.loads(file.attrs["model_config"]))) == []
