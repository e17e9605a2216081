"""`gpucf recommend`."""

import argparse

from gpucf.cli.flags import add_flags
from gpucf.cli.lists import ListJob, add_id_flags, add_list_flags
from gpucf.options.reading import ReadOptions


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
    add_list_flags(parser)
    add_flags(parser, ReadOptions, "reading --ratings (the encoding is that of every file)")


def run(arguments: argparse.Namespace) -> None:
    job = ListJob(arguments)

    from gpucf.cli.opening import open_model
    from gpucf.data.reading import read_ratings
    from gpucf.models.serving.id_arguments import every_id

    needs_seen = arguments.ratings is not None or not arguments.include_seen
    model = open_model(arguments.model, job.running, needs_seen)
    if arguments.ratings is not None:
        model = model._visited(
            read_ratings(arguments.ratings, threads=model.threads, **job.reading)
        )
    recommender, knowledge = model._recommender(), model.knowledge
    skipped = recommender.skipped(arguments.include_seen)
    limits = (job.ids_in(flag, knowledge.items, "item") for flag in ("allow", "deny"))
    n, allowed = recommender.narrow(job.n, *limits)
    users = job.asked(knowledge.users, "user")
    stream = recommender.stream(recommender.rows_of(users), n, allowed, skipped)
    owners = every_id(knowledge.users) if users is None else users
    job.write(("user", "item"), owners, stream, knowledge.items, model._threads)
