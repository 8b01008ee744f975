"""Runs an environment briefly with random actions, and says what would trouble training."""

import contextlib
import copy
import dataclasses
import statistics
import threading
import time
from collections.abc import Iterator, Sequence

import gymnasium as gym
import numpy as np

from tf_a3c.envs import frames, probe, spaces, trials
from tf_a3c.envs.limits import time_limit


@dataclasses.dataclass(frozen=True)
class Finding:
    level: str  # "ok", "warning" or "use"
    text: str
    flags: tuple[str, ...] = ()  # That it advises for training.


@dataclasses.dataclass
class Trial:
    """What happened in some random steps."""

    seen: list[trials.Seen]  # From resets too, and with copies of the observations.
    reuses_buffer: bool

    @property
    def seconds(self) -> list[float]:
        return [seen.seconds for seen in self.seen if seen.seconds is not None]

    @property
    def rewards(self) -> list[float]:
        return [seen.reward for seen in self.seen if seen.seconds is not None]

    @property
    def ends(self) -> int:
        return sum(seen.ended for seen in self.seen)


def run_trial(env: gym.Env, steps: int, seconds: float) -> Trial:
    task, copies, reuses_buffer, previous = probe.task_of(env), [], False, None
    for seen in trials.wander(env, task, steps, seconds):
        if previous and not previous.warning:
            reuses_buffer |= not np.array_equal(task.observations.encode(previous.observation), previous.encoded)
        copies.append(seen._replace(observation=copy.deepcopy(seen.observation)))
        previous = seen
    return Trial(copies, reuses_buffer)


def findings(env: gym.Env, trial: Trial) -> Iterator[Finding]:
    layout = probe.task_of(env).observations
    yield Finding("ok", "observations and rewards are finite")
    yield _in_space(env, trial)
    yield _seeding(env, trial)
    yield from _scales(trial, None if layout.images else np.array([s.encoded[layout.measured] for s in trial.seen]))
    yield from (Finding("warning", line) for line in (frames.erasure(env), probe.left_out(env)) if line)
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
        run_trial(env, 10_000, seconds)
    computes = time.thread_time() - cpu > 0.1 * sum(delays)
    return computes and sum(delay for delay in delays if delay > 0.0025) > 0.6 * sum(delays)


def _in_space(env: gym.Env, trial: Trial) -> Finding:
    for seen in trial.seen:
        if seen.warning:
            return Finding("warning", seen.warning)
        for path, leaf in spaces.leaves(env.observation_space):
            if outlier := _outlier(spaces.pick(seen.observation, path), leaf, path):
                return Finding("warning", f"{outlier}. Mend one or the other.")
    return Finding("ok", "observations lie in their space")


def _outlier(value: object, leaf: spaces.Leaf, path: Sequence[object]) -> str | None:
    """The first number that is out of bounds. Those of discrete spaces were checked as they were encoded."""
    if not isinstance(leaf, gym.spaces.Box | gym.spaces.MultiBinary):
        return None
    array = np.asarray(value, leaf.dtype).reshape(leaf.shape)
    low, high = (np.broadcast_to(getattr(leaf, end, bit), leaf.shape) for bit, end in enumerate(("low", "high")))
    for index in map(tuple, np.argwhere((array < low) | (array > high)).tolist()):
        name = "observation" + "".join(f"[{key!r}]" for key in (*path, *index))
        return f"{name} = {array[index]!s} is outside its space, {low[index]!s} to {high[index]!s}"
    return None


def _seeding(env: gym.Env, trial: Trial) -> Finding:
    if trials.same(trial.seen, run_trial(env, min(len(trial.rewards), 100), sum(trial.seconds) + 1).seen):
        return Finding("ok", "the same seed and actions give the same episode")
    return Finding("warning", f"it {trials.IGNORES_SEED}")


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
