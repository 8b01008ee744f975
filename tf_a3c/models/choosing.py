"""From the actor's outputs to actions, in NumPy. distributions.py is the same policy under the tape.

Outputs are [N, logits + 2·continuous dims]: the logits, then each Gaussian's mean, then its spread.
"""

import numpy as np

from tf_a3c.envs.actions import ActionLayout
from tf_a3c.experience.moments import Statistic

SMALLEST_STD = 0.01
_ZERO, _SMALLEST_STD = np.zeros((), np.float32), np.array(SMALLEST_STD, np.float32)  # Converted once, not at each step.


def greedy(layout: ActionLayout, outputs: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """[N, width]: the best allowed action in each discrete dimension, and the mean in each continuous one."""
    actions = np.empty((len(outputs), layout.width), np.float32)
    if layout.num_logits:
        _pick(layout, outputs[:, : layout.num_logits], masks, actions)
    if layout.continuous_dims:
        actions[:, len(layout.discrete_dims) :] = _means(layout, outputs)
    return actions


def sample(layout: ActionLayout, rng: np.random.Generator, outputs: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """[N, width]: a draw from the softmax in each discrete dimension, and the Gaussian in each continuous one."""
    actions = np.empty((len(outputs), layout.width), np.float32)
    if layout.num_logits:
        # The arg-max of scores plus Gumbel noise is an exact draw; no sum has to reach 1.
        _pick(
            layout,
            outputs[:, : layout.num_logits] + rng.gumbel(size=(len(outputs), layout.num_logits)),
            masks,
            actions,
        )
    if layout.continuous_dims:
        stds = _stds(layout, outputs)
        actions[:, len(layout.discrete_dims) :] = _means(layout, outputs) + stds * rng.standard_normal(stds.shape)
    return actions


def sample_squashed(
    layout: ActionLayout, rng: np.random.Generator, outputs: np.ndarray, masks: np.ndarray | None
) -> np.ndarray:
    """[N, width]: a Gaussian draw, and only then tanh."""
    means, stds = outputs[:, : layout.continuous_dims], _stds(layout, outputs)
    return _means(layout, means + stds * rng.standard_normal(stds.shape, np.float32))


SAMPLERS = {"softmax_gaussian": sample, "squashed_gaussian": sample_squashed}  # Other distributions act greedily.


def divergence(layout: ActionLayout, old: np.ndarray, new: np.ndarray, masks: np.ndarray) -> float:
    """The mean KL(old ‖ new) of two batches of outputs, leaving out any change of σ."""
    total = 0.0
    for logits in layout.logit_slices:
        log_p, log_q = (_log_softmax(np.where(masks[:, logits], x[:, logits], -1e30)) for x in (old, new))
        total += (np.exp(log_p) * (log_p - log_q)).sum()
    if layout.continuous_dims:
        total += 0.5 * np.square((_means(layout, old) - _means(layout, new)) / _stds(layout, old)).sum()
    return max(0.0, float(total)) / len(old)  # Rounding can leave it just below 0.


def probabilities(layout: ActionLayout, outputs: np.ndarray, masks: np.ndarray | None) -> list[np.ndarray]:
    """[N, options] for each discrete dimension."""
    scores = outputs[:, : layout.num_logits].astype(np.float64)
    scores = scores if masks is None else np.where(masks, scores, -np.inf)
    return [np.exp(_log_softmax(scores[:, options])) for options in layout.logit_slices]


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def _stds(layout: ActionLayout, outputs: np.ndarray) -> np.ndarray:
    return np.logaddexp(outputs[:, -layout.continuous_dims :], _ZERO) + _SMALLEST_STD


def _pick(layout: ActionLayout, scores: np.ndarray, masks: np.ndarray | None, actions: np.ndarray) -> None:
    if masks is not None:
        scores = np.where(masks, scores, -np.inf)
    for column, options in enumerate(layout.logit_slices):
        actions[:, column] = scores[:, options].argmax(axis=1)


def _means(layout: ActionLayout, outputs: np.ndarray) -> np.ndarray:
    raw = outputs[:, layout.num_logits : layout.num_logits + layout.continuous_dims]
    return np.tanh(raw) if layout.all_bounded else np.where(layout.bounded, np.tanh(raw), raw)


def spread_for(std: Statistic) -> Statistic:
    """Softplus, inverted."""
    return std + np.log(-np.expm1(-std))
