"""The options of using a model."""

from dataclasses import dataclass

from gpucf.options.declare import FRACTION, Options, number, one_of, option, whole
from gpucf.options.splitting import SPLITS, HoldOutOptions

LENGTH = whole(1, 2**31 - 1)
DEFAULT_LENGTH = 10
RANKING = one_of("auto", "prediction")
REASONS, DEFAULT_REASONS = whole(1, 100), 3


@dataclass(kw_only=True, eq=False)
class EvaluationOptions(Options):
    n: int = option(DEFAULT_LENGTH, LENGTH, "the length of each list")
    relevant: float | None = option(
        None,
        number("a number", lambda value: True),
        "the least rating that makes a listed item a hit (default: any that is no dislike)",
    )


@dataclass(kw_only=True, eq=False)
class ResamplingOptions(HoldOutOptions):
    """With none of these, cross-validation has 5 folds."""

    folds: int | None = option(None, whole(2, 1000), "retrain and score on this many folds")
    split: str | None = option(None, SPLITS, "retrain and score on one split of this kind")
    test_size: float | None = option(None, FRACTION, "that split's held-out share (default: 0.1)")
