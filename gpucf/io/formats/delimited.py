"""Parses one block of delimited text, whose layout is known.

Arrow parses a block in which every line is in order. Any other block goes line by line through
the standard library's parser, which can keep an unusual line and can name a bad one.
"""

import codecs
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from gpucf.data.arrays import Text, from_arrow, one_chunk, to_arrow
from gpucf.data.columns import BadValueError, IdColumn, as_times, times_if_dated
from gpucf.data.events import weigh
from gpucf.data.id_table import integers_if_plain
from gpucf.data.ids import LONGEST_ID
from gpucf.data.roles.cells import MISSING, shown
from gpucf.data.triples import Batch
from gpucf.data.twins import SAVED_AS_FLOAT
from gpucf.io.formats.blocks import Block, not_text
from gpucf.io.formats.tasks import Request, Tally
from gpucf.io.layout.guess import TextLayout
from gpucf.io.records import (
    FLOAT_ID,
    OFTEN_UNQUOTED,
    SHORTEST_CODE,
    UNIT,
    delimiter_of,
    first_cells,
    rating_of,
    records,
    split_lines,
    whole_id,
)
from gpucf.wording import counted

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum|average|mean", re.I)
_FLOAT_ID = re.compile(FLOAT_ID)


class _NotClean(Exception):
    """The block needs the careful parser."""


