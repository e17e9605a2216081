"""What an algorithm is given, and what it gives back."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpucf.algorithms.driver import Driver, Scores, State
from gpucf.algorithms.held_out import ErrorJudge, trained_rows
from gpucf.algorithms.training_data import TrainingData, load_training_data
from gpucf.backends.protocol import Backend
from gpucf.comm.protocol import Communicator
from gpucf.data.ids import IdMap
from gpucf.data.ratings import Ratings

SLICE_SALT = 0x5EED5EED5EED5EED
SLICE_SHARE = 0.1
LEAST_SLICE, MOST_SLICE = 50, 300_000  # ratings


def can_spare_a_slice(ratings: float) -> bool:
    return ratings * SLICE_SHARE >= LEAST_SLICE


class Previous(Protocol):
    """An earlier model of the same algorithm, with all of its users."""

    @property
    def users(self) -> IdMap: ...
    @property
    def items(self) -> IdMap: ...
    @property
    def user_counts(self) -> np.ndarray: ...
    @property
    def item_counts(self) -> np.ndarray: ...
    @property
    def user_arrays(self) -> dict[str, np.ndarray]: ...
    @property
    def shared_arrays(self) -> dict[str, np.ndarray]: ...
    @property
    def details(self) -> dict[str, Any]: ...


@dataclass(frozen=True, eq=False)
class Job:
    backend: Backend
    comm: Communicator
    driver: Driver
    threads: int
    seed: int
    data: TrainingData
    validation: Ratings | None  # steers training
    test: Ratings | None  # must not
    previous: Previous | None = None  # to start from
    cache: dict[Any, Any] | None = None  # for what runs with other options can use again

    def previous_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The row in `previous` of each of this rank's users and of each item, or -1."""
        assert self.previous
        old, new = self.previous, self.data.ratings
        return (
            trained_rows(old.users.lookup(new.users.raw), old.user_counts),
            trained_rows(old.items.lookup(new.items.raw), old.item_counts),
        )

    def random(self, *purpose: int) -> np.random.Generator:
        """A stream that is the same on every rank."""
        return np.random.default_rng([self.seed, *purpose])

    def total(self, *values: float) -> list[float]:
        """Each value summed over the ranks."""
        return self.comm.allreduce(np.array(values, np.float64)).wait().tolist()

    def error_judge(self, ratings: Ratings, metrics: tuple[str, ...]) -> ErrorJudge:
        return ErrorJudge(ratings, self.data, metrics, self.backend, self.comm)

    @property
    def can_spare_a_slice(self) -> bool:
        return can_spare_a_slice(self.data.count)

    def trial(self) -> "Job":
        """This job with a slice of its training ratings set aside as validation data."""
        share = min(SLICE_SHARE, MOST_SLICE / self.data.count)
        # A test split goes by the job's own seed, and would leave such a slice empty.
        rest, aside = self.data.ratings.split(share, self.seed ^ SLICE_SALT, threads=self.threads)
        data = load_training_data(rest, self.backend, self.comm, is_clamped=True)
        return replace(self, data=data, validation=aside, test=None)


class Fitted(NamedTuple):
    state: State  # host arrays, under the names that the model class stores
    details: dict[str, Any]  # what training settled, as JSON values
    epochs: int  # passes of the final run over the training ratings
    test: Scores  # the final model's, if the job has test ratings
    baseline: Scores  # and the baseline's
