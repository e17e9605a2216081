"""What a model in memory remembers of its files and its training, for saving and publishing."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gpucf.comm.single import SingleCommunicator
from gpucf.comm.team import Team
from gpucf.data.ratings import Ratings
from gpucf.io.access import Access
from gpucf.io.locations import Location, PathLike, located
from gpucf.trained.archive import stamp_of
from gpucf.trained.model import TrainedModel

log = logging.getLogger("gpucf")


class GateSample(NamedTuple):
    """New ratings that were held out until the end of training. All three have only their users."""

    ratings: Ratings
    rest: Ratings  # what those users were trained on
    model: TrainedModel  # before it learnt `ratings`


@dataclass(frozen=True)
class Origin:
    access: Access | None = None  # of the file that it was loaded from
    stamps: dict[Location, int | None] = field(default_factory=dict)  # as last loaded or saved
    is_updated: bool = False
    checkpoint: tuple[Location, int] | None = None  # holds its training until it is saved
    team: Team = field(default_factory=SingleCommunicator)  # trained it, and saves it together
    is_partial: bool = False  # this rank holds only its own users
    test: Ratings | None = None  # this rank's part of what `fit` held out
    sample: GateSample | None = None  # whole on rank 0

    def __deepcopy__(self, memo: dict[int, Any]) -> "Origin":
        return self  # a copy stays among the ranks

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves the ranks behind, and so is saved alone. It holds no ratings."""
        return vars(self) | {"team": SingleCommunicator(), "test": None, "sample": None}

    @classmethod
    def of_file(cls, path: PathLike) -> "Origin":
        return cls(Access.of(path), dict.fromkeys(_names(path), stamp_of(path)))

    def may_replace(self, path: PathLike) -> int | None:
        """The stamp that `path` must have, if any. A model with no update may roll a file back."""
        stamps = (self.stamps[name] for name in _names(path) if name in self.stamps)
        return next(stamps, None) if self.is_updated else None

    def saved(self, path: PathLike, stamp: int | None) -> "Origin":
        return replace(self, stamps=self.stamps | dict.fromkeys(_names(path), stamp))

    def delete_checkpoint(self) -> None:
        if self.checkpoint:
            path, stamp = self.checkpoint
            try:
                if stamp_of(path) == stamp:  # and not a later job's
                    path.unlink(missing_ok=True)
            except OSError as error:  # the job is done, and the next one will see that
                log.warning("The checkpoint could not be deleted. %s", error)


def _names(path: PathLike) -> tuple[Location, Location]:
    """The name as given counts too, since a model may be published by moving a link."""
    return located(path).resolve(), located(path).absolute()
