"""Goal environments, as Gymnasium-Robotics defines them: two goals in the observation, and `compute_reward`."""

import collections
import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tf_a3c.envs import infos, results, spaces
from tf_a3c.envs.observations import ObservationLayout

_MOST_EPISODES = 10_000  # No rollout has more steps.


class Goals(NamedTuple):
    """Where they lie in an encoded observation."""

    achieved: np.ndarray  # The columns that stand in for the desired goal's, whose parts may be in another order.
    desired: slice


class Relabelled(NamedTuple):
    """N steps of an episode, with K other goals for each."""

    rewards: np.ndarray  # [N, K]
    terminated: np.ndarray  # [N, K]
    differs: bool  # Some step's own reward was not that of `compute_reward`.


def find(layout: ObservationLayout) -> Goals | None:
    """None unless an achieved goal can stand in for a desired one."""
    achieved, desired = (
        {path[1:]: span for path, span in layout.spans.items() if path[:1] == (name,)}
        for name in ("achieved_goal", "desired_goal")
    )
    sizes = [{path: span.stop - span.start for path, span in parts.items()} for parts in (achieved, desired)]
    if not achieved or sizes[0] != sizes[1]:
        return None
    spans = [*desired.values()]
    return Goals(np.r_[tuple(achieved[path] for path in desired)], slice(spans[0].start, spans[-1].stop))


class _GoalStep(NamedTuple):
    achieved: object  # None after a bad last observation, which replay holds as zeros.
    desired: object
    info: results.Info
    reward: float
    terminated: bool


class GoalLog(gym.Wrapper):
    """Keeps each episode's goals and infos beside the environment, until hindsight asks what other goals would pay."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.episodes: collections.deque[list[_GoalStep]] = collections.deque(maxlen=_MOST_EPISODES)
        self._layout = ObservationLayout(env.observation_space)

    def reset(self, *, seed: int | None = None, options: results.Info | None = None) -> tuple[object, results.Info]:
        observation, info = results.reset(self.env, seed, options)
        self.episodes.append([])
        self._desired = copy.deepcopy(spaces.pick(observation, ("desired_goal",)))
        return observation, info

    def step(self, action: object) -> results.StepResult:
        observation, reward, terminated, _, info = result = results.step(self.env, action)
        if terminated and self._layout.last(observation)[1]:
            self.episodes[-1].append(_GoalStep(None, self._desired, {}, reward, terminated))
            return result
        with contextlib.suppress(LookupError, TypeError):  # A bad observation is named where it is encoded.
            achieved, desired = copy.deepcopy(
                [spaces.pick(observation, (f"{it}_goal",)) for it in ("achieved", "desired")]
            )
            # The step was judged by the goal that it aimed at, which the environment may since have moved.
            self.episodes[-1].append(_GoalStep(achieved, self._desired, infos.keep(info), reward, terminated))
            self._desired = desired
        return result

    def relabel(self, steps: Sequence[_GoalStep], later: np.ndarray) -> Relabelled | None:
        """`later` [N, K] are the steps whose achieved goals become each step's desired ones."""
        if steps[-1].achieved is None:
            return None
        goals = [[step.desired, *(steps[index].achieved for index in row)] for step, row in zip(steps, later)]
        paid = self._for_each(self.get_wrapper_attr("compute_reward"), steps, goals)  # [N, 1 + K]
        terminated = np.array([[step.terminated] for step in steps])
        ends = None
        if self.has_wrapper_attr("compute_terminated"):
            with contextlib.suppress(NotImplementedError):
                ends = self._for_each(self.get_wrapper_attr("compute_terminated"), steps, goals) != 0
        if ends is None:  # An episode that ends with its goal met has ended for that.
            met = self._for_each(self.get_wrapper_attr("compute_reward"), steps, [[step.achieved] for step in steps])
            ends = terminated & (paid >= met)
        paid = self._through_wrappers(self.env, paid)
        extra = np.array([[step.reward] for step in steps]) - paid[:, :1]  # Such as a cost of effort.
        differs = not np.allclose(extra, 0, atol=1e-4 * np.abs(paid).max())
        return Relabelled(paid[:, 1:] + extra, ends[:, 1:] | (terminated & ~ends[:, :1]), differs)

    def pays_otherwise(self) -> bool:
        """Whether any step so far has had another reward than `compute_reward` gives."""
        try:
            found = [self.relabel(it, np.zeros((len(it), 0), int)) for it in self.episodes if it]
            return any(it.differs for it in found if it)
        except Exception:
            return True

    def _for_each(
        self, compute: Callable[..., Any], steps: Sequence[_GoalStep], goals: list[list[object]]
    ) -> np.ndarray:
        """[N, K]. One pair a call comes first, because a function for pairs can misread a batch without an error."""
        calls = [(step.achieved, goal, step.info) for step, row in zip(steps, goals) for goal in row]
        try:
            found = [np.asarray(compute(*call)).item() for call in calls]
        except Exception:  # A function for batches can fail on a pair in any way.
            achieved, desired, step_infos = zip(*calls)
            found = compute(self._batch(achieved), self._batch(desired), np.array(step_infos))
        return np.reshape(np.asarray(found, np.float64), (len(steps), -1))

    def _batch(self, goals: Sequence[object]) -> object:
        space = self.observation_space["desired_goal"]  # type: ignore[index]
        return spaces.nest(
            space, (np.array([spaces.pick(goal, path) for goal in goals]) for path, _ in spaces.leaves(space))
        )

    def _through_wrappers(self, env: gym.Env, rewards: np.ndarray) -> np.ndarray:
        if not isinstance(env, gym.Wrapper) or hasattr(env, "compute_reward"):
            return rewards
        rewards = self._through_wrappers(env.env, rewards)
        return np.vectorize(env.reward, [float])(rewards) if isinstance(env, gym.RewardWrapper) else rewards


def relabel(envs: Sequence[gym.Env], which: int, length: int, later: np.ndarray) -> Relabelled | None:
    """For `VectorEnv.call`: the last steps of that environment's oldest finished episode, which had `length` in all."""
    log = envs[which]
    assert isinstance(log, GoalLog)
    while len(log.episodes) > 1:
        if len(steps := log.episodes.popleft()) == length:  # Any other was broken off, and never reached the replay.
            return log.relabel(steps[-len(later) :], later)
    return None
