"""Shows an environment's rendered frames in a window, or records them."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import gymnasium as gym
import numpy as np

from tf_a3c.errors import RunError, UsageError, one_line
from tf_a3c.saving import atomic

Sink = Callable[[np.ndarray], None]
_FASTEST_GIF = 50  # Frames a second. Viewers slow a faster one down, so frames are dropped.
_REMEDY = "Give it render_mode='rgb_array' in its metadata and constructor, or drop --render and --video."
# A palette for each frame: ffmpeg's fixed one shifts colours, and one for the whole film would hold it in memory.
_GIF_FILTER = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"


@contextlib.contextmanager
def showing(env: gym.Env, in_window: bool, video: str | None) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each reset and step."""
    if not in_window and not video:
        yield lambda: None
        return
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        if in_window:
            raise UsageError("--render needs a display, and there is none. Use --video=FILE.gif.")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    if env.render_mode != "rgb_array":
        raise UsageError(f"this environment cannot render. {_REMEDY}")
    rate = env.metadata.get("render_fps") or 30
    sinks: list[Sink] = []

    def show() -> None:
        frame = _frame(env)
        if not sinks:  # The first frame tells their size.
            size = frame.shape[1], frame.shape[0]
            sinks.extend([closing.enter_context(_recording(Path(video), size, rate))] if video else [])
            sinks.extend([closing.enter_context(_window(size, rate))] if in_window else [])
        for sink in sinks:
            sink(frame)

    with contextlib.ExitStack() as closing:
        yield show


def _frame(env: gym.Env) -> np.ndarray:
    try:
        frame = np.asarray(env.render())
    except Exception as error:
        raise UsageError(f"this environment cannot render: {one_line(error)}. Mend that, or drop the flag.") from error
    if frame.ndim != 3 or frame.shape[2] not in (3, 4):
        raise UsageError(f"this environment's render returns no image. {_REMEDY}")
    return np.ascontiguousarray(frame[..., :3], np.uint8)


@contextlib.contextmanager
def _recording(path: Path, size: tuple[int, int], rate: float) -> Iterator[Sink]:
    """Frames stream to ffmpeg, so a long game takes no memory."""
    import imageio_ffmpeg

    if path.suffix.lower() not in (".gif", ".mp4") or path.is_dir():
        raise UsageError(f"--video={path}: name a file that ends in .gif or .mp4.")
    dropping = f"fps={_FASTEST_GIF}:eof_action=pass," if rate > _FASTEST_GIF else ""
    filters = ["-vf", dropping + _GIF_FILTER]
    gif = {"codec": "gif", "pix_fmt_out": "pal8", "macro_block_size": 1, "output_params": filters}
    options = gif if path.suffix.lower() == ".gif" else {"macro_block_size": 2}
    with contextlib.ExitStack() as closing:
        try:
            partial = closing.enter_context(atomic.replacing(path.absolute()))
            partial.touch()
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}. Choose another --video.") from None
        writer = imageio_ffmpeg.write_frames(str(partial), size, fps=rate, ffmpeg_log_level="error", **options)
        closing.callback(writer.close)
        writer.send(None)

        def write(frame: np.ndarray) -> None:
            try:
                writer.send(frame)
            except OSError as error:
                raise RunError(f"ffmpeg stopped while writing {path}. Check that the disk has room.") from error

        yield write


@contextlib.contextmanager
def _window(size: tuple[int, int], rate: float) -> Iterator[Sink]:
    import pygame

    zoom = max(1, 640 // max(size))
    try:
        pygame.display.init()
        screen = pygame.display.set_mode((size[0] * zoom, size[1] * zoom))
    except pygame.error as error:
        raise UsageError(f"--render cannot open a window ({error}). Use --video=FILE.gif.") from None
    pygame.display.set_caption("tf_a3c")
    clock = pygame.time.Clock()

    def show(frame: np.ndarray) -> None:
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            raise KeyboardInterrupt
        surface = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        screen.blit(pygame.transform.scale(surface, screen.get_size()), (0, 0))
        pygame.display.flip()
        clock.tick(rate)

    try:
        yield show
    finally:
        pygame.display.quit()
