"""Seeded random steps in one environment, for the first look at it and for `check`."""

import contextlib
import itertools
import math
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from tf_a3c.envs import adapters, limits, results
from tf_a3c.envs.actions import ActionLayout
from tf_a3c.envs.groups import Group
from tf_a3c.envs.task import Task
from tf_a3c.errors import UsageError, one_line

IGNORES_SEED = (
    "ignores its seed, so runs cannot repeat or resume exactly. Call super().reset(seed=seed), "
    "and draw only from self.np_random."
)


class Seen(NamedTuple):
    """What a step or a reset gave."""

    observation: object  # The environment's own, which its next step may overwrite.
    encoded: np.ndarray
    reward: float = 0.0
    seconds: float | None = None  # None for a reset.
    ended: bool = False
    warning: str | None = None  # Why this terminal observation is ignored.
    terminated: bool = False


def checked_reset(env: gym.Env, seed: int | None) -> tuple[object, results.Info]:
    """`results.reset` for a command, which takes old Gym's API as bad input."""
    try:
        return results.reset(env, seed)
    except results.BadResult as error:
        raise UsageError(f"the environment returned {error}.") from error
    except TypeError as error:
        outer, *inner = limits.layers(env.env if isinstance(env, Group) else env)
        needs = [(outer, "seed"), *itertools.product(inner, ("seed", "options"))]  # Wrappers pass both down.
        if all(adapters.takes(layer.reset, name) for layer, name in needs):
            raise
        raise UsageError(
            f"the environment's reset takes no seed or options ({one_line(error)}), {results.NEW_API}."
        ) from error


def checked_step(env: gym.Env, action: object) -> results.Step:
    """The same for `results.step`."""
    try:
        return results.step(env, action)
    except results.OldApi as error:
        raise UsageError(f"the environment returned {error}.") from error


def wander(
    env: gym.Env, task: Task, steps: int, seconds: float = math.inf, amounts: np.ndarray | None = None
) -> Iterator[Seen]:
    """A reset, then up to `steps` steps: fewer, but at least one, if they would take longer than `seconds`.

    `amounts` [steps, continuous dims], in the policy's units, replace the random ones.
    """
    layout, actions, seeds = task.observations, RandomActions(task.actions), itertools.count()
    observation, info = checked_reset(env, next(seeds))
    yield Seen(observation, layout.checked(observation))
    deadline = time.monotonic() + seconds
    for step in range(steps):
        action = actions.draw(info, None if amounts is None else amounts[step])
        queued, started = _queued_seconds(), time.perf_counter()
        observation, reward, terminated, truncated, info = checked_step(env, action)
        taken = time.perf_counter() - started
        taken = max(0.0, taken - (_queued_seconds() - queued))
        encoded, warning = layout.last(observation) if terminated else (layout.checked(observation), None)
        yield Seen(observation, encoded, reward, taken, terminated or truncated, warning, terminated)
        if terminated or truncated:
            observation, info = checked_reset(env, next(seeds))
            yield Seen(observation, layout.checked(observation))
        if time.monotonic() > deadline:
            return


def steps_of(seen: Iterable[Seen]) -> Iterator[Seen]:
    """Without the resets."""
    return (it for it in seen if it.seconds is not None)


def _queued_seconds() -> float:
    """How long this thread has waited for a core, which says nothing of the environment. Only Linux tells."""
    with contextlib.suppress(OSError):
        return int(Path("/proc/thread-self/schedstat").read_bytes().split()[1]) / 1e9
    return 0.0


def same(first: Iterable[Seen], second: Iterable[Seen]) -> bool:
    """As far as the shorter goes."""
    return all(np.array_equal(a.encoded, b.encoded) and a.reward == b.reward for a, b in zip(first, second))


class RandomActions:
    """Seeded, legal actions that obey `info["action_mask"]`."""

    def __init__(self, layout: ActionLayout) -> None:
        self._layout, self._rng = layout, np.random.default_rng(0)

    def draw(self, info: results.Info, amounts: np.ndarray | None = None) -> object:
        layout, mask = self._layout, info.get("action_mask")
        scores = self._rng.random(layout.num_logits) + (0 if mask is None else layout.encode_mask(mask))
        picks = [scores[options].argmax() for options in layout.logit_slices]
        amounts = self._rng.uniform(-1, 1, layout.continuous_dims) if amounts is None else amounts
        return layout.decode(np.array([[*picks, *amounts]]))[0]
