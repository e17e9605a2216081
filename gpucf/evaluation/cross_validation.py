"""Scores a model's options, by training on parts of the ratings and testing on the rest."""

import logging
import statistics
from collections.abc import Callable
from typing import Any

from gpucf.data.ratings import Ratings, thread_count
from gpucf.errors import OptionError
from gpucf.options.serving import ResamplingOptions
from gpucf.serving.new_ratings import require_ratings

log = logging.getLogger("gpucf")
FOLDS = 5
FOLD_SALT = 0xF01DF01D  # one side of a split by the same seed would leave some folds empty


def cross_validate(
    fit_and_evaluate: Callable[[Ratings, Ratings], dict[str, Any]],
    ratings: Ratings,
    options: ResamplingOptions,
    seed: int,
    threads: int | None,
) -> dict[str, Any]:
    """Each metric's mean, its standard deviation under "spread", and every run under "folds"."""
    require_ratings(ratings)
    folds = options.folds
    if not options.kind:
        parts = ratings.folds(folds or FOLDS, seed ^ FOLD_SALT, threads=threads)
    elif folds:
        raise OptionError(
            "Give either folds (--folds), or split (--split) and test_size (--test-size)."
        )
    else:
        parts = iter([ratings.split_by(options, seed, thread_count(threads))])
    reports: list[dict[str, Any]] = []
    for train, test in parts:
        sizes = f"{len(train):,} ratings to train on, and {len(test):,} to score"
        log.info("Run %d: %s.", len(reports) + 1, sizes)
        require_ratings(test)
        reports.append(fit_and_evaluate(train, test))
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
