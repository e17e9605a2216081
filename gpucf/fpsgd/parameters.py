"""What FPSGD learns: its predictions, its fold-in and its form in the model file."""

import math
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from gpucf.data.matrix import ValueRange, balanced_cuts
from gpucf.device.cpu.products import pair_products
from gpucf.fpsgd.fold_in import (
    PAIRS_PER_CLICK,
    TASK_EXAMPLES,
    Examples,
    click_pairs,
    fold_in_kernel,
    mean_moment,
    typical_rows,
)
from gpucf.fpsgd.losses import LOSSES, Loss
from gpucf.fpsgd.prior_map import PriorMap
from gpucf.fpsgd.settings import BIAS_SHRINKAGE
from gpucf.threads import run_tasks
from gpucf.trained.parameters import Bilinear, FoldIn, Parameters, RowArrays, Stored
from gpucf.trained.profile import SIDES, Biases, DataProfile, Side, other_side
from gpucf.trained.targets import Target

LEAST_PENALTY, LEAST_PER_ROW = 0.005, 0.5  # no held-out ratings guard a row that is folded in


@dataclass(frozen=True, eq=False)
class Factors(RowArrays):
    factors: np.ndarray  # float32 [rows, factors]
    biases: np.ndarray  # float32 [rows]


@dataclass(frozen=True, eq=False, kw_only=True)
class FPSGDParameters(Parameters[Factors]):
    """In the ratings' units. The kernel trained on (value - shift) / scale."""

    algorithm = "fpsgd"
    loss: Loss
    biases: bool
    non_negative: bool
    intercept: float
    shift: float
    scale: float
    learning_rate: float | None = None
    user_regularization: float
    item_regularization: float
    prior: float
    stiffness: float = 1.0  # of the prior, along the directions that the factors use
    prior_maps: dict[Side, PriorMap] = field(default_factory=dict)
    assumed_count: int = 0  # the least ratings that a row stands for, where counts are not known
    predicts_labels: bool = False  # -1 or 1, as LIBMF does

    @property
    def target(self) -> Target:
        return self.loss.target

    def predict(self, user_rows: np.ndarray, item_rows: np.ndarray, threads: int) -> np.ndarray:
        scores = pair_products(
            self.users.factors, self.items.factors, user_rows, item_rows, threads
        )
        scores += self.users.biases.take(user_rows)
        scores += self.items.biases.take(item_rows)
        scores += self.intercept
        return self._link(scores)

    def predict_unknown(
        self, baseline: Biases, user_rows: np.ndarray, item_rows: np.ndarray
    ) -> np.ndarray:
        if self.target.is_ranking and self.biases:
            return np.where(item_rows >= 0, self.items.biases[item_rows], self.items.biases.min())
        predictions = super().predict_unknown(baseline, user_rows, item_rows)
        return self._link(predictions) if self.predicts_labels else predictions

    def _link(self, scores: np.ndarray) -> np.ndarray:
        if self.predicts_labels:
            return np.where(scores > 0, np.float32(1), np.float32(-1))
        return self.loss.link(scores, self.span)

    def bilinear(self, threads: int) -> Bilinear:
        biases = self.users.biases + np.float32(self.intercept), self.items.biases
        return Bilinear(self.users.factors, self.items.factors, *biases, self._link)

    def regressed(self, side: Side) -> np.ndarray:
        return np.column_stack([self.rows(side).factors, self.rows(side).biases])

    def set_regressed(self, side: Side, rows: np.ndarray, predicted: np.ndarray) -> None:
        factors = predicted[:, :-1]
        self.rows(side).factors[rows] = factors.clip(0) if self.non_negative else factors
        self.rows(side).biases[rows] = predicted[:, -1]

    def multipliers(self, side: Side) -> np.ndarray:
        factors = self.rows(other_side(side)).factors
        return np.column_stack([factors, np.full(len(factors), self.biases, np.float32)])

    def fold_in(self, batch: FoldIn[Factors], profile: DataProfile, threads: int) -> Factors:
        """Works in the kernel's units."""
        root = math.sqrt(self.scale)
        rows = Factors(
            batch.rows.factors / np.float32(root), batch.rows.biases / np.float32(self.scale)
        )
        fold = self._fold_in_clicks if self.target.is_ranking else self._fold_in_values
        fold(rows, batch, profile, threads)
        return Factors(rows.factors * root, rows.biases * self.scale)

    def _fold_in_values(
        self, rows: Factors, batch: FoldIn[Factors], profile: DataProfile, threads: int
    ) -> None:
        side, columns = batch.side, batch.matrix.columns.astype(np.int64)
        offsets = self.rows(other_side(side)).biases[columns] + np.float32(
            self.intercept - self.shift
        )
        values = batch.matrix.values - np.float32(self.shift)
        nothing = np.full_like(columns, -1)
        examples = Examples(
            batch.matrix.offsets, columns, nothing, offsets / self.scale, values / self.scale
        )
        old, _, precision = self._precision(batch, profile)
        shrinkage = BIAS_SHRINKAGE * profile.baseline.shrinkage(side)
        bias_variance = 1 / (self.loss.curvature * (shrinkage + old))
        is_new = batch.counts == 0
        if side in self.prior_maps:
            means = self.prior_maps[side].means(batch.matrix, batch.other_choices, threads)[is_new]
            rows.factors[is_new], rows.biases[is_new] = means[:, :-1], means[:, -1]
        elif not self.biases:  # the factors carry the mean
            typical = typical_rows(self.rows(side).factors, profile.counts(side))
            rows.factors[is_new] = typical.mean(axis=0) / math.sqrt(self.scale)
        if batch.guess:
            guessed, shares = batch.guess
            rows.factors[...] += shares * (guessed[:, :-1] / math.sqrt(self.scale) - rows.factors)
            rows.biases[...] += shares[:, 0] * (guessed[:, -1] / self.scale - rows.biases)
        if not self.biases:
            bias_variance[:] = 0
        self._solve(self.loss.name, rows, side, examples, (1 / precision, bias_variance), threads)

    def _fold_in_clicks(
        self, rows: Factors, batch: FoldIn[Factors], profile: DataProfile, threads: int
    ) -> None:
        """Each click against several drawn rows, as examples of the logistic loss."""
        other, by_popularity = other_side(batch.side), self.biases and batch.side == "user"
        weights = self.loss.draw_weights(profile.counts(other), by_popularity)
        assert weights is not None
        learnt = self.rows(other).biases - self.loss.popularity(
            profile.counts(other), by_popularity
        )
        if batch.guess:
            rows.factors[...] += batch.guess.shares * batch.guess.regressed[:, :-1]
        examples = click_pairs(batch.matrix, weights, learnt, batch.seed)
        _, penalties, precision = self._precision(batch, profile)
        variances = 1 / (PAIRS_PER_CLICK * (precision + penalties)), np.zeros_like(precision)
        unbiased = Factors(rows.factors, np.zeros_like(rows.biases))  # they cancel within a pair
        self._solve("logistic", unbiased, batch.side, examples, variances, threads)
        if batch.side == "item":
            counts = batch.counts + np.diff(batch.matrix.offsets), batch.counts
            after, before = (self.loss.popularity(count, self.biases) for count in counts)
            rows.biases[...] += after - before

    def _precision(self, batch: FoldIn[Factors], profile: DataProfile) -> tuple[np.ndarray, ...]:
        """Each row's old ratings, its penalty, and how firmly those hold its factors in place."""
        other = other_side(batch.side)
        old = np.where(batch.counts > 0, np.maximum(batch.counts, self.assumed_count), 0)
        counts, evidence = old + np.diff(batch.matrix.offsets), 0.0
        if old.any():
            # What one rating tells of a row, along the directions where the other side mostly lies.
            typical = typical_rows(self.rows(other).factors, profile.counts(other))
            evidence = self.loss.curvature * mean_moment(typical / math.sqrt(self.scale))
        penalty = self.user_regularization if batch.side == "user" else self.item_regularization
        per_row = max(penalty * self.prior * self.stiffness, LEAST_PER_ROW)
        penalties = max(penalty, LEAST_PENALTY) * counts
        return old, penalties, penalties + per_row + evidence * old

    def _solve(
        self,
        loss: str,
        rows: Factors,
        side: Side,
        examples: Examples,
        variances: tuple[np.ndarray, np.ndarray],
        threads: int,
    ) -> None:
        fit_rows = partial(
            fold_in_kernel(loss, self.non_negative),
            examples=examples,
            vectors=self.rows(other_side(side)).factors,
            gain=np.float32(1 / math.sqrt(self.scale)),
            curvature=np.float32(self.loss.curvature),
            variances=np.stack(variances, axis=1).astype(np.float32),
            factors=rows.factors,
            biases=rows.biases,
            slopes=np.zeros(len(examples.plus), np.float32),
        )
        cuts = balanced_cuts(examples.starts, len(examples.plus) // TASK_EXAMPLES + 1)
        spare = 2, rows.factors.shape[1]
        run_tasks(
            lambda run: fit_rows(*run, spare=np.zeros(spare, np.float32)), pairwise(cuts), threads
        )

    def to_file(self) -> Stored:
        details = {
            name: value
            for name, value in vars(self).items()
            if name not in ("users", "items", "span", "prior_maps")
        }
        shared = self.items.named("item")
        for side, prior_map in self.prior_maps.items():
            shared |= prior_map.named(side)
        return Stored(details | {"loss": self.loss.name}, self.users.named("user"), shared)

    @classmethod
    def from_file(cls, stored: Stored, span: ValueRange) -> Self:
        details: dict[str, Any] = stored.details | {"loss": LOSSES[stored.details["loss"]]}
        users, items = map(Factors.from_named, SIDES, (stored.users, stored.shared))
        for name in "rung", "schedule_end":  # how formats 1 and 2 were trained
            details.pop(name, None)
        maps = PriorMap.of_both(stored.shared)
        return cls(users=users, items=items, span=span, prior_maps=maps, **details)

    def chosen_options(self) -> dict[str, Any]:
        names = "learning_rate", "user_regularization", "item_regularization", "prior"
        return {"loss": self.loss.name} | {name: getattr(self, name) for name in names}
