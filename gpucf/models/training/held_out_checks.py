"""Refuses held-out ratings that cannot judge a model, before any training."""

import logging

import numpy as np

from gpucf.algorithms.held_out import Pairs, held_out_pairs
from gpucf.algorithms.job import Job
from gpucf.backends.ranking_protocol import ItemLists
from gpucf.data.ids import IdMap
from gpucf.data.ratings import Ratings
from gpucf.data.shards.ratings import gather_ratings
from gpucf.errors import DataError
from gpucf.models.knowledge import Knowledge
from gpucf.models.seen import holds
from gpucf.models.unknown_ids import FEW, Known, check_swapped, check_unknown, unknown_counts

log = logging.getLogger("gpucf")


def check_held_out(
    job: Job,
    users: IdMap,
    name: str,
    ratings: Ratings,
    warm_start: Knowledge | None,
    may_overlap: bool,
) -> None:
    """Collective. `users` are those of all ranks. A split of ours cannot overlap training."""
    data, comm, what = job.data, job.comm, f"{name} ratings"
    learnt = int(warm_start.trained_on(ratings).sum()) if warm_start else 0
    pairs = held_out_pairs(ratings, data)
    count, learnt, *unknowns = map(int, job.total(len(ratings), learnt, *unknown_counts(pairs)))
    if count == 0:
        raise DataError(f"There are no {what}. Hold out a larger share, or none.")
    if unknowns[2] > FEW * count:
        user_counts = np.concatenate(comm.allgather(data.user_counts).wait())
        whole = gather_ratings(ratings, comm, job.threads) if comm.size > 1 else ratings
        if comm.rank == 0:
            sides = Known(users, user_counts), Known(data.ratings.items, data.item_counts)
            check_swapped(what, *sides, whole, unknowns[2])
    check_unknown(what, count, *unknowns)
    if learnt:
        log.warning(
            "The warm-start model trained on %s of the %s %s, which flatters their score. The same "
            "seed (--seed) and test_size (--test-size) every time keep a pair held out.",
            *(f"{learnt:,}", f"{count:,}", what),
        )
    if may_overlap:
        _warn_of_overlap(job, name, pairs, count)


def _warn_of_overlap(job: Job, name: str, pairs: Pairs, count: int) -> None:
    matrix = job.data.ratings.matrix
    shared = holds(ItemLists(matrix.offsets, matrix.columns), pairs.users, pairs.items)
    [repeated] = job.total(int(shared.sum()))
    if repeated:
        log.warning(
            "%s of the %s %s pairs are training pairs too, which flatters their score%s. "
            "Take them out of one file, or use test_size (--test-size) on a single file.",
            *(f"{repeated:,.0f}", f"{count:,.0f}", name),
            " and makes training stop too late" * (name == "validation"),
        )
