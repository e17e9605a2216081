"""Parses a block of delimited text, such as CSV."""

import codecs
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from gpucf.data.arrays import Text, one_chunk
from gpucf.data.roles.cells import MISSING, shown
from gpucf.io.formats.parser import BlockParser, Line, NotClean
from gpucf.io.formats.plain_fields import PlainFields
from gpucf.io.formats.tasks import Tally
from gpucf.io.records import OFTEN_UNQUOTED, UNIT, UNPAIRED, delimiter_of, first_cells, records
from gpucf.wording import counted


class DelimitedParser(BlockParser):
    def _columns(self, data: bytes) -> tuple[dict[int, Any], bool]:
        layout = self._layout
        first = first_cells(data, layout.separator)
        if first is None or (codecs.BOM_UTF8[:1] in data and codecs.BOM_UTF8 in data):
            raise NotClean
        if self._wrong_width(first):
            raise NotClean
        if layout.separator == "::":
            data = data.replace(b"::", UNIT.encode())
        if (quoted := b'"' in data) and not _quotes_are_regular(data, layout.separator):
            raise NotClean
        if 0 in layout.integers and b"#" in data and (data.startswith(b"#") or b"\n#" in data):
            raise NotClean
        if layout.separator == " " and b"\t" in data:
            data = data.replace(b"\t", b" ")
        try:
            table = None if quoted else self._plain_table(data, len(first))
            table = table or self._table(data, len(first), quoted, pa.float32())
        except pa.ArrowInvalid:
            data = _single_spaced(data) if layout.separator == " " and not quoted else data
            table = self._table(data, len(first), quoted, pa.string())
        return table, any(first[layout.width :])

    def _plain_table(self, data: bytes, width: int) -> dict[int, Any] | None:
        if not (fields := PlainFields.of(data, delimiter_of(self._layout.separator), width)):
            return None
        table, value = {}, self._roles.value
        if value is not None and not self._has_events:
            table[value] = fields.decimals(value, self._point)
            if table[value] is None:
                return None
        for at in self._roles.to_read():
            if at < width and at not in table:
                is_text = at in (value, self._roles.clock)
                table[at] = fields.text(at) if is_text else fields.integers_or_text(at)
        return table

    @property
    def _point(self) -> str:
        return "," if self._layout.decimal == "comma" else "."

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
                delimiter=delimiter_of(self._layout.separator),
                quote_char=quoted and '"',
                newlines_in_values=quoted,
            ),
            csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[],
                check_utf8=False,
                decimal_point=self._point,
            ),
        )
        return {int(name): one_chunk(table[name]) for name in types}

    def _lines(self, lines: list[str], tally: Tally) -> Iterator[Line]:
        separator = self._layout.separator
        for line, cells in records(lines, separator):
            if cells is None:
                yield line, UNPAIRED
            elif not cells[0].isdecimal() and self._is_not_data(cells):
                tally.not_data += 1
            elif problem := self._wrong_width(cells):
                yield line, problem
            else:
                yield line, [c.replace(UNIT, "::") for c in cells] if separator == "::" else cells

    def _wrong_width(self, cells: list[str]) -> str | None:
        """A line may gain or lack columns, but not in a way that could have moved a used value."""
        layout, count = self._layout, len(cells)
        if count == layout.width:
            return None
        is_enough = count > max(self._roles.positions())
        if is_enough and layout.kinds and not layout.kinds.may_have_moved(cells):
            return None
        expected = f"{counted(count, 'column')}, where {layout.width} are expected"
        if count < layout.width:
            return f"{shown(layout.separator.join(cells))} has {expected}"
        if not (layout.kinds or any(cells[layout.width :])):
            return None
        mark = "a space" if layout.separator == " " else "the separator"
        return (
            f"it has {expected}, as if a value were cut in two; two cells may be one number, "
            f"or a text that holds {mark} and needs quotes"
        )

    def _is_not_data(self, cells: list[str]) -> bool:
        layout = self._layout
        if cells[0].startswith(("#", "```")) and cells[0] not in MISSING:
            return 0 in layout.integers or len(cells) == 1
        return layout.names is not None and tuple(cells) == layout.names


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
