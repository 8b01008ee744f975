"""One run: wires its parts together, supervises them, and shuts them down."""

import contextlib
import functools
import shlex
import threading
import time
import traceback
from pathlib import Path
from typing import Any

import numpy as np

from tf_a3c import workers
from tf_a3c.config import flag_files
from tf_a3c.config.defaults import BUDGETS
from tf_a3c.config.values import as_text
from tf_a3c.errors import RunError, cannot_write, one_line
from tf_a3c.ledger import Ledger, Stop
from tf_a3c.models.acting import Actors
from tf_a3c.models.networks import Networks
from tf_a3c.monitoring.console import Console
from tf_a3c.monitoring.evaluator import Evaluator
from tf_a3c.monitoring.keyboard import Keyboard
from tf_a3c.monitoring.recorder import Recorder
from tf_a3c.monitoring.terminal import Terminal, clock, readable
from tf_a3c.planning import Plan
from tf_a3c.runtimes import ray_cluster
from tf_a3c.runtimes.schedules import FreeSchedule, SeededSchedule
from tf_a3c.runtimes.threads import Runnable, Threads
from tf_a3c.saving import Saver
from tf_a3c.storage import atomic, checkpoints, warm_start
from tf_a3c.store import Store

_TICK_SECONDS = 0.1
_GRACE_SECONDS = 5.0  # How long a worker may take to notice that the run is over.


