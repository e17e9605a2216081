"""Reads and writes LIBMF's text model.

Five header lines give the loss (f), the rows of each side (m, n), the factors (k) and the
prediction for unknown ids (b). Then each row has its name (p7, q7), T if it was trained or F if
not, and k numbers. A prediction is p . q alone.
"""

from typing import IO, BinaryIO, cast

import numpy as np
import pyarrow as pa
from pyarrow import csv

from gpucf.data.arrays import from_arrow, to_arrow
from gpucf.data.ids import IdMap
from gpucf.data.matrix import ValueRange
from gpucf.errors import DataError, ModelFileError
from gpucf.fpsgd.losses import LOSSES
from gpucf.fpsgd.options import MAX_FACTORS, FPSGDOptions
from gpucf.fpsgd.parameters import Factors, FPSGDParameters
from gpucf.io.access import Access
from gpucf.io.locations import PathLike, located
from gpucf.io.outputs import replacing
from gpucf.resources import require_memory
from gpucf.trained.model import TrainedModel
from gpucf.trained.profile import Biases
from gpucf.trained.targets import Classes

LOSS_CODES = {
    "squared": 0, "absolute": 1, "kl": 2, "logistic": 5, "squared-hinge": 6, "hinge": 7, "bpr": 10,
}  # fmt: skip
# 11 and 12 are LIBMF's other losses for clicks: their scores rank items too.
LOSS_OF_CODE = {code: name for name, code in LOSS_CODES.items()} | {11: "bpr", 12: "bpr"}
MOST_UNUSED_ROWS = 20_000_000
PIECE_NUMBERS = 1 << 22
LIBMF_PENALTY = 0.1  # its default; the file does not say
ASSUMED_COUNT = 20  # nor how many ratings a row stands for, which `update` needs


def write_libmf(path: PathLike, model: TrainedModel, source: Access | None) -> None:
    parameters, span = cast(FPSGDParameters, model.parameters), model.span
    # LIBMF's classes are the two signs.
    classes = isinstance(model.target, Classes)
    shift, scale = (span.middle, (span.high - span.low) / 2) if classes else (0.0, 1.0)
    users, items = parameters.users, parameters.items
    left, right = [users.factors], [items.factors]
    if parameters.biases:
        left += [users.biases + (parameters.intercept - shift), np.ones(len(left[0]))]
        right += [np.ones(len(right[0])), items.biases]
    user_rows = _rows_by_id(model.users, model.evidence("user"), "user")
    item_rows = _rows_by_id(model.items, model.evidence("item"), "item")
    width = left[0].shape[1] + len(left) - 1
    fallback = (model.baseline.mean - shift) / scale
    if model.target.is_ranking:  # an item that nobody clicked should rank last
        fallback = float(items.biases.min())
    header = LOSS_CODES[parameters.loss.name], len(user_rows), len(item_rows), width, fallback
    with replacing(path, source) as file:
        for name, value in zip("fmnkb", header, strict=True):
            file.write(f"{name} {value}\n".encode())
        _write_side(file, "p", user_rows, left, 1 / scale, width)
        _write_side(file, "q", item_rows, right, 1.0, width)


def _rows_by_id(ids: IdMap, counts: np.ndarray, side: str) -> np.ndarray:
    """Our row for each of LIBMF's, or -1."""
    raw = ids.raw
    if raw.dtype.kind != "i" or raw[0] < 0:
        odd = next(name for name in map(str, raw) if not _is_plain_number(name))
        raise DataError(
            f'LIBMF numbers its rows from 0, but this model has the {side} id "{odd}". '
            "Train on ids that are integers from 0 up."
        )
    if raw[-1] - len(raw) > MOST_UNUSED_ROWS:
        raise DataError(
            f"LIBMF needs a row for every number up to the largest {side} id, {raw[-1]:,}, and "
            f"more than {MOST_UNUSED_ROWS:,} of those would be unused. Train on renumbered ids."
        )
    rows = np.full(raw[-1] + 1, -1)
    rows[raw[counts > 0]] = np.flatnonzero(counts)
    return rows


def _is_plain_number(name: str) -> bool:
    return name.isdecimal() and len(name) < 19 and name == str(int(name))


