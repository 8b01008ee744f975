"""Commands typed while a run trains in a terminal."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
import rich
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from tf_a3c.config import flag_files
from tf_a3c.core.parameter_server import ParameterServer
from tf_a3c.core.worker_factory import WorkerFactory
from tf_a3c.monitoring.keyboard import Keyboard
from tf_a3c.monitoring.recorder import Recorder
from tf_a3c.monitoring.terminal import Terminal
from tf_a3c.monitoring.watcher import Watcher
from tf_a3c.runtimes.stop import Stop

HELP = """\
Type a command, then Enter:
  u     pause or resume             p     print each episode, or stop doing so
  d     watch the agent, or stop    dd    watch, with action probabilities and value
  - +   watch faster or slower      e     show the settings
  w     show weight statistics      s     save now
  quit  save and exit               h     this help"""


class Console:
    def __init__(
        self, terminal: Terminal, recorder: Recorder, factory: WorkerFactory, server: ParameterServer, stop: Stop,
        set_paused: Callable[[bool], None], save: Callable[[], Path | None],
    ) -> None:  # fmt: skip
        self._say, self._recorder, self._factory, self._server = terminal.say, recorder, factory, server
        self._set_paused, self._paused = set_paused, False
        self._watcher: Watcher | None = None
        self._delay = 0.1
        self._commands: dict[str, Callable[[], None]] = {
            "u": self._toggle_pause,
            "p": self._toggle_episodes,
            "d": lambda: self._toggle_watching(detailed=False),
            "dd": lambda: self._toggle_watching(detailed=True),
            "-": lambda: self._change_delay(-0.1),
            "+": lambda: self._change_delay(0.1),
            "e": lambda: self._say(flag_files.write(recorder.settings).split("\n", 1)[1].strip()),
            "w": self._show_weights,
            "s": lambda: self._say(f"saved {save()}"),
            "quit": lambda: stop.request("quit"),
            **dict.fromkeys(("h", "help", "?"), lambda: self._say(HELP)),
        }
        self._keyboard = Keyboard()

    def poll(self) -> list[RenderableType]:
        """Runs what was typed, and returns what to draw under the progress bar."""
        for line in filter(None, self._keyboard.lines()):
            if line.lower() in self._commands:
                self._commands[line.lower()]()
            else:
                self._say(f"no command {line!r}; h lists them")
        hint = "paused; u and Enter resumes" if self._paused else "h and Enter for commands"
        prompt = Text.assemble("> ", self._keyboard.typed or (hint, "dim"))
        return [*(self._watcher.view if self._watcher else []), prompt]

    def close(self) -> None:
        self._keyboard.close()
        if self._watcher:
            self._watcher.close()

    def _toggle_pause(self) -> None:
        self._paused = not self._paused
        self._set_paused(self._paused)
        self._say("paused" if self._paused else "resumed")

    def _toggle_episodes(self) -> None:
        self._recorder.print_episodes = not self._recorder.print_episodes
        self._say(f"printing each episode: {'on' if self._recorder.print_episodes else 'off'}")

    def _toggle_watching(self, detailed: bool) -> None:
        if self._watcher and self._watcher.detailed == detailed:
            self._watcher.close()
            self._watcher = None
        else:
            self._watcher = self._watcher or Watcher(self._factory, self._server, self._delay)
            self._watcher.detailed = detailed

    def _change_delay(self, seconds: float) -> None:
        self._delay = float(np.clip(round(self._delay + seconds, 1), 0.01, 1.0))
        if self._watcher:
            self._watcher.delay = self._delay
        self._say(f"watching waits {self._delay:g} s a step")

    def _show_weights(self) -> None:
        table = Table("part", "shape", "mean", "std", "min", "max", box=None, header_style=None)
        for part, arrays in self._server.networks.layout.split(self._server.pull().weights).items():
            for array in arrays:
                table.add_row(part, str(array.shape), *(f"{f(array): .4f}" for f in (np.mean, np.std, np.min, np.max)))
        rich.print(table, file=(text := io.StringIO()))  # As text, since log.txt gets it too.
        self._say(text.getvalue().rstrip())
