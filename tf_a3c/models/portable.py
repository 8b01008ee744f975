"""Makes an .h5 model load in plain Keras 3, of older versions such as Colab's too."""

import contextlib
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import h5py

from tf_a3c.models import own_network
from tf_a3c.models.backend import Model, keras

_INITIALIZERS = ("kernel_initializer", "recurrent_initializer", "bias_initializer")


def save(model: Model, path: Path, own_parts: Sequence[str]) -> None:
    """`own_parts` names the parts that a user made, whether or not this model has them."""
    with _without_legacy_warning():
        model.save(path)
    # No lock: a simulator that is just starting may for a moment hold a copy of the one that Keras took.
    with h5py.File(path, "r+", locking=False) as file:
        if parts := [layer for layer in model.layers if layer.name in own_parts]:
            _name_modules(file, model, parts)
        _drop_initializers(file)


def _drop_initializers(file: h5py.File) -> None:
    """Newer versions give them arguments that older ones refuse, and loading overwrites what they make."""

    def without(fields: dict[str, object]) -> dict[str, object]:
        return {name: "zeros" if name in _INITIALIZERS else value for name, value in fields.items()}

    file.attrs["model_config"] = json.dumps(json.loads(file.attrs["model_config"], object_hook=without))


def _name_modules(file: h5py.File, model: Model, parts: list[Model]) -> None:
    """The .h5 format drops them, and then takes an operator such as + for the layer of that name.

    So those parts are described as in a .keras file, which Keras reads there too.
    """
    config = json.loads(file.attrs["model_config"])
    for part in parts:
        (entry,) = [layer for layer in config["config"]["layers"] if layer["name"] == part.name]
        entry.update(keras.saving.serialize_keras_object(part))
        entry.pop("compile_config", None)
    own = own_network.custom_objects(model)

    def with_module(fields: dict[str, object]) -> dict[str, object]:
        """Keras 3.13 says that every function is from builtins."""
        function = own.get(str(fields.get("config"))) if fields.get("class_name") == "function" else None
        return fields | {"module": function.__module__} if function else fields

    file.attrs["model_config"] = json.dumps(json.loads(json.dumps(config), object_hook=with_module))


def write(content: bytes, destination: Path) -> Path:
    destination.write_bytes(content)
    with h5py.File(destination, "r+", locking=False) as file:
        _drop_initializers(file)
    return destination


@contextlib.contextmanager
def _without_legacy_warning() -> Iterator[None]:
    """Keras advises against .h5 at every save, through absl, which would then configure the root logger."""

    def keep(record: logging.LogRecord) -> bool:
        return "HDF5" not in record.getMessage()

    absl_logger, placeholder = logging.getLogger("absl"), logging.NullHandler()
    absl_logger.addFilter(keep)
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)
        absl_logger.removeFilter(keep)
