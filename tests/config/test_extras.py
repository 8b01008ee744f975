import importlib.metadata
import shlex
import sys

from tests.helpers import ROOT
from tf_a3c.config import shell
from tf_a3c.config.extras import install_command


def test_an_installed_copy_names_the_extras_packages_and_this_python():
    words = shlex.split(install_command("ns3"))
    assert sys.executable in words
    assert [word.partition(">=")[0] for word in words[-2:]] == ["protobuf", "pyzmq"]
    assert not any(word.startswith(("tf_a3c", "ray", "numpy")) for word in words)


def test_a_checkout_that_is_not_installed_names_its_folder(monkeypatch):
    requires = importlib.metadata.requires
    monkeypatch.setattr(importlib.metadata, "requires", lambda name: requires("not-installed"))
    assert shlex.split(install_command("ray"))[-2:] == ["-e", f"{ROOT}[ray]"]


def test_on_windows_commands_are_quoted_for_its_prompt(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    words = [r"C:\py\python.exe", "--run_dir=my runs\\", '--env_kwargs={"g":1}', "a&b", ""]
    assert shell.join(words) == r'C:\py\python.exe "--run_dir=my runs\\" "--env_kwargs={\"g\":1}" "a&b" ""'
    assert ' "pyzmq>=' in install_command("ns3") and "'" not in install_command("ns3")
