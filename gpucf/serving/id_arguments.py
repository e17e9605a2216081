"""Raw ids as the models take them: one, many or all."""

from typing import Any

import numpy as np

from gpucf.data.arrays import Text
from gpucf.data.columns import IdColumn, as_ids
from gpucf.errors import DataError


def is_one_id(ids: Any) -> bool:
    return isinstance(ids, int | str | bytes) or not hasattr(ids, "__iter__")


def given_ids(ids: Any, name: str) -> IdColumn:
    """One id or many. A mask is refused, since it would pass for the ids 0 and 1."""
    if isinstance(ids, Text):
        return ids
    ids = [ids] if is_one_id(ids) else ids
    first = ids[0] if isinstance(ids, list | tuple) and ids else None
    kind = getattr(ids, "dtype", None)
    is_mask = kind.kind == "b" if isinstance(kind, np.dtype) else "bool" in str(kind).lower()
    if is_mask or isinstance(first, bool | np.bool_):
        raise DataError(
            f"Each {name} is True or False. Give the ids themselves, as in model.item_ids[mask]."
        )
    return as_ids(ids, name)
