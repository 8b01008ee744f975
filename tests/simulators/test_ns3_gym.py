import contextlib
import socket
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import data_equivalence

from tests.helpers import ROOT, long
from tf_a3c import UsageError

PEER = [sys.executable, str(Path(__file__).with_name("odd_peer.py"))]


@pytest.fixture(autouse=True)
def peer_can_run(needs, monkeypatch):
    needs("zmq")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def make(fault="none", **keywords):
    return gym.make("tf_a3c/Ns3Gym-v0", **{"command": [*PEER, fault, "{port}"], **keywords})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_messages_have_the_bytes_that_the_protocol_gives():
    from tf_a3c.simulators.ns3_messages import MESSAGES, encode

    url = b"type.googleapis.com/ns3opengym.BoxDataContainer"
    box = bytes([0x08, 2, 0x12, 1, 2, 0x22, 3, 5, 0xAC, 0x02])  # UINT, shape [2], values 5 and 300
    any_ = bytes([0x0A, len(url)]) + url + bytes([0x12, len(box)]) + box
    container = bytes([0x08, 2, 0x12, len(any_)]) + any_
    action = encode([5, 300], gym.spaces.Box(0, 65535, (2,), np.uint32))
    assert MESSAGES["EnvActMsg"](actData=action).SerializeToString() == bytes([0x0A, len(container)]) + container


def test_nested_values_go_there_and_back_on_loopback_only():
    with make() as env:
        env.reset(seed=0)
        listening = [c.laddr for c in psutil.Process().net_connections() if c.laddr.port == env.unwrapped.client.port]
        assert {address.ip for address in listening} == {"127.0.0.1"}
        pid = env.unwrapped.client.program.pid
        for step in (1, 2, 3):
            action = env.action_space.sample()
            observation, *rest = env.step(action)
            assert data_equivalence(observation, action, exact=True)
            assert rest == [step, step == 3, False, {"info": "caf\ufffd"}]
        assert not psutil.pid_exists(pid)


@pytest.mark.parametrize(
    "fault, words",
    [
        ("garbage", "malformed EnvStateMsg"),
        long("large", "an oversized message. The limit is 16,000,000"),
        long("misfit", "a Discrete observation for the space Dict"),
        long("empty", "0 values for the space Box"),
        ("exit", "exited with status 1, after printing 'out of packets'"),
        long("hang", "sent nothing for 0.5 seconds"),
        long("huge", "oversized"),
    ],
)
def test_faults_are_named_and_leave_no_process(fault, words):
    with make(fault) as env:
        env.reset()
        client = env.unwrapped.client
        client._timeout, pid = 0.5 if fault in ("hang", "huge") else 60, client.program.pid
        with pytest.raises(RuntimeError, match=words):
            env.step(env.action_space.sample())
    assert not psutil.pid_exists(pid)


def test_an_empty_last_observation_repeats_the_one_before():
    with make("empty_end") as env:
        env.reset(seed=0)
        _, before, last = (env.step(env.action_space.sample()) for _ in range(3))
    assert data_equivalence(last[0], before[0], exact=True) and last[1:3] == (3, True)


def test_actions_whose_bounds_were_lost_are_refused():
    with pytest.raises(RuntimeError, match="from 0 to 0.*one low and one high"):
        make("bounds")


def test_doubles_are_sent_as_floats():
    from tf_a3c.simulators.ns3_messages import encode, parse

    box = parse("BoxDataContainer", encode([0.5], gym.spaces.Box(0, 1, (1,), np.float64))["data"]["value"])
    assert (box.dtype, box.floatData, box.doubleData) == (3, [0.5], [])


def test_simulators_that_the_user_starts_take_turns_and_are_not_killed():
    port = free_port()
    with contextlib.ExitStack() as closing:
        peers = [subprocess.Popen([*PEER, "none", str(port)]) for _ in range(2)]
        for peer in peers:
            closing.callback(peer.kill)
        with make(command=None, port=port - 2, env_index=2) as env:
            for _ in peers:
                env.reset()
                assert [env.step(env.action_space.sample())[1] for _ in range(2)] == [1, 2]
        assert [peer.wait(60) for peer in peers] == [0, 0]


def test_bad_settings_are_refused():
    with pytest.raises(UsageError, match="list of words"):
        make(command="./sim; touch x")
    with pytest.raises(UsageError, match="cannot start ./no-such-simulator"):
        make(command=["./no-such-simulator"])
    with pytest.raises(RuntimeError, match="no simulator came"):
        make(command=None, port=free_port(), timeout=0.1)
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(UsageError, match="Choose another port"):
        make(port=busy.getsockname()[1])
