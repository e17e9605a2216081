"""What an algorithm is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gpucf.comm.protocol import Communicator
from gpucf.data.features import Features
from gpucf.data.ratings import Ratings
from gpucf.device.cuda.self_check import SelfCheck
from gpucf.device.protocol import Backend
from gpucf.errors import DataError
from gpucf.evaluation.evaluator import Evaluator, Lister, Predictor, ndcg_first
from gpucf.evaluation.metrics import BASELINE, ndcg_name
from gpucf.options.serving import DEFAULT_LENGTH
from gpucf.options.training import TrainingOptions
from gpucf.trained.model import TrainedModel
from gpucf.trained.parameters import ChoiceParameters, Parameters
from gpucf.trained.profile import SIDES, Side
from gpucf.trained.targets import CLICKS, Target
from gpucf.training.driver import Driver, Phase, Trainer
from gpucf.training.training_data import TrainingData, load_training_data

SLICE_SALT = 0x5EED5EED5EED5EED
SLICE_SHARE = 0.1
LEAST_SLICE, MOST_SLICE = 50, 300_000  # ratings
# Ranking a sample of users is cheaper than an epoch: a click trained costs this many items ranked.
ITEMS_PER_CLICK, LEAST_SAMPLE = 8, 500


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
    warm_start: TrainedModel | None = None  # of the same algorithm, with all of its users
    cache: dict[Any, Any] | None = None  # for what runs with other options can use again
    features: dict[Side, Features] = field(default_factory=dict)  # of all ranks' ids

    def warm_start_rows(self) -> list[np.ndarray]:
        """The row in `warm_start` of each of this rank's users and of each item, or -1."""
        assert self.warm_start
        return [self.warm_start.rows(side, self.data.ids(side).column) for side in SIDES]

    def random(self, *purpose: int) -> np.random.Generator:
        """A stream that is the same on every rank."""
        return np.random.default_rng([self.seed, *purpose])

    def total(self, *values: float) -> list[float]:
        """Each value summed over the ranks."""
        return self.comm.allreduce(np.array(values, np.float64)).wait().tolist()

    def evaluator(self, ratings: Ratings, target: Target) -> Evaluator:
        """Collective. Held-out ratings that cannot be scored are refused now."""
        data, relevant = self.data, self.data.liking.clicks_among(ratings)
        evaluator = Evaluator(
            ratings, data, target, data.seen, self.backend, self.comm, relevant=relevant
        )
        if target.is_ranking and not evaluator.rankable_users:
            raise DataError(
                "No user has both training and held-out clicks, so no ranking can be scored. "
                "Hold out none, and give epochs (--epochs)."
            )
        return evaluator

    def error_phase(
        self, trainer: Trainer, predict: Predictor, target: Target, test: Evaluator | None
    ) -> Phase:
        """Collective. Each epoch is scored by its predictions."""
        validation = None if self.validation is None else self.evaluator(self.validation, target)
        scorers = [partial(one.errors_of, predict) if one else None for one in (validation, test)]
        return Phase(trainer, scorers[0], scorers[1])

    def ranking_phase(
        self,
        trainer: Trainer,
        make_lister: Callable[[], Lister],
        least_users: int = LEAST_SAMPLE,
        n: int = DEFAULT_LENGTH,
        popularity: bool = False,
    ) -> Phase:
        """Collective. Each epoch is scored by the lists of as many users as it can afford.

        Only the finished model is scored on the test ratings. `popularity` adds its NDCG.
        """
        if self.validation is None:
            return Phase(trainer)
        evaluator = self.evaluator(self.validation, CLICKS)
        evaluator.n = n
        affordable = ITEMS_PER_CLICK * self.data.count / len(self.data.item_counts)
        sample = evaluator.sample(max(affordable, least_users))
        beside = {}
        if popularity:
            popular = evaluator.ranking([evaluator.popular], sample)[0]
            beside = {BASELINE + ndcg_name(n): popular[ndcg_name(n)]}
        return Phase(
            trainer, lambda: ndcg_first(evaluator.ranking([make_lister()], sample)[0]) | beside
        )

    def can_spare_a_slice(self) -> bool:
        return self.data.count * SLICE_SHARE >= LEAST_SLICE

    def trial(self) -> "Job":
        """This job with a slice of its training ratings set aside as validation data."""
        share = min(SLICE_SHARE, MOST_SLICE / self.data.count)
        # A test split goes by the job's own seed, and would leave such a slice empty.
        rest, aside = self.data.ratings.split(share, self.seed ^ SLICE_SALT, threads=self.threads)
        data = load_training_data(rest, self.backend, self.comm, is_clamped=True)
        data = replace(data, liking=self.data.liking)
        return replace(self, data=data, validation=aside, test=None)

    def require_clicks(self, count: float) -> None:
        if not count:
            raise DataError(
                f"Every value is {self.data.liking.cutoff:g} or less, so none is a click. Leave "
                "the values out (--columns USER,ITEM), or name the right column."
            )

    def of_clicks(self) -> "Job":
        """Collective. This job without the training ratings that are dislikes, or no clicks."""
        data = self.data
        if data.span.low > data.liking.cutoff:
            return self
        is_click = data.liking.is_click(data.ratings.matrix.values)
        self.require_clicks(self.total(int(np.count_nonzero(is_click)))[0])
        clicks = data.ratings.select(is_click, threads=self.threads)
        loaded = load_training_data(clicks, self.backend, self.comm, is_clamped=True)
        return replace(self, data=replace(loaded, liking=data.liking, span=data.span))


class Fitted(NamedTuple):
    parameters: Parameters[Any]  # host arrays, with this rank's users
    epochs: int  # passes of the final run over the training ratings
    choices: ChoiceParameters[Any] | None = None  # if the plan needed them, and so trained them


@dataclass(kw_only=True, eq=False)
class Algorithm(TrainingOptions, ABC):
    """Options that know how to train."""

    takes_features: ClassVar = False  # its parameters have `regressed` and `set_regressed`

    @abstractmethod
    def plan(self, job: Job) -> Fitted:
        """Collective. All runs of one training, through `job.driver`."""

    def self_checks(self, clicks: bool) -> list[SelfCheck]:
        """What a GPU must pass before `plan` runs on it. With `clicks`, all ratings are equal."""
        return []

    def plan_choices(self, job: Job) -> ChoiceParameters[Any] | None:
        """Collective. What makes the lists, if `plan` has given a model of values."""
        return None
