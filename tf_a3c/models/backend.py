"""TensorFlow and Keras, loaded on first use without their start-up chatter, and compiled calls into them.

`python -m benchmarks.compiling` measures each shortcut here, with and without.
"""

import contextlib
import functools
import gc
import itertools
import os
import platform
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import threadpoolctl

from tf_a3c.config.notices import in_command, quietly
from tf_a3c.errors import UsageError, one_line
from tf_a3c.models.fingerprints import fingerprint


class _Lazy:
    """Stands in for a module, so that a file can be imported without loading it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") and name != "__version__":  # Tools that inspect a module's names ask for these.
            raise AttributeError(name)
        with _loading:
            return getattr(_load()[self._name], name)

    def __reduce__(self) -> str:
        return self._name


if TYPE_CHECKING:
    import keras
    import tensorflow as tf
    from keras import Model as Model
    from tensorflow import Tensor as Tensor
else:
    keras, tf = _Lazy("keras"), _Lazy("tf")
    Model = Tensor = object  # For annotations only.

Arrays = Sequence[np.ndarray | Tensor]
_loading = threading.RLock()

_CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
# Compiling takes seconds. So each computation is registered once, by its fingerprint, and later runs call that one
# with their own variables.
_xla_functions: dict[str, "tf.types.experimental.AtomicFunction"] = {}
_xla_lock = threading.Lock()
_MOST_XLA_FUNCTIONS = 4  # That outlast their runs, at up to 40 MB each.
# How a device files XLA's cache: TensorFlow's Hash64 of the mangled DeviceCompiler<LocalExecutable, LocalClient>.
_XLA_CACHE = {"container": "localhost", "name": "xla_device_compiler", "hash_code": 0x6B406BD7CBE180FF}
# Compiling takes about three times as long as tracing, and saves only a part of each call.
_TRACES_BEFORE_COMPILING = 10


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """Importing and tracing make a million objects that all stay, which the collector would walk again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    environment = dict(os.environ)
    os.environ["KERAS_BACKEND"] = "tensorflow"  # Whatever keras.json says.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    if platform.machine() == "x86_64":  # TensorFlow would use it only on recent CPUs, but older ones gain too.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    try:
        with contextlib.nullcontext() if "TF_CPP_MIN_LOG_LEVEL" in environment else quietly():
            yield
    except (ImportError, ValueError) as error:
        remedy = "Check ~/.keras/keras.json, set KERAS_BACKEND=tensorflow and restart."
        raise UsageError(f"TensorFlow and Keras do not load ({one_line(error)}). {remedy}") from error
    finally:
        for name in set(os.environ) - set(environment):
            del os.environ[name]
        os.environ.update(environment)


@functools.cache
def _load() -> dict[str, ModuleType]:
    with _importing(), without_collections():
        import keras
        import tensorflow as tf

        gpus = tf.config.get_visible_devices("GPU")
    for gpu in gpus:  # TensorFlow would take all of its memory.
        with contextlib.suppress(RuntimeError, ValueError):  # The user has already started it, or divided it.
            tf.config.experimental.set_memory_growth(gpu, True)
    if keras.backend.backend() != "tensorflow":
        raise UsageError("Keras is already using another backend. Set KERAS_BACKEND=tensorflow and restart.")
    if in_command():  # keras.json is meant for other programs.
        keras.config.set_floatx("float32")
    return {"keras": keras, "tf": tf}


@functools.cache
def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def size_thread_pools(threads: int) -> None:
    """For each of TensorFlow's operations. It lasts for the process, so only a process of ours calls it."""
    # XLA gets only small networks, whose element-wise operations take less time than handing half to another thread.
    os.environ.setdefault("XLA_FLAGS", "--xla_disable_hlo_passes=cpu-parallel-task-assigner")
    with contextlib.suppress(RuntimeError):  # The user's environment has already started TensorFlow.
        tf.config.threading.set_intra_op_parallelism_threads(threads)


