import shutil

import h5py
import pytest

from tests.helpers import ROOT
from tf_a3c import load_policy


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_file_that_is_open_in_h5py_loads(tmp_path, mode):
    path = shutil.copy(ROOT / "tests/fixtures/run_v3_lstm/best/actor.h5", tmp_path)
    expected = load_policy(path).probabilities([0, 1, 0, 1]).tolist()
    with h5py.File(path, mode):
        assert load_policy(path).probabilities([0, 1, 0, 1]).tolist() == expected
