"""Ranked lists as a stream of Arrow batches, with a row for each place of each list."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from gpucf.data.arrays import Text, to_arrow
from gpucf.data.columns import IdColumn
from gpucf.data.id_table import integers_if_plain
from gpucf.data.ids import IdMap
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

Columns = dict[str, Any]
Titles = Mapping[Any, str] | None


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
        filled, columns = lists.rows >= 0, {}
        if explainer:
            reasons = explainer.of_rows(rows[run], lists.rows, DEFAULT_REASONS).rows[filled]
            for number, items in enumerate(reasons.T, 1):
                columns[f"because_{number}"] = table.ids(items)
                columns |= table.titles(f"because_{number}_title", items)
        if recommender.ranked_by is model.choices:
            pairs = (
                trained_rows(rows[run], model.evidence("user")).repeat(filled.sum(1)),
                lists.rows[filled],
            )
            columns["prediction"] = to_arrow(predict_rows(model, *pairs, recommender.threads))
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
    """Turns rows of the `listed` ids into Arrow columns, in which a row of -1 is null."""

    def __init__(self, listed: IdMap, titles: Titles) -> None:
        import pyarrow as pa

        self._listed, self._texts = listed, None
        if titles is None:
            return
        if not hasattr(titles, "items"):
            raise DataError("titles must map each item to its title, as read_titles gives them.")
        named = {item: title for item, title in titles.items() if isinstance(title, str)}
        texts = Text.of_strings(list(named.values())).to_arrow()
        self._texts = pa.concat_arrays([texts, pa.nulls(1, texts.type)])
        found, self._places = listed.lookup(list(named)), np.full(len(listed) + 1, len(named))
        self._places[found[found >= 0]] = np.flatnonzero(found >= 0)

    def ids(self, rows: np.ndarray) -> Any:
        import pyarrow as pa

        known = rows >= 0
        ids = self._listed.take_arrow(rows[known])
        places = np.where(known, known.cumsum() - 1, len(ids))
        return pa.concat_arrays([ids, pa.nulls(1, ids.type)]).take(to_arrow(places))

    def titles(self, name: str, rows: np.ndarray) -> Columns:
        return {} if self._texts is None else {name: self._texts.take(to_arrow(self._places[rows]))}

    def batches(
        self,
        names: tuple[str, str],
        owners: IdColumn,
        stream: Iterator[tuple[slice, Lists]],
        more_columns: Callable[[slice, Lists], Columns] = lambda run, lists: {},
    ) -> Iterator[Any]:
        import pyarrow as pa

        owner_ids = owners.to_arrow() if isinstance(owners, Text) else to_arrow(owners)
        for run, lists in stream:
            filled = lists.rows >= 0
            (owner, place), rows = np.nonzero(filled), lists.rows[filled]
            columns = {
                names[0]: owner_ids[run].take(to_arrow(owner)),
                names[1]: self._listed.take_arrow(rows),
                "score": to_arrow(lists.scores[filled]),
                "rank": to_arrow(place.astype(np.int32) + 1),
                **self.titles("title", rows),
                **more_columns(run, lists),
            }
            yield pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
