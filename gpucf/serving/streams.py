"""Ranked lists as a stream of Arrow batches, with a row for each place of each list."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpucf.data.arrays import Text, to_arrow
from gpucf.data.columns import IdColumn
from gpucf.data.id_table import integers_if_plain
from gpucf.data.ids import IdMap
from gpucf.data.matrix import row_lengths
from gpucf.data.twins import as_meant
from gpucf.errors import DataError, OptionError
from gpucf.options.serving import DEFAULT_REASONS
from gpucf.serving.audience import Audience
from gpucf.serving.explaining import Explainer
from gpucf.serving.id_arguments import given_ids
from gpucf.serving.predicting import predict_rows
from gpucf.serving.recommending import Recommender
from gpucf.serving.search import Lists
from gpucf.serving.similarity import Neighbours
from gpucf.trained.profile import Side, trained_rows

Titles = Mapping[Any, str] | None


class Cells(NamedTuple):
    """A column that is yet to be made, since long ids or titles would take too much at once."""

    source: IdColumn
    rows: np.ndarray  # in `source`; -1 is null

    def text_lengths(self) -> np.ndarray:
        if isinstance(self.source, Text):
            return row_lengths(self.source.offsets, self.rows)
        return np.zeros(len(self.rows), np.int8)

    def to_arrow(self, run: slice) -> Any:
        import pyarrow as pa

        source, rows = self.source, self.rows[run]
        whole = source.to_arrow() if isinstance(source, Text) else to_arrow(source)
        places = to_arrow(rows)
        if rows.min(initial=0) < 0:
            is_valid = pa.py_buffer(np.packbits(rows >= 0, bitorder="little"))
            places = pa.Array.from_buffers(places.type, len(rows), [is_valid, places.buffers()[1]])
        return whole.take(places)


Columns = dict[str, Cells | np.ndarray]


def stream_recommendations(
    recommender: Recommender,
    users: Any,
    n: int,
    allow: Any,
    deny: Any,
    include_seen: bool,
    titles: Titles,
    explain: bool,
) -> Iterator[Any]:
    model, skipped = recommender.model, recommender.skipped(include_seen)
    explainer, table = Explainer(recommender) if explain else None, ListTable(model.items, titles)
    owners = _owners(users, model.users, "user")
    rows = recommender.rows_of(owners)
    n, rules = recommender.rules_for(owners, n, allow, deny)

    def more_columns(run: slice, lists: Lists) -> Columns:
        filled = lists.rows >= 0
        columns: Columns = {}
        if explainer:
            reasons = explainer.of_rows(rows[run], lists.rows, DEFAULT_REASONS).rows[filled]
            for number, items in enumerate(reasons.T, 1):
                columns[f"because_{number}"] = Cells(model.items.column, items)
                columns |= table.titles(f"because_{number}_title", items)
        if recommender.ranked_by is model.choices:
            pairs = (
                trained_rows(rows[run], model.evidence("user")).repeat(filled.sum(1)),
                lists.rows[filled],
            )
            columns["prediction"] = predict_rows(model, *pairs, recommender.threads)
        return columns

    stream = recommender.stream(rows, n, rules, skipped)
    return table.batches(("user", "item"), owners, stream, more_columns)


def stream_similar(
    neighbours: Neighbours, ids: Any, n: int, allow: Any, deny: Any, titles: Titles
) -> Iterator[Any]:
    if titles is not None and neighbours.side == "user":
        raise OptionError("titles (--titles) name items, but these lists are of users.")
    n, allowed = neighbours.narrow(n, allow, deny)
    owners = _owners(ids, neighbours.ids, neighbours.side)
    stream = neighbours.stream(neighbours.rows_of(owners), n, allowed)
    return ListTable(neighbours.ids, titles).batches((neighbours.side, "similar"), owners, stream)


def stream_audience(
    audience: Audience, items: Any, n: int, allow: Any, deny: Any, include_seen: bool
) -> Iterator[Any]:
    owners = _owners(items, audience.model.items, "item")
    stream = audience.search(owners, n, allow, deny, include_seen)[-1]
    return ListTable(audience.model.users, None).batches(("item", "user"), owners, stream)


def _owners(asked: Any, ids: IdMap, side: Side) -> IdColumn:
    """The ids that get a list, in the type of the model's own where they fit it."""
    if asked is None:
        return ids.column
    if isinstance(asked, list) and all(isinstance(one, str) for one in asked):
        asked = as_meant(asked, ids)
    asked = given_ids(asked, f"{side} id")
    return asked if ids.is_text else integers_if_plain(asked)


class ListTable:
    """Turns lists of the `listed` ids into Arrow batches."""

    def __init__(self, listed: IdMap, titles: Titles) -> None:
        self._listed, self._texts = listed, None
        if titles is None:
            return
        if not hasattr(titles, "items"):
            raise DataError("titles must map each item to its title, as read_titles gives them.")
        named = {item: title for item, title in titles.items() if isinstance(title, str)}
        self._texts = Text.of_strings(list(named.values()))
        found, self._places = listed.lookup(list(named)), np.full(len(listed) + 1, -1)
        self._places[found[found >= 0]] = np.flatnonzero(found >= 0)

    def titles(self, name: str, rows: np.ndarray) -> Columns:
        return {} if self._texts is None else {name: Cells(self._texts, self._places[rows])}

    def batches(
        self,
        names: tuple[str, str],
        owners: IdColumn,
        stream: Iterator[tuple[slice, Lists]],
        more_columns: Callable[[slice, Lists], Columns] = lambda run, lists: {},
    ) -> Iterator[Any]:
        for run, lists in stream:
            filled = lists.rows >= 0
            (owner, place), rows = np.nonzero(filled), lists.rows[filled]
            columns: Columns = {
                names[0]: Cells(owners[run], owner),
                names[1]: Cells(self._listed.column, rows),
                "score": lists.scores[filled],
                "rank": place.astype(np.int32) + 1,
                **self.titles("title", rows),
                **more_columns(run, lists),
            }
            yield from _in_batches(columns, len(rows))


def _in_batches(columns: Columns, length: int) -> Iterator[Any]:
    import pyarrow as pa

    from gpucf.io.table_writer import text_runs

    texts = (one.text_lengths() for one in columns.values() if isinstance(one, Cells))
    for run in text_runs(sum(texts, np.zeros(length, np.int64))):
        arrays = [
            one.to_arrow(run) if isinstance(one, Cells) else to_arrow(one[run])
            for one in columns.values()
        ]
        yield pa.RecordBatch.from_arrays(arrays, list(columns))
