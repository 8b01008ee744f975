import csv
import itertools
import math
import os
import signal
import subprocess
import sys
import threading

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env

from tests.helpers import ENVIRONMENT, ROOT, long_unless_required, rows, wait_until
from tf_a3c import UsageError, load_policy
from tf_a3c.simulators import ns3_build
from tf_a3c.simulators.tcp_flow import Flow

TCP, HOLD, GROW, DOUBLE = "tf_a3c/Ns3Tcp-v0", 3, 4, 6


@pytest.fixture
def ns3(needs):
    needs("zmq", ns3=True)


def simulators():
    return [child for child in psutil.Process().children(recursive=True) if child.name().startswith("dumbbell")]


def episode(act, **keywords):
    """Features, rewards and infos."""
    with gym.make(TCP, **keywords) as env:
        observation, steps, over = env.reset(seed=0)[0], [], False
        while not over:
            observation, reward, terminated, over, info = env.step(act(observation))
            assert not terminated
            steps.append((observation, reward, info))
    return [np.array(column) for column in zip(*steps)]


def by_time(microseconds, threshold, acked, rtt):
    return [1, 1, microseconds, 0, threshold, 5000, 500, 0, 0, acked, 0, rtt, 40_000, 0, 0, 0]


def by_event(microseconds, function):
    return [1, 0, microseconds, 0, 9000, 5000, 500, 2, 0, 60_000, 40_000, function, 0, 0, 0]


def test_features_and_utility_match_worked_values():
    flow = Flow(by_time(0, 9000, 0, 40_000), bandwidth=2)  # 500 segments a second
    assert flow.change(2, 0, ceiling=65_535) == [5000, 10_000]
    flow.observe(by_time(100_000, 5000, 39, 80_000))  # The threshold moved: a loss.
    expected = [math.log(64 / 40), 16**-0.5, 1 / 40, math.log(10 / 8)]
    np.testing.assert_allclose(flow.features(), expected, 1e-6)
    assert flow.utility == pytest.approx((390 - 2 * 10) / 500 - 0.25)
    assert flow.change(1, 0, 65_535) == [5001, 10_000]  # So that the next loss shows too.
    assert flow.change(100, 0, 65_535) == [32_767, 65_535]
    assert flow.change(0, -3, 65_535) == [500, 500]


def test_the_event_layout_counts_losses_for_a_hundred_steps():
    flow, rates = Flow(by_event(0, 1), bandwidth=2), []
    for step in range(1, 102):
        flow.observe(by_event(step * 10_000, function=int(step != 1)))
        rates.append(flow.features()[2])
    assert rates[0] == 1 and rates[99] == pytest.approx(1 / 199) and rates[100] == 0
    assert flow.utility == pytest.approx(200 / 500 - 0.25 * 0.5)


def test_a_missing_simulator_gets_its_install_line(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match=r"needs (g\+\+|ns-3). Install it with: sudo apt-get install g\+\+ libns3-dev"):
        gym.make(TCP)


@pytest.mark.parametrize("keywords", [{"loss": 2}, {"delay": []}, {"changes": [1, 2]}, {"bandwith": 1}, {"reward": 1}])
def test_bad_arguments_are_named(keywords):
    with pytest.raises(UsageError, match=f"^{next(iter(keywords))}"):
        gym.make(TCP, **keywords)


def test_the_link_is_the_one_asked_for(ns3):
    """Ten segments a round trip leave this link idle, and a growing window fills it."""
    _, _, infos = episode(lambda _: HOLD, bandwidth=4, delay=50, duration=3)
    assert len(infos) == 30 and 100 < infos[-1]["rtt_ms"] < 110 and infos[-1]["window_bytes"] == 5360
    assert np.mean([info["throughput_mbps"] for info in infos[5:]]) == pytest.approx(5360 * 8 / 104e3, rel=0.1)
    _, _, infos = episode(lambda _: DOUBLE, bandwidth=1, queue=500, max_window=20_000, duration=3)
    assert np.mean([info["throughput_mbps"] for info in infos[10:]]) == pytest.approx(536 / 590, rel=0.02)
    assert infos[-1]["window_bytes"] == 20_000


