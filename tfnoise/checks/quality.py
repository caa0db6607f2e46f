"""Blank, dark, washed-out and blurred pictures."""

from typing import NamedTuple

import numpy as np

KINDS = ("blank", "dark", "bright", "blurred")
_POOR = np.array([3, 70, 80, 0.5])
_OF_USUAL = np.array([0.1, 0.35, 0.35, 0.5])
_SMALLEST_CLASS = 5


class Quality(NamedTuple):
    kind: np.ndarray  # [N]: "", or one of KINDS
    score: np.ndarray  # [N]: above 1 for a poor picture


def measure_quality(pixels: np.ndarray) -> np.ndarray:
    """[N, 4] from [N, H, W, 3] uint8: for each of KINDS, a measure that is low in such a picture."""
    count = len(pixels)
    red, green, blue = np.moveaxis(pixels, 3, 0)
    grey = pixels @ np.array([0.299, 0.587, 0.114], np.float32)
    light = np.maximum(np.maximum(red, green), blue).reshape(count, -1)
    tail = light.shape[1] // 100
    levels = np.sort(grey.reshape(count, -1))
    highlights = np.sort(light, kind="stable")[:, -1 - tail]
    sharpness = []
    for lines in (grey, grey.transpose(0, 2, 1)):
        fine = lines[:, 1:-3] + lines[:, 3:-1] - 2 * lines[:, 2:-2]
        coarse = lines[:, :-4] + lines[:, 4:] - 2 * lines[:, 2:-2]
        powers = [np.einsum("nyx,nyx->n", one * one, one * one) for one in (fine, coarse)]
        sharpness.append((powers[0] / (powers[1] + 1e-6)) ** 0.25)
    return np.column_stack(
        [
            levels[:, -1 - tail // 10] - levels[:, tail // 10],
            highlights,
            255 - levels[:, tail],
            np.min(sharpness, 0) - 0.25,
        ]
    ).astype(np.float32)


def find_poor_quality(measures: np.ndarray, labels: np.ndarray) -> Quality:
    limits = np.minimum(_POOR, _OF_USUAL * np.median(measures, axis=0))
    scores = limits / measures.clip(1e-3)
    is_poor = scores > 1
    return Quality(np.where(is_poor.any(axis=1), np.array(KINDS)[is_poor.argmax(axis=1)], ""), scores.max(axis=1))
