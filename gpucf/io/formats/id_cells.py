"""Checks and tidies the ids in one column of a text file."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucf.data.arrays import Text, to_arrow
from gpucf.data.columns import IdColumn
from gpucf.data.id_table import integers_if_plain
from gpucf.data.ids import LONGEST_ID
from gpucf.data.roles.cells import MISSING, TOTAL, shown
from gpucf.data.twins import SAVED_AS_FLOAT
from gpucf.io.records import FLOAT_ID, SHORTEST_CODE, whole_id

_FLOAT_ID = re.compile(FLOAT_ID)


@dataclass(frozen=True)
class IdCells:
    """Both methods raise ValueError for what is no id, and only `one` says why."""

    name: str
    are_integers: bool = False  # as the first lines show
    are_codes: bool = False  # long, and all of one length

    def column(self, column: Any) -> IdColumn:
        ids = integers_if_plain(Text.of_arrow(column))
        if not isinstance(ids, Text):
            return ids
        import pyarrow.compute as pc

        if ids.data.view(np.int8).min(initial=127) <= ord(" "):  # a space, or not ASCII
            column = pc.utf8_trim_whitespace(column)
        if self.are_integers and (ids.data == ord(".")).any():
            column = pc.replace_substring_regex(column, SAVED_AS_FLOAT, r"\1")
        ids = Text.of_arrow(column)
        lengths = np.diff(ids.offsets)
        content = ids.data[ids.offsets[0] : ids.offsets[-1]]
        if not 0 < lengths.min() <= lengths.max() <= LONGEST_ID or content.min() < ord(" "):
            raise ValueError
        # In a column of numbers, whatever is not made of digits gets a closer look.
        if self.are_integers and (content.min() < ord("0") or content.max() > ord("9")):
            odd = column.filter(pc.invert(pc.ascii_is_decimal(column))).unique().to_pylist()
            if any(self.one(text) != text or text.startswith("`") for text in odd):
                raise ValueError
        if self.are_codes and lengths.min() < SHORTEST_CODE:
            short = column.filter(to_arrow(lengths < SHORTEST_CODE))
            if MISSING.intersection(short.unique().to_pylist()):
                raise ValueError
        return ids

    def one(self, text: str) -> str:
        if text.isdecimal() and len(text) < 100:
            return text
        name = self.name
        if not text:
            raise ValueError(f"the {name} is empty")
        if "\n" in text or "\r" in text:
            raise ValueError(f"the {name} runs over several lines, as if a quote were not closed")
        if len(text.encode()) > LONGEST_ID:
            raise ValueError(f"the {name} is over {LONGEST_ID:,} bytes long")
        if text in MISSING and (self.are_integers or self.are_codes):
            raise ValueError(f"the {name} is missing ({text})")
        if self.are_integers:
            if TOTAL.fullmatch(text):
                raise ValueError(f"{shown(text)} starts a row of totals, not a rating")
            if _FLOAT_ID.fullmatch(text):
                return whole_id(text, name)
        return text
