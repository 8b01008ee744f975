"""Imports go down only, and the light parts stay light."""

import ast
import graphlib

from tests.helpers import ROOT, python
from tf_a3c.algorithms import registry

LEVELS = [
    {"errors", "version"},
    {"config"},
    {"envs"},
    {"logs"},
    {"experience"},
    {"models", "runtimes"},
    {"saving", "core"},
    {"algorithms", "monitoring", "simulators"},
    {"evidence", "exporting", "tuning", "training"},
    {"main", "play", "plot", "check", "export", "sweep"},
    {"__init__", "__main__", "notebook"},
]
LEVEL = {name: level for level, names in enumerate(LEVELS) for name in names}


def test_imports_go_down_only():
    upward = []
    for path in (ROOT / "tf_a3c").rglob("*.py"):
        mine = path.relative_to(ROOT / "tf_a3c").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("tf_a3c"):
                used = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                upward += [(path.name, name) for name in used if name != mine and LEVEL[name] >= LEVEL[mine]]
    assert upward == []


def test_no_modules_import_each_other_in_a_circle():
    """Imports in functions and those for annotations count too."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "tf_a3c").rglob("*.py")
    }
    imports = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imports[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                imports[module] |= {name if name in paths else node.module for name in names}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # A CycleError names the circle.
    assert order.index("tf_a3c.core.algorithm") < order.index("tf_a3c.core.worker")


def test_only_algorithms_know_their_names():
    """Exports of format 1 and Keras 2 files name no distribution, so those two read it from a name.

    What --actor_lr implied in a flag file before format 4 depends on the algorithm that the file names.
    """
    naming = set()
    for path in (ROOT / "tf_a3c").rglob("*.py"):
        constants = {node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)}
        if path.parent.name != "algorithms" and constants & set(registry.ALGORITHMS):
            naming.add(path.name)
    assert naming == {"saved_policy.py", "keras2_weights.py", "flag_files.py"}


def test_help_errors_environments_and_small_policies_need_no_tensorflow(tmp_path, pendulum_run):
    script = f"""
import sys, absl.flags, tf_a3c, tf_a3c.experience.collector, tf_a3c.runtimes.child
from tf_a3c import check, export, main, play, plot, sweep
assert [command.main(["--help"]) for command in (main, play, plot, check, export, sweep)] == [0] * 6
assert [main.main([flag]) for flag in ("--gama=1", "--env=Pendulum-v0", "--workers=0")] == [2] * 3
assert main.main(["--env=CartPole-v1", "--initial_std=1"]) == 2
assert play.main(["--run_dir={pendulum_run.run_dir}", "--episodes=1"]) == 0
with (pong := tf_a3c.load_policy("pretrained/pong")).make_env() as env:
    assert pong.act(env.reset(seed=0)[0]) in env.action_space
assert "tensorflow" not in sys.modules and "keras" not in sys.modules and "seed" not in absl.flags.FLAGS
"""
    result = python("-c", script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "--envs_per_worker" in result.stdout
