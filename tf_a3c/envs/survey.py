"""For --algo=auto: what a few thousand random steps show of a task's rewards, and of its need for memory."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tf_a3c.envs.task import Task
from tf_a3c.envs.walks import Seen

FEWEST_STEPS, MOST_STEPS = 500, 4000
_MEMORY_GAIN = 0.04  # The share of an outcome's variance that only the past explains.
_LEVELS = 8  # Rewards with more values than this grade the steps.
_ALIKE = 0.75  # Sparse rewards are the same in at least this share of the steps.
_WIDEST, _HIDDEN, _LAGS = 24, 200, range(1, 17)
_FEWEST_EPISODES = 60
_BRIEF = 20  # Steps of an episode.


class Walk(NamedTuple):
    """N random steps, in order."""

    observations: np.ndarray  # [N, F]
    actions: np.ndarray  # [N, logits + continuous dims], with choices one-hot
    rewards: np.ndarray  # [N]
    next_observations: np.ndarray  # [N, F]
    ages: np.ndarray  # [N], the steps before this one in its episode
    ended: np.ndarray  # [N]
    terminated: np.ndarray  # [N]

    @classmethod
    def of(cls, seen: Iterable[Seen], task: Task) -> "Walk":
        """Observations are kept whole, or if they are large as random mixtures of their features."""
        rows, size = [], int(np.prod(task.observations.shape))
        mixing = np.random.default_rng(0).standard_normal((size, _WIDEST)) if size > 4 * _WIDEST else np.eye(size)
        before, age = np.zeros(0), 0
        for it in seen:
            after = it.encoded.ravel() @ mixing
            if it.action is not None:
                rows.append((before, it.action, it.reward, after, age, it.ended, it.terminated))
            before, age = after, 0 if it.action is None else age + 1
        return cls(*map(np.array, zip(*rows)))


def traits(walk: Walk) -> dict[str, bool]:
    """As fields of TaskTraits."""
    usual = _usual(walk.rewards)
    rewards, last = walk.rewards[usual], walk.rewards[walk.ended]
    counts = np.unique(rewards, return_counts=True)[1]
    ungraded = len(counts) <= _LEVELS or _follow_from_effort(rewards, walk.actions[usual])
    idling_pays = ungraded and bool(0.05 * rewards.mean() < rewards.max() <= 0)
    frequent = 1 < len(counts) <= _LEVELS and counts.max() < _ALIKE * len(rewards)
    survival = rewards.min() == rewards.max() > 0  # The episodes' lengths then grade the actions.
    brief = len(last) * _BRIEF > len(walk.rewards) > len(last)
    return {
        "sparse": ungraded and not (frequent or survival),
        "idling_pays": idling_pays,
        "fails_fast": brief and bool(np.median(last) < 2 * (cost := walk.rewards[~walk.ended].mean()) and cost < 0),
        "endless": not walk.terminated.any(),
        "needs_memory": memory_gain(walk) > _MEMORY_GAIN,
    }


def _follow_from_effort(rewards: np.ndarray, actions: np.ndarray) -> bool:
    """Whether the action's size alone explains the rewards."""
    errors = _errors(np.hstack([actions**2, np.abs(actions)]), _standardised(rewards[:, None]))
    return bool(np.square(errors).sum() < 1e-3 * len(errors))


def memory_gain(walk: Walk) -> float:
    """How much better an episode's past predicts what a step brings than its observation and action do.

    In a Markov task it is 0. What a step brings is the observation's change, its reward, or an episode's last reward.
    """
    rng = np.random.default_rng(0)
    seen, change = (_standardised(it) for it in (walk.observations, walk.next_observations - walk.observations))
    rewards = np.clip(walk.rewards, *np.quantile(walk.rewards, [0.005, 0.995]))[:, None]
    present = np.hstack([seen, _standardised(walk.actions)])
    hidden = present @ rng.standard_normal((present.shape[1], _HIDDEN)) / present.shape[1] ** 0.5
    present = np.hstack([_by_action(seen, walk), np.maximum(hidden + rng.standard_normal(_HIDDEN), 0)])
    outcomes = [(~walk.ended, change), (np.ones_like(walk.ended), rewards), (walk.ended, walk.rewards[:, None])]
    gain = 0.0
    for rows, outcome in outcomes:
        if rows.sum() >= _FEWEST_EPISODES and (outcome := _standardised(outcome[rows])).size:
            errors = _errors(present[rows], outcome)
            # What more of the present explains is no gain of the past.
            left = min(np.square(it).mean() for it in (outcome, errors))
            for past in _pasts(seen, walk):
                found = _errors(_by_action(np.hstack([seen, past]), walk)[rows], errors)
                gain = max(gain, left - np.square(found).mean())
    return float(gain)


def _pasts(seen: np.ndarray, walk: Walk) -> Iterator[np.ndarray]:
    """Each [N, F]: an earlier step of the episode, its first, and the sum of all so far."""
    now, steps = np.arange(len(seen)), np.hstack([seen, _standardised(walk.actions)])
    first, totals = now - walk.ages, steps.cumsum(axis=0) - steps
    yield from (steps[now - lag] * (walk.ages >= lag)[:, None] for lag in _LAGS)
    yield seen[first]
    yield _standardised(totals - totals[first])


def _by_action(features: np.ndarray, walk: Walk) -> np.ndarray:
    """Also their products with the action, if that leaves enough steps for each: the past may tell which is right."""
    if features.shape[1] * walk.actions.shape[1] > _HIDDEN:
        return np.hstack([features, walk.actions])
    products = (features[:, :, None] * walk.actions[:, None]).reshape(len(features), -1)
    return np.hstack([features, walk.actions, products])


def _errors(features: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Of ridge regression, on each half of the walk when fitted to the other: [N, F] and [N, K] -> [N, K]."""
    features, half = np.hstack([features, np.ones((len(features), 1))]), len(features) // 2
    errors = outcomes.copy()
    for fitted, tried in ((slice(half), slice(half, None)), (slice(half, None), slice(half))):
        x = features[fitted]
        errors[tried] -= features[tried] @ np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ outcomes[fitted])
    return errors


def _standardised(columns: np.ndarray) -> np.ndarray:
    """Without those that are constant."""
    columns = columns[:, np.ptp(columns, axis=0) > 1e-6 * np.abs(columns).max(axis=0)].astype(np.float64)
    return np.clip((columns - columns.mean(axis=0)) / columns.std(axis=0), -10, 10)


def _usual(rewards: np.ndarray) -> np.ndarray:
    """Not the one step in a hundred that chanced on a goal or a trap."""
    low, high = np.quantile(rewards, [0.01, 0.99], method="nearest")
    return (low <= rewards) & (rewards <= high)
