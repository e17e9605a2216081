"""Lets a new model replace an old one only if it is not worse."""

import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpucf.comm.team import gather_values
from gpucf.data.ratings import Ratings, check_is_ratings
from gpucf.data.shards.ratings import gather_ratings
from gpucf.errors import OptionError, RegressionError
from gpucf.evaluation.evaluator import Evaluator
from gpucf.evaluation.list_comparison import compare_lists
from gpucf.evaluation.metrics import Scores, badness
from gpucf.io.outputs import PathLike, taking_turn
from gpucf.options.declare import NOT_NEGATIVE
from gpucf.serving.snapshot import Snapshot
from gpucf.trained.latest_times import staleness
from gpucf.trained.model import TrainedModel
from gpucf.trained.model_file import has_seen_lists, is_libmf, read_model
from gpucf.trained.origin import Origin
from gpucf.trained.profile import SIDES
from gpucf.trained.seen import SpreadSeen
from gpucf.trained.targets import Target

log = logging.getLogger("gpucf")
LEAST_PAIRS = 20
MOST_LOST = 0.25  # of the old model's ratings may belong to ids that are gone
MOST_SHRUNK = 0.1
STANDARD_ERRORS = 3
_OVERRULE = "To replace it anyway, leave out max_regression (--max-regression) once."


@contextmanager
def compared(
    snapshot: Snapshot,
    origin: Origin,
    path: PathLike,
    held_out: Ratings | None,
    limit: float | None,
) -> Iterator[dict[str, Any]]:
    """Collective. Rank 0 judges, and holds its turn at `path` while the block saves the model."""
    team, model = origin.team, snapshot.model
    with team.together("publish"), ExitStack() as turn:
        limit = NOT_NEGATIVE.check("max_regression", limit)
        held_out = origin.test if held_out is None else held_out
        if held_out is None:
            raise OptionError("Give held_out ratings to compare on, or fit with test or test_size.")
        check_is_ratings("held_out", held_out)
        held_out, comparison = gather_ratings(held_out, team, snapshot.threads), {}
        if isinstance(model.seen, SpreadSeen):
            snapshot = Snapshot(replace(model, seen=model.seen.on_rank_zero()), *snapshot.given)
        if team.rank == 0:
            turn.enter_context(taking_turn(path, origin.access))
            check_comparable(path)
            try:
                comparison = _compare(snapshot, path, held_out, limit)
            except RegressionError:  # the job has run its course, and the next starts afresh
                origin.delete_checkpoint()
                raise
        yield gather_values(team, comparison)[0]


def check_comparable(path: PathLike) -> None:
    """A model to be replaced must know which pairs it trained on."""
    if not Path(path).exists():
        return
    if not is_libmf(path):
        if has_seen_lists(path):
            return
        old = read_model(path)
        if old.split and not old.target.is_ranking:
            return
    raise RegressionError(
        f"{path} does not hold the items that each user has seen (see --no-seen), so no fair "
        f"comparison with it is possible. {_OVERRULE}"
    )


def _compare(snapshot: Snapshot, path: PathLike, held_out: Ratings, limit: float) -> dict[str, Any]:
    """Compare a new model with the one at `path`, and raise RegressionError if that is to stay."""
    if not Path(path).exists():
        log.info("There is no earlier model to compare with.")
        return {}
    new, old = snapshot.model, read_model(path)
    if new.target.is_ranking != old.target.is_ranking:
        raise RegressionError(
            f"One model is of clicks and the other of ratings, so the old one is kept. {_OVERRULE}"
        )
    _check_coverage(new, old, max(limit, MOST_LOST))
    _check_size_and_age(new, old)
    is_fair = _fair_pairs(new, old, held_out)
    unfair, fair = held_out.divide(is_fair, threads=snapshot.threads)
    rival, result = Snapshot(old, *snapshot.given), {}
    where, facts = f"On {len(fair):,} pairs that neither model trained on", {"pairs": len(fair)}
    if new.target.is_ranking:
        snapshot.recommender().skipped(include_seen=False)  # refuses a model with no seen lists
        if not (lists := compare_lists(snapshot, rival, fair, unfair)):
            raise RegressionError(
                f"None of the held-out pairs is a click, so the old model is kept. {_OVERRULE}"
            )
        return {"comparison": facts | _verdict(where, lists.metric, lists.new, lists.old, limit)}
    name = new.target.metrics[0]
    now, before = (_errors(one, fair, new.target)[name] for one in (snapshot, rival))
    result["comparison"] = facts | _verdict(where, name, now, before, limit)
    if new.choices or old.choices:
        if new.seen is None or not (lists := compare_lists(snapshot, rival, fair, unfair)):
            log.warning("No user can be ranked, so the lists are not compared.")
            return result
        # NDCG is far noisier than RMSE, for which the limit was chosen.
        is_chance = lists.old - lists.new <= STANDARD_ERRORS * lists.standard_error
        where, limit = f"In the lists of {lists.users:,} users", math.inf if is_chance else limit
        verdict = _verdict(where, lists.metric, lists.new, lists.old, limit)
        result["list_comparison"] = {"users": lists.users} | verdict
    return result


