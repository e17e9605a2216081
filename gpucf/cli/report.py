"""`gpucf report`."""

import argparse
import sys
from pathlib import Path

import gpucf
from gpucf.cli.flags import add_flags, given, open_model
from gpucf.cli.output import check_output, file_or_stdout
from gpucf.options.reading import ReadOptions
from gpucf.options.running import DeviceOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument(
        "ratings", nargs="*", help="ratings to score; those it was trained on are left out"
    )
    parser.add_argument(
        "--output", metavar="FILE", type=file_or_stdout, help="where to write (default: stdout)"
    )
    add_flags(parser, DeviceOptions)
    add_flags(parser, ReadOptions, "reading")


def run(arguments: argparse.Namespace) -> None:
    reading = given(arguments, ReadOptions)
    check_output(arguments.output, arguments.model, *arguments.ratings)

    model, ratings = open_model(arguments, seen=bool(arguments.ratings)), None
    if arguments.ratings:
        ratings = gpucf.read_ratings(arguments.ratings, threads=model.threads, **reading)
    page = model.report(ratings, output=arguments.output, title=Path(arguments.model).name)
    if arguments.output is None:
        sys.stdout.write(page)