def _write_side(
    file: BinaryIO, letter: str, rows: np.ndarray, parts: list[np.ndarray], gain: float, width: int
) -> None:
    options = csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    for start in range(0, len(rows), PIECE_NUMBERS // width):
        piece = rows[start : start + PIECE_NUMBERS // width]
        numbers = np.column_stack([part[piece] for part in parts]).T * gain
        numbers = np.where(piece >= 0, numbers, 0).astype(np.float32, order="C")
        names = [f"{letter}{row}" for row in range(start, start + len(piece))]
        flags = ["T" if row >= 0 else "F" for row in piece.tolist()]
        columns = [pa.array(names), pa.array(flags), *map(to_arrow, numbers)]
        csv.write_csv(pa.table(columns, names=list(map(str, range(width + 2)))), file, options)


def read_libmf(path: PathLike) -> TrainedModel:
    try:
        with located(path).open("rb") as file:
            header = dict(file.readline(100).decode().split() for _ in range(5))
            loss, fallback = LOSS_OF_CODE[int(header["f"])], float(header["b"])
            users, items, width = (int(header[name]) for name in "mnk")
            if not 1 <= width <= MAX_FACTORS + 2:
                raise ValueError(f"it has {width} factors, and the limit is {MAX_FACTORS}")
            trained, numbers = _read_rows(file, users, items, width)
        if not (trained[:users].any() and trained[users:].any() and np.isfinite(fallback)):
            raise ValueError("it has no trained rows")
    except (ValueError, KeyError, pa.ArrowException) as error:
        raise ModelFileError(
            f"{path} is not a whole LIBMF model ({str(error)[:200]}). Copy it again."
        ) from error
    sides = [(trained[part], numbers[part]) for part in (slice(users), slice(users, None))]
    return _as_model(loss, fallback, sides)


def _read_rows(
    file: IO[bytes], users: int, items: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    start, end = file.tell(), file.seek(-1, 2)
    # A file cut inside its last number would otherwise pass.
    if file.read(1) != b"\n" or min(users, items) < 1 or (users + items) * width > end:
        raise ValueError("it is cut short")
    require_memory(8 * (users + items) * width, "Loading the model", "Use more memory.")
    file.seek(start)
    fields = len(file.readline().split(b" "))  # LIBMF ends each line with a space
    file.seek(start)
    names = [f"f{index}" for index in range(width + 2)]
    kinds = dict.fromkeys(names, pa.float32()) | dict.fromkeys(names[:2], pa.string())
    if fields not in (width + 2, width + 3):
        raise ValueError(f"its rows do not have {width} numbers")
    batches = csv.open_csv(
        file,
        csv.ReadOptions(autogenerate_column_names=True, block_size=1 << 23),
        csv.ParseOptions(delimiter=" ", quote_char=False),
        csv.ConvertOptions(column_types=kinds, include_columns=names, null_values=[]),
    )
    numbers = np.empty((users + items, width), np.float32)
    flags: list[str] = []
    labels: list[str] = []
    for batch in batches:
        columns = np.stack([from_arrow(column, np.float32) for column in batch.columns[2:]], axis=1)
        numbers[len(flags) : len(flags) + len(batch)] = columns
        labels += batch[0].to_pylist()
        flags += batch[1].to_pylist()
    expected = [f"{letter}{row}" for letter, n in (("p", users), ("q", items)) for row in range(n)]
    if labels != expected or not set(flags) <= {"T", "F"}:
        raise ValueError(f"its header promises the rows p0 to p{users - 1} and q0 to q{items - 1}")
    if not np.isfinite(numbers).all():
        raise ValueError("some factors are not finite")
    return np.array(flags) == "T", numbers


def _as_model(
    loss: str, fallback: float, sides: list[tuple[np.ndarray, np.ndarray]]
) -> TrainedModel:
    users, items = (IdMap.encode(np.flatnonzero(trained))[0] for trained, _ in sides)
    p, q = (numbers[trained] for trained, numbers in sides)
    user_zeros, item_zeros = np.zeros(len(p), np.float32), np.zeros(len(q), np.float32)
    classes, non_negative = (
        isinstance(LOSSES[loss].target, Classes),
        bool(min(p.min(), q.min()) >= 0),
    )
    reach = 1.0 if classes else float(np.finfo(np.float32).max)  # LIBMF does not clip
    parameters = FPSGDParameters(
        users=Factors(p, user_zeros.copy()),
        items=Factors(q, item_zeros.copy()),
        span=ValueRange(-reach, reach),
        loss=LOSSES[loss],
        biases=False,
        non_negative=non_negative,
        intercept=0.0,
        shift=0.0,
        scale=1.0,
        user_regularization=LIBMF_PENALTY,
        item_regularization=LIBMF_PENALTY,
        prior=0.0,
        assumed_count=ASSUMED_COUNT,
        predicts_labels=classes,
    )
    factors = min(p.shape[1], MAX_FACTORS)
    options = FPSGDOptions(factors=factors, loss=loss, biases=False, non_negative=non_negative)
    return TrainedModel(
        users=users,
        items=items,
        user_counts=np.ones(len(p), np.int64),
        item_counts=np.ones(len(q), np.int64),
        span=parameters.span,
        baseline=Biases(fallback, user_zeros, item_zeros, 1e4, 1e4, noise=1.0),
        parameters=parameters,
        options=options.options,
        seen=None,
        summary={"users": len(p), "items": len(q), "source": "LIBMF"},
    )
