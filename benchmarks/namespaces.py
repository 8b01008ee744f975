"""Linux namespaces with no route out, for Ray, which can probe outside addresses as it starts."""

import os
import subprocess


def isolated(*command: str) -> list[str]:
    """`command` with only a loopback device. When it ends, so does every process that it started."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    namespaces = ["unshare", *as_root, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return [*namespaces, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command]


def available() -> bool:
    try:
        return subprocess.run(isolated("true"), capture_output=True).returncode == 0
    except OSError:
        return False
