"""Parses one block of text that has a rating on each line, and whose layout is known.

A block in which every line is in order is parsed whole. Any other block goes line by line through
the standard library's parser, which can keep an unusual line and can name a bad one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from gpucf.data.arrays import Text, from_arrow
from gpucf.data.columns import IdColumn, as_times, times_if_dated
from gpucf.data.events import weigh
from gpucf.data.triples import Batch
from gpucf.io.formats.blocks import Block
from gpucf.io.formats.id_cells import IdCells
from gpucf.io.formats.tasks import Request, Tally
from gpucf.io.layout.layouts import TextLayout
from gpucf.io.records import rating_reader, split_lines

Line = tuple[int, list[str] | str]  # its number in the block, and its cells or what is wrong


class NotClean(ValueError):
    """The block needs the careful parser. Arrow's errors are ValueErrors too."""


class BlockParser(ABC):
    def __init__(self, name: str, layout: TextLayout, request: Request) -> None:
        self._name, self._layout, self._request = name, layout, request
        roles = self._roles = layout.roles
        self._times = [at for at in (roles.time, roles.clock, roles.late_time) if at is not None]
        self._as_times: Callable[..., np.ndarray | None] = (
            as_times if roles.late_time is None else times_if_dated
        )
        self._has_events = roles.hints.has_events
        self._ids = {
            at: IdCells(role, at in layout.integers, at in layout.codes)
            for at, role in ((roles.user, "user id"), (roles.item, "item id"))
        }
        self._rating = rating_reader(layout.decimal, request.options.decimal is not None)

    @abstractmethod
    def _columns(self, data: bytes) -> tuple[dict[int, Any], bool]:
        """The Arrow columns that are used, by position, and whether the lines have extra ones."""

    @abstractmethod
    def _lines(self, lines: list[str], tally: Tally) -> Iterator[Line]:
        """Those that are meant as data."""

    def parse(self, block: Block, tally: Tally) -> Batch:
        with suppress(ValueError):
            return self._parse_clean(block.data, tally)
        return self._parse_carefully(block, tally)

    def _parse_clean(self, data: bytes, tally: Tally) -> Batch:
        table, has_extra = self._columns(data)
        users, items = (self._clean_ids(table[at], at) for at in self._ids)
        dated = [table[at] for at in self._times if at in table]
        times = self._as_times(*dated) if dated else None
        value = self._roles.value
        values = None if value is None else self._clean_values(table[value], tally)
        if has_extra:
            tally.longer += len(users)
        return Batch(users, items, values, times)

    def _clean_values(self, column: Any, tally: Tally) -> np.ndarray:
        if self._has_events:
            return weigh(column, self._request.options.events, tally.events)
        if column.type == pa.float32():
            values = from_arrow(column, np.float32)
            if not np.isfinite(values).all():
                raise NotClean
            return values
        encoded = column.dictionary_encode()
        distinct = [self._rating(text.strip()) for text in encoded.dictionary.to_pylist()]
        return np.array(distinct, np.float32)[from_arrow(encoded.indices, np.int32)]

    def _clean_ids(self, column: Any, at: int) -> IdColumn:
        if column.type == pa.int64():
            return from_arrow(column, np.int64)
        ids, names = self._ids[at].column(column), self._layout.names or ()
        has_numbers = self._roles.value is not None and not self._has_events  # to show a header
        if isinstance(ids, Text) and not has_numbers and at < len(names):
            import pyarrow.compute as pc

            if pc.is_in(ids.to_arrow(), Text.of_strings([names[at]]).to_arrow()).true_count:
                raise NotClean
        return ids

    def _parse_carefully(self, block: Block, tally: Tally) -> Batch:
        roles, event_of = self._roles, IdCells("event").one
        user_of, item_of = (ids.one for ids in self._ids.values())
        users, items, values, events = [], [], [], []
        times: dict[int, list[str]] = {at: [] for at in self._times}
        for line, cells in self._lines(split_lines(block.text(self._name)), tally):
            try:
                if isinstance(cells, str):
                    raise ValueError(cells)
                user, item = user_of(cells[roles.user]), item_of(cells[roles.item])
                if roles.value is not None and self._has_events:
                    events.append(event_of(cells[roles.value]))
                elif roles.value is not None:
                    values.append(self._rating(cells[roles.value]))
            except ValueError as error:
                self._request.reject(tally, block.describer(self._name, line, str(error)))
                continue
            users.append(user)
            items.append(item)
            tally.longer += len(cells) > self._layout.width and any(cells[self._layout.width :])
            for at, column in times.items():
                column.append(cells[at] if at < len(cells) else "")
        dated = [Text.of_strings(column).to_arrow() for column in times.values()]
        if events:
            values = weigh(events, self._request.options.events, tally.events).tolist()
        return Batch(
            Text.of_strings(users),
            Text.of_strings(items),
            None if roles.value is None else np.array(values, np.float32),
            self._as_times(*dated) if dated else None,
        )
