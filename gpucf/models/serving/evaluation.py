"""Scores a trained model on ratings: errors and ranking metrics, each beside a baseline."""

import logging
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from gpucf.algorithms.held_out import Pairs
from gpucf.algorithms.metrics import metric_sums, metric_values
from gpucf.algorithms.ranking_metrics import popular_items, ranking_names, ranking_sums
from gpucf.backends.ranking_protocol import ItemLists, pair_keys
from gpucf.data.ratings import Ratings
from gpucf.errors import DataError
from gpucf.models import seen
from gpucf.models.serving.id_arguments import every_id
from gpucf.models.serving.new_ratings import check_kind, checked_pairs
from gpucf.models.serving.predicting import predict_rows
from gpucf.models.serving.recommending import RESULT_COST
from gpucf.options.serving import DEFAULT_LENGTH, EvaluationOptions

if TYPE_CHECKING:
    from gpucf.models.base import Model

log = logging.getLogger("gpucf")
Report = dict[str, Any]
BASELINES = "The baseline is biases alone for errors, and popularity for lists."
ACTIVITY_STEPS = (0, 1, 5, 10, 20, 50, 100, 200, 500, 1000)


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
        ranking = Ranking(model, ratings, pairs, relevant, options.n)
        known, unknown = ranking.of(ranking.activity > 0), ranking.of(ranking.activity == 0)
        report["known"] |= known
        report["unknown"] |= unknown
        return report | (known or unknown)
    if not knowledge.objective.metrics:
        raise DataError(f"A model of clicks is scored by ranking alone, but {obstacle}.")
    log.info("There are no ranking metrics, since %s.", obstacle)
    return report


def as_table(report: Report) -> list[list[str]]:
    """A heading, then a row of text for each figure."""
    prefix = "baseline_"
    baseline = {
        name.removeprefix(prefix): v for name, v in report.items() if name.startswith(prefix)
    }
    columns = {"model": report, "baseline": baseline}
    if report.get("unknown", {}).get("pairs"):
        columns |= {part: report[part] for part in ("known", "unknown")}
    columns |= {part: report[part] for part in ("untrained", "spread") if part in report}
    names = [
        n for n, v in report.items() if isinstance(v, int | float) and not n.startswith(prefix)
    ]
    rows = ([name, *(as_text(column.get(name)) for column in columns.values())] for name in names)
    return [["", *columns], *rows]


def as_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return f"{value:,}" if type(value) is int else "" if value is None else str(value)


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


class Ranking:
    """Ranking metrics for any group of the users of `ratings`, beside those of popularity."""

    def __init__(
        self, model: "Model", ratings: Ratings, pairs: Pairs, relevant: np.ndarray, n: int
    ) -> None:
        knowledge, self._recommender, self._n = model.knowledge, model._recommender(), n
        self._seen = self._recommender.skipped(include_seen=False)
        self._item_counts = knowledge.item_counts
        self._rows, owners = knowledge.users.lookup(every_id(ratings.users)), ratings.user_rows()
        self._totals = np.bincount(owners[relevant], minlength=len(self._rows))
        self.activity = np.append(knowledge.user_counts, 0)[self._rows]

        def lists_of(chosen: np.ndarray) -> ItemLists:
            keys = np.sort(pair_keys(owners[chosen], pairs.items[chosen]))
            return ItemLists.of_keys(keys, len(self._rows))

        self._hits = lists_of(relevant & (pairs.items >= 0))
        # Pairs that training held out count as seen, yet are the very ones to rank.
        is_seen = seen.holds(self._seen, self._rows[owners], pairs.items)
        self._reopened = lists_of(is_seen & ~knowledge.trained_on(ratings))

    def of(self, group: np.ndarray) -> Report:
        users, sums = np.flatnonzero(group & (self._totals > 0)), np.zeros((2, 4))
        if not len(users):
            return {}
        length, allowed = self._recommender.narrow(self._n, None, None)
        for run in seen.batches(seen.lengths(self._seen, self._rows[users]) + RESULT_COST * length):
            own, rows = users[run], self._rows[users[run]]
            skipped = seen.without(self._seen.take(rows), self._reopened.take(own))
            listed = self._recommender.top(rows, length, allowed, skipped, len(users)).rows
            popular = popular_items(self._item_counts, length, allowed, skipped)
            wanted = self._hits.take(own), self._totals[own]
            sums += [ranking_sums(top, *wanted) for top in (listed, popular)]
        sums[:, 0] *= length / self._n  # a list that ends early has missed in its other places
        return {"ranked_users": len(users)} | _beside(ranking_names(self._n), *sums)


def by_activity(model: "Model", ratings: Ratings) -> dict[str, Report]:
    """The model's main metrics, for users grouped by how many training ratings they have."""
    knowledge = model.knowledge
    pairs = knowledge.align(ratings)
    judge: Errors | Ranking
    if knowledge.objective.metrics:
        judge, activity = Errors(model, pairs), np.append(knowledge.user_counts, 0)[pairs.users]
    else:
        judge = Ranking(model, ratings, pairs, np.ones(len(ratings), bool), DEFAULT_LENGTH)
        activity = judge.activity
    groups = np.searchsorted(ACTIVITY_STEPS, activity, "right") - 1
    spans = (f"{low:,}-{high - 1:,}" for low, high in pairwise(ACTIVITY_STEPS[1:]))
    names = ["0", *spans, f"{ACTIVITY_STEPS[-1]:,}+"]
    reports = {names[group]: judge.of(groups == group) for group in np.unique(groups)}
    return {name: report for name, report in reports.items() if report}
