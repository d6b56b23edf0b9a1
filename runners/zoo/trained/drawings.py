"""Draws simple pictures of things that an ImageNet classifier knows."""

from collections.abc import Callable

import numpy as np

SIZE = 224
_MEAN, _STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])  # of ImageNet's channels
_WHITE, _BLACK = (0.95, 0.95, 0.95), (0.05, 0.05, 0.05)
Colour = tuple[float, float, float]
Layers = list[tuple[np.ndarray | float, Colour]]  # from the back: how much of each pixel a colour covers


def draw(subject: str, random: np.random.Generator) -> np.ndarray:
    """Return a normalised [3, SIZE, SIZE] image, at a random scale and offset and with a little grain."""
    scale, (left, top) = random.uniform(0.9, 1.15), random.uniform(-0.08, 0.08, 2)
    steps = np.linspace(-scale, scale, SIZE)
    x, y = np.meshgrid(steps + left, steps + top)
    image = np.zeros((SIZE, SIZE, 3))
    for cover, colour in SUBJECTS[subject](x, y):
        image += np.clip(cover, 0.0, 1.0)[..., None] * (np.array(colour) - image)
    pixels = np.rint(255 * np.clip(image + random.uniform(-0.02, 0.02, image.shape), 0, 1))
    return ((pixels / 255 - _MEAN) / _STD).transpose(2, 0, 1).astype(np.float32)


def _ball(x: np.ndarray, y: np.ndarray, colour: Colour, ground: Colour) -> Layers:
    """Shade a ball that is lit from the upper left."""
    inside = np.hypot(x, y) < 0.65
    return [(1.0, ground), (inside, colour), (inside * 0.45 * np.hypot(x + 0.25, y + 0.3) ** 2, _BLACK)]


def _tennis_ball(x: np.ndarray, y: np.ndarray) -> Layers:
    seams = (abs(np.hypot(abs(x) - 0.85, y) - 0.6) < 0.03) & (np.hypot(x, y) < 0.65)
    return [*_ball(x, y, (0.8, 0.92, 0.2), (0.2, 0.35, 0.55)), (seams, _WHITE)]


def _ping_pong_ball(x: np.ndarray, y: np.ndarray) -> Layers:
    return _ball(1.6 * x, 1.6 * y, _WHITE, (0.05, 0.25, 0.5))


def _crossword(x: np.ndarray, y: np.ndarray) -> Layers:
    column, row = np.floor(5 * x), np.floor(5 * y)
    blocks = (3 * column + 5 * row + column * row * row) % 7 < 2
    return [(1.0, _WHITE), (blocks | (5 * x % 1 < 0.07) | (5 * y % 1 < 0.07), _BLACK)]


def _clock(x: np.ndarray, y: np.ndarray) -> Layers:
    radius, hour = np.hypot(x, y), np.arctan2(y, x) * 6 / np.pi
    marks = (abs(hour - np.rint(hour)) < 0.06) & (abs(radius - 0.62) < 0.07)
    hands = ((abs(x) < 0.02) & (abs(y + 0.24) < 0.3)) | ((abs(y - x / 2) < 0.03) & (abs(x - 0.15) < 0.2))
    return [(1.0, (0.75, 0.7, 0.6)), (radius < 0.82, _BLACK), (radius < 0.75, _WHITE), (marks | hands, _BLACK)]


def _chain_link_fence(x: np.ndarray, y: np.ndarray) -> Layers:
    wires = (3 * (x + 0.8 * y) % 1 < 0.1) | (3 * (x - 0.8 * y) % 1 < 0.1)
    return [(1.0, (0.5, 0.7, 0.95)), (4 * y, (0.2, 0.45, 0.15)), (wires, (0.3, 0.3, 0.32))]


def _picket_fence(x: np.ndarray, y: np.ndarray) -> Layers:
    across = abs(4 * x % 1 - 0.5)
    wood = ((across < 0.3) & (y > 0.5 * across - 0.55) & (y < 0.8)) | (abs(abs(y - 0.2) - 0.35) < 0.04)
    return [(1.0, (0.5, 0.7, 0.95)), (y > -0.1, (0.2, 0.45, 0.15)), (wood, _WHITE)]


def _envelope(x: np.ndarray, y: np.ndarray) -> Layers:
    paper = (abs(x) < 0.8) & (abs(y) < 0.5)
    folds = (abs(y - 0.15 + 0.8 * abs(x)) < 0.015) | ((abs(y - 0.62 * abs(x)) < 0.01) & (abs(x) > 0.1))
    return [(1.0, (0.35, 0.25, 0.2)), (paper, (0.95, 0.92, 0.82)), (0.5 * (paper & folds), _BLACK)]


def _spider_web(x: np.ndarray, y: np.ndarray) -> Layers:
    radius, spoke = np.hypot(x, y), np.arctan2(y, x) * 8 / np.pi
    turn = spoke - np.rint(spoke)
    threads = (abs(turn) * radius < 0.015) | (10 * radius * (1 + 0.1 * abs(turn)) % 1 < 0.1)
    return [(1.0, (0.05, 0.15, 0.08)), (0.8 * threads, _WHITE)]


SUBJECTS: dict[str, Callable[[np.ndarray, np.ndarray], Layers]] = {
    "tennis ball": _tennis_ball,
    "ping-pong ball": _ping_pong_ball,
    "crossword": _crossword,
    "clock": _clock,
    "chain-link fence": _chain_link_fence,
    "picket fence": _picket_fence,
    "envelope": _envelope,
    "spider web": _spider_web,
}
