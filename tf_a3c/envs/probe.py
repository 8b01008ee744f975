"""A first look at an environment: refuse what cannot work, and learn what kind of task it is."""

import dataclasses
import statistics
import time
from typing import Any

import gymnasium as gym
import numpy as np

from tf_a3c.config.defaults import Kind
from tf_a3c.config.values import as_text
from tf_a3c.envs import frames
from tf_a3c.envs.actions import ActionLayout, MaskError
from tf_a3c.envs.making import EnvMaker, time_limit
from tf_a3c.envs.observations import ObservationLayout
from tf_a3c.envs.task import Task
from tf_a3c.errors import UsageError, one_line

SLOW_STEP_SECONDS = 0.0005
_ENOUGH_SECONDS = 0.2
_NEW_API = (
    "as in old Gym. Gymnasium wants reset(*, seed=None, options=None) to return (observation, info), and "
    "step(action) to return (observation, reward, terminated, truncated, info)."
)


@dataclasses.dataclass(frozen=True)
class Probe:
    task: Task
    kind: Kind
    steps: int  # They were real steps, so the run counts them.


def probe(make_env: EnvMaker, steps: int) -> Probe:
    """Builds one instance, takes up to `steps` random steps in it, and closes it."""
    env = open_env(make_env)
    try:
        task = task_of(env)
        seconds = _time_steps(env, task, steps)
        slow = bool(seconds) and statistics.mean(sorted(seconds)[:-1] or seconds) > SLOW_STEP_SECONDS
        actions, images = task.actions, task.observations.images
        kind = Kind(
            actions.amounts, len(actions.choices), images, make_env.atari, slow, time_limit(env),
            wants_processes=env.metadata.get("runtime") == "processes",
        )  # fmt: skip
        return Probe(task, kind, len(seconds))
    except UsageError:
        raise
    except MaskError as error:
        raise UsageError(f"the environment returned {error}.") from error
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"the environment failed on its first steps: {one_line(error)}. "
            "`python -m tf_a3c.check` with the same --env shows where."
        ) from error
    finally:
        env.close()


def open_env(make_env: EnvMaker, render_mode: str | None = None) -> gym.Env:
    try:
        return make_env(0, render_mode)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        missing = isinstance(error, ImportError | gym.error.DependencyNotInstalled)
        remedy = "Install what it needs." if missing else "Check it, and any --env_kwargs and --wrappers."
        name = as_text(make_env.settings.env)
        raise UsageError(f"--env={name} cannot be built: {one_line(error)}. {remedy}") from error


def task_of(env: gym.Env) -> Task:
    return Task(ObservationLayout(env.observation_space, frames.shows_images(env)), ActionLayout(env.action_space))


def checked_reset(env: gym.Env, seed: int | None) -> tuple[Any, dict[str, Any]]:
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if "'seed'" in str(error) or "'options'" in str(error):
            raise UsageError(f"the environment's reset takes no seed or options, {_NEW_API}") from error
        raise
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise UsageError(f"the environment's reset returns no info, {_NEW_API}")
    return result


def checked_step(env: gym.Env, action: Any) -> tuple[Any, ...]:
    try:
        result = env.step(action)
    except ValueError as error:
        if "expected 5, got 4" not in str(error):  # From inside a wrapper.
            raise
        result = (None,) * 4  # type: ignore[assignment]
    if len(result) != 5:
        raise UsageError(f"the environment's step returns {len(result)} results, {_NEW_API}")
    return result


def _time_steps(env: gym.Env, task: Task, steps: int) -> list[float]:
    observation, info = checked_reset(env, 0)
    task.observations.encode(observation)
    actions = RandomActions(task.actions)
    seconds: list[float] = []
    while len(seconds) < steps and sum(seconds) < _ENOUGH_SECONDS:
        action = actions.draw(info)
        started = time.perf_counter()
        observation, _, terminated, truncated, info = checked_step(env, action)
        seconds.append(time.perf_counter() - started)
        task.observations.encode(observation)
        if terminated or truncated:
            observation, info = checked_reset(env, len(seconds))
    return seconds


class RandomActions:
    """Seeded, legal actions that obey `info["action_mask"]`."""

    def __init__(self, layout: ActionLayout) -> None:
        self._layout, self._rng = layout, np.random.default_rng(0)

    def draw(self, info: dict[str, Any]) -> Any:
        layout, mask = self._layout, info.get("action_mask")
        scores = self._rng.random(layout.options) + (0 if mask is None else layout.encode_mask(mask))
        picks = [scores[options].argmax() for options in layout.option_slices]
        return layout.decode(np.array([[*picks, *self._rng.uniform(-1, 1, layout.amounts)]], np.float32))[0]
