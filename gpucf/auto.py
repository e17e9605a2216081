"""Lets the data choose the algorithm."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from gpucf.algorithms import ALGORITHMS, model_class
from gpucf.device.cuda.self_check import SelfCheck
from gpucf.model import Model
from gpucf.options.choosing import (
    FOR_VALUES,
    algorithm_for_clicks,
    check_options,
    likeliest_algorithm,
)
from gpucf.options.declare import declared
from gpucf.trained.model import TrainedModel
from gpucf.training.fitting import data_marks
from gpucf.training.inputs import Inputs
from gpucf.training.job import Algorithm, Fitted, Job
from gpucf.training.placement import are_clicks
from gpucf.training.session import Session


@dataclass(kw_only=True, eq=False)
class Auto(Model[Any]):
    """ALS for clicks and events, and FPSGD for values, unless it continues a model or a checkpoint.

    `given` holds options of whichever algorithm that is.
    """

    algorithm = "auto"
    takes_features = True
    given: dict[str, Any] = field(default_factory=dict)
    _followed: str | None = field(default=None, init=False, repr=False)

    @property
    def warm_starts(self) -> list[str]:
        return list(ALGORITHMS)

    def _warm_start(self, given: Any) -> TrainedModel:
        model = super()._warm_start(given)
        check_options(model.parameters.algorithm, self.given)  # before a long read
        self._followed = model.parameters.algorithm
        return model

    def self_checks(self, clicks: bool) -> list[SelfCheck]:
        likely = algorithm_for_clicks(self.given) if clicks else likeliest_algorithm(self.given)
        return self._as(self._followed or likely).self_checks(clicks)

    def settled(
        self, session: Session, inputs: Inputs, warm_start: TrainedModel | None
    ) -> Algorithm:
        self._followed = None
        if warm_start:
            return self._as(warm_start.parameters.algorithm)
        marks = partial(data_marks, session, inputs, None)
        if session.checkpoint and session.checkpoint.unfinished_algorithm(marks) == FOR_VALUES:
            return self._as(FOR_VALUES)
        if inputs.train.events is not None:
            chosen = self._as(algorithm_for_clicks(self.given))
            # Event weights look like values, so the GPU may have been checked for FPSGD alone.
            session.placement.check(chosen.self_checks, inputs.train.matrix.values)
            return chosen
        clicks = are_clicks(inputs.train.matrix.values, session.comm)
        return self._as(algorithm_for_clicks(self.given) if clicks else FOR_VALUES)

    def plan(self, job: Job) -> Fitted:
        raise AssertionError("The algorithm that `settled` gives does the training.")

    def _as(self, algorithm: str) -> Algorithm:
        check_options(algorithm, self.given)
        own = {one.name: getattr(self, one.name) for one in declared(self)}
        return model_class(algorithm)(**own | self.given)
