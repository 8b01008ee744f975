"""Reads an exported .h5 by its content, whole or not at all, without TensorFlow and without running code."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypedDict

import gymnasium as gym
import h5py
import numpy as np

from tf_a3c.config.options import option
from tf_a3c.config.values import count, switch, text
from tf_a3c.envs import spaces
from tf_a3c.envs.actions import ActionLayout
from tf_a3c.envs.observations import ObservationLayout
from tf_a3c.envs.task import RewardOffset, Task
from tf_a3c.errors import UsageError, one_line
from tf_a3c.experience.moments import OBSERVATION_CLIP, ever_varied
from tf_a3c.models.heads import ActionDistribution
from tf_a3c.models.layout import STATE, Parts
from tf_a3c.saving import hdf5, model_config

FORMAT_VERSION = 3
GROUP = "tf_a3c"
_BY_ALGORITHM = {"a3c": "softmax_gaussian", "ddpg": "deterministic"}


class Keras2File(UsageError):
    """Weights alone, which mean nothing until an environment is known."""


class KerasFile(UsageError):
    """A model that Keras saved, without our description of it."""


class Description(TypedDict, total=False):
    """What policy.json holds. Older exports and Keras 2 weights lack some of it."""

    format_version: int
    env: str
    env_settings: dict[str, object]
    protocol: dict[str, float]  # Atari's.
    algo: str
    distribution: ActionDistribution
    steps: int
    eval_return: float | None
    eval_max_steps: int
    eval_stuck_steps: int
    eval_epsilon: float  # None but for Q-learners, which alone read it.
    sample: bool  # It acts by drawing unless told otherwise.
    agents: list[str]  # That it was trained for, in a world of them.
    competitive: bool
    action_scale: float | None
    reward_offset: tuple[float, int | None] | None
    true_values: bool  # Its values are of the environment's own rewards, or of those clipped.
    images: bool
    pictures: bool
    observation_clip: float | None
    recurrent: bool
    state_size: int
    observation_space: dict[str, object]
    action_space: dict[str, object]
    observation_names: list[str]  # The columns of a log; otherwise empty.
    action_names: list[str]
    dense_activations: list[list[str]] | None  # Of the trunk and the actor, if NumPy can run them.
    normalized_critic: bool
    shapes: dict[str, list[list[int]]]
    # Only for what was not exported by us.
    settings: dict[str, object]  # The defaults of a run that starts from it.
    fitted: bool  # An export that has been through Keras.
    assumptions: str
    old_mean: str


@dataclasses.dataclass(frozen=True)
class SavedPolicy:
    path: Path
    description: Description
    task: Task
    parts: Parts  # The trainable weights that this file holds.
    observation_scaling: np.ndarray
    return_scaling: np.ndarray
    to_our_outputs: Callable[[np.ndarray], np.ndarray] | None = None  # For an actor with other conventions.
    trusted: bool = False  # The user lets it run whatever code it names.
    custom_objects: Mapping[str, object] = dataclasses.field(default_factory=dict)
    content: bytes = b""  # The file as it was read, since a run that goes on replaces it.
    model: dict | None = None  # Keras's config of it.
    trunk_weights: list[np.ndarray] | None = None  # Of a Keras model, whose user may have frozen any: all, in order.

    @property
    def observation_clip(self) -> float:
        return self.description.get("observation_clip", OBSERVATION_CLIP) or math.inf

    @property
    def distribution(self) -> str:
        """Exports of format 1 name only their algorithm."""
        return self.description.get("distribution") or _BY_ALGORITHM.get(self.description["algo"], "epsilon_greedy")

    @property
    def varied(self) -> np.ndarray:
        """Which features were more than a constant in training. --preprocessing below 3 magnifies the others."""
        shift, scale = self.observation_scaling
        return scale > 0 if self.task.observations.preprocessing >= 3 else ever_varied(shift, scale)

    def require_fit(self, task: Task, env_name: str, to_play: bool = False) -> None:
        """A policy that took its actions' range from a log can play wherever all of that range is legal."""
        if to_play and not self.description["env"] and _is_within(self.task.actions.space, task.actions.space):
            task = dataclasses.replace(task, actions=self.task.actions)
        if difference := self.task.difference(task):
            kind, saved, wanted = difference
            raise UsageError(
                f"{self.path} is for {self.description['env'] or 'a log'}, whose {kind} are {saved}; "
                f"{env_name} has {wanted}. Use a matching file or environment."
            )


