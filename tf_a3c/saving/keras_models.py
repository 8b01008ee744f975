"""Loads and calls a model in Keras, running only the code that the user has supplied or trusts."""

import json
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tf_a3c.envs import spaces
from tf_a3c.envs.observations import ObservationLayout
from tf_a3c.errors import UsageError, one_line
from tf_a3c.models import portable
from tf_a3c.models.backend import Model, device, keras, tf
from tf_a3c.saving import hdf5, model_config, saved_policy

_CONFIG, _WEIGHTS = "config.json", "model.weights.h5"


def load(saved: saved_policy.SavedPolicy) -> Model:
    with tempfile.TemporaryDirectory() as folder:  # Keras picks its parser by suffix.
        path = portable.write(saved.content, Path(folder, "model.h5"))
        hdf5.seal(path)
        return _load(path, saved.path, _h5_config(path), saved.trusted, saved.custom_objects)


def load_file(path: Path, trusted: bool, custom_objects: Mapping[str, object]) -> Model:
    """Whatever Keras 3 saved as .keras or .h5."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            if zipfile.is_zipfile(path):
                copy = Path(folder, "model.keras")
                config = _copy_archive(path, copy)
            else:
                config = _h5_config(path)
                copy = portable.write(path.read_bytes(), Path(folder, "model.h5"))
            return _load(copy, path, config, trusted, custom_objects)
    except UsageError:
        raise
    except Exception as error:  # Damage can surface from zipfile, HDF5, JSON or Keras, as almost anything.
        remedy = "Save it again, as .keras if it has operators or custom layers."
        raise UsageError(f"Keras cannot load {path} ({one_line(error)}). {remedy}") from error


def inputs(layout: ObservationLayout, observation: object) -> object:
    """One observation as an exported model takes it: a batch, nested as the space is."""
    leaves = spaces.leaves(layout.space)
    rows = (np.reshape(np.asarray(spaces.pick(observation, path)), (1, *(leaf.shape or ()))) for path, leaf in leaves)
    return spaces.nest(layout.space, rows)


def first_output(model: Model, arguments: list) -> np.ndarray:
    flat = [tf.convert_to_tensor(array) for array in keras.tree.flatten(arguments)]
    return np.asarray(keras.tree.flatten(model(keras.tree.pack_sequence_as(model.input, flat)))[0])


def _load(copy: Path, path: Path, config: dict, trusted: bool, custom_objects: Mapping[str, object]) -> Model:
    config.pop("compile_config", None)  # It is never read.
    if not trusted:
        model_config.require_harmless(path, config, custom_objects)
    objects = model_config.resolve(path, config, custom_objects)
    with device(large=True):
        return keras.models.load_model(
            copy, objects, compile=False, safe_mode=not (trusted or model_config.is_own(config))
        )


def _h5_config(path: Path) -> dict:
    with saved_policy.opened(path) as file:
        return json.loads(file.attrs["model_config"])


def _copy_archive(path: Path, copy: Path) -> dict:
    """Only the parts that have been checked. Returns the model's config."""
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(copy, "w") as checked:
        if sum(member.file_size for member in archive.infolist()) > hdf5.MAX_BYTES:
            raise ValueError(f"it unpacks to more than {hdf5.MAX_BYTES:,} bytes")
        weights, config = Path(archive.extract(_WEIGHTS, copy.parent)), archive.read(_CONFIG)
        hdf5.open_checked(weights).close()
        checked.write(weights, _WEIGHTS)
        checked.writestr(_CONFIG, config)
    return json.loads(config)
