"""Tables of features in training: their ids join the ratings', and get rows from a map."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from gpucf.comm.protocol import Communicator
from gpucf.comm.single import SingleCommunicator
from gpucf.comm.streams import broadcast
from gpucf.data.columns import Text
from gpucf.data.features import Features
from gpucf.data.id_table import plain_integers
from gpucf.data.ids import IdMap
from gpucf.data.matrix import RatingMatrix, offsets_of
from gpucf.data.ratings import Ratings
from gpucf.errors import OptionError
from gpucf.trained.feature_maps import features_share, fill_newcomers, mapped
from gpucf.trained.model import TrainedModel
from gpucf.trained.parameters import Parameters
from gpucf.trained.profile import SIDES, Side, other_side
from gpucf.training.job import Algorithm, Job
from gpucf.training.ridge import SparseRidge

log = logging.getLogger("gpucf")
RIDGE, STEPS = 10.0, 20
SHIFT_RIDGE = 0.003  # of the factors' whole variance


def read_table(source: Any, side: Side, known: IdMap, encoding: str) -> Features:
    """A table of features. If the `known` ids are integers, ids that are not are left out.

    A text id would make all ids sort as text, and so change the order of the ratings' rows.
    """
    from gpucf.io.feature_tables import read_features

    table = read_features(source, side, known, encoding)
    if known.is_text or not isinstance(ids := table.ids.column, Text):
        return table
    numbers, is_plain = plain_integers(ids)
    log.warning(
        "The ratings' %s ids are integers, so those of the table that are not are left out. "
        "To add them, give the table to update.",
        side,
    )
    rows = np.flatnonzero(is_plain)[np.argsort(numbers[is_plain])]
    return Features(IdMap(numbers[rows]), table.matrix.take(rows), table.coding)


def widened(ratings: Ratings, users: IdMap, items: IdMap) -> Ratings:
    """With empty rows and columns for the ids that `ratings` lack. The others keep their order."""
    matrix = ratings.matrix
    offsets, columns = matrix.offsets, matrix.columns
    if len(users) > len(ratings.users):
        counts = np.zeros(len(users), np.int64)
        counts[users.lookup(ratings.users.column)] = np.diff(offsets)
        offsets = offsets_of(counts)
    if len(items) > len(ratings.items):
        columns = items.lookup(ratings.items.column).astype(np.uint32)[columns]
    matrix = replace(matrix, offsets=offsets, columns=columns, item_count=len(items))
    return replace(ratings, users=users, items=items, matrix=matrix)


def check_features(
    options: Algorithm, sides: Collection[Side], warm_start: TrainedModel | None
) -> None:
    for side in SIDES:
        name = f"{side}_features (--{side}-features)"
        if side in sides and not options.takes_features:
            raise OptionError(f"{options.algorithm} cannot use {name}. Train fpsgd or als.")
        if warm_start and side in warm_start.newcomers and side not in sides:
            log.warning("The warm-start model had %s. This one has none, so forgets them.", name)


def with_features(job: Job, users: IdMap, features: dict[Side, Features]) -> Job:
    """Collective. `users` are those of all ranks."""
    user_counts = np.concatenate(job.comm.allgather(job.data.user_counts).wait())
    rated = {"user": (users, user_counts > 0), "item": (job.data.items, job.data.item_counts > 0)}
    newcomers = {side: table.without(*rated[side]) for side, table in features.items()}
    return replace(job, data=replace(job.data, newcomers=newcomers), features=features)


def with_feature_maps(model: TrainedModel, job: Job) -> TrainedModel:
    """Collective. Fits the maps, and fills this rank's rows of the newcomers in place."""
    tables = {side: features.of_ids(job.data.ids(side)) for side, features in job.features.items()}
    maps = {
        side: [_fit_map(job, side, table, learner) for learner in model.learners]
        for side, table in tables.items()
    }
    model = replace(model, feature_maps=maps)
    for side, table in tables.items():
        if model.chooser:
            _lift_rare_rows(job, side, table, model.chooser.vectors(side), maps[side][-1])
        fill_newcomers(model, side, job.threads)
    return model


