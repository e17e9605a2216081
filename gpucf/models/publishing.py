"""Lets a new model replace an old one only if it is not worse."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from gpucf.algorithms.metrics import badness, metric_sums, metric_values
from gpucf.algorithms.objectives import OBJECTIVES
from gpucf.comm.team import gather_values
from gpucf.data.ratings import Ratings
from gpucf.errors import OptionError, RegressionError
from gpucf.files import PathLike, taking_turn
from gpucf.models.base import Model
from gpucf.models.knowledge import Knowledge
from gpucf.models.latest_times import staleness
from gpucf.models.loading import is_libmf, load
from gpucf.models.model_file import read_archive
from gpucf.models.serving.predicting import predict_rows
from gpucf.models.training.joining import team_of, with_seen_on_rank_zero
from gpucf.options.training import PublishOptions

log = logging.getLogger("gpucf")
RANKING_METRIC = "ndcg_at_10"
LEAST_PAIRS = 20
MOST_LOST = 0.25  # of the old model's ratings may belong to ids that are gone
MOST_SHRUNK = 0.1
_OVERRULE = "To replace it anyway, leave out max_regression (--max-regression) once."


def publish(
    model: Model, path: PathLike, held_out: Ratings, max_regression: float, *, seen: bool = True
) -> dict[str, Any]:
    """Save `model`, unless it is over `max_regression` worse on `held_out` than the one at `path`.

    Nor may its data have shrunk by over a tenth, or grown older. Returns the comparison, or raises
    RegressionError and leaves the file as it was. Among ranks, all call this and rank 0 judges.
    """
    team = team_of(model.knowledge)
    with team.together("publish"), model._writing(), ExitStack() as turn:
        judged, comparison = model._knowing(with_seen_on_rank_zero(model.knowledge)), {}
        if team.rank == 0:
            turn.enter_context(taking_turn(path, model._origin.access))
            check_comparable(path)
            old = load(path) if Path(path).exists() else None
            try:
                comparison = check_regression(judged, old, held_out, max_regression)
            except RegressionError:  # the job has run its course, and the next starts afresh
                model._origin.delete_checkpoint()
                raise
        comparison = gather_values(team, comparison)[0]
        model.save(path, seen=seen)
    return comparison


def check_comparable(path: PathLike) -> None:
    """A model to be replaced must know which pairs it trained on. Only its header is read."""
    if not Path(path).exists():
        return
    if not is_libmf(path):
        header, _ = read_archive(path, "model", wanted=lambda name: False)
        has_errors = OBJECTIVES[header["details"].get("loss", "squared")].metrics
        if "seen.items" in header["arrays"] or (header["split"] and has_errors):
            return
    raise RegressionError(
        f"{path} does not hold the items that each user has seen (see --no-seen), so no fair "
        f"comparison with it is possible. {_OVERRULE}"
    )


def check_regression(
    new: Model, old: Model | None, held_out: Ratings, max_regression: float
) -> dict[str, Any]:
    limit = PublishOptions(max_regression=max_regression).max_regression
    if limit is None:
        raise OptionError("max_regression must be a number of 0 or more, not None.")
    if old is None:
        log.info("There is no earlier model to compare with.")
        return {}
    old.device, old.threads = new.device, new.threads
    metrics = new.knowledge.objective.metrics
    if bool(metrics) != bool(old.knowledge.objective.metrics):
        raise RegressionError(
            f"One model is of clicks and the other of ratings, so the old one is kept. {_OVERRULE}"
        )
    _check_coverage(new, old, max(limit, MOST_LOST))
    _check_size_and_age(new.knowledge, old.knowledge)
    fair = _fair_pairs(new, old, held_out)
    name = metrics[0] if metrics else RANKING_METRIC
    now, before = (_score(model, fair, name, new) for model in (new, old))
    regression = (badness(name, now) - badness(name, before)) / max(abs(before), 1e-12)
    verdict = (
        f"On {len(fair):,} pairs that neither model trained on, the new model's {name} is "
        f"{now:.4f} and the old one's {before:.4f}"
    )
    if not regression <= limit:
        raise RegressionError(
            f"{verdict}: {regression:.2%} worse, past the limit of {limit:.2%}. "
            f"The old model is kept. {_OVERRULE}"
        )
    log.info("%s.", verdict)
    return {
        "comparison": {
            "metric": name, "pairs": len(fair), "new": now, "old": before, "regression": regression
        }
    }  # fmt: skip


def _check_coverage(new: Model, old: Model, limit: float) -> None:
    """An export that was cut short loses its held-out pairs too, so no score would show it."""
    lookups = {"users": new.knowledge.user_rows, "items": new.knowledge.item_rows}
    for (name, rows_of), (ids, counts) in zip(lookups.items(), old.knowledge.sides, strict=True):
        lost = counts[rows_of(ids.raw) < 0].sum() / counts.sum()
        if lost > limit:
            raise RegressionError(
                f"The new model lacks {name} that had {lost:.0%} of the old one's ratings. Is the "
                f"data cut short? The old model is kept. {_OVERRULE}"
            )


def _check_size_and_age(new: Knowledge, old: Knowledge) -> None:
    """An export in time order that is cut short, or stale, keeps its ids and may score better."""
    now, before = _sizes(new), _sizes(old)
    if (now < (1 - MOST_SHRUNK) * before).all():
        raise RegressionError(
            f"The new model has {now[0]:,.0f} training ratings, {1 - now[0] / before[0]:.0%} fewer "
            f"than the old one's {before[0]:,.0f}. Is the data cut short? The old model is kept. "
            f"{_OVERRULE}"
        )
    if behind := staleness(new.latest_times, old.latest_times):
        raise RegressionError(
            f"The new model's data is older. {behind}. Is the export stale, or cut short? "
            f"The old model is kept. {_OVERRULE}"
        )


def _sizes(knowledge: Knowledge) -> np.ndarray:
    """The ratings without and with the held-out ones, since only that share may have changed."""
    held_out = knowledge.split.test_size if knowledge.split else 0
    return knowledge.summary["ratings"] / np.array([1, 1 - held_out])


def _fair_pairs(new: Model, old: Model, held_out: Ratings) -> Ratings:
    """A pair that either model trained on would flatter it."""
    knowledge = old.knowledge
    fair = knowledge.is_new_to(held_out) & ~new.knowledge.trained_on(held_out)
    if not knowledge.objective.metrics:  # lists are averaged over users, who must be the same
        for model in (new, old):
            fair &= model.knowledge.align(held_out).users >= 0
    if fair.sum() < LEAST_PAIRS:
        raise RegressionError(
            f"Only {fair.sum():,} of the {len(fair):,} held-out pairs are new to both models, too "
            "few to compare them, so the old one is kept. Use the same seed (--seed) and "
            f"test_size (--test-size) every time. {_OVERRULE}"
        )
    return held_out.select(fair, threads=new.threads)


def _score(model: Model, ratings: Ratings, name: str, judge: Model) -> float:
    if name == RANKING_METRIC:
        return float(model.evaluate(ratings)[name])
    pairs = model.knowledge.align(ratings)
    predictions = predict_rows(model, pairs.users, pairs.items, (~pairs.known).nonzero()[0])
    sums = metric_sums((name,), predictions, pairs.values, judge.knowledge.span)
    return metric_values((name,), sums)[name]
