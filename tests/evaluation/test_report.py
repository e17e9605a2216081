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
        ((0.3, 0.1, 0.2), (0.8, 0.9), "beats popularity and recent popularity and biases alone."),
        ((0.1, 0.2, 0.3), (0.8, 0.9), "loses to popularity and recent popularity; it beats bias"),
        ((0.2, 0.1, 0.198), (1, 0.9), "loses to biases alone; it only ties recent popularity; it"),
        ((0.0, 0.0), (0.899, 0.9), "only ties popularity and biases alone."),
        ((0.1, 0.0), (0.0, 0.0), "only ties biases alone; it beats popularity."),
    ],
)
def test_the_verdict_is_honest(ndcg, rmse, expected):
    prefixes = "", "baseline_", "baseline_recent_"
    scores = {
        prefix + name: value
        for name, values in {"ndcg_at_10": ndcg, "rmse": rmse}.items()
        for prefix, value in zip(prefixes, values, strict=False)
    }
    assert verdict(trained().trained, scores, False)[0].startswith(f"This model {expected}")


def test_the_page_opens_with_the_verdict_on_the_ratings_that_it_is_given():
    model, test = with_recent("als"), held_out("als")
    page, scores = model.report(test), model.evaluate(test)
    assert headline(page) == "This model beats popularity and recent popularity."
    assert f"{scores['ndcg_at_10']:.4f} against {scores['baseline_recent_ndcg_at_10']:.4f}" in page
    assert "<th>recent</th>" in page
    assert "chance could change" in model.report(test.select(test.user_rows() < 20))


def test_without_ratings_the_verdict_is_that_of_training_or_none():
    summary = {"test_ndcg_at_10": 0.1, "baseline_ndcg_at_10": 0.05}
    page = changed(trained("als"), summary=summary | {"baseline_recent_ndcg_at_10": 0.2}).report()
    assert headline(page) == "This model loses to recent popularity; it beats popularity."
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
