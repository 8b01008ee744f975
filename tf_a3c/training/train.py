"""`train`: from settings to a finished run folder."""

import contextlib
import dataclasses
import functools
import gc
import os
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tf_a3c.algorithms import registry
from tf_a3c.config import flag_files
from tf_a3c.config.command_line import parse_keywords
from tf_a3c.config.options import Settings
from tf_a3c.config.values import as_text
from tf_a3c.config.waiting import Call
from tf_a3c.envs import trust
from tf_a3c.errors import Terminated, UsageError
from tf_a3c.experience.records import State
from tf_a3c.monitoring import dispatcher
from tf_a3c.monitoring.callbacks import Callback
from tf_a3c.runtimes import ray_cluster
from tf_a3c.saving.run_folder import RunFolder
from tf_a3c.saving.trained_policy import Policy
from tf_a3c.saving.warm_start import FromPython
from tf_a3c.training import footprint, logged, planning

if TYPE_CHECKING:
    from tf_a3c.training.run import Supervisor

OnProgress = Callable[[Path, bool], None]
_PROGRESS_SECONDS = 1.0
_LAST_SECONDS = 10  # What a save still gets after a second interrupt.


@dataclasses.dataclass(frozen=True)
class Result:
    """What `train` returns.

    Attributes:
        run_dir: The run's folder. `load_policy` and `evaluate` take it.
        summary: The content of the run's `summary.json`. Among its keys are `steps`, `episodes`, `updates`, `seconds`,
            `best_eval_return` (the score of the best policy, or None if nothing was evaluated) and `stopped_by`
            (such as `"max_steps"`, `"target_return"` or `"callback"`).
    """

    run_dir: Path
    summary: State


def train(
    env: object = None, *, callbacks: Sequence[Callback] | Callback = (), on_progress: OnProgress | None = None,
    custom_objects: Mapping[str, object] | None = None, **flags: object,
) -> Result:  # fmt: skip
    """Trains a policy, and saves it with its checkpoints and logs in a run folder.

    ```python
    result = tf_a3c.train("CartPole-v1", algo="ppo", max_steps=50_000)
    policy = tf_a3c.load_policy(result.run_dir)
    ```

    Args:
        env: A Gymnasium id, `"module:name"`, or a function or class that returns a new environment. It may be left
            out when resuming a run or learning from `data` alone.
        callbacks: One `Callback` or several, to watch or steer the run.
        on_progress: A function of `(run_dir, finished)`. The calling thread runs it about once a second, and once
            more at the end.
        custom_objects: The custom Keras layers, by name, of the file that `init_from` names.
        **flags: Any flag of `python -m tf_a3c.main`, such as `max_steps=50_000`, `lstm=True` or `preset="acrobot"`.
            None means that the flag is not given. Some flags also take Python objects:

            - `eval_env`, `network` and each of `wrappers` may be a function or a class.
            - `env_kwargs` and `eval_env_kwargs` may be dicts of any objects.
            - `algo` may be an `Algorithm`.
            - `init_from` may be a `Policy` or its Keras actor.
            - `data` may be a dict of arrays, a DataFrame or a Minari data set.

    Returns:
        The run's folder and its summary.

    Raises:
        UsageError: A flag, a file or the environment is wrong. Nothing was trained.
        RunError: The run failed part-way. Its last good checkpoint can be resumed.
        KeyboardInterrupt: The run was interrupted, and has been saved.
    """
    start = flags.get("init_from")
    actor = start.actor if isinstance(start, Policy) else start if hasattr(start, "get_layer") else None
    data = None if isinstance(flags.get("data"), str | os.PathLike) else flags.get("data")
    objects = ({"init_from": "<Keras model>"} if actor else {}) | ({} if data is None else {"data": logged.FROM_PYTHON})
    given = parse_keywords({"env": env, **flags} | objects, registry.options_for)
    from_python = FromPython(actor, custom_objects or {}, data)
    return launch(given, False, on_progress, dispatcher.checked(callbacks), from_python)


def launch(
    given: Settings, own_process: bool, on_progress: OnProgress | None = None, callbacks: Sequence[Callback] = (),
    from_python: FromPython | None = None,
) -> Result:  # fmt: skip
    """`own_process` allows what a library must not do: size TensorFlow's pools, and read the keyboard."""
    if given.get("resume"):
        given = _cleared_to_resume(given)
    name = as_text(given.get("env") or Path(given.get("data", "")).stem)
    if "data" in given:
        given = given | {"data": logged.located(given["data"])}
    with contextlib.ExitStack() as closing:
        folder = RunFolder(given.get("run_dir"), name, given.get("resume", False))
        closing.callback(folder.close)
        plan = planning.make_plan(given, folder.path, folder.holds_run, from_python)
        if plan.config.runtime == "ray":
            closing.enter_context(ray_cluster.connect(plan.config, footprint.weights(plan.config, plan.task)))

        from tf_a3c.models import backend
        from tf_a3c.training.run import Supervisor

        if own_process:
            backend.size_thread_pools(max(plan.config.threads_a_product, plan.config.updates_abreast))
        closing.enter_context(backend.limit_blas_threads(plan.config.threads_a_product))
        backend.free_compiled_code()
        with backend.without_collections():
            supervisor = Supervisor(plan, folder.path, callbacks)
            if own_process:  # Nor need later collections walk them, or the one at exit.
                gc.freeze()
        folder.remove_partial_files()
        trust.remember(plan.settings, flag_files.write(plan.settings))  # Before it is written, in case of a kill.
        tell = functools.partial(on_progress, folder.path) if on_progress else lambda finished: None
        try:
            summary = _execute_shielded(supervisor, own_process and not plan.config.eager, tell)
        finally:
            with _signals_end_the_process() if own_process else contextlib.nullcontext():
                supervisor.close()
        tell(True)
        return Result(folder.path, summary)


def _cleared_to_resume(given: Settings) -> Settings:
    """Comes before the folder is touched. A saved algorithm that may be imported counts as given from here on."""
    if "run_dir" not in given:
        raise UsageError("--resume needs to know which run. Add --run_dir.")
    saved = Path(given["run_dir"], RunFolder.SETTINGS).expanduser()
    registry.require_consent(saved, given, registry.options_for(given))
    name = given.get("algo") or registry.saved_algorithm(given)
    return given | {"algo": name} if name else given


def _execute_shielded(supervisor: "Supervisor", with_console: bool, tell: Callable[[bool], None]) -> State:
    """Runs on another thread, so that an interrupt lands here and never in the middle of a write."""
    interrupt: BaseException | None = None
    call = Call(supervisor.execute, with_console).start("supervisor")
    while True:
        try:
            if call.wait(_PROGRESS_SECONDS):
                break
            if supervisor.has_files and not interrupt:
                tell(False)
        except BaseException as caught:  # From the keyboard, or from `tell`.
            if interrupt:
                supervisor.hurry()
                if not call.wait(_LAST_SECONDS):
                    raise
            interrupt = interrupt or caught
            supervisor.interrupt("sigterm" if isinstance(caught, Terminated) else "sigint")
    summary = call.result()
    if interrupt:
        raise interrupt
    return summary


@contextlib.contextmanager
def _signals_end_the_process() -> Iterator[None]:
    """Once all is saved. Python's handlers would never run beside a close() that hangs with the GIL."""
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    before = {number: signal.signal(number, signal.SIG_DFL) for number in numbers if callable(signal.getsignal(number))}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
