"""`gpucf similar`."""

import argparse

from gpucf.cli.flags import add_flags
from gpucf.cli.lists import ListJob, add_id_flags, add_list_flags
from gpucf.errors import OptionError
from gpucf.options.declare import declared
from gpucf.options.reading import ReadOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    what = parser.add_argument_group(
        "like what (default: every item)"
    ).add_mutually_exclusive_group()
    add_id_flags(what, "item")
    add_id_flags(what, "user")
    what.add_argument("--all-users", action="store_true", help="every user")
    add_list_flags(parser)
    add_flags(parser, ReadOptions, skip={f.name for f in declared(ReadOptions)} - {"encoding"})


def run(arguments: argparse.Namespace) -> None:
    job = ListJob(arguments)
    of_users = arguments.user or arguments.users is not None or arguments.all_users
    if of_users and arguments.titles:
        raise OptionError("--titles names items, but these lists are of users. Leave it out.")

    from gpucf.cli.opening import open_model
    from gpucf.models.serving.id_arguments import every_id

    model = open_model(arguments.model, job.running, seen=False)
    neighbours = model._neighbours("user" if of_users else "item")
    ids, side = neighbours.ids, neighbours.side
    n, allowed = neighbours.narrow(job.n, *(job.ids_in(f, ids, side) for f in ("allow", "deny")))
    asked = job.asked(ids, side)
    stream = neighbours.stream(neighbours.rows_of(asked), n, allowed)
    job.write(
        (side, "similar"), every_id(ids) if asked is None else asked, stream, ids, model._threads
    )
