"""The options of FPSGD."""

from dataclasses import dataclass
from typing import ClassVar

from gpucf.options.declare import NOT_NEGATIVE, POSITIVE, SWITCH, one_of, option, whole
from gpucf.options.training import MAX_FACTORS, SearchRange, ValueOptions

LOSS_NAMES = ("squared", "absolute", "kl", "logistic", "hinge", "squared-hinge", "bpr")


@dataclass(kw_only=True, eq=False)
class FPSGDOptions(ValueOptions):
    search_ranges: ClassVar = {
        "learning_rate": SearchRange(1 / 4, 4),
        "user_regularization": SearchRange(1 / 4, 3),
        "item_regularization": SearchRange(1 / 4, 3),
        "prior": SearchRange(1 / 5, 3),
    }
    also_sets: ClassVar = {"regularization": ("user_regularization", "item_regularization")}

    factors: int = option(128, whole(1, MAX_FACTORS), "length of each user's and item's vector")
    loss: str = option(
        "auto", one_of("auto", *LOSS_NAMES), "auto is squared for ratings and bpr for clicks"
    )
    learning_rate: float | None = option(
        None, POSITIVE, "the first epoch's rate (default: set by the loss; 0.04 for squared)"
    )
    regularization: float | None = option(
        None, NOT_NEGATIVE, "L2 penalty per rating (default: chosen from the data)"
    )
    user_regularization: float | None = option(None, NOT_NEGATIVE, "the same, for users alone")
    item_regularization: float | None = option(None, NOT_NEGATIVE, "the same, for items alone")
    prior: float | None = option(
        None,
        NOT_NEGATIVE,
        "each row pays the L2 penalty for this many ratings more than it has "
        "(default: set by the loss; 900 for squared)",
    )
    l1: float = option(0.0, NOT_NEGATIVE, "L1 penalty per rating, which makes factors sparse")
    biases: bool = option(True, SWITCH, "add the mean, a user bias and an item bias")
    non_negative: bool = option(False, SWITCH, "keep every factor at 0 or above")
    schedule: str = option(
        "reproducible",
        one_of("reproducible", "dynamic"),
        "the order of blocks on the CPU: drawn from the seed, or whichever is free",
    )