def _lift_rare_rows(
    job: Job, side: Side, table: RatingMatrix, vectors: np.ndarray, feature_map: np.ndarray
) -> None:
    """Add a share of what its features predict to each row that has clicks, in place.

    ALS leaves a row of few clicks near 0, which would rank it below one that has only features.
    """
    counts = job.data.counts(side)
    shares = features_share(counts)
    shares[(counts == 0) | (np.diff(table.offsets) == 0)] = 0
    vectors += shares * mapped(feature_map, table, job.threads)


def _fit_map(job: Job, side: Side, table: RatingMatrix, learner: Parameters[Any]) -> np.ndarray:
    """Collective. A ridge regression from the features to the learner's rows.

    For a model of values, a row weighs as much as it has ratings, since errors are summed over
    ratings. For a model that ranks, all rows weigh the same.
    """
    comm, backend = _ranks_sharing(job, side), job.backend
    targets = learner.regressed(side)
    counts = np.where(np.diff(table.offsets) > 0, job.data.counts(side), 0)
    weights = (counts > 0 if learner.target.is_ranking else counts).astype(np.float32)
    if learner.target.is_ranking:
        targets = _with_lengths_evened(targets, weights, comm)
    own = [weights.sum(), np.count_nonzero(weights), *(weights @ targets)]
    total, rows, *sums = comm.allreduce(np.array(own, np.float64)).wait()
    mean = (np.array(sums) / max(total, 1)).astype(np.float32)
    weights *= rows / max(total, 1)
    ridge = SparseRidge(backend, comm, table, weights, RIDGE)
    coefficients = backend.to_host(ridge.fit(backend.to_device(targets - mean), STEPS))
    feature_map = np.vstack([coefficients, mean])
    if not learner.target.is_ranking:
        missed = targets - mapped(feature_map, table, job.threads)
        feature_map[-1] += _selection_shift(job, side, missed, learner.multipliers(side))
    return broadcast(feature_map, job.comm)  # each rank's card rounds in its own way


def _with_lengths_evened(
    vectors: np.ndarray, weights: np.ndarray, comm: Communicator
) -> np.ndarray:
    """Lengths become their square roots, so that a few popular rows do not dominate the map."""
    roots = np.einsum("rk,rk->r", vectors, vectors) ** 0.25
    total, count = comm.allreduce(np.array([weights @ roots, weights.sum()], np.float64)).wait()
    return vectors * (np.float32(total / max(count, 1)) / np.maximum(roots, 1e-15))[:, None]


def _selection_shift(
    job: Job, side: Side, missed: np.ndarray, multipliers: np.ndarray
) -> np.ndarray:
    """People rate what they chose, and like that more than its features say.

    This is the vector that best makes up, for each row of the other side, the mean score that the
    map has `missed` among that row's own ratings.
    """
    backend, other = job.backend, other_side(side)
    multiply = backend.sparse_product if side == "item" else backend.transposed_product
    sums = backend.to_host(multiply(job.data.matrix, backend.to_device(missed), weighted=False))
    gaps = np.einsum("rk,rk->r", sums, multipliers)
    right = job.comm.allreduce((gaps @ multipliers).astype(np.float64)).wait()
    weighted = multipliers * job.data.counts(other).astype(np.float32)[:, None]
    gram = (
        _ranks_sharing(job, other).allreduce((weighted.T @ multipliers).astype(np.float64)).wait()
    )
    factors = gram.diagonal()[:-1].sum() + 1e-30
    return np.linalg.solve(gram + SHIFT_RIDGE * factors * np.eye(len(gram)), right)


def _ranks_sharing(job: Job, side: Side) -> Communicator:
    """The ranks among which that side's rows are divided."""
    return job.comm if side == "user" else SingleCommunicator()
