"""Seeded walks that find what no space declares: how large an action should be, and any offset in the rewards."""

import itertools
import math

import gymnasium as gym
import numpy as np

from tf_a3c.envs import walks
from tf_a3c.envs.results import BadResult
from tf_a3c.envs.task import RewardOffset, Task

_TRIAL_STEPS = 16
_USEFUL_SHARE = 0.3  # Of steps. At a small enough scale an action or its opposite nearly always helps.
_SMALLEST_SCALE = 0.1
_OFFSET_OVER_SPREAD = 20
_PLAIN_REWARD = 10  # A constant reward up to this is a cost of time or a bonus for surviving.


def action_scale(env: gym.Env, task: Task, most_steps: int) -> tuple[float | None, int]:
    """For wide bounds, None if they are meant; and the steps that it took to find out.

    They stand in for "no limit" if random actions of their size hardly ever beat doing nothing, while smaller ones do.
    The scale is then the largest power of ten that does.
    """
    boxes = task.actions.boxes
    if any((box.wide & box.at_type_limit).any() for box in boxes):
        return 1.0, 0
    wide = np.concatenate([np.zeros(0, bool), *(box.wide for box in boxes)])
    if not wide.any() or most_steps < 5 * _TRIAL_STEPS:
        return None, 0
    centre, half_range = (np.concatenate([getattr(box, name) for box in boxes]) for name in ("centre", "half_range"))
    directions = np.random.default_rng(0).uniform(-1, 1, (_TRIAL_STEPS, len(wide)))
    steps = 0

    def rewards(scale: float) -> np.ndarray:
        nonlocal steps
        amounts = np.where(wide, (scale * directions - centre) / np.maximum(half_range, 1), 0)
        found = np.full(_TRIAL_STEPS, -np.inf)
        try:
            for step, seen in enumerate(walks.steps_of(walks.wander(env, task, _TRIAL_STEPS, amounts=amounts))):
                found[step], steps = seen.reward, steps + 1
        except BadResult:  # The simulation blew up, so these actions are not of a useful size.
            steps += 1
        return found

    widest, idle = float((np.abs(centre) + half_range)[wide].max()), rewards(0)
    powers = (10.0**power for power in itertools.count(round(math.log10(widest)) - 1, -1))
    for scale in itertools.takewhile(lambda scale: scale >= _SMALLEST_SCALE, itertools.chain([widest], powers)):
        if steps + 2 * _TRIAL_STEPS > most_steps:
            break
        if np.mean(np.maximum(rewards(scale), rewards(-scale)) > idle) >= _USEFUL_SHARE:
            return (scale if scale < widest else None), steps
    return None, steps


def reward_offset(env: gym.Env, task: Task, first: list[float], most_steps: int) -> tuple[RewardOffset | None, int]:
    """One that drowns the differences between rewards, where episodes are not seen to terminate at different times.

    `first` are the rewards of the first look, and most tasks need no more steps than those.
    """
    if not _drowning(first):
        return None, 0
    rewards, lengths, length, ends = list(first), set(), 0, 0
    for seen in walks.steps_of(walks.wander(env, task, most_steps)):
        rewards.append(seen.reward)
        length += 1
        if seen.terminated:
            lengths.add(length)
        if seen.ended:
            length, ends = 0, ends + 1
        if len(lengths) > 1 or ((seen.ended or len(rewards) % 16 == 0) and not _drowning(rewards)):
            return None, len(rewards) - len(first)
        if ends >= 3 and len(rewards) >= 64:
            break
    return RewardOffset(float(np.median(rewards)), min(lengths, default=None)), len(rewards) - len(first)


def _drowning(rewards: list[float]) -> bool:
    if not rewards:
        return False
    size, spread = abs(np.median(rewards)), np.std(np.subtract(rewards, rewards[0]))
    return bool(size > (_OFFSET_OVER_SPREAD * spread or _PLAIN_REWARD))