def limit_blas_threads(threads: int) -> contextlib.AbstractContextManager[object]:
    """The same for NumPy, whose threads would spin on every core for a tenth of a second after each larger product."""
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    return blas.limit(limits=min([threads, *(library["num_threads"] for library in blas.info())]))


def has_fast_bfloat16() -> bool:
    """Only oneDNN's kernels, on a CPU with such instructions, make it faster than float32 rather than far slower."""
    with contextlib.suppress(OSError):
        in_use = not has_gpu() and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
        return in_use and "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    return False


def device_name(large: bool) -> str:
    """Small networks stay on the CPU: copying to a GPU would cost more than computing."""
    return "GPU" if large and has_gpu() else "CPU"


@contextlib.contextmanager
def device(large: bool) -> Iterator[None]:
    """Where networks are built and run. They are float32, whatever policy the caller's own models have."""
    if (floatx := keras.config.floatx()) != "float32":  # Unlike the policy, it cannot be set for one thread.
        raise UsageError(f"Keras's floatx is {floatx}. Call keras.config.set_floatx('float32') before using tf_a3c.")
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        with _placed(large):
            yield
    finally:
        keras.config.set_dtype_policy(policy)


def _placed(large: bool) -> contextlib.AbstractContextManager[None]:
    return tf.device(f"/{device_name(large)}:0") if has_gpu() else contextlib.nullcontext()


class Compiled:
    """A function of NumPy arrays, traced once and here, so that threads only ever run it."""

    def __init__(
        self, function: Callable[..., Sequence[Tensor]], specs: Sequence["tf.TensorSpec"], large: bool, xla: bool,
        eager: bool = False, may_be_brief: bool = False, loops: bool = False,
    ) -> None:  # fmt: skip
        """With `eager` nothing is traced: each call runs `function` on real tensors, so breakpoints work in it.

        If its use `may_be_brief`, XLA compiles it only once its calls have taken long enough to repay that.
        """
        self._large, on_cpu = large, device_name(large) == "CPU"
        self._function, self._direct, self._executor = function, None, ""
        self._patience: float | None = None  # Seconds of calls, after which XLA compiles it.
        self._specs, self._compiling = specs, threading.Lock()
        if eager:
            return
        # This executor runs in the calling thread, so workers do not queue for a shared pool. But it hides the
        # bodies of loops from the pass that gives convolutions to oneDNN.
        if on_cpu and not (large and loops and not xla):
            self._executor = "SINGLE_THREADED_EXECUTOR"
        with device(large), tf.experimental.function_executor_type(self._executor):
            direct, started = on_cpu and _direct_calls_work(), time.perf_counter()
            deferred = xla and may_be_brief and direct
            self.traced = tf.function(function, jit_compile=xla and not deferred, autograph=False)
            self._function = concrete = self.traced.get_concrete_function(*specs)
            if xla and direct:
                _drop_stack_traces(concrete.inference_fn)
            self._direct = _direct_call(concrete, shared=xla and not deferred) if direct else None
            if deferred:
                self._patience = _TRACES_BEFORE_COMPILING * (time.perf_counter() - started)

    def __call__(self, *arrays: np.ndarray | Tensor) -> list[np.ndarray]:
        with _placed(self._large):
            if self._direct:
                return self._direct(arrays) if self._patience is None else self._call_uncompiled(arrays)
            with tf.experimental.function_executor_type(self._executor):
                return [result.numpy() for result in self._function(*map(tf.convert_to_tensor, arrays))]

    def _call_uncompiled(self, arrays: Arrays) -> list[np.ndarray]:
        assert self._direct
        started, results = time.perf_counter(), self._direct(arrays)
        seconds = time.perf_counter() - started
        with self._compiling:
            if self._patience is not None and self._patience > seconds:
                self._patience -= seconds
            elif self._patience is not None:  # This wraps the graph, so none of the algorithm's Python runs again.
                with tf.experimental.function_executor_type(self._executor):
                    fused = tf.function(self._function, jit_compile=True, autograph=False)
                    self._function = concrete = fused.get_concrete_function(*self._specs)
                    self._direct, self._patience = _direct_call(concrete, shared=True), None
        return results


