"""`gpucf export`."""

import argparse
import logging

import gpucf
from gpucf.cli.lists import add_ranking_flag
from gpucf.options.serving import RANKING

log = logging.getLogger("gpucf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument(
        "--output", metavar="FOLDER", required=True, help="for users.parquet and items.parquet"
    )
    add_ranking_flag(parser)


def run(arguments: argparse.Namespace) -> None:
    by = RANKING.check("by", arguments.by)
    gpucf.load(arguments.model, seen=False).export_vectors(arguments.output, by=by)
    log.info("Wrote users.parquet and items.parquet to %s.", arguments.output)
