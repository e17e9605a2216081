"""Turns a column of events, such as views and purchases, into counts."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpucf.data.arrays import Text, from_arrow
from gpucf.data.columns import as_ids, refuse_any
from gpucf.data.roles.cells import shown
from gpucf.errors import DataError
from gpucf.options.reading import ReadOptions, event_name

_MOST_LISTED = 30


def weigh(column: Any, weights: Mapping[str, float] | None, found: Counter[str]) -> np.ndarray:
    """The float32 weight of each event, which is counted in `found`.

    One that `weights` lacks is left to `check_events`, so that the error can list them all.
    """
    events = as_ids(column, "event")
    if isinstance(events, Text):
        encoded = events.to_arrow().dictionary_encode()
        distinct, codes = encoded.dictionary.to_pylist(), from_arrow(encoded.indices, np.int32)
    else:
        distinct, codes = np.unique(events, return_inverse=True)
    names = [event_name(one) for one in distinct]
    if "" in names:
        refuse_any(np.array([not name for name in names])[codes], "the event is empty")
    for name, count in zip(names, np.bincount(codes).tolist(), strict=True):
        found[name] += count
    return np.array([(weights or {}).get(name, 1) for name in names], np.float32)[codes]


def check_events(
    place: str, found: Mapping[str, int], options: ReadOptions
) -> dict[str, float] | None:
    """`Ratings.events` for data in which these events were `found`."""
    weights = options.events
    if not found:
        if weights:
            raise DataError(
                f"{place} has no column of events. Name it as the third of columns (--columns), or "
                "leave out events (--events)."
            )
        return None
    if options.duplicates == "latest":
        raise DataError(
            f"{place} holds events, which add up: with the latest alone, a view would erase a "
            "purchase. Leave out duplicates (--duplicates)."
        )
    if weights and (unnamed := {name: found[name] for name in found if name not in weights}):
        raise DataError(
            f"{place} has events that events (--events) does not name: {_listed(unnamed)}. Give "
            "each a weight, which may be 0."
        )
    return dict(weights or {})


def describe_events(found: Mapping[str, int], weights: Mapping[str, float] | None) -> str:
    how = f"weighed as {spelled_weights(weights)}" if weights else "each weighs 1 (see --events)"
    return f"events: {_listed(found)}; {how}"


def spelled_weights(weights: Mapping[str, float]) -> str:
    return ",".join(f"{name}={weight:.15g}" for name, weight in weights.items())


def _listed(found: Mapping[str, int]) -> str:
    names = sorted(found, key=lambda name: (-found[name], name))
    listed = ", ".join(f"{shown(name)} ({found[name]:,})" for name in names[:_MOST_LISTED])
    return listed + (
        f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    )
