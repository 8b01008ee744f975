"""Compiles the dumbbell scenario against the system's ns-3, once."""

import ctypes.util
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import filelock

from tf_a3c.errors import UsageError

INSTALL = "sudo apt-get install g++ libns3-dev libzmq3-dev"
_SOURCES = [Path(__file__).with_name(name) for name in ("dumbbell.cc", "agent_link.h")]
# Named directly: Debian's pkg-config files ask for a library that its package does not install.
_LIBRARIES = [
    "ns3-core",
    "ns3-network",
    "ns3-internet",
    "ns3-point-to-point",
    "ns3-applications",
    "ns3-traffic-control",
    "zmq",
]


def missing() -> str | None:
    """The first thing that a build would lack."""
    if not shutil.which("g++"):
        return "g++"
    return next((f"lib{name}" for name in ("ns3-core", "zmq") if not ctypes.util.find_library(name)), None)


def scenario() -> Path:
    """The program. Its name changes with its source and with ns-3's version."""
    identity = b"".join(source.read_bytes() for source in _SOURCES) + str(ctypes.util.find_library("ns3-core")).encode()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tf_a3c").absolute()
    program = cache / f"dumbbell-{hashlib.sha256(identity).hexdigest()[:16]}"
    if program.exists():
        return program
    if lacking := missing():
        raise UsageError(f"the TCP scenario needs {lacking}. Install it with: {INSTALL}")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(cache / "build.lock"):
            if not program.exists():
                _compile(program)
    except OSError as error:
        raise UsageError(f"cannot build in {cache}: {error.strerror}. Set XDG_CACHE_HOME to another folder.") from None
    return program


def _compile(program: Path) -> None:
    partial = program.with_suffix(".partial")
    command = ["g++", "-std=c++17", "-O2", str(_SOURCES[0]), "-o", str(partial), *(f"-l{name}" for name in _LIBRARIES)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        cause = next((line for line in result.stderr.splitlines() if "error" in line or "cannot" in line), "")
        raise UsageError(f"the TCP scenario does not compile ({cause[-160:]}). It needs: {INSTALL}")
    os.replace(partial, program)
