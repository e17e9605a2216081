"""Raw ids as the models take them: one, many or all."""

from typing import Any

from gpucf.data.arrays import Text
from gpucf.data.columns import IdColumn
from gpucf.data.ids import IdMap


def is_one_id(ids: Any) -> bool:
    return isinstance(ids, int | str | bytes) or not hasattr(ids, "__iter__")


def every_id(ids: IdMap) -> IdColumn:
    """As `ids.raw`, but with no Python string for each of what may be millions."""
    arrays = ids.to_arrays()
    return Text(arrays["offsets"], arrays["text"]) if "text" in arrays else ids.raw
