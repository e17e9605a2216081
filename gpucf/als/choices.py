"""The choice model that a model of values carries: a narrower ALS on who rated what."""

import logging
from dataclasses import dataclass, replace
from typing import Any, cast

from gpucf.als.cuda.self_check import checks_for
from gpucf.als.options import ALSOptions
from gpucf.als.width import Budget
from gpucf.device.cuda.self_check import SelfCheck
from gpucf.model import Model
from gpucf.options.training import ValueOptions
from gpucf.trained.model import Epoch
from gpucf.trained.parameters import ChoiceParameters, Parameters
from gpucf.training.job import Job

log = logging.getLogger("gpucf")
BUDGET = Budget(widest=128, work=2e10)


@dataclass(kw_only=True, eq=False)
class ModelOfValues[Learnt: Parameters[Any]](Model[Learnt], ValueOptions):
    def self_checks(self, clicks: bool) -> list[SelfCheck]:
        return checks_for(None) if self.choices and not clicks else []

    def plan_choices(self, job: Job) -> ChoiceParameters[Any] | None:
        if not self.choices or job.data.span.high <= job.data.liking.cutoff:
            return None
        from gpucf.als.plan import Plan  # not at start-up, which --no-choices keeps short

        log.info("%s Training the choice model.", job.data.liking)
        names = "choices trial", "choices"
        with job.driver.unrecorded(_show):
            plan = Plan(
                ALSOptions(half_life=self.half_life), replace(job, validation=None), names, BUDGET
            )
            return cast(ChoiceParameters[Any], plan.fit().parameters)


def _show(epoch: Epoch) -> None:
    scores = "".join(f", {name} {value:.4f}" for name, value in list(epoch.validation.items())[:1])
    log.info("%s: sweep %d%s, %.3f s", epoch.phase, epoch.number, scores, epoch.seconds)
