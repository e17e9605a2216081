"""What the choice of columns tells the steps that follow reading."""

from typing import NamedTuple


class Hints(NamedTuple):
    has_counts: bool = False  # a value column is named as a count
    has_ratings: bool = False  # a value column is not
    has_weights: bool = False  # it is named as a weight
    has_events: bool = False  # it names events, whose weights are counts
    time_is_guess: bool = False  # its dates may prove to be the item's or the user's
    rival_times: str = ""  # columns of dates, of which none could be chosen as the time
    id_if_merged: str = ""  # why an id column is wrong, should many rows merge
    item_if_unique: str = ""  # why the item column is wrong, should its values not recur

    def joined(self, other: "Hints") -> "Hints":
        """The hints of two files that are read together."""
        return Hints._make(own or theirs for own, theirs in zip(self, other, strict=True))


NO_HINTS = Hints()
OF_EVENTS = Hints(has_counts=True, has_events=True)
