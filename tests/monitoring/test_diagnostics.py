import pytest
from gymnasium import spaces

from tf_a3c.config.settings import Config
from tf_a3c.envs.actions import ActionLayout
from tf_a3c.ledger import News
from tf_a3c.monitoring.diagnostics import Diagnostics

HEALTHY = {"entropy": 0.5, "saturation": 0.1, "error_variance": 0.2, "return_variance": 1, "staleness": 2}
FAULTS = {
    "entropy collapse": {"entropy": -3},
    "saturated actions": {"saturation": 0.99},
    "the critic explains nothing": {"error_variance": 1.0},
}


def warnings(statistics, returns):
    diagnostics, said = Diagnostics(Config(), ActionLayout(spaces.Box(-1, 1, (1,))), resumed=False), []
    for total in returns:
        sums = {name: 600 * value for name, value in {**HEALTHY, **statistics}.items()}
        said += diagnostics.observe(News([(0, 0, 0, 0, 1, total)] * 50, [], sums, 600), progress=0.5)
    return said


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.parametrize("returns", [[5, 5, 5, 5], [5, 100, 100, 10]])
def test_each_fault_is_named_once(name, returns):
    (warning,) = warnings(FAULTS[name], returns)
    assert warning.startswith(name)


def test_a_solved_task_or_healthy_statistics_give_none():
    everything = {name: value for fault in FAULTS.values() for name, value in fault.items()}
    assert warnings(everything, [5]) != []  # The control: these do count as faults.
    diagnostics = Diagnostics(Config(), ActionLayout(spaces.Box(-1, 1, (1,))), resumed=False)
    diagnostics.observe(News([(0, 0, 0, 0, 1, 5)] * 50), 0)
    sums = {name: 2000 * value for name, value in {**HEALTHY, **everything}.items()}
    assert diagnostics.observe(News([(0, 0, 0, 0, 1, 100)] * 50, [], sums, 2000), 0.5) == []
    assert warnings({}, [5, 5, 5, 5]) == []


def test_staleness_is_named_even_while_returns_rise():
    (warning,) = warnings({"staleness": 100}, [1, 2, 3])
    assert "high staleness" in warning and "--vtrace" in warning
