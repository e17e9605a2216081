"""Refuses ids that are unknown only because one side has lost leading zeros, or gained a ".0".

A spreadsheet or a data frame reads 0111161 as 111161. Only some ids begin with 0, so the rest still
match, and the damage would pass for a batch of new ids.
"""

import re

import numpy as np

from gpucf.data.arrays import Text
from gpucf.data.columns import IdColumn
from gpucf.data.ids import IdMap
from gpucf.data.twins import SAVED_AS_FLOAT
from gpucf.errors import DataError

SAMPLE = 500  # ids
LEAST_SHARE = 0.1  # of the unknown ids


def check_zeros(what: str, known: IdMap, ids: IdColumn, unknown: np.ndarray, least: int) -> None:
    """`unknown` lists places in `ids`. It takes `least` distinct ids to be sure."""
    if isinstance(ids, Text):
        _check_floats(what, known, ids, unknown)
    if len(unknown) < least:
        return
    arrays = known.to_arrays()
    if "text" not in arrays and not isinstance(ids, Text):
        return
    sample = {_spelled(ids, at) for at in unknown[:: len(unknown) // SAMPLE + 1].tolist()}
    numbers = sorted(text for text in sample if text.isdecimal())
    if len(numbers) < least:
        return
    width = _padded_width(arrays["offsets"], arrays["text"]) if "text" in arrays else 1
    if not width:
        return
    others = {text: other for text in numbers if (other := text.lstrip("0").zfill(width)) != text}
    found = known.lookup(list(others.values())) >= 0
    if found.sum() >= max(least, LEAST_SHARE * len(sample)):
        given, meant = list(others.items())[found.argmax()]
        raise DataError(
            f'The {what} differ from the model\'s in their leading zeros: it has "{meant}", not '
            f'"{given}". A spreadsheet or a data frame drops such zeros; read the ids as text.'
        )


def _check_floats(what: str, known: IdMap, ids: Text, unknown: np.ndarray) -> None:
    """Among text ids, as beside a "guest", a reader cannot tell that 42.0 is a number."""
    sample = [_spelled(ids, at) for at in unknown[:: len(unknown) // SAMPLE + 1].tolist()]
    for given in sample:
        if (whole := re.fullmatch(SAVED_AS_FLOAT, given)) and known.row(whole[1]) >= 0:
            raise DataError(
                f'The {what} were saved as floats: the model has "{whole[1]}", not "{given}". '
                "Write them as whole numbers."
            )


def _spelled(ids: IdColumn, at: int) -> str:
    if isinstance(ids, Text):
        return ids.data[ids.offsets[at] : ids.offsets[at + 1]].tobytes().decode()
    return str(ids[at])


def _padded_width(offsets: np.ndarray, text: np.ndarray) -> int:
    """The length that a model's numbers are padded to; 0 if they are not all padded alike."""
    lengths, firsts = np.diff(offsets), text.take(offsets[:-1], mode="clip")
    padded = lengths[(firsts == ord("0")) & (lengths > 1)]
    if not len(padded):
        return 1
    numbers = lengths[(firsts >= ord("0")) & (firsts <= ord("9"))]
    return int(padded.max()) if numbers.min() == padded.max() else 0
