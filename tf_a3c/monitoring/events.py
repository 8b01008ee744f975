"""TensorBoard's event files, written from the calling thread."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


class Events:
    """Every write is inside `optional`, which keeps a failure from the run."""

    def __init__(self, folder: Path, first_step: int, optional: Callable[[str], AbstractContextManager[None]]) -> None:
        self._path, self._optional = folder / f"events.out.tfevents.{time.time_ns()}", optional
        self._write(Event(file_version="brain.Event:2"))
        # Tells TensorBoard to drop what an interrupted run logged after the checkpoint.
        self._write(Event(step=first_step + 1, session_log=SessionLog(status=SessionLog.START)))

    def scalars(self, step: int, values: dict[str, float]) -> None:
        scalars = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._write(Event(step=step, summary=Summary(value=scalars)))

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        with self._optional("TensorBoard's events"):
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                RecordWriter(file).write(event.SerializeToString())
