"""TensorFlow and Keras, imported without their start-up chatter, and compiled calls into them."""

import contextlib
import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tf_a3c.errors import UsageError

Tensor = Any


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Some notices ignore every setting, so standard error is held back, and shown only on failure."""
    with tempfile.TemporaryFile() as held_back:
        standard_error = os.dup(2)
        os.dup2(held_back.fileno(), 2)
        try:
            yield
        except Exception:
            held_back.seek(0)
            os.write(standard_error, held_back.read())
            raise
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    if "tensorflow" in sys.modules or "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        yield
        return
    environment = dict(os.environ)
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="2", KERAS_BACKEND="tensorflow")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    try:
        with quietly():
            yield
    finally:
        for name in set(os.environ) - set(environment):
            del os.environ[name]
        os.environ.update(environment)


with _importing():
    import keras
    import tensorflow as tf

    HAS_GPU = bool(tf.config.list_physical_devices("GPU"))

if keras.backend.backend() != "tensorflow":
    raise UsageError("Keras is already using another backend. Set KERAS_BACKEND=tensorflow and restart.")


def size_thread_pools(workers: int) -> None:
    """Shares the cores among the workers. It lasts for the process, so only a process of ours calls it."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(RuntimeError):  # The user's environment has already started TensorFlow.
        tf.config.threading.set_intra_op_parallelism_threads(max(1, cores // workers))


def has_fast_bfloat16() -> bool:
    """Only oneDNN's kernels, on a CPU with such instructions, make it faster than float32 rather than far slower."""
    with contextlib.suppress(OSError):
        in_use = not HAS_GPU and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
        return in_use and "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    return False


def device(large: bool) -> Any:
    """Small networks stay on the CPU: copying to a GPU would cost more than computing."""
    return tf.device("/GPU:0" if large else "/CPU:0") if HAS_GPU else contextlib.nullcontext()


class Compiled:
    """A function of NumPy arrays, traced once and here, so that threads only ever run it."""

    def __init__(self, function: Callable[..., Any], specs: list[Any], large: bool, xla: bool) -> None:
        self._large = large
        # On a CPU this executor runs in the calling thread, so workers do not queue for a shared pool.
        self._executor = "" if large and HAS_GPU else "SINGLE_THREADED_EXECUTOR"
        self.traced = tf.function(function, jit_compile=xla, autograph=False)
        with device(large), tf.experimental.function_executor_type(self._executor):
            self._concrete = self.traced.get_concrete_function(*specs)
            self._direct = None if HAS_GPU else _direct_call(self._concrete)

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        if self._direct:
            return self._direct(arrays)
        with device(self._large), tf.experimental.function_executor_type(self._executor):
            results = self._concrete(*map(tf.convert_to_tensor, arrays))
        return [result.numpy() for result in results]


def _direct_call(concrete: Any) -> Callable[[Any], list[np.ndarray]] | None:
    """The same call without TensorFlow's Python layers, which cost more than a small network's update.

    It uses private names, so where a version lacks one there is None, and the public way is taken.
    """
    try:
        from tensorflow.python.eager import context, execute
        from tensorflow.python.framework.ops import EagerTensor

        runtime, run = context.context(), execute.quick_execute
        attributes = tuple(itertools.chain(*runtime.function_call_options.as_attrs().items()))
        name, results, captured = concrete.name.decode(), len(concrete.outputs), concrete.captured_inputs
        place = EagerTensor(0, "").device
    except (ImportError, AttributeError, TypeError):
        return None

    def call(arrays: Any) -> list[np.ndarray]:
        inputs = [array if isinstance(array, EagerTensor) else EagerTensor(array, place) for array in arrays]
        return [np.asarray(memoryview(result)) for result in run(name, results, inputs + captured, attributes, runtime)]

    return call


def specs_like(*arrays: Any) -> list[Any]:
    return [tf.TensorSpec(array.shape, array.dtype) for array in arrays]
