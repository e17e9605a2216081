"""Matrix factorization by fast parallel SGD."""

from dataclasses import dataclass

import numpy as np

from gpucf.als.choices import ModelOfValues
from gpucf.device.cuda.self_check import SelfCheck
from gpucf.fpsgd.cuda.self_check import checks_for
from gpucf.fpsgd.options import FPSGDOptions
from gpucf.fpsgd.parameters import FPSGDParameters
from gpucf.fpsgd.plan import fit_fpsgd
from gpucf.io.locations import PathLike
from gpucf.trained.model import TrainedModel
from gpucf.training.job import Fitted, Job


@dataclass(kw_only=True, eq=False)
class FPSGD(ModelOfValues[FPSGDParameters], FPSGDOptions):
    """Matrix factorization, trained on blocks that share no users or items (Zhuang et al. 2013).

        score = intercept + user_biases[u] + item_biases[i] + user_factors[u] . item_factors[i]

    A prediction is the score clipped to the training range; ranking uses the score itself.
    For a user or item with neither ratings nor features, it is the mean plus the other's bias.
    Rows follow `user_ids` and `item_ids`.
    """

    algorithm = "fpsgd"
    takes_features = True

    def plan(self, job: Job) -> Fitted:
        return fit_fpsgd(self, job, self.plan_choices)

    def self_checks(self, clicks: bool) -> list[SelfCheck]:
        return checks_for(self, clicks) + super().self_checks(clicks or self.loss == "bpr")

    @staticmethod
    def read_libmf(path: PathLike) -> TrainedModel:
        from gpucf.fpsgd.libmf_file import read_libmf

        return read_libmf(path)

    @property
    def intercept(self) -> float:
        return self.parameters.intercept

    @property
    def user_factors(self) -> np.ndarray:
        return self.parameters.users.factors

    @property
    def item_factors(self) -> np.ndarray:
        return self.parameters.items.factors

    @property
    def user_biases(self) -> np.ndarray:
        return self.parameters.users.biases

    @property
    def item_biases(self) -> np.ndarray:
        return self.parameters.items.biases

    def export_libmf(self, path: PathLike) -> None:
        """Write LIBMF's text model. Ids must be integers from 0 up."""
        from gpucf.fpsgd.libmf_file import write_libmf

        write_libmf(path, self.trained, self._origin.access)
