"""What `evaluate` gives: errors and ranking metrics, each beside a baseline."""

import logging
from itertools import pairwise
from typing import Any

import numpy as np

from gpucf.data.ratings import Ratings
from gpucf.errors import DataError
from gpucf.evaluation.evaluator import Evaluator
from gpucf.evaluation.metrics import BASELINE, RECENT, Scores
from gpucf.options.serving import EvaluationOptions
from gpucf.serving.new_ratings import check_kind, checked_pairs, without_missing
from gpucf.serving.snapshot import Snapshot

log = logging.getLogger("gpucf")
Evaluation = dict[str, Any]
ACTIVITY_STEPS = (0, 1, 5, 10, 20, 50, 100, 200, 500, 1000)


def evaluate(snapshot: Snapshot, ratings: Ratings, options: EvaluationOptions) -> Evaluation:
    model = snapshot.model
    ratings = without_missing(model, ratings)
    known = checked_pairs(model, ratings, "they are also scored apart").known
    check_kind(model, ratings)
    evaluator = Evaluator.of_model(snapshot, ratings, options.n, options.relevant)
    parts, trained = {"known": known, "unknown": ~known}, evaluator.trained
    if trained is not None and trained.any():
        parts["untrained"] = ~trained
        log.warning(
            "The model was trained on %s of these %s pairs, which flatters it. The figures under "
            '"untrained", and all ranking metrics, leave those out.',
            f"{trained.sum():,}",
            f"{len(trained):,}",
        )
    scores, *of_parts = _errors(evaluator, snapshot, [np.ones_like(known), *parts.values()])
    scores |= zip(parts, of_parts, strict=True)

    if model.seen is None:
        obstacle = "the model was saved without the items that each user has seen (--no-seen)"
    elif not evaluator.wanted.any():
        obstacle = "no pair is both relevant (--relevant) and new to the model"
    else:
        of_known = _ranking(evaluator, snapshot, evaluator.activity > 0)
        of_unknown = _ranking(evaluator, snapshot, evaluator.activity == 0)
        scores["known"] |= of_known
        scores["unknown"] |= of_unknown
        return scores | (of_known or of_unknown)
    if model.target.is_ranking:
        raise DataError(f"A model of clicks is scored by ranking alone, but {obstacle}.")
    log.info("There are no ranking metrics, since %s.", obstacle)
    return scores


def by_activity(snapshot: Snapshot, ratings: Ratings) -> dict[str, Evaluation]:
    """The model's main metrics, for users grouped by how many training ratings they have."""
    evaluator = Evaluator.of_model(snapshot, ratings)
    steps = np.searchsorted(ACTIVITY_STEPS, evaluator.activity, "right") - 1
    spans = (f"{low:,}-{high - 1:,}" for low, high in pairwise(ACTIVITY_STEPS[1:]))
    names = ["0", *spans, f"{ACTIVITY_STEPS[-1]:,}+"]
    has_ratings = np.diff(ratings.matrix.offsets) > 0
    groups = {names[step]: steps == step for step in np.unique(steps[has_ratings])}
    if evaluator.target.is_ranking:
        scores = [_ranking(evaluator, snapshot, group) for group in groups.values()]
    else:
        owners = ratings.user_rows()
        scores = _errors(evaluator, snapshot, [group[owners] for group in groups.values()])
    return {name: one for name, one in zip(groups, scores, strict=True) if one}


def _errors(evaluator: Evaluator, snapshot: Snapshot, parts: list[np.ndarray]) -> list[Evaluation]:
    scores: list[Evaluation] = [{"pairs": int(np.count_nonzero(part))} for part in parts]
    if evaluator.target.metrics:
        both = evaluator.predictions(snapshot), evaluator.baseline_predictions
        for one, part in zip(scores, parts, strict=True):
            one |= _beside(*(evaluator.errors(predictions, part) for predictions in both))
    return scores


def _ranking(evaluator: Evaluator, snapshot: Snapshot, group: np.ndarray) -> Evaluation:
    users = int(np.count_nonzero(evaluator.wanted[group]))
    both = evaluator.beside_baselines(snapshot, group)
    return {"ranked_users": users} | _beside(*both) if users else {}


def _beside(ours: Scores, baseline: Scores) -> Evaluation:
    return ours | {BASELINE + name: value for name, value in baseline.items()}


def format_scores(scores: Evaluation) -> str:
    """What `evaluate` or `cross_validate` gave, as a table for people."""
    lines = (
        f"{name:<18}" + "".join(f"{cell:>13}" for cell in cells)
        for name, *cells in as_table(scores)
    )
    return "\n".join([*map(str.rstrip, lines), legend(scores)])


def legend(scores: Evaluation) -> str:
    words = "The baseline is biases alone for errors, and popularity for lists."
    if _under(BASELINE + RECENT, scores):
        words += " Recent is popularity among the latest training ratings."
    return words


def _under(prefix: str, scores: Evaluation) -> Scores:
    return {name.removeprefix(prefix): v for name, v in scores.items() if name.startswith(prefix)}


def from_summary(summary: dict[str, Any]) -> Evaluation:
    """What training measured on its test ratings, under the names that `evaluate` gives."""
    baseline = _under(BASELINE, summary)
    ours = {name: value for name, value in _under("test_", summary).items() if name in baseline}
    return _beside(ours, baseline)


def as_table(scores: Evaluation) -> list[list[str]]:
    """A heading, then a row of text for each figure."""
    columns = {"model": scores, "baseline": _under(BASELINE, scores)}
    if recent := _under(BASELINE + RECENT, scores):
        columns["recent"] = recent
    if scores.get("unknown", {}).get("pairs"):
        columns |= {part: scores[part] for part in ("known", "unknown")}
    if untrained := scores.get("untrained"):
        columns |= {"untrained": untrained, "its baseline": _under(BASELINE, untrained)}
    if "spread" in scores:
        columns["spread"] = scores["spread"]
    names = [
        n for n, v in scores.items() if isinstance(v, int | float) and not n.startswith(BASELINE)
    ]
    rows = ([name, *(as_text(column.get(name)) for column in columns.values())] for name in names)
    return [["", *columns], *rows]


def as_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    if type(value) is int:
        return f"{value:,}"
    return "" if value is None else str(value)
