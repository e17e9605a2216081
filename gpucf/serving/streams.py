"""Ranked lists as a stream of Arrow batches, with a row for each place of each list."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gpucf.data.arrays import Text, to_arrow
from gpucf.data.columns import IdColumn
from gpucf.data.id_table import integers_if_plain
from gpucf.data.ids import IdMap
from gpucf.data.twins import as_meant
from gpucf.serving.id_arguments import given_ids
from gpucf.serving.recommending import Recommender
from gpucf.serving.search import Lists
from gpucf.serving.similarity import Neighbours
from gpucf.trained.profile import Side

Titles = Mapping[Any, str] | None


def stream_recommendations(
    recommender: Recommender,
    users: Any,
    n: int,
    allow: Any,
    deny: Any,
    include_seen: bool,
    titles: Titles,
) -> Iterator[Any]:
    model, skipped = recommender.model, recommender.skipped(include_seen)
    n, allowed = recommender.narrow(n, allow, deny)
    owners = _owners(users, model.users, "user")
    lists = recommender.stream(recommender.rows_of(owners), n, allowed, skipped)
    return _batches(("user", "item"), owners, lists, model.items, titles)


def stream_similar(
    neighbours: Neighbours, ids: Any, n: int, allow: Any, deny: Any, titles: Titles
) -> Iterator[Any]:
    n, allowed = neighbours.narrow(n, allow, deny)
    owners = _owners(ids, neighbours.ids, neighbours.side)
    lists = neighbours.stream(neighbours.rows_of(owners), n, allowed)
    return _batches((neighbours.side, "similar"), owners, lists, neighbours.ids, titles)


def _owners(asked: Any, ids: IdMap, side: Side) -> IdColumn:
    """The ids that get a list, in the type of the model's own where they fit it."""
    if asked is None:
        return ids.column
    if isinstance(asked, list) and all(isinstance(one, str) for one in asked):
        asked = as_meant(asked, ids)
    asked = given_ids(asked, f"{side} id")
    return asked if ids.is_text else integers_if_plain(asked)


def _batches(
    names: tuple[str, str],
    owners: IdColumn,
    stream: Iterator[tuple[slice, Lists]],
    listed: IdMap,
    titles: Titles,
) -> Iterator[Any]:
    import pyarrow as pa

    owner_ids = owners.to_arrow() if isinstance(owners, Text) else to_arrow(owners)
    if titles is not None:
        texts = Text.of_strings(list(titles.values())).to_arrow()
        texts = pa.concat_arrays([texts, pa.nulls(1, texts.type)])
        found, places = listed.lookup(list(titles)), np.full(len(listed), len(titles))
        places[found[found >= 0]] = np.flatnonzero(found >= 0)
    for run, lists in stream:
        filled = lists.rows >= 0
        (owner, place), rows = np.nonzero(filled), lists.rows[filled]
        columns = {
            names[0]: owner_ids[run].take(to_arrow(owner)),
            names[1]: listed.take_arrow(rows),
            "score": to_arrow(lists.scores[filled]),
            "rank": to_arrow(place.astype(np.int32) + 1),
        }
        if titles is not None:
            columns["title"] = texts.take(to_arrow(places[rows]))
        yield pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
