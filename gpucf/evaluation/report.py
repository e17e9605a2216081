"""One HTML page about a model. It loads nothing, runs nothing, and names no user or item."""

import importlib.util
from collections.abc import Iterable, Iterator
from html import escape
from typing import Any

from gpucf.data.ratings import Ratings
from gpucf.errors import DataError, SetupError
from gpucf.evaluation.metrics import BASELINE
from gpucf.evaluation.scores import as_table, as_text, by_activity, evaluate, from_summary, legend
from gpucf.evaluation.verdict import verdict
from gpucf.io.locations import PathLike
from gpucf.io.outputs import replacing
from gpucf.options.serving import EvaluationOptions
from gpucf.serving.new_ratings import without_missing
from gpucf.serving.snapshot import Snapshot

FACTS = ("ratings", "users", "items", "epochs", "device", "ranks")
HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 52rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin-top: 2rem; border-bottom: 1px solid #d5dae1; font-size: 1.2rem }
img { max-width: 100% }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .8rem; text-align: right; white-space: nowrap }
tr > :first-child { text-align: left }
tr:nth-child(even) { background: #f3f5f8 }
</style>"""


class Report(str):
    """The page's text, which a notebook shows as a page."""

    def _repr_html_(self) -> str:
        # In a frame, so that the page's styles and its security policy stay off the notebook.
        return (
            f'<iframe title="gpucf report" sandbox srcdoc="{escape(self)}" '
            'style="width: 100%; height: 40rem; border: 0; resize: vertical"></iframe>'
        )


def page(
    snapshot: Snapshot, ratings: Ratings | None, output: PathLike | None, title: str
) -> Report:
    if importlib.util.find_spec("matplotlib") is None:
        raise SetupError("The report needs matplotlib. Run pip install matplotlib.")
    heading = escape(f"gpucf report: {title or snapshot.model.parameters.algorithm}")
    parts = [HEAD, f"<title>{heading}</title></head><body><h1>{heading}</h1>"]
    parts += [*_sections(snapshot, ratings), "</body></html>\n"]
    text = "\n".join(parts).encode("ascii", "xmlcharrefreplace").decode()
    if output is not None:
        with replacing(output) as file:
            file.write(text.encode("ascii"))
    return Report(text)


def _sections(snapshot: Snapshot, ratings: Ratings | None) -> Iterator[str]:
    from gpucf.evaluation import report_charts as charts

    model, summary = snapshot.model, snapshot.model.summary
    if ratings is None:
        scores = from_summary(summary)
    else:
        ratings = _held_out(snapshot, ratings)
        scores = evaluate(snapshot, ratings, EvaluationOptions())
    headline, *findings = verdict(model, scores, from_training=ratings is None)
    yield f"<p><strong>{escape(headline)}</strong></p>"
    yield from map(_text, findings)

    facts = [name for name in FACTS if name in summary]
    yield _table(
        [["algorithm", *facts], [model.parameters.algorithm, *(summary[name] for name in facts)]]
    )
    if updates := summary.get("updates"):
        total = sum(update["ratings"] - update["rated_again"] for update in updates)
        yield _text(f"Since training, update has folded in {total:,} more ratings.")

    yield "<h2>Held-out scores</h2>"
    yield _table(as_table(scores)) + _text(legend(scores)) if scores else _text("There are none.")
    yield "<h2>Error by user activity</h2>"
    if ratings is None:
        yield _text("This needs held-out ratings: gpucf report MODEL RATINGS.")
    else:
        groups = by_activity(snapshot, ratings)
        size, metric, *_ = next(iter(groups.values()))
        yield _image(charts.by_activity(groups, metric), f"{metric} by user activity")
        names = size, metric, BASELINE + metric
        rows = [[span, *(one[name] for name in names)] for span, one in groups.items()]
        yield _table([["user's training ratings", size, metric, "baseline"], *rows])

    if model.history:
        yield "<h2>Learning curves</h2>"
        yield _image(charts.learning_curves(model.history), "scores by epoch")
    if seconds := summary.get("seconds"):
        yield "<h2>Where the time went</h2>"
        yield _image(charts.time_spent(seconds), "seconds by stage")
    if (means := model.parameters.heat_map()) is not None:
        yield "<h2>Block means</h2>"
        yield _text("The mean training rating of each block. An empty block is white.")
        yield _image(charts.heat_map(means), "block means by user cluster and item cluster")
    yield "<h2>Options</h2>"
    settled = model.parameters.chosen_options()
    given = model.options.items()
    rows = [
        [name, settled.get(name, value) if value in (None, "auto") else value]
        for name, value in given
    ]
    yield _table([["option", "value"], *([name, str(v)] for name, v in rows if v is not None)])


def _held_out(snapshot: Snapshot, ratings: Ratings) -> Ratings:
    model = snapshot.model
    ratings = without_missing(model, ratings)
    trained = ~model.untrained(ratings) if model.split else model.trained_on(ratings)
    if trained.all():
        raise DataError(
            f"The model was trained on all {len(ratings):,} of these ratings, so they cannot show "
            "its error. Give held-out ratings, or none."
        )
    return ratings.select(~trained, threads=snapshot.threads)


def _text(words: str) -> str:
    return f"<p>{escape(words)}</p>"


def _image(source: str, description: str) -> str:
    return f'<img alt="Chart of {escape(description)}" src="{source}">'


def _table(rows: Iterable[Iterable[Any]]) -> str:
    def line(row: Iterable[Any], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(as_text(cell))}</{tag}>" for cell in row) + "</tr>"

    lines = [line(row, "td" if number else "th") for number, row in enumerate(rows)]
    return "\n".join(['<div class="table"><table>', *lines, "</table></div>"])
