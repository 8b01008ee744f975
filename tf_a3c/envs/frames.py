"""Preprocessing for environments, other than Atari, whose observation is an image."""

import math
from collections import deque

import gymnasium as gym
import numpy as np
from PIL import Image

from tf_a3c.config.settings import EnvSettings
from tf_a3c.envs import observations, results, spaces

_SMALLEST_SIDE = 32  # Smaller grids are read as plain vectors.
_WATCHED_FRAMES = 64


def stacker_for(space: gym.Space, settings: EnvSettings, is_stacked: bool) -> "Stacker | None":
    """None unless it holds images. `is_stacked`: by FrameStackObservation, whose three frames are not colours."""
    if not isinstance(space, gym.spaces.Box) or len(sides := _sides(space)) != 2:
        return None
    shape, is_bytes = space.shape, space.dtype == np.uint8
    like_a_photograph = is_bytes and (len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3})))
    if settings.preprocessing == 1:
        return Photographs(space, settings) if like_a_photograph else None
    if like_a_photograph and not is_stacked and (space.low == 0).all() and (space.high == 255).all():
        return Photographs(space, settings)
    # A window of rows by features is a table: resizing would blend its columns.
    table = len(shape) == 2 and shape[0] != shape[1] and not _bounded(space)
    return None if table or sides[1] != sides[0] + 1 or len(shape) > 4 else Planes(space, settings, is_stacked)


def stack_space(settings: EnvSettings, grey: bool) -> gym.spaces.Box:
    """[stack, size, size], oldest frame first, with a last axis of 3 for colour."""
    shape = (settings.frame_stack, settings.frame_size, settings.frame_size)
    return gym.spaces.Box(0, 255, shape if grey else (*shape, 3), np.uint8)


