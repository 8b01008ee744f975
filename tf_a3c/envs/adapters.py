"""Takes an environment as it was written: with old Gym's calls, masks elsewhere, or parts that are not numbers."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from gymnasium import spaces as gym_spaces
from gymnasium.envs.registration import EnvSpec

from tf_a3c.envs import results, spaces
from tf_a3c.errors import UsageError


def takes(function: object, name: str) -> bool:
    """Whether it can be called with that keyword."""
    try:
        parameters = inspect.signature(function).parameters  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False
    return name in parameters or any(it.kind is it.VAR_KEYWORD for it in parameters.values())


class OldGym(gym.Env):
    """`seed(n)`, a `reset()` that gives only the observation, and a `step` that gives four values; or any of them."""

    def __init__(self, env: Any, render_mode: str | None = None) -> None:
        self.env, self.render_mode = env, render_mode or getattr(env, "render_mode", None)
        self.observation_space, self.action_space = map(converted, (env.observation_space, env.action_space))
        self.metadata = dict(getattr(env, "metadata", None) or {})
        self.metadata.setdefault("render_fps", self.metadata.get("video.frames_per_second"))
        # Old Gym's wrappers pass any keyword down to an environment that may not take it.
        self._seeds_in_reset = takes(getattr(env, "unwrapped", env).reset, "seed")

    @property
    def unwrapped(self) -> gym.Env:
        return getattr(self.env, "unwrapped", self.env)

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        spec = getattr(self.unwrapped, "spec", None)
        return spec if isinstance(spec, EnvSpec) else None

    def __getattr__(self, name: str) -> object:
        """Its own methods, such as `action_masks`, and its time limit."""
        return (
            getattr(self.__dict__.get("env"), name)
            if not name.startswith("__")
            else object.__getattribute__(self, name)
        )

    def reset(self, *, seed: int | None = None, options: results.Info | None = None) -> tuple[object, results.Info]:
        if seed is not None and not self._seeds_in_reset and hasattr(self.env, "seed"):
            self.env.seed(seed)
        return results.with_info(self.env.reset(seed=seed) if self._seeds_in_reset else self.env.reset())

    def step(self, action: object) -> Any:
        return results.as_five(self.env.step(action))

    def render(self) -> Any:
        old = "mode" in inspect.signature(self.unwrapped.render).parameters
        return self.env.render(mode=self.render_mode) if old else self.env.render()

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()


def converted(space: Any) -> gym.Space:
    """One of old Gym's spaces as Gymnasium's."""
    if isinstance(space, gym.Space):
        return space
    match next((kind.__name__ for kind in type(space).__mro__ if hasattr(gym_spaces, kind.__name__)), ""):
        case "Box":
            return gym_spaces.Box(space.low, space.high, dtype=getattr(space, "dtype", space.low.dtype))
        case "Discrete":
            return gym_spaces.Discrete(space.n, start=getattr(space, "start", 0))
        case "MultiDiscrete":
            return gym_spaces.MultiDiscrete(space.nvec)
        case "MultiBinary":
            return gym_spaces.MultiBinary(space.n)
        case "Tuple":
            return gym_spaces.Tuple(map(converted, space.spaces))
        case "Dict":
            return gym_spaces.Dict([(key, converted(part)) for key, part in space.spaces.items()])
    return gym.Space()  # Left out of a Dict, and otherwise refused.


def modernised(env: object, render_mode: str | None = None, always: bool = False) -> gym.Env:
    """`always` is for one that is about to be wrapped, since Gymnasium's wrappers take only its own calls."""
    if isinstance(env, gym.Env) and takes(env.reset, "seed") and not always:
        return env
    kind = f"{type(env).__module__}.{type(env).__name__}"
    if hasattr(env, "step_async"):
        raise UsageError(f"--env made a {kind}, a VecEnv. Give the function that makes one of its environments.")
    if not all(hasattr(env, name) for name in ("reset", "step", "observation_space", "action_space")):
        raise UsageError(f"--env made a {kind}, which is no environment. Subclass gymnasium.Env.")
    return OldGym(env, render_mode)


def mask_in(observation: object, info: Mapping[str, object]) -> object:
    """The two conventions that need no call."""
    mask = info.get("action_mask")
    return observation.get("action_mask") if mask is None and isinstance(observation, Mapping) else mask


class Masks(gym.Wrapper):
    """Puts a mask from the observation, or from `action_masks()`, in `info`, where all else looks for it."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._ask = _mask_method(env) or (lambda: None)

    def reset(self, *, seed: int | None = None, options: results.Info | None = None) -> tuple[object, results.Info]:
        observation, info = results.reset(self.env, seed, options)
        return observation, self._with_mask(observation, info)

    def step(self, action: object) -> results.Step:
        observation, reward, terminated, truncated, info = results.step(self.env, action)
        return observation, reward, terminated, truncated, info if terminated else self._with_mask(observation, info)

    def _with_mask(self, observation: object, info: results.Info) -> results.Info:
        mask = mask_in(observation, info)
        return {**info, "action_mask": self._ask() if mask is None else mask}


def _mask_method(env: gym.Env) -> Callable[[], object] | None:
    found = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    return found if callable(found) else None


def has_masks(space: gym.Space) -> bool:
    return isinstance(space, gym_spaces.Dict) and "action_mask" in space.spaces


def with_masks(env: gym.Env) -> gym.Env:
    return Masks(env) if has_masks(env.observation_space) or _mask_method(env) else env


def learnable(space: gym.Space, path: str = "") -> tuple[gym.Space, list[str]]:
    """A Dict without its parts that are not numbers, such as text, and the names of those."""
    if not isinstance(space, gym_spaces.Dict):
        return space, []
    kept, left_out = [], []
    for key, part in space.spaces.items():
        part, inner = learnable(part, f"{path}{key}.")
        try:
            spaces.leaves(part)
            kept.append((key, part))
            left_out += inner
        except UsageError:
            left_out.append(f"{path}{key} ({type(part).__name__})")
    return (gym_spaces.Dict(kept), left_out) if kept else (space, [])


class Parts(gym.Wrapper):
    """Says how to read the observation: which parts there are, and whether images among them are looked for."""

    def __init__(self, env: gym.Env, space: gym.Space, left_out: list[str], has_pictures: bool) -> None:
        super().__init__(env)
        self.observation_space, self.left_out, self.has_pictures = space, left_out, has_pictures