class BlockParser:
    def __init__(self, name: str, layout: TextLayout, request: Request) -> None:
        self._name, self._layout, self._request = name, layout, request
        self._roles = layout.roles
        times = self._roles.time, self._roles.clock, self._roles.late_time
        self._times = [at for at in times if at is not None]
        self._as_times: Callable[..., np.ndarray | None] = (
            as_times if self._roles.late_time is None else times_if_dated
        )
        self._has_events = self._roles.hints.has_events
        self._needed = max(self._roles.positions()) + 1
        self._delimiter = delimiter_of(layout.separator)
        stated = request.options.decimal is not None
        self._rating = lru_cache(1 << 12)(partial(rating_of, decimal=layout.decimal, stated=stated))

    def parse(self, block: Block, tally: Tally) -> Batch:
        if not block.data.isascii():
            block.text(self._name)
        if b"\0" in block.data:
            line = block.data.count(b"\n", 0, block.data.index(b"\0"))
            raise not_text(block.place(self._name, line), self._request.options.encoding)
        try:
            return self._parse_clean(block.data, tally)
        except (_NotClean, BadValueError, ValueError):  # Arrow's errors are ValueErrors
            return self._parse_carefully(block, tally)

    def _parse_clean(self, data: bytes, tally: Tally) -> Batch:
        layout, roles = self._layout, self._roles
        first = first_cells(data, layout.separator)
        if first is None or (codecs.BOM_UTF8[:1] in data and codecs.BOM_UTF8 in data):
            raise _NotClean
        self._check_width(first)
        if layout.separator == "::":
            data = data.replace(b"::", UNIT.encode())
        if (quoted := b'"' in data) and not _quotes_are_regular(data, layout.separator):
            raise _NotClean
        if 0 in layout.integers and b"#" in data and (data.startswith(b"#") or b"\n#" in data):
            raise _NotClean
        if layout.separator == " " and b"\t" in data:
            data = data.replace(b"\t", b" ")
        try:
            table = self._table(data, len(first), quoted, pa.float32())
        except pa.ArrowInvalid:
            data = _single_spaced(data) if layout.separator == " " and not quoted else data
            table = self._table(data, len(first), quoted, pa.string())
        users, items = (self._clean_ids(table[at], at) for at in (roles.user, roles.item))
        dated = [table[at] for at in self._times if at in table]
        times = self._as_times(*dated) if dated else None
        values = None if roles.value is None else self._clean_values(table[roles.value], tally)
        tally.longer += len(users) * any(first[layout.width :])
        return Batch(users, items, values, times)

    def _table(self, data: bytes, width: int, quoted: bool, rating_type: Any) -> dict[int, Any]:
        types = {str(at): pa.string() for at in self._roles.to_read() if at < width}
        if self._roles.value is not None:
            types[str(self._roles.value)] = pa.string() if self._has_events else rating_type
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(
                column_names=[str(at) for at in range(width)],
                use_threads=False,
                block_size=len(data) + 1,
            ),
            csv.ParseOptions(
                delimiter=self._delimiter, quote_char=quoted and '"', newlines_in_values=quoted
            ),
            csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[],
                check_utf8=False,
                decimal_point="," if self._layout.decimal == "comma" else ".",
            ),
        )
        return {int(name): one_chunk(table[name]) for name in types}

    def _clean_values(self, column: Any, tally: Tally) -> np.ndarray:
        if self._has_events:
            return weigh(column, self._request.options.events, tally.events)
        if column.type == pa.float32():
            values = from_arrow(column, np.float32)
            if not np.isfinite(values).all():
                raise _NotClean
            return values
        encoded = column.dictionary_encode()
        distinct = [self._rating(text.strip()) for text in encoded.dictionary.to_pylist()]
        return np.array(distinct, np.float32)[from_arrow(encoded.indices, np.int32)]

    def _clean_ids(self, column: Any, at: int) -> IdColumn:
        ids = integers_if_plain(Text.of_arrow(column))
        if not isinstance(ids, Text):
            return ids
        import pyarrow.compute as pc

        layout = self._layout
        if ids.data.view(np.int8).min(initial=127) <= ord(" "):  # a space, or not ASCII
            column = pc.utf8_trim_whitespace(column)
        if at in layout.integers and (ids.data == ord(".")).any():
            column = pc.replace_substring_regex(column, SAVED_AS_FLOAT, r"\1")
        ids = Text.of_arrow(column)
        lengths = np.diff(ids.offsets)
        content = ids.data[ids.offsets[0] : ids.offsets[-1]]
        if not 0 < lengths.min() <= lengths.max() <= LONGEST_ID or content.min() < ord(" "):
            raise _NotClean
        # In a column of numbers, whatever is not made of digits gets a closer look.
        if at in layout.integers and (content.min() < ord("0") or content.max() > ord("9")):
            odd = column.filter(pc.invert(pc.ascii_is_decimal(column))).unique().to_pylist()
            if any(self._id(text, at, "id") != text or text.startswith("`") for text in odd):
                raise _NotClean
        if at in layout.codes and lengths.min() < SHORTEST_CODE:
            short = column.filter(to_arrow(lengths < SHORTEST_CODE))
            if MISSING.intersection(short.unique().to_pylist()):
                raise _NotClean
        has_numbers = self._roles.value is not None and not self._has_events  # to show a header
        if layout.names and not has_numbers and at < len(layout.names):
            name = Text.of_strings([layout.names[at]]).to_arrow().cast(column.type)
            if pc.is_in(column, name).true_count:
                raise _NotClean
        return ids

    def _id(self, text: str, at: int, name: str) -> str:
        if text.isdecimal() and len(text) < 100:
            return text
        if not text:
            raise ValueError(f"the {name} is empty")
        if "\n" in text or "\r" in text:
            raise ValueError(f"the {name} runs over several lines, as if a quote were not closed")
        if len(text.encode()) > LONGEST_ID:
            raise ValueError(f"the {name} is over {LONGEST_ID:,} bytes long")
        if text in MISSING and at in self._layout.integers | self._layout.codes:
            raise ValueError(f"the {name} is missing ({text})")
        if at in self._layout.integers:
            if _TOTAL.fullmatch(text):
                raise ValueError(f"{shown(text)} starts a row of totals, not a rating")
            if _FLOAT_ID.fullmatch(text):
                return whole_id(text, name)
        return text.replace(UNIT, "::") if self._delimiter == UNIT else text

    def _check_width(self, cells: list[str]) -> None:
        """A line may gain or lack columns, but not in a way that could have moved a used value."""
        layout, count = self._layout, len(cells)
        if count == layout.width:
            return
        if count >= self._needed and layout.kinds and not layout.kinds.may_have_moved(cells):
            return
        expected = f"{counted(count, 'column')}, where {layout.width} are expected"
        if count < layout.width:
            raise ValueError(f"{shown(layout.separator.join(cells))} has {expected}")
        if layout.kinds or any(cells[layout.width :]):
            mark = "a space" if layout.separator == " " else "the separator"
            raise ValueError(
                f"it has {expected}, as if a value were cut in two; two cells may be one number, "
                f"or a text that holds {mark} and needs quotes"
            )

    def _is_not_data(self, cells: list[str]) -> bool:
        layout = self._layout
        if cells[0].startswith(("#", "```")) and cells[0] not in MISSING:
            return 0 in layout.integers or len(cells) == 1
        return layout.names is not None and tuple(cells) == layout.names

    def _parse_carefully(self, block: Block, tally: Tally) -> Batch:
        layout, roles = self._layout, self._roles
        users, items, values, events = [], [], [], []
        times: dict[int, list[str]] = {at: [] for at in self._times}
        lines = split_lines(block.text(self._name))
        for line, cells in records(lines, layout.separator):
            try:
                if cells is None:
                    raise ValueError("its quotes do not pair up")
                if not cells[0].isdecimal() and self._is_not_data(cells):
                    tally.not_data += 1
                    continue
                self._check_width(cells)
                user = self._id(cells[roles.user], roles.user, "user id")
                item = self._id(cells[roles.item], roles.item, "item id")
                if roles.value is not None and self._has_events:
                    events.append(self._id(cells[roles.value], roles.value, "event"))
                elif roles.value is not None:
                    values.append(self._rating(cells[roles.value]))
            except ValueError as error:
                self._request.reject(tally, self._describer(block, line, str(error)))
                continue
            users.append(user)
            items.append(item)
            tally.longer += len(cells) > layout.width and any(cells[layout.width :])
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

    def _describer(self, block: Block, line: int, problem: str) -> Callable[[], str]:
        place = Block(b"", block.lines_before).place  # lets go of the block's text
        return lambda: f"{place(self._name, line)}: {problem}"


def _quotes_are_regular(data: bytes, separator: str) -> bool:
    """Arrow would silently drop misplaced quotes, and let an unclosed one swallow lines."""
    import pyarrow.compute as pc

    mark = rf"\x{ord(delimiter_of(separator)):02x}"
    end, barred = rf"{mark}\r\n", mark if separator in OFTEN_UNQUOTED else ""
    quoted = rf'"(?:[^"\n]|"")*"|"(?:[^"{barred}]|"")*"'
    field = rf'{quoted}|[^"{end}]*|[^" \t{end}][^{end}]*'
    whole = Text(np.array([0, len(data)]), np.frombuffer(data, np.uint8)).to_arrow()
    pattern = rf"\A(?:(?:{field})[{end}])*\z"
    return bool(pc.match_substring_regex(whole.view(pa.large_binary()), pattern).true_count)


def _single_spaced(data: bytes) -> bytes:
    """Keeps only the last space of each run, and none at either end of a line."""
    codes = np.frombuffer(data, np.uint8)
    gap = (codes == ord(" ")) | (codes == ord("\r")) | (codes == ord("\n"))
    codes = codes[np.append((codes[:-1] != ord(" ")) | ~gap[1:], True)]
    return codes.tobytes().replace(b"\n ", b"\n").removeprefix(b" ")
