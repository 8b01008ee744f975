"""Reads an exported .h5 by its content, whole or not at all, without TensorFlow and without running code."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tf_a3c.envs import spaces
from tf_a3c.envs.actions import ActionLayout
from tf_a3c.envs.observations import ObservationLayout
from tf_a3c.envs.task import Task
from tf_a3c.errors import UsageError, one_line
from tf_a3c.models.layout import Parts

FORMAT_VERSION = 1
GROUP = "tf_a3c"
MAX_WEIGHTS = 500_000_000


@dataclasses.dataclass(frozen=True)
class SavedPolicy:
    path: Path
    description: dict[str, Any]  # As in policy.json.
    task: Task
    parts: Parts  # The trainable weights that this file holds.
    observation_scaling: np.ndarray
    return_scaling: np.ndarray

    def require_fit(self, task: Task, env_name: str) -> None:
        """Bounds of observations may differ; anything that changes what a weight means may not."""
        mine, theirs = self.task.observations, task.observations
        for kind, saved, wanted, fits in (
            ("observations", mine.space, theirs.space, np.array_equal(mine.measured, theirs.measured)),
            ("actions", self.task.actions.space, task.actions.space, _same(self.task.actions, task.actions)),
        ):
            if not fits:
                raise UsageError(
                    f"{self.path} is for {self.description['env']}, whose {kind} are {_brief(saved)}; "
                    f"{env_name} has {_brief(wanted)}. Use a matching file or environment."
                )


def find(source: str | Path, latest: bool = False) -> Path:
    """The actor in a run folder or an export folder; or the file itself."""
    path = Path(source).expanduser()
    if not path.exists():
        raise UsageError(f"{path} does not exist. Give a run folder or an actor.h5.")
    if not path.is_dir():
        return path
    for folder in ("export", ".") if latest else ("best", "export", "."):
        if (path / folder / "actor.h5").is_file():
            return path / folder / "actor.h5"
    raise UsageError(f"{path} holds no exported policy. Give a run folder or an actor.h5.")


def read(path: Path, head: str = "actor") -> SavedPolicy:
    try:
        if not path.is_file():
            raise ValueError("not a plain file")
        with h5py.File(path, "r", locking=False) as file:
            _refuse_outside_data(file)
            return _read(path, file, head)
    except UsageError:
        raise
    except Exception as error:  # Damage can surface from HDF5, JSON or Gymnasium, as almost anything.
        raise UsageError(f"{path} is not a whole .h5 model ({one_line(error)}). Copy or export it again.") from None


def _read(path: Path, file: h5py.File, head: str) -> SavedPolicy:
    if GROUP not in file:
        what = "a Keras model that tf_a3c did not export" if "model_weights" in file else "weights without a model"
        raise UsageError(f"{path} holds {what}. Give the actor.h5 from a run's best/ or export/.")
    group = file[GROUP]
    description = json.loads(group.attrs["description"])
    if description["format_version"] > FORMAT_VERSION:
        raise UsageError(
            f"{path} has export format {description['format_version']}; this tf_a3c reads up to "
            f"{FORMAT_VERSION}. Upgrade tf_a3c."
        )
    if group.attrs["head"] != head:
        raise UsageError(f"{path} is the {group.attrs['head']}. Give the {head}.h5 beside it.")
    _refuse_code(path, json.loads(file.attrs["model_config"]))

    observations = ObservationLayout(spaces.from_json(description["observation_space"]), description["images"])
    task = Task(observations, ActionLayout(spaces.from_json(description["action_space"])))
    parts = {}
    for part, shapes in description["shapes"].items():
        if part in ("spread", "noise"):
            parts[part] = [_array(group[part], shape) for shape in shapes]
        elif not shapes or part in file["model_weights"] or part == head:
            layer = file["model_weights"][part] if shapes else None
            names = layer.attrs["weight_names"][: len(shapes)] if layer else []  # Trainable ones come first.
            parts[part] = [_array(layer[name], shape) for name, shape in zip(names, shapes, strict=True)]  # type: ignore[index]
    scalings = (
        _array(group["observation_scaling"], (2, *observations.shape)),
        _array(group["return_scaling"], (2,)),
    )
    return SavedPolicy(path, description, task, parts, *scalings)


def _array(dataset: h5py.Dataset, shape: Any) -> np.ndarray:
    if dataset.shape != tuple(shape):
        raise ValueError(f"{dataset.name} has shape {dataset.shape}, not {tuple(shape)}")
    array = np.asarray(dataset[()], np.float32)
    if not np.isfinite(array).all():
        raise ValueError(f"{dataset.name} is not finite")
    return array


def _refuse_outside_data(file: h5py.File) -> None:
    """HDF5 can point into other files, and declare arrays far larger than the file."""
    links: list[tuple[str, Any]] = []
    file.visititems_links(lambda name, link: links.append((name, link)))
    total = 0
    for name, link in links:
        item = file[name] if isinstance(link, h5py.HardLink) else None
        if item is None or (isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)):
            raise ValueError(f"{name} is a link")
        total += math.prod(item.shape or ()) if isinstance(item, h5py.Dataset) else 0
    if total > MAX_WEIGHTS:
        raise ValueError(f"it declares {total:,} numbers")


def _refuse_code(path: Path, node: Any) -> None:
    if isinstance(node, dict):
        foreign = not str(node.get("module") or "keras").startswith("keras")
        if foreign or node.get("class_name") in ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper"):
            raise UsageError(f"{path} contains code ({node.get('class_name')}), which is never run. Export it again.")
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        _refuse_code(path, child)


def _same(saved: ActionLayout, wanted: ActionLayout) -> bool:
    return spaces.to_json(saved.space) == spaces.to_json(wanted.space)


def _brief(space: Any) -> str:
    text = " ".join(str(space).split())
    return text if len(text) < 80 else f"{type(space).__name__}{space.shape or ''}"
