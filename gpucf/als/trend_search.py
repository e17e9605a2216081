"""Chooses the trend that best predicts the latest clicks, for a model that has forgotten them."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpucf.comm.team import gather_values
from gpucf.data.ratings import Ratings
from gpucf.data.time_splits import Timed
from gpucf.data.time_units import DAY, as_moments
from gpucf.evaluation.evaluator import Lister
from gpucf.evaluation.metrics import PairedScores, ndcg_name
from gpucf.threads import slices
from gpucf.trained.targets import CLICKS
from gpucf.trained.trend import Trend
from gpucf.training.job import Job
from gpucf.training.recency import Recency

log = logging.getLogger("gpucf")
HALF_LIVES = 1 / 128, 1 / 32, 1 / 10, 1 / 3  # of the clicks' median age
USUAL_STRENGTH = 1.0
STRENGTHS = 0.5, USUAL_STRENGTH, 1.4
DEPTH = 20  # the length of a list
SAMPLE, GROUPS = 3000, 10  # users who are ranked; groups of those, to find the standard error
LEAST_USERS = 50
LEAST_GAIN, STANDARD_ERRORS = 0.05, 3
PIECE = 1 << 21


def _count(
    job: Job, is_click: np.ndarray, times: np.ndarray, half_life: float, now: float
) -> Trend:
    """Collective. The flagged ratings' trend, at a strength of 0. One with no time is old."""
    columns, sums = job.data.ratings.matrix.columns, np.zeros((2, len(job.data.item_counts)))
    for run in slices(len(columns), PIECE):
        items, ages = columns[run][is_click[run]], np.maximum(now - times[run][is_click[run]], 0)
        weights = np.nan_to_num(np.exp2(-ages / (half_life * DAY)))
        sums[0] += np.bincount(items, weights, minlength=sums.shape[1])
        sums[1] += np.bincount(items, minlength=sums.shape[1])
    recent, total = job.comm.allreduce(sums).wait()
    return Trend(half_life=half_life, strength=0.0, now=now, recent=recent, total=total)


def _first_times(ratings: Ratings) -> np.ndarray | None:
    if ratings.timestamps is None:
        return None
    return Timed(ratings.matrix, ratings.timestamps, ratings.repeats).first_times()


def _times_at(ratings: Ratings, moment: float) -> np.ndarray:
    """Each pair's latest time up to `moment`, in seconds; or a later one, if it has only such."""
    if ratings.timestamps is None:
        return np.full(len(ratings), np.nan)
    times = as_moments(ratings.timestamps)
    if ratings.repeats and moment < np.inf:
        earlier = ratings.repeats.where(as_moments(ratings.repeats.times) <= moment)
        times[earlier.places] = -np.inf
        np.maximum.at(times, earlier.places, as_moments(earlier.times))
    return times


def search_trend(
    job: Job,
    is_click: np.ndarray,
    half_life: float | None,
    unlearn: Callable[[np.ndarray], Callable[[np.ndarray], Lister]],
) -> Trend | None:
    """Collective. None unless one clearly betters the lists, or a `half_life` is given.

    `unlearn` makes a model without the flagged ratings, and gives its lister for any item gains.
    """
    recency, ratings = job.data.recency, job.data.ratings
    assert recency
    # Lists leave out what a user has chosen before, so only first choices can be predicted.
    cut = (Recency.of(_first_times(ratings), job.data.count, job.comm) or recency).cut
    times = _times_at(ratings, cut)
    is_latest = times > cut
    is_earlier = is_click & ~is_latest
    offsets, counts = ratings.matrix.offsets, job.data.user_counts
    has_earlier = counts > 0
    has_earlier[counts > 0] = np.logical_or.reduceat(is_earlier, offsets[:-1][counts > 0])
    future = ratings.select(is_latest & is_click & has_earlier.repeat(counts), threads=job.threads)
    age = (recency.now - recency.median) / DAY  # a few dates of 1970 do not stretch it
    half_lives = [half_life] if half_life else [age * share for share in HALF_LIVES]
    strength = USUAL_STRENGTH

    if job.total(int(np.count_nonzero(np.diff(future.matrix.offsets))))[0] >= LEAST_USERS:
        lister_for, evaluator = unlearn(is_latest), job.evaluator(future, CLICKS)
        evaluator.n, sample = DEPTH, evaluator.sample(SAMPLE)

        def score(lister: Lister, users: np.ndarray = sample) -> float:
            return evaluator.ranking([lister], users)[0].get(ndcg_name(DEPTH), 0.0)

        def best(trends: list[Trend]) -> Trend:
            return max(trends, key=lambda trend: score(lister_for(trend.gains)))

        counted = [_count(job, is_earlier, times, days, cut) for days in half_lives]
        trend = best([replace(one, strength=USUAL_STRENGTH) for one in counted])
        trend = best([replace(trend, strength=one) for one in STRENGTHS])
        listers = lister_for(trend.gains), lister_for(np.ones_like(trend.gains))
        group_of_user = future.users.hashes() % GROUPS
        groups = [sample & (group_of_user == group) for group in range(GROUPS)]
        by_group = np.array([[score(lister, users) for lister in listers] for users in groups])
        ndcg = PairedScores.of(ndcg_name(DEPTH), by_group.mean(axis=0).tolist(), by_group)
        least_gain = max(LEAST_GAIN * ndcg.old, STANDARD_ERRORS * ndcg.standard_error)
        log.info(
            "On the latest clicks, NDCG at %d is %.4f with the best trend and %.4f with none.",
            DEPTH,
            ndcg.new,
            ndcg.old,
        )
        strength = trend.strength
        if ndcg.new - ndcg.old > least_gain:
            half_life = trend.half_life
    if not half_life:
        return None
    log.info(
        "Lists follow a trend with a half-life of %.3g days, at a strength of %g.",
        half_life,
        strength,
    )
    times = _times_at(ratings, np.inf)
    trend = _count(job, is_click, times, half_life, recency.now)
    # `now` moves on to the last click, so that an update which repeats it does not count it again.
    last = times[times < recency.now + half_life * DAY].max(initial=recency.now)
    return replace(trend, strength=strength, now=max(gather_values(job.comm, float(last))))
