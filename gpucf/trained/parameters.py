"""What an algorithm learns, in the one form that training hands to serving."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from gpucf.data.matrix import RatingMatrix, ValueRange
from gpucf.trained.archive import Arrays
from gpucf.trained.profile import Biases, DataProfile, Side
from gpucf.trained.targets import Target
from gpucf.trained.trend import Trend

# A confidence is kept as a code of seven bits. Code 0 is no click, and the others are 7% apart.
UNIT_CODE, CODES_PER_OCTAVE = 64, 10
CONFIDENCES = np.exp2((np.arange(128) - UNIT_CODE) / CODES_PER_OCTAVE).astype(np.float32)
CONFIDENCES[0] = 0


@dataclass(frozen=True, eq=False)
class RowArrays:
    """Base of an algorithm's arrays that have a row for each user, or for each item."""

    def map(self, convert: Callable[[np.ndarray], np.ndarray]) -> Self:
        return type(self)(**{name: convert(array) for name, array in vars(self).items()})

    def named(self, side: Side) -> Arrays:
        """By their names in the model file."""
        return {f"{side}_{name}": array for name, array in vars(self).items()}

    @classmethod
    def from_named(cls, side: Side, arrays: Arrays) -> Self:
        return cls(**{one.name: arrays[f"{side}_{one.name}"] for one in dataclasses.fields(cls)})


class Bilinear(NamedTuple):
    """A model as link(user_biases[u] + item_biases[i] + user_vectors[u] . item_vectors[i]).

    The arrays are finite, contiguous float32. Items are ranked before the link is applied.
    """

    user_vectors: np.ndarray  # [users, width]
    item_vectors: np.ndarray  # [items, width]
    user_biases: np.ndarray  # with any intercept
    item_biases: np.ndarray
    link: Callable[[np.ndarray], np.ndarray]  # to predictions; it never descends


class Guess(NamedTuple):
    """What their features say of some rows."""

    regressed: np.ndarray  # as `Parameters.regressed` has it
    shares: np.ndarray  # float32 [rows, 1]: what it is worth beside the ratings; 0 for no features


@dataclass(frozen=True, eq=False)
class FoldIn[RowsT: RowArrays]:
    """New ratings for some rows of one side, while the other side stays as it is."""

    side: Side
    matrix: RatingMatrix  # these rows, none empty, by all rows of the other side
    rows: RowsT  # copies, which may be changed; zeros where `counts` is 0
    counts: np.ndarray  # int64: the earlier ratings that `rows` stand for
    new_biases: np.ndarray  # these rows' baseline biases after the new ratings
    seed: int
    other_choices: np.ndarray | None = None  # the choice model's vectors of the other side
    guess: Guess | None = None


class Stored(NamedTuple):
    """Parameters as the model file has them."""

    details: dict[str, Any]  # JSON values
    users: Arrays  # with a row for each user
    shared: Arrays  # all others


@dataclass(frozen=True, eq=False, kw_only=True)
class Parameters[RowsT: RowArrays](ABC):
    """Rows follow the model's ids. Nothing changes parameters once a model holds them."""

    algorithm: ClassVar[str]
    users: RowsT
    items: RowsT
    span: ValueRange  # of the training ratings

    @property
    @abstractmethod
    def target(self) -> Target: ...

    @abstractmethod
    def predict(self, user_rows: np.ndarray, item_rows: np.ndarray, threads: int) -> np.ndarray:
        """float32 predictions for uint32 rows that all have training ratings."""

    def predict_unknown(
        self, baseline: Biases, user_rows: np.ndarray, item_rows: np.ndarray
    ) -> np.ndarray:
        """float32 predictions for pairs in which a row, or both, is -1."""
        return baseline.predict(user_rows, item_rows, self.span)

    @abstractmethod
    def bilinear(self, threads: int) -> Bilinear:
        """The form from which lists and neighbours are made."""

    @abstractmethod
    def fold_in(self, batch: FoldIn[RowsT], profile: DataProfile, threads: int) -> RowsT:
        """`batch.rows` after the new ratings."""

    @abstractmethod
    def to_file(self) -> Stored: ...

    @classmethod
    @abstractmethod
    def from_file(cls, stored: Stored, span: ValueRange) -> Self: ...

    def regressed(self, side: Side) -> np.ndarray:
        """float32 [rows, width]: what a map of features should predict of each row."""
        raise NotImplementedError

    def set_regressed(self, side: Side, rows: np.ndarray, predicted: np.ndarray) -> None:
        """The reverse of `regressed`, in place, for parameters that no model holds yet."""
        raise NotImplementedError

    def multipliers(self, side: Side) -> np.ndarray:
        """For a model of values: what each row of the other side multiplies `regressed` by."""
        raise NotImplementedError

    def chosen_options(self) -> dict[str, Any]:
        """The values that training settled on, for options that may be left to it."""
        return {}

    def heat_map(self) -> np.ndarray | None:
        """Mean ratings by user cluster and item cluster, if there are such; NaN where empty."""
        return None

    def rows(self, side: Side) -> RowsT:
        return self.users if side == "user" else self.items

    def with_rows(self, side: Side, convert: Callable[[np.ndarray], np.ndarray]) -> Self:
        rows: Any = {f"{side}s": self.rows(side).map(convert)}
        return dataclasses.replace(self, **rows)

    def arrays(self) -> list[np.ndarray]:
        stored = self.to_file()
        return [*stored.users.values(), *stored.shared.values()]


@dataclass(frozen=True, eq=False, kw_only=True)
class ChoiceParameters[RowsT: RowArrays](Parameters[RowsT]):
    """A model in which a user is the exact solution for the user's clicks and their confidences.

    The values that `fold_in` gets are confidences.
    """

    trend: Trend | None = None  # its gains multiply every score

    @abstractmethod
    def codes(self, values: np.ndarray) -> np.ndarray:
        """The confidence of each value, as a uint8 place in `CONFIDENCES`."""

    def with_rows(self, side: Side, convert: Callable[[np.ndarray], np.ndarray]) -> Self:
        moved = super().with_rows(side, convert)
        if not (self.trend and side == "item"):
            return moved
        return dataclasses.replace(moved, trend=self.trend.with_rows(convert))

    @abstractmethod
    def vectors(self, side: Side) -> np.ndarray:
        """float32 [rows, width], with the strongest columns first."""

    @abstractmethod
    def visitor(self, items: np.ndarray, confidences: np.ndarray) -> np.ndarray:
        """The [1, width] vector of someone with these clicks, on distinct uint32 rows."""

    @abstractmethod
    def reasons(
        self, clicks: RatingMatrix, listed: np.ndarray, count: int, threads: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The clicked items that add most to each of the [users, length] `listed` items' scores.

        Gives their rows and what they add, as [users, length, count], filled up with -1 and NaN.
        """
