"""Matrix factorization by fast parallel SGD."""

from dataclasses import dataclass

import numpy as np

from gpucf.algorithms.fpsgd.run import fit_fpsgd
from gpucf.algorithms.job import Fitted, Job
from gpucf.algorithms.objectives import link
from gpucf.backends.cpu.products import pair_products
from gpucf.files import PathLike
from gpucf.models.base import Model
from gpucf.models.fpsgd.fold_in import fold_in
from gpucf.models.hooks import Bilinear, FoldIn
from gpucf.models.model_file import Arrays
from gpucf.options.training import FPSGDOptions


@dataclass(kw_only=True, eq=False)
class FPSGD(Model, FPSGDOptions):
    """Matrix factorization, trained on blocks that share no users or items (Zhuang et al. 2013).

        score = intercept + user_biases[u] + item_biases[i] + user_factors[u] . item_factors[i]

    A prediction is the score clipped to the training range; ranking uses the score itself.
    For an unknown user or item, the prediction is the mean plus the known side's bias.
    Rows follow `user_ids` and `item_ids`.
    """

    algorithm = "fpsgd"

    @property
    def intercept(self) -> float:
        return self.knowledge.details["intercept"]

    @property
    def user_factors(self) -> np.ndarray:
        return self.knowledge.user_arrays["user_factors"]

    @property
    def item_factors(self) -> np.ndarray:
        return self.knowledge.shared_arrays["item_factors"]

    @property
    def user_biases(self) -> np.ndarray:
        return self.knowledge.user_arrays["user_biases"]

    @property
    def item_biases(self) -> np.ndarray:
        return self.knowledge.shared_arrays["item_biases"]

    def export_libmf(self, path: PathLike) -> None:
        """Write LIBMF's text model. Ids must be integers from 0 up."""
        from gpucf.models.fpsgd.libmf_file import write_libmf

        write_libmf(path, self.knowledge, self._origin.access)

    def _fit(self, job: Job) -> Fitted:
        return fit_fpsgd(self, job)

    def _predict_rows(self, user_rows: np.ndarray, item_rows: np.ndarray) -> np.ndarray:
        factors = self.user_factors, self.item_factors
        scores = pair_products(*factors, user_rows, item_rows, self._threads)
        scores += self.user_biases.take(user_rows)
        scores += self.item_biases.take(item_rows)
        scores += self.intercept
        return self._link(scores)

    def _predict_unknown(self, user_rows: np.ndarray, item_rows: np.ndarray) -> np.ndarray:
        details = self.knowledge.details
        if details["loss"] == "bpr" and details["biases"]:
            return np.where(item_rows >= 0, self.item_biases[item_rows], self.item_biases.min())
        predictions = super()._predict_unknown(user_rows, item_rows)
        return self._link(predictions) if details.get("predicts_labels") else predictions

    def _link(self, scores: np.ndarray) -> np.ndarray:
        details = self.knowledge.details
        if details.get("predicts_labels"):
            return np.where(scores > 0, np.float32(1), np.float32(-1))
        return link(details["loss"], scores, self.knowledge.span)

    def _bilinear(self) -> Bilinear:
        biases = self.user_biases + np.float32(self.intercept), self.item_biases
        return Bilinear(self.user_factors, self.item_factors, *biases, self._link)

    def _fold_in(self, batch: FoldIn) -> Arrays:
        return fold_in(self.knowledge, batch, self.seed, self._threads)