def in_pairs(forward: Callable[..., list[np.ndarray]]) -> Callable[..., list[np.ndarray]]:
    """Doubles a batch of one. Without AVX-512, oneDNN gives that to its reference convolution, 40 times slower."""

    def call(*batches: np.ndarray) -> list[np.ndarray]:
        if len(batches[0]) != 1:
            return forward(*batches)
        return [result[:1] for result in forward(*(batch.repeat(2, axis=0) for batch in batches))]

    return call


def _direct_call(
    concrete: "tf.types.experimental.ConcreteFunction", shared: bool
) -> Callable[[Arrays], list[np.ndarray]]:
    """The same call without TensorFlow's Python layers, which cost more than a small network's update."""
    from tensorflow.python.eager import context, execute
    from tensorflow.python.framework.ops import EagerTensor

    runtime, run = context.context(), execute.quick_execute
    attributes = tuple(itertools.chain(*runtime.function_call_options.as_attrs().items()))
    function, results, captured = concrete.inference_fn, len(concrete.outputs), concrete.captured_inputs
    if shared:
        with _xla_lock:
            function = _xla_functions.setdefault(fingerprint(function.name, runtime.get_function_def), function)
    name = function.name.decode()

    def call(arrays: Arrays) -> list[np.ndarray]:
        inputs = [array if isinstance(array, EagerTensor) else EagerTensor(array, _CPU) for array in arrays]
        return [np.asarray(memoryview(result)) for result in run(name, results, inputs + captured, attributes, runtime)]

    vars(call)["function"] = function  # It stays registered only while something holds it.
    return call


def _drop_stack_traces(function: "tf.types.experimental.AtomicFunction") -> None:
    """Compiling would spell out the one of every operation, 14 MB for `ppo`, and TensorFlow never frees those."""
    from tensorflow.python.eager import context

    runtime = context.context()
    definition = runtime.get_function_def(function.name)
    runtime.remove_function(function.name)
    runtime.add_function_def(definition)
    for called in function.children:
        _drop_stack_traces(called)


@functools.cache
def _direct_calls_work() -> bool:
    """They use private names, so one is tried, on a function that changes nothing. Else the public way is taken."""
    one = tf.Variable(1.0)
    concrete = tf.function(lambda x: [x + one], autograph=False).get_concrete_function(tf.TensorSpec([1]))
    try:
        _drop_stack_traces(concrete.inference_fn)
        return _direct_call(concrete, shared=True)([np.ones(1, np.float32)])[0].tolist() == [2]
    except Exception:
        return False


def free_compiled_code() -> None:
    """An earlier run's graphs and variables are in cycles, which Python may leave for many runs."""
    with _xla_lock:
        if too_many := len(_xla_functions) > _MOST_XLA_FUNCTIONS:
            _xla_functions.clear()
        if too_many or _xla_functions:
            gc.collect()
        if too_many:
            with contextlib.suppress(Exception):  # It uses private names, and only memory is at stake.
                _drop_xla_cache()


def _drop_xla_cache() -> None:
    """XLA never evicts, and has no call to do so. But its cache is a resource, which is made again when missed."""
    from tensorflow.core.framework.tensor_pb2 import TensorProto
    from tensorflow.python.eager import context

    runtime = context.context()
    handle = TensorProto(dtype=tf.resource.as_datatype_enum, resource_handle_val=[{"device": _CPU, **_XLA_CACHE}])
    with tf.device(_CPU):
        cache = tf.io.parse_tensor(handle.SerializeToString(), tf.resource)
        functions = map(runtime.get_function_def, runtime.list_function_names())
        # Another run's function, or the caller's own, could be running that code right now.
        if not any(function.attr["_XlaMustCompile"].b for function in functions):
            tf.raw_ops.DestroyResourceOp(resource=cache)


def specs_like(*arrays: np.ndarray) -> list["tf.TensorSpec"]:
    return [tf.TensorSpec(array.shape, array.dtype) for array in arrays]
