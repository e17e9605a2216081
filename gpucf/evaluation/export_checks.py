"""Refuses a faulty export of the ratings: cut short, stale, or with its columns mixed up.

Held-out scores would not show such faults, so the data is compared with the old model's instead.
"""

import numpy as np

from gpucf.errors import RegressionError
from gpucf.trained.latest_times import staleness
from gpucf.trained.model import TrainedModel
from gpucf.trained.profile import SIDES, trained_rows

OVERRULE = "To replace it anyway, leave out max_regression (--max-regression) once."
MOST_SHRUNK = 0.1
MOST_LOST = 0.25  # of the old model's ratings may belong to ids that are gone
LEAST_KEPT = 0.5  # of the old model's pairs
# The old biases' squared error on old pairs, over what it was in training. Counts may add up.
MOST_MISFIT, MOST_MISFIT_OF_COUNTS = 1.1, 4.0
STANDARD_ERRORS = 3


def refusal(reason: str) -> RegressionError:
    return RegressionError(f"{reason} The old model is kept. {OVERRULE}")


def check_coverage(new: TrainedModel, old: TrainedModel, limit: float) -> None:
    """Refuse a model that lacks many of the old ids. Their held-out pairs would be missing too."""
    for side in SIDES:
        counts = old.counts(side)
        rows = trained_rows(new.ids(side).lookup(old.ids(side).column), new.counts(side))
        lost = counts[rows < 0].sum() / counts.sum()
        if lost > max(limit, MOST_LOST):
            raise refusal(
                f"The new model lacks {side}s that had {lost:.0%} of the old one's ratings. Is the "
                "data cut short?"
            )


def sizes(model: TrainedModel) -> np.ndarray:
    """The number of ratings, without and with the held-out ones.

    A larger test share shrinks only the first, and is no sign of a faulty export.
    """
    cut = model.summary.get("held_out", {})
    held_out = model.split.test_size if model.split else cut.get("share", 0)
    # Updates count too, unless the model cannot tell a rating that came twice.
    count = model.summary["ratings"] if model.seen is None else model.user_counts.sum()
    return count / np.array([1, 1 - held_out])


def check_size_and_age(now: np.ndarray, latest_times: list[float], old: TrainedModel) -> None:
    """Refuse data that has shrunk or is older. `now` holds the `sizes` of the new model.

    An export in time order that is cut short, or stale, keeps its ids and may even score better.
    """
    before = sizes(old)
    if (now < (1 - MOST_SHRUNK) * before).all():
        raise refusal(
            f"The new model has {now[0]:,.0f} ratings, {1 - now[0] / before[0]:.0%} fewer "
            f"than the old one's {before[0]:,.0f}. Is the data cut short?"
        )
    if behind := staleness(latest_times, old.latest_times):
        raise refusal(
            f"The new model's data is older. {behind}. Is the export stale, or cut short?"
        )


def misfit_sums(
    old: TrainedModel, users: np.ndarray, items: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """The count, the sum and the sum of squares of the squared errors of the old biases."""
    errors = values.clip(*old.span) - old.baseline.predict(users, items, old.span)
    squares = np.square(errors, dtype=np.float64)
    return np.array([len(squares), squares.sum(), np.square(squares).sum()])


def check_old_pairs(old: TrainedModel, sums: np.ndarray, share: float) -> None:
    """The pairs that `old` trained on must still be there, with much the same values.

    A model of scrambled ratings beats the old one on new ratings that are scrambled alike.
    `sums` are the `misfit_sums` of such pairs, in a random `share` of the export.
    """
    count, expected = sums[0], share * old.summary["ratings"]
    if count + STANDARD_ERRORS * expected**0.5 < LEAST_KEPT * expected:
        raise refusal(
            f"The ratings hold only about {count / expected:.0%} of the pairs that the old model "
            "trained on. Are the user and item columns swapped (see --columns), or the ids changed?"
        )
    mean, mean_square = sums[1:] / max(count, 1)
    chance = STANDARD_ERRORS * (max(mean_square - mean**2, 0) / max(count, 1)) ** 0.5
    are_counts = old.liking and old.liking.kind == "counts"
    limit = MOST_MISFIT_OF_COUNTS if are_counts else MOST_MISFIT
    if mean - chance > limit * old.baseline.noise**2:
        raise refusal(
            "The pairs that the old model trained on have other values now: its biases miss them "
            f"by {mean**0.5:.4g}, and by {old.baseline.noise:.4g} in its training. Are the values "
            "shuffled, rescaled or from another column (see --columns)?"
        )
