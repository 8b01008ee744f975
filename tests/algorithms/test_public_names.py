"""The built-in algorithms use only what the manual gives a user."""

import ast
import importlib
import inspect
import re

import pytest

from tests.helpers import ROOT
from tf_a3c import algorithms

REFERENCE = " ".join((ROOT / "docs" / "algorithm_reference.md").read_text("utf-8").split())
NOT_ALGORITHMS = {"__init__", "auto", "registry"}
SOURCES = {
    path.stem: path.read_text("utf-8")
    for path in (ROOT / "tf_a3c" / "algorithms").glob("*.py")
    if path.stem not in NOT_ALGORITHMS
}
# By the names that the manual and the algorithms give their instances.
INSTANCES = {
    "worker.behaviour": algorithms.Behaviour,
    "worker": algorithms.Worker,
    "local": algorithms.LocalNetworks,
    "replay": algorithms.ReplayBuffer,
    "policy": algorithms.Distribution,
}
OWNERS = INSTANCES | {name: it for name in algorithms.__all__ if inspect.ismodule(it := getattr(algorithms, name))}
NEVER_BUILT_BY_ALGORITHMS = {
    "Behaviour", "LocalNetworks", "Networks", "ReplayBuffer", "Snapshot", "Task", "TaskTraits", "Tensor", "Worker",
}  # fmt: skip


class Elided:
    def __repr__(self):
        return "…"


def as_in_the_manual(name, thing):
    """With its signature, if it is a function or a class to call."""
    flags_or_error = isinstance(thing, type) and issubclass(thing, algorithms.Config | Exception)
    if (
        flags_or_error
        or name in NEVER_BUILT_BY_ALGORITHMS
        or not (isinstance(thing, type) or inspect.isfunction(thing))
    ):
        return f"`{name}`"
    parameters = []
    for it in inspect.signature(thing.__init__ if "__init__" in vars(thing) else thing).parameters.values():
        plain = it.default is it.empty or isinstance(it.default, int | float | str | tuple | None)
        parameters += [it.replace(annotation=it.empty, default=it.default if plain else Elided())] * (it.name != "self")
    return f"`{name}{inspect.Signature(parameters)}`"


@pytest.mark.parametrize("name", sorted(SOURCES))
def test_an_algorithm_imports_only_public_names(name):
    public, private = {name: getattr(algorithms, name) for name in algorithms.__all__}, []
    for node in ast.walk(ast.parse(SOURCES[name])):
        if isinstance(node, ast.Import):
            private += [it.name for it in node.names if it.name.startswith("tf_a3c")]
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("tf_a3c"):
            module = importlib.import_module(node.module)
            private += [it.name for it in node.names if getattr(module, it.name) is not public.get(it.name)]
    assert private == []


def test_each_public_name_has_its_signature_in_the_manual():
    entries = [as_in_the_manual(name, getattr(algorithms, name)) for name in algorithms.__all__]
    assert [entry for entry in entries if entry not in REFERENCE] == []


def test_so_has_each_member_that_the_manual_shows_or_an_algorithm_uses():
    member = rf"\b({'|'.join(OWNERS)})\.(\w+)"
    code = [ast.parse(source) for source in SOURCES.values()]
    attributes = [ast.unparse(node) for tree in code for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    used = {*re.findall(f"`{member}", REFERENCE), *re.findall(f"{member}$", "\n".join(attributes), re.MULTILINE)}
    entries = [as_in_the_manual(f"{owner}.{name}", getattr(OWNERS[owner], name, None)) for owner, name in used]
    assert len(entries) > 50 and [entry for entry in entries if entry not in REFERENCE] == []
