"""A trained model of any algorithm, as one immutable value."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpucf.data.matrix import RatingMatrix, entries_of
from gpucf.data.ratings import Ratings
from gpucf.data.splits import held_out_mask
from gpucf.trained.parameters import CONFIDENCES, ChoiceParameters, Parameters
from gpucf.trained.profile import DataProfile, Side, rows_in
from gpucf.trained.seen import ItemLists, holds
from gpucf.trained.targets import Target
from gpucf.trained.update_log import UpdateLog


@dataclass(frozen=True)
class Epoch:
    """One line of a model's history."""

    phase: str  # "train", or the name of a run that came before it
    number: int
    limit: int
    seconds: float
    train: dict[str, float]
    validation: dict[str, float]
    test: dict[str, float]


class Split(NamedTuple):
    """The random split whose held-out side the model has seen but not trained on.

    Any other split leaves no trace: the model has seen only its training side.
    """

    test_size: float
    seed: int


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainedModel(DataProfile):
    parameters: Parameters[Any]
    choices: ChoiceParameters[Any] | None = None  # makes the lists of a model of values
    feature_maps: dict[Side, list[np.ndarray]] = field(default_factory=dict)  # one a learner
    options: dict[str, Any]  # that shaped it, as they were given
    seen: ItemLists | None  # one list for each user
    seen_codes: np.ndarray | None = None  # for `chooser`: the confidence of each seen item
    summary: dict[str, Any]  # what `train --json` prints
    history: list[Epoch] = field(default_factory=list)
    split: Split | None = None
    events: dict[str, float] | None = None  # as `Ratings.events`
    latest_times: list[float] = field(default_factory=list)
    folded: ItemLists | None = None  # pairs of the split's held-out side that `update` has learnt
    update_log: UpdateLog | None = None
    updated_users: np.ndarray | None = None  # uint8 flags, which outlast the two above

    @property
    def target(self) -> Target:
        return self.parameters.target

    @property
    def learners(self) -> list[Parameters[Any]]:
        return [self.parameters, self.choices] if self.choices else [self.parameters]

    @property
    def chooser(self) -> ChoiceParameters[Any] | None:
        """The parameters that rank, if they are a model of choices."""
        last = self.learners[-1]
        return last if isinstance(last, ChoiceParameters) else None

    @property
    def is_tested_on_the_past(self) -> bool:
        """Whether training held out ratings of all times."""
        return bool(self.split) or self.summary.get("held_out", {}).get("split") == "user"

    def trained_counts(self, side: Side) -> np.ndarray:
        """The counts less what updates have added."""
        counts, log = self.counts(side), self.update_log
        if log is None:
            return counts
        rows = log.users if side == "user" else log.items
        return counts - np.bincount(rows[log.is_counted], minlength=len(counts))

    def with_chooser(self, chooser: ChoiceParameters[Any]) -> "TrainedModel":
        changed: Any = {"choices" if self.choices else "parameters": chooser}
        return dataclasses.replace(self, **changed)

    def without_trend(self) -> "TrainedModel":
        if not (self.chooser and self.chooser.trend):
            return self
        return self.with_chooser(dataclasses.replace(self.chooser, trend=None))

    def with_rows(self, side: Side, convert: Callable[[np.ndarray], np.ndarray]) -> "TrainedModel":
        """With `convert` applied to every array that has a row for each id of `side`."""
        biases: Any = {f"{side}s": convert(self.baseline.of(side))}
        counts: Any = {f"{side}_counts": convert(self.counts(side))}
        if side == "item" and self.recent_counts is not None:
            counts["recent_counts"] = convert(self.recent_counts)
        return dataclasses.replace(
            self,
            baseline=dataclasses.replace(self.baseline, **biases),
            parameters=self.parameters.with_rows(side, convert),
            choices=self.choices and self.choices.with_rows(side, convert),
            **counts,
        )

    def clicks_of(self, users: np.ndarray) -> RatingMatrix:
        """All that these rows have seen, with confidences as values. An unknown item has none."""
        assert self.seen is not None and self.seen_codes is not None
        offsets, places = entries_of(self.seen.offsets, users)
        items = self.seen.items[places].astype(np.uint32, copy=False)
        confidences = CONFIDENCES[self.seen_codes[places]] * (self.evidence("item")[items] > 0)
        return RatingMatrix(offsets, items, confidences, len(self.items))

    def held_out(self, ratings: Ratings) -> np.ndarray:
        """Flags the ratings that lie on the held-out side of the split, if there was one."""
        return held_out_mask(ratings, *self.split) if self.split else np.zeros(len(ratings), bool)

    def trained_on(self, ratings: Ratings) -> np.ndarray:
        """Flags the pairs that the model has learnt from. Without `seen`, it can name none."""
        if self.seen is None:
            return np.zeros(len(ratings), bool)
        rows = self.align(ratings)[:2]
        trained = holds(self.seen, *rows) & ~self.held_out(ratings)
        return trained | holds(self.folded, *rows) if self.folded else trained

    def untrained(self, ratings: Ratings) -> np.ndarray:
        """Flags the pairs that the model has surely not learnt from."""
        if self.seen is not None:
            return ~self.trained_on(ratings)
        if self.updated_users is None:
            return self.held_out(ratings)
        is_updated = np.append(self.updated_users, 0)[rows_in(self.users, ratings.users)] > 0
        return self.held_out(ratings) & ~is_updated[ratings.user_rows()]

    def without_seen(self) -> "TrainedModel":
        """Less all that says who rated what."""
        return dataclasses.replace(self, seen=None, seen_codes=None, folded=None, update_log=None)
