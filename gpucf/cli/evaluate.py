"""`gpucf evaluate`."""

import argparse
import json
from typing import Any

from gpucf.cli.flags import add_flags, given
from gpucf.read_options import ReadOptions
from gpucf.run_options import RunOptions
from gpucf.serving_options import EvaluationOptions, ResamplingOptions

PARTS = ("known", "unknown", "untrained", "spread")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument("ratings", nargs="+", help="files, folders, globs or -")
    parser.add_argument("--json", action="store_true", help="print the scores as one object")
    add_flags(parser, EvaluationOptions)
    add_flags(parser, RunOptions)
    add_flags(parser, ResamplingOptions, "scoring the model's options rather than the model")
    add_flags(parser, ReadOptions, "reading")


def run(arguments: argparse.Namespace) -> None:
    running, reading = given(arguments, RunOptions), given(arguments, ReadOptions)
    scoring, resampling = given(arguments, EvaluationOptions), given(arguments, ResamplingOptions)

    from gpucf.cli.opening import open_model
    from gpucf.data.reading import read_ratings

    model = open_model(arguments.model, running, seen=not resampling)
    ratings = read_ratings(arguments.ratings, threads=model.threads, **reading)
    if resampling:
        report = model.cross_validate(ratings, **resampling, **scoring)
    else:
        report = model.evaluate(ratings, **scoring)
    print(json.dumps(report) if arguments.json else _in_words(report))


def _in_words(report: dict[str, Any]) -> str:
    baseline = {
        name.removeprefix("baseline_"): report[name] for name in report if "baseline" in name
    }
    columns = {"model": report, "baseline": baseline}
    columns |= {
        part: report[part] for part in PARTS if report.get(part, {}).get("pairs", part in report)
    }
    names = dict.fromkeys(
        name
        for column in columns.values()
        for name, value in column.items()
        if isinstance(value, int | float) and not name.startswith("baseline_")
    )
    lines = [f"{'':<18}" + "".join(f"{title:>12}" for title in columns)]
    for name in names:
        cells = (_cell(column.get(name)) for column in columns.values())
        lines.append((f"{name:<18}" + "".join(f"{cell:>12}" for cell in cells)).rstrip())
    return "\n".join([*lines, "The baseline is biases alone for errors, and popularity for lists."])


def _cell(value: float | None) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
