"""The metrics of lists and their two baselines, against plain loops over each user."""

import math
from dataclasses import replace

import numpy as np
import pytest

import gpucf
from gpucf.device.cpu.backend import CpuBackend
from gpucf.evaluation.evaluator import Evaluator
from gpucf.serving.snapshot import Snapshot
from gpucf.trained.origin import Origin
from tests.ranks.threads import run_ranks
from tests.serving.test_recommend import all_scores
from tests.trained_models import held_out, ratings_of, trained

RECENT = np.random.default_rng(0).integers(0, 4, 120)  # with many ties


def changed(model, **fields):
    return type(model).from_trained(replace(model.trained, **fields), Origin(), "cpu", None)


def with_recent(kind):
    return changed(trained(kind), recent_counts=RECENT[: len(trained(kind).item_ids)])


def by_user(ratings):
    items = {}
    for user, item in zip(*ratings.to_arrays()[:2], strict=True):
        items.setdefault(user, set()).add(item)
    return items


def by_loops(goodness, train, test, n):
    seen, rows, listed = by_user(train), [], set()
    for user, wanted in by_user(test).items():
        ranked = sorted(range(120), key=lambda item: goodness(user, item), reverse=True)
        top = [item for item in ranked if item not in seen[user]][:n]
        places = [place for place, item in enumerate(top, 1) if item in wanted]
        listed.update(top)
        ideal = sum(1 / math.log2(place + 2) for place in range(min(len(wanted), n)))
        rows.append(
            {
                "precision": len(places) / n,
                "ndcg": sum(1 / math.log2(place + 1) for place in places) / ideal,
                "hit_rate": bool(places),
                "map": sum(k / place for k, place in enumerate(places, 1)) / min(len(wanted), n),
                "mrr": 1 / places[0] if places else 0,
            }
        )
    means = {f"{name}_at_{n}": np.mean([row[name] for row in rows]) for name in rows[0]}
    return means | {f"coverage_at_{n}": len(listed) / 120}


@pytest.mark.parametrize("n", [1, 10, 500])
def test_metrics_and_baselines_agree_with_plain_loops(n, monkeypatch):
    monkeypatch.setattr("gpucf.trained.seen.BATCH_ENTRIES", 3000)
    model, (train, test) = with_recent("fpsgd"), ratings_of().split(0.2)
    users, items, values = test.to_arrays()
    unknown = np.arange(1000, 1200)  # one user wants more items than the catalogue has
    test = gpucf.Ratings.from_arrays(
        np.r_[users, unknown * 0], np.r_[items, unknown], np.r_[values, values[:200]]
    )
    report = model.evaluate(test, n=n, relevant=0)
    scores, counts = all_scores(model), model.trained.item_counts
    for prefix, goodness in {
        "": lambda user, item: scores[user, item],
        "baseline_": lambda user, item: counts[item],
        "baseline_recent_": lambda user, item: (RECENT[item], counts[item]),
    }.items():
        for name, value in by_loops(goodness, train, test, n).items():
            assert report[prefix + name] == pytest.approx(value), prefix + name


def test_ranks_give_the_scores_of_one_process_even_if_one_has_no_users():
    model, test = with_recent("als").trained, held_out("als")
    test = test.select(test.user_rows() < 12)  # so that no rank's lists cover the catalogue

    def score(ratings, **team):
        evaluator = Evaluator(ratings, model, model.target, model.seen, CpuBackend(1), **team)
        return evaluator.score(Snapshot(model, "cpu", 1))

    ours, baselines = score(test)
    assert next(iter(ours)) == "ndcg_at_10"
    assert baselines.keys() == {prefix + name for prefix in ("", "recent_") for name in ours}
    owners = test.user_rows() % 2
    for scores in run_ranks(3, lambda comm: score(test.select(owners == comm.rank), comm=comm)):
        assert scores == (pytest.approx(ours), pytest.approx(baselines))


def test_a_model_of_values_is_decided_by_its_error_and_adds_only_ndcg():
    snapshot = Snapshot(with_recent("fpsgd").trained, "cpu", 1)
    ours, baselines = Evaluator.of_model(snapshot, held_out()).score(snapshot)
    assert list(ours) == ["rmse", "mae", "ndcg_at_10"]
    assert list(baselines) == [*ours, "recent_ndcg_at_10"]


def test_epochs_pay_only_for_the_basic_metrics():
    model = gpucf.ALS(factors=8, epochs=2, device="cpu")
    train, test = ratings_of("als").split(0.2)
    scores = model.fit(train, validation=test).history[-1].validation
    assert next(iter(scores)).startswith("ndcg")
    assert not [name for name in scores if name.startswith(("map", "coverage"))]


def test_the_table_has_a_recent_column_only_with_times():
    scores = with_recent("fpsgd").evaluate(held_out())
    lines = [line.split() for line in gpucf.format_scores(scores).splitlines()]
    figures = (scores[f"{prefix}mrr_at_10"] for prefix in ("", "baseline_", "baseline_recent_"))
    assert lines[0] == ["model", "baseline", "recent"]
    assert ["mrr_at_10", *(f"{figure:.4f}" for figure in figures)] in lines
    assert "recent" not in gpucf.format_scores(trained().evaluate(held_out())).lower()
