"""Does a model in another format act as the trainer's policy does?"""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from tf_a3c.envs import spaces
from tf_a3c.envs.actions import BoxActions, DiscreteActions, MaskError, can_free_bits
from tf_a3c.envs.observations import is_categorical
from tf_a3c.models import action_layers, standalone
from tf_a3c.saving.saved_policy import SavedPolicy
from tf_a3c.saving.trained_policy import Policy

# Takes and gives flat lists of arrays: the observation's parts or the action's, then any h and c, then any noise.
Runner = Callable[[list[np.ndarray]], list[np.ndarray]]
STEPS = 32
TOLERANCE = 1e-3  # In half-ranges of an action, or as a share of the largest score.


@dataclasses.dataclass
class _GivenNoise:
    """Takes a Generator's place, so that the policy draws as the model does: Boxes by this noise, choices greedily."""

    noise: np.ndarray

    def standard_normal(self, *_: object) -> np.ndarray:
        return self.noise

    def gumbel(self, size: tuple[int, ...]) -> np.ndarray:
        return np.zeros(size)


def largest_gap(saved: SavedPolicy, run: Runner, sample: bool = False) -> float:
    """Over one made-up episode, with a recurrent model's state carried along. NaN counts as infinite."""
    policy, rng, layout = Policy(saved, {}), np.random.default_rng(0), saved.task.actions
    state = [np.zeros((1, saved.description["state_size"]), np.float32)] * (2 * saved.description["recurrent"])
    gaps, noise = [], []
    for _ in range(STEPS):
        leaves = _likely_observation(saved, rng)
        mask = _make_mask_legal(saved, leaves, rng)
        if sample:
            noise = [rng.standard_normal((1, layout.continuous_dims), np.float32)]
            policy._rng = cast(np.random.Generator, _GivenNoise(noise[0]))
        action = policy.act(spaces.nest(saved.task.observations.space, iter(leaves)), mask, sample)
        results = run([*(leaf[None] for leaf in leaves), *state, *noise])
        state = results[len(layout.parts) :]
        gaps += [
            _gap(part, np.asarray(spaces.pick(action, path)), result[0])
            for (path, _), part, result in zip(layout.leaves, layout.parts, results)
        ]
    return float(np.nan_to_num(np.max(gaps), nan=np.inf))


def _likely_observation(saved: SavedPolicy, rng: np.random.Generator) -> list[np.ndarray]:
    """Each part of it, spread as training's were. No simulator is needed."""
    layout, (shift, scale) = saved.task.observations, saved.observation_scaling
    # A feature whose scale is 0 moves too, since that must change nothing.
    drawn = shift + rng.standard_normal(layout.shape) / np.where(scale, scale, 1) * (saved.varied | (scale == 0))
    if layout.images:
        return [(np.clip(drawn, 0, 255).round() if layout.dtype is np.uint8 else drawn).astype(np.float32)]
    leaves = []
    for (path, leaf), dtype in zip(
        spaces.leaves(layout.space), standalone.input_dtypes(layout, saved.observation_scaling)
    ):
        if is_categorical(leaf):
            counts, starts = spaces.categories(leaf)
            values = starts + rng.integers(counts)
        else:
            values = drawn[layout.spans[path]]
        leaves.append(values.astype(dtype).reshape(leaf.shape))
    return leaves


def _make_mask_legal(saved: SavedPolicy, leaves: list[np.ndarray], rng: np.random.Generator) -> object:
    """Writes a random mask that leaves each choice an option over the one in `leaves`, and returns it for `act`."""
    layout, space = saved.task.actions, action_layers.mask_space(saved.task)
    if space is None or saved.description["format_version"] < 3:  # Those models do not read it.
        return None
    parts = [
        (values, can_free_bits(leaf))
        for values, (path, leaf) in zip(leaves, spaces.leaves(saved.task.observations.space))
        if path[0] == action_layers.MASK
    ]
    for values, frees in parts:
        values[...] = rng.integers(2 + frees, size=values.shape)
    while True:
        mask = spaces.nest(space, (values if frees else values.astype(bool) for values, frees in parts))
        with contextlib.suppress(MaskError):
            layout.encode_mask(mask)
            return mask
        for values, _ in parts:  # Half of what is forbidden is allowed after all.
            values[(values == 0) & (rng.random(values.shape) < 0.5)] = 1


def _gap(part: BoxActions | DiscreteActions, action: ArrayLike, result: np.ndarray) -> float:
    if isinstance(part, BoxActions):
        rounding = 0.5 * (part.space.dtype.kind != "f")  # Formats 1 and 2 leave whole numbers to the caller.
        errors = np.abs(np.ravel(action) - result.ravel()) - rounding
        return np.max(errors / np.where(part.bounded, np.maximum(part.half_range, 1e-12), 1 + np.abs(result.ravel())))
    # Two scores may all but tie, so what counts is how far the trainer's choice is from the best.
    counts, starts = spaces.categories(part.space)
    choices = zip(np.split(result.astype(np.float64), np.cumsum(counts)[:-1]), np.ravel(action) - starts)
    return np.max(
        [
            (scores.max() - scores[pick])
            / (np.abs(scores).max(where=scores > action_layers.FORBIDDEN / 2, initial=0) + 1e-12)
            for scores, pick in choices
        ]
    )
