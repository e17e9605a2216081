"""`gpucf evaluate`."""

import argparse
import json

from gpucf.cli.flags import add_flags, given
from gpucf.options.reading import ReadOptions
from gpucf.options.running import DeviceOptions
from gpucf.options.serving import EvaluationOptions, ResamplingOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument("ratings", nargs="+", help="files, folders, globs or -")
    parser.add_argument("--json", action="store_true", help="print the scores as one object")
    add_flags(parser, EvaluationOptions)
    add_flags(parser, DeviceOptions)
    add_flags(parser, ResamplingOptions, "scoring the model's options rather than the model")
    add_flags(parser, ReadOptions, "reading")


def run(arguments: argparse.Namespace) -> None:
    running, reading = given(arguments, DeviceOptions), given(arguments, ReadOptions)
    scoring, resampling = given(arguments, EvaluationOptions), given(arguments, ResamplingOptions)

    from gpucf.cli.opening import open_model
    from gpucf.data.reading import read_ratings
    from gpucf.models.serving.evaluation import BASELINES, as_table

    model = open_model(arguments.model, running, seen=not resampling)
    ratings = read_ratings(arguments.ratings, threads=model.threads, **reading)
    if resampling:
        report = model.cross_validate(ratings, **resampling, **scoring)
    else:
        report = model.evaluate(ratings, **scoring)
    if arguments.json:
        print(json.dumps(report))
        return
    for name, *cells in as_table(report):
        print((f"{name:<18}" + "".join(f"{cell:>12}" for cell in cells)).rstrip())
    print(BASELINES)
