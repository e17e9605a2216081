"""The prior on FPSGD's rows: between epochs, each decays toward a linear map of its features.

    row = mean + (row - mean) @ exp(-rate * penalty * prior * stiffness)

`mean` comes from a ridge regression of all rows on their features. `stiffness` is 1 along
directions that the factors do not use, and less along those that they do. With one stiffness for
all, a prior strong enough to keep the noise out would also shrink the clearest patterns.
"""

import math
from typing import NamedTuple

import numpy as np

from gpucf.data.matrix import RatingMatrix
from gpucf.fpsgd.kernels import BIAS, Decay, Embeddings, StepSizes
from gpucf.fpsgd.prior_map import MOST_FEATURES, PriorMap, feature_table
from gpucf.fpsgd.settings import Settings
from gpucf.trained.parameters import ChoiceParameters
from gpucf.trained.profile import SIDES, Side
from gpucf.training.job import Job
from gpucf.training.ridge import SparseRidge

RIDGE, BIAS_RIDGE, TAG_RIDGE = 1.0, 5.0, 5.0
TAG_STEPS = 4
REGRESSED_ROWS = 1 << 16  # more say no more about a few dozen features
TYPICAL_ROWS = 1024
FEW_ROWS = 1 << 16  # with more and no features, a pass over the rows costs more than it gains
HALF_STIFF = 0.2  # the mean square of a direction whose stiffness is a half
LEAST_EASED = 0.03  # of the stiffness; less is not worth a product


class RowFeatures(NamedTuple):
    """One side's, by matrix row."""

    table: np.ndarray  # on the device, as `feature_table` makes it
    gains: np.ndarray  # as in `PriorMap`
    tags: RatingMatrix | None  # on the host: from the user's own table


def row_features(job: Job, side: Side, choices: ChoiceParameters | None) -> RowFeatures:
    """Collective."""
    backend, counts = job.backend, job.data.counts(side)
    sums, gains = backend.zeros((len(counts), 0)), np.zeros(0, np.float32)
    if choices:
        vectors = choices.vectors("item" if side == "user" else "user")[:, :MOST_FEATURES]
        squares = np.einsum("rf,rf->f", vectors, vectors).astype(np.float64)
        if side == "item":
            squares = job.comm.allreduce(squares).wait()
        gains = ((squares + 1e-3 * squares.max() + 1e-20) ** -0.5).astype(np.float32)
        multiply = backend.sparse_product if side == "user" else backend.transposed_product
        sums = multiply(job.data.matrix, backend.to_device(vectors * gains), False)
        if side == "item":
            sums = job.comm.allreduce(sums).wait()
    table = feature_table(sums, backend.to_device(counts.astype(np.float32)), backend.xp)
    return RowFeatures(table, gains, None)


class Stiffness(NamedTuple):
    """It is 1 along all other directions."""

    directions: np.ndarray  # [width, eased], orthonormal
    values: np.ndarray  # [eased]
    typical: float  # the mean over all directions, by their use


class Priors:
    """Both sides'. Every method is collective, and takes the rows of `SidePrior`."""

    def __init__(self, settings: Settings, sides: list["SidePrior"]) -> None:
        self._settings, self._sides = settings, sides

    @classmethod
    def of(
        cls,
        job: Job,
        settings: Settings,
        orders: tuple[np.ndarray, np.ndarray],
        features: list[RowFeatures] | None,
    ) -> "Priors | None":
        """None where the kernel's own decay toward 0 must do."""
        rows = job.total(len(job.data.user_counts))[0] + len(job.data.item_counts)
        if not (settings.base.prior and (features or rows <= FEW_ROWS)) or settings.rule.is_ranking:
            return None
        sides = zip(SIDES, orders, features or (None, None), strict=True)
        return cls(settings, [SidePrior(job, *side) for side in sides])

    def pull(self, rows: list[Embeddings], step_sizes: StepSizes) -> StepSizes:
        """Make an epoch's decay of the rows, and return what is left to the kernel."""
        stiffness, decays = self._stiffness(rows), (step_sizes.user_decay, step_sizes.item_decay)
        for side, own, decay in zip(self._sides, rows, decays, strict=True):
            side.pull(own, decay, stiffness)
        users, items = (Decay(decay.per_rating, 0, 0) for decay in decays)
        return step_sizes._replace(user_decay=users, item_decay=items)

    def tables(self, rows: list[Embeddings]) -> dict[str, np.ndarray]:
        """What fold-in needs to give a new row the same prior."""
        tables = {"stiffness": np.array([self._stiffness(rows).typical])}
        for name, side, own in zip(SIDES, self._sides, rows, strict=True):
            if side.features:
                coefficients = side.regression(own)[:, [*range(self._settings.rule.factors), -1]]
                tables |= PriorMap(side.features.gains, coefficients.astype(np.float32)).named(name)
        return tables

    def _stiffness(self, rows: list[Embeddings]) -> Stiffness:
        users, items = (side.moments(own) for side, own in zip(self._sides, rows, strict=True))
        # One side may be long where the other is short.
        balance = math.sqrt((np.trace(items) + 1e-20) / (np.trace(users) + 1e-20))
        moments = (users * balance + items / balance) / 2
        squares, directions = np.linalg.eigh(np.nan_to_num(moments, posinf=0, neginf=0))
        squares = squares.clip(1e-20)
        values = 1 / (1 + self._settings.loss.curvature * squares / HALF_STIFF)
        eased = values < 1 - LEAST_EASED
        typical = float(np.average(values, weights=squares))
        return Stiffness(directions[:, eased], values[eased], typical)


