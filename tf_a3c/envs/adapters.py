"""Takes an environment as it was written: with old Gym's calls, masks elsewhere, or parts that are not numbers."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium import spaces as gym_spaces
from gymnasium.envs.registration import EnvSpec

from tf_a3c.config.settings import EnvSettings
from tf_a3c.envs import frames, pictures, results, spaces
from tf_a3c.errors import UsageError


class OldGym(gym.Env):
    """`seed(n)`, a `reset()` that gives only the observation, and a `step` that gives four values; or any of them."""

    def __init__(self, env: Any, render_mode: str | None = None) -> None:
        self.env, self.render_mode = env, render_mode or getattr(env, "render_mode", None)
        self.observation_space, self.action_space = map(converted, (env.observation_space, env.action_space))
        self.metadata = dict(getattr(env, "metadata", None) or {})
        self.metadata.setdefault("render_fps", self.metadata.get("video.frames_per_second"))
        # Old Gym's wrappers pass any keyword down to an environment that may not take it.
        self._seeds_in_reset = results.takes(getattr(env, "unwrapped", env).reset, "seed")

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
        old = results.takes(self.unwrapped.render, "mode", by_name=True)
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
    if isinstance(env, gym.Env) and results.takes(env.reset, "seed") and not always:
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


def has_masks(space: gym.Space) -> bool:
    return isinstance(space, gym_spaces.Dict) and "action_mask" in space.spaces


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


class Adapted(gym.Wrapper):
    """A lone environment as all else reads it: any mask in `info`, images as frame stacks, and only numbers."""

    def __init__(self, env: gym.Env, settings: EnvSettings) -> None:
        super().__init__(env)
        space, self.left_out = learnable(env.observation_space)
        self.stacker = frames.stacker_for(space, settings, env.has_wrapper_attr("stack_size"))
        self.observation_space = self.stacker.space if self.stacker else space
        self.has_pictures = not self.stacker and settings.preprocessing > 1 and pictures.any_in(space)
        ask = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
        self._ask = ask if callable(ask) else (lambda: None) if has_masks(env.observation_space) else None
        self.is_needed = bool(self.left_out or self.stacker or self.has_pictures or self._ask)

    def reset(self, *, seed: int | None = None, options: results.Info | None = None) -> tuple[object, results.Info]:
        return self._read(*results.reset(self.env, seed, options), starts=True, terminated=False)

    def step(self, action: object) -> results.StepResult:
        observation, reward, terminated, truncated, info = results.step(self.env, action)
        observation, info = self._read(observation, info, False, terminated)
        return observation, reward, terminated, truncated, info

    def _read(
        self, observation: object, info: results.Info, starts: bool, terminated: bool
    ) -> tuple[object, results.Info]:
        if self._ask and not terminated:
            mask = mask_in(observation, info)
            info = {**info, "action_mask": self._ask() if mask is None else mask}
        return self.stacker.add(observation, starts, terminated) if self.stacker else observation, info
