"""Scores a trained model on ratings: errors and ranking metrics, each beside a baseline."""

import logging
from typing import TYPE_CHECKING, Any

import numpy as np

from gpucf.algorithms.held_out import Pairs
from gpucf.algorithms.metrics import metric_sums, metric_values
from gpucf.algorithms.ranking_metrics import ranking_names, ranking_sums
from gpucf.backends.ranking_protocol import ItemLists, pair_keys
from gpucf.data.ratings import Ratings
from gpucf.errors import DataError
from gpucf.models import seen
from gpucf.models.new_ratings import check_kind, checked_pairs
from gpucf.models.predicting import predict_rows
from gpucf.models.recommending import RESULT_COST
from gpucf.models.search import Search
from gpucf.serving_options import EvaluationOptions

if TYPE_CHECKING:
    from gpucf.models.base import Model

log = logging.getLogger("gpucf")
Report = dict[str, Any]


def evaluate(model: "Model", ratings: Ratings, options: EvaluationOptions) -> Report:
    knowledge = model.knowledge
    pairs = checked_pairs(knowledge, ratings, "they are also scored apart")
    check_kind(knowledge, ratings)
    trained = knowledge.trained_on(ratings)
    parts = {"known": pairs.known, "unknown": ~pairs.known}
    if trained.any():
        parts["untrained"] = ~trained
        log.warning(
            "The model was trained on %s of these %s pairs, which flatters it. The figures under "
            '"untrained", and all ranking metrics, leave those out.',
            f"{trained.sum():,}",
            f"{len(trained):,}",
        )
    errors = Errors(model, pairs)
    report = errors.of(slice(None)) | {name: errors.of(part) for name, part in parts.items()}

    relevant = _relevant(model, ratings, options) & ~trained
    if knowledge.seen is None:
        obstacle = "the model was saved without the items that each user has seen (--no-seen)"
    elif not relevant.any():
        obstacle = "no pair is both relevant (--relevant) and new to the model"
    else:
        known, unknown = _rank(model, ratings, pairs, ~trained, relevant, options.n)
        report["unknown"] |= unknown
        return report | known
    if not knowledge.objective.metrics:
        raise DataError(f"A model of clicks is scored by ranking alone, but {obstacle}.")
    log.info("There are no ranking metrics, since %s.", obstacle)
    return report


def _beside(names: tuple[str, ...], sums: np.ndarray, baseline_sums: np.ndarray) -> Report:
    if not sums[-1]:
        return {}
    baseline = metric_values(names, baseline_sums)
    return metric_values(names, sums) | {f"baseline_{name}": baseline[name] for name in names}


class Errors:
    """The loss's own metrics for any part of `pairs`, beside those of biases alone."""

    def __init__(self, model: "Model", pairs: Pairs) -> None:
        knowledge = model.knowledge
        self._names, self._span = knowledge.objective.metrics, knowledge.span
        self._values = pairs.values
        if self._names:
            self._guesses = (
                predict_rows(model, pairs.users, pairs.items, np.flatnonzero(~pairs.known)),
                knowledge.baseline.predict(pairs.users, pairs.items, knowledge.span),
            )

    def of(self, part: np.ndarray | slice) -> Report:
        values = self._values[part]
        if not self._names:
            return {"pairs": len(values)}
        sums = [metric_sums(self._names, g[part], values, self._span) for g in self._guesses]
        return {"pairs": len(values)} | _beside(self._names, *sums)


def _relevant(model: "Model", ratings: Ratings, options: EvaluationOptions) -> np.ndarray:
    least = options.relevant
    if least is None:
        is_class = model.knowledge.objective.takes == "classes"
        least = model.knowledge.span.high if is_class else -np.inf
    return ratings.matrix.values >= np.float32(least)


def _rank(
    model: "Model", ratings: Ratings, pairs: Pairs, new: np.ndarray, relevant: np.ndarray, n: int
) -> list[Report]:
    """Ranking metrics for known users, and for unknown ones, beside those of popularity."""
    knowledge, recommender = model.knowledge, model._recommender()
    all_seen, by_popularity = (
        recommender.skipped(False),
        Search.by_score(knowledge.item_counts, model),
    )
    length, allowed = recommender.narrow(n, None, None)
    owners = ratings.user_rows()
    totals = np.bincount(owners[relevant], minlength=len(ratings.users))
    users = np.flatnonzero(totals)
    rows = knowledge.users.lookup(ratings.users.raw[users])
    is_known = knowledge.user_rows(ratings.users.raw[users]) >= 0

    def lists_of(chosen: np.ndarray) -> ItemLists:
        chosen = chosen & (pairs.items >= 0)
        keys = np.sort(pair_keys(owners[chosen], pairs.items[chosen]))
        return ItemLists.of_keys(keys, len(totals))

    # Pairs that training held out count as seen, yet are the very ones to rank.
    seen_rows = knowledge.users.lookup(ratings.users.raw)[owners]
    hits, reopened = (
        lists_of(relevant),
        lists_of(new & seen.holds(all_seen, seen_rows, pairs.items)),
    )
    reports = []
    for group in map(np.flatnonzero, (is_known, ~is_known)):
        sums = np.zeros((2, 4))
        for run in seen.batches(seen.lengths(all_seen, rows[group]) + RESULT_COST * length):
            own, batch = users[group[run]], rows[group[run]]
            skipped = seen.without(all_seen.take(batch), reopened.take(own))
            listed = recommender.top(batch, length, allowed, skipped, len(group))
            popular = by_popularity.top(None, length, allowed, skipped)
            sums += [
                ranking_sums(top.rows, hits.take(own), totals[own]) for top in (listed, popular)
            ]
        sums[:, 0] *= length / n  # a list that ends early has still missed in its other places
        reports.append({"ranked_users": len(group)} | _beside(ranking_names(n), *sums))
    return reports
