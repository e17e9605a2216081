"""Adds ids to a model's, without sorting or hashing the old ones again."""

import logging
from typing import Any, NamedTuple

import numpy as np

from gpucf.data.arrays import Text, to_arrow
from gpucf.data.columns import IdColumn
from gpucf.data.id_table import integers_if_plain
from gpucf.data.ids import MOST_IDS, IdMap
from gpucf.data.text_search import search_sorted
from gpucf.trained.profile import Side

log = logging.getLogger("gpucf")


class Renumbered(NamedTuple):
    ids: IdMap
    old_rows: np.ndarray  # of each id; -1 for a new one

    @classmethod
    def same(cls, ids: IdMap) -> "Renumbered":
        return cls(ids, np.arange(len(ids)))


def grown(ids: IdMap, more: IdMap, side: Side) -> Renumbered:
    """Their union. It is `ids` itself, with the tables that it has built, if none is new."""
    new = more.some(np.flatnonzero(ids.lookup(more.column) < 0))
    keeps_order = isinstance(integers_if_plain(ids.column), Text) == ids.is_text
    if keeps_order and not len(new):
        return Renumbered.same(ids)
    if not keeps_order or new.is_text != ids.is_text or len(ids) + len(new) > MOST_IDS:
        union = ids.union(more)
        if union.is_text and not ids.is_text:
            log.warning("A new %s id is not a plain integer, so all now come back as text.", side)
        return Renumbered(union, ids.lookup(union.column))
    order = np.insert(np.arange(len(ids)), _places(ids, new), len(ids) + np.arange(len(new)))
    union = IdMap(_gathered(ids.column, new.column, order))
    return Renumbered(union, np.where(order < len(ids), order, -1))


def _places(ids: IdMap, new: IdMap) -> np.ndarray:
    """How many of `ids` come before each new one."""
    if isinstance(ids.column, Text) and isinstance(new.column, Text):
        return search_sorted(ids.column, new.column)[0]
    return ids.raw.searchsorted(new.raw)


def _gathered(old: Any, new: Any, order: np.ndarray) -> IdColumn:
    if not isinstance(old, Text):
        return np.concatenate([old, new])[order]
    import pyarrow as pa

    text = Text.of_arrow(pa.concat_arrays([old.to_arrow(), new.to_arrow()]).take(to_arrow(order)))
    return Text(text.offsets, text.data[: text.offsets[-1]])
