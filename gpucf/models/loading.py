"""Opens a model file of either algorithm."""

from typing import Any

import gpucf
from gpucf.algorithm_names import ALGORITHMS
from gpucf.files import PathLike
from gpucf.models.base import Model
from gpucf.models.knowledge import Knowledge
from gpucf.models.model_file import read_archive


def model_class(algorithm: str) -> type[Model]:
    return getattr(gpucf, ALGORITHMS[algorithm].model)


def load(path: PathLike, *, seen: bool = True, **run_options: Any) -> Model:
    """Open a saved model, on any machine. `run_options` are `device` and `threads`.

    `seen=False` skips the lists of rated items, which only `recommend` and ranking need.
    """
    header, arrays = read_archive(path, "model", lambda name: seen or not name.startswith("seen."))
    model = model_class(header["algorithm"])(**header["options"], **run_options)
    model._knowledge = Knowledge.from_file(header, arrays)
    return model