@long_unless_required
def test_real_losses_reach_the_features(ns3):
    clean, random, overflowing = (
        episode(lambda _, action=action: action, duration=8, **link)[0][-1, 2]
        for action, link in ((HOLD, {}), (HOLD, {"loss": 0.03}), (GROW, {"queue": 5}))
    )
    assert clean == 0 and 0.015 < random < 0.06 and overflowing > 0.01


def test_changes_add_up_to_the_utility_and_traces_are_saved(ns3, tmp_path):
    _, changes, infos = episode(lambda _: GROW, duration=1, trace_dir=tmp_path)
    _, utilities, _ = episode(lambda _: GROW, duration=1, trace_dir=tmp_path, reward="utility")
    np.testing.assert_allclose(np.cumsum(changes), utilities)
    with open(tmp_path / "episode_1.csv") as file:
        assert [float(row["rtt_ms"]) for row in csv.DictReader(file)] == [info["rtt_ms"] for info in infos]
    assert (tmp_path / "episode_0.png").stat().st_size > 10_000


@pytest.mark.filterwarnings("ignore")
def test_gymnasiums_checker_passes(ns3):
    command = [str(ns3_build.scenario()), "--duration=1"]
    for env in (gym.make(TCP, duration=1, loss=[0, 0.1]), gym.make("tf_a3c/Ns3Gym-v0", command=command)):
        with env:
            check_env(env.unwrapped)
    assert simulators() == []


@long_unless_required
def test_eight_workers_do_not_clash_and_a_killed_simulator_is_restarted(ns3, train, tmp_path):
    ports, steps, all_running = set(), itertools.count(), threading.Barrier(8, timeout=120)

    class Doomed(gym.Wrapper):
        def reset(self, **keywords):
            result = self.env.reset(**keywords)
            if threading.current_thread().name.startswith("worker") and len(ports) < 8:
                ports.add(self.unwrapped.client.port)
                all_running.wait()
            return result

        def step(self, action):
            if next(steps) == 100:
                os.kill(self.unwrapped.client.program.pid, signal.SIGKILL)
            return self.env.step(action)

    link = {"duration": 30, "bandwidth": 0.2, "max_window": 5000}
    flags = {"workers": 8, "envs_per_worker": 1, "max_episodes": 10, "max_restarts": 1}
    run_dir = train(TCP, env_kwargs=link, wrappers=[Doomed], **flags).run_dir
    assert len(ports) == 8 and [row["length"] for row in rows(run_dir)] == [300] * 10
    assert "the simulator was ended by signal 9. Rebuilding it (1 of 1)" in (run_dir / "log.txt").read_text()
    assert simulators() == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a simulator whose trainer was killed")
def test_a_killed_trainer_leaves_no_simulator(ns3):
    script = f"import gymnasium, time; e = gymnasium.make('tf_a3c:{TCP}'); e.reset()\n"
    script += "print(e.unwrapped.client.program.pid, flush=True); time.sleep(100)"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, env=ENVIRONMENT) as trainer:
        simulator = psutil.Process(int(trainer.stdout.readline()))
        os.kill(trainer.pid, signal.SIGKILL)

    def gone():
        try:
            return simulator.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert wait_until(gone, 20)


@long_unless_required
def test_bbr_fills_a_lossy_link_that_new_reno_cannot(ns3):
    bbr, new_reno = (
        episode(lambda _: 3, bandwidth=3, delay=30, loss=0.01, duration=6, reward="utility", control=control)[1].mean()
        for control in ("Bbr", "NewReno")
    )
    assert bbr > new_reno + 0.1


@long_unless_required
def test_the_shipped_agent_beats_new_reno(ns3):
    policy = load_policy(ROOT / "pretrained" / "ns3_tcp")
    agent, new_reno = (
        episode(policy.act, bandwidth=0.8, delay=55, reward="utility", control=control)[1].mean()
        for control in ("Agent", "NewReno")
    )
    assert agent > max(new_reno, 0.6)
