"""Lets a new model replace an old one only if it is not worse."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from gpucf.comm.team import gather_values
from gpucf.data.ratings import Ratings, check_is_ratings
from gpucf.data.shards.ratings import gather_ratings
from gpucf.errors import OptionError, RegressionError
from gpucf.evaluation.evaluator import Evaluator
from gpucf.evaluation.export_checks import (
    OVERRULE,
    check_coverage,
    check_size_and_age,
    refusal,
    sizes,
)
from gpucf.evaluation.list_comparison import compare_lists
from gpucf.evaluation.metrics import GROUPS, PairedScores, badness
from gpucf.io.locations import PathLike, located
from gpucf.io.outputs import taking_turn
from gpucf.options.declare import NOT_NEGATIVE
from gpucf.serving.snapshot import Snapshot
from gpucf.serving.updating import before_updates, brought_by_updates, with_newcomers
from gpucf.trained.model import TrainedModel
from gpucf.trained.model_file import has_seen_lists, is_libmf, read_model
from gpucf.trained.origin import GateSample, Origin
from gpucf.trained.profile import Pairs
from gpucf.trained.seen import SpreadSeen

log = logging.getLogger("gpucf")
LEAST_PAIRS = 20
# In two cases, a loss past the limit is put down to chance if it is within so many standard errors.
CHANCE_OF_LISTS = 3  # of a model of values: NDCG is far noisier than the RMSE that the limit is for
CHANCE_OF_SAMPLE = 2  # on the sample that `fit` held out for `replaces`, which may be small


@contextmanager
def compared(
    snapshot: Snapshot,
    origin: Origin,
    path: PathLike,
    held_out: Ratings | None,
    limit: float | None,
) -> Iterator[dict[str, Any]]:
    """Collective. Rank 0 compares, and keeps other writers of `path` waiting during the block."""
    team, model = origin.team, snapshot.model
    with team.together("publish"), ExitStack() as turn:
        limit = NOT_NEGATIVE.check("max_regression", limit)
        held_out, comparison = origin.test if held_out is None else held_out, {}
        if held_out is not None:
            check_is_ratings("held_out", held_out)
            held_out = gather_ratings(held_out, team, snapshot.threads)
            if isinstance(model.seen, SpreadSeen):
                snapshot = _with_model(snapshot, replace(model, seen=model.seen.on_rank_zero()))
        if team.rank == 0:
            turn.enter_context(taking_turn(path, origin.access))
            check_comparable(path)
            try:
                basis = origin.sample if held_out is None else held_out
                comparison = _compare(snapshot, path, basis, limit)
            except RegressionError:  # the job has run its course, and the next starts afresh
                origin.delete_checkpoint()
                raise
        yield gather_values(team, comparison)[0]


def check_comparable(path: PathLike) -> None:
    """A model to be replaced must know which pairs it trained on."""
    if not located(path).exists():
        return
    if not is_libmf(path):
        if has_seen_lists(path):
            return
        old = read_model(path)
        if old.split and not old.target.is_ranking:
            return
    raise RegressionError(
        f"{path} does not hold the items that each user has seen (see --no-seen), so no fair "
        f"comparison with it is possible. {OVERRULE}"
    )


def _compare(
    snapshot: Snapshot, path: PathLike, held_out: Ratings | GateSample | None, limit: float
) -> dict[str, Any]:
    """Compare a new model with the one at `path`, and raise RegressionError if that is to stay."""
    if not located(path).exists():
        log.info("There is no earlier model to compare with.")
        return {}
    if held_out is None:
        raise OptionError(
            f"There are no ratings to compare the model with {path} on. Give held_out ratings, or "
            f"fit with replaces={str(path)!r}, test or test_size."
        )
    new, old = snapshot.model, read_model(path)
    if new.target.is_ranking != old.target.is_ranking:
        raise refusal("One model is of clicks and the other of ratings.")
    check_coverage(new, old, limit)
    check_size_and_age(sizes(new), new.latest_times, old)
    is_future = new.summary.get("held_out", {}).get("split") == "time"
    # A pair that either model trained on would flatter it.
    if isinstance(held_out, GateSample):
        ratings, rest, new = held_out
        is_fair = old.untrained(ratings) | brought_by_updates(old, ratings)
        # The old model learns the new users too, or it would lose just by not knowing them.
        old = with_newcomers(before_updates(old), rest, snapshot.threads)
        snapshot, chance = _with_model(snapshot, new), CHANCE_OF_SAMPLE
        cure = f"Was {path} replaced during the training? Fit again, with replaces={str(path)!r}."
    else:
        ratings, chance = held_out, 0
        is_fair = old.untrained(ratings) & ~new.trained_on(ratings)
        if is_future:
            is_fair = _on_equal_terms(is_fair, new.align(ratings), old.align(ratings))
        cure = "Use the same seed (--seed), split (--split) and test_size (--test-size) every time."
    if new.target.is_ranking:  # lists are averaged over users, who must be the same
        is_fair &= (new.align(ratings).users >= 0) & (old.align(ratings).users >= 0)
    if is_fair.sum() < LEAST_PAIRS:
        raise refusal(
            f"Only {is_fair.sum():,} of the {len(ratings):,} held-out pairs are new to both "
            f"models, too few to compare them. {cure}"
        )
    # Only later ratings can judge a trend, and only if no update has taught them to the old one.
    if not is_future or old.updated_users is not None:
        snapshot, old = _with_model(snapshot, new.without_trend()), old.without_trend()
    unfair, fair = ratings.divide(is_fair, threads=snapshot.threads)
    return _compare_scores(snapshot, _with_model(snapshot, old), fair, unfair, limit, chance)


def _with_model(snapshot: Snapshot, model: TrainedModel) -> Snapshot:
    """A snapshot of another model, on the same device and threads."""
    device, threads = snapshot.given
    return Snapshot(model, device, threads)


def _on_equal_terms(is_fair: np.ndarray, new: Pairs, old: Pairs) -> np.ndarray:
    """Without the ids that only one model knows, if enough pairs are left.

    The model that was split later knows more of the test ids, so it would win even if broken.
    """
    is_equal = ((new.users >= 0) == (old.users >= 0)) & ((new.items >= 0) == (old.items >= 0))
    return is_fair & is_equal if (is_fair & is_equal & new.known).sum() >= LEAST_PAIRS else is_fair


def _compare_scores(
    new: Snapshot, old: Snapshot, fair: Ratings, unfair: Ratings, limit: float, chance: float
) -> dict[str, Any]:
    """A loss of up to `chance` standard errors is accepted, even past the `limit`."""
    where, facts = f"On {len(fair):,} pairs that neither model trained on", {"pairs": len(fair)}
    if new.model.target.is_ranking:
        new.recommender().skipped(include_seen=False)  # refuses a model with no seen lists
        if not (lists := compare_lists(new, old, fair, unfair)):
            raise refusal("None of the held-out pairs is a click.")
        return {"comparison": facts | _verdict(where, lists.scores, limit, chance)}
    result = {"comparison": facts | _verdict(where, _compare_errors(new, old, fair), limit, chance)}
    if new.model.choices or old.model.choices:
        if new.model.seen is None or not (lists := compare_lists(new, old, fair, unfair)):
            log.warning("No user can be ranked, so the lists are not compared.")
            return result
        where = f"In the lists of {lists.users:,} users"
        verdict = _verdict(where, lists.scores, limit, CHANCE_OF_LISTS)
        result["list_comparison"] = {"users": lists.users} | verdict
    return result


def _compare_errors(new: Snapshot, old: Snapshot, ratings: Ratings) -> PairedScores:
    target = new.model.target
    name = target.metrics[0]
    parts = [slice(None), *(slice(group, None, GROUPS) for group in range(GROUPS))]
    scores = []
    for snapshot in new, old:
        evaluator = replace(Evaluator.of_model(snapshot, ratings), target=target)
        predictions = evaluator.predictions(snapshot)
        scores.append([evaluator.errors(predictions, part)[name] for part in parts])
    whole, *groups = np.transpose(scores).tolist()
    return PairedScores.of(name, whole, np.array(groups))


def _verdict(where: str, scores: PairedScores, limit: float, chance: float) -> dict[str, Any]:
    """The figures, if the regression is within the limit or within `chance` standard errors."""
    name, now, before, standard_error = scores
    loss = badness(name, now) - badness(name, before)
    regression = loss / max(abs(before), 1e-12)
    verdict = f"{where}, the new model's {name} is {now:.4f} and the old one's {before:.4f}"
    if not regression <= limit:
        verdict += f": {regression:.2%} worse"
        if not (chance and loss <= chance * standard_error):
            raise refusal(f"{verdict}, past the limit of {limit:.2%}.")
        verdict += ", which chance can explain"
    log.info("%s.", verdict)
    return {"metric": name, "new": now, "old": before, "regression": regression}
