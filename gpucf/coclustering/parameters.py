"""What co-clustering learns: its predictions, its fold-in and its form in the model file."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpucf.coclustering.bases import Estimator
from gpucf.coclustering.fold_in import fold_in
from gpucf.coclustering.kernels import TOTAL, WEIGHT
from gpucf.coclustering.tables import ClusterRows, ScoreTables
from gpucf.data.matrix import ValueRange
from gpucf.trained.parameters import Bilinear, FoldIn, Parameters, Stored
from gpucf.trained.profile import DataProfile, other_side
from gpucf.trained.targets import NUMBERS, Target


@dataclass(frozen=True, eq=False, kw_only=True)
class CoClusteringParameters(Parameters[ClusterRows]):
    algorithm = "coclustering"
    block_sums: np.ndarray  # float64 [starts, user clusters, item clusters, 2]
    block_ratings: np.ndarray  # the first start's sums of (rating - mean), and its counts
    estimator: Estimator
    shrinkage: float
    has_baseline: bool
    mean: float

    @property
    def target(self) -> Target:
        return NUMBERS

    @property
    def block_counts(self) -> np.ndarray:
        return self.block_ratings[..., WEIGHT].astype(np.int64)

    @property
    def block_means(self) -> np.ndarray:
        return self.mean + self.block_ratings[..., TOTAL] / np.maximum(self.block_counts, 1)

    def _tables(self, threads: int) -> ScoreTables:
        sides = self.users, self.items
        return ScoreTables(sides, self.block_sums, self.estimator, self.span, threads)

    @cached_property
    def _kept_tables(self) -> list[ScoreTables]:
        return []

    def predict(self, user_rows: np.ndarray, item_rows: np.ndarray, threads: int) -> np.ndarray:
        if not self._kept_tables:
            self._kept_tables.append(self._tables(threads))
        return self._kept_tables[0].predict(user_rows, item_rows, threads)

    def bilinear(self, threads: int) -> Bilinear:
        return self._tables(threads).bilinear()

    def fold_in(
        self, batch: FoldIn[ClusterRows], profile: DataProfile, threads: int
    ) -> ClusterRows:
        others = self.rows(other_side(batch.side))
        baseline = profile.baseline if self.has_baseline else None
        return fold_in(batch, others, self.block_sums, self.estimator, baseline, self.mean, threads)

    def to_file(self) -> Stored:
        details = {
            "estimator": asdict(self.estimator),
            "chosen_shrinkage": self.shrinkage,
            "has_baseline": self.has_baseline,
            "mean": self.mean,
        }
        blocks = {"block_sums": self.block_sums, "block_ratings": self.block_ratings}
        return Stored(details, self.users.named("user"), blocks | self.items.named("item"))

    @classmethod
    def from_file(cls, stored: Stored, span: ValueRange) -> Self:
        return cls(
            users=ClusterRows.from_named("user", stored.users),
            items=ClusterRows.from_named("item", stored.shared),
            span=span,
            block_sums=stored.shared["block_sums"],
            block_ratings=stored.shared["block_ratings"],
            estimator=Estimator(**stored.details["estimator"]),
            shrinkage=stored.details["chosen_shrinkage"],
            has_baseline=stored.details["has_baseline"],
            mean=stored.details["mean"],
        )

    def chosen_options(self) -> dict[str, Any]:
        return {"shrinkage": self.shrinkage}

    def heat_map(self) -> np.ndarray:
        return np.where(self.block_counts > 0, self.block_means, np.nan)
