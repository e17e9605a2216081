"""Opens a model file of either algorithm."""

import re
import zipfile
from pathlib import Path
from typing import Any

import gpucf
from gpucf.data.ratings import Ratings
from gpucf.files import PathLike, taking_turn
from gpucf.files.access import Access
from gpucf.models.base import Model
from gpucf.models.knowledge import Knowledge
from gpucf.models.model_file import HEADER, read_archive
from gpucf.models.origin import Origin
from gpucf.options.algorithms import ALGORITHMS
from gpucf.options.training import MAX_FACTORS


def model_class(algorithm: str) -> type[Model]:
    return getattr(gpucf, ALGORITHMS[algorithm].model)


def is_libmf(path: PathLike) -> bool:
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return bool(re.match(rb"f \d+\s+m \d+\s", file.read(40)))


def is_model_file(path: PathLike) -> bool:
    """Tells a model, ours or LIBMF's, from a file of ratings."""
    if Path(path).is_file() and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return f"{HEADER}.npy" in archive.namelist()
    return is_libmf(path)


def _load_libmf(path: PathLike, run_options: dict[str, Any]) -> Model:
    from gpucf.models.fpsgd.libmf_file import read_libmf

    knowledge = read_libmf(path)
    model: Model = gpucf.FPSGD(
        factors=min(knowledge.user_arrays["user_factors"].shape[1], MAX_FACTORS),
        **{name: knowledge.details[name] for name in ("loss", "biases", "non_negative")},
        **run_options,
    )
    model._knowledge = knowledge
    return model


def load(path: PathLike, *, seen: bool = True, **run_options: Any) -> Model:
    """Open a saved model or LIBMF's text model, anywhere. `run_options` are `device` and `threads`.

    `seen=False` skips the lists of rated items, which only `recommend` and ranking need.
    """
    origin = Origin.of_file(path)  # first, so that a file that changes meanwhile counts as changed
    if is_libmf(path):
        model = _load_libmf(path, run_options)
    else:
        header, arrays = read_archive(
            path, "model", lambda name: seen or not name.startswith(("seen.", "updates."))
        )
        model = model_class(header["algorithm"])(**header["options"], **run_options)
        model._knowledge = Knowledge.from_file(header, arrays)
    model._origin = origin
    return model


def update_file(
    path: PathLike, ratings: Ratings, output: PathLike | None = None, **run_options: Any
) -> Model:
    """Load, update and save a model, while other writers wait. `output` defaults to `path`."""
    output = path if output is None else output
    with taking_turn(output, Access.of(path)):
        model = load(path, **run_options).update(ratings)
        model.save(output)
    return model