@dataclasses.dataclass(frozen=True)
class Source:
    """The flags by which `play` and `export` name a policy."""

    run_dir: str | None = option(None, text, "A run folder, whose best policy is taken.")
    latest: bool = option(False, switch, "Take the run's last policy, not its best.")
    agent: str | None = option(None, text, "The agent whose policy to take, if the run has several policies.")
    weights: str | None = option(None, text, "An exported actor.h5. With --env, play also takes Keras 2 weights.")
    trust: bool = option(False, switch, "Run whatever code the policy file names.")

    @property
    def path(self) -> str:
        if bool(self.run_dir) == bool(self.weights):
            raise UsageError("give either --run_dir=FOLDER or --weights=FILE.h5.")
        return str(self.run_dir or self.weights)


def find(source: str | Path, latest: bool = False, agent: str | None = None) -> Path:
    """The actor in a run folder or an export folder; or the file itself. Of several, it is that agent's."""
    paths = find_all(source, latest)
    if not paths[1:] and agent is None:
        return paths[0]
    named = {name: path for path in paths for name in agents_of(path)}
    if agent in named:
        return named[agent]
    if not named:
        raise UsageError(f"{source} was not trained in a world of agents. Remove --agent.")
    cause = "has several policies" if agent is None else f"has no agent {agent[:60]!r}"
    raise UsageError(f"{source} {cause}. Name one with --agent (agent= in Python): {', '.join(named)[:200]}.")


def agents_of(path: Path) -> list[str]:
    with opened(path) as file:
        return json.loads(file[GROUP].attrs["description"]).get("agents", []) if GROUP in file else []


def find_all(source: str | Path, latest: bool = False) -> list[Path]:
    """The actor of each policy."""
    path = Path(source).expanduser()
    if not path.exists() and path.parts[:1] == ("pretrained",):  # An installed package has them too.
        package = Path(__file__).parents[1]
        path = next((root / path for root in (package, package.parent) if (root / path).exists()), path)
    if not path.exists():
        raise UsageError(f"{path} does not exist. Give a run folder or an actor.h5.")
    if not path.is_dir():
        return [path]
    for folder in ("export", ".") if latest else ("best", "export", "."):
        if (path / folder / "actor.h5").is_file():
            return [path / folder / "actor.h5"]
        if found := list((path / folder).glob("policy_*/actor.h5")):
            return sorted(found, key=lambda it: (len(it.parent.name), it))
    raise UsageError(f"{path} holds no exported policy. Give a run folder or an actor.h5.")


def read(
    path: Path, head: str = "actor", trust: bool = False, custom_objects: Mapping[str, object] | None = None
) -> SavedPolicy:
    """Raises Keras2File for one that keras2_weights.read takes instead."""
    with opened(path) as file:
        return _read(path, file, head, trust, custom_objects or {})


def critic_of(actor: SavedPolicy) -> SavedPolicy | None:
    """The one that was exported with it."""
    beside = actor.path.with_name("critic.h5")
    critic = read(beside, "critic", actor.trusted, actor.custom_objects) if beside.is_file() else None
    return critic if critic and critic.description == actor.description else None


@contextlib.contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    try:
        with hdf5.open_checked(path) as file:
            yield file
    except UsageError:
        raise
    except Exception as error:  # Damage can surface from HDF5, JSON or Gymnasium, as almost anything.
        raise UsageError(f"{path} is not a whole .h5 model ({one_line(error)}). Copy or export it again.") from None


