"""Weighted alternating least squares."""

import logging
from dataclasses import dataclass

import numpy as np

from gpucf.als.cuda.self_check import checks_for
from gpucf.als.options import ALSOptions
from gpucf.als.parameters import ALSParameters
from gpucf.als.plan import Plan
from gpucf.als.width import Budget
from gpucf.device.cuda.self_check import SelfCheck
from gpucf.model import Model
from gpucf.training.job import Fitted, Job

log = logging.getLogger("gpucf")
BUDGET = Budget(widest=512, work=2e11)


@dataclass(kw_only=True, eq=False)
class ALS(Model[ALSParameters], ALSOptions):
    """Matrix factorization of clicks and counts, in which every cell counts (Hu et al. 2008).

        score = user_factors[u] . item_factors[i]

    Scores only rank. Rows follow `user_ids` and `item_ids`.
    """

    algorithm = "als"
    takes_features = True

    def plan(self, job: Job) -> Fitted:
        log.info("%s", job.data.liking)
        return Plan(self, job, ("trial", "train"), BUDGET).fit()

    def self_checks(self, clicks: bool) -> list[SelfCheck]:
        return checks_for(self.factors)

    @property
    def user_factors(self) -> np.ndarray:
        return self.parameters.users.factors

    @property
    def item_factors(self) -> np.ndarray:
        return self.parameters.items.factors
