from dataclasses import dataclass

import numpy as np

from gpucf.model import Model
from gpucf.training.job import Fitted

from .options import SVDOptions
from .parameters import SVDParameters, Vectors


@dataclass(kw_only=True, eq=False)
class SVD(Model[SVDParameters], SVDOptions):
    algorithm = "svd"

    def plan(self, job):
        data, baseline, matrix = job.data, job.data.baseline, job.data.ratings.matrix
        cells, table = (
            (matrix.user_rows(), matrix.columns),
            np.zeros((len(data.users), len(data.items)), np.float32),
        )
        table[cells] = (
            (matrix.values - baseline.predict(*cells, data.span)) * table.size / data.count
        )
        left, sizes, right = np.linalg.svd(table, full_matrices=False)
        users = Vectors((left * sizes)[:, : self.factors].copy(), baseline.users.copy())
        items = Vectors(right[: self.factors].T.copy(), baseline.items.copy())
        return Fitted(
            SVDParameters(users=users, items=items, span=data.span, mean=baseline.mean), 1
        )
