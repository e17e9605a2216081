"""`gpucf recommend`."""

import argparse

import gpucf
from gpucf.cli.flags import add_flags, open_model
from gpucf.cli.lists import ListFlags, add_id_flags, add_list_flags, add_ranking_flag
from gpucf.options.reading import ReadOptions
from gpucf.options.serving import RANKING


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    whom = parser.add_argument_group(
        "for whom (default: every user)"
    ).add_mutually_exclusive_group()
    add_id_flags(whom, "user")
    whom.add_argument(
        "--ratings", metavar="FILE", help="the users of these new ratings, in the light of them"
    )
    parser.add_argument(
        "--include-seen", action="store_true", help="also list items that the user has rated"
    )
    add_ranking_flag(parser)
    parser.add_argument(
        "--explain", action="store_true", help="add the user's own items that did most for each one"
    )
    add_list_flags(parser, "; with the columns user,item, for each user alone")
    add_flags(parser, ReadOptions, "reading --ratings (the encoding is that of every file)")


def run(arguments: argparse.Namespace) -> None:
    flags, ratings = ListFlags(arguments), None
    by = RANKING.check("by", arguments.by)
    needs_seen = arguments.ratings is not None or arguments.explain or not arguments.include_seen
    model = open_model(arguments, seen=needs_seen)
    if arguments.ratings is not None:
        ratings = gpucf.read_ratings(arguments.ratings, threads=model.threads, **flags.reading)
    batches = model.stream_recommendations(
        flags.asked(model, "user"),
        ratings=ratings,
        include_seen=arguments.include_seen,
        by=by,
        explain=arguments.explain,
        **flags.keywords(model, "item"),
    )
    flags.write(batches, model.threads)
