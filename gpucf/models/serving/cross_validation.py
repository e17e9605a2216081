"""Scores a model's options, by training on parts of the ratings and testing on the rest."""

import logging
import statistics
from typing import TYPE_CHECKING, Any

from gpucf.data.ratings import Ratings
from gpucf.errors import OptionError
from gpucf.models.serving.new_ratings import require_ratings
from gpucf.options.serving import EvaluationOptions, ResamplingOptions

if TYPE_CHECKING:
    from gpucf.models.base import Model

log = logging.getLogger("gpucf")
FOLDS, TEST_SIZE = 5, 0.1
FOLD_SALT = 0xF01DF01D  # one side of a split by the same seed would leave some folds empty


def cross_validate(
    model: "Model",
    ratings: Ratings,
    folds: int | None = None,
    split: str | None = None,
    test_size: float | None = None,
    **scoring: Any,
) -> dict[str, Any]:
    """Each metric's mean, its standard deviation under "spread", and every run under "folds"."""
    ResamplingOptions(folds=folds, split=split, test_size=test_size)
    EvaluationOptions(**scoring)
    require_ratings(ratings)
    seed, threads = model.seed, model.threads
    if not (split or test_size):
        parts = ratings.folds(folds or FOLDS, seed ^ FOLD_SALT, threads=threads)
    elif folds:
        raise OptionError(
            "Give either folds (--folds), or split (--split) and test_size (--test-size)."
        )
    else:
        kind = split or "random"
        parts = iter([ratings.split(test_size or TEST_SIZE, seed, kind, threads=threads)])
    reports: list[dict[str, Any]] = []
    for train, test in parts:
        sizes = f"{len(train):,} ratings to train on, and {len(test):,} to score"
        log.info("Run %d: %s.", len(reports) + 1, sizes)
        require_ratings(test)
        fresh = model._knowing(None)
        fresh.checkpoint = None  # one file cannot hold the progress of several runs
        reports.append(fresh.fit(train).evaluate(test, **scoring))
    if len(reports) == 1:
        return reports[0]
    metrics = {
        name: [report[name] for report in reports]
        for name in reports[0]
        if all(isinstance(report.get(name), float) for report in reports)
    }
    return {
        "pairs": len(ratings),
        **{name: statistics.fmean(values) for name, values in metrics.items()},
        "spread": {name: statistics.stdev(values) for name, values in metrics.items()},
        "folds": reports,
    }
