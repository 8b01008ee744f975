"""A drawing of an environment's frame stacks, so that a person can see their order and what a reset does."""

import gymnasium as gym
from PIL import Image, ImageDraw

from tf_a3c.envs import frames, probe, walks

_SHOWN_STEPS = (0, 1, 2, 30, 31)  # Of the first episode; then a reset and the step after it.
_CELL, _CAPTION, _MARGIN = 126, 16, 70


def draw(env: gym.Env) -> Image.Image:
    """One stack a row, oldest frame on the left. A frame's number is the step that produced it."""
    task, rows = probe.task_of(env), []
    for shown in (_SHOWN_STEPS, (0, 1)):
        for step, seen in enumerate(walks.wander(env, task, shown[-1])):
            if step in shown and not seen.warning:  # A terminal observation may be anything.
                rows.append((step, seen.encoded))
            if seen.ended:
                break
    sheet = Image.new("RGB", (_MARGIN + len(rows[0][1]) * (_CELL + 4), len(rows) * (_CELL + _CAPTION + 4)), "white")
    pen = ImageDraw.Draw(sheet)
    for row, (step, stack) in enumerate(rows):
        top = row * (_CELL + _CAPTION + 4) + _CAPTION
        pen.text((6, top + _CELL // 2), f"step {step}" if step else "reset", "black")
        for column, frame in enumerate(stack):
            left = _MARGIN + column * (_CELL + 4)
            sheet.paste(frames.for_showing(frame).resize((_CELL, _CELL), Image.Resampling.NEAREST), (left, top))
            pen.text((left, top - 13), f"frame {max(0, step - (len(stack) - 1 - column))}", "black")
    return sheet
