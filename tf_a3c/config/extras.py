"""How to install an extra. No index has tf_a3c, so the advice names the extra's own packages."""

import importlib.metadata
import importlib.util
import re
import sys
from pathlib import Path

from tf_a3c.config import shell


def install_command(extra: str) -> str:
    """For this very Python, whether tf_a3c came from a checkout, a wheel or a URL."""
    python, has_pip = sys.executable, importlib.util.find_spec("pip")
    installer = [python, "-m", "pip", "install"] if has_pip else ["uv", "pip", "install", "-p", python]
    try:
        requirements = [line.partition(";") for line in importlib.metadata.requires("tf_a3c") or ()]
    except importlib.metadata.PackageNotFoundError:  # It is run from a checkout.
        return shell.join([*installer, "-e", f"{Path(__file__).parents[2]}[{extra}]"])
    packages = [package.strip() for package, _, marker in requirements if extra in re.findall(r"\w+", marker)]
    return shell.join([*installer, *packages])
