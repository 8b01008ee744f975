"""Preprocessing for environments, other than Atari, whose observation is a picture."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from tf_a3c.config.settings import EnvSettings

_SMALLEST_SIDE = 32  # Smaller grids of bytes are read as plain vectors.


def is_image(space: Any) -> bool:
    """A Box of bytes shaped [H, W], [H, W, 1 or 3] or [1 or 3, H, W]."""
    if not isinstance(space, gym.spaces.Box) or space.dtype != np.uint8:
        return False
    sides = [side for side in space.shape if side >= _SMALLEST_SIDE]
    return len(sides) == 2 and (
        len(space.shape) == 2 or (len(space.shape) == 3 and bool({space.shape[0], space.shape[2]} & {1, 3}))
    )


def stack_space(settings: EnvSettings) -> gym.spaces.Box:
    """[stack, size, size], oldest frame first, with a last axis of 3 for colour."""
    shape = (settings.frame_stack, settings.frame_size, settings.frame_size)
    return gym.spaces.Box(0, 255, shape if settings.grayscale else (*shape, 3), np.uint8)


class FrameStacks(gym.Wrapper):
    """Turns each picture grey, resizes it and stacks it. A reset fills the stack with its first frame."""

    def __init__(self, env: gym.Env, settings: EnvSettings) -> None:
        super().__init__(env)
        self.observation_space = stack_space(settings)
        self._settings = settings
        self._frames: deque[np.ndarray] = deque(maxlen=settings.frame_stack)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        picture, info = self.env.reset(seed=seed, options=options)
        self._frames.extend([self._shrink(picture)] * self._settings.frame_stack)
        return np.stack(self._frames), info

    def step(self, action: Any) -> Any:
        picture, *rest = self.env.step(action)
        self._frames.append(self._shrink(picture))
        return np.stack(self._frames), *rest

    def _shrink(self, picture: np.ndarray) -> np.ndarray:
        if picture.ndim == 3 and picture.shape[0] in (1, 3):
            picture = np.moveaxis(picture, 0, -1)
        image = Image.fromarray(np.squeeze(picture)).convert("L" if self._settings.grayscale else "RGB")
        return np.asarray(image.resize((self._settings.frame_size,) * 2, Image.Resampling.BOX))


def shows_images(env: gym.Env) -> bool:
    """Whether `env`, as EnvMaker built it, gives frame stacks."""
    space: Any = env.observation_space
    preprocessed = isinstance(env, FrameStacks) or getattr(env.unwrapped, "gives_frame_stacks", False)
    return bool(preprocessed) and len(space.shape or ()) >= 3
