"""Ending a group of processes when the one that started it ends, however that happens."""

import os
import signal
import sys


def arm(pipe: int, group: int) -> None:
    """Linux kills the process `group` once the writing end of `pipe` closes. Elsewhere this does nothing.

    The kernel sends the signal itself, so it works on a simulator that hangs, or knows nothing of it.
    """
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
