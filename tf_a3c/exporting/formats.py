"""Each format's writer. It returns a function that runs what it wrote, freshly loaded from the disk."""

import contextlib
import io
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import gymnasium as gym
import numpy as np

from tf_a3c.config.extras import install_command
from tf_a3c.config.notices import quietly
from tf_a3c.envs import spaces
from tf_a3c.errors import UsageError
from tf_a3c.exporting import keras2
from tf_a3c.exporting.comparison import Runner
from tf_a3c.models import own_network, portable, standalone
from tf_a3c.models.backend import keras, tf
from tf_a3c.saving import hdf5, keras_models
from tf_a3c.saving.saved_policy import SavedPolicy

Item = TypeVar("Item")
_ONNX_OPSET = 17


def h5(saved: SavedPolicy, model: keras.Model, path: Path) -> Runner:
    if standalone.draws(model):
        portable.save(model, path, own_parts=["trunk"])
    else:
        portable.write(saved.content, path)
    hdf5.seal(path)
    return _reloaded(saved, model, path)


def weights(saved: SavedPolicy, model: keras.Model, path: Path) -> Runner:
    model.save_weights(path)
    blank = own_network.clone(model)
    blank.set_weights([np.zeros_like(weight) for weight in model.get_weights()])
    blank.load_weights(path)
    return _keras_runner(saved, blank)


def keras3(saved: SavedPolicy, model: keras.Model, path: Path) -> Runner:
    model.save(path)
    return _reloaded(saved, model, path)


def saved_model(saved: SavedPolicy, model: keras.Model, path: Path, batch: int | None = None) -> Runner:
    inputs, outputs = _names(saved, model)
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", *_signature(saved, model, batch))
    archive.write_out(str(path), verbose=False)
    loaded = tf.saved_model.load(str(path))

    def run(arrays: list[np.ndarray]) -> list[np.ndarray]:
        results = loaded.signatures["serving_default"](**dict(zip(inputs, arrays)))
        return [results[name].numpy() for name in outputs]

    return run


def onnx(saved: SavedPolicy, model: keras.Model, path: Path) -> Runner:
    try:
        with quietly():
            import onnxruntime
            import tf2onnx
    except ImportError:
        raise UsageError(f"ONNX needs tf2onnx and onnxruntime. Install them with: {install_command('onnx')}") from None
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    onnxruntime.disable_telemetry_events()
    (inputs, outputs), (serve, specs) = _names(saved, model), _signature(saved, model, batch=None)
    with quietly(), warnings.catch_warnings(action="ignore"):
        # `from_function` would make an input of each tensor that a layer holds, such as a Normalization's mean.
        traced = tf.function(lambda *arrays: list(serve(*arrays).values()), autograph=False)
        frozen = convert_variables_to_constants_v2(traced.get_concrete_function(*specs))
        ends = [[tensor.name for tensor in tensors] for tensors in (frozen.inputs, frozen.outputs)]
        converted, _ = tf2onnx.convert.from_graph_def(
            frozen.graph.as_graph_def(), "tf_a3c_actor", *ends, opset=_ONNX_OPSET,
            tensors_to_rename=dict(zip(ends[0] + ends[1], inputs + outputs, strict=True)),
        )  # fmt: skip
    path.write_bytes(converted.SerializeToString())
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda arrays: session.run(outputs, dict(zip(inputs, arrays)))


def _signature(saved: SavedPolicy, model: keras.Model, batch: int | None) -> tuple[Callable, list[tf.TensorSpec]]:
    """The model as a function of flat, named tensors."""
    inputs, outputs = _names(saved, model)
    tensors = _in_order_of(saved.task.observations.space, list(model.inputs))
    specs = [tf.TensorSpec((batch, *x.shape[1:]), x.dtype, name) for name, x in zip(inputs, tensors)]
    for layer in model.layers:  # The same results without a loop or a bincount, which LiteRT and ONNX lack.
        if isinstance(layer, keras.layers.LSTM):
            layer.unroll = True
        if isinstance(layer, keras.layers.CategoryEncoding):
            layer.call = lambda x, n=layer.num_tokens: tf.reduce_max(tf.one_hot(tf.cast(x, tf.int32), n), axis=1)

    def serve(*arrays: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(zip(outputs, _call(saved, model, list(arrays)), strict=True))

    return serve, specs


def litert(saved: SavedPolicy, model: keras.Model, path: Path) -> Runner:
    if any(x.dtype == "float64" for x in model.inputs):
        raise UsageError(
            "--format=litert has no float64, and float32 would erase differences in this policy's observations. "
            "Choose another format."
        )
    inputs, outputs = _names(saved, model)
    with quietly(), contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        with tempfile.TemporaryDirectory() as folder:
            saved_model(saved, model, Path(folder), batch=1)
            path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(folder).convert())
        signature = _interpreter()(model_content=path.read_bytes()).get_signature_runner()

    def run(arrays: list[np.ndarray]) -> list[np.ndarray]:
        with quietly():
            results = signature(**dict(zip(inputs, arrays)))
        return [results[name] for name in outputs]

    return run


WRITERS: dict[str, Callable[[SavedPolicy, keras.Model, Path], Runner]] = {
    "h5": h5, "weights": weights, "keras": keras3, "keras2": keras2.write, "saved_model": saved_model, "litert": litert,
    "onnx": onnx,
}  # fmt: skip


def _interpreter() -> type:
    """TensorFlow's own is deprecated in favour of LiteRT's, but needs no install."""
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError:
        return tf.lite.Interpreter
    return Interpreter


def _names(saved: SavedPolicy, model: keras.Model) -> tuple[list[str], list[str]]:
    def numbered(name: str, space: gym.Space) -> list[str]:
        count = len(spaces.leaves(space))
        return [name] if count == 1 else [f"{name}_{number}" for number in range(count)]

    state = ["h", "c"] if saved.description["recurrent"] else []
    inputs = numbered("observation", saved.task.observations.space) + state + ["noise"] * standalone.draws(model)
    return inputs, numbered("action", saved.task.actions.space) + [f"next_{name}" for name in state]


def _in_order_of(space: gym.Space, items: list[Item]) -> list[Item]:
    """From Keras's order, which for a Dict need not be the space's. Any items beyond its leaves stay last."""
    count = len(spaces.leaves(space))
    order = keras.tree.flatten(spaces.nest(space, iter(range(count))))
    return [items[order.index(number)] for number in range(count)] + items[count:]


def _call(saved: SavedPolicy, model: keras.Model, arrays: list[np.ndarray] | list[tf.Tensor]) -> list[tf.Tensor]:
    task, rest = saved.task, iter(arrays)
    observation, state = spaces.nest(task.observations.space, rest), list(rest)
    flat = keras.tree.flatten([observation, *state])
    results = keras.tree.flatten(model(keras.tree.pack_sequence_as(model.input, flat)))
    return _in_order_of(task.actions.space, results)


def _reloaded(saved: SavedPolicy, model: keras.Model, path: Path) -> Runner:
    return _keras_runner(saved, keras_models.load_file(path, saved.trusted, own_network.custom_objects(model)))


def _keras_runner(saved: SavedPolicy, model: keras.Model) -> Runner:
    return lambda arrays: [np.asarray(result) for result in _call(saved, model, arrays)]
