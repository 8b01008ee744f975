"""A simulator's process, with all that it starts. It cannot outlive this one."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence

from tf_a3c import lifeline
from tf_a3c.errors import UsageError

_QUOTED_BYTES = 200


class Program:
    def __init__(self, command: Sequence[str], cwd: str | None) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        theirs, self._lifeline = os.pipe()
        try:
            # In a session of its own it misses the terminal's Ctrl-C, and its children can be ended with it.
            self._process = subprocess.Popen(
                command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=self._output, stderr=subprocess.STDOUT,
                pass_fds=[theirs], start_new_session=True,
            )  # fmt: skip
            self.pid = self._process.pid
            lifeline.arm(theirs, self.pid)
        except OSError as error:
            os.close(self._lifeline)
            self._output.close()
            raise UsageError(f"cannot start {command[0]}: {error.strerror}. Check command and cwd.") from None
        finally:
            os.close(theirs)

    def ending(self) -> str | None:
        """How it ended, with its last words; None while it runs."""
        if (status := self._process.poll()) is None:
            return None
        size = os.fstat(self._output.fileno()).st_size
        words = os.pread(self._output.fileno(), _QUOTED_BYTES, max(0, size - _QUOTED_BYTES)).decode(errors="replace")
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"{how}, after printing {' '.join(words.split())!r}" if words.strip() else how

    def end(self, patience: float) -> None:
        """It may take `patience` seconds to exit by itself."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.wait()
        os.close(self._lifeline)
        self._output.close()
