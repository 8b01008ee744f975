"""A picture of an environment's frame stacks, so that a person can see their order and what a reset does."""

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

from tf_a3c.envs import frames, probe, trials

_SHOWN_STEPS = (0, 1, 2, 30, 31)  # Of the first episode; then a reset and the step after it.
_CELL, _CAPTION, _MARGIN = 126, 16, 70


def draw(env: gym.Env) -> Image.Image:
    """One stack a row, oldest frame on the left. A frame's number is the step that produced it."""
    actions, rows = trials.RandomActions(probe.task_of(env).actions), []
    for seed, shown in enumerate((_SHOWN_STEPS, (0, 1))):
        stack, info = trials.checked_reset(env, seed)
        rows.append((0, np.array(stack)))
        for step in range(1, shown[-1] + 1):
            stack, _, terminated, truncated, info = trials.checked_step(env, actions.draw(info))
            if step in shown and np.array(stack).shape == rows[0][1].shape:  # A terminal one may be anything.
                rows.append((step, np.array(stack)))
            if terminated or truncated:
                break
    sheet = Image.new("RGB", (_MARGIN + len(rows[0][1]) * (_CELL + 4), len(rows) * (_CELL + _CAPTION + 4)), "white")
    pen = ImageDraw.Draw(sheet)
    for row, (step, stack) in enumerate(rows):
        top = row * (_CELL + _CAPTION + 4) + _CAPTION
        pen.text((6, top + _CELL // 2), f"step {step}" if step else "reset", "black")
        for column, frame in enumerate(stack):
            left = _MARGIN + column * (_CELL + 4)
            sheet.paste(frames.picture(frame).resize((_CELL, _CELL), Image.Resampling.NEAREST), (left, top))
            pen.text((left, top - 13), f"frame {max(0, step - (len(stack) - 1 - column))}", "black")
    return sheet
