"""`gpucf audience`."""

import argparse

from gpucf.cli.flags import open_model
from gpucf.cli.lists import (
    ListFlags,
    add_encoding_flag,
    add_id_flags,
    add_list_flags,
    add_ranking_flag,
)
from gpucf.options.serving import RANKING


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    what = parser.add_argument_group("for what (default: every item)")
    add_id_flags(what.add_mutually_exclusive_group(), "item")
    parser.add_argument(
        "--include-seen", action="store_true", help="also list users who have rated the item"
    )
    add_ranking_flag(parser)
    add_list_flags(parser, titles=False)
    add_encoding_flag(parser)


def run(arguments: argparse.Namespace) -> None:
    flags, by = ListFlags(arguments), RANKING.check("by", arguments.by)
    model = open_model(arguments, seen=not arguments.include_seen)
    batches = model.stream_audience(
        flags.asked(model, "item"),
        include_seen=arguments.include_seen,
        by=by,
        **flags.keywords(model, "user"),
    )
    flags.write(batches, model.threads)
