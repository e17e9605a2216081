"""Gives an id that has features, but no ratings, the row that a linear map of them predicts.

A map is float32 [features + 1, the width of `Parameters.regressed`]. Its last row is a constant.
"""

import numpy as np

from gpucf.data.features import Coding, Features
from gpucf.data.ids import IdMap
from gpucf.data.matrix import RatingMatrix
from gpucf.device.cpu.sparse import sparse_product
from gpucf.trained.archive import Arrays, prefixed, under
from gpucf.trained.model import TrainedModel
from gpucf.trained.profile import FEATURES_WORTH, SIDES, DataProfile, Side


def mapped(feature_map: np.ndarray, features: RatingMatrix, threads: int) -> np.ndarray:
    return sparse_product(features, feature_map[:-1], True, threads) + feature_map[-1]


def features_share(counts: np.ndarray) -> np.ndarray:
    """float32 [rows, 1]: what features are worth beside so many ratings."""
    return (FEATURES_WORTH / (FEATURES_WORTH + counts)).astype(np.float32)[:, None]


def newcomer_rows(profile: DataProfile, side: Side, rows: np.ndarray) -> np.ndarray:
    """The place of each of the model's `rows` among its newcomers, or -1."""
    if side not in profile.newcomers:
        return np.full(len(rows), -1)
    return profile.newcomers[side].ids.lookup(profile.ids(side).take(rows))


def fill_newcomers(model: TrainedModel, side: Side, threads: int) -> None:
    """Write their rows in place, except where an update has brought ratings since."""
    newcomers = model.newcomers[side]
    rows = model.ids(side).lookup(newcomers.ids.column)
    places = np.flatnonzero((rows >= 0) & (np.append(model.counts(side), 0)[rows] == 0))
    features = newcomers.matrix.take(places)
    for learner, feature_map in zip(model.learners, model.feature_maps[side], strict=True):
        learner.set_regressed(side, rows[places], mapped(feature_map, features, threads))


def to_file(model: TrainedModel) -> tuple[dict[str, object], Arrays]:
    """The codings, and the arrays."""
    arrays: Arrays = {}
    for side, newcomers in model.newcomers.items():
        cells = {name: getattr(newcomers.matrix, name) for name in ("offsets", "columns", "values")}
        maps = {str(number): one for number, one in enumerate(model.feature_maps[side])}
        for name, part in {"ids": newcomers.ids.to_arrays(), "cells": cells, "maps": maps}.items():
            arrays |= prefixed(f"{side}_features.{name}", part)
    return {side: one.coding.to_file() for side, one in model.newcomers.items()}, arrays


def from_file(
    codings: dict[str, dict], arrays: Arrays
) -> tuple[dict[Side, Features], dict[Side, list[np.ndarray]]]:
    newcomers, feature_maps = {}, {}
    for side in filter(codings.__contains__, SIDES):
        coding, own = Coding.from_file(codings[side]), under(f"{side}_features", arrays)
        matrix = RatingMatrix(**under("cells", own), item_count=coding.feature_count)
        newcomers[side] = Features(IdMap.from_arrays(under("ids", own)), matrix, coding)
        feature_maps[side] = list(under("maps", own).values())
    return newcomers, feature_maps
