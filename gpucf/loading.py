"""Opens a model file of any algorithm."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpucf.algorithms import model_class
from gpucf.data.ratings import Ratings
from gpucf.io.access import Access
from gpucf.io.locations import PathLike
from gpucf.io.outputs import taking_turn
from gpucf.model import Model
from gpucf.options.running import DeviceOptions
from gpucf.trained.origin import Origin


def load(
    path: PathLike,
    *,
    seen: bool = True,
    device: str = DeviceOptions.device,
    threads: int | None = None,
) -> Model[Any]:
    """Open a saved model or LIBMF's text model, on any machine.

    `seen=False` skips the lists of rated items, which only `recommend` and ranking need.
    """
    origin = Origin.of_file(path)  # first, so that a file that changes meanwhile counts as changed
    trained = Model.read_file(path, seen)
    return model_class(trained.parameters.algorithm).from_trained(trained, origin, device, threads)


def update_file(
    path: PathLike,
    ratings: Ratings | None = None,
    output: PathLike | None = None,
    *,
    item_features: Any = None,
    user_features: Any = None,
    encoding: str = "utf-8",
    device: str = DeviceOptions.device,
    threads: int | None = None,
) -> Model[Any]:
    """Load, update and save a model, while other writers wait. `output` defaults to `path`."""
    with _changing(path, output, device, threads) as model:
        return model.update(
            ratings, item_features=item_features, user_features=user_features, encoding=encoding
        )


def remove_users(path: PathLike, users: Any, output: PathLike | None = None) -> Model[Any]:
    """Load a model, remove users and save it, while other writers wait, as `update_file` does."""
    with _changing(path, output, DeviceOptions.device, None) as model:
        return model.remove_users(users)


@contextmanager
def _changing(
    path: PathLike, output: PathLike | None, device: str, threads: int | None
) -> Iterator[Model[Any]]:
    output = path if output is None else output
    with taking_turn(output, Access.of(path)):
        model = load(path, device=device, threads=threads)
        yield model
        model.save(output)
