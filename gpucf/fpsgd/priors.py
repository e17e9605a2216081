"""The prior on FPSGD's rows: between epochs, each decays toward a linear map of its features.

    row = mean + (row - mean) @ exp(-rate * penalty * prior * stiffness)

`mean` comes from a ridge regression of all rows on their features. `stiffness` is 1 along
directions that the factors do not use, and less along those that they do. With one stiffness for
all, a prior strong enough to keep the noise out would also shrink the clearest patterns.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpucf.data.matrix import RatingMatrix
from gpucf.device.cpu.halves import converted
from gpucf.fpsgd.kernels import BIAS, Decay, Embeddings, StepSizes
from gpucf.fpsgd.prior_map import MOST_FEATURES, PriorMap, feature_table
from gpucf.fpsgd.settings import BIAS_SHRINKAGE, Settings
from gpucf.trained.parameters import ChoiceParameters
from gpucf.trained.profile import SIDES, Side, other_side
from gpucf.training.job import Job
from gpucf.training.ridge import TINY, SparseRidge

BIAS_RIDGE, TAG_RIDGE = 20.0, 5.0
TAG_STEPS = 4
REGRESSED_ROWS = 1 << 16  # more say no more about a few dozen features
TYPICAL_ROWS = 1024
FEW_ROWS = 1 << 16  # with more and no features, a pass over the rows costs more than it gains
HALF_STIFF = 0.2  # the mean square of a direction whose stiffness is a half
LEAST_EASED = 0.03  # of the stiffness; less is not worth a product
Choices = ChoiceParameters[Any] | None


class RowFeatures(NamedTuple):
    """One side's, by position."""

    table: np.ndarray  # on the device, as `feature_table` makes it
    gains: np.ndarray  # as in `PriorMap`
    tags: RatingMatrix | None  # on the host: from the user's own table


def _row_features(job: Job, side: Side, order: np.ndarray, choices: Choices) -> RowFeatures:
    """Collective. Of the matrix rows in `order`."""
    backend, counts = job.backend, job.data.counts(side)
    sums, gains = backend.zeros((len(counts), 0)), np.zeros(0, np.float32)
    if choices:
        vectors = choices.vectors(other_side(side))[:, :MOST_FEATURES]
        squares = np.einsum("rf,rf->f", vectors, vectors).astype(np.float64)
        if side == "item":
            squares = job.comm.allreduce(squares).wait()
        gains = ((squares + 1e-3 * squares.max() + 1e-20) ** -0.5).astype(np.float32)
        multiply = backend.sparse_product if side == "user" else backend.transposed_product
        sums = multiply(job.data.matrix, backend.to_device(vectors), False)
        if side == "item":
            sums = job.comm.allreduce(sums).wait()
    table = backend.xp.empty((len(order), len(gains) + 2), np.float32)
    rows, sizes, scales = map(backend.to_device, (order, counts[order].astype(np.float32), gains))

    def fill(run: slice) -> None:
        table[run] = feature_table(sums.take(rows[run], axis=0) * scales, sizes[run], backend.xp)

    backend.in_pieces(fill, len(order))
    tags = job.features[side].of_ids(job.data.ids(side)) if side in job.features else None
    return RowFeatures(table, gains, None if tags is None else tags.take(order))


class Easing(NamedTuple):
    """The directions along which a side decays otherwise than by its prior."""

    directions: np.ndarray  # [width, eased], orthonormal
    decays: np.ndarray  # [eased]: an epoch's exponents


