import sys
import threading

import pytest

from tf_a3c.config.waiting import Call


def test_a_call_can_be_given_up_on_and_waited_for_again():
    released = threading.Event()
    call = Call(released.wait).start("held")
    assert not call.wait(0)
    released.set()
    assert call.wait(60) and call.wait(0) and call.result() is True
    assert "held" not in [thread.name for thread in threading.enumerate()]


def test_even_an_exit_is_raised_in_the_thread_that_waits():
    call = Call(sys.exit, 3).start("leaving")
    assert call.wait(60)
    with pytest.raises(SystemExit, match="3"):
        call.result()
