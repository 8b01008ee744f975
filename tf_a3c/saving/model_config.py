"""Finds code in a Keras model's configuration. Keras calls what one names, and older versions nearly anything."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from tf_a3c.config import ledger
from tf_a3c.config.import_paths import import_module
from tf_a3c.errors import UsageError

_MODULES = (
    r"keras((\.src)?\.(layers|models|ops|activations|initializers|regularizers|constraints|dtype_policies)(\.\w+)*)?"
)
_FUNCTION_MODULES = r"keras(\.src)?\.(ops|activations)(\.\w+)*"
_CLASSES = r"[A-Z]\w*|__(keras_tensor|tensor|numpy|tuple|slice|ellipsis)__"
_LAYERS_OF_CODE = ("Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")


def remember(config: object) -> None:
    """Makes the code in a model that a run has exported the user's own, with exactly these arguments."""
    if nodes := list(_code_nodes(config)):
        ledger.remember(nodes, _modules(config))


def is_own(config: object) -> bool:
    """Whether it has code, and the user's own runs have exported all of that."""
    nodes = list(_code_nodes(config))
    return bool(nodes) and ledger.knows(nodes, _modules(config))


def require_harmless(path: Path, config: object, custom_objects: Mapping[str, object]) -> None:
    """It may name only Keras's own parts and what the user has supplied, unless it is the user's own."""
    for module, name, registered in () if is_own(config) else code_in(config):
        if _key(module, name, registered, custom_objects) is None:
            supply = "" if module.startswith("keras") else f", or pass custom_objects={{{name!a}: …}}"
            code = f"{module}.{name}"
            raise UsageError(
                f"{path} contains code ({code!a}). If you trust it, add --trust (trust=True in Python){supply}."
            )


def resolve(path: Path, config: object, custom_objects: Mapping[str, object]) -> dict[str, object]:
    """For a file that is harmless or trusted: all that Keras needs, with what the user did not supply imported."""
    found = dict(custom_objects)
    for module, name, registered in code_in(config):
        if key := _key(module, name, registered, custom_objects):
            found[registered] = custom_objects[key]
        elif _is_imported(module):
            found[registered] = getattr(import_module(module, str(path)), name, None)
            if found[registered] is None:
                raise UsageError(
                    f"{path} needs {name}, which {module} does not have. Pass custom_objects={{{name!a}: …}}."
                )
    return found


def _key(module: str, name: str, registered: str, custom_objects: Mapping[str, object]) -> str | None:
    """Keras looks a class up by its registered name, so that is the one which the user's object must stand for."""
    own = registered.rpartition(">")[2] == name.rpartition(">")[2] and module.partition(".")[0] != "keras"
    return next((key for key in (registered, name) if own and key in custom_objects), None)


def _is_imported(module: str) -> bool:
    return module.partition(".")[0] not in ("keras", "builtins")


def _modules(config: object) -> list[str]:
    return [module for module, _, _ in code_in(config) if _is_imported(module)]


def code_in(config: object) -> Iterator[tuple[str, str, str]]:
    """The module, name and registered name of all but Keras's own layers, their parts, and its operations."""
    return map(_names, _code_nodes(config))


def _names(node: dict) -> tuple[str, str, str]:
    module, name = str(node.get("module") or "keras"), str(node["class_name"])
    if name == "function":
        return module, str(node.get("config")), str(node.get("config"))
    return module, name, str(node.get("registered_name") or name)


def _code_nodes(node: object) -> Iterator[dict]:
    if isinstance(node, dict) and "class_name" in node:
        (module, name, _), config = _names(node), node.get("config")
        if node["class_name"] == "function":
            plain = re.fullmatch(_FUNCTION_MODULES, module) and re.fullmatch(r"[a-z]\w*", name)
        else:
            plain = re.fullmatch(_MODULES, module) and re.fullmatch(_CLASSES, name)
        reads_file = isinstance(config, dict) and isinstance(config.get("vocabulary"), str)
        if not plain or name in _LAYERS_OF_CODE or reads_file:
            yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _code_nodes(child)
