"""Some clicks of some users, to steer a run by their lists at no cost to all other users."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpucf.data.matrix import RatingMatrix, offsets_of
from gpucf.data.ratings import Ratings
from gpucf.data.splits import pair_fractions
from gpucf.training.job import LEAST_SLICE, SLICE_SALT, Job

SHARE = 0.1  # of a chosen user's clicks


class UserSlice(NamedTuple):
    places: np.ndarray  # among this rank's training ratings
    ratings: Ratings


def user_slice(job: Job, is_click: np.ndarray, users: int) -> UserSlice | None:
    """Collective. From about that many `users`; None if they have too few clicks to spare."""
    ratings, counts = job.data.ratings, job.data.user_counts
    matrix, hashes = ratings.matrix, ratings.users.hashes()
    # With a single rating, a user cannot be on both sides.
    useful = job.total(float((1 - (1 - SHARE) ** counts[counts > 1]).sum()))[0]
    rows = np.flatnonzero((counts > 1) & (hashes / 2.0**64 * useful < users))
    starts = matrix.offsets[rows] - offsets_of(counts[rows])[:-1]
    owners = np.repeat(rows, counts[rows])
    places = np.repeat(starts, counts[rows]) + np.arange(len(owners))
    item_hashes = ratings.items.hashes()[matrix.columns[places]]
    is_aside = pair_fractions(hashes[owners], item_hashes, job.seed ^ SLICE_SALT) < SHARE
    is_aside &= is_click[places]
    left = np.bincount(owners[is_click[places] & ~is_aside], minlength=len(counts))
    is_aside &= left[owners] > 0
    owners, places = owners[is_aside], places[is_aside]
    if job.total(len(places))[0] < LEAST_SLICE:
        return None
    offsets = offsets_of(np.bincount(owners, minlength=len(counts)))
    aside = RatingMatrix(offsets, matrix.columns[places], matrix.values[places], matrix.item_count)
    return UserSlice(places, replace(ratings, matrix=aside, timestamps=None))
