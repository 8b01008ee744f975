"""What XLA compiled for earlier runs is freed. `python -m benchmarks.saving shapes` measures the megabytes."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import python
from tf_a3c.models import backend
from tf_a3c.models.backend import Compiled, specs_like, tf

pytestmark = pytest.mark.xla
ONE = np.ones(1, np.float32)


def machine_code():
    """Bytes that can be run, and come from no library."""
    maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = [fields[0].split("-") for fields in maps if fields[1] == "r-xp" and ".so" not in fields[-1]]
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


def scaling_by(factor):
    compiled = Compiled(lambda x: [factor * x], specs_like(ONE), large=False, xla=True)
    assert compiled(ONE) == [factor]
    return compiled


def code_left():
    """The share that stays after a few shapes, and after too many: alone, and beside code that is still in use."""

    def share_left(shapes):
        for factor in range(shapes):
            scaling_by(10.0 + factor)
        before = machine_code() - empty
        backend.free_compiled_code()
        return (machine_code() - empty) / before

    backend._direct_calls_work()
    empty, many = machine_code(), backend._MOST_XLA_FUNCTIONS + 1
    left = {"few": share_left(2), "many": share_left(many)}

    scaling_by(2.0)
    twin = scaling_by(2.0)  # It calls the function of the first, which is gone.
    left["beside a run"] = share_left(many)
    assert twin(ONE) == [2]
    del twin

    own = tf.function(lambda x: 3 * x, jit_compile=True, autograph=False)
    own(ONE)
    left["beside the caller's"] = share_left(many)
    del own
    return left | {"afterwards": share_left(many)}


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the process's memory map")
def test_compiled_code_is_freed_once_there_is_much_and_none_could_be_running():
    script = f"import json, {__name__} as it; print(json.dumps(it.code_left()))"
    finished = python("-c", script)  # Here, other tests' functions may be alive.
    assert finished.returncode == 0, finished.stderr
    expected = {"few": 1, "many": 0, "beside a run": 1, "beside the caller's": 1, "afterwards": 0}
    assert json.loads(finished.stdout) == expected


@pytest.mark.parametrize("xla", [True, False])
def test_xla_is_given_no_stack_traces_even_inside_a_loop(xla):
    from tensorflow.python.eager import context

    compiled = Compiled(lambda x: [tf.scan(tf.add, x)], specs_like(ONE), large=False, xla=xla)
    function = compiled._function.inference_fn
    traces = [context.context().get_graph_debug_info(it.name).files for it in (function, *function.children)]
    assert [bool(files) for files in traces] == [not xla] * 3 and compiled(ONE) == [1]