def _read(path: Path, file: h5py.File, head: str, trust: bool, custom_objects: Mapping[str, object]) -> SavedPolicy:
    if GROUP not in file:
        old_model = "model_weights" in file and not np.asarray(
            file.attrs.get("keras_version", ""), "S"
        ).item().startswith(b"3")
        if old_model or "layer_names" in file.attrs:
            raise Keras2File(f"{path} holds Keras 2 weights, which only play and --init_from take. Give an actor.h5.")
        remedy = "Give the actor.h5 from a run's best/ or export/."
        if "model_weights" in file:
            raise KerasFile(
                f"{path} holds a Keras model that tf_a3c did not export, which only --init_from takes. {remedy}"
            )
        raise UsageError(f"{path} holds weights without a model. {remedy}")
    group = file[GROUP]
    description: Description = json.loads(group.attrs["description"])
    if description["format_version"] > FORMAT_VERSION:
        raise UsageError(
            f"{path} has export format {description['format_version']}; this tf_a3c reads up to "
            f"{FORMAT_VERSION}. Upgrade tf_a3c."
        )
    if group.attrs["head"] != head:
        raise UsageError(f"{path} is the {group.attrs['head']}. Give the {head}.h5 beside it.")
    model = json.loads(file.attrs["model_config"])
    if not trust:
        model_config.require_harmless(path, model, custom_objects)

    space = spaces.from_json(description["observation_space"])
    preprocessing = count()(description["env_settings"].get("preprocessing", 1))  # Format 1 does not name it.
    observations = ObservationLayout(space, description["images"], description.get("pictures", False), preprocessing)
    scale, offset = description.get("action_scale"), description.get("reward_offset")
    actions = ActionLayout(spaces.from_json(description["action_space"]), scale and float(scale))
    task = Task(
        observations, actions, reward_offset=RewardOffset(*offset) if offset else None,
        observation_names=tuple(description.get("observation_names", ())),
        action_names=tuple(description.get("action_names", ())),
    )  # fmt: skip
    parts = {}
    for part, shapes in description["shapes"].items():
        if part in ("spread", "noise"):
            parts[part] = [hdf5.array(group[part], shape) for shape in shapes]
        elif not shapes:
            parts[part] = []
        elif part != STATE and (part in file["model_weights"] or part == head):
            layer = file["model_weights"][part]
            names = layer.attrs["weight_names"][: len(shapes)]  # Trainable ones come first.
            parts[part] = [hdf5.array(layer[name], shape) for name, shape in zip(names, shapes, strict=True)]
    if "trunk" in file["model_weights"]:
        layer = file["model_weights"]["trunk"]
        others = [layer[name] for name in layer.attrs["weight_names"][len(parts["trunk"]) :]]
        if state := [hdf5.array(it, it.shape) for it in others if it.dtype == np.float32]:
            parts[STATE] = state
    scalings = (
        _scaling(group["observation_scaling"], (2, *observations.shape), observations.scaling_dtype),
        hdf5.array(group["return_scaling"], (2,)),
    )
    content = file.id.get_file_image()
    return SavedPolicy(path, description, task, parts, *scalings, None, trust, custom_objects, content, model)


def _is_within(inner: gym.Space, outer: gym.Space) -> bool:
    if isinstance(inner, gym.spaces.Box) and isinstance(outer, gym.spaces.Box) and inner.shape == outer.shape:
        rounding = 1e-6 * np.maximum(np.abs(inner.low), np.abs(inner.high))
        return bool(((outer.low <= inner.low + rounding) & (inner.high - rounding <= outer.high)).all())
    return isinstance(inner, gym.spaces.Discrete) and inner.start in outer and inner.start + inner.n - 1 in outer


def _scaling(dataset: h5py.Dataset, shape: tuple[int, ...], dtype: type) -> np.ndarray:
    hdf5.array(dataset, shape)  # Which checks it.
    return np.asarray(dataset[()], dtype)
