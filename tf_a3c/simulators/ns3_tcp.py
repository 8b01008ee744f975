"""TCP congestion control on ns-3: our dumbbell scenario, or with `command` ns3-gym's own TCP example."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar, cast

import gymnasium as gym
import numpy as np

from tf_a3c.config import values
from tf_a3c.errors import UsageError
from tf_a3c.simulators import ns3_build, tcp_traces
from tf_a3c.simulators.ns3_client import Client, State
from tf_a3c.simulators.tcp_flow import Flow

T = TypeVar("T")

# Each action multiplies the window by the first number, and adds the second, in segments.
CHANGES = ((0.5, 0), (0.8, 0), (1, -1), (1, 0), (1, 1), (1.25, 0), (2, 0))
# The link's arguments: default, and parser. Each may also be [low, high], to be drawn for each episode.
_LINK: dict[str, tuple[float, values.Parser]] = {
    "bandwidth": (2, values.real(0.01, 1000)),  # Mbit/s
    "delay": (20, values.real(0.5, 1000)),  # Milliseconds, one way
    "queue": (50, values.count(1, 10**6)),  # Packets
    "loss": (0, values.real(0, 0.5)),
    "duration": (20, values.real(0, 900, above=True)),  # Seconds; microseconds travel in 32 bits
    "period": (0.1, values.real(0.001, 100)),
    "segment": (536, values.count(64, 1400)),
}


class Ns3Tcp(gym.Env):
    def __init__(
        self, reward: str = "change", changes: Sequence[Sequence[float]] = CHANGES, max_window: int = 500_000,
        control: str = "Agent", trace_dir: str | None = None, command: list[str] | None = None, cwd: str | None = None,
        port: int | None = None, timeout: float = 60.0, env_index: int = 0, **link: float | Sequence[float],
    ) -> None:  # fmt: skip
        known = {"bandwidth"} if command else set(_LINK)
        if unknown := set(link) - known:
            raise UsageError(f"{min(unknown)} is no argument here. The link has {', '.join(sorted(known))}.")
        if command and control != "Agent":
            raise UsageError("control is only for the dumbbell scenario. Remove it, or command.")
        self._ranges = {
            name: sorted(_parsed(name, link.get(name, default), values.listed(parse, 2)))
            for name, (default, parse) in _LINK.items()
            if name in known
        }
        self._changes = _parsed("changes", changes, values.listed(_change, 1000))
        self._max_window = _parsed("max_window", max_window, values.count(1, 2**22))
        self._control = _parsed("control", control, values.choice("Agent", "NewReno", "Cubic", "Bbr"))
        self._pays_change = _parsed("reward", reward, values.choice("change", "utility")) == "change"
        self._own_scenario, self._trace_dir = not command, Path(trace_dir) if trace_dir else None
        if self._trace_dir:
            self._trace_dir.mkdir(parents=True, exist_ok=True)
        self.observation_space = gym.spaces.Box(-25, 25, (4,))
        self.action_space = gym.spaces.Discrete(len(self._changes))
        self.client = Client(command or [str(ns3_build.scenario())], cwd, port, env_index, timeout)

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[np.ndarray, dict[str, float]]:
        super().reset(seed=seed)
        link = {name: self._draw(ends[0], ends[-1]) for name, ends in self._ranges.items()}
        arguments = [f"--{name}={value}" for name, value in {**link, "control": self._control}.items()]
        state = self.client.start(int(self.np_random.integers(1, 2**31)), arguments if self._own_scenario else ())
        self._bandwidth = link["bandwidth"]
        self._flows: dict[int, Flow] = {}
        self._trace: list[dict[str, float]] = []
        self._take_in(state)
        return self._flows[self._asking].features(), link

    def step(self, action: int | np.integer) -> tuple[np.ndarray, float, bool, bool, dict[str, float]]:
        ceiling = min(self._max_window, int(cast(gym.spaces.Box, self.client.action_space).high[1]))
        factor, segments = self._changes[int(action)]
        state = self.client.step(self._flows[self._asking].change(factor, segments, ceiling))
        utility_before = self._take_in(state)
        flow = self._flows[self._asking]
        reward = flow.utility - utility_before * self._pays_change
        info = {
            "seconds": flow.last.seconds, "flow": self._asking, "window_bytes": flow.last.window,
            "rtt_ms": flow.rtt * 1000, "throughput_mbps": flow.throughput, "lost": flow.last.lost,
            "utility": flow.utility,
        }  # fmt: skip
        if self._trace_dir:
            self._trace.append({**info, "action": int(action), "reward": reward})
            if state.terminated or state.truncated:
                tcp_traces.save(self._trace_dir, self._trace)
        return flow.features(), reward, state.terminated, state.truncated, info

    def close(self) -> None:
        self.client.close()

    def _draw(self, low: float, high: float) -> float:
        if isinstance(low, int):
            return int(self.np_random.integers(low, int(high), endpoint=True))
        return self.np_random.uniform(low, high)

    def _take_in(self, state: State) -> float:
        """Several flows share one channel; the next action is for the one that asked. Gives its last utility."""
        numbers = np.ravel(cast(np.ndarray, state.observation)).tolist()
        self._asking = numbers[0]
        if self._asking not in self._flows:
            self._flows[self._asking] = Flow(numbers, self._bandwidth)
            return 0.0
        flow = self._flows[self._asking]
        before = flow.utility
        flow.observe(numbers)
        return before


def _change(pair: object) -> tuple[float, float]:
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise ValueError("expected pairs of a factor and segments, such as [[0.5, 0], [1, 1]]")
    return values.real(0, 1000)(pair[0]), values.real(-1e6, 1e6)(pair[1])


def _parsed(name: str, value: object, parse: Callable[[object], T]) -> T:
    try:
        if (parsed := parse(value)) == ():
            raise ValueError("it is empty")
        return parsed
    except ValueError as error:
        raise UsageError(f"{name}={value!r}: {error}. Mend it in --env_kwargs.") from None
