"""How recent a model's ratings are, so that a stale export can be told from a fresh one."""

import time

import numpy as np

from gpucf.comm.team import Team, gather_values
from gpucf.data.ratings import Ratings
from gpucf.data.time_splits import shown_time

PLACES = 2 ** np.arange(3, 17)  # counted from the latest rating; a few mistyped dates lie before
DEEPEST_SHARE = 0.01
PIECE = 1 << 22
FINER_UNIT = 1e11  # as seconds, over 3,000 years


def latest_times(ratings: Ratings, comm: Team) -> list[float]:
    """Collective. The times of the 8th, 16th, 32nd... latest ratings, to the 99th percentile."""
    count = sum(gather_values(comm, len(ratings)))
    places = PLACES[max(DEEPEST_SHARE * count, PLACES[1]) >= PLACES]
    times = np.empty(0) if ratings.timestamps is None else ratings.timestamps
    own = np.empty(0)
    for start in range(0, len(times), PIECE):
        piece = in_seconds(times[start : start + PIECE])
        least = own[0] if len(own) == places[-1] else -np.inf
        own = _greatest(
            np.concatenate([own, piece[(piece > least) & (piece < tomorrow())]]), places[-1]
        )
    latest = _greatest(np.concatenate(comm.allgather(own).wait()), places[-1])
    return latest[-places[places <= len(latest)]].tolist()


def tomorrow() -> float:
    """A later date is a slip or a placeholder."""
    return time.time() + 86_400


def in_seconds(times: np.ndarray) -> np.ndarray:
    """An export may change to milliseconds, or to a finer unit."""
    while (is_finer := (times > FINER_UNIT) & (times < np.inf)).any():
        times = np.where(is_finer, times / 1000, times)
    return times


def as_moments(times: np.ndarray) -> np.ndarray:
    """Seconds, also from dates such as 20240601. A placeholder in the future becomes NaN."""
    dates = times[np.isfinite(times)]
    if len(dates) and dates.min() >= 1900_01_01 and dates.max() <= 9999_12_31:
        year, month, day = times // 10_000, times // 100 % 100, times % 100
        if not ((month < 1) | (month > 12) | (day < 1) | (day > 31)).any():
            times = ((year - 1970 + (month - 1) / 12) * 365.25 + day - 1) * 86_400  # near enough
    times = in_seconds(times)
    return np.where(times < tomorrow(), times, np.nan)


def _greatest(times: np.ndarray, count: int) -> np.ndarray:
    """In ascending order."""
    return np.sort(np.partition(times, -count)[-count:] if len(times) > count else times)


def after_removal(times: list[float], before: int, now: int) -> list[float]:
    """`latest_times` once `now` ratings have been removed in all, where `before` had been.

    They may have been the latest, so each place takes the time of one that many places deeper.
    """
    had, wanted = (np.searchsorted(PLACES, PLACES + count) for count in (before, now))
    return [times[place] for place in np.searchsorted(had, wanted) if place < len(times)]


def staleness(new: list[float], old: list[float]) -> str | None:
    """How the `latest_times` of a new model fall behind those of an old one, if they do.

    Its 99th percentile must be earlier, and it must lack half of some run of the old one's latest
    ratings. Another split, or a few deleted users, would move the percentile alone.
    """
    deepest = min(len(new), len(old)) - 1
    if deepest < 0 or new[deepest] >= old[deepest]:
        return None
    for place in range(deepest):
        if new[place] < old[place + 1]:
            return (
                f"Its {PLACES[place]:,} latest ratings go back to {shown_time(new[place])}, and "
                f"the old model's only to {shown_time(old[place])}"
            )
    return None
