"""Converts between the parameters that the kernel trains and those that a model holds."""

import math

import numpy as np

from gpucf.algorithms.driver import State
from gpucf.algorithms.fpsgd.settings import Settings
from gpucf.algorithms.objectives import draw_weights
from gpucf.algorithms.training_data import TrainingData


def model_intercept(settings: Settings) -> float:
    return settings.units.shift + settings.units.scale * settings.units.intercept


def popularity_biases(item_counts: np.ndarray, biases: bool) -> np.ndarray:
    """What drawing negatives unevenly takes off the items' learnt scores."""
    return np.log(np.maximum(draw_weights(item_counts, biases), 1)).astype(np.float32)


def to_model_units(state: State, settings: Settings, data: TrainingData) -> None:
    """In place, on host arrays. Rows with no ratings lose their random start."""
    counts = data.user_counts, data.item_counts
    for name, arrays, count in zip(("user", "item"), state, counts, strict=True):
        arrays[f"{name}_factors"] *= math.sqrt(settings.units.scale)
        arrays[f"{name}_factors"][count == 0] = 0
        arrays[f"{name}_biases"] *= settings.units.scale
    if settings.ranking:
        state.shared["item_biases"] += popularity_biases(data.item_counts, settings.biases)
