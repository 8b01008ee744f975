"""A callback's `call_envs`, where the environments are."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym

from tf_a3c.envs.groups import Group
from tf_a3c.envs.vector import EnvFailure


class EnvCall(NamedTuple):
    number: int  # From 1, over the whole run.
    method: str
    arguments: Sequence[Any]
    keywords: dict[str, Any]


def make(envs: Sequence[gym.Env], calls: Sequence[EnvCall], which: int | None = None) -> None:
    """For `VectorEnv.call`. Each environment gets its own copy of the arguments."""
    for env in envs if which is None else [envs[which]]:
        for _, name, arguments, keywords in copy.deepcopy(calls):
            inner = env.env if isinstance(env, Group) else env
            if hasattr(inner, "get_wrapper_attr") and inner.has_wrapper_attr(name):
                inner.get_wrapper_attr(name)(*arguments, **keywords)
            elif method := getattr(inner, name, None) or getattr(env.unwrapped, name, None):
                method(*arguments, **keywords)
            elif isinstance(env.unwrapped, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv):
                env.unwrapped.call(name, *arguments, **keywords)
            else:
                raise EnvFailure(f"has no method {name!r}, which a callback calls. Check the spelling", curable=False)
