"""What ALS learns: its scores, its exact fold-in, its explanations and its form in the file."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from gpucf.als.confidence import Confidence
from gpucf.als.exact import SPARE_ROWS, Systems, find_reasons, fit_rows
from gpucf.als.weights import SideRule
from gpucf.data.arrays import frozen
from gpucf.data.matrix import RatingMatrix, ValueRange, balanced_cuts
from gpucf.device.cpu.products import pair_products
from gpucf.threads import run_tasks
from gpucf.trained.liking import Liking
from gpucf.trained.parameters import Bilinear, ChoiceParameters, FoldIn, RowArrays, Stored
from gpucf.trained.profile import SIDES, Biases, DataProfile, Side
from gpucf.trained.targets import CLICKS, Target
from gpucf.trained.trend import Trend

# A user gets up to this share of the mean user, which halves by that many clicks. So few say too
# little to outweigh what most people choose.
PRIOR_SHARE, PRIOR_CLICKS = 0.25, 10
TASK_CLICKS = 1 << 13
TABLES = "user_gram", "item_gram", "mean_user"
_NO_COUPLING = np.zeros((0, 0), np.float32)


def prior_shares(clicks: np.ndarray) -> np.ndarray:
    return (PRIOR_SHARE / (1 + np.square(clicks / PRIOR_CLICKS)))[:, None]


@dataclass(frozen=True, eq=False)
class Vectors(RowArrays):
    factors: np.ndarray  # float32 [rows, factors]
    masses: np.ndarray  # float32 [rows]: the sum of a row's confidences
    clicks: np.ndarray  # float32 [rows]: how many of those are above 0


@dataclass(frozen=True, eq=False, kw_only=True)
class ALSParameters(ChoiceParameters[Vectors]):
    """The Gram matrices are weighted as in `gpucf.als.weights`, and stay as training left them."""

    algorithm = "als"
    confidence: Confidence
    regularization: float
    searched_clicks: float  # how many there were when that was searched; 0 if it was not
    unclicked_weight: float
    user_rule: SideRule
    item_rule: SideRule
    user_gram: np.ndarray  # float32 [factors, factors]
    item_gram: np.ndarray  # float32 [factors]: the factors are turned to make it diagonal
    mean_user: np.ndarray  # float32 [factors]

    @property
    def target(self) -> Target:
        return CLICKS

    def predict(self, user_rows: np.ndarray, item_rows: np.ndarray, threads: int) -> np.ndarray:
        sides = self.users.factors, self.items.factors
        return self._trending(pair_products(*sides, user_rows, item_rows, threads), item_rows)

    def predict_unknown(
        self, baseline: Biases, user_rows: np.ndarray, item_rows: np.ndarray
    ) -> np.ndarray:
        masses = self._trending(self.items.masses, slice(None))
        return masses[item_rows] / masses.max() * (item_rows >= 0)

    def bilinear(self, threads: int) -> Bilinear:
        biases = np.zeros_like(self.users.masses), np.zeros_like(self.items.masses)
        items = self._trending(self.items.factors, np.s_[:, None])
        return Bilinear(self.users.factors, items, *biases, lambda scores: scores)

    def _trending(self, scores: np.ndarray, items: Any) -> np.ndarray:
        return scores * self.trend.gains[items] if self.trend else scores

    def codes(self, values: np.ndarray) -> np.ndarray:
        return self.confidence.codes(values)

    def vectors(self, side: Side) -> np.ndarray:
        return self.rows(side).factors

    def regressed(self, side: Side) -> np.ndarray:
        return self.rows(side).factors

    def set_regressed(self, side: Side, rows: np.ndarray, predicted: np.ndarray) -> None:
        self.rows(side).factors[rows] = predicted

    def visitor(self, items: np.ndarray, confidences: np.ndarray) -> np.ndarray:
        clicks = RatingMatrix(np.array([0, len(items)]), items, confidences, 0)
        systems = self._systems("user", clicks)
        vector = np.zeros_like(systems.diagonals)
        fit_rows(systems, 0, 1, vector, self._spare())
        return vector + prior_shares(np.sign(confidences).sum(keepdims=True)) * self.mean_user

    def fold_in(self, batch: FoldIn[Vectors], profile: DataProfile, threads: int) -> Vectors:
        systems, rows = self._systems(batch.side, batch.matrix), batch.rows
        vectors = np.zeros_like(rows.factors)
        if batch.side == "user" and rows.masses.any():
            # Earlier clicks that are not given count as so many typical ones.
            weight, squares = self._typical_click
            held = rows.masses[:, None] * (
                self.regularization * self.user_rule.slope * weight + squares
            )
            systems.diagonals[...] += held
            solved = rows.factors - prior_shares(rows.clicks) * self.mean_user
            vectors += systems.diagonals * solved * (rows.masses > 0)[:, None]
        self._each(systems, lambda *run: fit_rows(systems, *run, vectors, self._spare()), threads)
        masses = rows.masses + _row_sums(batch.matrix, batch.matrix.values)
        clicks = rows.clicks + _row_sums(batch.matrix, np.sign(batch.matrix.values))
        if batch.side == "user":
            vectors += prior_shares(clicks) * self.mean_user
        if batch.guess:
            vectors += batch.guess.shares * batch.guess.regressed
        return Vectors(vectors, masses, clicks)

    def reasons(
        self, clicks: RatingMatrix, listed: np.ndarray, count: int, threads: int
    ) -> tuple[np.ndarray, np.ndarray]:
        systems, shape = self._systems("user", clicks), (*listed.shape, count)
        found = np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
        listed = frozen(listed, np.int32)
        self._each(
            systems,
            lambda *run: find_reasons(systems, *run, listed, *found, self._spare()),
            threads,
        )
        found[1][found[0] < 0] = np.nan
        return found[0], self._trending(found[1], listed[..., None])

    @cached_property
    def _typical_click(self) -> tuple[float, np.ndarray]:
        """The mean, over clicks, of the item's weight, and of that times its factors squared."""
        masses, factors = self.items.masses, self.items.factors
        shares = masses * self.item_rule.weights(masses) / masses.sum()
        return shares.sum(), np.einsum("i,ij,ij->j", shares, factors, factors)

    def _systems(self, side: Side, clicks: RatingMatrix) -> Systems:
        others, gram, coupling = self.items, self.item_gram, _NO_COUPLING
        own_rule, other_rule = self.user_rule, self.item_rule
        if side == "item":
            own_rule, other_rule, gram = other_rule, own_rule, self.user_gram.diagonal()
            coupling = self.user_gram - np.diag(gram)
            rows, columns = np.unique(clicks.columns, return_inverse=True)
            others = self.users.map(lambda array: array[rows])
            others.factors[...] -= prior_shares(others.clicks) * self.mean_user
            clicks = replace(clicks, columns=columns)
        weights = clicks.values * other_rule.weights(others.masses[clicks.columns])
        penalties = self.regularization * own_rule.penalties(_row_sums(clicks, weights))
        lists = frozen(clicks.offsets), frozen(clicks.columns, np.uint32), weights
        return Systems(
            *lists, frozen(others.factors.reshape(-1)), gram + penalties[:, None], coupling
        )

    def _spare(self) -> np.ndarray:
        return np.empty((SPARE_ROWS, len(self.item_gram)), np.float32)

    @staticmethod
    def _each(systems: Systems, work: Callable[[int, int], None], threads: int) -> None:
        cuts = balanced_cuts(systems.offsets, len(systems.columns) // TASK_CLICKS + 1).tolist()
        run_tasks(lambda run: work(*run), pairwise(cuts), threads)

    def to_file(self) -> Stored:
        names = "regularization", "searched_clicks", "unclicked_weight", "user_rule", "item_rule"
        details = {name: getattr(self, name) for name in names}
        details["confidence"] = asdict(self.confidence)
        tables = {name: getattr(self, name) for name in TABLES}
        if self.trend:
            details["trend"], of_trend = self.trend.to_file()
            tables |= of_trend
        return Stored(details, self.users.named("user"), self.items.named("item") | tables)

    @classmethod
    def from_file(cls, stored: Stored, span: ValueRange) -> Self:
        details, confidence = stored.details, stored.details["confidence"]
        users, items = map(Vectors.from_named, SIDES, (stored.users, stored.shared))
        return cls(
            users=users,
            items=items,
            span=span,
            confidence=Confidence(**confidence | {"liking": Liking(**confidence["liking"])}),
            regularization=details["regularization"],
            trend=Trend.from_file(details["trend"], stored.shared) if "trend" in details else None,
            searched_clicks=details.get("searched_clicks", 0.0),
            unclicked_weight=details["unclicked_weight"],
            user_rule=SideRule(*details["user_rule"]),
            item_rule=SideRule(*details["item_rule"]),
            **{name: stored.shared[name] for name in TABLES},
        )

    def chosen_options(self) -> dict[str, float]:
        return {
            "factors": len(self.item_gram),
            "regularization": self.regularization,
            "unclicked_weight": self.unclicked_weight,
        }


def _row_sums(clicks: RatingMatrix, values: np.ndarray) -> np.ndarray:
    return np.bincount(clicks.user_rows(), values, clicks.user_count).astype(np.float32)
