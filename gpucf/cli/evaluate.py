"""`gpucf evaluate`."""

import argparse
import json

import gpucf
from gpucf.cli.flags import add_flags, given, open_model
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
    reading = given(arguments, ReadOptions)
    scoring, resampling = given(arguments, EvaluationOptions), given(arguments, ResamplingOptions)

    model = open_model(arguments, seen=not resampling)
    ratings = gpucf.read_ratings(arguments.ratings, threads=model.threads, **reading)
    if resampling:
        report = model.cross_validate(ratings, **resampling, **scoring)
    else:
        report = model.evaluate(ratings, **scoring)
    print(json.dumps(report) if arguments.json else gpucf.format_scores(report))
