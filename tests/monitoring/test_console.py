"""The progress bar and the console, through a real pseudo-terminal."""

import fcntl
import json
import os
import pty
import re
import select
import termios
import time

import psutil

from tests.helpers import ENVIRONMENT, start_main, wait_until


class Screen:
    def __init__(self, *flags):
        self.master, self.slave = pty.openpty()
        termios.tcsetwinsize(self.slave, (50, 140))
        self.process = start_main(
            *flags, stdin=self.slave, stdout=self.slave, stderr=self.slave, start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0), env={**ENVIRONMENT, "TERM": "xterm-256color"},
        )  # fmt: skip
        self.seen = b""

    def read(self):
        while select.select([self.master], [], [], 0)[0]:
            self.seen += os.read(self.master, 65536)
        return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", self.seen.decode(errors="ignore"))

    def type(self, command, expect):
        self.read()
        self.seen = b""
        os.write(self.master, command.encode() + b"\r")
        return wait_until(lambda: re.search(expect, self.read()))

    def steps(self):
        return int(self.type("", r"([\d,]+) steps ")[1].replace(",", ""))


def test_every_command(tmp_path):
    flags = [
        "--env=tests.toys:Pictures",
        "--network=small",
        "--frame_size=24",
        "--workers=2",
        "--eval_episodes=0",
    ]
    screen = Screen(*flags, f"--run_dir={tmp_path}")
    try:
        wait_until(lambda: re.search(r"return .* steps/s .* left", screen.read()))
        screen.type("h", "pause or resume")
        screen.type("nonsensd\x7fe", "no command 'nonsense'")
        screen.type("e", "--frame_size=24")
        screen.type("w", r"critic +\(256, 1\)")
        screen.type("p", r"worker \d  episode \d+  steps 6")
        screen.type("p", "each episode: off")

        screen.type("u", "paused")
        screen.type("s", r"saved .*checkpoints")
        assert (tmp_path / "export" / "actor.h5").exists()
        paused_at, cpu = screen.steps(), sum(psutil.Process(screen.process.pid).cpu_times()[:2])
        time.sleep(1)
        assert screen.steps() == paused_at
        assert sum(psutil.Process(screen.process.pid).cpu_times()[:2]) - cpu < 0.5  # Nothing spins.

        screen.type("d", "▀{24}")
        screen.type("dd", r"value \S+ +probabilities \d\.\d\d \d\.\d\d")
        screen.type("+", "waits 0.2 s")
        screen.type("-\r-\r-", "waits 0.01 s")
        screen.type("u", "resumed")
        wait_until(lambda: screen.steps() > paused_at)
        screen.type("u", "paused")
        screen.type("quit", "stopped by quit")
        assert wait_until(lambda: (screen.read(), screen.process.poll())[1] is not None)
    finally:
        screen.process.kill()
    assert screen.process.wait() == 0
    assert json.loads((tmp_path / "summary.json").read_text())["steps"] > paused_at
    assert termios.tcgetattr(screen.master)[3] & termios.ECHO
