"""`gpucf update`."""

import argparse
import json
import logging

import gpucf
from gpucf.cli.flags import add_feature_flags, add_flags, feature_files, given, refuse_gpu
from gpucf.cli.output import check_output
from gpucf.options.reading import ReadOptions
from gpucf.options.running import DeviceOptions

log = logging.getLogger("gpucf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument("ratings", nargs="*", help="the new ratings: files, folders, globs or -")
    parser.add_argument(
        "--output", metavar="MODEL", required=True, help="where to save; it may be the same file"
    )
    parser.add_argument("--json", action="store_true", help="print the summary as one object")
    add_feature_flags(parser)
    add_flags(parser, DeviceOptions)
    add_flags(parser, ReadOptions, "reading")


def run(arguments: argparse.Namespace) -> None:
    refuse_gpu(arguments)
    running, reading = given(arguments, DeviceOptions), given(arguments, ReadOptions)
    tables, ratings = feature_files(arguments), None
    check_output(arguments.output, *arguments.ratings, *tables.values())

    # The ratings come first, so that a slow source keeps no other writer waiting.
    if arguments.ratings:
        ratings = gpucf.read_ratings(arguments.ratings, threads=running.get("threads"), **reading)
    encoding = ReadOptions(**reading).encoding
    model = gpucf.update_file(
        arguments.model, ratings, arguments.output, encoding=encoding, **tables, **running
    )
    log.info("Saved the model to %s.", arguments.output)
    done = model.summary["updates"][-1]
    words = ", ".join(
        f"{count:,} {name.removesuffix('s') if count == 1 else name}".replace("_", " ")
        for name, count in done.items()
    )
    print(json.dumps(done) if arguments.json else f"folded in: {words}")