class Run:
    def __init__(self, plan: Plan, folder: Path) -> None:
        """Builds and traces everything. Nothing is written yet, so this may still refuse."""
        self._plan, self._config, self._folder = plan, plan.config, folder
        self._stop = Stop()
        self._state = plan.checkpoint[1] if plan.checkpoint else {}
        networks = Networks(plan.config, plan.task)
        self._store = store = Store(networks, Ledger(plan.config, self._stop, plan.probe_steps))
        if self._state:
            store.set_state(self._state["store"])
        elif plan.warm_start:
            store.start_from(*warm_start.merge(plan.warm_start, networks.layout, store.pull().weights))
        self._first_steps = store.ledger.steps
        self._workshop = workers.Workshop(Actors(networks), plan.make_env, self._stop.is_set)
        self._evaluator = Evaluator(self._workshop, store, self._stop)
        self._schedule = self._make_schedule()
        self._schedule.set_state(self._state.get("schedule", {}))
        self._ready = threading.Lock()
        self.has_files = False

    def interrupt(self, reason: str) -> None:
        """Safe from any thread."""
        self._evaluator.cancelled = True
        self._stop.request(reason)

    def execute(self, with_console: bool) -> dict[str, Any]:
        """Trains, saves, and returns the summary."""
        with contextlib.ExitStack() as closing:
            try:
                self._open_files(closing)
            except OSError as error:
                raise RunError(cannot_write(self._folder, error)) from error
            self.has_files = True
            threads = Threads(self._stop)
            self._guard(self._train, threads, with_console)
            self._stop.request("error")
            self._guard(self._wind_down, threads)
            summary = self._guard(self._save_last)
            self._terminal.end_bar()
            if self._stop.error:
                raise self._explain(self._stop.error) from self._stop.error
            self._say_farewell(summary)
            return summary

    def _make_schedule(self) -> FreeSchedule | SeededSchedule:
        config, plan, steps = self._config, self._plan, self._first_steps

        def build(index: int, store: Any) -> Runnable:
            if config.runtime != "ray":
                return workers.LocalWorker(self._workshop, store, index, steps)
            remote = functools.partial(workers.build_remote, config, plan.task, plan.make_env)
            return ray_cluster.RayWorker(index, config, remote, store, self._stop.is_set)

        indices = range(config.workers)
        if not config.deterministic:
            free = [build(index, self._store) for index in indices]
            return FreeSchedule(free, self._stop, self._start_clock, config.has_replay and config.save_replay)
        lagging: list[Any] = [workers.LaggingWorker(self._store, functools.partial(build, i)) for i in indices]
        evaluate = self._evaluator.evaluate_if_due if config.eval_episodes else lambda: None
        return SeededSchedule(lagging, self._stop, self._start_clock, np.random.default_rng([config.seed, 3]), evaluate)

    def _start_clock(self) -> None:
        if self._ready.acquire(blocking=False) and not self._stop.is_set():
            self._store.ledger.run_clock(True)

    def _open_files(self, closing: contextlib.ExitStack) -> None:
        plan, config = self._plan, self._config
        atomic.write_text(self._folder / "config.flags", flag_files.write(plan.settings))
        self._terminal = closing.enter_context(contextlib.closing(Terminal(self._folder / "log.txt", config.quiet)))
        recorder = Recorder(self._folder, self._store, self._terminal, plan.settings, self._state.get("recorder", {}))
        self._recorder = closing.enter_context(contextlib.closing(recorder))
        self._saver = Saver(self._folder, plan, self._store, recorder)
        self._terminal.say(
            f"{config.algo} on {as_text(config.env)}: {config.workers} workers × {config.envs_per_worker} "
            f"environments on {config.runtime}, seed {config.seed}, writing to {self._folder}"
        )
        for line in plan.warnings:
            self._terminal.warn(line)
        if plan.checkpoint:
            checkpoints.set_aside_after(plan.checkpoint[0])
            self._terminal.say(f"resuming from {plan.checkpoint[0]}")

    def _guard(self, function: Any, *arguments: Any) -> Any:
        """Whatever fails, the steps after it still run, so that the weights are saved if they can be."""
        try:
            return function(*arguments)
        except Exception as error:
            self._stop.fail(error)
            return None

    def _train(self, threads: Threads, with_console: bool) -> None:
        config = self._config
        self._store.ledger.check_budget()
        self._schedule.start(threads)
        if config.eval_episodes and not config.deterministic:
            threads.start("evaluator", self._evaluator.run, self._evaluator.abort)
        with contextlib.ExitStack() as closing:
            console = None
            if with_console and self._terminal.is_live and Keyboard.available():
                parts = (self._terminal, self._recorder, self._workshop, self._store, self._stop)
                console = closing.enter_context(contextlib.closing(Console(*parts, self._set_paused, self._save)))
            save_at = time.monotonic() + config.checkpoint_seconds
            while not self._stop.wait(_TICK_SECONDS):
                self._store.ledger.check_budget()  # The clock runs out even if every worker hangs.
                self._catch_up()
                self._terminal.show(self._recorder.status(), console.poll() if console else [])
                if time.monotonic() >= save_at:
                    self._save()
                    save_at = time.monotonic() + config.checkpoint_seconds

    def _set_paused(self, paused: bool) -> None:
        (self._schedule.unpaused.clear if paused else self._schedule.unpaused.set)()
        self._store.ledger.run_clock(not paused)

    def _catch_up(self) -> None:
        self._recorder.record(self._store.take_news())
        while not self._evaluator.finished.empty():
            self._recorder.record_evaluation(self._evaluator.finished.get())

    def _checkpoint(self, last: bool) -> None:
        with self._schedule.state() as schedule_state:
            if schedule_state is not None or last:
                self._catch_up()
                self._saver.checkpoint(schedule_state or {})

    def _save(self) -> Path | None:
        self._checkpoint(last=False)
        self._saver.export()
        self._saver.summarise(None)
        self._saver.plot(only_if_cheap=True)
        return self._saver.last_checkpoint

    def _wind_down(self, threads: Threads) -> None:
        self._schedule.unpaused.set()
        stuck = threads.join(_GRACE_SECONDS)
        self._store.ledger.run_clock(False)
        was_finished = self._store.ledger.steps == self._first_steps and self._recorder.best
        if stuck:
            self._terminal.warn(f"stopped waiting for {', '.join(stuck)}, still inside a step. See --env_timeout.")
        elif self._config.eval_episodes and self._stop.reason in BUDGETS and not was_finished:
            self._checkpoint(last=True)  # A last evaluation can be long, or hang.
            last = Threads(self._stop)
            last.start("evaluator", self._evaluator.evaluate_last, self._evaluator.abort)
            while not (last.wait(_TICK_SECONDS) or self._evaluator.cancelled):
                pass
            stuck = last.join(_GRACE_SECONDS)
        if "evaluator" not in stuck:
            self._evaluator.close()

    def _save_last(self) -> dict[str, Any]:
        self._checkpoint(last=True)
        self._recorder.write_event()
        self._saver.export()
        summary = self._saver.summarise("error" if self._stop.error else self._stop.reason)
        self._saver.plot(only_if_cheap=False)
        return summary

    def _explain(self, error: BaseException) -> RunError:
        checkpoint = self._saver.last_checkpoint
        if isinstance(error, OSError) and error.strerror:
            cause = cannot_write(self._folder, error)
        else:
            cause = str(error) if isinstance(error, RunError) else f"{one_line(error)}. See {self._folder / 'log.txt'}."
        line = f"{cause} The last good checkpoint is {checkpoint}." if checkpoint else cause
        self._terminal.log("".join(traceback.format_exception(error)) + f"error: {line}")
        return RunError(line)

    def _say_farewell(self, summary: dict[str, Any]) -> None:
        best = self._recorder.best_return
        score = "" if best is None else f"; best evaluation {readable(best)}"
        self._terminal.say(
            f"stopped by {summary['stopped_by']} after {summary['steps']:,} steps in {clock(summary['seconds'])} "
            f"({summary['steps_per_second']:,.0f} steps/s){score}\n"
            f"weights: {self._folder / ('export' if best is None else 'best') / 'actor.h5'}\n"
            f"watch:   python -m tf_a3c.play --run_dir={shlex.quote(str(self._folder))} --render"
        )
