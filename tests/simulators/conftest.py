import importlib.util
import os

import pytest


@pytest.fixture
def needs():
    """Skips with the reason, or fails where CI has promised the simulators."""

    def check(*modules, ns3=False):
        from tf_a3c.simulators import ns3_build

        lacking = [name for name in modules if not importlib.util.find_spec(name)]
        if ns3 and ns3_build.missing():
            lacking.append(f"ns-3 ({ns3_build.INSTALL})")
        if lacking:
            give_up = pytest.fail if os.environ.get("TF_A3C_REQUIRE_EXTRAS") else pytest.skip
            give_up(f"not installed: {', '.join(lacking)}")

    return check
