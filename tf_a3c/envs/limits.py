"""Finding and setting the time limit of an environment, or of a vector's rows."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

_LIMIT = "_max_episode_steps"  # As Gymnasium's TimeLimit names it.


def layers(env: Any) -> list[Any]:
    """Outermost first. In a SyncVectorEnv, those of its first row follow."""
    wraps = isinstance(env, gym.Wrapper | gym.vector.VectorWrapper)
    inside = env.env if wraps else env.envs[0] if isinstance(env, SyncVectorEnv) else None
    return [env] if inside is None else [env, *layers(inside)]


def time_limit(env: gym.Env) -> int | None:
    """The length at which the environment is known to cut an episode."""
    return min(filter(None, (getattr(layer, _LIMIT, None) for layer in layers(env))), default=None)


def lift(env: gym.Env) -> gym.Env:
    """So that --max_episode_steps can also lengthen the episodes of an environment that is already built."""
    for layer in layers(env):
        if isinstance(layer, gym.wrappers.TimeLimit):
            layer._max_episode_steps = 2**62
    return env


def of_rows(vector: gym.vector.VectorEnv) -> int | None:
    """The longest. A vector's spec has the registered limit whatever `make_vec` was given, so it is asked last."""
    if isinstance(vector, SyncVectorEnv):
        found: list[Any] = [time_limit(env) for env in vector.envs]
    elif isinstance(vector, AsyncVectorEnv):
        found = list(vector.get_attr(_LIMIT)) if all(vector.call("has_wrapper_attr", _LIMIT)) else [None]
    else:
        registered = getattr(vector.spec, "max_episode_steps", None)
        given = getattr(vector.spec, "kwargs", {}).get("max_episode_steps", registered)
        found = [getattr(vector, "max_episode_steps", None) or given]
    return max(found) if all(found) else None


def set_for_rows(vector: gym.vector.VectorEnv, steps: int) -> None:
    """As far as the vector has a limit that can be reached."""
    if isinstance(vector, SyncVectorEnv):
        vector.envs = [gym.wrappers.TimeLimit(lift(env), steps) for env in vector.envs]
    elif isinstance(vector, AsyncVectorEnv):
        vector.set_attr(_LIMIT, steps)
    elif hasattr(vector, "max_episode_steps"):
        vector.max_episode_steps = steps
