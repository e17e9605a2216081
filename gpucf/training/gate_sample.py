"""Holds out some ratings that are new to the model to be replaced, and learns them afterwards.

So `publish` can judge both models fairly, and the new one still ends with every rating learnt.
"""

import logging
from dataclasses import replace

import numpy as np

from gpucf.comm.streams import Stream
from gpucf.comm.team import Team, gather_values
from gpucf.data.ids import IdMap
from gpucf.data.matrix import RatingMatrix, offsets_of
from gpucf.data.partition import Partition
from gpucf.data.ratings import Ratings
from gpucf.data.splits import held_out_mask, mask_between
from gpucf.device.cpu.statistics import item_counts
from gpucf.evaluation.export_checks import (
    check_old_pairs,
    check_size_and_age,
    misfit_sums,
    refusal,
)
from gpucf.evaluation.publishing import LEAST_PAIRS
from gpucf.io.locations import PathLike, located
from gpucf.serving.folding import learn
from gpucf.serving.updating import before_updates, brought_by_updates
from gpucf.trained.model import TrainedModel
from gpucf.trained.model_file import read_model
from gpucf.trained.origin import GateSample
from gpucf.trained.profile import rows_in, trained_rows
from gpucf.trained.seen import ItemLists
from gpucf.training.inputs import Inputs
from gpucf.training.session import Session

log = logging.getLogger("gpucf")
SALT = 0x6A7E6A7E6A7E6A7E  # sets the sample apart from a split by the same seed
# The sample is small: only the users' rows learn it afterwards, and never the items'.
SHARE, SMALL_SAMPLE, LARGE_SAMPLE = 0.01, 200, 10_000
STEP, MOST_SCANNED = 1 / 16, 0.5  # of the pairs; the step bounds the memory


def hold_out_sample(
    session: Session,
    inputs: Inputs,
    latest_times: list[float],
    replaces: TrainedModel | PathLike,
    warm_start: TrainedModel | None,
    seed: int,
) -> Partition | None:
    """Collective. The sample and the rest of this rank's ratings; None if there is no old model.

    An export that can be refused without training is refused here.
    """
    comm, threads, ratings = session.comm, session.threads, inputs.train
    if (old := _read(replaces, comm)) is None:
        return None
    count = _total(comm, len(ratings))
    check_size_and_age(np.full(2, count), latest_times, old)
    wanted = min(max(SHARE * count, SMALL_SAMPLE), LARGE_SAMPLE)

    trained, seed = before_updates(old), seed ^ SALT
    untimed = replace(ratings, timestamps=None, repeats=None)
    is_new = np.zeros(len(ratings), bool)
    scanned, on_old_items, on_any, sums = 0.0, 0, 0, np.zeros(3)
    while scanned < MOST_SCANNED and on_old_items < wanted:
        in_part = mask_between(ratings, scanned, scanned + STEP, seed, threads)
        part = untimed.select(in_part, threads=threads)
        is_unseen, pairs = old.untrained(part) | brought_by_updates(old, part), trained.align(part)
        is_old = ~is_unseen & pairs.known
        sums += misfit_sums(trained, pairs.users[is_old], pairs.items[is_old], pairs.values[is_old])
        if warm_start and warm_start is not old:
            is_unseen &= ~warm_start.trained_on(part) | brought_by_updates(warm_start, part)
        is_new[in_part] = is_unseen
        on_old_items += _total(comm, np.count_nonzero(is_unseen & (pairs.items >= 0)))
        on_any += _total(comm, np.count_nonzero(is_unseen))
        scanned += STEP
    check_old_pairs(old, np.sum(gather_values(comm, sums.tolist()), axis=0), scanned)

    # On an item that the old model lacks even a broken model would win, so those are a last resort.
    is_old_item = trained_rows(rows_in(trained.items, ratings.items), trained.item_counts) >= 0
    for is_allowed, found in (is_old_item, on_old_items), (np.ones_like(is_old_item), on_any):
        share = scanned * wanted / max(found, wanted)
        places = np.flatnonzero(is_new & held_out_mask(ratings, share, seed, threads))
        places = places[is_allowed[ratings.matrix.columns[places]]]
        places = _sparing_last_ratings(session, ratings.matrix, places)
        if (size := _total(comm, len(places))) >= LEAST_PAIRS:
            log.info("Holding out %s new ratings to compare the models on.", f"{size:,}")
            is_new[:] = False
            is_new[places] = True
            return Partition(ratings, is_new, not inputs.is_borrowed, threads)
    raise refusal(
        f"Too few of the {count:,} ratings are new to the old model: {size} can be held out to "
        f"compare on, and {LEAST_PAIRS} are needed. Is this the export that it was trained on? "
        "Run again when more have come."
    )


def _read(replaces: TrainedModel | PathLike, comm: Team) -> TrainedModel | None:
    if isinstance(replaces, TrainedModel):
        return replaces
    return read_model(replaces) if gather_values(comm, located(replaces).exists())[0] else None


def _total(comm: Team, count: int | np.integer) -> int:
    return sum(gather_values(comm, int(count)))


def _sparing_last_ratings(session: Session, matrix: RatingMatrix, places: np.ndarray) -> np.ndarray:
    """Collective. `places` without those of a user or an item that would have none to train on."""
    users, items = np.searchsorted(matrix.offsets, places, "right") - 1, matrix.columns[places]
    left_to_users = np.diff(matrix.offsets) - np.bincount(users, minlength=matrix.user_count)
    own = item_counts(matrix, session.threads) - np.bincount(items, minlength=matrix.item_count)
    left_to_items = session.comm.allreduce(own).wait()
    return places[(left_to_users[users] > 0) & (left_to_items[items] > 0)]


def gather_sample(
    model: TrainedModel, split: Partition, users: IdMap, session: Session
) -> GateSample:
    """Collective. What rank 0 needs to judge `model`, which has not yet learnt the sample.

    `users` are those of all ranks.
    """
    comm, is_sampled = session.comm, np.diff(split.held.matrix.offsets) > 0
    rows = np.flatnonzero(is_sampled)

    def whole(array: np.ndarray) -> np.ndarray:
        return Stream.of(array, comm).collect(everywhere=False)

    first_row = sum(gather_values(comm, len(is_sampled))[: comm.rank])
    users = users.some(whole(first_row + rows))

    def of_sampled_users(ratings: Ratings) -> Ratings:
        counts = np.diff(ratings.matrix.offsets)
        ratings = replace(ratings, timestamps=None, repeats=None)
        own = ratings.select(is_sampled.repeat(counts), threads=session.threads).matrix
        offsets = offsets_of(whole(counts[rows]))
        matrix = RatingMatrix(offsets, whole(own.columns), whole(own.values), own.item_count)
        return replace(ratings, users=users, matrix=matrix)

    rest = of_sampled_users(split.rest)
    seen = ItemLists(rest.matrix.offsets, rest.matrix.columns)
    model = replace(
        model.with_rows("user", lambda array: whole(array[rows])), users=users, seen=seen
    )
    return GateSample(of_sampled_users(split.held), rest, model)


def learn_sample(model: TrainedModel, sample: Ratings, session: Session) -> TrainedModel:
    """Collective. Folds `sample` into this rank's users, in place. Their seen lists hold it."""
    chosen, repeated = np.ones(len(sample), bool), np.zeros(len(sample), bool)
    model = model.with_rows("user", lambda array: array)  # drops what was cached from the old rows
    learn(model, model, "user", model.align(sample), chosen, repeated, session.threads)
    added = session.comm.allreduce(item_counts(sample.matrix, session.threads)).wait()
    return replace(model, item_counts=model.item_counts + added)
