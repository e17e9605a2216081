"""What the choice of columns tells the steps that follow reading."""

from typing import NamedTuple


class Hints(NamedTuple):
    has_counts: bool = False  # a value column is named as a count
    has_ratings: bool = False  # a value column is not
    time_is_guess: bool = False  # its dates may prove to be the item's or the user's
    rival_times: str = ""  # columns of dates, of which none could be chosen as the time

    def joined(self, other: "Hints") -> "Hints":
        """The hints of two files that are read together."""
        return Hints(
            self.has_counts or other.has_counts,
            self.has_ratings or other.has_ratings,
            self.time_is_guess or other.time_is_guess,
            self.rival_times or other.rival_times,
        )


NO_HINTS = Hints()
