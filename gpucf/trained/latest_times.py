"""How recent a model's ratings are, so that a stale export can be told from a fresh one."""

import numpy as np

from gpucf.comm.team import Team, gather_values
from gpucf.data.ratings import Ratings
from gpucf.data.time_units import in_seconds, shown_time, tomorrow

PLACES = 2 ** np.arange(3, 17)  # counted from the latest rating; a few mistyped dates lie before
DEEPEST_SHARE = 0.01
PIECE = 1 << 22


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


def _greatest(times: np.ndarray, count: int) -> np.ndarray:
    """In ascending order."""
    return np.sort(np.partition(times, -count)[-count:] if len(times) > count else times)


def after_removal(times: list[float], before: int, now: int) -> list[float]:
    """`latest_times` once `now` ratings have been removed in all, where `before` had been.

    They may have been the latest, so each place takes the time of one that many places deeper.
    Past the deepest, two places keep its time: the fewest by which `staleness` can still judge.
    """
    had, wanted = (np.searchsorted(PLACES, PLACES + count) for count in (before, now))
    places = np.searchsorted(had, wanted[: len(times)])
    left = [times[place] for place in places if place < len(times)]
    return left if len(left) >= 2 else times[-1:] * 2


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
