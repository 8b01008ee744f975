"""Atari games, preprocessed by ale-py's native vector environment, which releases the GIL."""

import dataclasses

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from tf_a3c.config.settings import EnvSettings
from tf_a3c.envs import frames, results
from tf_a3c.errors import UsageError

# The settings that make two scores on one game comparable or not.
PROTOCOL = ("frame_skip", "noop_max", "sticky_actions", "max_episode_frames", "press_fire")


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
    settings = dataclasses.replace(settings, grayscale=settings.grayscale is not False)
    if settings.sticky_actions is not None:
        return settings
    return dataclasses.replace(settings, sticky_actions=spec.kwargs.get("repeat_action_probability", 0.0))


class Emulators:
    """Whole games with raw rewards, all stepped in one native call. None resets by itself.

    The native options for lives, clipping and FIRE stay off: they would hide the true score,
    `episodic_life` resets the whole game, and `use_fire_reset` serves only the first ball.
    """

    def __init__(self, spec: EnvSpec, settings: EnvSettings, count: int, shape: tuple[int, int] | None = None) -> None:
        from ale_py import Action, ALEInterface, LoggerMode
        from ale_py.vector_env import AtariVectorEnv

        ALEInterface.setLoggerMode(LoggerMode.Error)
        height, width = shape or (settings.frame_size, settings.frame_size)
        self._native = AtariVectorEnv(
            spec.kwargs["game"], count, num_threads=1, frameskip=settings.frame_skip, noop_max=settings.noop_max,
            maxpool=settings.max_pool and settings.frame_skip > 1, reward_clipping=False, use_fire_reset=False,
            max_num_frames_per_episode=settings.max_episode_frames,
            repeat_action_probability=settings.sticky_actions or 0.0,
            img_height=height, img_width=width, stack_num=settings.frame_stack, grayscale=bool(settings.grayscale),
            **settings.env_kwargs,
        )  # fmt: skip
        self.action_space = self._native.single_action_space
        self.lives = self.frames = np.zeros(count, int)  # As of the last call.
        self._cut_at_lost_lives = settings.terminal_on_life_loss
        buttons = self._native.ale.get_action_set()
        self._fire = buttons.index(Action.FIRE) if settings.press_fire and Action.FIRE in buttons else None
        self._new_life = np.zeros(count, bool)
        self._new_games: dict[int, int] = {}  # Steps taken, for those whose stack is not yet full.
        if count > 1:
            self._native.reset()  # It resets one game alone only after all together.

    def reset(self, which: int, seed: int | None) -> np.ndarray:
        """Seeding reloads the ROM, which takes as long as 250 steps."""
        native_seed = None if seed is None else int(np.random.default_rng(seed).integers(2**30))
        options = {"reset_mask": np.arange(len(self.lives)) == which} if len(self.lives) > 1 else None
        stacks, info = self._native.reset(seed=native_seed, options=options)
        self.lives, self.frames = info["lives"], info["episode_frame_number"]
        self._new_games[which], self._new_life[which] = 0, True
        return self._pad(stacks, which)

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        """[count] -> stacks, rewards, terminated, truncated, and where learners should cut their returns."""
        if self._fire is not None:
            actions = np.where(self._new_life, self._fire, actions)
        stacks, rewards, terminated, truncated, info = self._native.step(actions)
        self._new_life = info["lives"] < self.lives
        life_lost = self._new_life & self._cut_at_lost_lives
        self.lives, self.frames = info["lives"], info["episode_frame_number"]
        self._new_games = {which: steps + 1 for which, steps in self._new_games.items() if steps + 2 < stacks.shape[1]}
        for which in self._new_games:
            self._pad(stacks, which)
        return stacks, rewards, terminated, truncated, life_lost

    def _pad(self, stacks: np.ndarray, which: int) -> np.ndarray:
        """A new game's stack is filled with its first frame, where the native one has black."""
        stack, first = stacks[which], -1 - self._new_games[which]
        stack[:first] = stack[first]
        return stack


class Game(gym.Env):
    """One game as a Gymnasium environment. `info["life_lost"]` tells learners where to cut their returns."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}
    gives_frame_stacks = True

    def __init__(self, spec: EnvSpec, settings: EnvSettings, render_mode: str | None = None) -> None:
        self._emulator = Emulators(spec, settings, 1)
        # The native environment shows only what it has preprocessed, so a twin plays along in full colour.
        in_colour = dataclasses.replace(settings, frame_stack=1, grayscale=False)
        self._twin = Emulators(spec, in_colour, 1, shape=(210, 160)) if render_mode else None
        self.render_mode = "rgb_array" if render_mode else None
        self.observation_space = frames.stack_space(settings, bool(settings.grayscale))
        self.action_space = self._emulator.action_space
        self._max_episode_steps = -(-settings.max_episode_frames // settings.frame_skip)
        self._seeded = False
        self._screen: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: results.Info | None = None) -> tuple[np.ndarray, results.Info]:
        super().reset(seed=seed)
        if seed is None and not self._seeded:  # The twin must start alike.
            seed = int(self.np_random.integers(2**30))
        self._seeded = True
        if self._twin:
            self._screen = self._twin.reset(0, seed)[0]
        return self._emulator.reset(0, seed), self._info()

    def step(self, action: int) -> results.StepResult:
        actions = np.array([action], np.int64)
        if self._twin:
            self._screen = self._twin.step(actions)[0][0, 0]
        stack, reward, terminated, truncated, life_lost = (rows[0] for rows in self._emulator.step(actions))
        return stack, float(reward), bool(terminated), bool(truncated), {**self._info(), "life_lost": bool(life_lost)}

    def render(self) -> np.ndarray | None:
        return self._screen

    def _info(self) -> results.Info:
        return {"lives": int(self._emulator.lives[0]), "frame": int(self._emulator.frames[0])}
