"""Plays whole episodes with a Policy, one at a time: `evaluate`, and the `play` command."""

import collections
import copy
import os
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, NotRequired, TypedDict

import gymnasium as gym
import numpy as np

from tf_a3c.config.command_line import parse_keywords
from tf_a3c.config.options import Option, Settings
from tf_a3c.config.settings import ENV_OPTIONS
from tf_a3c.config.values import count, switch
from tf_a3c.envs import infos, probe, trials
from tf_a3c.envs.agents import Agents
from tf_a3c.envs.limits import time_limit
from tf_a3c.envs.results import Info
from tf_a3c.envs.vector import as_failure
from tf_a3c.errors import RunError, UsageError
from tf_a3c.monitoring.terminal import readable
from tf_a3c.saving.trained_policy import Policy, load_policy

_OPTIONS = ENV_OPTIONS | {
    "episodes": Option(None, count(1, 10**7), ""), "seed": Option(None, count(0, 2**32 - 1), ""),
    "sample": Option(None, switch, ""),
}  # fmt: skip


class Results(TypedDict):
    """What `play --json` prints."""

    returns: list[float]
    lengths: list[int]
    mean_return: float
    success_rate: NotRequired[float]
    cut: NotRequired[int]
    protocol: NotRequired[dict[str, float]]


class _Played(NamedTuple):
    total_reward: float
    length: int
    finished: bool  # The environment was the one to end it.
    info: Info


def evaluate(
    policy: Policy | str | os.PathLike[str], env: object = None, episodes: int = 10, seed: int = 0, *,
    sample: bool | None = None, env_kwargs: Settings | None = None,
) -> Results:  # fmt: skip
    """Episode i is reset with `seed` + i. Without `env` and `env_kwargs`, the environment is that of training."""
    asked = {"env": env, "env_kwargs": env_kwargs, "episodes": episodes, "seed": seed, "sample": sample}
    given = parse_keywords(asked, _OPTIONS)
    if not isinstance(policy, Policy | str | os.PathLike):
        raise UsageError(f"evaluate needs a Policy or a run folder, not a {type(policy).__name__}. Use load_policy.")
    policy = policy if isinstance(policy, Policy) else load_policy(policy)
    policy = policy._on_another_env(given.get("env"), given.get("env_kwargs"))
    with probe.closing(policy.make_env()) as made:
        return play(policy, made, range(given["seed"], given["seed"] + given["episodes"]), given.get("sample"))


def play(
    policy: Policy, env: gym.Env, seeds: Sequence[int], sample: bool | None, show: Callable[[], None] = lambda: None,
    verbose: bool = False,
) -> Results:  # fmt: skip
    description, episodes = policy.description, []
    limits = time_limit(env) or description["eval_max_steps"], description["eval_stuck_steps"]
    for number, seed in enumerate(seeds):
        played = _episode(env, policy, seed, sample, limits, show)
        episodes.append((*played[:3], infos.success(played.info)))
        if verbose:
            print(f"episode {number}  steps {played.length}  return {readable(played.total_reward)}")
    returns, lengths, finished, successes = map(list, zip(*episodes))
    results: Results = {"returns": returns, "lengths": lengths, "mean_return": float(np.mean(returns))}
    if (rate := infos.success_rate(successes)) is not None:
        results["success_rate"] = rate
    if cut := finished.count(False):
        print(f"warning: {cut} of {len(returns)} episodes were cut for being endless or stuck.", file=sys.stderr)
        results["cut"] = cut
    if protocol := description["protocol"]:
        results["protocol"] = {name: policy._overrides.get(name, value) for name, value in protocol.items()}
    return results


def _episode(
    env: gym.Env, policy: Policy, seed: int, sample: bool | None, limits: tuple[int, int], show: Callable[[], None]
) -> _Played:
    (longest, stuck_steps), total, length, repeats, previous = limits, 0.0, 0, 0, None
    policy.reset(seed)
    try:
        if isinstance(env, Agents):  # Each has a recurrent state of its own.
            players: dict[str, Policy] = collections.defaultdict(lambda: copy.copy(policy))
            played = env.play(seed, lambda agent, seen, mask: players[agent].act(seen, mask, sample), show, longest)
            return _Played(*played, env.last_info)
        observation, info = trials.checked_reset(env, seed)
        show()
        while length < longest and not 0 < stuck_steps <= repeats:
            action = policy.act(observation, info.get("action_mask"), sample)
            if stuck_steps:
                repeats, previous = repeats * (repr(action) == previous) + 1, repr(action)
            observation, reward, terminated, truncated, info = trials.checked_step(env, action)
            total, length = total + reward, length + 1
            show()
            if terminated or truncated:
                return _Played(total, length, True, info)
    except (UsageError, RunError):
        raise
    except Exception as error:
        raise RunError(f"seed {seed}, step {length}: the environment {as_failure(error).cause}.") from error
    return _Played(total, length, False, {})
