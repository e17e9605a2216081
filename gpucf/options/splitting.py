"""The options that say which ratings are held out."""

import math
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from gpucf.errors import OptionError
from gpucf.options.declare import FRACTION, Options, Rule, one_of, option

TEST_SIZE = 0.1
SPLITS = one_of("random", "user", "time", "last")
Moment = float | str | date


def _moment(value: Any) -> float | str:
    """A number, or else a date in ISO form. Raises ValueError for anything else."""
    text = str(value)
    try:
        return float(text)
    except ValueError:
        datetime.fromisoformat(text)
        return text


def _is_moment(value: Any) -> bool:
    try:
        moment = _moment(value)
    except ValueError:
        return False
    return isinstance(moment, str) or math.isfinite(moment)


MOMENT = Rule(
    "a date such as 2024-01-31 or 2024-01-31T09:30, or a number as in the time column",
    _is_moment,
    normalise=_moment,
    metavar="DATE",
)


@dataclass(kw_only=True, eq=False)
class HoldOutOptions(Options):
    """With none of these, nothing is held out."""

    test_size: float | None = option(
        None, FRACTION, "hold out this share of the ratings: only scored, never trained on"
    )
    split: str | None = option(
        None,
        SPLITS,
        f"hold out random pairs, a share of each user's, or the latest ({TEST_SIZE} of them, "
        "without --test-size); or each user's last",
    )
    test_from: Any = option(None, MOMENT, "hold out the ratings from this date or time on")

    def __post_init__(self) -> None:
        if self.test_from is not None and (self.test_size or self.kind != "time"):
            raise OptionError(
                "test_from (--test-from) is a split by time, at that date. Leave out test_size "
                "(--test-size) and split (--split)."
            )
        if self.split == "last" and self.test_size:
            raise OptionError(
                'The split "last" holds out what each user did last, whatever share that is. '
                "Leave out test_size (--test-size)."
            )

    @property
    def kind(self) -> str | None:
        if self.split:
            return self.split
        if self.test_from is not None:
            return "time"
        return "random" if self.test_size else None

    @property
    def share(self) -> float:
        return self.test_size or TEST_SIZE

    @property
    def random_share(self) -> float | None:
        """The share of a split that goes by a hash of the ids, and None for any other."""
        return self.share if self.kind == "random" else None


def check_one_test(test: object, hold_out: HoldOutOptions, replaces: object = None) -> None:
    if test is not None and hold_out.kind:
        raise OptionError(
            "Give either test (--test) or test_size (--test-size), not both. The same goes for "
            "split (--split) and test_from (--test-from)."
        )
    if replaces is not None and (test is not None or hold_out.kind):
        raise OptionError(
            "replaces holds out its own ratings for publish to compare on, which test, test_size "
            "or split gives already. Leave one of them out."
        )