def _check_coverage(new: TrainedModel, old: TrainedModel, limit: float) -> None:
    """An export that was cut short loses its held-out pairs too, so no score would show it."""
    for side in SIDES:
        counts = old.counts(side)
        lost = counts[new.rows(side, old.ids(side).column) < 0].sum() / counts.sum()
        if lost > limit:
            raise RegressionError(
                f"The new model lacks {side}s that had {lost:.0%} of the old one's ratings. Is the "
                f"data cut short? The old model is kept. {_OVERRULE}"
            )


def _check_size_and_age(new: TrainedModel, old: TrainedModel) -> None:
    """An export in time order that is cut short, or stale, keeps its ids and may score better."""
    now, before = _sizes(new), _sizes(old)
    if (now < (1 - MOST_SHRUNK) * before).all():
        raise RegressionError(
            f"The new model has {now[0]:,.0f} ratings, {1 - now[0] / before[0]:.0%} fewer "
            f"than the old one's {before[0]:,.0f}. Is the data cut short? The old model is kept. "
            f"{_OVERRULE}"
        )
    if behind := staleness(new.latest_times, old.latest_times):
        raise RegressionError(
            f"The new model's data is older. {behind}. Is the export stale, or cut short? "
            f"The old model is kept. {_OVERRULE}"
        )


def _sizes(model: TrainedModel) -> np.ndarray:
    """The ratings without and with the held-out ones, since only that share may have changed."""
    held_out = model.split.test_size if model.split else 0
    # Updates count too, unless the model cannot tell a rating that came twice.
    count = model.summary["ratings"] if model.seen is None else model.user_counts.sum()
    return count / np.array([1, 1 - held_out])


def _fair_pairs(new: TrainedModel, old: TrainedModel, held_out: Ratings) -> np.ndarray:
    """A pair that either model trained on would flatter it."""
    fair = old.untrained(held_out) & ~new.trained_on(held_out)
    if new.target.is_ranking:  # lists are averaged over users, who must be the same
        fair &= (new.align(held_out).users >= 0) & (old.align(held_out).users >= 0)
    if fair.sum() < LEAST_PAIRS:
        raise RegressionError(
            f"Only {fair.sum():,} of the {len(fair):,} held-out pairs are new to both models, too "
            "few to compare them, so the old one is kept. Use the same seed (--seed) and "
            f"test_size (--test-size) every time. {_OVERRULE}"
        )
    return fair


def _errors(snapshot: Snapshot, ratings: Ratings, target: Target) -> Scores:
    evaluator = replace(Evaluator.of_model(snapshot, ratings), target=target)
    return evaluator.errors(evaluator.predictions(snapshot))


def _verdict(where: str, name: str, now: float, before: float, limit: float) -> dict[str, Any]:
    """The figures, if the regression is within the limit."""
    regression = (badness(name, now) - badness(name, before)) / max(abs(before), 1e-12)
    verdict = f"{where}, the new model's {name} is {now:.4f} and the old one's {before:.4f}"
    if not regression <= limit:
        raise RegressionError(
            f"{verdict}: {regression:.2%} worse, past the limit of {limit:.2%}. "
            f"The old model is kept. {_OVERRULE}"
        )
    log.info("%s.", verdict)
    return {"metric": name, "new": now, "old": before, "regression": regression}
