"""Writes a model's vectors for a search by plain inner product."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpucf.data.arrays import to_arrow
from gpucf.errors import OutputError
from gpucf.io.access import Access
from gpucf.io.locations import PathLike, located
from gpucf.io.outputs import replacing
from gpucf.io.table_writer import write_parquet
from gpucf.serving.recommending import Recommender
from gpucf.threads import slices
from gpucf.trained.profile import SIDES, Side

BATCH_NUMBERS = 1 << 22


def export_vectors(recommender: Recommender, folder: PathLike, access: Access | None) -> None:
    place = located(folder)
    try:
        if isinstance(place, Path):  # a store's folders need no making
            place.mkdir(exist_ok=True)
    except OSError as error:
        raise OutputError(
            f"Cannot make the folder {folder}: {error.strerror}. Name a folder, or a new one "
            "inside one that exists, for users.parquet and items.parquet."
        ) from error
    with ExitStack() as stack:  # neither file is replaced until both are written
        for side in SIDES:
            file = stack.enter_context(replacing(place / f"{side}s.parquet", access))
            write_parquet(_batches(recommender, side), file)
            file.flush()


def _batches(recommender: Recommender, side: Side) -> Iterator[Any]:
    """Biases become two more columns: (p, 1, user bias) . (q, item bias, 1)."""
    form, model = recommender.form, recommender.model
    if side == "user":
        parts = [form.user_vectors, np.ones_like(form.user_biases), form.user_biases]
    else:
        parts = [form.item_vectors, form.item_biases, np.ones_like(form.item_biases)]
    if not (form.user_biases.any() or form.item_biases.any()):
        del parts[1:]
    known = np.flatnonzero(model.evidence(side))
    for run in slices(len(known), BATCH_NUMBERS // (parts[0].shape[1] + 2) + 1):
        vectors = np.column_stack([part[known[run]] for part in parts])
        column = pa.FixedSizeListArray.from_arrays(to_arrow(vectors.ravel()), vectors.shape[1])
        ids = model.ids(side).take_arrow(known[run])
        yield pa.RecordBatch.from_arrays([ids, column], ["id", "vector"])
