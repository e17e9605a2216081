"""The report's verdict, and its form in a notebook."""

import html
import re

import pytest

from gpucf.evaluation.verdict import verdict
from tests.evaluation.test_list_metrics import changed, with_recent
from tests.trained_models import held_out, trained


def headline(page):
    return re.search(r"</h1>\s*<p><strong>(.*?)</strong>", page)[1]


@pytest.mark.parametrize(
    ("ndcg", "rmse", "expected"),
    [
        (
            (0.3, 0.1, 0.2),
            (0.8, 0.9),
            "beat popularity and recent popularity. The predictions beat",
        ),
        (
            (0.1, 0.2, 0.3),
            (0.8, 0.9),
            "lose to popularity and recent popularity. The predictions beat",
        ),
        ((0.2, 0.1, 0.198), (1, 0.9), "only tie recent popularity, but beat popularity. The pre"),
        ((0.0, 0.0), (0.899, 0.9), "only tie popularity. The predictions only tie biases alone."),
        ((0.1, 0.0), (0.0, 0.0), "beat popularity. The predictions only tie biases alone."),
    ],
)
def test_the_verdict_is_honest(ndcg, rmse, expected):
    prefixes = "", "baseline_", "baseline_recent_"
    scores = {
        prefix + name: value
        for name, values in {"ndcg_at_10": ndcg, "rmse": rmse}.items()
        for prefix, value in zip(prefixes, values, strict=False)
    }
    assert verdict(trained().trained, scores, False)[0].startswith(f"The lists {expected}")


def test_the_page_opens_with_the_verdict_on_the_ratings_that_it_is_given():
    model, test = with_recent("als"), held_out("als")
    page, scores = model.report(test), model.evaluate(test)
    assert headline(page) == "The lists beat popularity and recent popularity."
    assert f"{scores['ndcg_at_10']:.4f} against {scores['baseline_recent_ndcg_at_10']:.4f}" in page
    assert "<th>recent</th>" in page
    assert "chance could change" in model.report(test.select(test.user_rows() < 20))


def test_without_ratings_the_verdict_is_that_of_training_or_none():
    summary = {"test_ndcg_at_10": 0.1, "baseline_ndcg_at_10": 0.05}
    page = changed(trained("als"), summary=summary | {"baseline_recent_ndcg_at_10": 0.2}).report()
    assert headline(page) == "The lists lose to recent popularity, but beat popularity."
    assert "measured in training" in page
    assert "--split time" not in page
    assert "--split time" in with_recent("als").report()
    assert "no held-out scores" in headline(changed(trained(), summary={}).report())


def test_a_notebook_gets_the_page_in_a_frame():
    page = trained().report(title='"><script>')
    assert isinstance(page, str)
    frame = re.fullmatch(
        r'<iframe [^<>]*sandbox srcdoc="([^"<]*)"[^<>]*></iframe>', page._repr_html_()
    )
    assert html.unescape(frame[1]) == page
    assert "<script" not in page
