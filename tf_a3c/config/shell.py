"""Commands that are printed for the user to paste."""

import re
import shlex
import subprocess
import sys
from collections.abc import Iterable


def join(words: Iterable[str]) -> str:
    """Quoted for a POSIX shell, or on Windows for its Command Prompt."""
    if sys.platform != "win32":
        return shlex.join(words)
    # list2cmdline quotes only a word with a space, but the prompt also acts on > and &. So each is lent one.
    return " ".join(
        word if re.fullmatch(r"[\w+=:./\\-]+", word) else '"' + subprocess.list2cmdline([f" {word}"])[2:]
        for word in words
    )
