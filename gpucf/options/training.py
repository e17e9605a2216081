"""The options of training, and of FPSGD."""

from dataclasses import dataclass

from gpucf.errors import OptionError
from gpucf.options.declare import (
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    SWITCH,
    Options,
    one_of,
    option,
    whole,
)

MAX_FACTORS = 1024
LOSS_NAMES = ("squared", "absolute", "kl", "logistic", "hinge", "squared-hinge", "bpr")
SEED = whole(0, 2**63 - 1)


@dataclass(kw_only=True, eq=False)
class TrainingOptions(Options):
    """What both algorithms take."""

    seed: int = option(0, SEED, "fixes the starting point, the order of work and the splits")
    epochs: int | None = option(
        None,
        whole(1, 1_000_000),
        "passes over the ratings; with validation data, the most (default: chosen from the data)",
    )


@dataclass(kw_only=True, eq=False)
class HoldOutOptions(Options):
    test_size: float | None = option(
        None, FRACTION, "hold out this share of the ratings: only scored, never trained on"
    )


def check_one_test(test: object, test_size: float | None) -> None:
    if test is not None and test_size:
        raise OptionError("Give either test (--test) or test_size (--test-size), not both.")


@dataclass(kw_only=True, eq=False)
class PublishOptions(Options):
    max_regression: float | None = option(
        None,
        NOT_NEGATIVE,
        "replace the output only if the new model is at most this fraction worse on the test data",
    )


@dataclass(kw_only=True, eq=False)
class TuneOptions(Options):
    trials: int = option(40, whole(1, 100_000), "how many settings to try")
    timeout: float | None = option(None, POSITIVE, "begin no trial after this many seconds")


@dataclass(kw_only=True, eq=False)
class FPSGDOptions(TrainingOptions):
    factors: int = option(128, whole(1, MAX_FACTORS), "length of each user's and item's vector")
    loss: str = option(
        "auto", one_of("auto", *LOSS_NAMES), "auto is squared for ratings and bpr for clicks"
    )
    learning_rate: float | None = option(
        None, POSITIVE, "the first epoch's rate (default: set by the loss; 0.04 for squared)"
    )
    regularization: float | None = option(
        None, NOT_NEGATIVE, "L2 penalty per rating (default: set by the loss; 0.04 for squared)"
    )
    user_regularization: float | None = option(None, NOT_NEGATIVE, "the same, for users alone")
    item_regularization: float | None = option(None, NOT_NEGATIVE, "the same, for items alone")
    prior: float | None = option(
        None,
        NOT_NEGATIVE,
        "each row pays the L2 penalty for this many ratings more than it has "
        "(default: set by the loss; 100 for squared)",
    )
    l1: float = option(0.0, NOT_NEGATIVE, "L1 penalty per rating, which makes factors sparse")
    biases: bool = option(True, SWITCH, "add the mean, a user bias and an item bias")
    non_negative: bool = option(False, SWITCH, "keep every factor at 0 or above")
    schedule: str = option(
        "reproducible",
        one_of("reproducible", "dynamic"),
        "the order of blocks on the CPU: drawn from the seed, or whichever is free",
    )
