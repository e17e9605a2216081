"""`gpucf similar`."""

import argparse
from typing import Any

from gpucf.cli.flags import open_model
from gpucf.cli.lists import ListFlags, add_encoding_flag, add_id_flags, add_list_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    what = parser.add_argument_group(
        "like what (default: every item)"
    ).add_mutually_exclusive_group()
    add_id_flags(what, "item")
    add_id_flags(what, "user")
    what.add_argument("--all-users", action="store_true", help="every user")
    add_list_flags(parser)
    add_encoding_flag(parser)


def run(arguments: argparse.Namespace) -> None:
    flags = ListFlags(arguments)
    of_users = arguments.user or arguments.users is not None or arguments.all_users
    model = open_model(arguments, seen=False)
    side: Any = "user" if of_users else "item"
    batches = model.stream_similar(side, flags.asked(model, side), **flags.keywords(model, side))
    flags.write(batches, model.threads)
