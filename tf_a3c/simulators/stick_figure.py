"""The runner from the side, with a camera that follows its pelvis."""

import math
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw

WIDTH, HEIGHT, GROUND, PIXELS_A_METRE = 320, 240, 215, 110
# Far to near: the bodies along each limb, and its colour.
_LIMBS = (
    (("femur_l", "tibia_l", "talus_l", "calcn_l", "toes_l"), "steelblue"),
    (("femur_r", "torso", "head"), "dimgray"),
    (("femur_r", "tibia_r", "talus_r", "calcn_r", "toes_r"), "darkorange"),
)


def draw(place: Callable[[str], tuple[float, float]]) -> np.ndarray:
    """`place` gives a body's x and y in metres. -> [HEIGHT, WIDTH, 3]"""
    camera, image = place("pelvis")[0], Image.new("RGB", (WIDTH, HEIGHT), "white")
    pen = ImageDraw.Draw(image)

    def pixel(x: float, y: float) -> tuple[float, float]:
        return WIDTH / 2 + (x - camera) * PIXELS_A_METRE, GROUND - y * PIXELS_A_METRE

    pen.rectangle((0, GROUND, WIDTH, HEIGHT), "gainsboro")
    for metre in range(math.floor(camera) - 2, math.floor(camera) + 3):
        pen.text(pixel(metre, 0), f"| {metre} m", "black")
    for bodies, colour in _LIMBS:
        pen.line([pixel(*place(body)) for body in bodies], colour, width=5, joint="curve")
    x, y = pixel(*place("head"))
    pen.ellipse((x - 11, y - 11, x + 11, y + 11), "dimgray")
    return np.asarray(image)
