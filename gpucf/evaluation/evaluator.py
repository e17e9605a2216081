"""The one evaluator of held-out ratings: for training, `evaluate`, `tune` and publishing."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gpucf.comm.protocol import Communicator
from gpucf.comm.single import SingleCommunicator
from gpucf.data.ratings import Ratings
from gpucf.device.cpu.backend import CpuBackend
from gpucf.device.protocol import Backend
from gpucf.evaluation.metrics import (
    RECENT,
    Popularity,
    Scores,
    metric_sums,
    metric_values,
    ranking_names,
    ranking_sums,
)
from gpucf.options.serving import DEFAULT_LENGTH
from gpucf.serving.predicting import predict_rows
from gpucf.serving.recommending import RESULT_COST
from gpucf.serving.snapshot import Snapshot
from gpucf.trained import seen
from gpucf.trained.profile import DataProfile, Pairs, rows_in
from gpucf.trained.seen import ItemLists, pair_keys
from gpucf.trained.targets import Target

MOST_SAMPLE = 20_000  # users to rank; more would hardly change the scores
# From uint32 user rows and item rows, all with training ratings, to predictions; on the device.
Predictor = Callable[[np.ndarray, np.ndarray], np.ndarray]
# From user rows, a length, the allowed items and each user's skipped ones, to listed item rows.
Lister = Callable[[np.ndarray, int, np.ndarray, ItemLists], np.ndarray]


@dataclass(eq=False)
class Evaluator:
    """Scores predictions and lists, beside the baselines': biases alone, and popularity.

    Among ranks, each holds its own users' `ratings`, and the methods that score are collective.
    """

    ratings: Ratings
    profile: DataProfile
    target: Target
    seen: ItemLists | None  # what the users' lists leave out; only ranking needs it
    backend: Backend
    comm: Communicator = field(default_factory=SingleCommunicator)
    n: int = DEFAULT_LENGTH
    relevant: np.ndarray | None = None  # flags the ratings that a list can hit; None is all
    trained: np.ndarray | None = None  # flags those that the model has learnt from

    @classmethod
    def of_model(
        cls,
        snapshot: Snapshot,
        ratings: Ratings,
        n: int = DEFAULT_LENGTH,
        least: float | None = None,
    ) -> "Evaluator":
        """For a whole model, on the host. `least` is the least rating that is relevant."""
        model, backend = snapshot.model, CpuBackend(snapshot.threads)
        values, trained = ratings.matrix.values, model.trained_on(ratings)
        if least is None and model.liking:
            relevant = model.liking.clicks_among(ratings) & ~trained
        else:
            least = model.target.least_relevant(model.span) if least is None else least
            relevant = (values >= np.float32(least)) & ~trained
        return cls(
            ratings,
            model,
            model.target,
            model.seen,
            backend,
            n=n,
            relevant=relevant,
            trained=trained,
        )

    @cached_property
    def pairs(self) -> Pairs:
        return self.profile.align(self.ratings)

    def score(self, snapshot: Snapshot) -> tuple[Scores, Scores]:
        """A trained model's own metrics, with the one that decides first; and the baseline's."""
        if self.target.is_ranking:
            ours, popular = self.beside_baselines(snapshot, self.activity > 0)
            return ndcg_first(ours), ndcg_first(popular)
        both = self.errors(self.predictions(snapshot)), self.errors(self.baseline_predictions)
        if snapshot.model.choices:
            lists = self.beside_baselines(snapshot, self.sample(MOST_SAMPLE))
            for errors, ranking in zip(both, lists, strict=True):
                errors.update({name: ranking[name] for name in ranking if "ndcg" in name})
        return both

    def beside_baselines(self, snapshot: Snapshot, group: np.ndarray) -> tuple[Scores, Scores]:
        """All ranking metrics of the model; and popularity's, with recent popularity's if known."""
        listers = [self.lister(snapshot), self.popular]
        if self.profile.recent_counts is not None:
            listers.append(self._recently_popular)
        ours, popular, *recent = self.ranking(listers, group, full=True)
        return ours, popular | {RECENT + name: one[name] for one in recent for name in one}

    def predictions(self, snapshot: Snapshot) -> np.ndarray:
        pairs = self.pairs
        predicted = predict_rows(snapshot.model, pairs.users, pairs.items, snapshot.threads)
        return self.backend.to_device(predicted)

    @cached_property
    def baseline_predictions(self) -> np.ndarray:
        pairs, profile = self.pairs, self.profile
        return self.backend.to_device(
            profile.baseline.predict(pairs.users, pairs.items, profile.span)
        )

    def errors_of(self, predict: Predictor) -> Scores:
        """For a model under training. The baseline predicts the pairs with an unknown side."""
        users, items, unknown, baseline = self._rows
        if len(unknown) == len(users):
            predict(users[:0], items[:0])  # it may be collective
            return self.errors(baseline)
        predictions = predict(users, items)
        if len(unknown):
            predictions[unknown] = baseline
        return self.errors(predictions)

    def errors(self, predictions: np.ndarray, part: np.ndarray | slice = slice(None)) -> Scores:
        """The target's metrics over some `part` of the pairs; none if that part is empty."""
        names, span, xp = self.target.metrics, self.profile.span, self.backend.xp
        return self._means(
            names, metric_sums(names, predictions[part], self._values[part], span, xp)
        )

    @cached_property
    def _rows(self) -> list[np.ndarray]:
        """uint32 users and items; the places of the unknown pairs; and the baseline for those.

        A known pair stands in for each unknown one. This is all that is kept while a model trains.
        """
        pairs, profile = self.profile.align(self.ratings), self.profile
        is_known = pairs.known
        unknown = np.flatnonzero(~is_known)
        baseline = profile.baseline.predict(
            pairs.users[unknown], pairs.items[unknown], profile.span
        )
        rows = [side.astype(np.uint32) for side in (pairs.users, pairs.items)]
        if len(unknown):
            for side in rows:
                side[unknown] = side[is_known.argmax()]
        kept: list[np.ndarray] = [*rows, unknown, baseline]
        return [self.backend.to_device(array) for array in kept]

    @cached_property
    def _values(self) -> np.ndarray:
        return self.backend.to_device(self.ratings.matrix.values)

    @cached_property
    def _user_rows(self) -> np.ndarray:
        return rows_in(self.profile.users, self.ratings.users)

    @cached_property
    def activity(self) -> np.ndarray:
        """The training ratings, or other evidence, of each user of `ratings`."""
        return np.append(self.profile.evidence("user"), 0)[self._user_rows]

    @cached_property
    def wanted(self) -> np.ndarray:
        """The relevant ratings of each user of `ratings`."""
        owners = self.ratings.user_rows()
        owners = owners if self.relevant is None else owners[self.relevant]
        return np.bincount(owners, minlength=len(self.ratings.users))

    @cached_property
    def rankable_users(self) -> float:
        """Collective. How many users have both training ratings and relevant ones."""
        own = np.count_nonzero(self.wanted[self.activity > 0])
        return float(self.comm.allreduce(np.array([own], np.float64)).wait()[0])

    def sample(self, size: float) -> np.ndarray:
        """Collective. Flags trained users, of whom about `size` can be ranked."""
        share = min(size, MOST_SAMPLE) / max(self.rankable_users, 1)
        return (self.activity > 0) & (self.ratings.users.hashes() / 2.0**64 < share)

    def lister(self, snapshot: Snapshot) -> Lister:
        top, users = snapshot.recommender().top, int(np.count_nonzero(self.wanted))
        return lambda rows, n, allowed, skipped: top(rows, n, allowed, skipped, users).rows

    def popular(self, _: np.ndarray, n: int, allowed: np.ndarray, skipped: ItemLists) -> np.ndarray:
        """The baseline's `Lister`, for `ranking`, which always allows the same items."""
        return self._popularity.top(n, skipped)

    def _recently_popular(
        self, _: np.ndarray, n: int, allowed: np.ndarray, skipped: ItemLists
    ) -> np.ndarray:
        return self._recent_popularity.top(n, skipped)

    @cached_property
    def _known_items(self) -> np.ndarray:
        return self.profile.evidence("item") > 0

    @cached_property
    def _popularity(self) -> Popularity:
        return Popularity(self.profile.item_counts, self._known_items)

    @cached_property
    def _recent_popularity(self) -> Popularity:
        recent, counts = self.profile.recent_counts, self.profile.item_counts
        assert recent is not None
        return Popularity(
            recent * (counts.max() + 1) + counts, self._known_items
        )  # counts break ties

    def ranking(self, listers: list[Lister], group: np.ndarray, full: bool = False) -> list[Scores]:
        """Each lister's means over the users whom `group` flags and who have a relevant rating.

        `full` adds the metrics that an epoch can do without: hit rate, MAP, MRR and coverage.
        """
        assert self.seen is not None
        users, allowed = np.flatnonzero(group & (self.wanted > 0)), self._known_items
        catalogue = int(np.count_nonzero(allowed))
        length, names = min(self.n, catalogue), ranking_names(self.n, full)
        sums = np.zeros((len(listers), len(names) + 1))
        # The last column takes the -1 of a short list.
        listed = np.zeros((len(listers), len(allowed) + 1 if full else 0), np.float32)
        costs = seen.lengths(self.seen, self._user_rows[users]) + RESULT_COST * length
        for run in seen.batches(costs) if len(users) else ():
            own, rows = users[run], self._user_rows[users[run]]
            hits, held_out = (lists.take(own) for lists in self._hits_and_held_out)
            skipped = seen.without(self.seen.take(rows), held_out)
            for total, flags, lister in zip(sums, listed, listers, strict=True):
                top = lister(rows, length, allowed, skipped)
                total += ranking_sums(top, hits, self.wanted[own], self.n, full)
                if full:
                    flags[top] = 1
        means = [self._means(names, total) for total in sums]
        if full and means[0]:  # an item counts once, however many batches or ranks list it
            for scores, flags in zip(means, listed, strict=True):
                covered = int(np.count_nonzero(self.comm.allreduce(flags).wait()[:-1]))
                scores[f"coverage_at_{self.n}"] = covered / catalogue
        return means

    @cached_property
    def _hits_and_held_out(self) -> list[ItemLists]:
        """For each user: the items that are hits, and the seen items that a list must not skip.

        The pairs of a random split's test side are in the seen lists, but are the ones to rank.
        """
        assert self.seen is not None
        owners, items = self.ratings.user_rows(), self.pairs.items
        hits, held_out = items >= 0, seen.holds(self.seen, self._user_rows[owners], items)
        if self.relevant is not None:
            hits &= self.relevant
        if self.trained is not None:
            held_out &= ~self.trained
        keys = (np.sort(pair_keys(owners[chosen], items[chosen])) for chosen in (hits, held_out))
        return [ItemLists.of_keys(one, len(self._user_rows)) for one in keys]

    def _means(self, names: tuple[str, ...], sums: np.ndarray) -> Scores:
        sums = self.comm.allreduce(sums).wait()
        return metric_values(names, sums) if sums[-1] else {}


def ndcg_first(ranking: Scores) -> Scores:
    """Puts NDCG first, since the first metric decides and NDCG is the least noisy."""
    return dict(sorted(ranking.items(), key=lambda score: not score[0].startswith("ndcg")))
