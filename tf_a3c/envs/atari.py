"""Atari games, preprocessed by ale-py's native vector environment, which releases the GIL."""

import dataclasses
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from tf_a3c.config.settings import EnvSettings
from tf_a3c.envs import frames
from tf_a3c.errors import UsageError

# The settings that make two scores on one game comparable or not.
PROTOCOL = ("frame_skip", "noop_max", "sticky_actions", "max_episode_frames")


def register_games() -> None:
    import ale_py

    gym.register_envs(ale_py)


def is_game(spec: EnvSpec) -> bool:
    return str(spec.entry_point).startswith("ale_py.")


def complete(settings: EnvSettings, spec: EnvSpec) -> EnvSettings:
    """Takes sticky actions from the id. Its frame skip is dropped, or frames would be skipped twice."""
    unknown = set(settings.env_kwargs) - {"full_action_space"}
    if unknown:
        raise UsageError(
            f"--env_kwargs: Atari takes only full_action_space, not {', '.join(sorted(unknown))}. "
            "Use flags such as --frame_skip and --sticky_actions."
        )
    if settings.sticky_actions is not None:
        return settings
    return dataclasses.replace(settings, sticky_actions=spec.kwargs.get("repeat_action_probability", 0.0))


class Game(gym.Env):
    """One whole game with raw rewards. `info["life_lost"]` tells learners where to cut their returns.

    The native options for lives and clipping stay off: they would hide the true score, and
    `episodic_life` restarts the whole game.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}
    gives_frame_stacks = True

    def __init__(self, spec: EnvSpec, settings: EnvSettings, render_mode: str | None = None) -> None:
        from ale_py import ALEInterface, LoggerMode
        from ale_py.vector_env import AtariVectorEnv

        ALEInterface.setLoggerMode(LoggerMode.Error)
        rules: dict[str, Any] = {
            "game": spec.kwargs["game"],
            "num_envs": 1,
            "num_threads": 1,
            "frameskip": settings.frame_skip,
            "maxpool": settings.max_pool and settings.frame_skip > 1,
            "noop_max": settings.noop_max,
            "repeat_action_probability": settings.sticky_actions,
            "max_num_frames_per_episode": settings.max_episode_frames,
            "reward_clipping": False,
            "use_fire_reset": False,
            **settings.env_kwargs,
        }
        size, stack = settings.frame_size, settings.frame_stack
        self._emulator = AtariVectorEnv(
            **rules, img_height=size, img_width=size, stack_num=stack, grayscale=settings.grayscale
        )
        # The native environment shows only what it has preprocessed, so a twin plays along in full colour.
        self._twin = (
            AtariVectorEnv(**rules, img_height=210, img_width=160, stack_num=1, grayscale=False)
            if render_mode
            else None
        )
        self.render_mode = "rgb_array" if render_mode else None
        self.observation_space = frames.stack_space(settings)
        self.action_space = self._emulator.single_action_space
        self._max_episode_steps = -(-settings.max_episode_frames // settings.frame_skip)
        self._settings, self._lives, self._seeded = settings, 0, False
        self._first_frame = np.zeros(0, np.uint8)
        self._steps = 0
        self._screen: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        # Seeding reloads the ROM, which takes as long as 250 steps, so it is done only when needed.
        native_seed = int(self.np_random.integers(2**30)) if seed is not None or not self._seeded else None
        self._seeded = True
        stacks, info = self._emulator.reset(seed=native_seed)
        if self._twin:
            self._screen = self._twin.reset(seed=native_seed)[0][0, 0]
        self._lives, self._steps, self._first_frame = int(info["lives"][0]), 0, stacks[0, -1].copy()
        return self._pad(stacks[0]), {"lives": self._lives, "frame": int(info["episode_frame_number"][0])}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        actions = np.array([action], np.int64)
        stacks, rewards, terminated, truncated, native_info = self._emulator.step(actions)
        if self._twin:
            self._screen = self._twin.step(actions)[0][0, 0]
        lives_before, self._lives = self._lives, int(native_info["lives"][0])
        self._steps += 1
        info = {
            "lives": self._lives,
            "frame": int(native_info["episode_frame_number"][0]),
            "life_lost": self._settings.terminal_on_life_loss and self._lives < lives_before,
        }
        return self._pad(stacks[0]), float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        return self._screen

    def _pad(self, stack: np.ndarray) -> np.ndarray:
        """A new game's stack is filled with its first frame, where the native one has black."""
        missing = len(stack) - 1 - self._steps
        if missing > 0:
            stack[:missing] = self._first_frame
        return stack