class Moments(NamedTuple):
    """Of one side's factors, over ratings."""

    mean: np.ndarray
    covariance: np.ndarray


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
        choices: Choices,
    ) -> "Priors | None":
        """None where the kernel's own decay toward 0 must do."""
        rows = job.total(len(job.data.user_counts))[0] + len(job.data.item_counts)
        has_features = choices or job.features or settings.carries_mean  # a constant gives the mean
        if settings.rule.is_ranking or not settings.base.prior:
            return None
        if rows > FEW_ROWS and not has_features:
            return None
        sides = []
        for side, order in zip(SIDES, orders, strict=True):
            features = _row_features(job, side, order, choices) if has_features else None
            sides.append(SidePrior(job, settings.loss.ridge, side, order, features))
        return cls(settings, sides)

    def pull(self, rows: list[Embeddings], step_sizes: StepSizes) -> StepSizes:
        """Make an epoch's decay of the rows, and return what is left to the kernel."""
        moments, decays = self._moments(rows), (step_sizes.user_decay, step_sizes.item_decay)
        directions, _, stiffness = self._stiffness(moments)
        eased = stiffness < 1 - LEAST_EASED
        for side, own, decay, other in zip(self._sides, rows, decays, moments[::-1], strict=True):
            easing = Easing(directions[:, eased], decay.per_row * stiffness[eased])
            if self._settings.carries_mean:
                # Along the other side's mean, a row acts as a bias, and is shrunk like one.
                as_bias = step_sizes.rate * side.shrinkage * (other.mean @ other.mean)
                easing = Easing(
                    np.column_stack([easing.directions, _unit(moments[1].mean)]),
                    np.append(easing.decays, as_bias * self._settings.units.curvature),
                )
            side.pull(own, decay, easing)
        users, items = (Decay(decay.per_rating, 0, 0) for decay in decays)
        return step_sizes._replace(user_decay=users, item_decay=items)

    def mean_direction(self, rows: list[Embeddings]) -> np.ndarray:
        """Where the factors carry the mean, this is the direction that does."""
        return _unit(self._sides[1].moments(rows[1]).mean).astype(np.float32)

    def _moments(self, rows: list[Embeddings]) -> list[Moments]:
        return [side.moments(own) for side, own in zip(self._sides, rows, strict=True)]

    def tables(self, rows: list[Embeddings]) -> dict[str, np.ndarray]:
        """What fold-in needs to give a new row the same prior."""
        _, variances, stiffness = self._stiffness(self._moments(rows))
        tables = {"stiffness": np.average(stiffness, weights=variances, keepdims=True)}
        for name, side, own in zip(SIDES, self._sides, rows, strict=True):
            if side.features:
                coefficients = side.regression(own)[:, [*range(self._settings.rule.factors), -1]]
                tables |= PriorMap(side.features.gains, coefficients.astype(np.float32)).named(name)
        return tables

    def _stiffness(self, moments: list[Moments]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The factors' principal directions, and the variance and the stiffness of each."""
        users, items = (side.covariance for side in moments)
        # One side may be long where the other is short.
        balance = math.sqrt(max(np.trace(items), TINY) / max(np.trace(users), TINY))
        covariance = (users * balance + items / balance) / 2
        if self._settings.carries_mean:
            mean = _unit(moments[1].mean)
            across = np.eye(len(mean)) - np.outer(mean, mean)
            covariance = across @ covariance @ across
        variances, directions = np.linalg.eigh(np.nan_to_num(covariance, posinf=0, neginf=0))
        variances = variances.clip(TINY)
        half_stiff = HALF_STIFF * self._settings.units.dispersion / self._settings.loss.curvature
        return directions, variances, 1 / (1 + variances / half_stiff)


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / max(np.linalg.norm(vector), TINY)


class SidePrior:
    """For the rows of one side whose latest copy this rank holds between epochs.

    Every method is collective.
    """

    def __init__(
        self, job: Job, ridge: float, side: Side, order: np.ndarray, features: RowFeatures | None
    ) -> None:
        """`order` has those rows' places in the matrix, and is random."""
        self._job, backend, counts = job, job.backend, job.data.counts(side)[order]
        self._ridge = ridge
        self.shrinkage = BIAS_SHRINKAGE * job.data.baseline.shrinkage(side)
        chances = np.minimum(counts * (TYPICAL_ROWS / job.data.count), 1)
        typical = np.flatnonzero(np.diff(np.floor(np.cumsum(chances)), prepend=0))
        shares = counts[typical] / chances[typical] / job.data.count
        self._typical = backend.to_device(typical)
        self._shares, self._share = self._upload(shares[:, None]), job.total(shares.sum())[0] or 1
        self.features, self._tags = features, None
        if features:
            self._table = features.table
            self._regressed = min(len(order), REGRESSED_ROWS // job.comm.size)
            self._gram = self._with_features(self._table)
            if features.tags is not None:
                weights = (counts > 0).astype(np.float32)
                self._tags = SparseRidge(backend, job.comm, features.tags, weights, TAG_RIDGE)

    def moments(self, rows: Embeddings) -> Moments:
        typical = rows.factors.take(self._typical, axis=0)
        weighted = typical * self._shares
        mean = self._total([weighted.sum(axis=0)]) / self._share
        return Moments(
            mean, self._total([weighted.T @ typical]) / self._share - np.outer(mean, mean)
        )

    def pull(self, rows: Embeddings, decay: Decay, easing: Easing) -> None:
        backend, kept = self._job.backend, math.exp(-decay.per_row)
        bias_kept = math.exp(-decay.bias)
        spared = np.exp(-easing.decays) - kept
        directions = self._upload(easing.directions)
        back = self._upload(spared[:, None] * easing.directions.T)

        def toward(means: np.ndarray) -> np.ndarray:
            """What a row gains from the means, or from coefficients that give them."""
            gained = means * np.float32(1 - kept)
            gained[:, :-1] -= means[:, :-1] @ directions @ back
            gained[:, -1] = means[:, -1] * np.float32(1 - bias_kept)
            return gained

        gains = tag_gains = None
        if self.features:
            coefficients = self._upload(self.regression(rows))
            gains = toward(coefficients)
            if self._tags:
                unexplained = -(self._table @ coefficients)
                unexplained[:, :-1] += converted(rows.factors, np.float32)
                unexplained[:, -1] += rows.terms[:, BIAS]
                of_tags = self._tags.fit(unexplained, TAG_STEPS)
                tag_gains = self._tags.predict(toward(of_tags))

        def move(run: slice) -> None:
            factors, biases = converted(rows.factors[run], np.float32), rows.terms[run, BIAS]
            eased = factors @ directions @ back if len(spared) else None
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
            if factors.dtype != rows.factors.dtype:
                rows.factors[run] = converted(factors, rows.factors.dtype)

        backend.in_pieces(move, len(rows.factors))

    def regression(self, rows: Embeddings) -> np.ndarray:
        """Host coefficients, [features, width + 1]."""
        identity = np.eye(len(self._gram))
        identity[-1, -1] = 1e-6  # the constant's, or factors that carry the mean would lose it
        targets = (self._ridge, rows.factors), (BIAS_RIDGE, rows.terms[:, BIAS : BIAS + 1])
        return np.hstack(
            [
                np.linalg.solve(self._gram + ridge * identity, self._with_features(target))
                for ridge, target in targets
            ]
        )

    def _with_features(self, columns: np.ndarray) -> np.ndarray:
        def product(run: slice) -> np.ndarray:
            return self._table[run].T @ converted(columns[run], np.float32)

        return self._total(self._job.backend.in_pieces(product, self._regressed))

    def _total(self, pieces: list[np.ndarray]) -> np.ndarray:
        own = sum(map(self._job.backend.to_host, pieces), np.zeros(pieces[0].shape))
        return self._job.comm.allreduce(own).wait()

    def _upload(self, array: np.ndarray) -> np.ndarray:
        return self._job.backend.to_device(np.ascontiguousarray(array, np.float32))
