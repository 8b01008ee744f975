import importlib.util
import os
import subprocess
import sys

import pytest

from benchmarks import namespaces
from tests.helpers import ENVIRONMENT, ROOT, long_unless_required


@long_unless_required
def test_the_ray_scenarios_pass_in_a_namespace_with_no_route_out():
    if not os.environ.get("TF_A3C_REQUIRE_EXTRAS"):
        if not importlib.util.find_spec("ray"):
            pytest.skip("the ray extra is not installed")
        if not namespaces.available():
            pytest.skip("cannot make a network namespace here (it takes Linux, unshare and ip)")
    command = namespaces.isolated(sys.executable, "-m", "pytest", "-q", "-n0", "tests/runtimes/ray_scenarios.py")
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=ENVIRONMENT, timeout=900)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
