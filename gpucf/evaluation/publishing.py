"""Lets a new model replace an old one only if it is not worse."""

import logging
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
from gpucf.evaluation.evaluator import MOST_SAMPLE, Evaluator
from gpucf.evaluation.metrics import Scores, badness, ranking_names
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
GROUPS, STANDARD_ERRORS = 20, 3  # of users, whose spread shows what chance does to their lists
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
    fair = held_out.select(_fair_pairs(new, old, held_out), threads=snapshot.threads)
    scores = _scores(snapshot, fair, new.target)
    name, now = next(iter(scores.items()))
    rival = Snapshot(old, *snapshot.given)
    before = _scores(rival, fair, new.target)[name]
    where = f"On {len(fair):,} pairs that neither model trained on"
    regression = _judge(where, name, now, before, limit)
    facts = {
        "metric": name,
        "pairs": len(fair),
        "new": now,
        "old": before,
        "regression": regression,
    }
    has_lists = new.choices or old.choices
    return {"comparison": facts} | (
        _compare_lists(snapshot, rival, fair, limit) if has_lists else {}
    )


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


def _scores(snapshot: Snapshot, ratings: Ratings, target: Target) -> Scores:
    if target.is_ranking:
        snapshot.recommender().skipped(include_seen=False)  # refuses a model with no seen lists
    evaluator = replace(Evaluator.of_model(snapshot, ratings), target=target)
    if target.is_ranking:
        return evaluator.score(snapshot)[0]
    return evaluator.errors(evaluator.predictions(snapshot))


def _compare_lists(new: Snapshot, old: Snapshot, ratings: Ratings, limit: float) -> dict[str, Any]:
    """Of two models of values. NDCG is far noisier than RMSE, so chance alone must not refuse."""
    if old.model.seen is None or new.model.seen is None:
        log.warning("A model holds no seen lists (--no-seen), so the lists are not compared.")
        return {}
    judge = Evaluator.of_model(new, ratings)
    rival = replace(Evaluator.of_model(old, ratings), relevant=judge.relevant)
    sample = judge.sample(MOST_SAMPLE) & (rival.activity > 0) & (judge.wanted > 0)
    if np.count_nonzero(sample) < GROUPS:
        log.warning("Too few users have held-out ratings for the lists to be compared.")
        return {}
    groups, name = sample.cumsum() % GROUPS, ranking_names(judge.n)[-1]
    scores = np.array(
        [
            [
                one.ranking([one.lister(own)], sample & (groups == at))[0][name]
                for at in range(GROUPS)
            ]
            for one, own in ((judge, new), (rival, old))
        ]
    )
    (now, before), users = scores.mean(axis=1).tolist(), int(np.count_nonzero(sample))
    chance = STANDARD_ERRORS * np.std(scores[0] - scores[1], ddof=1) / GROUPS**0.5
    verdict = f"In the lists of {users:,} users"
    regression = _judge(verdict, name, now, before, limit if before - now > chance else None)
    facts = {"metric": name, "users": users, "new": now, "old": before, "regression": regression}
    return {"list_comparison": facts}


def _judge(where: str, name: str, now: float, before: float, limit: float | None) -> float:
    """The regression, if it is within the limit."""
    regression = (badness(name, now) - badness(name, before)) / max(abs(before), 1e-12)
    verdict = f"{where}, the new model's {name} is {now:.4f} and the old one's {before:.4f}"
    if limit is not None and not regression <= limit:
        raise RegressionError(
            f"{verdict}: {regression:.2%} worse, past the limit of {limit:.2%}. "
            f"The old model is kept. {_OVERRULE}"
        )
    log.info("%s.", verdict)
    return regression