class Stacker:
    """Turns each image into a frame, and stacks those. An episode's first frame fills the stack."""

    greys = False  # Whether it turns colours grey.

    def __init__(self, images: gym.spaces.Box, stacks: gym.spaces.Box) -> None:
        self.space, self._images, self._size = stacks, images, (stacks.shape[1], stacks.shape[2])
        self._depth = stacks.shape[0]
        self._frames: dict[int, deque[np.ndarray]] = {}  # By a group's row.
        self.erases = False  # Whether, among its first images, two that differ gave the same frame.
        self._watched = 0
        self._sources: dict[int, int] = {}  # By hashes, each frame's image.

    def add(self, image: object, starts: bool, terminated: bool = False, row: int = 0) -> object:
        """The stack that ends with this image."""
        try:
            frame = self._frame(image)
        except results.BadResult:
            if terminated:  # A terminal observation is not ours to refuse.
                return image
            raise
        if starts:
            self._frames[row] = deque([frame] * self._depth, self._depth)
        else:
            self._frames[row].append(frame)
        return np.stack(self._frames[row])

    def _frame(self, observation: object) -> np.ndarray:
        is_bytes = isinstance(observation, np.ndarray) and observation.dtype == np.uint8
        image = observations.as_array(observation, self._images, np.uint8 if is_bytes else np.float32)
        observations.require_finite(image)
        frame = self._shrink(image)
        if self._watched < _WATCHED_FRAMES:
            self._watched += 1
            source = hash(image.astype(np.float32).tobytes())
            self.erases |= self._sources.setdefault(hash(frame.tobytes()), source) != source
        return frame

    def _shrink(self, image: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class Photographs(Stacker):
    """Bytes of grey, or of red, green and blue."""

    def __init__(self, images: gym.spaces.Box, settings: EnvSettings) -> None:
        coloured, grey = 3 in images.shape, settings.grayscale
        grey = (settings.preprocessing < 3 or not coloured) if grey is None else grey
        super().__init__(images, stack_space(settings, grey))
        self._mode, self.greys = "L" if grey else "RGB", grey and coloured

    def _shrink(self, image: np.ndarray) -> np.ndarray:
        if image.ndim == 3 and image.shape[0] in (1, 3):
            image = np.moveaxis(image, 0, -1)
        converted = Image.fromarray(np.squeeze(_as_bytes(image))).convert(self._mode)
        return np.asarray(converted.resize(self._size, Image.Resampling.BOX))


class Planes(Stacker):
    """Any other image. Every channel is kept, and stretched from its bounds to 0..255."""

    def __init__(self, images: gym.spaces.Box, settings: EnvSettings, is_stacked: bool) -> None:
        self._sides = _sides(images)
        low, high = self._split(images.low).min(axis=(1, 2)), self._split(images.high).max(axis=(1, 2))  # [channels]
        low, high = low.astype(np.float64)[:, None, None], high.astype(np.float64)[:, None, None]
        bounded = (low > -spaces.UNBOUNDED) & (high < spaces.UNBOUNDED) & (high > low)
        low, high = np.where(bounded, low, 0), np.where(bounded, high, 1)
        self._low, self._scale = low.astype(np.float32), (255 / (high - low)).astype(np.float32)
        # Rounding to bytes would erase small differences, unless there were only 256 values to begin with.
        self._fits_bytes = images.dtype.kind != "f" and bool((self._scale >= 1).all()) and _bounded(images)
        # Gymnasium stacks frames along the first axis. Any there count towards --frame_stack.
        own_frames = images.shape[0] if self._sides[0] and (images.shape[0] != 3 or is_stacked) else 1
        channels = [len(low)] if len(low) > 1 else []
        shape = [math.ceil(settings.frame_stack / own_frames), settings.frame_size, settings.frame_size, *channels]
        stacks = gym.spaces.Box(0, 255, shape, np.uint8) if self._fits_bytes else gym.spaces.Box(-np.inf, np.inf, shape)
        super().__init__(images, stacks)

    def _split(self, image: np.ndarray) -> np.ndarray:
        """[channels, height, width]."""
        image = np.moveaxis(image, self._sides, (-2, -1))
        return image.reshape(-1, *image.shape[-2:])

    def _shrink(self, image: np.ndarray) -> np.ndarray:
        planes = list((self._split(image) - self._low) * self._scale)
        if planes[0].shape != self._size:
            planes = [np.asarray(Image.fromarray(plane).resize(self._size, Image.Resampling.BOX)) for plane in planes]
        frame = np.stack(planes, axis=-1) if planes[1:] else planes[0]
        return _as_bytes(np.rint(frame)) if self._fits_bytes else frame


def shows_images(env: gym.Env) -> bool:
    """Whether `env`, as EnvMaker built it, gives frame stacks."""
    preprocessed = _stacker_of(env) or getattr(env.unwrapped, "gives_frame_stacks", False)
    return bool(preprocessed) and len(env.observation_space.shape or ()) >= 3


def erasure(env: gym.Env) -> str | None:
    """A warning, if preprocessing has been seen to lose the difference between two of `env`'s images."""
    if not ((stacker := _stacker_of(env)) and stacker.erases):
        return None
    mend = "Raise --frame_size, or mend the observation space's bounds and type"
    remedy = "Use --nograyscale" if stacker.greys else mend
    return f"two different images were the same after preprocessing. {remedy}."


def for_showing(frame: np.ndarray) -> Image.Image:
    """One frame of a stack, for a person to see. Channels that cannot be colours show as their maximum."""
    return Image.fromarray(_as_bytes(frame.max(axis=2) if frame.shape[2:] not in ((), (3,)) else frame))


def _sides(space: gym.spaces.Box) -> list[int]:
    """The axes that are long enough to be a height or a width."""
    return [axis for axis, length in enumerate(space.shape) if length >= _SMALLEST_SIDE]


def _stacker_of(env: gym.Env) -> Stacker | None:
    """That of a lone environment, or of a group."""
    return found if isinstance(found := vars(env).get("stacker"), Stacker) else None


def _bounded(space: gym.spaces.Box) -> bool:
    return space.is_bounded() and max(-float(space.low.min()), float(space.high.max())) < spaces.UNBOUNDED


def _as_bytes(image: np.ndarray) -> np.ndarray:
    return image if image.dtype == np.uint8 else image.clip(0, 255).astype(np.uint8)
