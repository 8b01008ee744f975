"""Runs an environment briefly with random actions, and says what would trouble training."""

import contextlib
import copy
import dataclasses
import statistics
import threading
import time
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from tf_a3c.envs import probe, spaces
from tf_a3c.envs.making import time_limit


@dataclasses.dataclass(frozen=True)
class Finding:
    level: str  # "ok"; "warning"; or "problem", with which training fails or learns the wrong thing
    text: str


@dataclasses.dataclass
class Trial:
    """What happened in some random steps."""

    observations: list[Any] = dataclasses.field(default_factory=list)  # Copies, from resets too.
    starts: list[int] = dataclasses.field(default_factory=list)  # Which of them came from resets.
    rewards: list[float] = dataclasses.field(default_factory=list)
    seconds: list[float] = dataclasses.field(default_factory=list)
    ends: int = 0
    reuses_buffer: bool = False


def run_trial(env: gym.Env, seed: int, steps: int, seconds: float) -> Trial:
    trial, actions = Trial(), probe.RandomActions(probe.task_of(env).actions)
    deadline, over, previous = time.monotonic() + seconds, True, None
    while len(trial.rewards) < steps and (time.monotonic() < deadline or not trial.rewards):
        if over:
            observation, info = probe.checked_reset(env, seed + trial.ends)
            trial.starts.append(len(trial.observations))
            over = False
        else:
            action, started = actions.draw(info), time.perf_counter()
            observation, reward, terminated, truncated, info = probe.checked_step(env, action)
            trial.seconds.append(time.perf_counter() - started)
            trial.rewards.append(float(np.asarray(reward).item()))
            over = bool(terminated or truncated)
            trial.ends += over
        if trial.observations and _bytes(env, previous) != _bytes(env, trial.observations[-1]):
            trial.reuses_buffer = True
        trial.observations.append(copy.deepcopy(observation))
        previous = observation
    return trial


def findings(env: gym.Env, trial: Trial) -> Iterator[Finding]:
    layout = probe.task_of(env).observations
    encoded = np.array([layout.encode(observation) for observation in trial.observations])
    finite = {"an observation": np.isfinite(encoded).all(), "a reward": np.isfinite(trial.rewards).all()}
    for what in (what for what, is_finite in finite.items() if not is_finite):
        yield Finding("problem", f"{what} is NaN or infinite. Look for a division by zero or an unstable step.")
    if all(finite.values()):
        yield Finding("ok", "observations and rewards are finite")
        yield _in_space(env, trial)
        yield _seeding(env, trial)
        yield from _scales(trial, None if layout.images else encoded[:, layout.measured])
    if trial.reuses_buffer:
        yield Finding(
            "warning", "it reuses one observation buffer. tf_a3c copies, but wrappers may not: return a copy."
        )
    if limit := time_limit(env):
        yield Finding("ok", f"episodes are cut at {limit:,} steps")
    else:
        seen = f"{trial.ends} episodes ended" if trial.ends else "no episode ended"
        yield Finding(
            "warning",
            f"no time limit is declared, and {seen} in {len(trial.rewards):,} steps. "
            "If a policy could go on for ever, add --max_episode_steps.",
        )


def holds_gil(env: gym.Env, seconds: float) -> bool:
    """Whether a step keeps other threads from running Python.

    A second thread takes short naps. On waking it gets a free GIL at once, and a held one only when
    Python forces a switch, so most of its time then goes in long delays.
    """
    done, delays = threading.Event(), []

    def nap() -> None:
        while not done.is_set():
            started = time.perf_counter()
            time.sleep(0.001)
            delays.append(time.perf_counter() - started)

    napper, cpu = threading.Thread(target=nap), time.thread_time()
    napper.start()
    with contextlib.ExitStack() as ending:
        ending.callback(napper.join)
        ending.callback(done.set)
        run_trial(env, 0, 10_000, seconds)
    computes = time.thread_time() - cpu > 0.1 * sum(delays)
    return computes and sum(delay for delay in delays if delay > 0.0025) > 0.6 * sum(delays)


def _bytes(env: gym.Env, observation: Any) -> list[bytes]:
    return [np.asarray(spaces.pick(observation, path)).tobytes() for path, _ in spaces.leaves(env.observation_space)]


def _in_space(env: gym.Env, trial: Trial) -> Finding:
    for path, leaf in spaces.leaves(env.observation_space):
        for observation in trial.observations:
            value = spaces.pick(observation, path)
            if not leaf.contains(np.asarray(value, leaf.dtype)):
                shown = " ".join(np.array2string(np.asarray(value), threshold=12).split())
                return Finding(
                    "warning", f"the observation {shown} is outside its space, {leaf}. Mend one or the other."
                )
    return Finding("ok", "observations lie in their space")


def _seeding(env: gym.Env, trial: Trial) -> Finding:
    again = run_trial(env, 0, min(len(trial.rewards), 100), sum(trial.seconds) + 1)
    pairs = [*zip(trial.observations, again.observations), *zip(trial.rewards, again.rewards)]
    if all(data_equivalence(first, second) for first, second in pairs):
        return Finding("ok", "the same seed and actions give the same episode")
    return Finding(
        "warning",
        "it ignores its seed, so runs cannot repeat or resume exactly. Call super().reset(seed=seed), "
        "and draw only from self.np_random.",
    )


def _scales(trial: Trial, features: np.ndarray | None) -> Iterator[Finding]:
    if features is not None and features.size and (largest := np.abs(features).max()) > 1000:
        yield Finding(
            "warning",
            f"odd scale: observations reach {largest:.3g}. Keep --normalize_observations on, or rescale.",
        )
    largest = max(map(abs, trial.rewards))
    if largest > 1000 or 0 < largest < 1e-4:
        yield Finding("warning", f"odd scale: rewards reach {largest:.3g}. Keep --normalize_returns on, or rescale.")
    if statistics.pvariance(trial.rewards) == 0 and (not trial.ends or largest == 0):
        yield Finding(
            "warning",
            f"every random step paid {trial.rewards[0]:g}. If rewards are rare, shape them or try --noisy.",
        )
