"""Writing a file so that a reader, even after a crash, finds the old one or the new one and never a part."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

PARTIAL_PREFIX = ".partial-"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which then becomes `path`. It has the same suffix, as Keras requires."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL_PREFIX + path.name)
    try:
        yield partial
        move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def move(finished: Path, path: Path) -> None:
    """Puts a file, or a folder, in its place."""
    if finished.is_file():
        _sync(finished, os.O_RDWR)
    os.replace(finished, path)
    with contextlib.suppress(OSError):  # Windows and some network drives cannot sync a folder.
        _sync(path.parent, os.O_RDONLY)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
