import copy

import numpy as np
import pytest

from tests.helpers import ROOT, last_state
from tf_a3c.saving import checkpoints
from tf_a3c.saving.upgrading import upgrade

FIXTURES = ROOT / "tests" / "fixtures"


def parts(state):
    return state["identity"], state["store"], state["store"]["ledger"]


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/checkpoints/*.npz")), ids=lambda path: path.parts[-3])
def test_a_stored_checkpoint_gets_every_key_of_todays_and_keeps_its_values(path, pendulum_run):
    state = checkpoints.load(path)
    before = copy.deepcopy(state["store"])
    upgrade(path, state, pytest.fail)
    assert list(map(set, parts(state))) == list(map(set, parts(last_state(pendulum_run.run_dir))))
    assert "replays" in state and "rows" in state["recorder"]
    assert state["store"]["ledger"].items() >= before.pop("ledger").items()
    np.testing.assert_equal({name: state["store"][name] for name in before}, before)


@pytest.mark.parametrize("has_earlier", [True, False])
def test_a_worker_that_format_1_left_out_comes_from_the_last_whole_checkpoint(has_earlier):
    whole = FIXTURES / "run_v3_sac_her" / "checkpoints" / "202.npz"
    state = checkpoints.load(whole) | {"whole": whole.name if has_earlier else None}
    state["schedule"]["workers"][0] = {}
    upgrade(whole.with_name("999.npz"), state, (said := []).append)
    assert ("data" in state["replays"][0]) == has_earlier
    assert len(said) == 1 and ("That comes from" if has_earlier else "starts afresh") in said[0]
