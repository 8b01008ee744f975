"""What this user's own runs have written, as empty files named by digests. Jupyter knows its notebooks likewise.

An entry is any JSON. A module is known by its place or by its content, so it may be edited, or moved with its project.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from tf_a3c.config.import_paths import locate

_NO_HOME = (OSError, RuntimeError)  # Without one nothing is remembered, but every run still works.


def remember(entries: Iterable[object], modules: Iterable[str]) -> None:
    with contextlib.suppress(*_NO_HOME):
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        for entry in [*entries, *(it for name in modules for place in locate(name) for it in _marks(name, place))]:
            _file(entry).touch()


def knows(entries: Iterable[object], modules: Iterable[str]) -> bool:
    """Imports nothing. A module that is nowhere to be found is left for its import to report."""
    with contextlib.suppress(*_NO_HOME):
        return all(_file(entry).exists() for entry in entries) and all(
            any(_file(it).exists() for it in _marks(name, place)) for name in modules for place in locate(name)
        )
    return False


def _marks(module: str, place: Path) -> list[object]:
    content = place.read_bytes() if place.is_file() else b""  # A package may be a bare folder.
    return [("place", module, str(place)), ("content", module, hashlib.sha256(content).hexdigest())]


def _file(entry: object) -> Path:
    return _folder() / hashlib.sha256(json.dumps(entry).encode()).hexdigest()


def _folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "tf_a3c", "own")