class SidePrior:
    """For the rows of one side whose latest copy this rank holds between epochs.

    Every method is collective.
    """

    def __init__(
        self, job: Job, side: Side, order: np.ndarray, features: RowFeatures | None
    ) -> None:
        """`order` has those rows' places in the matrix, and is random."""
        self._job, backend, counts = job, job.backend, job.data.counts(side)[order]
        chances = np.minimum(counts * (TYPICAL_ROWS / job.data.count), 1)
        typical = np.flatnonzero(np.diff(np.floor(np.cumsum(chances)), prepend=0))
        shares = counts[typical] / chances[typical] / job.data.count
        self._typical = backend.to_device(typical)
        self._typical_gains = backend.to_device(np.sqrt(shares, dtype=np.float32)[:, None])
        self.features, self._tags = features, None
        if features:
            self._table = features.table.take(backend.to_device(order), axis=0)
            self.features = features._replace(table=self._table)
            self._regressed = min(len(order), REGRESSED_ROWS // job.comm.size)
            self._gram = self._with_features(self._table)
            if features.tags:
                weights = (counts > 0).astype(np.float32)
                table = features.tags.take(order)
                self._tags = SparseRidge(backend, job.comm, table, weights, TAG_RIDGE)

    def moments(self, rows: Embeddings) -> np.ndarray:
        """The mean, over ratings, of a row's outer product with itself."""
        typical = rows.factors.take(self._typical, axis=0) * self._typical_gains
        return self._total([typical.T @ typical])

    def pull(self, rows: Embeddings, decay: Decay, stiffness: Stiffness) -> None:
        backend, kept = self._job.backend, math.exp(-decay.per_row)
        bias_kept = math.exp(-decay.bias)
        spared = np.exp(-decay.per_row * stiffness.values) - kept
        back = spared[:, None] * stiffness.directions.T

        def toward(means: np.ndarray, directions: np.ndarray, back: np.ndarray) -> np.ndarray:
            """What a row gains from the means, or from coefficients that give them."""
            gained = means * np.float32(1 - kept)
            gained[:, :-1] -= means[:, :-1] @ directions @ back
            gained[:, -1] = means[:, -1] * np.float32(1 - bias_kept)
            return gained

        easing = [self._upload(array) for array in (stiffness.directions, back)]
        gains = tag_gains = None
        if self.features:
            coefficients = self._upload(self.regression(rows))
            gains = toward(coefficients, *easing)
            if self._tags:
                unexplained = -(self._table @ coefficients)
                unexplained[:, :-1] += rows.factors
                unexplained[:, -1] += rows.terms[:, BIAS]
                of_tags = self._tags.fit(unexplained, TAG_STEPS)
                tag_gains = self._tags.predict(toward(of_tags, *easing))

        def move(run: slice) -> None:
            factors, biases = rows.factors[run], rows.terms[run, BIAS]
            eased = factors @ easing[0] @ easing[1] if len(spared) else None
            factors *= np.float32(kept)
            biases *= np.float32(bias_kept)
            if eased is not None:
                factors += eased
            if gains is not None:
                gained = self._table[run] @ gains
                if tag_gains is not None:
                    gained += tag_gains[run]
                factors += gained[:, :-1]
                biases += gained[:, -1]

        backend.in_pieces(move, len(rows.factors))

    def regression(self, rows: Embeddings) -> np.ndarray:
        """Host coefficients, [features, width + 1]."""
        identity = np.eye(len(self._gram))
        targets = {RIDGE: rows.factors, BIAS_RIDGE: rows.terms[:, BIAS : BIAS + 1]}
        return np.hstack(
            [
                np.linalg.solve(self._gram + ridge * identity, self._with_features(target))
                for ridge, target in targets.items()
            ]
        )

    def _with_features(self, columns: np.ndarray) -> np.ndarray:
        def product(run: slice) -> np.ndarray:
            return self._table[run].T @ columns[run]

        return self._total(self._job.backend.in_pieces(product, self._regressed))

    def _total(self, pieces: list[np.ndarray]) -> np.ndarray:
        own = sum(map(self._job.backend.to_host, pieces), np.zeros(pieces[0].shape))
        return self._job.comm.allreduce(own).wait()

    def _upload(self, array: np.ndarray) -> np.ndarray:
        return self._job.backend.to_device(np.ascontiguousarray(array, np.float32))
