"""How an environment's observation becomes the one array that the networks read."""

from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces

from tf_a3c.envs import spaces
from tf_a3c.errors import UsageError

MAX_FEATURES = 1_000_000


class ObservationLayout:
    """Frame stacks stay as they are. Anything else is a float32 vector, with categories one-hot."""

    def __init__(self, space: Any, images: bool = False) -> None:
        self.space, self.images = space, images
        self._leaves = spaces.leaves(space)
        self._categories = [spaces.categories(leaf) if is_categorical(leaf) else None for _, leaf in self._leaves]
        sizes = [
            int(np.prod(leaf.shape)) if found is None else int(found[0].sum())
            for (_, leaf), found in zip(self._leaves, self._categories)
        ]
        if not 0 < sum(sizes) <= MAX_FEATURES:
            raise UsageError(f"observations have {sum(sizes):,} features; use 1 to {MAX_FEATURES:,}.")
        self.shape: tuple[int, ...] = space.shape if images else (sum(sizes),)
        self.dtype: Any = np.uint8 if images else np.float32
        # Which features are standardised: a rare category would become huge.
        self.measured = np.repeat([isinstance(leaf, gym_spaces.Box) for _, leaf in self._leaves], sizes)
        self._as_is = isinstance(space, gym_spaces.Box) and space.shape == self.shape

    def encode(self, observation: Any) -> np.ndarray:
        """A new array of `self.shape`, so the environment is free to reuse its own."""
        if self._as_is:
            encoded = np.array(observation, self.dtype)
        else:
            parts = (
                _encode_leaf(spaces.pick(observation, path), found)
                for (path, _), found in zip(self._leaves, self._categories)
            )
            encoded = np.concatenate(list(parts))
        if encoded.shape != self.shape:
            raise ValueError(f"an observation has shape {encoded.shape}, which does not fit {self.space}")
        return encoded


def is_categorical(leaf: Any) -> bool:
    return isinstance(leaf, gym_spaces.Discrete | gym_spaces.MultiDiscrete)


def _encode_leaf(value: Any, categories: tuple[np.ndarray, np.ndarray] | None) -> np.ndarray:
    if categories is None:
        return np.asarray(value, np.float32).ravel()
    counts, starts = categories
    one_hot, offset = np.zeros(counts.sum(), np.float32), 0
    for item, count, start in zip(np.ravel(value).tolist(), counts.tolist(), starts.tolist(), strict=True):
        if not start <= item < start + count:
            raise ValueError(f"the observation {item} is outside its space, {start} to {start + count - 1}")
        one_hot[offset + int(item) - start] = 1
        offset += count
    return one_hot
