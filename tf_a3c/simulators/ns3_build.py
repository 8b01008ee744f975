"""Compiles the dumbbell scenario against ns-3, once: the `ns3` Python package's if there is one, or the system's."""

import ctypes.util
import hashlib
import importlib.util
import math
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import filelock

from tf_a3c.errors import UsageError
from tf_a3c.saving import atomic

INSTALL = "sudo apt-get install g++ libns3-dev libzmq3-dev"
_SOURCES = [Path(__file__).with_name(name) for name in ("dumbbell.cc", "agent_link.h")]
# Named directly: Debian's pkg-config files ask for a library that its package does not install.
_MODULES = ("core", "network", "internet", "point-to-point", "applications", "traffic-control")


class _Ns3(NamedTuple):
    core: str  # Its core library's file, whose name has the version.
    flags: list[str]  # For g++.


def _find() -> _Ns3 | None:
    package = importlib.util.find_spec("ns3")  # Never imported: its bindings are not needed.
    for folder in map(Path, package and package.submodule_search_locations or ()):
        for core in folder.absolute().glob("lib*/libns3*-core*.so"):
            places = [f"-I{folder / 'include'}", f"-L{core.parent}", "-Xlinker", f"-rpath={core.parent}"]
            return _Ns3(core.name, [*places, *(f"-l:{core.name.replace('core', module)}" for module in _MODULES)])
    name = ctypes.util.find_library("ns3-core")
    return _Ns3(name, [f"-lns3-{module}" for module in _MODULES]) if name else None


def standard(core: str) -> str:
    """The C++ that ns-3's headers are written in, from a name such as libns3-core.so.37 or libns3.44-core.so."""
    number = re.search(r"\.(?:3\.)?(\d+)", core)
    version = int(number[1]) if number else math.inf  # The development tree has none.
    return "c++23" if version >= 46 else "c++20" if version >= 41 else "c++17"


def missing() -> str | None:
    """The first thing that a build would lack."""
    needs = {"g++": shutil.which("g++"), "libns3-core": _find(), "libzmq": ctypes.util.find_library("zmq")}
    return next((name for name, found in needs.items() if not found), None)


def scenario() -> Path:
    """The program. Its name changes with its source, and with ns-3's version and place."""
    if not (ns3 := _find()):
        raise UsageError(f"the TCP scenario needs ns-3. Install it with: {INSTALL}")
    identity = b"".join(source.read_bytes() for source in _SOURCES) + repr(ns3).encode()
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
                with atomic.replacing(program) as partial:
                    _compile(partial, ns3)
    except OSError as error:
        raise UsageError(f"cannot build in {cache}: {error.strerror}. Set XDG_CACHE_HOME to another folder.") from None
    return program


def _compile(program: Path, ns3: _Ns3) -> None:
    command = ["g++", f"-std={standard(ns3.core)}", "-O2", str(_SOURCES[0]), "-o", str(program), *ns3.flags, "-lzmq"]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        cause = next((line for line in result.stderr.splitlines() if "error" in line or "cannot" in line), "")
        raise UsageError(f"the TCP scenario does not compile with {ns3.core} ({cause[-160:]}). It needs: {INSTALL}")
