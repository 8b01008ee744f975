"""Finding users' own code from `module:name`, where the module may be a file in the working folder."""

import importlib
import os
import sys
from types import ModuleType
from typing import Any

from tf_a3c.errors import UsageError, one_line


def import_module(name: str, flag: str) -> ModuleType:
    folder, file = os.path.split(name.removesuffix(".py"))
    sys.path.append(os.path.abspath(folder))  # `python -m` has the working folder already; tf-a3c does not.
    try:
        importlib.invalidate_caches()
        return importlib.import_module(file)
    except Exception as error:
        raise UsageError(
            f"{flag}: cannot import {name} ({one_line(error)}). Install it, or put it in the working folder."
        ) from error
    finally:
        sys.path.reverse()
        sys.path.remove(os.path.abspath(folder))
        sys.path.reverse()


def import_callable(path: Any, flag: str) -> Any:
    """The function or class at `module:name` or `module.name`. A callable is returned as it is."""
    if callable(path):
        return path
    module, _, name = path.rpartition(":" if ":" in path else ".")
    if not module:
        raise UsageError(f"{flag}={path}: expected module:name.")
    found: Any = import_module(module, f"{flag}={path}")
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        raise UsageError(f"{flag}={path}: {module} has no function or class {name}. Check the spelling.")
    return found
