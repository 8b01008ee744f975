"""Lines typed at a terminal, read without a thread and without ever waiting."""

import contextlib
import os
import re
import select
import sys


class Keyboard:
    """Echo is off while it is open: the console draws `typed` under the progress bar itself."""

    @staticmethod
    def available() -> bool:
        try:
            # A background job that touches its terminal is stopped by the kernel.
            return os.name == "posix" and sys.stdin.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
        except (OSError, AttributeError, ValueError):
            return False

    def __init__(self) -> None:
        import termios
        import tty

        self.typed = ""
        self._descriptor = sys.stdin.fileno()
        self._before = termios.tcgetattr(self._descriptor)
        self._ended = False
        tty.setcbreak(self._descriptor, termios.TCSANOW)

    def lines(self) -> list[str]:
        """The lines that were finished since the last call."""
        if self._ended or not self.available() or not select.select([self._descriptor], [], [], 0)[0]:
            return []
        try:
            data = os.read(self._descriptor, 1024)
        except OSError:
            data = b""
        self._ended = not data
        finished = []
        for key in re.sub(r"\x1b[\[O][0-9;]*.", "", data.decode(errors="ignore")):  # Without arrow keys.
            if key in "\r\n":
                finished.append(self.typed.strip())
                self.typed = ""
            elif key in "\x7f\b":
                self.typed = self.typed[:-1]
            elif key.isprintable():
                self.typed = (self.typed + key)[-40:]
        return finished

    def close(self) -> None:
        import termios

        if self.available():
            with contextlib.suppress(termios.error):
                termios.tcsetattr(self._descriptor, termios.TCSANOW, self._before)
