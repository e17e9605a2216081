"""Keeps the held-out ratings that can judge a model, or refuses them before any training."""

import logging

import numpy as np

from gpucf.data.ids import IdMap
from gpucf.data.ratings import Ratings
from gpucf.data.shards.ratings import gather_ratings
from gpucf.errors import DataError
from gpucf.trained.profile import Pairs
from gpucf.trained.seen import holds
from gpucf.trained.unknown_ids import FEW, KnownIds, check_swapped, check_unknown, unknown_counts
from gpucf.training.job import Job

log = logging.getLogger("gpucf")


def fair_held_out(
    job: Job,
    users: IdMap,
    name: str,
    ratings: Ratings,
    split: str | None = None,
) -> Ratings | None:
    """Collective. `ratings` without the pairs that the model learns from, which would flatter it.

    `users` are those of all ranks. `split` is the kind of split that made `ratings`, if any.
    """
    pairs, what = job.data.align(ratings), f"{name} ratings"
    _check_ids(job, users, what, ratings, pairs)
    neither, warm_start = np.zeros(len(ratings), bool), job.warm_start
    shared = neither if split == "random" else holds(job.data.seen, pairs.users, pairs.items)
    inherited = warm_start.trained_on(ratings) & ~shared if warm_start else neither
    count, in_training, in_warm_start = job.total(len(ratings), shared.sum(), inherited.sum())
    if split not in (None, "random") and not job.total((pairs.users[~shared] >= 0).sum())[0]:
        log.warning("No user has both training ratings and new %s, so none is scored.", what)
        return None
    causes = []
    if in_training:
        causes.append(f"{in_training:,.0f} are training pairs too")
    if in_warm_start:
        causes.append(
            f"the warm-start model trained on {in_warm_start:,.0f} (the same --seed, "
            "--split and --test-size every time keep a pair held out)"
        )
    if not causes:
        return ratings
    finding = f"Of the {count:,.0f} {what}, {' and '.join(causes)}."
    if in_training + in_warm_start < count:
        # A split by time leaves a pair that repeats on both sides, which is no cause for alarm.
        level = logging.INFO if split and not in_warm_start else logging.WARNING
        log.log(level, "%s Only the others are scored.", finding)
        return ratings.select(~(shared | inherited), threads=job.threads)
    if not split:
        raise DataError(f"{finding} That leaves none to score. Give ratings that are held out.")
    log.warning("%s That leaves none to score.", finding)
    return None


def _check_ids(job: Job, users: IdMap, what: str, ratings: Ratings, pairs: Pairs) -> None:
    data, comm = job.data, job.comm
    totals = job.total(len(ratings), *unknown_counts(pairs))
    count, new_users, new_items, unknown = map(int, totals)
    if count == 0:
        raise DataError(f"There are no {what}. Hold out a larger share, or none.")
    if unknown > FEW * count:
        user_counts = np.concatenate(comm.allgather(data.evidence("user")).wait())
        whole = gather_ratings(ratings, comm, job.threads)
        if comm.rank == 0:
            known_items = KnownIds(data.items, data.evidence("item"))
            check_swapped(what, KnownIds(users, user_counts), known_items, whole, unknown)
    consequence = "the model learns nothing about those ids"
    check_unknown(what, count, new_users, new_items, unknown, consequence=consequence)
