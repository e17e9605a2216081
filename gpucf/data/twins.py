"""Makes one id of "42" and "42.0", as two exports of one table may write it."""

import dataclasses
import re
from collections.abc import Callable
from functools import partial

import numpy as np

from gpucf.data.columns import as_ids
from gpucf.data.ids import IdMap
from gpucf.data.triples import Triples

SAVED_AS_FLOAT = r"^(-?(?:0|[1-9][0-9]{0,14}))\.0+$"


def merge_twins(ids: IdMap) -> tuple[IdMap, np.ndarray] | None:
    """If a number is written both ways: the ids with no ".0", and each old row's new row."""
    stored = ids.to_arrays()
    if "text" not in stored or b".0" not in stored["text"].tobytes():
        return None
    import pyarrow.compute as pc

    text = ids.take_arrow(np.arange(len(ids)))
    if not pc.match_substring_regex(text, SAVED_AS_FLOAT).true_count:
        return None
    merged, rows = IdMap.encode(pc.replace_substring_regex(text, SAVED_AS_FLOAT, r"\1"))
    return (merged, rows) if len(merged) < len(ids) else None


def without_twins(triples: Triples) -> Triples:
    def moved(new_rows: np.ndarray, old_rows: Callable[[], np.ndarray]) -> np.ndarray:
        return np.asarray(new_rows[old_rows()])

    replace, pieces = dataclasses.replace, triples.pieces
    if users := merge_twins(triples.users):
        pieces[:] = [replace(p, user_rows=partial(moved, users[1], p.user_rows)) for p in pieces]
        triples = replace(triples, users=users[0])
    if items := merge_twins(triples.items):
        pieces[:] = [replace(p, item_rows=partial(moved, items[1], p.item_rows)) for p in pieces]
        triples = replace(triples, items=items[0])
    return triples


def as_meant(cells: list[str], ids: IdMap) -> list[str]:
    """`cells`, with any unknown one that is written like 42.0 turned into 42."""
    cells = list(cells)
    for at in np.flatnonzero(ids.lookup(as_ids(cells)) < 0):
        if whole := re.fullmatch(SAVED_AS_FLOAT, cells[at]):
            cells[at] = whole[1]
    return cells
